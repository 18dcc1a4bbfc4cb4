"""Passes a worker's reply to the client. It stays bytes unless something in it must change."""

import re
import time
from collections.abc import Callable
from functools import lru_cache, partial

import msgspec

from gateway.dialects import events
from gateway.dialects.base import Body
from gateway.dialects.writer import Writer
from gateway.http.exchange import Exchange
from gateway.pipeline import usage
from gateway.pipeline.call import Call
from gateway.routing.relay import Reply
from gateway.telemetry import metrics

_USAGE = re.compile(rb'"usage": ?\{')


@lru_cache(1024)
def renamer(served: str, asked: str, *, last: bool) -> Callable[[bytes], bytes]:
    """Quotes inside JSON strings are escaped, so the model's own words cannot match."""
    before = b"(?s).*" if last else b""
    pattern = re.compile(before + b'("model": ?' + re.escape(msgspec.json.encode(served)) + b")")
    find = pattern.match if last else pattern.search
    field = b'"model":' + msgspec.json.encode(asked)

    def rename(event: bytes) -> bytes:
        found = find(event)
        return event[: found.start(1)] + field + event[found.end(1) :] if found else event

    return lambda chunk: events.END.join(map(rename, chunk.split(events.END)))


def _rewrite(reply: Reply, change: Callable[[Body], None], chunk: bytes) -> bytes:
    if reply.streamed:
        return events.rewrite(chunk, change)
    data = msgspec.json.decode(chunk)
    change(data)
    return msgspec.json.encode(data)


def _complete_usage(call: Call, reply: Reply, chunk: bytes) -> bytes:
    if not _USAGE.search(chunk):
        return chunk
    return _rewrite(reply, partial(usage.complete, call, reply.dialect), chunk)


def _edits(call: Call, reply: Reply, asked_model: str | None) -> list[Callable[[bytes], bytes]]:
    engine, dialect = reply.backend.engine, reply.dialect
    edits: list[Callable[[bytes], bytes]] = []
    if call.subcall_usage or (call.prompt_media and dialect.prompt_count_field):
        edits.append(partial(_complete_usage, call, reply))
    if call.media_tokens and dialect.echoes_media:
        edits.append(partial(_rewrite, reply, dialect.hide_media))
    if engine and asked_model and asked_model != engine.served_name:
        edits.append(renamer(engine.served_name, asked_model, last=dialect.names_model_last))
    return edits


async def pass_on(
    exchange: Exchange, reply: Reply, asked_model: str | None, writer: Writer | None = None
) -> None:
    call, chunk = exchange.call, reply.first
    edits = _edits(call, reply, asked_model)
    if not reply.streamed:
        if layout := reply.headers.get(b"metadata"):  # of embeddings that are sent as bytes
            call.headers["metadata"] = layout.decode("latin-1")
        for edit in edits:
            chunk = edit(chunk)
        await exchange.reply(
            await writer.write(chunk, streamed=False) if writer else chunk, reply.content_type
        )
        return

    last_at = time.perf_counter()
    metrics.child(metrics.FIRST_TOKEN, call.model).observe(last_at - call.started)
    observe_gap = metrics.child(metrics.BETWEEN_TOKENS, call.model).observe
    await exchange.begin_stream(writer.stream_type if writer else events.CONTENT_TYPE)
    while chunk:
        for edit in edits:
            chunk = edit(chunk)
        await exchange.write(await writer.write(chunk, streamed=True) if writer else chunk)
        if chunk := await reply.more():
            now = time.perf_counter()
            observe_gap(now - last_at)
            last_at = now
    reply.close()
    await exchange.end()
