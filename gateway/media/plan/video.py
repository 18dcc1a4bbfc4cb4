"""Plans the videos whose frames are spaced evenly.

A video takes 2 frames a second while they keep a useful size, and fewer after that, down to a floor.
A large context buys more frames for a long video, and does not enlarge those of a short one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from gateway.errors import invalid
from gateway.families.profiles import SAMPLE_RATE, Profile
from gateway.media import geometry
from gateway.media.messages import Recipe, Sampling
from gateway.media.plan import images, sound
from gateway.media.plan.records import (
    EXCERPT_TOKENS,
    LABEL_TOKENS,
    MARKER_TOKENS,
    PartRequest,
    Plan,
    Room,
    length_s,
    list_fps,
    span,
)

_INTERVALS_S = [step * 2.0**octave / 2 for octave in range(17) for step in (1, 1.25, 1.5)]
FLOOR_INTERVAL_S = 20  # a video that would get its frames further apart than this does not fit
FLOOR_RATE = 1 / FLOOR_INTERVAL_S
_INTERLEAVED_INTERVAL_S = 8  # a video's sound shares its item only while the frames stay this close
_USEFUL_CELLS = 128  # below this, a video gives up frames rather than size
_LEAST_CELLS = 32  # for when it cannot: the rate was stated, or two frames are left
# A video takes more than this only to keep its frames at the useful size. The time to the first token
# grows with the tokens, and this gives 30 s of 1080p frames of 800x448.
USUAL_VIDEO_TOKENS = 11585
_UNLIMITED_TOKENS = 1 << 30
_LABELLED_FRAME_PIXELS = 512 * 512


class Videos:
    """A request's videos. They are planned together, since a model may give them one rate and one layout."""

    def __init__(self, parts: Sequence[PartRequest], profile: Profile, room: Room, images_each: int) -> None:
        """`images_each` bounds the frames of a video that goes as images."""
        self.profile, self.room, self._images_each = profile, room, images_each
        self._even = list(filter(self.is_even, parts))
        self.rates = [
            1 / interval_s
            for interval_s in _INTERVALS_S
            if interval_s % 1 == 0 or not profile.whole_second_stamps
        ]
        self.group = 1 if profile.clock == "labels" else profile.frames_per_group
        # vLLM 0.32 reads no frame from a clip that has only one.
        self.min_frames = 1 if profile.clock == "labels" else max(2, self.group)
        self.clip_tokens = math.inf  # the most that the processor takes of one video
        if profile.clip_pixels and profile.cell:
            self.clip_tokens = profile.clip_pixels // (2 * profile.cell**2)
        self.may_interleave = self._can_interleave(parts)
        self.interleaved = self.may_interleave and all(
            length_s(part) <= self._longest_interleaved_s(part) for part in self._even
        )
        stated = {part.options.fps: part.param for part in self._even if part.options.fps}
        if profile.clock == "rate" and len(stated) > 1:
            raise invalid(
                "This model takes one frame rate for all videos in a request. State the same `fps` on each.",
                list(stated.values())[1],
            )
        self.stated_rate = next(iter(stated), None) if profile.clock == "rate" else None

    def is_even(self, part: PartRequest) -> bool:
        is_seen = part.probe.kind == "video" and bool(self.profile.clock)
        return is_seen and not part.stretches and not part.options.is_single_frame

    def _can_interleave(self, parts: Sequence[PartRequest]) -> bool:
        """vLLM interleaves every video of a request or none, and no other sound may stand beside them."""
        if self.profile.clock != "rate" or self.room.interleaving == "never" or not self._even:
            return False
        if self.room.interleaving == "alone" and len(parts) > 1:
            return False
        for part in parts:
            if part.probe.kind == "audio":
                return False
            if part.probe.kind == "video" and not part.options.is_single_frame:
                start_s, _, sound_end_s = span(part)
                if sound_end_s <= start_s or part.stretches:
                    return False
        return True

    def _longest_interleaved_s(self, part: PartRequest) -> float:
        longest_s = sound.longest_piece_s(self.profile, self.room, spare_tokens=1024) - sound.MIN_SOUND_S
        if part.options.fps or part.options.max_frames or part.options.max_pixels:
            return longest_s
        picture_tokens_per_s = _USEFUL_CELLS / self.group / _INTERLEAVED_INTERVAL_S
        return min(
            longest_s, self.room.item_tokens // (self.profile.sound_tokens_per_s + picture_tokens_per_s)
        )

    def shared_rate(self, parts: Sequence[PartRequest], allowance: int) -> float | None:
        if self.profile.clock != "rate":
            return None
        rates = (self._rate(part, allowance) for part in parts if self.is_even(part))
        return self.stated_rate or min(rates, default=None)

    def lower_rates(self, rate: float) -> list[float]:
        if self.stated_rate:
            return []
        return [each for each in self.rates if FLOOR_RATE <= each < rate]

    def max_frames(self, part: PartRequest) -> int:
        most = min(self.profile.max_frames, part.options.max_frames or self.profile.max_frames)
        if self.profile.clock == "labels" or part.stretches:
            most = min(most, self._images_each)
        return max(1 if part.stretches else self.min_frames, most)

    def _frame_count(self, part: PartRequest, fps: float) -> int:
        """A whole number of groups, whose last frame lies at or before the end."""
        start_s, end_s, _ = span(part)
        frames = max(0, end_s - start_s) * fps
        if self.group == 1:
            return max(self.min_frames, math.ceil(frames - 0.25))
        return max(1, int(frames + 1 + 1e-6) // self.group) * self.group

    def _rate(self, part: PartRequest, allowance: float) -> float:
        if part.options.fps:
            return part.options.fps
        rate = self._affordable_rate(part, allowance)
        if self.may_interleave and length_s(part) > (longest_s := self._longest_interleaved_s(part)):
            # With its sound apart it has more room than a shorter video, which must not be the poorer.
            options = msgspec.structs.replace(part.options, end_s=part.options.start_s + longest_s)
            spare = self.room.item_tokens - self.profile.sound_tokens(math.ceil(longest_s) * SAMPLE_RATE)
            rate = min(rate, self._affordable_rate(replace(part, options=options), spare))
        if self.room.has_floor and not part.options.max_frames:
            return max(rate, FLOOR_RATE)
        return rate

    def _affordable_rate(self, part: PartRequest, allowance: float) -> float:
        _, group_tokens = self._frame(part, _USEFUL_CELLS)
        if self.profile.clock == "labels":
            groups = allowance // (group_tokens + LABEL_TOKENS)
        else:
            groups = min(allowance, self.clip_tokens) // group_tokens
        most = min(max(self.min_frames, groups * self.group), self.max_frames(part))
        return next((fps for fps in self.rates if self._frame_count(part, fps) <= most), self.rates[-1])

    def _frame(self, part: PartRequest, cells: int) -> tuple[tuple[int, int], int]:
        """A frame's size, and a group's tokens. Only Qwen's processors let those be steered to `cells`."""
        probe, profile = part.probe, self.profile
        if profile.clock == "labels":
            limit = part.options.max_pixels or _LABELLED_FRAME_PIXELS
            size = geometry.within(probe.width, probe.height, limit)
            return size, images.image_tokens(size, profile, self.room)
        if sizing := profile.frame_sizing:
            limit = part.options.max_pixels or profile.image_pixels[1]
            size = geometry.for_processor(probe.width, probe.height, limit, sizing)
            return size, sizing.tokens(*size)
        assert profile.cell
        columns, rows = self._grid(part, cells)
        return (columns * profile.cell, rows * profile.cell), columns * rows

    def _grid(self, part: PartRequest, cells: int) -> tuple[int, int]:
        cell, options = self.profile.cell, part.options
        assert cell
        wanted, most = self.profile.frame_cells
        if options.max_pixels:
            most = min(options.max_pixels, self.profile.image_pixels[1]) // cell**2
        else:
            most = min(
                most,
                max(cells, _LEAST_CELLS),
                images.LOW_DETAIL_PIXELS // cell**2 if options.low_detail else most,
            )
        least = math.ceil(self.profile.image_pixels[0] / cell**2) if self.profile.clock == "rate" else 4
        return geometry.fit(part.probe.width, part.probe.height, cell, least=least, wanted=wanted, most=most)

    def plan(self, part: PartRequest, allowance: int, rate: float | None) -> Plan:
        """`rate` is that of the whole request, for a model that has only one."""
        fps = rate or self._rate(part, allowance)
        probe, profile = part.probe, self.profile
        start_s, end_s, sound_end_s = span(part)
        count = self._frame_count(part, fps)
        if count > self.max_frames(part) and (part.options.fps or self.stated_rate):
            raise invalid(
                f"{fps:g} frames a second make {count} frames, and the limit is {self.max_frames(part)}. "
                "Lower `fps`, leave it out, or send a shorter span with `start` and `end`.",
                part.param,
            )
        groups = count // self.group
        affordable_cells = int(min(allowance, self.clip_tokens)) // groups
        usual_cells = max(USUAL_VIDEO_TOKENS // groups, _USEFUL_CELLS)
        cells = min(affordable_cells, usual_cells)
        if not part.options.fps and not self.stated_rate:
            if self._rate(part, allowance) < self._affordable_rate(part, _UNLIMITED_TOKENS):
                # It has given up frames, so it spends nothing on size. Only a short clip gives up both.
                is_long = end_s - start_s > FLOOR_INTERVAL_S and self.room.has_floor
                cells = _USEFUL_CELLS if is_long else min(cells, _USEFUL_CELLS)
            elif fps <= FLOOR_RATE and self.room.has_floor and not part.options.max_frames:
                cells = max(cells, _USEFUL_CELLS)
        size, group_tokens = self._frame(part, cells)
        images.check_max_pixels(part, size)

        notes = images.scaling_notes(probe, size)
        if self.stated_rate and not part.options.fps:
            other = next(video.param for video in self._even if video.options.fps)
            notes += (f"{other} sets the rate, {fps:.3g} frames a second, for all videos of the request",)
        elif fps < self.rates[0] and not part.options.fps:
            notes += (f"sampled at {fps:.3g} frames a second, not {self.rates[0]:g}, to fit",)
        sound_s = max(0, sound_end_s - start_s)
        if self.interleaved:
            # vLLM misplaces the embeddings of a prefill step that holds only sound and then picture.
            # A prefix-cache hit leaves such a step, unless the sound outlasts the last pair's start.
            sound_s = max(sound_s, (count - 2) / fps + sound.MIN_SOUND_S)
        pieces = sound.split(sound_s, profile, self.room) if profile.hearing and sound_s else ()
        if pieces and not self.interleaved:
            notes += ("the sound goes as its own part, after the picture",)
        unheard = bool(sound_s) and not profile.hearing
        recipe = Recipe(
            "frames" if profile.clock == "labels" else "clip",
            *size,
            start_s=start_s,
            sampling=Sampling(count, fps, max(end_s, start_s), list_fps(part)),
            sound=pieces,
            sound_end_s=sound_end_s if pieces else 0,
            interleaved=self.interleaved,
        )
        text_tokens = self._text_tokens(groups, start_s)
        picture_tokens, max_frames = groups * group_tokens, self.max_frames(part)
        return sound.with_sound(
            Plan(recipe, picture_tokens, 0, text_tokens, unheard, notes, max_frames), profile
        )

    def _text_tokens(self, groups: int, start_s: float) -> int:
        if self.profile.clock == "labels":
            return groups * LABEL_TOKENS + EXCERPT_TOKENS
        tokens = MARKER_TOKENS
        if self.profile.clock == "stamps":
            tokens += groups * self.profile.stamp_tokens
        if start_s:
            tokens += EXCERPT_TOKENS
        return tokens
