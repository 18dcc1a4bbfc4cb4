"""Divides a video into still, passing and moving stretches, given small grey copies of its frames. Pure.

Copies are compared pixel by pixel, and not by their mean difference, since slides may differ only in a
line of text. A pointer, a clock and a webcam at the edge are left out of the comparison.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.media.messages import Stretch

Grey = NDArray[np.uint8]
Mask = NDArray[np.bool_]

WIDTH, HEIGHT = 320, 180  # of a copy; one of its pixels is 6x6 at 1080p
_CHANGE_LEVELS = 10  # compression noise stays below this, and a changed letter does not
_TILE = 10
_POINTER_SIDE = 8
_CLOCK_ROWS, _CLOCK_COLUMNS = 9, 20
_SETTLED_S = 1.5
_HELD_S = 6
_SCREEN_FLAT_SHARE = 0.45
_WEBCAM_SAMPLES = 60  # a webcam is looked for anew in each run of this many, since it may come and go
_WEBCAM_CHANGE_SHARE = 0.6
_WEBCAM_MAX_AREA = 0.25


class Sample(NamedTuple):
    time_s: float
    grey: Grey
    is_busy: bool = False  # the packets after it show constant change, so they were not decoded


@dataclass
class _Run:
    """Samples that show the same thing, by their numbers."""

    first: int
    last: int
    start_s: float
    end_s: float = 0
    is_settled: bool = False


def is_screen(grey: Grey) -> bool:
    """Much of a screen is exactly one colour from pixel to pixel. Little of a camera's picture is."""
    corner = grey[:-2, :-2]
    is_flat = (corner == grey[2:, :-2]) & (corner == grey[:-2, 2:]) & (corner == grey[1:-1, 1:-1])
    return bool(is_flat.mean() >= _SCREEN_FLAT_SHARE)


def divide(samples: Sequence[Sample], start_s: float, end_s: float) -> list[Stretch]:
    """The stretches follow one another from `start_s` to `end_s`."""
    if not samples:
        return [Stretch("moving", start_s, end_s, start_s)]
    video = _Video(samples)
    stretches: list[Stretch] = []
    for run in video.join_build_ups(video.runs(start_s, end_s)):
        frame_s = samples[run.last].time_s
        if run.is_settled:
            stretches += video.versions(run)
        elif video.is_screen[run.last]:
            stretches.append(Stretch("passing", run.start_s, run.end_s, frame_s))
        elif stretches and stretches[-1].kind == "moving":
            stretches[-1] = Stretch("moving", stretches[-1].start_s, run.end_s, frame_s)
        else:
            stretches.append(Stretch("moving", run.start_s, run.end_s, frame_s))
    return stretches


