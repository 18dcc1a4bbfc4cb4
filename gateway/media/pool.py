"""The decoder processes. One that crashes or hangs fails its own job and is replaced."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from gateway.config.schema import Media
from gateway.errors import ApiError
from gateway.media import nvdec
from gateway.media.messages import Failure, Job, PrepareJob
from gateway.media.process import DecoderLost, DecoderProcess
from gateway.tenants import background
from gateway.tenants.cores import CoreScheduler, CoreUser
from gateway.tenants.decoder_queue import DecoderQueue
from worker.cgroups import usable_cores
from worker.memory import host_memory

T = TypeVar("T")

_MAX_DEFAULT_DECODERS = 16
_USUAL_DECODER_BYTES = 1 << 30
_TIME_SLICE_S = 0.05
_STANDBY_AFTER_S = 0.5
_TRIM_AFTER_S = 60
_GPU_WAIT_S = 2
_MANY_CORES = 8
_MAX_SOUND_DECODERS = 6


class DecoderPool:
    def __init__(self, settings: Media, gpu: Callable[[], nvdec.GpuDecoders | None] = lambda: None) -> None:
        """`gpu` tells what part of a GPU may be used at the moment."""
        self.gpu = gpu
        self._timeout_s = settings.decode_timeout_s
        cores = usable_cores()
        # With many cores, this many processes may share the sound of one recording. Otherwise it is 0.
        self.sound_decoders = min(_MAX_SOUND_DECODERS, cores // 2) if cores >= _MANY_CORES else 0
        self._warm_count = 2 if self.sound_decoders else 1
        host_bytes = host_memory().total_bytes
        self._memory_bytes = min(int(settings.decoder_memory_bytes), host_bytes // 2)
        default = min(_MAX_DEFAULT_DECODERS, cores * 3 // 4, host_bytes // _USUAL_DECODER_BYTES)
        self._queue = DecoderQueue(settings.decoders or max(2, default))
        self._scheduler = CoreScheduler(cores)
        self._idle: list[DecoderProcess] = []
        self._busy: dict[CoreUser, DecoderProcess] = {}
        self._gpu_decoders: set[DecoderProcess] = set()  # busy or idle; they take no other jobs
        self._idle_on_gpu: list[DecoderProcess] = []
        self._software_videos: Counter[str] = Counter()  # being decoded, by owner
        self._max_software_videos = max(1, cores // _MANY_CORES)
        self._video_ended = asyncio.Event()
        self._adding_gpu_decoder = asyncio.Lock()
        self._closed = False
        self._next_slice: asyncio.TimerHandle | None = None
        self._trim: asyncio.TimerHandle | None = None
        self._standby: asyncio.Task[None] | None = None

    @property
    def jobs(self) -> int:
        """Running or waiting."""
        return self._queue.jobs

    async def warm(self) -> None:
        """Start decoders for the next job. If that fails, the job tries again and reports why."""
        with contextlib.suppress(ApiError):
            for _ in range(self._warm_count - len(self._idle)):
                decoder = await DecoderProcess.spawn(self._memory_bytes)
                self._idle.insert(0, decoder)

    async def run(self, job: Job, result: type[T], *, long: bool, owner: str = "") -> T:
        """A `long` job may take over a second. Decoders and cores are shared fairly among owners."""
        owner = background.decoder_user(owner)
        async with self._queue.turn(owner, long=long):
            if long and isinstance(job, PrepareJob) and job.takes_frames and job.probe.tracks:
                reply = await self._ask_for_video(job, owner)
            else:
                reply = await self._ask(await self._take(owner), job, CoreUser(owner, threads=1))
        failure, value = msgspec.msgpack.decode(reply, type=tuple[Failure | None, msgspec.Raw])
        if failure:
            raise ApiError(failure.status, failure.message, code=failure.code)
        return msgspec.msgpack.decode(value, type=result)

    async def _ask_for_video(self, job: PrepareJob, owner: str) -> bytes:
        gpu = self.gpu()
        if gpu and nvdec.suits(job.probe) and (decoder := await self._take_for_gpu(gpu.count, owner)):
            try:
                return await self._ask_on_threads(decoder, replace(job, gpu=gpu.gpu, owner=owner), owner)
            except DecoderLost:
                pass  # software may still manage it
            finally:
                self._announce_video_end()
        self._software_videos[owner] += 1
        try:
            return await self._ask_on_threads(await self._take(owner), job, owner)
        finally:
            self._software_videos[owner] -= 1
            self._announce_video_end()

    def _announce_video_end(self) -> None:
        self._video_ended.set()
        self._video_ended = asyncio.Event()

    async def _ask_on_threads(self, decoder: DecoderProcess, job: PrepareJob, owner: str) -> bytes:
        threads = self._scheduler.threads_for(owner)
        return await self._ask(decoder, replace(job, threads=threads), CoreUser(owner, threads))

    async def _take(self, owner: str) -> DecoderProcess:
        self._idle = [decoder for decoder in self._idle if decoder.is_alive]
        # The heaviest of several keys leaves the last idle decoder to the others, and waits for a start.
        reserved = 1 if self._scheduler.has_used_most(owner) else 0
        if len(self._idle) > reserved:
            decoder = self._idle.pop()
        else:
            decoder = await DecoderProcess.spawn(self._memory_bytes)
        if not self._idle and (self._standby is None or self._standby.done()):
            self._standby = asyncio.create_task(self._start_standby())
        return decoder

    async def _start_standby(self) -> None:
        """While all are busy, more stand ready, so that a newcomer need not wait for a start."""
        await asyncio.sleep(_STANDBY_AFTER_S)
        if self._busy and not self._idle:
            await self.warm()

    async def _take_for_gpu(self, limit: int, owner: str) -> DecoderProcess | None:
        """None if the video should be decoded in software.

        A key's videos wait for the GPU or for its share of the cores, whichever is free first. If they all
        began at once, they would also end at once, and the engine would be idle until then.
        """
        async with self._adding_gpu_decoder:
            self._gpu_decoders = {decoder for decoder in self._gpu_decoders if decoder.is_alive}
            if not self._idle_on_gpu and len(self._gpu_decoders) < limit:
                self._gpu_decoders.add(decoder := await self._take(owner))
                self._idle_on_gpu.append(decoder)
                await self.warm()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GPU_WAIT_S):
                while not self._idle_on_gpu and self._software_videos[owner] >= self._max_software_videos:
                    await self._video_ended.wait()
        return self._idle_on_gpu.pop() if self._idle_on_gpu else None

    def release_gpu(self) -> None:
        """Ends the idle decoders that hold GPU memory. Otherwise they stay, to keep their codecs open."""
        while self._idle_on_gpu:
            self._idle_on_gpu.pop().kill()

    async def _ask(self, decoder: DecoderProcess, job: Job, user: CoreUser) -> bytes:
        reply = None
        self._busy[user] = decoder
        self._scheduler.add(user, time.monotonic())
        try:
            self._share_cores()
            reply = await decoder.ask(msgspec.msgpack.encode(job), self._timeout_s)
            return reply
        finally:
            del self._busy[user]
            self._scheduler.remove(user, time.monotonic())
            self._share_cores()
            if reply is None or self._closed:
                decoder.kill()
            else:
                self._keep(decoder)

    def _share_cores(self) -> None:
        self._scheduler.rebalance(time.monotonic())
        for user, decoder in self._busy.items():
            decoder.set_paused(user.paused)
        if self._next_slice:
            self._next_slice.cancel()
        if self._scheduler.is_contended:
            self._next_slice = asyncio.get_running_loop().call_later(_TIME_SLICE_S, self._share_cores)

    def _keep(self, decoder: DecoderProcess) -> None:
        decoder.set_paused(False)
        if decoder in self._gpu_decoders:
            self._idle_on_gpu.append(decoder)
            return
        self._idle.append(decoder)
        if self._trim:
            self._trim.cancel()
        self._trim = asyncio.get_running_loop().call_later(_TRIM_AFTER_S, self._trim_idle)

    def _trim_idle(self) -> None:
        """Enough for one request stay warm, and the others' memory is given back."""
        for decoder in self._idle[: -self._warm_count]:
            decoder.kill()
        self._idle = self._idle[-self._warm_count :]

    async def close(self) -> None:
        self._closed = True
        for pending in (self._trim, self._standby):
            if pending:
                pending.cancel()
        for decoder in (*self._idle, *self._gpu_decoders):
            decoder.kill()
            await decoder.wait()
