"""The error for media that does not fit, which says how much of it would."""

import math

from gateway.errors import ApiError
from gateway.media.plan.planner import Planner
from gateway.media.plan.records import PartRequest, Plan, Room, length_s
from gateway.media.plan.video import FLOOR_INTERVAL_S

MIN_WINDOW_S = 15
LESS_TEXT = "Send fewer files or less text."


class DoesNotFit(ApiError):
    usual_pages = 0  # how many of a document's pages fit in the usual room, if its length is the cause

    def __init__(self, param: str, needed: int, advice: str, fits_s: float = 0, usual_s: float = 0) -> None:
        super().__init__(400, advice, code="context_length_exceeded", param=param)
        self.needed = needed
        self.fits_s = fits_s  # how much of the recording would; 0 if its length is not the cause
        self.usual_s = usual_s  # the same within the usual room, which a follow-up does not change


def too_long(sound_s: float, fits_s: float) -> str:
    return (
        f"The sound lasts {sound_s:.0f} s and is never cut; about {fits_s:.0f} s fit. "
        "Send a span with `start` and `end`."
    )


def refusal(planner: Planner, smallest: list[Plan]) -> DoesNotFit:
    room = planner.room
    item_tokens = min(room.item_tokens, planner.videos.clip_tokens)
    pairs = list(zip(planner.parts, smallest, strict=True))
    needed = sum(each.tokens for each in smallest)
    part, worst = max(pairs, key=lambda pair: (not planner.fits_model(pair[1]), pair[1].tokens))
    if part.pages:
        return _document_refusal(room, part, worst, needed)
    is_stated = part.options.fps or part.options.max_pixels or planner.videos.stated_rate
    if is_stated and worst.picture_tokens > worst.sound_tokens:
        advice = (
            f"One video or image may take {item_tokens:.0f} tokens. "
            "Lower `fps` or `max_pixels`, or leave them out so that avgate chooses."
        )
        return DoesNotFit(part.param, needed, advice)

    def seconds_within(tokens: int) -> float:
        assert worst.recipe
        share = (tokens - (needed - worst.tokens)) / worst.tokens
        if worst.recipe.sampling:
            share = min(share, worst.max_frames / worst.recipe.sampling.count)
        if worst.recipe.form == "clip":
            share = min(share, item_tokens / worst.picture_tokens)
        return max(0, math.floor(share * length_s(part)))

    fits_s = seconds_within(room.tokens)
    if fits_s < MIN_WINDOW_S:
        return DoesNotFit(part.param, needed, LESS_TEXT)
    if worst.picture_tokens and worst.sound_tokens <= room.tokens:
        frames = "a legible frame of each screen" if part.stretches else f"a frame every {FLOOR_INTERVAL_S} s"
        advice = (
            f"The video lasts {length_s(part):.0f} s and needs at least {frames}; "
            f"about {fits_s:.0f} s fit. "
            "Send a span with `start` and `end`, or accept fewer frames with `max_frames`."
        )
    else:
        advice = too_long(length_s(part), fits_s)
    usual_s = min(fits_s, seconds_within(room.usual_tokens or room.tokens)) or fits_s
    return DoesNotFit(part.param, needed, advice, fits_s, usual_s)


def _document_refusal(room: Room, part: PartRequest, smallest: Plan, needed: int) -> DoesNotFit:
    count = len(part.pages)

    def pages_within(tokens: int) -> int:
        share = (tokens - (needed - smallest.tokens)) / smallest.tokens
        return int(max(0, min(share * count, smallest.max_frames)))

    if not (fitting := pages_within(room.tokens)):
        advice = "Send fewer files or less text, or choose fewer `pages` of each document."
        if smallest.tokens > room.tokens * count:
            advice = "One page is too much. Lower `max_pixels`, or set `page_text` or `page_images` to false."
        return DoesNotFit(part.param, needed, advice)
    advice = f"Of the document's {count} pages, about {fitting} fit. Choose some with `pages`."
    if fitting == smallest.max_frames:
        advice += f" The engine's --limit-mm-per-prompt allows {room.max_images} images."
    error = DoesNotFit(part.param, needed, advice)
    error.usual_pages = min(fitting, pages_within(room.usual_tokens or room.tokens)) or 1
    return error
