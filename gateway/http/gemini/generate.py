"""generateContent, streamGenerateContent and countTokens."""

import msgspec

from gateway.dialects import body as bodies
from gateway.dialects.chat import CHAT
from gateway.dialects.gemini.errors import GEMINI, GEMINI_STREAM, asks_for_events
from gateway.dialects.gemini.reply import ArrayWriter, ResponseWriter
from gateway.dialects.gemini.request import Translated, read
from gateway.errors import ApiError
from gateway.fleet.routes import Route, Routes
from gateway.http.exchange import Exchange
from gateway.http.front import PlainRoute
from gateway.http.inference import Inference
from gateway.pipeline import retry
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request
from gateway.pipeline.run import Pipeline, reach
from gateway.tasks import token_count

_MODEL_PATH = "/v1beta/models/{model:path}"


class Generate:
    def __init__(self, routes: Routes, pipeline: Pipeline, inference: Inference) -> None:
        self._routes, self._pipeline, self._inference = routes, pipeline, inference

    def plain_routes(self) -> dict[str, PlainRoute]:
        return {
            f"{_MODEL_PATH}:generateContent": PlainRoute("gemini", self._generate, GEMINI),
            f"{_MODEL_PATH}:streamGenerateContent": PlainRoute("gemini", self._stream, GEMINI_STREAM),
            f"{_MODEL_PATH}:countTokens": PlainRoute("gemini_count_tokens", self._count_tokens, GEMINI),
        }

    async def _receive(self, exchange: Exchange) -> tuple[Route, Translated]:
        """The parse and resolve phases."""
        call, settings = exchange.call, self._pipeline.library.loader.settings
        raw = await exchange.body(bodies.max_bytes(settings.max_inline_bytes))
        body, strings = bodies.parse(raw)
        route = self._routes.resolve(exchange.scope["path_params"]["model"], call.caller)
        call.model = route.model.name
        translated = read(body, strings, route.defaults, settings.max_parts)
        call.text_bytes = len(raw) - strings.media_bytes
        return route, translated

    async def _generate(self, exchange: Exchange) -> None:
        route, translated = await self._receive(exchange)
        translated.body["stream"] = False
        writer = ResponseWriter(route.name, exchange.call.id, shows_thoughts=translated.thinking.is_shown)
        await self._answer(exchange, route, translated, writer)

    async def _stream(self, exchange: Exchange) -> None:
        route, translated = await self._receive(exchange)
        translated.body.update(stream=True, stream_options={"include_usage": True})
        kind = ResponseWriter if asks_for_events(exchange.scope["query_string"]) else ArrayWriter
        writer = kind(route.name, exchange.call.id, shows_thoughts=translated.thinking.is_shown)
        try:
            await self._answer(exchange, route, translated, writer)
        except ApiError as error:
            if exchange.status:  # only the writer knows how much of its array it has written
                await exchange.end(writer.error(error))
            raise

    async def _answer(
        self, exchange: Exchange, route: Route, translated: Translated, writer: ResponseWriter
    ) -> None:
        with exchange.cancel_on_disconnect():
            request = await _as_request(exchange.call, route, translated)
            await self._inference.answer(exchange, route, request, writer)

    async def _count_tokens(self, exchange: Exchange) -> None:
        route, translated = await self._receive(exchange)

        with exchange.cancel_on_disconnect():
            request = await _as_request(exchange.call, route, translated)
            tokens, _ = await token_count.count_chat(self._pipeline, exchange.call, route, request)
            await exchange.reply(msgspec.json.encode({"totalTokens": tokens}))


async def _as_request(call: Call, route: Route, translated: Translated) -> Request:
    """Adds the fields for thinking that this model and its server take."""
    body, thinking = translated.body, translated.thinking

    async def add_thinking(route: Route) -> None:
        has_switch = (await route.model.profile(await reach(call, route))).thinks
        if has_switch:
            thinking.add_switch(body)
        if thinking.max_tokens and _all_parse_reasoning(route):
            body["thinking_token_budget"] = thinking.max_tokens
        elif thinking.max_tokens and has_switch:
            call.warn(
                "thinkingBudget", ["it is not enforced, because this server is not known to parse thinking"]
            )

    if thinking.is_on is not None:
        await retry.with_fallbacks(route, add_thinking)
    return Request(CHAT, body, translated.slots)


def _all_parse_reasoning(route: Route) -> bool:
    """Any other replica or fallback would refuse a request that has a thinking budget."""
    backends = (backend for model in route.models() for backend in model.pool.backends)
    return all(backend.engine.parses_reasoning for backend in backends if backend.engine)
