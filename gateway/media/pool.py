"""The decoder processes. One that crashes or hangs fails its own job and is replaced."""

import asyncio
import contextlib
import os
import sys
from typing import TypeVar

import msgspec

from gateway import metrics
from gateway.config.schema import Media
from gateway.errors import ApiError, bad_media
from gateway.media.messages import Failure, Job

T = TypeVar("T")

_QUICK_LANES = 2  # decoders that long jobs may not take
_SPARE_IDLE_S = 60
_MAX_REPLY_BYTES = 256 << 20


def cores() -> int:
    return len(os.sched_getaffinity(0))


class DecoderPool:
    def __init__(self, settings: Media) -> None:
        self._settings = settings
        self._long_limit = settings.decoders or max(2, min(8, cores() // 2))
        self._long = asyncio.Semaphore(self._long_limit)
        self._any = asyncio.Semaphore(self._long_limit + _QUICK_LANES)
        self._idle: list[asyncio.subprocess.Process] = []
        self._closed = False
        self._trim: asyncio.TimerHandle | None = None
        self.jobs = 0  # running or waiting

    def threads(self) -> int:
        """For the next job: all cores when it is alone."""
        return max(2, min(16, cores() // min(self._long_limit, self.jobs + 1)))

    async def warm(self) -> None:
        self._idle.append(await self._spawn())

    async def _spawn(self) -> asyncio.subprocess.Process:
        # A decoder reads strangers' files, so it is not given the keys in our environment.
        passed = ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_VISIBLE_DEVICES")
        env = {name: os.environ[name] for name in passed if name in os.environ}
        return await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-P",
                "-m",
                "gateway.media.decoder",
                str(int(self._settings.decoder_memory_bytes)),
            ),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=env | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "4"},
        )

    async def run(self, job: Job, result: type[T], *, long: bool) -> T:
        self.jobs += 1
        try:
            async with self._long if long else contextlib.nullcontext(), self._any:
                reply = await self._ask(msgspec.msgpack.encode(job))
        finally:
            self.jobs -= 1
        failure, value = msgspec.msgpack.decode(reply, type=tuple[Failure | None, msgspec.Raw])
        if failure:
            raise ApiError(failure.status, failure.message, code=failure.code)
        return msgspec.msgpack.decode(value, type=result)

    async def _ask(self, message: bytes) -> bytes:
        self._idle = [decoder for decoder in self._idle if decoder.returncode is None]
        decoder = self._idle.pop() if self._idle else await self._spawn()
        assert decoder.stdin
        assert decoder.stdout
        reply = None
        try:
            async with asyncio.timeout(self._settings.decode_timeout_s):
                decoder.stdin.write(len(message).to_bytes(4) + message)
                size = int.from_bytes(await decoder.stdout.readexactly(4))
                reply = await decoder.stdout.readexactly(min(size, _MAX_REPLY_BYTES))
                return reply
        except TimeoutError:
            metrics.DECODER_FAULTS.labels("timeout").inc()
            limit_s = self._settings.decode_timeout_s
            raise bad_media(
                f"Decoding took over {limit_s:g} s. Send a shorter span with `start` and `end`."
            ) from None
        except (asyncio.IncompleteReadError, ConnectionError, RuntimeError):
            metrics.DECODER_FAULTS.labels("crash").inc()
            raise bad_media(
                "The decoder crashed on this file. It is damaged, or needs too much memory."
            ) from None
        finally:
            if reply is None or self._closed:
                _kill(decoder)
            else:
                self._keep(decoder)

    def _keep(self, decoder: asyncio.subprocess.Process) -> None:
        self._idle.append(decoder)
        if self._trim:
            self._trim.cancel()
        self._trim = asyncio.get_running_loop().call_later(_SPARE_IDLE_S, self._drop_spares)

    def _drop_spares(self) -> None:
        while len(self._idle) > 1:
            _kill(self._idle.pop(0))

    async def close(self) -> None:
        self._closed = True
        if self._trim:
            self._trim.cancel()
        for decoder in self._idle:
            _kill(decoder)
            await decoder.wait()


def _kill(decoder: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        decoder.kill()
    assert decoder.stdin
    decoder.stdin.close()
