"""The phases of a request, in order."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
from blake3 import blake3

from gateway import metrics
from gateway.call import Call
from gateway.errors import ApiError, invalid
from gateway.fleet import Model, Route
from gateway.media.library import Library
from gateway.media.plan import Wanted
from gateway.pipeline import report
from gateway.pipeline.builder import Builder
from gateway.pipeline.endpoints import Endpoint
from gateway.pipeline.fanout import each
from gateway.pipeline.prompt import Item, Prompt
from gateway.rewrite.slots import Slot, move_to_user_turns
from gateway.routing.backend import Backend
from gateway.routing.pool import Ticket
from gateway.routing.relay import Outgoing, Relay, Reply
from worker.versions import needs

_LONG_PROMPT_TOKENS = 2048
_WORTH_A_FALLBACK = (429, 502, 503)


@dataclass(frozen=True, slots=True)
class Question:
    endpoint: Endpoint
    body: dict[str, Any]  # with slots where its media was
    items: list[Item]


Listen = Callable[[Call, Model, Backend, Question], Awaitable[Question]]


class Pipeline:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.builder = Builder(library)
        self.relay = Relay()
        self.listen: Listen | None = None  # gives a model with `ears` its transcripts

    async def read(
        self, call: Call, route: Route, endpoint: Endpoint, body: dict[str, Any], slots: list[Slot]
    ) -> Question:
        """Load and probe: all that does not depend on which model answers."""
        if route.defaults:
            body = _with_defaults(route.defaults, body)
        if not slots:
            return Question(endpoint, body, [])
        if isinstance(body.get("messages"), list):
            move_to_user_turns(body["messages"])
        return Question(endpoint, body, await self.gather(call, slots))

    async def gather(self, call: Call, slots: list[Slot]) -> list[Item]:
        load = partial(self.library.loader.load, owner=call.caller.owner, share=call.share, held=call.held)
        with call.phase("load"):
            sources = await each(
                [(slot.param, partial(load, slot.references, slot.is_list)) for slot in slots]
            )
        pairs = list(zip(slots, sources, strict=True))
        for slot in slots:
            slot.references = []  # they are views of the request's body, which can now be freed
        with call.phase("probe"):
            probes = await each([(slot.param, partial(self.library.probe, source)) for slot, source in pairs])
        return [
            Item(slot, source, Wanted(slot.param, probe, slot.options))
            for (slot, source), probe in zip(pairs, probes, strict=True)
        ]

    async def answer(self, call: Call, route: Route, question: Question) -> Reply:
        for model in route.models[:-1]:
            try:
                return await self.ask(call, model, question, patient=False)
            except ApiError as error:
                if error.status not in _WORTH_A_FALLBACK:
                    raise
                metrics.RETRIES.labels("fallback").inc()
        return await self.ask(call, route.models[-1], question)

    async def prompt(
        self, call: Call, model: Model, question: Question, *, patient: bool = True
    ) -> tuple[Prompt, Backend]:
        """Plan and prepare."""
        with call.phase("queue"):
            backend = await model.pool.reach(call.caller.owner, patient=patient)
        if model.config.ears and self.listen:
            question = await self.listen(call, model, backend, question)
        prompt = await self.builder.build(
            call, model, backend, question.endpoint, question.body, question.items
        )
        report.add_headers(call, prompt)
        return prompt, backend

    async def ask(self, call: Call, model: Model, question: Question, *, patient: bool = True) -> Reply:
        """Plan, prepare, rewrite, lease and relay."""
        call.model = model.name
        ticket = Ticket(call.caller.owner, patient=patient)
        prompt = None
        if question.items:
            prompt, _ = await self.prompt(call, model, question, patient=patient)
            report.count(call, model.name, prompt)
            ticket.long, ticket.alone = prompt.tokens > _LONG_PROMPT_TOKENS, prompt.alone
        if len(model.pool.backends) > 1:
            ticket.affinity = _affinity(call, question)

        request = outgoing(call, model, question, prompt)
        began = time.perf_counter()
        try:
            try:
                reply = await self.relay.send(model.pool, ticket, request)
            except ApiError as error:
                if not prompt or error.code != "stale_cache":
                    raise
                metrics.RETRIES.labels("stale_cache").inc()
                prompt.renew()
                reply = await self.relay.send(model.pool, ticket, request)
        finally:
            leased = began + request.queued_s
            call.phases += [("queue", began, leased), ("engine", leased, time.perf_counter())]
        call.held.callback(reply.close)
        call.worker = reply.backend.name
        return reply


def outgoing(call: Call, model: Model, question: Question, prompt: Prompt | None) -> Outgoing:
    body, extra = question.body, {}
    if call.caller.key:  # so that no key can tell, from timing or usage, what another has asked
        extra["cache_salt"] = blake3(f"{call.caller.owner}{body.get('cache_salt') or ''}".encode()).hexdigest(
            16
        )

    async def encode(backend: Backend) -> bytes:
        assert backend.facts
        if "modalities" in body and "audio" in str(body["modalities"]) and not backend.facts.speaks:
            raise invalid(
                f"The model {model.name!r} answers in text only: vLLM does not generate speech. "
                'Leave "audio" out, or route to a vllm-omni server.',
                "modalities",
                "unsupported_modality",
            )
        unsalted = (
            question.endpoint.path == "/v1/messages" and not needs(backend.facts.version).salts_messages
        )
        if unsalted and call.caller.has_neighbours:
            message = (
                f"On this route vLLM {backend.facts.version} would share its cache between keys. "
                "Use /v1/chat/completions, or engine 0.32 or later."
            )
            raise invalid(message, "model", "unsupported_endpoint")
        written = await prompt.for_backend(backend) if prompt else body
        return msgspec.json.encode(written | extra | {"model": backend.facts.served_name})

    def identity() -> bytes:
        unsalted = replace(prompt, salts=type(prompt.salts)(0)).write(lambda piece: "") if prompt else body
        return msgspec.json.encode(
            [call.caller.owner, unsalted, prompt and [piece.key for piece in prompt.pieces]]
        )

    return Outgoing(
        question.endpoint.path,
        model.name,
        encode,
        call.forwarded | {"Content-Type": "application/json"},
        identity,
    )


def _affinity(call: Call, question: Question) -> bytes | None:
    """What stays the same through a conversation: its first media, or else its opening."""
    if question.items:
        return question.items[0].source.key.encode()
    body = question.body
    turns = body.get("messages") or body.get("input") or body.get("prompt")
    if not question.endpoint.generates or not turns:
        return None
    if isinstance(turns, list):
        first_user = next(
            (i for i, turn in enumerate(turns) if isinstance(turn, dict) and turn.get("role") == "user"), 255
        )
        turns = turns[: first_user + 1]
    opening = body.get("prompt_cache_key") or (turns[:1024] if isinstance(turns, str) else turns)
    return blake3(msgspec.json.encode([call.caller.owner, opening])).digest(16)


def _with_defaults(defaults: dict[str, Any], body: dict[str, Any]) -> dict[str, Any]:
    merged = dict(body)
    for name, value in defaults.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = value | body[name]
        elif body.get(name) is None:
            merged[name] = value
    return merged
