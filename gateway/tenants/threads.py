"""Keeps one key from filling the event loop's thread pool, which serves jobs in order of arrival."""

import asyncio
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = min(28, os.cpu_count() or 1)  # asyncio's pool has four more than this
_turns = WeakValueDictionary[str, asyncio.Semaphore]()


def thread_turn(owner: str) -> asyncio.Semaphore:
    """Hold it around work in a thread that one request may ask for many times over."""
    return _turns.setdefault(owner, asyncio.Semaphore(_THREADS))


async def in_thread(owner: str, work: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
    """Runs work that blocks, in one of the owner's turns."""
    async with thread_turn(owner):
        return await asyncio.to_thread(work, *args, **options)
