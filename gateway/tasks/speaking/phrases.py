"""Cuts a model's text into phrases as it is written, so that a voice can begin before the answer ends.

A phrase is usually a sentence or a line. The first ones are shorter, because a voice takes longer over a
long phrase and the listener has nothing to hear meanwhile. What is said does not depend on how the text
was divided into deltas.
"""

import re
from typing import NamedTuple

from gateway.tasks.speaking.markdown import plain

_FIRST_MAX_CHARS = 80
_MAX_CHARS = 240
_MIN_CLAUSE_CHARS = 12
_HEAD_START_CHARS = 40  # until this much has been said, a clause is a phrase of its own
_LOOKAHEAD_CHARS = 16  # enough to see any mark that begins within the limit

# Each of these opens a passage that is not read aloud.
_BLOCK = re.compile(r"[ \t>]*(`{3,}(?=[^`])|~{3,}(?=[^~])|\$\$|\\\[)")  # code or a formula, opening a line
_TAG = re.compile(r"(?<!`)<(think|tool_call)>")
_END_OF_URL = re.compile(r"\s")
_LONGEST_CLOSER = 64

_CLOSING_MARKS = r"[\"'\u201d\u2019\u00bb)\]*_]*"
_SENTENCE_END = re.compile(
    rf"\n|[.!?\u2026\u061f\u0964]{_CLOSING_MARKS}[ \t]|[\u3002\uff01\uff1f]|(?<!`)(?=<(?:think|tool_call)>)"
)
_CLAUSE_END = re.compile(rf"[,;:\u060c]{_CLOSING_MARKS} |\u2014|[\uff0c\uff1a\uff1b\u3001]")
# A full stop after a list's number, an initial or an abbreviation ends no sentence.
_ABBREVIATION = re.compile(
    r"(?:^[\s>#*]*\d{1,3}|(?<![\w'\u2019])(?:[A-HJ-Z]|[a-z]\.[a-z]|Mrs?|Ms|Dr|Prof|St|Jr|Sr|Fig|vs|approx))$"
)
_BEFORE_JOINING_WORD = re.compile(r" (?=(?:and|but|or|that|which|who|when|because|with|in|on|for|to|from) )")
_SPACE = re.compile(" ")


class Phrase(NamedTuple):
    written: str  # the model's own text; that of all phrases, joined, is the whole answer
    spoken: str  # empty if there is nothing to say


class Phrases:
    def __init__(self, *, is_whole: bool = False) -> None:
        """With `is_whole`, the text comes in one delta."""
        self._is_whole = is_whole
        self._pending = ""
        self._said_chars = 0
        self._is_line_start = True
        self._closer: re.Pattern[str] | None = None  # set within a passage that is not read aloud

    def feed(self, delta: str) -> list[Phrase]:
        """The phrases that this delta completes."""
        return self._take(self._pending + delta, is_last=False)

    def finish(self) -> list[Phrase]:
        return self._take(self._pending, is_last=True)

    def _take(self, text: str, *, is_last: bool) -> list[Phrase]:
        phrases, start = [], 0
        while start < len(text) and (phrase := self._next(text, start, is_last)):
            phrases.append(phrase)
            start += len(phrase.written)
            self._said_chars += len(phrase.spoken)
            self._is_line_start = phrase.written.endswith("\n")
        self._pending = text[start:]
        return phrases

    def _next(self, text: str, start: int, is_last: bool) -> Phrase | None:
        if self._closer:
            end = len(text) if is_last else len(text) - _LONGEST_CLOSER
            if found := self._closer.search(text, start):
                end, self._closer = found.end(), None
            return Phrase(text[start:end], "") if end > start else None

        limit = min(_MAX_CHARS, _FIRST_MAX_CHARS + 2 * self._said_chars)
        window = text[start : start + limit + _LOOKAHEAD_CHARS]
        if self._is_line_start and (block := _BLOCK.match(window)):
            return self._open(block[0], block[1][:_LONGEST_CLOSER].replace("[", "]"), text, start)
        if tag := _TAG.match(window):
            return self._open(tag[0], f"</{tag[1]}>", text, start)

        length = self._natural_length(window)
        if not length and len(window) == limit + _LOOKAHEAD_CHARS:
            length = _forced_length(window[:limit])
            if re.search(r"://\S*\Z", window[:length]):
                self._closer = _END_OF_URL
        elif not length and is_last:
            length = len(window)
        return Phrase(window[:length], plain(window[:length])) if length else None

    def _open(self, mark: str, closer: str, text: str, start: int) -> Phrase:
        """An answer may be cut off within a passage. In a whole text, only a closed one is skipped."""
        if not self._is_whole or text.find(closer, start + len(mark)) >= 0:
            self._closer = re.compile(re.escape(closer))
        return Phrase(mark, "")

    def _natural_length(self, window: str) -> int:
        """0 if no phrase ends in the window."""
        ends = []
        for mark in _SENTENCE_END.finditer(window):
            if not (mark[0].startswith(".") and _ABBREVIATION.search(window[: mark.start()])):
                ends.append(mark.end())
                break
        if self._said_chars < _HEAD_START_CHARS and (
            mark_of_clause := _CLAUSE_END.search(window, _MIN_CLAUSE_CHARS)
        ):
            ends.append(mark_of_clause.end())
        return min(ends, default=0)


def _forced_length(text: str) -> int:
    """Where a long sentence is best cut. A cut between words leaves enough for the next phrase."""
    between_words = len(text) * 3 // 4
    for pattern, end in (
        (_CLAUSE_END, len(text)),
        (_BEFORE_JOINING_WORD, between_words),
        (_SPACE, between_words),
    ):
        if marks := list(pattern.finditer(text, len(text) // 4, end)):
            return marks[-1].end()
    return text.rfind(" ") + 1 or len(text)
