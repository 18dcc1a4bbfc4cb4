"""What a request asks of a pool, and its hold on the slot that it gets."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Protocol

from gateway.engines.vllm import Placement
from gateway.routing.backend import Backend
from gateway.routing.blame import Blame, Fingerprint, Standing


class Lender(Protocol):
    """What a lease needs of its pool."""

    name: str
    blame: Blame
    running: Counter[str]

    def dispatch(self) -> None: ...


@dataclass(eq=False, slots=True)
class Ticket:
    """What a request asks of a pool."""

    owner: str
    placement: Placement = field(default_factory=Placement)
    patient: bool = True  # it waits for a worker that is down, having nowhere else to go
    fingerprint: Fingerprint = bytes
    standing: Standing = Standing.CLEAR
    avoid: Backend | None = None  # its last try failed there

    @property
    def starts_alone(self) -> bool:
        return self.placement.prefills_alone or self.placement.runs_alone


class Lease:
    """A slot on a backend. Each of its holds is given back exactly once."""

    __slots__ = ("_held", "_interruptions", "_long", "_only_lease", "_reserves", "backend", "pool", "ticket")

    def __init__(self, pool: Lender, backend: Backend, ticket: Ticket) -> None:
        self.pool, self.backend, self.ticket = pool, backend, ticket
        self._held = True
        self._interruptions = backend.interruptions
        backend.leases += 1
        self._only_lease = None if backend.in_flight else backend.leases
        backend.in_flight += 1
        self._count(1)
        self._long = ticket.placement.long_prefill
        if self._long:
            backend.long_prefills += 1
        self._reserves = ticket.starts_alone
        if self._reserves:
            backend.reserved = True
        if ticket.standing:
            backend.has_suspect = True

    def _count(self, change: int) -> None:
        self.pool.running[self.ticket.owner] += change
        self.backend.live_ended_at = time.monotonic()

    def __enter__(self) -> None:
        """The lease outlives a block that succeeds, because the reply then owns it."""

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.ticket.avoid = self.backend
            self.release()

    @property
    def interrupted(self) -> bool:
        return self.backend.interruptions != self._interruptions

    @property
    def ran_alone(self) -> bool:
        """No other request was on the backend when this one began, and none has come since."""
        return self.backend.leases == self._only_lease

    def began_output(self, *, prefill_is_over: bool) -> None:
        self._end_long_prefill()
        if prefill_is_over and not self.ticket.placement.runs_alone:
            self._end_reservation()
        self.pool.dispatch()

    def release(self) -> None:
        if self._held:
            self._give_back()
            self.pool.dispatch()

    def _give_back(self) -> None:
        self._held = False
        self.backend.in_flight -= 1
        self._count(-1)
        if self.ticket.standing:
            self.backend.has_suspect = False
        self._end_long_prefill()
        self._end_reservation()

    def _end_long_prefill(self) -> None:
        if self._long:
            self._long = False
            self.backend.long_prefills -= 1

    def _end_reservation(self) -> None:
        if self._reserves:
            self._reserves = self.backend.reserved = False
