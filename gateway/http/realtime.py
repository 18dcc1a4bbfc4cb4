"""/v1/realtime: the WebSocket's handshake, its access checks, and its close."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote_to_bytes

import msgspec
from fastapi import APIRouter
from starlette.types import Message, Receive, Scope, Send

from gateway.dialects.base import OTHER
from gateway.errors import ApiError, invalid, quote
from gateway.pipeline.call import Call
from gateway.tasks.live.sessions import Ending, Sessions
from gateway.telemetry.record import Recorder
from gateway.tenants.access import Access

log = logging.getLogger("avgate")

PATH = "/v1/realtime"
_SUBPROTOCOL = "realtime"
_KEY_SUBPROTOCOL = "openai-insecure-api-key."  # a browser cannot set a header on a WebSocket
_CLOSE_TIMEOUT_S = 1
# The codes of RFC 6455 and its registry.
_CLOSE_CODES: dict[Ending, int] = {
    "idle": 1000,
    "expired": 1000,
    "slow_client": 1008,
    "key_revoked": 1008,
    "error": 1011,
    "drain": 1012,
}


class _Socket:
    """A session's client, over ASGI."""

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, call: Call, is_allowed: Callable[[], bool]
    ) -> None:
        self.drain: asyncio.Event = scope["state"]["drain"]
        self.is_allowed = is_allowed
        self.is_accepted = False
        self._scope, self._receive, self._send = scope, receive, send
        self._headers = [(b"x-request-id", call.id.encode())]

    async def accept(self) -> None:
        subprotocol = _SUBPROTOCOL if _SUBPROTOCOL in self._scope["subprotocols"] else None
        await self._receive()  # it is always `websocket.connect`
        await self._tell({"type": "websocket.accept", "subprotocol": subprotocol, "headers": self._headers})
        self.is_accepted = True

    async def refuse(self, error: ApiError) -> None:
        headers = [*self._headers, (b"content-type", b"application/json")]
        if error.retry_after_s:
            headers.append((b"retry-after", b"%d" % math.ceil(error.retry_after_s)))
        body = msgspec.json.encode(OTHER.error_body(error))
        with contextlib.suppress(ConnectionError):
            await self._tell(
                {"type": "websocket.http.response.start", "status": error.status, "headers": headers}
            )
            await self._tell({"type": "websocket.http.response.body", "body": body})

    async def receive(self) -> str | bytes:
        message = await self._receive()
        if message["type"] != "websocket.receive":
            raise ConnectionError
        text: str | None = message.get("text")
        return message["bytes"] if text is None else text

    async def send(self, text: str) -> None:
        await self._tell({"type": "websocket.send", "text": text})

    async def close(self, ending: Ending) -> None:
        if ending in _CLOSE_CODES:
            with contextlib.suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await self._tell(
                        {"type": "websocket.close", "code": _CLOSE_CODES[ending], "reason": ending}
                    )

    async def _tell(self, message: Message) -> None:
        try:
            await self._send(message)
        except (OSError, RuntimeError):  # uvicorn raises the second if it has closed the connection itself
            raise ConnectionError from None


class Realtime:
    def __init__(self, access: Access, recorder: Recorder, sessions: Sessions) -> None:
        self._access, self._recorder, self._sessions = access, recorder, sessions

    async def serve(self, call: Call, scope: Scope, receive: Receive, send: Send) -> None:
        """For every WebSocket, whatever its path."""
        headers = dict(scope["headers"])
        for offered in scope["subprotocols"]:
            if offered.startswith(_KEY_SUBPROTOCOL):
                # A subprotocol's name cannot hold "=" or "/", so a key that has them is percent-encoded.
                headers.setdefault(b"x-api-key", unquote_to_bytes(offered.removeprefix(_KEY_SUBPROTOCOL)))
        socket = _Socket(scope, receive, send, call, lambda: self._is_allowed(call, headers))
        status, code = 101, ""
        try:
            with call.held:
                ending = await self._run(call, scope, headers, socket)
            code = "" if ending == "client_left" else ending
            await socket.close(ending)
        except ApiError as error:
            status, code = error.status, error.code
            await socket.refuse(error)
        except ConnectionError:
            status = 499
        except asyncio.CancelledError:  # the gateway's time to drain is over
            code = "drain"
            if socket.is_accepted:
                await socket.close("drain")
        except Exception:
            log.exception("Session %s failed", call.id)
            status, code = 500, "internal_error"
        finally:
            self._recorder.end(call, "realtime_session", status, code, None)

    async def _run(self, call: Call, scope: Scope, headers: dict[bytes, bytes], socket: _Socket) -> Ending:
        self._access.check_site(headers)
        call.caller = self._access.identify(headers)
        if scope["path"].rstrip("/") != PATH:
            message = f"There is no WebSocket at {quote(scope['path'])}. Live sessions are at {PATH}."
            raise ApiError(404, message, code="unknown_route")
        if b"realtime=v1" in headers.get(b"openai-beta", b""):
            raise invalid(
                "The Realtime beta is not served. Use `client.realtime`, not `client.beta.realtime`.",
                code="unsupported_protocol",
            )
        query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        only_transcribes = query.get("intent") == "transcription"
        return await self._sessions.serve(call, socket, query.get("model"), only_transcribes=only_transcribes)

    def _is_allowed(self, call: Call, headers: dict[bytes, bytes]) -> bool:
        try:
            return self._access.identify(headers) is call.caller
        except ApiError:
            return False


def router() -> APIRouter:
    """For a request that is not a WebSocket's handshake. spec/realtime.yaml describes the route."""
    routes = APIRouter()

    @routes.get(PATH)
    async def realtime() -> None:
        message = (
            "This route is a WebSocket. If there is a proxy in front, it must pass on the `Upgrade` header."
        )
        raise ApiError(426, message, code="upgrade_required")

    return routes
