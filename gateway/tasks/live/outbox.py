"""The events that wait to be sent to a client. Adding one never waits, so a slow client holds no worker."""

import asyncio
from collections import deque
from typing import NamedTuple

import msgspec

from gateway.dialects.base import OTHER, Body
from gateway.errors import ApiError
from gateway.tasks.live.protocol import new_id
from gateway.telemetry import live_metrics

SOUND_EVENT = "response.output_audio.delta"


class _Waiting(NamedTuple):
    text: str
    sound_of: object  # the id of the response whose sound it carries, or None


def describe_error(error: ApiError) -> Body:
    fields: Body = OTHER.error_body(error)["error"]
    return fields


class Outbox:
    def __init__(self) -> None:
        self._events = deque[_Waiting]()
        self._size = 0
        self._has_grown, self._has_shrunk = asyncio.Event(), asyncio.Event()

    def put(self, kind: str, **fields: object) -> None:
        text = msgspec.json.encode({"type": kind, "event_id": new_id("event")} | fields).decode()
        self._events.append(_Waiting(text, fields["response_id"] if kind == SOUND_EVENT else None))
        self._size += len(text)
        self._has_grown.set()

    def put_error(self, error: ApiError, event_id: str | None = None) -> None:
        live_metrics.ERROR_EVENTS.inc()
        self.put("error", error=describe_error(error) | {"event_id": event_id})

    def discard_sound(self, response_id: str) -> None:
        self._events = deque(event for event in self._events if event.sound_of != response_id)
        self._size = sum(len(event.text) for event in self._events)
        self._has_shrunk.set()

    async def take(self) -> str:
        while not self._events:
            self._has_grown.clear()
            await self._has_grown.wait()
        text = self._events.popleft().text
        self._size -= len(text)
        self._has_shrunk.set()
        return text

    async def wait_until_within(self, max_bytes: int) -> None:
        """Whoever can make events without end calls this first, while holding nothing that others need."""
        while self._size > max_bytes:
            self._has_shrunk.clear()
            await self._has_shrunk.wait()
