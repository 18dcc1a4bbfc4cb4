"""Chooses frames by a video's content: a large one for each screen, and small ones where it moves. Pure."""

import itertools
import math
from collections.abc import Callable, Sequence

from gateway.media.messages import Stretch, View

Size = tuple[int, int]
Picture = Callable[[int], tuple[Size, int]]  # the size and the tokens of a frame of at most so many pixels

LEGIBLE_PIXELS = 960 * 544  # text that is 15 pixels high at 1080p can be read at this size
# From the best to the floor: a screen's pixels, and the seconds between the frames of a scroll.
_LEVELS = (
    (1376 * 768, 1),
    (1216 * 672, 1),
    (1088 * 608, 1),
    (1088 * 608, 2),
    (1024 * 576, 2),
    (LEGIBLE_PIXELS, 2),
    (LEGIBLE_PIXELS, 4),
    (LEGIBLE_PIXELS, 8),
)
_MOVING_PIXELS = 448 * 256
_MIN_STILL_SHARE = 0.25
_MIN_SOUND_PIECE_S = 5


def within(stretches: Sequence[Stretch], start_s: float, end_s: float) -> list[Stretch]:
    """Cut to a span. No frame comes from outside it."""
    last_s = max(start_s, end_s - 1e-3)
    return [
        Stretch(
            each.kind,
            max(each.start_s, start_s),
            min(each.end_s, end_s),
            min(max(each.frame_s, start_s), last_s),
            each.is_revision and each.start_s > start_s,
        )
        for each in stretches
        if each.start_s < end_s and each.end_s > start_s
    ]


def without_revisions(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Each screen is shown once, in its last version."""
    joined: list[Stretch] = []
    for each in stretches:
        start_s = joined.pop().start_s if each.is_revision else each.start_s
        joined.append(Stretch(each.kind, start_s, each.end_s, each.frame_s))
    return joined


def is_mostly_screens(stretches: Sequence[Stretch]) -> bool:
    """Whether enough is still to give up the model's own way of reading video."""
    return _seconds(stretches, "still") >= _MIN_STILL_SHARE * (stretches[-1].end_s - stretches[0].start_s)


def _seconds(stretches: Sequence[Stretch], kind: str) -> float:
    return sum(each.end_s - each.start_s for each in stretches if each.kind == kind)


def choose(
    stretches: Sequence[Stretch],
    picture: Picture,
    intervals_s: Sequence[float],
    allowance: int,
    max_frames: int,
) -> list[View]:
    """The best views within an allowance of tokens and a number of frames, or else those of the floor.

    `intervals_s` are the steps at which footage that moves may be sampled, in rising order.
    """
    small, small_tokens = picture(_MOVING_PIXELS)
    least = _screens(stretches, picture(LEGIBLE_PIXELS)[0], _LEVELS[-1][1])
    spare_tokens = allowance - len(least) * picture(LEGIBLE_PIXELS)[1]
    moving_share = _seconds(stretches, "moving") / (stretches[-1].end_s - stretches[0].start_s)
    most = min(min(spare_tokens, allowance * moving_share) // small_tokens, max_frames - len(least))
    footage = [each for each in stretches if each.kind == "moving"]
    interval_s = next(
        (step_s for step_s in intervals_s if sum(_count(each, step_s) for each in footage) <= most),
        intervals_s[-1],
    )
    moving = [view for each in footage for view in _evenly(each, interval_s, small)]

    for pixels, scroll_interval_s in _LEVELS:
        size, tokens = picture(pixels)
        screens = _screens(stretches, size, scroll_interval_s)
        is_affordable = len(screens) * tokens + len(moving) * small_tokens <= allowance
        if is_affordable and len(screens) + len(moving) <= max_frames:
            break
    return sorted(screens + moving, key=lambda view: view.start_s)


def _screens(stretches: Sequence[Stretch], size: Size, scroll_interval_s: float) -> list[View]:
    views: list[View] = []
    shown_until_s = -math.inf
    for each in stretches:
        if each.kind == "still":
            views.append(View(each.frame_s, each.start_s, each.end_s, *size))
            shown_until_s = each.end_s - 1  # when it was last seen
        elif each.kind == "passing" and each.frame_s >= shown_until_s + scroll_interval_s - 0.25:
            views.append(View(each.frame_s, each.frame_s, each.frame_s, *size))
            shown_until_s = each.frame_s
    return views


def _count(stretch: Stretch, interval_s: float) -> int:
    return max(1, math.ceil((stretch.end_s - stretch.start_s) / interval_s - 0.25))


def _evenly(stretch: Stretch, interval_s: float, size: Size) -> list[View]:
    times_s = (stretch.start_s + number * interval_s for number in range(_count(stretch, interval_s)))
    return [View(at, at, at, *size, slack_s=min(interval_s, stretch.end_s - at) / 2) for at in times_s]


def longest(views: Sequence[View], count: int) -> list[View]:
    """Those that stay on show the longest, in order of time. Of equals, an even spread is kept."""
    held = sorted((view for view in views if view.end_s > view.start_s), key=lambda v: v.start_s - v.end_s)
    others = [view for view in views if view.end_s == view.start_s]
    spare = min(len(others), max(0, count - len(held)))
    kept = held[:count] + [others[number * len(others) // spare] for number in range(spare)]
    return sorted(kept, key=lambda view: view.start_s)


def sound_lengths_s(views: Sequence[View], start_s: float, sound_s: float) -> list[float]:
    """The sound is cut at whole seconds where a view begins, but not into scraps."""
    cuts_s = [0]
    for view in views:
        at_s = int(view.start_s - start_s)
        if cuts_s[-1] + _MIN_SOUND_PIECE_S <= at_s <= sound_s - 1:
            cuts_s.append(at_s)
    return [later - earlier for earlier, later in itertools.pairwise([*cuts_s, sound_s])]
