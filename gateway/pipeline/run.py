"""The phases of a request, in order. Every route and task calls `Pipeline.run`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from gateway.errors import ApiError
from gateway.fleet.routes import Route
from gateway.media.library import Library
from gateway.pipeline import budget, changes, documents, load, prepare, report, usage
from gateway.pipeline.call import Call
from gateway.pipeline.fanout import each
from gateway.pipeline.request import Request, Uuids
from gateway.pipeline.retry import MAX_SENDS, Retries
from gateway.routing import relay
from gateway.routing.backend import Backend
from gateway.routing.lease import Ticket
from gateway.routing.relay import Reply
from gateway.telemetry import metrics

# Gives a model with `ears` its transcripts. That takes calls to another model, so it is a task.
Listen = Callable[["Pipeline", Call, Route, Backend, Request], Awaitable[Request]]


class Pipeline:
    def __init__(self, library: Library, listen: Listen) -> None:
        self.library = library
        self.uuids = Uuids()
        self._listen = listen

    async def run(self, call: Call, route: Route, request: Request, max_sends: int = MAX_SENDS) -> Reply:
        """Load and probe, plan and prepare, lease, write and relay.

        It returns at the model's first output. The reply is closed with the call, if not before.
        """
        if request.slots:
            request = await load.load(self.library, call, request)
        retries, prepared = Retries(max_sends), None
        while True:
            try:
                if prepared is None:
                    call.model = route.model.name
                    is_ready = request.is_prepared or not request.parts
                    prepared = request if is_ready else await self._prepare_to_send(call, route, request)
                    ticket = _ticket(call, route, prepared)
                with call.phase("queue"):
                    lease = await route.model.pool.acquire(ticket)
                with call.phase("engine"), lease:
                    retries.record_send()
                    message = prepared.write(call, lease, self.uuids)
                    hides_usage = prepared.dialect.omits_usage(prepared.body)
                    reply = await relay.send(lease.backend, message, lease, hides_usage=hides_usage)
                call.held.callback(reply.close)
                call.worker = lease.backend.name
                if call.is_counted:
                    _count_usage(call, prepared, reply)
                return reply
            except ApiError as error:
                reason = retries.reason(error, has_fallback=not route.patient, has_media=bool(request.parts))
                if reason == "fallback" and route.fallback:
                    route, prepared = route.fallback, None
                    if request.parts:
                        call.warnings.clear()  # they were about the other model
                elif reason == "stale_cache" and prepared:
                    self.uuids.renew(prepared.parts)
                elif reason in (None, "fallback"):
                    raise
                metrics.RETRIES.labels(reason).inc()

    async def plan(self, call: Call, route: Route, request: Request) -> tuple[Request, Backend]:
        """Fits a loaded request to the route's model, and gives a backend that is up."""
        model = route.model
        backend = await reach(call, route)
        if model.config.ears:
            request = await self._listen(self, call, route, backend, request)
            backend = model.pool.any_available() or backend  # it may have been replaced meanwhile
        by_default = not request.dialect.pooling
        wanted = [part for part in request.parts if changes.are_wanted(part, by_default=by_default)]
        if wanted and (await model.profile(backend)).clock:
            with call.phase("changes"):
                found = await each(
                    [(part.param, partial(changes.find, self.library, call, part)) for part in wanted]
                )
            by_slot = {part.slot: part for part in found}
            request = replace(request, parts=[by_slot.get(part.slot, part) for part in request.parts])
            backend = model.pool.any_available() or backend
        with call.phase("plan"):
            if any(part.pages for part in request.parts):
                request = replace(request, parts=await documents.count_words(backend, request.parts))
                backend = model.pool.any_available() or backend
            transcripts = [part.transcript for part in request.parts]
            fits = await budget.measure(model, backend, request.dialect, request.body, transcripts)
            return prepare.fit(request, fits), backend

    async def prepare(self, call: Call, route: Route, request: Request) -> tuple[Request, Backend]:
        """Plans a loaded request, and makes its files."""
        request, backend = await self.plan(call, route, request)
        assert request.budget
        with call.phase("prepare"):
            request = await prepare.prepare(self.library, call, request, request.parts, request.budget)
        report.add_headers(call, request.parts)
        return request, backend

    async def _prepare_to_send(self, call: Call, route: Route, request: Request) -> Request:
        request, _ = await self.prepare(call, route, request)
        report.count_prepared(call, request.parts)
        if not route.fallback and not call.is_subcall:  # nothing will read the client's files again
            call.release_media()
        return request


def _count_usage(call: Call, request: Request, reply: Reply) -> None:
    media = call.prompt_media = usage.media_tokens(request.parts) if request.parts else None
    if reply.streamed:
        call.held.callback(usage.count_reply, call, call.model, reply, media)
    else:
        usage.count_reply(call, call.model, reply, media)


def _ticket(call: Call, route: Route, request: Request) -> Ticket:
    owner = call.caller.owner
    placement = request.placement(owner, route.model.pool)
    return Ticket(owner, placement, route.patient, partial(request.fingerprint, owner))


async def reach(call: Call, route: Route) -> Backend:
    """A backend of the route's model that is up, for questions about the model."""
    with call.phase("queue"):
        return await route.model.pool.reach(call.caller.owner, patient=route.patient)
