"""`avgate worker`'s routes: a gateway's finished requests go to the right worker, unread."""

from dataclasses import dataclass, replace

from blake3 import blake3

from gateway.dialects.base import Dialect
from gateway.engines import node
from gateway.engines.vllm import Message, Placement
from gateway.errors import ApiError
from gateway.fleet.routes import Routes
from gateway.http.exchange import Exchange
from gateway.http.replies import pass_on
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request, Uuids
from gateway.pipeline.run import Pipeline
from gateway.routing.lease import Lease
from gateway.routing.pool import Pool

_MAX_BODY_BYTES = 1 << 30


@dataclass(kw_only=True)
class _Forwarded(Request):
    """A request that a gateway has written and placed already."""

    payload: memoryview
    content_type: str
    placed: Placement

    def placement(self, owner: str, pool: Pool) -> Placement:
        return self.placed

    def fingerprint(self, owner: str) -> bytes:
        return blake3(self.payload).digest(16)

    def write(self, call: Call, lease: Lease, uuids: Uuids) -> Message:
        return Message(self.dialect, self.payload, call.forwarded | {"Content-Type": self.content_type})


async def serve(routes: Routes, pipeline: Pipeline, dialect: Dialect, exchange: Exchange) -> None:
    name, placement = node.read_headers(exchange.headers)
    route = routes.find(name, exchange.call.caller).alone()
    payload = memoryview(await exchange.body(_MAX_BODY_BYTES))
    content_type = exchange.headers.get(b"content-type", b"").decode("latin-1")
    request = _Forwarded(dialect, {}, payload=payload, content_type=content_type, placed=placement)
    # It waits only for a model that starts on demand. The gateway may have somewhere else to go.
    pool = route.model.pool
    route = replace(route, patient=pool.can_answer() and not pool.any_available())

    try:
        with exchange.cancel_on_disconnect():
            reply = await pipeline.run(exchange.call, route, request, max_sends=1)
            exchange.call.release_incoming()
            await pass_on(exchange, reply, None)
    except ApiError as error:
        raise node.write_error(error) from None
