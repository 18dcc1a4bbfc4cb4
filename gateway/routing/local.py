"""A backend that is one of our own workers."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from gateway.engines import detect, warm_up
from gateway.engines.client import Client
from gateway.engines.vllm import Vllm
from gateway.errors import ApiError, OutOfResources
from gateway.families.profiles import Profile
from gateway.routing import relay
from gateway.routing.backend import Backend, ProfileOf
from gateway.routing.pool import Pool
from worker.errors import WorkerError
from worker.server import api_key
from worker.spec import WorkerSpec
from worker.states import State
from worker.worker import Traffic, Worker

_KEEPALIVE_S = 60


class LocalBackend(Backend, Traffic):
    def __init__(
        self,
        spec: WorkerSpec,
        socket: Path,
        pool: Pool,
        profile_of: ProfileOf,
        new_worker: Callable[[Traffic], Worker],
    ) -> None:
        super().__init__(spec.name, Client("http://vllm", socket, api_key(spec), _KEEPALIVE_S), pool.dispatch)
        self._pool = pool
        self._profile_of = profile_of
        self._warmed_pid: int | None = None
        self.worker = new_worker(self)

    def is_up(self) -> bool:
        return self.worker.state is State.READY

    def has_failed(self) -> bool:
        return self.worker.state is State.FAILED

    def is_parked(self) -> bool:
        return self.worker.state in (State.STOPPED, State.ASLEEP, State.YIELDING, State.WAKING)

    def waiting(self) -> int:
        return self._pool.waiting()

    def changed(self) -> None:
        self.problem = str(self.worker.error) if self.worker.error and not self.is_up() else None
        self._pool.dispatch()

    async def prove(self) -> None:
        while True:
            try:
                self.engine = await detect.own_worker(self.client, self.worker.spec, self.worker.flags)
                profile = await self._profile_of(self)
                await relay.check_readiness(self, profile, with_media=True)
                await self._warm_up(self.engine, profile)
                return
            except OutOfResources:
                await asyncio.sleep(1)  # the engine is not at fault
            except ApiError as error:
                permanent = error.code == "backend_misconfigured"
                raise WorkerError(f"Its first request failed: {error.message}", permanent=permanent) from None

    async def _warm_up(self, engine: Vllm, profile: Profile) -> None:
        """Kernels stay loaded while a process sleeps, so this is done once for each."""
        if not self.worker.spec.gpus or self._warmed_pid == self.worker.pid:
            return
        for message in warm_up.messages(engine, profile):
            try:
                with contextlib.closing(await relay.send(self, message)) as reply:
                    while reply.streamed and await reply.more():
                        pass
            except ApiError as error:
                if error.status >= 500 and error.code != "backend_misconfigured":  # as without a template
                    raise
        self._warmed_pid = self.worker.pid

    async def ping(self) -> bool:
        try:
            await relay.check_readiness(self, await self._profile_of(self), with_media=False)
        except ApiError as error:
            return isinstance(error, OutOfResources)
        return True
