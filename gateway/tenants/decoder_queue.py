"""Decides whose job gets the next decoder."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gateway.tenants.ledger import Ledger

QUICK_DECODERS = 2  # decoders that long jobs may not take
SPARE_DECODERS = 4  # beyond all others, one each for keys that have no job running


@dataclass(eq=False)
class _Waiter:
    owner: str
    long: bool
    number: int  # in order of arrival
    started: asyncio.Event


class DecoderQueue:
    """One key may use every ordinary decoder while no other asks.

    A running job cannot give its decoder back, so a key that arrives meanwhile gets a spare one.
    Decoders that come free go to the key with the fewest jobs running.
    """

    def __init__(self, long_limit: int) -> None:
        self.jobs = 0  # running or waiting
        self._long_limit = long_limit
        self._long_running = 0
        self._running = Ledger()
        # Owners, with the one served last at the end. Each has a line of quick jobs and one of long jobs.
        self._lines: dict[str, dict[bool, dict[_Waiter, None]]] = {}
        self._numbers = itertools.count()

    @contextlib.asynccontextmanager
    async def turn(self, owner: str, *, long: bool) -> AsyncIterator[None]:
        waiter = _Waiter(owner, long, next(self._numbers), asyncio.Event())
        self._lines.setdefault(owner, {False: {}, True: {}})[long][waiter] = None
        self.jobs += 1
        try:
            self._dispatch()
            await waiter.started.wait()
            yield
        finally:
            self.jobs -= 1
            if waiter.started.is_set():
                self._count(waiter, -1)
                self._dispatch()
            else:
                self._leave_line(waiter)

    def _dispatch(self) -> None:
        while candidates := [waiter for owner in self._lines if (waiter := self._next_of(owner))]:
            waiter = min(candidates, key=lambda each: self._running.by_holder[each.owner])
            self._lines[waiter.owner] = self._lines.pop(waiter.owner)
            self._leave_line(waiter)
            self._count(waiter, 1)
            waiter.started.set()

    def _next_of(self, owner: str) -> _Waiter | None:
        firsts = (next(iter(line)) for line in self._lines[owner].values() if line)
        return min(filter(self._may_start, firsts), key=lambda each: each.number, default=None)

    def _may_start(self, waiter: _Waiter) -> bool:
        limit = self._long_limit + QUICK_DECODERS
        if not self._running.by_holder[waiter.owner]:
            return self._running.total < limit + SPARE_DECODERS
        if waiter.long and self._long_running >= self._long_limit:
            return False
        return self._running.total < limit

    def _leave_line(self, waiter: _Waiter) -> None:
        lines = self._lines[waiter.owner]
        del lines[waiter.long][waiter]
        if not any(lines.values()):
            del self._lines[waiter.owner]

    def _count(self, waiter: _Waiter, change: int) -> None:
        self._running.add(waiter.owner, change)
        if waiter.long:
            self._long_running += change
