"""One task owns a worker and walks it through the state table. Others read it, or say it is wanted."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from worker import checkpoint, fit, gpu
from worker.errors import WorkerError
from worker.health import SLEEP_COPY_RATIO, HealthMonitor, Problem
from worker.memory import host_memory
from worker.server import Server
from worker.sharing import Sharing
from worker.spec import CONTEXT_BYTES, WorkerSpec
from worker.states import TRANSITIONS, Event, State
from worker.vllm.flags import Flags
from worker.vllm.startlog import GPU_IS_BUSY

log = logging.getLogger("avgate")

_TICK_S = 0.2
_STOP_GRACE_S = 5
_MAX_BACKOFF_S = 60
_FIRST_STARTS = 3  # tries for a model that has never run, when the cause is not known to be permanent
_SLEEPER_BYTES = 8 << 30  # the most of its share that a sleeping vLLM may still hold
_SPARE_HOST_BYTES = 4 << 30  # what a sleep, or a successor's start, must leave free
_STEADY_S = 120  # a worker that served this long has its backoff forgotten


class Traffic:
    """The worker's view of whoever sends it requests."""

    in_flight = 0  # requests that it is serving

    def waiting(self) -> int:
        """Requests that wait for its model."""
        return 0

    def changed(self) -> None:
        """Called after each change of state."""

    async def cut_connections(self) -> None:
        """End the requests that it is serving, through no fault of theirs."""

    async def prove(self) -> None:
        """Send a real request, with media if the model takes it. Raises WorkerError if it fails."""

    async def ping(self) -> bool:
        """Send the smallest request that runs the model."""
        return True


async def fetch_all(spec: WorkerSpec, report: Callable[[str], None]) -> checkpoint.Checkpoint:
    """Get the engine and the weights. What can be refused without a long download is refused first."""
    if spec.gpus:
        fit.require_room(spec, await spec.fetch(weights=False))
    if not spec.engine.installed:
        report("installing the engine")
        await spec.engine.install()
    report("fetching weights")
    weights = await spec.fetch(weights=True)
    fit.require_room(spec, weights)
    return weights


