"""One HTTP request and its reply, over plain ASGI."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractContextManager
from urllib.parse import parse_qsl

from starlette.types import Message, Receive, Scope, Send

from gateway.dialects import events
from gateway.dialects.base import OTHER
from gateway.dialects.body import RawBody
from gateway.errors import ApiError, too_large
from gateway.http.buffer import BodyBuffer
from gateway.http.connections import Link
from gateway.pipeline.call import Call

JSON = "application/json"
_STALL_S = 60
_EXPOSED = (
    b"x-request-id, x-avgate-media, x-avgate-warning, x-avgate-windows, server-timing, retry-after, "
    b"x-goog-upload-url, x-goog-upload-status, x-goog-upload-size-received, request-id"
)


class ClientLeft(Exception):
    pass


def _stalled() -> ApiError:
    return ApiError(408, f"No part of the body arrived for {_STALL_S} s.", code="request_timeout")


def _over(max_bytes: int) -> ApiError:
    return too_large(
        f"The request is over {max_bytes >> 20} MiB. Upload its media to /v1/files and send the id."
    )


class _CancelOnDisconnect:
    def __init__(self, link: Link) -> None:
        task = asyncio.current_task()
        assert task
        self._link, self._task = link, task

    def __enter__(self) -> None:
        if self._link.client_has_left:
            raise ClientLeft
        self._link.on_leave = self._task.cancel

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._link.on_leave = None
        if kind is asyncio.CancelledError and self._link.client_has_left and not self._task.uncancel():
            raise ClientLeft from None


class Exchange:
    __slots__ = (
        "_finished",
        "_link",
        "_receive",
        "_send",
        "call",
        "dialect",
        "headers",
        "origin",
        "scope",
        "status",
    )

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, headers: dict[bytes, bytes], call: Call
    ) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        self.headers = headers
        self.call = call
        self.dialect = OTHER  # of its errors
        self.origin: bytes | None = None  # set if CORS allows it
        self.status = 0  # until the reply starts
        self._link: Link = scope["state"]["link"]
        self._finished = False

    @property
    def declared_bytes(self) -> int:
        return int(self.headers.get(b"content-length", 0))

    def query(self, name: str) -> str | None:
        """A parameter of the URL's query."""
        return dict(parse_qsl(self.scope["query_string"].decode("latin-1"))).get(name)

    async def _next_chunk(self, timeout_s: float) -> tuple[bytes, bool]:
        """Part of the body, and whether more follows."""
        if self.headers.get(b"content-encoding", b"identity") != b"identity":
            raise ApiError(415, "A compressed request body is not accepted.", code="unsupported_encoding")
        if self._link.body_is_complete:
            message = await self._receive()
        else:
            async with asyncio.timeout(timeout_s):
                message = await self._receive()
        if message["type"] != "http.request":
            raise ClientLeft
        return message["body"], message["more_body"]

    async def chunks(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            try:
                chunk, more = await self._next_chunk(_STALL_S)
            except TimeoutError:
                raise _stalled() from None
            yield chunk

    async def body(self, max_bytes: int) -> RawBody:
        if self.declared_bytes > max_bytes:
            raise _over(max_bytes)
        if self._link.body_is_complete and b"content-length" in self.headers:  # the usual small request
            whole, _ = await self._next_chunk(_STALL_S)
            self.call.intake.take(len(whole))
            return whole
        await self.call.intake.expect(self.declared_bytes)
        return await self._collect(self.declared_bytes or max_bytes)

    async def _collect(self, max_bytes: int) -> RawBody:
        """The connection fills the buffer itself, so that this task is not woken for each chunk."""
        buffer, failures, arrived_at = BodyBuffer(max_bytes), list[Exception](), time.monotonic()

        def add(chunk: bytes) -> bool:
            nonlocal arrived_at
            arrived_at = time.monotonic()
            try:
                if buffer.size + len(chunk) > max_bytes:
                    raise _over(max_bytes)
                self.call.intake.take(len(chunk))
                buffer.add(chunk)
            except (ApiError, OSError) as error:
                failures.append(error)
                self._link.on_body = None
            return not failures

        try:
            while True:
                try:
                    chunk, more = await self._next_chunk(arrived_at + _STALL_S - time.monotonic())
                except TimeoutError:
                    if time.monotonic() - arrived_at >= _STALL_S:
                        raise _stalled() from None
                    continue
                if failures or not add(chunk):
                    raise failures.pop()
                if not more:
                    return buffer.take()
                self._link.on_body = add
        finally:
            self._link.on_body = None

    def cancel_on_disconnect(self) -> AbstractContextManager[None]:
        """If the connection closes, the block is cancelled and raises `ClientLeft`."""
        return _CancelOnDisconnect(self._link)

    async def send(self, message: Message) -> None:
        """ASGI's `send`, which adds the headers that every reply has."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            call = self.call
            headers = message["headers"] = [*message["headers"], (b"x-request-id", call.id.encode())]
            if call.warnings:
                call.summarise("x-avgate-warning", "; ".join(map(": ".join, call.warnings)))
            for name, value in call.headers.items():
                headers.append((name.encode(), value.encode("ascii", "replace")))
            if call.phases:
                timing = ", ".join(
                    [f"{name};dur={seconds * 1000:.1f}" for name, seconds in call.phase_seconds().items()]
                )
                headers.append((b"server-timing", timing.encode()))
            if self.origin:
                headers += [
                    (b"access-control-allow-origin", self.origin),
                    (b"access-control-expose-headers", _EXPOSED),
                    (b"vary", b"origin"),
                ]
        await self._send(message)

    async def reply(self, body: bytes, content_type: str = JSON, status: int = 200) -> None:
        headers = [(b"content-type", content_type.encode()), (b"content-length", b"%d" % len(body))]
        with self._link.one_write():
            await self.send({"type": "http.response.start", "status": status, "headers": headers})
            await self.end(body)

    async def begin_stream(self, content_type: str = events.CONTENT_TYPE) -> None:
        if not self.status:
            headers = [
                (b"content-type", content_type.encode()),
                (b"cache-control", b"no-cache"),
                (b"x-accel-buffering", b"no"),
            ]
            await self.send({"type": "http.response.start", "status": 200, "headers": headers})

    def write(self, chunk: bytes) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def end(self, last: bytes = b"") -> None:
        self._finished = True
        self._link.on_leave = None  # a client may leave as soon as it has its reply
        await self._send({"type": "http.response.body", "body": last})

    async def fail(self, error: ApiError) -> None:
        """Sends the error in the dialect's envelope, or as a last event if its stream has begun."""
        if self._finished:
            return
        if self.status and self.dialect.answers_in_sound:
            return  # a sound file has no place for it; uvicorn closes the connection, which the client sees
        if self.status:
            await self.end(self.dialect.error_events(error))
            return
        if error.retry_after_s:
            self.call.headers["retry-after"] = str(math.ceil(error.retry_after_s))
        if error.status == 401:
            self.call.headers["www-authenticate"] = "Bearer"
        await self.reply(self.dialect.error_reply(error, self.scope["query_string"]), status=error.status)
