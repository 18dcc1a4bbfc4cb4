"""A model's backends, and the queue of requests that wait for a slot on one."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence

from gateway.engines.vllm import Placement
from gateway.errors import ApiError
from gateway.routing import policy
from gateway.routing.backend import Backend
from gateway.routing.background_queue import BackgroundQueue
from gateway.routing.blame import Blame, Standing
from gateway.routing.lease import Lease, Ticket
from gateway.tenants import background

_DEFAULT_SLOTS = 1024  # where vLLM's own limit is unknown, it does the queueing
_MAX_LONG_PREFILLS = 8
_ACTIVE_S = 600  # slots are kept free for a key that has used the model this recently


class Pool:
    def __init__(self, name: str) -> None:
        self.name = name
        self.backends: Sequence[Backend] = ()
        self.max_concurrent: int | None = None
        self.max_queue = 0
        self.wait_s = 0.0  # for a backend to come up
        self.problem: str | None = None
        self.blame = Blame()
        self.running: Counter[str] = Counter()  # live requests, by owner
        self.waiters: dict[Ticket, asyncio.Future[Lease]] = {}  # live requests, oldest first
        self.background = BackgroundQueue(self, self.slots)
        self._last_seen: dict[str, float] = {}  # by owner

    def set_backends(self, backends: Sequence[Backend]) -> None:
        self.backends = backends
        self.dispatch()

    def close(self) -> None:
        self.backends, self.wait_s, self.problem = (), 0, "it was removed from the config"

    def any_available(self) -> Backend | None:
        return next((backend for backend in self.backends if backend.available), None)

    def can_answer(self) -> bool:
        return any(backend.available or backend.is_parked() for backend in self.backends)

    def replicas(self) -> int:
        """The places where a request can run, here or inside a node."""
        return sum([backend.engine.replicas if backend.engine else 1 for backend in self.backends])

    def has_replicas(self) -> bool:
        return self.replicas() > 1

    def waiting(self) -> int:
        """Requests of both kinds, live and background."""
        return len(self.waiters) + len(self.background.waiters)

    def had_live_request(self, within_s: float) -> bool:
        since = time.monotonic() - within_s
        return bool(self.waiters) or any(each.live or each.live_ended_at > since for each in self.backends)

    def slots(self, backend: Backend) -> int:
        return self.max_concurrent or (backend.engine and backend.engine.slots) or _DEFAULT_SLOTS

    async def reach(self, owner: str, *, patient: bool) -> Backend:
        """A backend that is up, for questions about the model. Wakes one if need be."""
        if backend := self.any_available():
            return backend
        placement = Placement(background=bool(background.current.get()))
        lease = await self._wait(Ticket(owner, placement, patient))
        lease.release()
        return lease.backend

    async def acquire(self, ticket: Ticket) -> Lease:
        ticket.standing = self._standing(ticket)
        if ticket.standing is Standing.ISOLATED:
            ticket.placement.runs_alone = True
        if work := background.current.get():
            ticket.placement.background = True
        if not ticket.placement.background:
            self._last_seen[ticket.owner] = time.monotonic()
            if not self.waiters and (backend := self._place(ticket, ())):
                return self._live_lease(backend, ticket)
        lease = await self._wait(ticket)
        try:
            self._standing(ticket)  # a copy of it may have been refused while it waited
        except ApiError:
            lease.release()
            raise
        if work:
            work.on_lease()
        return lease

    def _live_lease(self, backend: Backend, ticket: Ticket) -> Lease:
        if backend.in_background:
            self.background.make_way(backend, ticket)
        return Lease(self, backend, ticket)

    def _standing(self, ticket: Ticket) -> Standing:
        standing = self.blame.standing(ticket.fingerprint)
        if standing is Standing.REFUSED:
            message = (
                "A worker died twice while running this request, the second time with nothing else running, "
                "so it is refused. Change the request."
            )
            raise ApiError(422, message, code="request_kills_worker")
        return standing

    async def _wait(self, ticket: Ticket) -> Lease:
        queue = self.background.waiters if ticket.placement.background else self.waiters
        future = queue[ticket] = asyncio.Future[Lease]()
        try:
            self.dispatch()
            if len(self.waiters) > self.max_queue and not future.done():
                self._shed()
            down_s = 0.0
            while not future.done():
                if down_s >= self.wait_s:
                    raise self._unavailable(f"did not come up within {self.wait_s:g} s")
                step_s = min(1, self.wait_s)
                await asyncio.wait([future], timeout=step_s)
                down_s = 0 if self.can_answer() else down_s + step_s
                if ticket.placement.background:
                    self.dispatch()  # the backends may have been quiet for long enough by now
            return future.result()
        except BaseException:
            if queue.pop(ticket, None):
                self.dispatch()
            elif not future.exception():
                future.result().release()
            raise

    def _shed(self) -> None:
        """The queue is full, so the key with most in it loses its newest request."""
        queued = Counter(ticket.owner for ticket in self.waiters)
        loser = max(reversed(self.waiters), key=lambda ticket: queued[ticket.owner])
        message = f"The queue for the model {self.name!r} is full. Try again shortly."
        self.waiters.pop(loser).set_exception(ApiError(429, message, code="queue_full", retry_after_s=2))

    def _unavailable(self, what: str) -> ApiError:
        why = next((backend.problem for backend in self.backends if backend.problem), self.problem)
        message = f"The model {self.name!r} {what}" + (f": {why}" if why else ".")
        return ApiError(503, message, code="model_unavailable", retry_after_s=5)

    def _place(self, ticket: Ticket, promised: Sequence[Backend]) -> Backend | None:
        candidates = [each for each in self.backends if each not in promised and self._has_room(each, ticket)]
        if ticket.avoid in candidates and len(candidates) > 1:
            candidates = [each for each in candidates if each is not ticket.avoid]
        return policy.choose(candidates, ticket.placement.affinity) if candidates else None

    def _has_room(self, backend: Backend, ticket: Ticket) -> bool:
        """For a live request, which takes no account of background ones."""
        if not backend.available:
            return False
        if not backend.live:
            return True
        if backend.reserved or ticket.starts_alone or (ticket.standing and backend.has_suspect):
            return False
        slots = self.slots(backend)
        free = slots - backend.live
        # Short requests would wait behind every long prefill that vLLM has been given.
        most_long_prefills = _MAX_LONG_PREFILLS if free > max(1, slots // 4) else 1
        if ticket.placement.long_prefill and backend.long_prefills >= most_long_prefills:
            return False
        return free > max(1, slots // 8) or (free > 0 and not self._has_its_share(ticket.owner))

    def _has_its_share(self, owner: str) -> bool:
        """A running request cannot be taken back, so the last slots are kept for keys that have few."""
        since = time.monotonic() - _ACTIVE_S
        others = [each for each, at in self._last_seen.items() if each != owner and at > since]
        slots = sum(self.slots(backend) for backend in self.backends if backend.available)
        return bool(others) and self.running[owner] >= max(1, slots // (len(others) + 1))

    def dispatch(self) -> None:
        """Serves waiters while there is room: first the key with least running, and its oldest request."""
        if not (self.waiters or self.background.waiters):
            return
        if not self.any_available():
            self._turn_away(self.waiters)
            self._turn_away(self.background.waiters)
            return
        self._dispatch_live()
        if not self.waiters:
            self.background.dispatch(self.backends)

    def _dispatch_live(self) -> None:
        passed: set[Ticket] = set()
        promised: list[Backend] = []
        while len(passed) < len(self.waiters) and self._place(Ticket(""), promised):
            for ticket in sorted(self.waiters, key=lambda each: self.running[each.owner]):
                if ticket in passed:
                    continue
                if backend := self._place(ticket, promised):
                    self.waiters.pop(ticket).set_result(self._live_lease(backend, ticket))
                    break
                passed.add(ticket)
                if ticket.starts_alone and (emptying := self._place(Ticket(""), promised)):
                    promised.append(emptying)  # otherwise newcomers would keep it from ever being empty

    def _turn_away(self, queue: "dict[Ticket, asyncio.Future[Lease]]") -> None:
        has_failed = bool(self.backends) and all(backend.has_failed() for backend in self.backends)
        for ticket in list(queue):
            if has_failed or not (ticket.patient or self.can_answer()):
                error = self._unavailable("failed to start" if has_failed else "is down")
                queue.pop(ticket).set_exception(error)
