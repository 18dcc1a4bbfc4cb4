"""Runs the stores' methods, which block, away from the event loop."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from gateway.tenants.threads import thread_turn

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(owner: str, work: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
    """It takes one of the owner's turns, so that one key cannot fill the thread pool."""
    async with thread_turn(owner):
        return await asyncio.to_thread(work, *args, **options)
