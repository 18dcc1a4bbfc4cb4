"""Watches a running vLLM until it freezes or takes too much memory."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from worker.progress import Progress, signature
from worker.server import Server
from worker.spec import WorkerSpec


async def until_unwell(
    server: Server,
    spec: Callable[[], WorkerSpec],
    ping: Callable[[], Coroutine[Any, Any, bool]],
    weight_bytes: int,
) -> str | None:
    """Returns why the engine must be killed, or None if it must be recycled. A reload may change `spec`."""
    progress = Progress(spec().stall_timeout_s, time.monotonic())
    pinging: asyncio.Task[bool] | None = None
    try:
        while True:
            progress.stall_timeout_s = spec().stall_timeout_s
            period_s = min(5, progress.stall_timeout_s / 20)
            await asyncio.sleep(period_s)
            metrics = await server.call("GET", "/metrics", period_s)
            cpu_s = await asyncio.to_thread(server.group.total, lambda p: sum(p.cpu_times()[:2]))
            now, before = time.monotonic(), progress.moved_at
            progress.observe(now, None if metrics is None else signature(metrics), cpu_s)
            if pinging and pinging.done():
                progress.moved_at, pinging = now if pinging.result() else progress.moved_at, None
            if progress.moved_at != before and await server.call("GET", "/health", period_s) is not None:
                server.output.forget_errors()
            if progress.frozen(now):
                return f"vLLM made no progress for {now - progress.moved_at:.0f} s"
            if not pinging and progress.needs_probe(now):
                pinging = asyncio.create_task(ping())
            if (limit := spec().max_memory_bytes) and await _memory_bytes(server, weight_bytes) > limit:
                return None
    finally:
        if pinging:
            pinging.cancel()


async def _memory_bytes(server: Server, weight_bytes: int) -> float:
    """Memory of its own: mapped weight files do not count, nor the copy that sleeping leaves."""
    used = await asyncio.to_thread(server.group.total, lambda p: (m := p.memory_info()).rss - m.shared)
    return used - (weight_bytes if server.has_slept else 0)
