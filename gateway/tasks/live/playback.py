"""Which words of a spoken answer have been heard after how much of its sound. Pure."""

from dataclasses import dataclass

from gateway.tasks.speech.text import split_words


@dataclass
class _Phrase:
    text: str
    length_s: float = 0


class Playback:
    def __init__(self) -> None:
        self.length_s = 0.0
        self.ends_at = 0.0  # when a client that plays each sound as soon as it can will fall silent
        self._phrases: list[_Phrase] = []

    def add_phrase(self, text: str) -> None:
        self._phrases.append(_Phrase(text))

    def add_sound(self, length_s: float, now: float) -> None:
        """It belongs to the last phrase."""
        self._phrases[-1].length_s += length_s
        self.length_s += length_s
        self.ends_at = max(self.ends_at, now) + length_s

    def played_s(self, now: float) -> float:
        return max(0, self.length_s - max(0, self.ends_at - now))

    def text_until(self, time_s: float) -> str:
        """Within a phrase, each character is taken to last equally long."""
        heard = []
        for phrase in self._phrases:
            if time_s <= 0 or time_s < phrase.length_s:
                characters = len(phrase.text) * time_s / phrase.length_s if time_s > 0 else 0
                for word in split_words(phrase.text):
                    characters -= len(word)
                    if characters < 0:
                        break
                    heard.append(word)
                return "".join(heard).rstrip()
            heard.append(phrase.text)
            time_s -= phrase.length_s
        return "".join(heard)