class _Video:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self.is_screen = [is_screen(sample.grey) for sample in samples]
        self._webcams = [
            _webcam(samples[max(0, min(at, len(samples) - _WEBCAM_SAMPLES)) :][:_WEBCAM_SAMPLES])
            for at in range(0, len(samples), _WEBCAM_SAMPLES)
        ]

    def _changes(self, one: int, other: int) -> Mask:
        ignored = self._webcams[one // _WEBCAM_SAMPLES] | self._webcams[other // _WEBCAM_SAMPLES]
        return _differ(self._samples[one].grey, self._samples[other].grey) & ~ignored

    def _shows_the_same(self, one: int, other: int) -> bool:
        if self.is_screen[one]:
            return not _is_more_than_a_pointer(self._changes(one, other))
        # In a camera's picture, a small thing that moves may be what matters.
        return not _differ(self._samples[one].grey, self._samples[other].grey).any()

    def runs(self, start_s: float, end_s: float) -> list[_Run]:
        """Each sample is compared with the first of its run, so that slow changes add up."""
        runs = [_Run(0, 0, start_s, end_s)]
        for number in range(1, len(self._samples)):
            if self._shows_the_same(runs[-1].first, number):
                runs[-1].last = number
            else:
                runs[-1].end_s = self._samples[number].time_s
                runs.append(_Run(number, number, runs[-1].end_s, end_s))
        for run in runs:
            is_held = self.is_screen[run.first] and not self._samples[run.first].is_busy
            run.is_settled = run.end_s - run.start_s >= _SETTLED_S and (run.last > run.first or is_held)
        return runs

    def join_build_ups(self, runs: list[_Run]) -> list[_Run]:
        """A screen that only adds to the one before it stands for both."""
        joined = runs[:1]
        for run in runs[1:]:
            before = joined[-1]
            if self.is_screen[before.last] and self._only_adds(before.last, run.last):
                before.last, before.end_s = run.last, run.end_s
                before.is_settled = before.end_s - before.start_s >= _SETTLED_S
            else:
                joined.append(run)
        return joined

    def versions(self, run: _Run) -> list[Stretch]:
        """A settled run, divided wherever something as small as a pointer is rewritten."""
        stretches, start_s = list[Stretch](), run.start_s
        for number in range(run.first + 1, run.last + 1) if self.is_screen[run.first] else ():
            time_s = self._samples[number].time_s
            if min(time_s - start_s, run.end_s - time_s) >= _SETTLED_S and self._rewrites(number):
                frame_s = self._samples[number - 1].time_s
                stretches.append(Stretch("still", start_s, time_s, frame_s, is_revision=bool(stretches)))
                start_s = time_s
        frame_s = self._samples[run.last].time_s
        return [*stretches, Stretch("still", start_s, run.end_s, frame_s, is_revision=bool(stretches))]

    def _rewrites(self, number: int) -> bool:
        """Whether detail that stood still gives way to other detail that stays, as when a number changes."""
        samples = self._samples
        rewritten = self._changes(number - 1, number)
        rewritten[:_CLOCK_ROWS] = rewritten[-_CLOCK_ROWS:] = False
        if not rewritten.any():
            return False
        rewritten &= _detail(samples[number - 1].grey) & _detail(samples[number].grey)
        for own, neighbour in ((number - 1, number - 2), (number, number + 1)):
            if 0 <= neighbour < len(samples) and not self._is_held(own):
                rewritten &= ~self._changes(own, neighbour)
        return bool(rewritten.sum() > 2)

    def _is_held(self, number: int) -> bool:
        """Some recorders write a frame only for each change, so such a sample has no other near it."""
        near = self._samples[max(0, number - 1) : number + 2]
        return all(later.time_s - earlier.time_s >= _HELD_S for earlier, later in itertools.pairwise(near))

    def _only_adds(self, earlier: int, later: int) -> bool:
        if not self.is_screen[later]:
            return False
        changes = self._changes(earlier, later)
        if changes.mean() > 0.5:  # a new background
            return False
        return not _is_more_than_a_pointer(changes & _detail(self._samples[earlier].grey))


def _differ(one: Grey, other: Grey) -> Mask:
    differs: Mask = np.maximum(one, other) - np.minimum(one, other) > _CHANGE_LEVELS
    return differs


def _detail(grey: Grey) -> Mask:
    """The pixels that differ from a neighbour: those of letters, and the outlines of solid shapes."""
    across = _differ(grey, np.roll(grey, 1, 1)) | _differ(grey, np.roll(grey, -1, 1))
    down = _differ(grey, np.roll(grey, 1, 0)) | _differ(grey, np.roll(grey, -1, 0))
    return across | down


def _is_more_than_a_pointer(changes: Mask) -> bool:
    """Whether anything is left without a clock, and the two places that a pointer moved between."""
    rows, columns = np.nonzero(changes)
    for in_bar in (changes[:_CLOCK_ROWS], changes[-_CLOCK_ROWS:]):
        bar_columns = np.flatnonzero(in_bar.any(axis=0))
        if bar_columns.size and np.ptp(bar_columns) > _CLOCK_COLUMNS + _POINTER_SIDE:
            break
    else:
        between_bars = (rows >= _CLOCK_ROWS) & (rows < HEIGHT - _CLOCK_ROWS)
        rows, columns = rows[between_bars], columns[between_bars]
    for _ in range(2):
        if rows.size:
            is_near = (rows < rows[0] + _POINTER_SIDE) & (abs(columns - columns[0]) < _POINTER_SIDE)
            is_near &= columns < columns[is_near].min() + _POINTER_SIDE
            rows, columns = rows[~is_near], columns[~is_near]
    return rows.size > 2


def _webcam(samples: Sequence[Sample]) -> Mask:
    """The area near the edges that keeps changing while the rest is still."""
    changed_tiles = (
        _grown(_differ(one.grey, other.grey).reshape(HEIGHT // _TILE, _TILE, -1, _TILE).max(axis=(1, 3)))
        for one, other in itertools.pairwise(samples)
    )
    calm = [tiles for tiles in changed_tiles if tiles.mean() <= _WEBCAM_MAX_AREA]
    if len(calm) < 4:
        return np.zeros((HEIGHT, WIDTH), np.bool_)
    restless = _grown(np.mean(calm, axis=0) > _WEBCAM_CHANGE_SHARE)
    mask: Mask = restless.repeat(_TILE, 0).repeat(_TILE, 1)
    mask[HEIGHT // 5 : -HEIGHT // 5, WIDTH * 3 // 10 : -WIDTH * 3 // 10] = False
    return mask


def _grown(tiles: Mask) -> Mask:
    """With each tile's eight neighbours."""
    padded = np.pad(tiles, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    grown: Mask = rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
    return grown
