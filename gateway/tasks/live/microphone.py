"""Finds the turns in a microphone's sound, and cuts them into pieces while the user still speaks. No I/O.

A piece goes to the model as one sound, and can be prefilled at once. It ends in a pause, so that no word
is split. The pause that ends a turn also ends its last piece, which is therefore ready before the turn is
known to be over. Counts are in the detector's frames of 32 ms.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gateway.families.profiles import SAMPLE_RATE
from gateway.media.vad import FRAME_SAMPLES, Detector
from gateway.tasks.live.settings import ServerVad
from gateway.tasks.live.sound import Codec

MAX_TURN_S = 300
_FRAME_MS = 1000 * FRAME_SAMPLES // SAMPLE_RATE
_LEAD_IN_FRAMES = 10  # a fresh detector expects speech, and would take any opening noise for a word
_ONSET_FRAMES = 2
_IDLE_FRAMES = 4
_PAUSE_FRAMES = 6
_BREATH_FRAMES = 2  # a long piece ends at a pause as short as this
_LONG_PIECE_S = 4
_MAX_PIECE_S = 8  # Qwen3-Omni's sound encoder attends to no more at a time
_MIN_PIECE_GROWTH_S = 0.1  # each piece of a turn must be this much longer, which bounds their number
_MIN_TAIL_S = 0.02
_MAX_UNSPOKEN_S = 30  # of sound without speech is kept, in case the client commits it
_HYSTERESIS = 0.7  # a pause begins below this share of the threshold
_DEFAULT_RULES = ServerVad()


class SpeechStarted(NamedTuple):
    at_ms: int


class SpeechStopped(NamedTuple):
    at_ms: int


class Piece(NamedTuple):
    data: bytes
    start_s: float
    end_s: float
    has_speech: bool


class Microphone:
    """Times count the sound that has been fed."""

    def __init__(self, codec: Codec) -> None:
        """The first one loads the detector's model, so make it in a thread."""
        self.codec = codec
        self.is_speaking = False  # a turn has been detected, and has not ended
        self.expects_interruption = False  # the start of a turn must then be found without delay
        self._detector = Detector()
        self._detector.feed(np.zeros(_LEAD_IN_FRAMES * FRAME_SAMPLES, np.float32))
        self._buffer = bytearray()  # the sound that is not in a piece yet
        self._start_s = 0.0  # of the buffer
        self._judged_bytes = 0  # of the buffer, which the detector has seen
        self._speech_frames = self._pause_frames = 0  # in a row
        self._has_speech = False  # in the buffer
        self._pieces = 0  # of this turn
        self._turn_start_s = 0.0

    @property
    def position_s(self) -> float:
        return self._start_s + self.buffered_s

    @property
    def buffered_s(self) -> float:
        return len(self._buffer) / self.codec.bytes_per_s

    def feed(self, data: bytes, rules: ServerVad | None) -> Iterator[SpeechStarted | Piece | SpeechStopped]:
        """Without `rules` the client ends the turns, and all of the sound becomes pieces."""
        self._buffer += data
        frame_bytes = self._bytes(_FRAME_MS / 1000)
        whole_bytes = (len(self._buffer) - self._judged_bytes) // frame_bytes * frame_bytes
        if whole_bytes < self._frames_to_wait(rules) * frame_bytes:
            return
        frames = bytes(self._buffer[self._judged_bytes : self._judged_bytes + whole_bytes])
        for probability in self._detector.feed(self.codec.for_detector(frames)).tolist():
            self._judged_bytes += frame_bytes
            self._count(probability, (rules or _DEFAULT_RULES).threshold)
            if rules and not self.is_speaking:
                yield from self._wait_for_speech(rules)
            elif rules and self._turn_is_over(rules):
                yield from self._end_turn()
            elif self._piece_is_over():
                yield self._cut(self._judged_bytes)

    def commit(self) -> Piece | None:
        """Ends the turn, and gives the sound that is not in a piece yet."""
        size = len(self._buffer) // self.codec.sample_bytes * self.codec.sample_bytes
        tail = self._cut(size)
        self._begin_again()
        return tail if tail.end_s - tail.start_s >= _MIN_TAIL_S else None

    def clear(self, codec: Codec) -> None:
        """`codec` is that of the sound to come."""
        self._cut(len(self._buffer))
        self._begin_again()
        self.codec = codec

    def _frames_to_wait(self, rules: ServerVad | None) -> int:
        """Several frames cost the detector little more than one, so it waits while nothing can be decided."""
        if rules and not self.is_speaking:
            return 1 if self.expects_interruption else _IDLE_FRAMES
        frames = _PAUSE_FRAMES - self._pause_frames % _PAUSE_FRAMES
        if rules:
            frames = min(frames, math.ceil(rules.silence_duration_ms / _FRAME_MS) - self._pause_frames)
        return max(1, frames)

    def _count(self, probability: float, threshold: float) -> None:
        if probability >= threshold:
            self._speech_frames, self._pause_frames = self._speech_frames + 1, 0
        else:
            self._speech_frames = 0
            if self._pause_frames or probability < threshold * _HYSTERESIS:
                self._pause_frames += 1
        if self._speech_frames >= (1 if self.is_speaking else _ONSET_FRAMES):
            self._has_speech = True

    def _wait_for_speech(self, rules: ServerVad) -> Iterator[SpeechStarted]:
        if self._speech_frames < _ONSET_FRAMES:
            self._keep_last(_MAX_UNSPOKEN_S)
            return
        self._keep_last((rules.prefix_padding_ms + _ONSET_FRAMES * _FRAME_MS) / 1000)
        self.is_speaking, self._turn_start_s = True, self._start_s
        yield SpeechStarted(round(self._start_s * 1000))

    def _turn_is_over(self, rules: ServerVad) -> bool:
        if self._start_s + self._judged_s - self._turn_start_s >= MAX_TURN_S:
            return True
        return self._pause_frames * _FRAME_MS >= max(rules.silence_duration_ms, _FRAME_MS)

    def _end_turn(self) -> Iterator[Piece | SpeechStopped]:
        rest = self._cut(self._judged_bytes)
        self._begin_again()
        if rest.has_speech:
            yield rest
        yield SpeechStopped(round(rest.end_s * 1000))

    def _piece_is_over(self) -> bool:
        length_s = self._judged_s
        if length_s >= _MAX_PIECE_S:
            return True
        if not self._has_speech or length_s < self._pieces * _MIN_PIECE_GROWTH_S:
            return False
        return self._pause_frames >= (_BREATH_FRAMES if length_s >= _LONG_PIECE_S else _PAUSE_FRAMES)

    def _cut(self, size: int) -> Piece:
        data, start_s = bytes(self._buffer[:size]), self._start_s
        self._discard(size)
        piece = Piece(data, start_s, self._start_s, self._has_speech)
        self._has_speech = False
        if piece.has_speech:
            self._pieces += 1
        return piece

    def _begin_again(self) -> None:
        self.is_speaking, self._pieces, self._speech_frames = False, 0, 0

    def _keep_last(self, seconds: float) -> None:
        self._discard(max(0, self._judged_bytes - self._bytes(seconds)))

    def _discard(self, size: int) -> None:
        del self._buffer[:size]
        self._start_s += size / self.codec.bytes_per_s
        self._judged_bytes = max(0, self._judged_bytes - size)

    @property
    def _judged_s(self) -> float:
        return self._judged_bytes / self.codec.bytes_per_s

    def _bytes(self, seconds: float) -> int:
        return round(seconds * self.codec.raw.sample_rate) * self.codec.sample_bytes
