"""Plans and prepares a request's media for one model, and writes the body that its workers get."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import msgspec
import pybase64

from gateway.call import Call
from gateway.errors import ApiError
from gateway.families import Profile
from gateway.fleet import Model
from gateway.media import messages, plan
from gateway.media.library import Library, Prepared
from gateway.media.load import Source
from gateway.media.plan import DoesNotFit, Plan, Room, Wanted
from gateway.parts import Piece
from gateway.pipeline import budget
from gateway.pipeline.budget import Budget
from gateway.pipeline.endpoints import Endpoint
from gateway.recent import Recent
from gateway.rewrite import slots, upstream
from gateway.routing.backend import Backend, Facts
from worker.versions import Needs, needs

T = TypeVar("T")

_ASSUMED_BATCH_TOKENS = 2048  # vLLM's smallest default
_ASSUMED_IMAGE_TOKENS = 1024
_SPARE_FOR_PICTURES = 256


@dataclass(frozen=True)
class Item:
    """A media part, loaded and probed."""

    slot: slots.Slot
    source: Source
    wanted: Wanted
    seen: bool = True  # False if only `text` reaches the model
    text: str = ""  # a transcript, which stands after the media
    heard_s: float = 0  # the length of what it transcribes
    whole: Wanted | None = None  # if this is a window, the recording that it is cut from


@dataclass(frozen=True)
class Part:
    item: Item
    plan: Plan
    prepared: Prepared | None

    def sequence(self) -> list[str | Piece]:
        """What the model gets in the part's place."""
        after: list[str | Piece] = [self.item.text] if self.item.text else []
        if not self.prepared:
            return after
        recipe, pictures = self.prepared.recipe, self.prepared.pictures
        before: list[str | Piece] = []
        if recipe.form == "frames" and recipe.sampling:
            before.append("Frames of a video, each after its time:")
            for number, frame in enumerate(pictures):
                before += [
                    f"\n{recipe.start_s + number / recipe.sampling.fps:.2f}".rstrip("0").rstrip(".") + " s:",
                    frame,
                ]
            return [*before, "\n", *self.prepared.sounds, *after]
        if recipe.sampling and recipe.start_s:  # vLLM starts every clip's clock at zero
            before.append(f"(This clip begins {recipe.start_s:g} s into its recording.)")
        return [*before, *pictures, *self.prepared.sounds, *after]


@dataclass
class Prompt:
    body: dict[str, Any]
    endpoint: Endpoint
    profile: Profile
    budget: Budget
    parts: list[Part]
    alone: bool
    salts: Recent[str, str] = field(repr=False)

    @property
    def pieces(self) -> list[Piece]:
        return [piece for part in self.parts for piece in part.sequence() if isinstance(piece, Piece)]

    @property
    def tokens(self) -> int:
        return sum(part.plan.picture_tokens + part.plan.sound_tokens for part in self.parts)

    def renew(self) -> None:
        """New uuids, for this request and later ones, since vLLM's cache is confused about the old."""
        for piece in self.pieces:
            self.salts.put(piece.key, f"-{secrets.token_hex(4)}")

    def write(self, locate: Callable[[Piece], str]) -> dict[str, Any]:
        dialect = self.endpoint.dialect
        by_slot = {part.item.slot: part for part in self.parts}

        def parts_for(slot: slots.Slot) -> list[Any]:
            return [
                upstream.text_part(each, dialect)
                if isinstance(each, str)
                else upstream.media_part(
                    each, locate(each), each.key + (self.salts.get(each.key) or ""), dialect
                )
                for each in by_slot[slot].sequence()
            ]

        body = slots.fill(self.body, parts_for, upstream.without_placeholders)
        clips = [
            part.plan.recipe for part in self.parts if part.plan.recipe and part.plan.recipe.form == "clip"
        ]
        if clips and (sampling := clips[0].sampling):
            body |= upstream.video_kwargs(
                self.profile, len(clips), sampling.fps, interleaved=clips[0].interleaved
            )
        return body

    async def for_backend(self, backend: Backend) -> dict[str, Any]:
        """A worker that shares our disk gets paths, and any other gets the bytes."""
        if backend.facts and backend.facts.media_dir:
            return self.write(lambda piece: piece.path.as_uri())
        uris = await asyncio.to_thread(lambda: {piece: _data_uri(piece) for piece in self.pieces})
        return self.write(uris.__getitem__)


def _data_uri(piece: Piece) -> str:
    return f"data:{piece.mime};base64,{pybase64.b64encode_as_string(piece.path.read_bytes())}"


async def each(jobs: Sequence[tuple[str, Callable[[], Awaitable[T]]]]) -> list[T]:
    """Run a job for each part at once. The first failure stops the rest, and names its part."""

    async def run(param: str, job: Callable[[], Awaitable[T]]) -> T:
        try:
            return await job()
        except ApiError as error:
            raise error.at(param) from None

    if len(jobs) == 1:
        return [await run(*jobs[0])]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(*job)) for job in jobs]
    except* ApiError as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


