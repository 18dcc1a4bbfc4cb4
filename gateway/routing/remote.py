"""A backend that someone else runs, and the checks that keep track of it."""

import asyncio
import contextlib
import logging
import time

from gateway.config.schema import Model
from gateway.engines import detect, node
from gateway.engines.client import SILENT, Client
from gateway.engines.vllm import Placement
from gateway.errors import ApiError, OutOfResources
from gateway.families.profiles import FAMILIES
from gateway.routing import relay
from gateway.routing.backend import Backend, ProfileOf
from gateway.routing.pool import Pool
from worker.progress import signature

log = logging.getLogger("avgate")

_MISSES_UNTIL_GONE = 5
_KEEPALIVE_S = 4  # vLLM closes idle connections after 5
_DEFAULT_STALL_TIMEOUT_S = 100
_PING_TIMEOUT_S = 5
_START_TIMEOUT_S = 600


class RemoteBackend(Backend):
    def __init__(
        self, url: str, address: str, port: int, pool: Pool, model: Model, profile_of: ProfileOf
    ) -> None:
        name = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        key = model.api_key.get_secret_value() if model.api_key else None
        super().__init__(name, Client(url, (address, port), key, _KEEPALIVE_S), pool.dispatch)
        self._pool = pool
        self._model = model
        self._profile_of = profile_of
        self._found = detect.Finding()
        self._misses = 0
        self._starting: asyncio.Task[object] | None = None
        # What last showed that it works, and when.
        self._reads_seen, self._counters_seen, self._moved_at = 0, "", time.monotonic()
        self._frozen = False

    def is_up(self) -> bool:
        return self._found.engine is not None

    def is_parked(self) -> bool:
        return self._found.parked_as is not None

    @property
    def _is_node(self) -> bool:
        return self.engine is not None and self.engine.supervises_itself

    async def is_healthy(self) -> bool:
        try:
            if self._is_node:  # its process lives on when its worker dies, and only its models show that
                return (await self._identify()).engine is not None
            status, _ = await self.client.get("/health")
            return self._is_good(status)
        except OutOfResources:
            return True

    def _is_good(self, health_status: int) -> bool:
        """OpenAI's API has no /health, so a speech server may answer that it does not know the path."""
        return health_status == 200 or (bool(self._model.voices) and 200 < health_status < 500)

    async def check(self) -> None:
        with contextlib.suppress(OutOfResources):  # what is known stands until the gateway can ask again
            found = await self._examine()
            before, self._found = self._found, found
            self.engine, self.problem = found.engine or self.engine, found.problem
            if (bool(before.engine), before.problem) != (bool(found.engine), found.problem):
                level = logging.WARNING if found.problem else logging.INFO
                log.log(level, "%s: %s", self.name, found.problem or "ready")
                self._pool.dispatch()
            if found.parked_as and self._pool.waiting():
                self._ask_to_start(found.parked_as)

    async def _examine(self) -> detect.Finding:
        status, _ = await self.client.get("/health")
        # A refused connection is no miss: the machine is there, and a server that drains has closed its port.
        self._misses = self._misses + 1 if status == SILENT else 0
        if self._misses >= _MISSES_UNTIL_GONE and self.in_flight:
            await self.cut_connections()  # a machine that vanished would leave them hanging
        if not self._is_good(status):
            return detect.Finding(problem=f"/health answers {status}" if status > 0 else "it does not answer")
        if not self._is_node and await self._is_frozen():
            return detect.Finding(problem="it answers /health, but makes no progress")
        return self._found if self.is_up() and not self._is_node else await self._identify()

    async def _identify(self) -> detect.Finding:
        if voices := self._model.voices:
            return await detect.remote_voice(self.client, self._pool.name, self._model.model, voices[0].name)
        return await detect.remote_server(self.client, self._pool.name, self._model.model)

    async def _is_frozen(self) -> bool:
        """vLLM's /health stays 200 when its engine hangs. Its counters and its replies stop."""
        timeout_s = self._model.stall_timeout_s or _DEFAULT_STALL_TIMEOUT_S
        if self._frozen:
            self._frozen = not await self._ping(_PING_TIMEOUT_S)
        elif self.in_flight and not await self._has_moved():
            if time.monotonic() - self._moved_at < timeout_s:
                return False
            # Without counters a long unstreamed answer looks the same, so a small request decides.
            self._frozen = bool(self._counters_seen) or not await self._ping(timeout_s / 5)
            if self._frozen:
                await self.cut_connections()
        self._moved_at = time.monotonic()
        return self._frozen

    async def _has_moved(self) -> bool:
        if self.reads != self._reads_seen:
            self._reads_seen = self.reads
            return True
        _, metrics = await self.client.get("/metrics")
        before, self._counters_seen = self._counters_seen, signature(metrics.decode(errors="replace"))
        return self._counters_seen != before

    async def _ping(self, timeout_s: float) -> bool:
        profile = FAMILIES["text"]
        with contextlib.suppress(ApiError):  # a server whose family is unknown still serves text
            profile = await self._profile_of(self)
        try:
            async with asyncio.timeout(timeout_s):
                await relay.check_readiness(self, profile, with_media=False)
        except TimeoutError:
            return False
        except ApiError as error:
            return error.status < 500 or isinstance(error, OutOfResources)
        return True

    def _ask_to_start(self, model: str) -> None:
        """A node knows a model's context once it has run, and runs an on-demand model only when asked."""
        if self._starting is None or self._starting.done():
            headers = node.write_headers(model, Placement())
            request = self.client.ask("/tokenize", {"prompt": "."}, headers, _START_TIMEOUT_S)
            self._starting = asyncio.create_task(request)