class Worker:
    def __init__(
        self,
        spec: WorkerSpec,
        sharing: Sharing,
        socket: Path,
        log_path: Path,
        turn_s: float,
        drain_s: float,
        traffic: Traffic,
    ) -> None:
        self.spec = spec
        self.socket = socket
        self.state = State.STOPPED
        self.phase = ""
        self.error: WorkerError | None = None
        self.restarts = 0
        self.swaps = 0
        self.has_served = False
        # While this is set, a failed start waits in BACKOFF for whoever set it, and requests stay queued.
        self.on_trial = False
        self.traffic = traffic
        self.turn_s = turn_s
        self.drain_s = drain_s
        self._sharing = sharing
        self._log_path = log_path
        self._server: Server | None = None
        self._weights: checkpoint.Checkpoint | None = None
        self._failures = 0
        self._retry = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def pid(self) -> int | None:
        return self._server.group.pid if self._server else None

    @property
    def flags(self) -> Flags:
        """vLLM's options. Those that follow from the checkpoint are known once it has been fetched."""
        return self.spec.flags_for(self._weights.folder) if self._weights else self.spec.flags

    @property
    def _weight_bytes(self) -> int:
        return self._weights.weight_bytes if self._weights else 0

    def start(self, *, wanted: bool = False) -> None:
        """With `wanted`, even an on-demand model starts now, if there is room."""
        # Taking the share now, in the config's order, gives the GPU to the models listed first.
        has_share = wanted and self._sharing.has_room(self.spec) and self._sharing.claim(self.spec)
        if has_share or self._wanted():
            self._enter(Event.WANTED)
        else:
            self.on_trial = False
        self._task = asyncio.create_task(self._run())

    async def has_room_for(self, successor: WorkerSpec) -> bool:
        """Whether a worker like this one could start while this one still runs."""
        server = self._server
        if not server or not self._sharing.has_room(successor):
            return False
        cards = [card for card in await asyncio.to_thread(gpu.detect) if card.number in successor.gpus]
        if any(card.free_bytes < successor.share * card.total_bytes + CONTEXT_BYTES for card in cards):
            return False
        used_bytes = await asyncio.to_thread(server.group.total, lambda each: each.memory_info().rss)
        return host_memory().available_bytes > used_bytes + _SPARE_HOST_BYTES

    def retry(self) -> None:
        """Give a failed worker another try."""
        if self.state is State.FAILED:
            self._retry.set()

    async def close(self) -> None:
        """The caller has stopped sending requests. Drains those in flight, then stops."""
        await self._drain()
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        with contextlib.suppress(TimeoutError):  # a neighbour's long start must not hold up a reload
            await asyncio.wait_for(self._leave(), self.drain_s + _STOP_GRACE_S)
        await self._stop()
        self._sharing.release(self.spec)
        self.state = State.STOPPED

    async def _run(self) -> None:
        steps: dict[State, Callable[[], Awaitable[Event]]] = {
            State.STOPPED: self._wait_until_wanted,
            State.STARTING: self._start,
            State.READY: self._watch,
            State.YIELDING: self._yield,
            State.ASLEEP: self._wait_until_wanted,
            State.WAKING: self._wake,
            State.RECYCLING: self._recycle,
            State.BACKOFF: self._back_off,
            State.FAILED: self._wait_for_retry,
        }
        while True:
            try:
                event = await steps[self.state]()
            except Exception as error:
                self.error = error if isinstance(error, WorkerError) else WorkerError(repr(error))
                log.error("%s: %s", self.spec.name, self.error, exc_info=self.error is not error)
                await self._stop()
                event = Event.FAULT
            self._enter(event)

    def _enter(self, event: Event) -> None:
        self.state, self.phase = TRANSITIONS[self.state][event], ""
        if self.state in (State.STOPPED, State.ASLEEP, State.FAILED):
            self._sharing.release(self.spec)
        if self.state is State.READY:
            self.has_served = True
        if self.state in (State.READY, State.STOPPED):
            self.on_trial = False
        log.info("%s: %s", self.spec.name, self.state)
        self.traffic.changed()

    def _report(self, phase: str) -> None:
        if phase != self.phase:
            self.phase = phase
            log.info("%s: %s", self.spec.name, phase)

    def _wanted(self) -> bool:
        """Requests displace other models; an always-on model comes back when there is room."""
        room = self._sharing.has_room(self.spec)
        if self.traffic.waiting() and not (room or self._weights):
            return True  # it displaces nobody until its engine and weights are here
        if self.traffic.waiting() or (room and not self.spec.on_demand):
            return self._sharing.claim(self.spec)
        self._sharing.release(self.spec)
        return False

    async def _wait_until_wanted(self) -> Event:
        while not self._wanted():
            await self._tick()
        return Event.WANTED

    async def _tick(self) -> None:
        """Pause, and raise if the server has exited meanwhile."""
        await asyncio.sleep(_TICK_S)
        if self._server and self._server.group.exited:
            raise await self._server.fault()

    async def _start(self) -> Event:
        spec = self.spec
        # Only once, so that a restart needs no hub and cannot change the revision.
        if not self._weights or not spec.engine.installed:
            self._weights = await fetch_all(spec, self._report)
        self._report("waiting for its turn")
        while not self._sharing.claim(spec):
            if not self.traffic.waiting():  # it displaces nobody for clients that have left
                return Event.UNWANTED
            await self._tick()
        async with self._sharing.changing(spec):
            await self._wait_for_gpu_memory(held_bytes=0)
            server = self._server = await Server.start(
                spec, self._weights.folder, self.socket, self._log_path
            )
            try:
                async with asyncio.timeout(spec.start_timeout_s):
                    while await server.call("GET", "/health", 5) is None:
                        self._report(server.output.phase)
                        await self._tick()
                    await self._prove(server)
            except TimeoutError:
                late = f"was still {self.phase} after {spec.start_timeout_s:g} s (`start_timeout_s`)"
                raise await server.fault(f"{spec.program} {late}") from None
            except asyncio.CancelledError:
                await self._stop(_STOP_GRACE_S)  # before a neighbour starts, and measures the free memory
                raise
        return Event.UP

    async def _prove(self, server: Server) -> None:
        self._report("answering a first request")
        server.output.forget_errors()
        try:
            await self.traffic.prove()
        except WorkerError as error:
            await asyncio.sleep(1)  # the engine logs its traceback after the API server answers
            fault = await server.fault(error.cause)
            fault.permanent |= error.permanent
            raise fault from None
        server.output.serving = True

    async def _wait_for_gpu_memory(self, held_bytes: int) -> None:
        """The driver frees a dead process's memory some seconds after the process is gone."""
        share = self.spec.utilization
        for _ in range(60):
            cards = [card for card in await asyncio.to_thread(gpu.detect) if card.number in self.spec.gpus]
            short = [card for card in cards if card.free_bytes + held_bytes < share * card.total_bytes]
            if not short:
                return
            self._report("waiting for GPU memory to be freed")
            await asyncio.sleep(0.5)
        raise WorkerError(
            f"GPU {short[0].index} has {short[0].free_bytes / 2**30:.1f} GiB free, "
            f"and this model's share is {share * short[0].total_bytes / 2**30:.1f} GiB",
            GPU_IS_BUSY,
        )

    @contextlib.contextmanager
    def _monitoring(self, server: Server) -> Iterator[tuple[HealthMonitor, "asyncio.Task[Problem]"]]:
        monitor = HealthMonitor(server, lambda: self.spec, self.traffic.ping, self._weight_bytes)
        problem = asyncio.create_task(monitor.wait_until_unhealthy())
        try:
            yield monitor, problem
        finally:
            problem.cancel()

    async def _watch(self) -> Event:
        ready_at = busy_at = time.monotonic()
        server = self._server
        assert server
        with self._monitoring(server) as (_, problem):
            while not problem.done():
                await self._tick()
                now = time.monotonic()
                if self.traffic.in_flight or self.traffic.waiting():
                    busy_at = now
                if now - ready_at > _STEADY_S:
                    self._failures = 0
                # A model in use keeps the GPU for a whole turn, so that two busy ones do not thrash.
                had_turn = now - ready_at > self.turn_s or now - busy_at > self.turn_s / 10
                if had_turn and self._sharing.in_the_way(self.spec):
                    return Event.UNWANTED
                if self.spec.on_demand and now - busy_at > self.spec.idle_timeout_s:
                    return Event.UNWANTED
                if self.spec.utilization < server.spec.utilization:
                    log.warning(
                        "%s: restarting with less GPU memory, to leave room for a neighbour", self.spec.name
                    )
                    return Event.NEEDS_RESTART
        if problem.result().is_frozen:
            raise await server.fault(problem.result().cause)
        self.error = WorkerError(problem.result().cause)
        return Event.NEEDS_RESTART

    async def _drain(self) -> None:
        """vLLM would end what is left with status 200 and half an answer, so we end it first."""
        deadline = time.monotonic() + self.drain_s
        while self.traffic.in_flight and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        if self.traffic.in_flight:
            await self.traffic.cut_connections()

    async def _yield(self) -> Event:
        """A reply that is cut would be computed again from its start, so each gets as long as it needs."""
        server = self._server
        assert server
        with self._monitoring(server) as (monitor, problem):
            # Once the engine has finished, only slow readers are left, and those get `drain_s`.
            while self.traffic.in_flight and monitor.idle_s <= self.drain_s and not problem.done():
                await self._tick()
                if not self._sharing.in_the_way(self.spec):  # the other model's clients have left
                    return Event.WANTED
            if problem.done() and problem.result().is_frozen:
                raise await server.fault(problem.result().cause)
        if self.traffic.in_flight:
            await self.traffic.cut_connections()
        self.swaps, self._failures = self.swaps + 1, 0
        if server.spec.sleeps and self._has_room_to_sleep(server):
            async with self._sharing.changing(self.spec):
                if await server.call("POST", "/sleep?level=1", 300) is not None:
                    server.has_slept = True
                    return Event.SLEPT
        await self._leave()
        return Event.EXITED

    def _has_room_to_sleep(self, server: Server) -> bool:
        """The host memory that a first sleep takes stays with the process."""
        needed_bytes = SLEEP_COPY_RATIO * self._weight_bytes + _SPARE_HOST_BYTES
        return server.has_slept or host_memory().available_bytes > needed_bytes

    async def _wake(self) -> Event:
        server = self._server
        assert server
        async with self._sharing.changing(self.spec):
            await self._wait_for_gpu_memory(held_bytes=_SLEEPER_BYTES)
            if await server.call("POST", "/wake_up", 300) is None:
                raise await server.fault("vLLM did not wake")
            async with asyncio.timeout(self.spec.stall_timeout_s):
                await self._prove(server)
        return Event.UP

    async def _recycle(self) -> Event:
        await self._drain()
        await self._leave()
        self.restarts += 1
        return Event.EXITED

    async def _back_off(self) -> Event:
        while self.on_trial:
            await asyncio.sleep(_TICK_S)
        self._failures += 1
        assert self.error
        # A model that has served is retried for ever, unless the same permanent fault keeps coming.
        tries = 1 if self.error.permanent and not self.has_served else _FIRST_STARTS
        if self._failures >= tries and (self.error.permanent or not self.has_served):
            return Event.GAVE_UP
        await asyncio.sleep(min(_MAX_BACKOFF_S, 2 ** min(self._failures, 10) / 4))
        if self._sharing.in_the_way(self.spec):  # a model that keeps crashing must not keep the GPU
            self._sharing.release(self.spec)
        self.restarts += 1
        return Event.WANTED

    async def _wait_for_retry(self) -> Event:
        assert self.error
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if self.error.permanent else self.spec.forget_failure_s):
                await self._retry.wait()
        event = Event.WANTED if self._retry.is_set() else Event.UNWANTED
        self._retry.clear()
        self._weights = None
        self._failures = 0
        return event

    async def _leave(self) -> None:
        if self._server:
            async with self._sharing.changing(self.spec):
                await self._stop(_STOP_GRACE_S)

    async def _stop(self, grace_s: float = 0) -> None:
        if self._server:
            with contextlib.suppress(OSError):
                await self._server.stop(grace_s)
            self._server = None
