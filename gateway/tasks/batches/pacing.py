"""Decides when a batch starts its next line."""

import asyncio
from dataclasses import dataclass

from gateway.routing.background_queue import MAX_BACKGROUND
from gateway.routing.pool import Pool

_LINES_AHEAD = 8  # for each replica


class Pacer:
    """Keeps a few lines *ahead*: started, so that their files are being decoded, but not yet on the model.

    The model's pool then sets the pace, however fast it is. One key's batches for one model share a pacer,
    and take turns at it.
    """

    def __init__(self, pool: Pool) -> None:
        self.ahead: set[Admission] = set()
        self.started: set[Admission] = set()
        self.changed = asyncio.Event()
        self._pool = pool
        self._turn = asyncio.Lock()

    def _has_room(self) -> bool:
        replicas = max(1, self._pool.replicas())
        # A line that is between two windows, or waits to be retried, is neither ahead nor on the model.
        max_started = (MAX_BACKGROUND + _LINES_AHEAD) * replicas
        return len(self.ahead) < _LINES_AHEAD * replicas and len(self.started) < max_started

    async def admit(self) -> "Admission":
        """Waits until a line may start."""
        async with self._turn:
            while not self._has_room():
                self.changed.clear()
                await self.changed.wait()
        admission = Admission(self)
        self.ahead.add(admission)
        self.started.add(admission)
        return admission


@dataclass(eq=False)
class Admission:
    """One line's place in a pacer."""

    pacer: Pacer

    def on_lease(self) -> None:
        self.pacer.ahead.discard(self)
        self.pacer.changed.set()

    def on_end(self, task: "asyncio.Task[None]") -> None:
        self.pacer.started.discard(self)
        self.on_lease()
