"""What is asked of a model, and how it is written for an engine."""

import secrets
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from blake3 import blake3
from cachetools import LRUCache

from gateway.dialects.base import Body, Dialect
from gateway.dialects.placeholders import without_placeholders
from gateway.dialects.slots import PROMPT_FIELDS, Slot
from gateway.engines.vllm import Message, Placement, Vllm
from gateway.media.parts import Piece
from gateway.pipeline.budget import Budget
from gateway.pipeline.call import Call
from gateway.pipeline.part import Part
from gateway.routing.lease import Lease
from gateway.routing.pool import Pool

_LONG_PROMPT_TOKENS = 2048
_BACKGROUND_PRIORITY = 1 << 20  # after that of any live request

Progress = Callable[[str, int, int], Awaitable[None]]  # a stage, how much of it is done, and its total


class Uuids:
    """The names by which engines cache prepared files."""

    def __init__(self) -> None:
        self._suffixes = LRUCache[str, str](8192)

    def of(self, piece: Piece) -> str:
        return piece.key + self._suffixes.get(piece.key, "")

    def renew(self, parts: Sequence[Part]) -> None:
        """Later requests get the new names too, since the engine's cache is confused about the old."""
        for part in parts:
            for piece in part.pieces:
                self._suffixes[piece.key] = f"-{secrets.token_hex(4)}"


@dataclass(slots=True)
class Request:
    dialect: Dialect
    body: Body  # with a slot where each media part was
    slots: Sequence[Slot] = ()  # those that are yet to be loaded
    parts: Sequence[Part] = ()
    budget: Budget | None = None  # set once its parts are prepared for a model
    show_progress: Progress | None = None
    is_prepared: bool = False  # its caller has prepared the parts, for a route that has no fallback
    cached_keys: Container[str] = ()  # of pieces to send by uuid alone; its caller deals with a refusal

    @property
    def media_tokens(self) -> int:
        return sum(part.media_tokens for part in self.parts)

    def placement(self, owner: str, pool: Pool) -> Placement:
        placement = Placement(self._affinity(owner) if pool.has_replicas() else None)
        if self.budget:
            # Only a stream shows when its prefill is over. Any other would count as one until it ended.
            placement.long_prefill = self.media_tokens > _LONG_PROMPT_TOKENS and bool(self.body.get("stream"))
            is_interleaved = any(part.plan.recipe and part.plan.recipe.interleaved for part in self.parts)
            placement.prefills_alone = is_interleaved and self.budget.interleaving == "alone"
        return placement

    def _affinity(self, owner: str) -> bytes | None:
        """What stays the same through a conversation: its stated key, its first media, or its opening."""
        if self.parts and not self.body.get("prompt_cache_key"):
            return self.parts[0].source.key.encode()
        body = self.body
        turns = body.get("messages") or body.get("input") or body.get("prompt")
        if not self.dialect.generates or not turns:
            return None
        if isinstance(turns, list):
            roles = (turn.get("role") if isinstance(turn, dict) else None for turn in turns[:256])
            turns = turns[: next((number for number, role in enumerate(roles, 1) if role == "user"), 256)]
        opening = body.get("prompt_cache_key") or (turns[:1024] if isinstance(turns, str) else turns)
        return blake3(msgspec.json.encode([owner, opening])).digest(16)

    def fingerprint(self, owner: str) -> bytes:
        body = self._filled(lambda piece: piece.key) if self.parts else self.body
        return blake3(msgspec.json.encode([owner, self.dialect.path, body])).digest(16)

    def write(self, call: Call, lease: Lease, uuids: Uuids) -> Message:
        engine, caller = lease.backend.engine, call.caller
        assert engine
        engine.check(self.dialect, self.body, lease.pool.name, is_shared=caller.has_neighbours)
        body = self.body_for(engine, uuids)
        if self.dialect.omits_usage(body):  # the relay takes it out again, once it is counted
            body = body | {"stream_options": {"include_usage": True}}
        if caller.key:
            body = self.dialect.salted(body, caller.owner)
        if lease.ticket.placement.background and engine.takes_priority:
            body = self.dialect.prioritised(body, _BACKGROUND_PRIORITY)
        elif caller.has_neighbours and engine.takes_priority:
            # vLLM takes lower numbers first, so a key's first request passes another's queue of prefills.
            body = self.dialect.prioritised(body, lease.pool.running[caller.owner] - 1)
        return engine.write(self.dialect, body, call.forwarded, lease.ticket.placement)

    def body_for(self, engine: Vllm, uuids: Uuids) -> Body:
        if not (self.parts and self.budget):
            return self.body

        def media_part(piece: Piece) -> Body:
            write = engine.cached_part if piece.key in self.cached_keys else engine.media_part
            return write(self.dialect, piece, uuids.of(piece))

        body = self._filled(media_part)
        clips = [recipe for part in self.parts if (recipe := part.plan.recipe) and recipe.form == "clip"]
        if clips and (sampling := clips[0].sampling):
            profile, interleaved = self.budget.profile, clips[0].interleaved
            body |= engine.video_options(profile, len(clips), sampling.fps, interleaved=interleaved)
        return body

    def _filled(self, media_part: Callable[[Piece], object]) -> Body:
        by_slot = {part.slot: part for part in self.parts}

        def parts_for(slot: Slot) -> list[Any]:
            sequence = by_slot[slot].sequence(explains_losses=not self.dialect.pooling)
            return [
                self.dialect.text_part(each) if isinstance(each, str) else media_part(each)
                for each in sequence
            ]

        prompt = {field: self.body[field] for field in PROMPT_FIELDS if field in self.body}
        filled: Body = without_placeholders(prompt, parts_for)
        return self.body | filled
