"""Gives a model's idle slots to background requests, such as a batch's lines.

They start only on a backend that has no live request. vLLM never stops a running request for a waiting one,
and every prefill delays all that it runs. So a live request that arrives *preempts* the background ones:
their connections are closed, which makes vLLM drop them, and they queue again. The oldest is left running if
it can be, so that a batch of long answers still advances when live requests are frequent.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence

from gateway.errors import Preempted
from gateway.routing import policy
from gateway.routing.backend import Backend
from gateway.routing.lease import Lease, Lender, Ticket

MAX_BACKGROUND = 64  # requests on one replica
_QUIET_S = 1  # another live request is likely this soon after the last, so only one background request runs


class BackgroundLease(Lease):
    """A lease that can be taken back. Its `with` block is then interrupted, and raises `Preempted`."""

    __slots__ = ("_is_preempted", "_leases", "_task")

    def __init__(
        self, pool: Lender, backend: Backend, ticket: Ticket, leases: list["BackgroundLease"]
    ) -> None:
        """It is in `leases` for as long as it is held."""
        self._leases = leases
        super().__init__(pool, backend, ticket)
        self._is_preempted = False
        self._task: asyncio.Task[object] | None = None  # the one that is inside the block

    def _count(self, change: int) -> None:
        self.backend.in_background += change
        if change > 0:
            self._leases.append(self)
        else:
            self._leases.remove(self)

    def __enter__(self) -> None:
        if self._is_preempted:
            raise Preempted
        self._task = asyncio.current_task()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._task = self._task, None
        super().__exit__(kind)
        if self._is_preempted and task and not task.uncancel():  # otherwise its caller cancelled it too
            raise Preempted from None

    def preempt(self) -> None:
        """The slot is free at once, for the live request that is being placed."""
        self._is_preempted = True
        self._give_back()
        if self._task:
            self._task.cancel()


class BackgroundQueue:
    def __init__(self, pool: Lender, slots: Callable[[Backend], int]) -> None:
        self.waiters: dict[Ticket, asyncio.Future[Lease]] = {}  # their senders bound their number
        self.leases: list[BackgroundLease] = []  # oldest first
        self._pool, self._slots = pool, slots

    def make_way(self, backend: Backend, live: Ticket) -> None:
        """For a live request that is about to start on a backend that runs background ones."""
        oldest, *others = [lease for lease in self.leases if lease.backend is backend]
        for lease in others:
            lease.preempt()
        needs_room = live.starts_alone or backend.in_flight >= self._slots(backend)
        if needs_room or oldest.ticket.starts_alone or oldest.ticket.standing:
            oldest.preempt()

    def dispatch(self, backends: Sequence[Backend]) -> None:
        while self.waiters and (idle := list(filter(self._has_idle_slot, backends))):
            running = Counter(lease.ticket.owner for lease in self.leases)
            for ticket in sorted(self.waiters, key=lambda each: running[each.owner]):
                if backend := _place(ticket, idle):
                    lease = BackgroundLease(self._pool, backend, ticket, self.leases)
                    self.waiters.pop(ticket).set_result(lease)
                    break
                if ticket.starts_alone:
                    return  # otherwise those behind it would keep the backends from ever being empty
            else:
                return

    def _has_idle_slot(self, backend: Backend) -> bool:
        if not (backend.engine and backend.available) or backend.live or backend.reserved:
            return False
        if time.monotonic() - backend.live_ended_at < _QUIET_S:
            return not backend.in_flight
        return backend.in_flight < min(self._slots(backend), MAX_BACKGROUND * backend.engine.replicas)


def _place(ticket: Ticket, idle: Sequence[Backend]) -> Backend | None:
    candidates = [
        backend
        for backend in idle
        if not (ticket.starts_alone and backend.in_flight) and not (ticket.standing and backend.has_suspect)
    ]
    if candidates and ticket.placement.affinity:
        return policy.choose(candidates, ticket.placement.affinity)
    return min(candidates, key=lambda backend: backend.in_flight, default=None)
