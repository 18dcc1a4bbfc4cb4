"""HTTP to one server, over connections that are kept open. Failures are raised as avgate's own errors."""

import asyncio
import errno
import ssl
import time
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from gateway.engines import handover
from gateway.engines.connection import Connection, Response
from gateway.engines.handover import Payload, StreamedJson
from gateway.errors import ApiError, NotDelivered, OutOfResources, WorkerLost

JSON_HEADERS = {"Content-Type": "application/json"}
# In place of a status, when there was no answer.
REFUSED, SILENT, NOT_ASKED = 0, -1, -2

_OUR_OWN_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_UNREACHABLE_ERRNOS = (errno.EHOSTUNREACH, errno.ENETUNREACH)
_CONNECT_TIMEOUT_S = _CHECK_TIMEOUT_S = 5
_MAX_IDLE_CONNECTIONS = 128

_tls_context = cache(ssl.create_default_context)


class _Silent(NotDelivered):
    """Not even the server's machine answered."""


def _translate(error: OSError) -> ApiError:
    if error.errno in _OUR_OWN_ERRNOS:
        return OutOfResources()
    return (
        _Silent() if isinstance(error, TimeoutError) or error.errno in _UNREACHABLE_ERRNOS else NotDelivered()
    )


class Client:
    def __init__(
        self, url: str, address: tuple[str, int] | Path, key: str | None, keepalive_s: float
    ) -> None:
        """It connects to `address`. The URL gives the Host header, TLS and the start of each path."""
        self._url = urlsplit(url)
        self._prefix = quote(self._url.path, safe="/%:@")
        self._address = address
        self._keepalive_s = keepalive_s
        self._head = f"Host: {self._url.netloc.encode('idna').decode()}\r\n"
        if key:
            self._head += f"Authorization: Bearer {key}\r\n"
        self._connections: set[Connection] = set()
        self._idle: dict[Connection, float] = {}  # with the time until which each may be used again

    async def _connect(self) -> Connection:
        loop, new = asyncio.get_running_loop(), partial(Connection, self._keep, self._forget)
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                if isinstance(self._address, Path):
                    _, connection = await loop.create_unix_connection(new, str(self._address))
                elif self._url.scheme == "https":
                    _, connection = await loop.create_connection(
                        new, *self._address, ssl=_tls_context(), server_hostname=self._url.hostname
                    )
                else:
                    _, connection = await loop.create_connection(new, *self._address)
        except OSError as error:
            raise _translate(error) from None
        if connection.is_closed:
            raise NotDelivered
        self._connections.add(connection)
        return connection

    def _keep(self, connection: Connection) -> None:
        if len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle[connection] = time.monotonic() + self._keepalive_s
        else:
            connection.abort()

    def _forget(self, connection: Connection) -> None:
        self._connections.discard(connection)
        self._idle.pop(connection, None)

    def _take_idle(self) -> Connection | None:
        """The one that was used last. Those that have waited too long are closed, the oldest first."""
        now = time.monotonic()
        while self._idle and self._idle[oldest := next(iter(self._idle))] <= now:
            del self._idle[oldest]
            oldest.abort()
        while self._idle:
            connection, _ = self._idle.popitem()
            if not connection.is_closed:
                return connection
        return None

    async def send(self, method: str, path: str, body: Payload, headers: Mapping[str, str]) -> Response:
        """Returns when the reply's headers have come. The caller closes it."""
        fields = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        line = f"{method} {self._prefix}{path} HTTP/1.1\r\n"
        head = f"{line}{self._head}{fields}Content-Length: {len(body)}\r\n\r\n".encode()
        if connection := self._take_idle():
            try:
                return await _exchange(connection, head, body)
            except WorkerLost:
                if method != "GET":  # a check must not fail because the server closed an idle connection
                    raise
        return await _exchange(await self._connect(), head, body)

    async def ask(
        self,
        path: str,
        body: object = None,
        headers: Mapping[str, str] = JSON_HEADERS,
        timeout_s: float | None = None,
    ) -> tuple[int, bytes]:
        """A GET, or a POST if there is a body, for avgate's own needs. It never raises."""
        method, payload = ("GET", b"") if body is None else ("POST", handover.encode(body))
        try:
            async with asyncio.timeout(timeout_s or _CHECK_TIMEOUT_S):
                response = await self.send(method, path, payload, headers)
                try:
                    return response.status, await response.read()
                finally:
                    response.close()
        except (TimeoutError, _Silent):
            return SILENT, b""
        except OutOfResources:
            return NOT_ASKED, b""
        except WorkerLost:
            return REFUSED, b""

    async def get(self, path: str) -> tuple[int, bytes]:
        """Like `ask`, but it raises OutOfResources if the gateway could not send the request."""
        status, body = await self.ask(path)
        if status == NOT_ASKED:
            raise OutOfResources
        return status, body

    async def get_json(self, path: str) -> dict[str, Any]:
        """Empty if the server gives none."""
        status, body = await self.get(path)
        try:
            return msgspec.json.decode(body, type=dict[str, Any]) if status == 200 else {}
        except ValueError:
            return {}

    def cut(self) -> None:
        """Closes every connection, which fails the requests in flight."""
        for connection in list(self._connections):
            connection.abort()


async def _exchange(connection: Connection, head: bytes, body: Payload) -> Response:
    response = connection.begin(head, b"" if isinstance(body, StreamedJson) else body)
    try:
        if isinstance(body, StreamedJson):
            await _stream(connection, body)
        while not response.status:
            await connection.wait()
    except BaseException:
        response.close()
        raise
    return response


async def _stream(connection: Connection, body: StreamedJson) -> None:
    try:
        async for chunk in body.chunks():
            if not await connection.write(chunk):
                connection.reusable = False
                return
    except OSError as error:  # from reading our own files
        if error.errno in _OUR_OWN_ERRNOS:
            raise OutOfResources from None
        raise
