"""What the planner is given, and what it gives back."""

import math
from dataclasses import dataclass, field
from typing import Literal

from gateway.errors import invalid
from gateway.media.messages import Page, Probe, Recipe, Stretch
from gateway.media.parts import Options

_LIST_FPS = 2.0
# Upper bounds on the text around media: markers, a time written out, and the note that it is an excerpt.
MARKER_TOKENS = 4
LABEL_TOKENS = 20
EXCERPT_TOKENS = 80


@dataclass(frozen=True)
class PartRequest:
    """One media part: where it stands in the request, what its file holds, and what the client asked for."""

    param: str
    probe: Probe
    options: Options
    stretches: tuple[Stretch, ...] = field(default=(), kw_only=True)  # set if its frames follow its content
    pages: tuple[Page, ...] = field(default=(), kw_only=True)  # those of a document that were asked for
    word_tokens: int = field(default=0, kw_only=True)  # of a document's text, with its heading and labels


@dataclass(frozen=True)
class Room:
    tokens: int  # for all of the request's media
    item_tokens: int  # for one item: vLLM's encoder cache
    interleaving: Literal["never", "alone", "freely"] = "never"
    max_sound_s: int | None = None  # for one item
    max_images: int = 999
    image_tokens: int = 0  # the assumed cost of an image, if the profile does not give it
    usual_tokens: int | None = None  # what one turn's media takes at most, unless its floor needs more
    has_floor: bool = True


@dataclass(frozen=True)
class Plan:
    recipe: Recipe | None  # None if the model perceives nothing of the part
    picture_tokens: int = 0
    sound_tokens: int = 0
    text_tokens: int = 0  # an upper bound
    unheard: bool = False  # it has sound, and the model has no ears
    notes: tuple[str, ...] = ()
    max_frames: float = math.inf  # that the model takes; a plan at the floor may have more
    losses: tuple[str, ...] = ()  # what the model misses, for a warning

    @property
    def tokens(self) -> int:
        return self.picture_tokens + self.sound_tokens + self.text_tokens


def span(part: PartRequest) -> tuple[float, float, float]:
    """Where the part starts, where its picture ends, and where its sound ends."""
    probe, options = part.probe, part.options
    picture_s = probe.listed_frames / (options.fps or _LIST_FPS) or probe.picture_s
    length_s = max(picture_s, probe.sound_s)
    slack_s = 1e-3 if options.is_single_frame else 0  # the very end has a frame on show
    if probe.kind != "image" and options.start_s and options.start_s >= length_s + slack_s:
        raise invalid(
            f"`start` is {options.start_s:g} s, but the recording lasts {length_s:.2f} s.", part.param
        )
    end_s = math.inf if options.end_s is None else options.end_s
    sound_s = probe.sound_s if options.audio or probe.kind == "audio" else 0
    return options.start_s, min(end_s, picture_s), min(end_s, sound_s)


def length_s(part: PartRequest) -> float:
    start_s, *ends_s = span(part)
    return max(ends_s) - start_s


def list_fps(part: PartRequest) -> float:
    """The rate of a video that came as a list of frames, and 0 for any other."""
    return (part.options.fps or _LIST_FPS) if part.probe.listed_frames else 0
