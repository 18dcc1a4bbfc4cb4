"""What every request passes: an id, the access checks, its route, and one recording step."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.dialects.base import OTHER, Dialect
from gateway.dialects.registry import DIALECTS_BY_HEADER, DIALECTS_BY_PREFIX, PATH_ALIASES
from gateway.errors import ApiError, explain
from gateway.http.exchange import ClientLeft, Exchange
from gateway.pipeline.call import Call
from gateway.telemetry.record import Recorder
from gateway.tenants.access import Access, Caller
from gateway.tenants.inflight import InFlightLimit, Intake

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_TRACEPARENT = re.compile(rb"[0-9a-f-]{55}")
_PROBES = ("/health", "/ready")
_PAGES = ("/", "/docs", "/openapi.json")
_LOGGED_PREFIXES = ("/v1/", *DIALECTS_BY_PREFIX)
_NOBODY = Caller("")


@dataclass(frozen=True)
class PlainRoute:
    """A POST route that bypasses FastAPI, and counts against a key's limits.

    Its path may have Starlette's parameters, such as `{id}`. Their values are in `scope["path_params"]`.
    """

    name: str
    handle: Callable[[Exchange], Awaitable[None]]
    dialect: Dialect = OTHER  # of its errors
    takes_key: bool = True  # otherwise its URL is the credential, and its handler finds the caller
    is_preview: bool = False  # it is counted apart from the key's other requests


def _guess_dialect(path: str, headers: dict[bytes, bytes]) -> Dialect:
    """For a route that belongs to no one API."""
    for prefix, dialect in DIALECTS_BY_PREFIX.items():
        if path.startswith(prefix):
            return dialect
    return next((dialect for name, dialect in DIALECTS_BY_HEADER.items() if name in headers), OTHER)


class Front:
    def __init__(
        self,
        access: Access,
        in_flight: InFlightLimit,
        recorder: Recorder,
        routes: Mapping[str, PlainRoute],
        rest: ASGIApp,
        serve_websocket: Callable[[Call, Scope, Receive, Send], Awaitable[None]],
    ) -> None:
        self.public_metrics = False
        self._access, self._in_flight, self._recorder = access, in_flight, recorder
        self._routes, self._rest, self._serve_websocket = routes, rest, serve_websocket
        self._patterns = [(compile_path(path)[0], route) for path, route in routes.items() if "{" in path]
        self._no_intake = Intake(in_flight, _NOBODY)  # no body is read before its caller is known

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        given_id = headers.get(b"x-request-id")
        request_id = (
            given_id.decode() if given_id and _REQUEST_ID.fullmatch(given_id) else os.urandom(12).hex()
        )
        call = Call(request_id, _NOBODY, self._no_intake)
        if (parent := headers.get(b"traceparent")) and _TRACEPARENT.fullmatch(parent):
            call.forwarded["traceparent"] = parent.decode()
        if scope["type"] == "websocket":
            await self._serve_websocket(call, scope, receive, send)
            return
        exchange = Exchange(scope, receive, send, headers, call)
        if scope["method"] != "POST" or scope["path"] not in self._routes:
            for usual_path in PATH_ALIASES:
                scope["path"] = usual_path(scope["path"], headers, scope["query_string"]) or scope["path"]
        at_path = self._find_route(scope)
        route = at_path if scope["method"] == "POST" else None
        exchange.dialect = at_path.dialect if at_path else OTHER
        if exchange.dialect is OTHER:
            exchange.dialect = _guess_dialect(scope["path"], headers)
        if id_header := exchange.dialect.request_id_header:
            call.headers[id_header] = request_id
        span = self._recorder.begin(call, route.name) if route else None
        status, code = 0, ""
        try:
            with call.held:
                await self._serve(exchange, at_path, route, receive)
        except ClientLeft:
            status = 499
        except Exception as error:  # under another name it would outlast this block, in a reference cycle
            error = explain(error, request_id)
            status, code = error.status, error.code
            await exchange.fail(error)
        finally:
            call.intake.release()
            if route or status or scope["path"].startswith(_LOGGED_PREFIXES):
                self._recorder.end(
                    call, route.name if route else "other", status or exchange.status or 499, code, span
                )

    def _find_route(self, scope: Scope) -> PlainRoute | None:
        """A fixed path is found in one step. Those with parameters are then tried in order."""
        path = scope["path"].rstrip("/")
        if "{" not in path and (route := self._routes.get(path)):
            return route
        for pattern, route in self._patterns:
            if match := pattern.match(path):
                scope["path_params"] = match.groupdict()
                return route
        return None

    def _identify(self, exchange: Exchange) -> None:
        call, parameter = exchange.call, exchange.dialect.key_parameter
        if parameter and (key := exchange.query(parameter)):  # no query is ever logged
            exchange.headers.setdefault(b"x-api-key", key.encode())
        call.caller = self._access.identify(exchange.headers)
        call.intake = Intake(self._in_flight, call.caller)

    async def _serve(
        self, exchange: Exchange, at_path: PlainRoute | None, route: PlainRoute | None, receive: Receive
    ) -> None:
        scope, call = exchange.scope, exchange.call
        path = scope["path"]
        if path not in _PROBES:
            exchange.origin = self._access.check_site(exchange.headers)
            if scope["method"] == "OPTIONS" and exchange.origin:
                call.headers["access-control-allow-methods"] = "GET, POST, DELETE"
                call.headers["access-control-allow-headers"] = exchange.headers.get(
                    b"access-control-request-headers", b""
                ).decode("latin-1")
                call.headers["access-control-max-age"] = "600"
                await exchange.reply(b"", "text/plain")
                return
            public = (
                path in _PAGES or path.startswith("/static/") or (path == "/metrics" and self.public_metrics)
            )
            if route and not route.takes_key:
                await route.handle(exchange)
                return
            if not public:
                self._identify(exchange)
        if route:
            if route.is_preview:
                call.caller = call.caller.for_previews()
            call.caller.enter()
            try:
                await route.handle(exchange)
            finally:
                call.caller.leave()
        elif at_path and path != "/v1/files":
            call.headers["allow"] = "POST"
            raise ApiError(405, "This route takes POST.", code="method_not_allowed")
        else:
            scope["caller"], scope["exchange"] = call.caller, exchange
            await self._rest(scope, receive, exchange.send)
