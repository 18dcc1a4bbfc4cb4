"""Cuts sound at its pauses into pieces for a speech model, and leaves out what holds no speech."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gateway.families import SAMPLE_RATE
from gateway.media.decoder.sound import Samples

_FRAME = SAMPLE_RATE // 50
_PAUSE_FRAMES = 25  # half a second: the quietest stretch of this length is between sentences, if any is
_MARGIN_FRAMES = 15  # kept around speech
# Speech rises and falls with every syllable. Silence, hum, hiss and steady tones do not, and on
# those Whisper invents words.
_FLOOR_DB = -62
_RISE_DB = 9
_MIN_ACTIVE_FRAMES = 5


def _power(samples: Samples) -> NDArray[np.float32]:
    frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)
    return np.asarray(frames.var(axis=1) + 1e-10, np.float32)


def _cut(samples: Samples) -> int:
    """The middle of the quietest stretch after the first third."""
    power = np.sqrt(_power(samples))
    skipped = len(power) // 3
    loudness = np.convolve(power[skipped:], np.hanning(_PAUSE_FRAMES), "valid")
    latest_quietest = len(loudness) - 1 - int(loudness[::-1].argmin())
    return (skipped + latest_quietest + _PAUSE_FRAMES // 2) * _FRAME


def _speech(samples: Samples) -> tuple[int, int] | None:
    """The span from just before the first activity to just after the last."""
    level_db = 10 * np.log10(_power(samples))
    if len(level_db) < _MIN_ACTIVE_FRAMES:
        return None
    active = np.flatnonzero(level_db > max(_FLOOR_DB, np.percentile(level_db, 5) + _RISE_DB))
    if len(active) < _MIN_ACTIVE_FRAMES:
        return None
    inside = level_db[active[0] : active[-1] + 1]
    if np.percentile(inside, 95) - np.percentile(inside, 10) < 3:  # one beep
        return None
    return max(0, int(active[0]) - _MARGIN_FRAMES) * _FRAME, min(
        len(samples), (int(active[-1]) + _MARGIN_FRAMES) * _FRAME
    )


def pieces(blocks: Iterator[Samples], max_samples: int) -> Iterator[tuple[int, Samples]]:
    """Each piece, after the number of its first sample."""
    pending = np.zeros(0, np.float32)
    at = 0
    while True:
        while len(pending) <= max_samples and (block := next(blocks, None)) is not None:
            pending = np.concatenate([pending, block])
        if not len(pending):
            return
        cut = _cut(pending[:max_samples]) if len(pending) > max_samples else len(pending)
        if span := _speech(pending[:cut]):
            yield at + span[0], pending[span[0] : span[1]]
        pending, at = pending[cut:], at + cut
