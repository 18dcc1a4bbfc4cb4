"""Runs the calls that avgate makes for one request, within the limits of that request's key."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from gateway.call import Call

T = TypeVar("T")


@contextlib.asynccontextmanager
async def in_order(
    call: Call, jobs: Sequence[Callable[[Call], Awaitable[T]]], width: int
) -> AsyncIterator[AsyncIterator[T]]:
    """Yields the results in order. Leaving the context cancels what still runs.

    The request's own place under its key's concurrency is one lane, and more are taken if free.
    """
    loop = asyncio.get_running_loop()
    results: list[asyncio.Future[T]] = [loop.create_future() for _ in jobs]
    failure: asyncio.Future[Exception] = loop.create_future()
    todo = enumerate(jobs)

    async def lane() -> None:
        for number, job in todo:
            own = call.beside()
            try:
                if number:  # the request itself paid for the first
                    await call.caller.pace()
                with own.held:
                    results[number].set_result(await job(own))
            except Exception as error:
                if not failure.done():
                    failure.set_result(error)
                return

    async def collect() -> AsyncIterator[T]:
        for result in results:
            waits: list[asyncio.Future[object]] = [result, failure]  # type: ignore[list-item]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                raise failure.result()
            yield result.result()

    lanes = [asyncio.create_task(lane())]
    while len(lanes) < min(width, len(jobs)) and call.caller.try_enter():
        lanes.append(asyncio.create_task(lane()))
        lanes[-1].add_done_callback(lambda _: call.caller.leave())
    try:
        yield collect()
    finally:
        for task in lanes:
            task.cancel()
        await asyncio.wait(lanes)
