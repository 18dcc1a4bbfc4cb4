"""A model's backends, and the queue of requests that wait for one."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.errors import ApiError
from gateway.routing import policy
from gateway.routing.backend import Backend

_DEFAULT_SLOTS = 1024  # where vLLM's own limit is unknown, it does the queueing
_MAX_LONG_PREFILLS = 8


@dataclass(eq=False, slots=True)
class Ticket:
    owner: str
    affinity: bytes | None = None
    long: bool = False  # a large prefill; slots are kept free for others while one runs
    alone: bool = False  # nothing else may run until its prefill is over
    suspect: bool = False  # it was running when a worker died; two such never share a backend
    patient: bool = True  # it waits for a worker that is down, having no fallback


@dataclass(eq=False, slots=True)
class _Waiter:
    ticket: Ticket
    future: "asyncio.Future[Lease]" = field(
        default_factory=lambda: asyncio.get_running_loop().create_future()
    )


class Lease:
    """A place on a backend. Each of its holds is given back exactly once."""

    __slots__ = ("_interruptions", "_pool", "_prefilling", "_released", "_ticket", "backend")

    def __init__(self, pool: "Pool", backend: Backend, ticket: Ticket) -> None:
        self.backend, self._pool, self._ticket = backend, pool, ticket
        self._prefilling = ticket.long or ticket.alone
        self._released = False
        self._interruptions = backend.interruptions
        backend.in_flight += 1
        backend.long_prefills += ticket.long
        backend.reserved |= ticket.alone
        backend.has_suspect |= ticket.suspect
        pool.running[ticket.owner] += 1

    @property
    def interrupted(self) -> bool:
        return self.backend.interruptions != self._interruptions

    def prefilled(self) -> None:
        if self._prefilling:
            self._prefilling = False
            self.backend.long_prefills -= self._ticket.long
            self.backend.reserved &= not self._ticket.alone
            self._pool.dispatch()

    def release(self) -> None:
        if not self._released:
            self._released = True
            self.backend.in_flight -= 1
            self.backend.has_suspect &= not self._ticket.suspect
            self._pool.running[self._ticket.owner] -= 1
            self.prefilled()
            self._pool.dispatch()


class Pool:
    def __init__(self, name: str) -> None:
        self.name = name
        self.backends: Sequence[Backend] = ()
        self.max_concurrent: int | None = None
        self.max_queue = 0
        self.wait_s = 0.0  # for a backend to come up
        self.problem: str | None = None
        self.running: Counter[str] = Counter()
        self.waiters: list[_Waiter] = []

    def set_backends(self, backends: Sequence[Backend]) -> None:
        self.backends = backends
        for backend in backends:
            backend.on_change = self.dispatch
        self.dispatch()

    def close(self) -> None:
        self.backends, self.wait_s, self.problem = (), 0, "it was removed from the config"

    def any_available(self) -> Backend | None:
        return next((backend for backend in self.backends if backend.available), None)

    def can_answer(self) -> bool:
        return any(backend.available or backend.is_parked() for backend in self.backends)

    async def reach(self, owner: str, *, patient: bool) -> Backend:
        """A backend that is up, for questions about the model. Wakes one if need be."""
        if backend := self.any_available():
            return backend
        lease = await self.acquire(Ticket(owner, patient=patient))
        lease.release()
        return lease.backend

    async def acquire(self, ticket: Ticket) -> Lease:
        if not self.waiters and (backend := self._place(ticket, ())):
            return Lease(self, backend, ticket)
        waiter = _Waiter(ticket)
        self.waiters.append(waiter)
        try:
            self.dispatch()
            if len(self.waiters) > self.max_queue and not waiter.future.done():
                self._shed()
            down_s = 0.0
            while not waiter.future.done():
                if down_s >= self.wait_s:
                    raise self._unavailable(f"did not come up within {self.wait_s:g} s")
                step_s = min(1, self.wait_s)
                await asyncio.wait([waiter.future], timeout=step_s)
                down_s = 0 if self.can_answer() else down_s + step_s
            return waiter.future.result()
        except BaseException:
            if waiter in self.waiters:
                self.waiters.remove(waiter)
                self.dispatch()
            elif not waiter.future.exception():
                waiter.future.result().release()
            raise

    def _shed(self) -> None:
        """The queue is full: the key with most in it loses its newest request."""
        queued = Counter(waiter.ticket.owner for waiter in self.waiters)
        loser = max(reversed(self.waiters), key=lambda waiter: queued[waiter.ticket.owner])
        self.waiters.remove(loser)
        message = f"The queue for the model {self.name!r} is full. Try again shortly."
        loser.future.set_exception(ApiError(429, message, code="queue_full", retry_after_s=2))

    def _unavailable(self, what: str) -> ApiError:
        why = next((backend.problem for backend in self.backends if backend.problem), self.problem)
        message = f"The model {self.name!r} {what}" + (f": {why}" if why else ".")
        return ApiError(503, message, code="model_unavailable", retry_after_s=5)

    def slots(self, backend: Backend) -> int:
        return self.max_concurrent or (backend.facts and backend.facts.slots) or _DEFAULT_SLOTS

    def _place(self, ticket: Ticket, promised: Sequence[Backend]) -> Backend | None:
        candidates = []
        for backend in self.backends:
            if not backend.available or backend.reserved or backend in promised:
                continue
            slots = 1 if ticket.alone else self.slots(backend)
            if ticket.long:
                slots = max(1, slots - max(1, slots // 4)) if backend.long_prefills else slots
            crowded = ticket.long and backend.long_prefills >= _MAX_LONG_PREFILLS
            if backend.in_flight < slots and not crowded and not (ticket.suspect and backend.has_suspect):
                candidates.append(backend)
        return policy.choose(candidates, ticket.affinity) if candidates else None

    def dispatch(self) -> None:
        """Serve waiters while there is room: first the key with least running, and its oldest request."""
        if not self.waiters:
            return
        if not self.any_available():
            self._turn_away()
            return
        passed: set[_Waiter] = set()
        promised: list[Backend] = []
        while len(passed) < len(self.waiters) and self._place(Ticket(""), promised):
            for waiter in sorted(self.waiters, key=lambda each: self.running[each.ticket.owner]):
                if waiter in passed:
                    continue
                if backend := self._place(waiter.ticket, promised):
                    self.waiters.remove(waiter)
                    waiter.future.set_result(Lease(self, backend, waiter.ticket))
                    break
                passed.add(waiter)
                if waiter.ticket.alone and (emptying := self._place(Ticket(""), promised)):
                    promised.append(emptying)  # or newcomers would keep it from ever being empty

    def _turn_away(self) -> None:
        hopeless = bool(self.backends) and all(backend.is_hopeless() for backend in self.backends)
        for waiter in list(self.waiters):
            if hopeless or not (waiter.ticket.patient or self.can_answer()):
                self.waiters.remove(waiter)
                waiter.future.set_exception(self._unavailable("failed to start" if hopeless else "is down"))
