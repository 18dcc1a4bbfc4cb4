"""A chat answer in speech: in the model's own voice if its engine has one, and otherwise read by a voice."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, replace

from gateway.dialects import pcm, spoken_chat
from gateway.dialects.base import Answer, Body
from gateway.dialects.body import MAX_TEXT_BYTES
from gateway.dialects.chat_stream import Finish, Text, Usage
from gateway.dialects.spoken_chat import Sound, SpeechOptions, SpokenEvent
from gateway.errors import BadReply, invalid, quote, too_large
from gateway.fleet.routes import Route, Routes
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request
from gateway.pipeline.run import Pipeline
from gateway.routing.relay import Reply
from gateway.storage import transcripts
from gateway.storage.transcripts import Transcripts
from gateway.tasks.speaking import speaker
from gateway.tasks.speaking.aloud import read_aloud
from gateway.tasks.speaking.phrases import Phrase
from gateway.tasks.speaking.speaker import Speaker, Voice

log = logging.getLogger("avgate")

_SWEEP_S = 300


@dataclass(frozen=True)
class SpokenRequest:
    request: Request  # as the model gets it
    options: SpeechOptions
    voice: Voice | None  # None if the model speaks by itself
    audio_id: str


class SpokenChat:
    def __init__(self, routes: Routes, pipeline: Pipeline, store: Transcripts) -> None:
        self._routes, self._pipeline, self._store = routes, pipeline, store

    async def restore_turns(self, call: Call, turns: list[tuple[int, Body]]) -> None:
        """Gives each earlier spoken answer its words as `content`, which is all that a model can read."""
        for number, turn in turns:
            audio, param = turn.pop("audio"), f"messages[{number}].audio"
            if not audio or turn.get("content"):
                continue
            if not isinstance(audio, dict):
                raise invalid("Expected an object with the `id` of an earlier answer's audio.", param)
            text = audio.get("transcript")
            if not text or not isinstance(text, str):
                text = await asyncio.to_thread(self._store.find, call.caller.owner, str(audio.get("id")))
                call.text_bytes += len(text or "")
                if call.text_bytes > MAX_TEXT_BYTES:  # a short request may name a long answer many times
                    raise too_large(f"With its earlier answers, the text is over {MAX_TEXT_BYTES >> 20} MiB.")
            if text is None:
                message = (
                    f"The audio {quote(audio.get('id'))} is not known, or has expired. "
                    "Send its transcript as the message's `content`."
                )
                raise invalid(message, param, "audio_not_found")
            turn["content"] = text

    def prepare(self, call: Call, route: Route, request: Request) -> SpokenRequest:
        """For a request that asks for speech."""
        options = spoken_chat.read_options(request.body)
        name, voice = speaker.voice_name(options.voice, "audio.voice"), None
        if not self._uses_own_voice(call, route, name):
            voice = speaker.find_voice(self._routes, call.caller, name, param="audio.voice")
            speaker.wake(voice)
        body = spoken_chat.for_model(request.body, None if voice else name)
        return SpokenRequest(replace(request, body=body), options, voice, transcripts.new_id())

    def _uses_own_voice(self, call: Call, route: Route, name: str) -> bool:
        engines = [backend.engine for backend in route.model.pool.backends if backend.engine]
        usable = speaker.voice_routes(self._routes, call.caller)
        if not engines:  # servers that have yet to answer may turn out to speak
            return bool(route.model.config.urls) and not usable
        is_named = any(name == voice.name for each in usable for voice in each.model.config.voices)
        return all(engine.speaks for engine in engines) and not is_named

    async def answer(
        self, call: Call, spoken: SpokenRequest, reply: Reply | Answer
    ) -> AsyncGenerator[SpokenEvent, None]:
        """The sound is in the client's format. It is complete, and its words are stored, before `Finish`."""
        encoder, words = None, list[str]()
        async with aclosing(self._with_sound(call, spoken, reply)) as events:
            async for event in events:
                if isinstance(event, Text):
                    words.append(event.text)
                if not encoder and isinstance(event, Text | Sound):
                    name, is_streamed = spoken.options.format, spoken.options.is_streamed
                    encoder = await pcm.Encoder.open(name, is_streamed=is_streamed)
                if encoder and isinstance(event, Sound):
                    if data := await encoder.feed(event.data):
                        yield Sound(data)
                    continue
                if encoder and isinstance(event, Finish):
                    if data := await encoder.finish():
                        yield Sound(data)
                    await self._keep(call, spoken.audio_id, "".join(words))
                yield event

    async def _with_sound(
        self, call: Call, spoken: SpokenRequest, reply: Reply | Answer
    ) -> AsyncGenerator[SpokenEvent, None]:
        events = _events(reply, spoken.request.body)
        if not spoken.voice and not isinstance(reply, Answer):
            async for event in events:
                if isinstance(event, Sound):
                    speaker.count_sound(call, event.data)
                yield event
            return
        # A model's own voice cannot say an answer that avgate has joined from several.
        voice = spoken.voice or speaker.find_voice(self._routes, call.caller, None)
        async with aclosing(
            read_aloud(Speaker(self._pipeline, call, voice), _with_text_apart(events))
        ) as items:
            async for item in items:
                if isinstance(item, Phrase):
                    yield Text(item.written)
                else:
                    yield Sound(item) if isinstance(item, bytes) else item

    async def _keep(self, call: Call, audio_id: str, text: str) -> None:
        try:
            await asyncio.to_thread(self._store.add, call.caller.owner, audio_id, text)
        except OSError as error:  # the answer itself is still good
            log.warning("Could not keep a spoken answer's words for later turns: %s", error)

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.to_thread(self._store.sweep)
            await asyncio.sleep(_SWEEP_S)


async def _events(reply: Reply | Answer, body: Body) -> AsyncIterator[SpokenEvent]:
    if isinstance(reply, Answer):
        yield Text(reply.text)
        yield Finish("length" if reply.is_cut else "stop")
        yield Usage(reply.prompt_tokens, reply.output_tokens)
        return
    if not reply.streamed:
        raise BadReply("a whole reply where a stream was asked for")
    reader, chunk = spoken_chat.Reader(body), reply.first
    while chunk:
        for event in reader.feed(chunk):
            yield event
        chunk = await reply.more()
    reply.close()  # the model's slot is free while the voice catches up
    for event in reader.finish():
        yield event


async def _with_text_apart(events: AsyncIterator[SpokenEvent]) -> AsyncIterator[str | SpokenEvent]:
    """Blank text before the first word is dropped, so that an answer that only calls a tool has no audio."""
    has_words = False
    async for event in events:
        if not isinstance(event, Text):
            yield event
        elif has_words or event.text.strip():
            has_words = True
            yield event.text
