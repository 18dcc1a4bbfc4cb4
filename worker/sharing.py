"""Decides which workers hold each GPU, and lets one at a time change a GPU's memory."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable

from worker.spec import WorkerSpec

_FULL = 1.0 + 1e-6


def fit_together(specs: Iterable[WorkerSpec]) -> bool:
    used: dict[int, float] = defaultdict(float)
    for spec in specs:
        for device in spec.devices:
            used[device] += spec.share
    return all(share <= _FULL for share in used.values())


def fullest(shares: Iterable[float]) -> float:
    """The most of one GPU that workers with these shares can hold at once."""
    sums = {0.0}
    for share in shares:
        sums |= {round(total + share, 6) for total in sums if total + share <= _FULL}
    return max(sums)


class Sharing:
    """Claims are served in order of arrival, so no model starves. Workers poll their own position."""

    def __init__(self) -> None:
        self._holders: list[WorkerSpec] = []  # longest-standing first
        self._claims: list[WorkerSpec] = []
        self._locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    def claim(self, spec: WorkerSpec) -> bool:
        """Take the worker's share if it is its turn and there is room; otherwise stand in line."""
        if spec in self._holders:
            return True
        if spec not in self._claims:
            self._claims.append(spec)
        if not self._first_in_line(spec) or not fit_together([*self._holders, spec]):
            return False
        self._claims.remove(spec)
        self._holders.append(spec)
        return True

    def has_room(self, spec: WorkerSpec) -> bool:
        """Whether it could start without displacing or delaying another."""
        return fit_together([other for other in self._holders + self._claims if other != spec] + [spec])

    def release(self, spec: WorkerSpec) -> None:
        """Give up its share, or its place in line."""
        self._holders = [other for other in self._holders if other != spec]
        self._claims = [other for other in self._claims if other != spec]

    def in_the_way(self, spec: WorkerSpec) -> bool:
        """Whether a waiting model needs this worker's share. The latest arrivals keep theirs."""
        for claim in filter(self._first_in_line, self._claims):
            kept = [claim]
            for holder in reversed(self._holders):
                if fit_together([*kept, holder]):
                    kept.append(holder)
            if spec not in kept:
                return True
        return False

    def _first_in_line(self, spec: WorkerSpec) -> bool:
        earlier = self._claims[: self._claims.index(spec)]
        return not any(set(other.devices) & set(spec.devices) for other in earlier)

    @contextlib.asynccontextmanager
    async def changing(self, spec: WorkerSpec) -> AsyncIterator[None]:
        """Held over a start, stop, sleep or wake: vLLM sizes its cache from the card's free memory."""
        async with contextlib.AsyncExitStack() as stack:
            for device in sorted(spec.gpus):
                await stack.enter_async_context(self._locks[device])
            yield