class Builder:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._salts = Recent[str, str](8192)

    async def limits(
        self, model: Model, backend: Backend, endpoint: Endpoint
    ) -> tuple[Profile, Room, list[Facts]]:
        """What every replica can take. The room's tokens are the whole context."""
        profile = await model.profile(backend)
        if endpoint.dialect == "messages":  # vLLM's route carries images only
            profile = msgspec.structs.replace(
                profile,
                clock=profile.clock and "labels",
                hearing=None,
                max_frames=min(32, profile.max_frames),
            )
        known = [each.facts for each in dict.fromkeys((backend, *model.pool.backends)) if each.facts]
        engines = [_needs(facts) for facts in known]
        # vLLM's encoder cache holds a prefill step's tokens, or its largest image if that is more.
        largest_image = profile.image_pixels[1] // profile.cell**2 if profile.cell else 0
        step = min(facts.batch_tokens or _ASSUMED_BATCH_TOKENS for facts in known)
        if profile.clock == "labels" and model.image_tokens is None:
            model.image_tokens = await self._measure_image(backend)
        room = Room(
            tokens=min(facts.context for facts in known),
            item_tokens=model.config.encoder_tokens or max(step, largest_image),
            interleaving=min(
                (engine.interleaving for engine in engines), key=("never", "alone", "freely").index
            ),
            max_sound_s=min((engine.max_sound_s for engine in engines if engine.max_sound_s), default=None),
            max_images=min(facts.max_images for facts in known),
            image_tokens=model.image_tokens or _ASSUMED_IMAGE_TOKENS,
        )
        return profile, room, known

    async def _measure_image(self, backend: Backend) -> int | None:
        side = int(plan.LABELLED_FRAME_PIXELS**0.5)
        image = await self._library.decoders.run(messages.SampleJob(side, side), bytes, long=False)
        part = {
            "type": "image_url",
            "image_url": {"url": f"data:image/jpeg;base64,{pybase64.b64encode_as_string(image)}"},
        }
        counts = [
            await budget.tokenize(backend, {"messages": [{"role": "user", "content": [part] * n}]})
            for n in (1, 2)
        ]
        return counts[1] - counts[0] if counts[0] and counts[1] else None

    async def build(
        self,
        call: Call,
        model: Model,
        backend: Backend,
        endpoint: Endpoint,
        body: dict[str, Any],
        items: list[Item],
    ) -> Prompt:
        with call.phase("plan"):
            profile, room, known = await self.limits(model, backend, endpoint)
            extra = [item.text for item in items]
            left = await budget.measure(body, extra, room.tokens, backend, generates=endpoint.generates)
            plans = _plan(items, profile, room, left)
            step = min(facts.batch_tokens or _ASSUMED_BATCH_TOKENS for facts in known)
            if room.interleaving == "alone" and sum(each.tokens for each in plans) + left.text > step:
                plans = _plan(
                    items, profile, room := replace(room, interleaving="never"), left
                )  # it would be split
        with call.phase("prepare"):
            parts = await self._prepare(items, plans, call.held)
            max_bytes = min(
                (limit for facts in known if (limit := _needs(facts).max_sound_bytes)), default=None
            )
            if max_bytes and any(
                part.prepared.pictures[0].path.stat().st_size > max_bytes
                for part in parts
                if part.prepared and part.prepared.recipe.interleaved
            ):
                plans = _plan(items, profile, replace(room, interleaving="never"), left)
                parts = await self._prepare(items, plans, call.held)
        alone = room.interleaving == "alone" and any(
            each.recipe and each.recipe.interleaved for each in plans
        )
        return Prompt(body, endpoint, profile, left, parts, alone, self._salts)

    async def _prepare(self, items: list[Item], plans: list[Plan], held: contextlib.ExitStack) -> list[Part]:
        async def prepare(item: Item, planned: Plan) -> Part:
            if not planned.recipe:
                return Part(item, planned, None)
            return Part(
                item,
                planned,
                await self._library.prepare(item.source, item.wanted.probe, planned.recipe, held),
            )

        pairs = zip(items, plans, strict=True)
        return await each([(item.slot.param, partial(prepare, item, planned)) for item, planned in pairs])


def _needs(facts: Facts) -> Needs:
    """Where avgate started the server, it lifted the limits on sound."""
    engine = needs(facts.version)
    return replace(engine, max_sound_s=None, max_sound_bytes=None) if facts.batch_tokens else engine


def _check_transcripts(items: list[Item], left: Budget) -> None:
    longest = max(items, key=lambda item: len(item.text), default=None)
    if (
        longest
        and longest.text
        and left.exact < (spare := _SPARE_FOR_PICTURES * any(item.seen for item in items))
    ):
        tokens = left.text * len(longest.text) // max(left.characters, 1)
        fits_s = longest.heard_s * max(0, left.exact + tokens - spare) / max(tokens, 1)
        raise DoesNotFit(longest.slot.param, spare, fits_s, plan.too_long(longest.heard_s, fits_s))


def _plan(items: list[Item], profile: Profile, room: Room, left: Budget) -> list[Plan]:
    wanted = [item.wanted for item in items if item.seen]
    try:
        _check_transcripts(items, left)
        try:
            plans = iter(plan.plan(wanted, profile, replace(room, tokens=left.steady)) if wanted else ())
        except DoesNotFit:
            plans = iter(plan.plan(wanted, profile, replace(room, tokens=left.exact)))
    except DoesNotFit as error:
        error.message = (
            f"{error.param}: The request needs at least {error.needed + left.text + left.output} tokens "
            f"({error.needed} of media, about {left.text} of text, {left.output} for the answer), "
            f"and the context has {left.context}. {error.message}"
        )
        raise
    return [next(plans) if item.seen else Plan(None) for item in items]
