"""Serves a batch's line with the handler of its route, so that it is answered just as a live request is."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext

import msgspec

from gateway.dialects import events
from gateway.dialects.body import RawBody
from gateway.dialects.registry import JSON_DIALECTS
from gateway.errors import invalid
from gateway.http.exchange import JSON, Exchange
from gateway.http.inference import Inference
from gateway.pipeline.call import Call

_DIALECTS = {dialect.path: dialect for dialect in JSON_DIALECTS}
_NOT_JSON = "The reply to a batch's request must be one JSON object, and neither a stream nor bytes."


class _LineExchange(Exchange):
    """An exchange with no connection: the body comes from a file, and the reply is kept."""

    __slots__ = ("_read_body", "result")

    def __init__(self, call: Call, read_body: Callable[[], Awaitable[bytes]]) -> None:
        self.call, self.status, self.headers, self.scope = call, 0, {}, {}
        self.result = b""
        self._read_body = read_body

    async def body(self, max_bytes: int) -> RawBody:
        """The input file's own limit bounds it."""
        return await self._read_body()

    def cancel_on_disconnect(self) -> AbstractContextManager[None]:
        return nullcontext()

    async def reply(self, body: bytes, content_type: str = JSON, status: int = 200) -> None:
        try:
            self.result = msgspec.json.format(body, indent=-1)  # it must fit on one line
        except msgspec.DecodeError:
            raise invalid(_NOT_JSON) from None

    async def begin_stream(self, content_type: str = events.CONTENT_TYPE) -> None:
        raise invalid(_NOT_JSON, "stream")


async def serve(
    inference: Inference, call: Call, endpoint: str, read_body: Callable[[], Awaitable[bytes]]
) -> bytes:
    exchange = _LineExchange(call, read_body)
    await inference.serve(_DIALECTS[endpoint], exchange)
    return exchange.result
