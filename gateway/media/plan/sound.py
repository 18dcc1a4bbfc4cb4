"""Plans a part's sound. It is never cut, but it is split where one item would be too long."""

import math
from dataclasses import replace

from gateway.errors import invalid
from gateway.families.profiles import HOP, SAMPLE_RATE, Profile
from gateway.media.messages import Recipe
from gateway.media.plan.records import MARKER_TOKENS, PartRequest, Plan, Room, span

MIN_SOUND_S = 0.2
_UNHEARD_TOKENS = 40  # an upper bound on the note that the model cannot hear a video's sound


def plan_sound(part: PartRequest, profile: Profile, room: Room) -> Plan:
    """For a recording of which the model gets no picture."""
    start_s, _, end_s = span(part)
    if not profile.hearing or end_s <= start_s:
        kind, sense = ("sound", "hear") if part.probe.kind == "audio" else ("video", "see")
        ears = ", or give this one `ears` in the config" if end_s > start_s else ""
        message = f"This is {kind}, and the model cannot {sense}. Use a model that can{ears}."
        raise invalid(message, part.param, "unsupported_media")
    notes = (f"padded with silence to {MIN_SOUND_S} s",) if end_s - start_s < MIN_SOUND_S else ()
    recipe = Recipe("sound", start_s=start_s, sound=split(end_s - start_s, profile, room), sound_end_s=end_s)
    return with_sound(Plan(recipe, notes=notes), profile)


def longest_piece_s(profile: Profile, room: Room, spare_tokens: int = 0) -> float:
    """The longest sound that can be one item."""
    by_encoder = (room.item_tokens - spare_tokens) // profile.sound_tokens_per_s
    return max(1, min(by_encoder, profile.max_sound_s or math.inf, room.max_sound_s or math.inf))


def split(seconds: float, profile: Profile, room: Room) -> tuple[int, ...]:
    """The samples in each piece."""
    hops = math.ceil(max(seconds, MIN_SOUND_S) * SAMPLE_RATE / HOP - 1e-3)
    count = math.ceil(hops * HOP / SAMPLE_RATE / longest_piece_s(profile, room))
    return tuple((hops + i) // count * HOP for i in range(count))


def with_sound(plan: Plan, profile: Profile) -> Plan:
    """Adds what the sound of its recipe costs."""
    assert plan.recipe
    pieces = plan.recipe.sound
    return replace(
        plan,
        sound_tokens=sum(map(profile.sound_tokens, pieces)),
        text_tokens=plan.text_tokens + MARKER_TOKENS * len(pieces) + (_UNHEARD_TOKENS if plan.unheard else 0),
        notes=plan.notes + ((f"the sound is split into {len(pieces)} parts",) if len(pieces) > 1 else ()),
    )
