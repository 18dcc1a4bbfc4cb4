"""/v1/audio/speech, and the reply to a chat request that asks for speech."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Literal

import msgspec
import pybase64
from msgspec import Struct

from gateway.dialects import body as bodies
from gateway.dialects import events, pcm, spoken_chat
from gateway.dialects.base import Answer, Body
from gateway.dialects.chat import CHAT
from gateway.dialects.chat_stream import Usage
from gateway.dialects.speech import MAX_INPUT_CHARS, SPEECH
from gateway.errors import ApiError, invalid, quote
from gateway.fleet.routes import Route, Routes
from gateway.http.exchange import Exchange
from gateway.pipeline import usage
from gateway.pipeline.run import Pipeline
from gateway.routing.relay import Reply
from gateway.storage import transcripts
from gateway.tasks.speaking import speaker
from gateway.tasks.speaking.chat import SpokenChat, SpokenRequest
from gateway.tasks.speaking.phrases import Phrases
from gateway.tasks.speaking.speaker import Speaker
from gateway.telemetry import metrics
from gateway.tenants.access import Caller

_MAX_BODY_BYTES = 1 << 20
_NO_TOKENS = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


class _Fields(Struct):
    input: str
    voice: object = None
    instructions: str | None = None
    response_format: str = "mp3"
    speed: float = 1
    stream_format: Literal["audio", "sse"] = "audio"


def _read(body: Body) -> _Fields:
    try:
        fields = msgspec.convert(body, _Fields, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        raise invalid(f"{problem[:200]}.", place.rstrip("`") or "input") from None
    if not fields.input.strip():
        raise invalid("There is no text to speak.", "input")
    for name, text in (("input", fields.input), ("instructions", fields.instructions or "")):
        if len(text) > MAX_INPUT_CHARS:
            raise invalid(f"The limit is {MAX_INPUT_CHARS} characters. Send the text in parts.", name)
    if fields.response_format not in pcm.FORMATS:
        message = f"{quote(fields.response_format)} is not one of {', '.join(pcm.FORMATS)}."
        raise invalid(message, "response_format")
    return fields


class Speech:
    def __init__(self, routes: Routes, pipeline: Pipeline) -> None:
        self._routes, self._pipeline = routes, pipeline

    def _resolve(self, name: object, caller: Caller) -> Route:
        usable = speaker.voice_routes(self._routes, caller)
        if not usable:
            raise ApiError(404, speaker.NO_VOICE, code="model_not_found", param="model")
        route = usable[0] if name is None else self._routes.find(name, caller)
        if not route.model.config.voices:
            names = ", ".join(each.name for each in usable)
            message = f"The model {route.name!r} is not a voice. Choose from: {names}."
            raise invalid(message, "model", "unsupported_endpoint")
        return route

    async def serve(self, exchange: Exchange) -> None:
        call = exchange.call
        body, strings = bodies.parse(await exchange.body(_MAX_BODY_BYTES))
        route = self._resolve(body.get("model"), call.caller)
        call.model = route.model.name
        stated = {name: value for name, value in strings.restore(body).items() if value is not None}
        fields = _read(route.defaults | stated)
        voice = speaker.choose_voice([route], fields.voice, speed=fields.speed, param="voice")
        reader = Speaker(self._pipeline, call, voice._replace(instructions=fields.instructions))
        cutter = Phrases(is_whole=True)
        texts = [phrase.spoken for phrase in (*cutter.feed(fields.input), *cutter.finish()) if phrase.spoken]

        with exchange.cancel_on_disconnect():
            await reader.expect(texts)
            name, as_events = fields.response_format, fields.stream_format == "sse"
            # These headers state the length. Many programs cannot read a FLAC file whose header does not.
            is_whole = not as_events and (name == "flac" or (name == "wav" and len(texts) <= 1))
            async with aclosing(_encoded(reader, texts, name, is_streamed=not is_whole)) as file:
                if is_whole:
                    await exchange.reply(b"".join([data async for data in file]), pcm.FORMATS[name].mime)
                elif as_events:
                    await _send_events(exchange, file)
                else:
                    async for data in file:
                        await exchange.begin_stream(pcm.FORMATS[name].mime)
                        await exchange.write(data)
                    await exchange.end()


async def _encoded(
    reader: Speaker, texts: Sequence[str], name: str, *, is_streamed: bool
) -> AsyncGenerator[bytes, None]:
    encoder = await pcm.Encoder.open(name, is_streamed=is_streamed)
    for text in texts:
        async with aclosing(reader.speak(text)) as sound:
            async for samples in sound:
                if data := await encoder.feed(samples):
                    yield data
    yield await encoder.finish()


async def _send_events(exchange: Exchange, file: AsyncGenerator[bytes, None]) -> None:
    try:
        async for data in file:
            await exchange.begin_stream()
            if data:
                audio = pybase64.b64encode_as_string(data)
                await exchange.write(events.frame({"type": "speech.audio.delta", "audio": audio}))
    except ApiError as error:
        if exchange.status:  # events have a place for an error, unlike a sound file
            await exchange.end(SPEECH.error_events(error))
        raise
    await exchange.end(events.frame({"type": "speech.audio.done", "usage": _NO_TOKENS}) + events.DONE)


async def write_chat(
    exchange: Exchange, chat: SpokenChat, spoken: SpokenRequest, reply: Reply | Answer, model: str
) -> None:
    call = exchange.call
    writer = spoken_chat.Writer(call.id, model, spoken.audio_id, transcripts.expires_at(spoken.audio_id))
    async with aclosing(chat.answer(call, spoken, reply)) as answer:
        if not spoken.options.is_streamed:
            whole = writer.whole([event async for event in answer])
            usage.complete(call, CHAT, whole)
            await exchange.reply(msgspec.json.encode(whole))
            return
        metrics.child(metrics.FIRST_TOKEN, call.model).observe(time.perf_counter() - call.started)
        async for event in answer:
            if spoken.options.streams_usage or not isinstance(event, Usage):
                await exchange.begin_stream()
                for chunk in writer.chunks(event):
                    usage.complete(call, CHAT, chunk)
                    await exchange.write(events.frame(chunk))
    await exchange.end(events.DONE)
