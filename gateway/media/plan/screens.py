"""Plans a video of screens: the frames that `views.py` chooses, each followed by its sound."""

from dataclasses import replace
from functools import partial

from gateway.media import views
from gateway.media.messages import Recipe, Sampling
from gateway.media.plan import sound
from gateway.media.plan.images import as_image, image_tokens, scaling_notes
from gateway.media.plan.records import EXCERPT_TOKENS, PartRequest, Plan, span
from gateway.media.plan.video import FLOOR_RATE, Videos

_SPAN_LABEL_TOKENS = 28  # an upper bound on a frame's start and end, written out


def plan_screens(part: PartRequest, videos: Videos, allowance: int) -> Plan:
    """A small change may be only a pointer's, so it gets a frame only if all such changes fit."""
    revisions = sum(stretch.is_revision for stretch in part.stretches)
    plan = _plan(part, videos, allowance)
    assert plan.recipe
    if not revisions or (plan.picture_tokens <= allowance and plan.recipe.picture_count < plan.max_frames):
        return plan
    plan = _plan(replace(part, stretches=tuple(views.without_revisions(part.stretches))), videos, allowance)
    loss = f"{revisions} small changes on the screen are not shown; a shorter span leaves room for them"
    return replace(plan, losses=(loss,))


def _plan(part: PartRequest, videos: Videos, allowance: int) -> Plan:
    profile, room = videos.profile, videos.room
    start_s, end_s, sound_end_s = span(part)
    max_frames = videos.max_frames(part)
    intervals_s = [1 / rate for rate in videos.rates if rate >= FLOOR_RATE]
    chosen = views.choose(
        part.stretches, partial(as_image, part, profile, room), intervals_s, allowance, max_frames
    )
    notes: tuple[str, ...] = ("the frames follow the changes in the picture",)
    if len(chosen) > max_frames and (part.options.max_frames == max_frames or not room.has_floor):
        notes += (f"{len(chosen) - max_frames} of {len(chosen)} frames are left out, the briefest first",)
        chosen = views.longest(chosen, max_frames)
    size = max((view.width, view.height) for view in chosen)
    sound_s = max(0, sound_end_s - start_s)
    lengths_s = views.sound_lengths_s(chosen, start_s, sound_s) if profile.hearing and sound_s else []
    pieces = tuple(samples for seconds in lengths_s for samples in sound.split(seconds, profile, room))
    sampling = Sampling(len(chosen), len(chosen) / (end_s - start_s), end_s, views=tuple(chosen))
    recipe = Recipe("frames", *size, start_s, sampling, pieces, sound_end_s if pieces else 0)
    unheard = bool(sound_s) and not profile.hearing
    picture_tokens = sum(image_tokens((view.width, view.height), profile, room) for view in chosen)
    text_tokens = len(chosen) * _SPAN_LABEL_TOKENS + EXCERPT_TOKENS
    notes += scaling_notes(part.probe, size)
    return sound.with_sound(Plan(recipe, picture_tokens, 0, text_tokens, unheard, notes, max_frames), profile)
