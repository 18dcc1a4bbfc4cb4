"""The JSON routes that run a model, and /v1/media/inspect, which stops short of that."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from gateway.dialects import body as bodies
from gateway.dialects import spoken_chat
from gateway.dialects.base import Answer, Body, Dialect
from gateway.dialects.chat import CHAT
from gateway.dialects.writer import Writer
from gateway.errors import invalid
from gateway.fleet.routes import Route, Routes
from gateway.http import speech
from gateway.http.exchange import Exchange
from gateway.http.replies import pass_on
from gateway.pipeline import usage
from gateway.pipeline.request import Request
from gateway.pipeline.run import Pipeline
from gateway.tasks import inspection, overflow
from gateway.tasks.speaking.chat import SpokenChat

# Adds to a parsed body what it refers to, before its media is looked for.
Expand = Callable[[Route, Body], Awaitable[None]]


class Inference:
    def __init__(self, routes: Routes, pipeline: Pipeline, spoken: SpokenChat) -> None:
        self._routes, self._pipeline, self._spoken = routes, pipeline, spoken

    async def receive(
        self, dialect: Dialect, exchange: Exchange, expand: Expand | None = None
    ) -> tuple[Route, Request]:
        """The parse and resolve phases."""
        settings = self._pipeline.library.loader.settings
        raw = await exchange.body(bodies.max_bytes(settings.max_inline_bytes))
        body, strings = bodies.parse(raw)
        route = self._routes.resolve(body.get("model"), exchange.call.caller)
        exchange.call.model = route.model.name
        if expand:
            await expand(route, body)
        body, slots = dialect.read(body, strings, route.defaults, settings.max_parts)
        exchange.call.text_bytes += len(raw) - strings.media_bytes
        if dialect.has_modalities and (turns := spoken_chat.spoken_turns(body)):
            await self._spoken.restore_turns(exchange.call, turns)
        return route, Request(dialect, body, slots)

    async def serve(self, dialect: Dialect, exchange: Exchange) -> None:
        route, request = await self.receive(dialect, exchange)
        with exchange.cancel_on_disconnect():
            await self.answer(exchange, route, request)

    async def answer(
        self, exchange: Exchange, route: Route, request: Request, writer: Writer | None = None
    ) -> None:
        """Without a `writer`, the reply is in the request's own dialect."""
        if (request.slots or request.parts) and request.body.get("stream") is True:
            request.show_progress = partial(_show_progress, exchange, writer or Writer())
        spoken = None
        if not writer and request.dialect.asks_for_speech(request.body):
            spoken = self._spoken.prepare(exchange.call, route, request)
            request = spoken.request
        reply = await overflow.answer(self._pipeline, exchange.call, route, request)
        exchange.call.release_incoming()
        if exchange.status:  # the stream began early, so its headers lack what was found since
            for warning in exchange.call.warnings:
                await exchange.write((writer or Writer()).comment(f"warning {': '.join(warning)}"))
        if spoken:
            await speech.write_chat(exchange, self._spoken, spoken, reply, route.name)
        elif isinstance(reply, Answer):
            await _write_answer(exchange, request, reply, route.name, writer or Writer())
        else:
            writer = writer or reply.dialect.writer(route.name, exchange.call.id)
            await pass_on(exchange, reply, route.name, writer)

    async def inspect(self, exchange: Exchange) -> None:
        route, request = await self.receive(CHAT, exchange)
        thumbnails = inspection.read_thumbnails(request.body.pop("thumbnails", None))
        if not isinstance(request.body.get("messages"), list):
            raise invalid("Expected a list of messages.", "messages")
        with exchange.cancel_on_disconnect():
            found = await inspection.inspect(
                self._pipeline, exchange.call, route, request, thumbnails=thumbnails
            )
            await exchange.reply(msgspec.json.encode(found))


async def _write_answer(
    exchange: Exchange, request: Request, answer: Answer, model: str, writer: Writer
) -> None:
    whole = request.dialect.write_answer(answer, model, exchange.call.id)
    usage.complete(exchange.call, request.dialect, whole)
    if request.body.get("stream") is True:
        await exchange.begin_stream(writer.stream_type)
        stream = request.dialect.stream_answer(whole, request.body)
        await exchange.end(await writer.write(stream, streamed=True))
    else:
        await exchange.reply(await writer.write(msgspec.json.encode(whole), streamed=False))


async def _show_progress(exchange: Exchange, writer: Writer, stage: str, done: int, total: int) -> None:
    await exchange.begin_stream(writer.stream_type)
    await exchange.write(writer.comment(f"progress {stage} {done}/{total}"))
