"""Gives each part of a request its plan at an allowance, and says what those plans cost."""

import math
from collections.abc import Sequence

from gateway.families.profiles import Profile
from gateway.media.plan.documents import plan_document
from gateway.media.plan.images import plan_image, plan_single_frame
from gateway.media.plan.records import PartRequest, Plan, Room
from gateway.media.plan.screens import plan_screens
from gateway.media.plan.sound import plan_sound
from gateway.media.plan.video import Videos


class Planner:
    def __init__(self, parts: Sequence[PartRequest], profile: Profile, room: Room) -> None:
        self.parts, self.profile, self.room = parts, profile, room
        video_count = sum(part.probe.kind == "video" for part in parts) if profile.clock else 0
        self._spare_images = room.max_images - (sum(map(_image_count, parts)) - video_count)
        self.videos = Videos(parts, profile, room, self._spare_images // max(1, video_count))

    def plans_at(self, parts: Sequence[PartRequest], allowance: int, rate: float | None = None) -> list[Plan]:
        """`rate` is the one frame rate of a model that has one for a request, if that is decided."""
        rate = rate or self.videos.shared_rate(parts, allowance)
        return [self._plan(part, allowance, rate) for part in parts]

    def _plan(self, part: PartRequest, allowance: int, rate: float | None) -> Plan:
        profile, room = self.profile, self.room
        if self.videos.is_even(part):
            return self.videos.plan(part, allowance, rate)
        if part.probe.kind == "image":
            return plan_image(part, profile, room, allowance)
        if part.pages:
            return plan_document(part, profile, room, allowance, self.max_frames(part))
        if part.options.is_single_frame:
            return plan_single_frame(part, profile, room, allowance)
        if part.stretches and profile.clock:
            return plan_screens(part, self.videos, allowance)
        return plan_sound(part, profile, room)

    def max_frames(self, part: PartRequest) -> int:
        return self._spare_images + _image_count(part) if part.pages else self.videos.max_frames(part)

    def tokens(self, plans: Sequence[Plan]) -> float:
        """Infinite if one of them is more than the model takes as one item."""
        return sum(each.tokens for each in plans) if all(map(self.fits_model, plans)) else math.inf

    def fits_model(self, plan: Plan) -> bool:
        recipe = plan.recipe
        if recipe and recipe.picture_count > plan.max_frames:
            return False
        if not recipe or recipe.form in ("frames", "pages"):
            return True
        together = plan.picture_tokens + (plan.sound_tokens if recipe.interleaved else 0)
        return together <= min(
            self.room.item_tokens, self.videos.clip_tokens if recipe.sampling else math.inf
        )


def _image_count(part: PartRequest) -> int:
    """What the part takes of the engine's limit on images, unless it is a video."""
    if not part.pages:
        return 1
    return len(part.pages) if part.options.page_images else 0
