"""Finds a client's voice, and has it say one phrase at a time."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from functools import partial
from typing import NamedTuple

from gateway.config import schema
from gateway.dialects import pcm
from gateway.dialects.speech import OPENAI_VOICES, SPEECH
from gateway.errors import ApiError, BadReply, invalid, quote
from gateway.fleet.routes import Route, Routes
from gateway.pipeline import retry, usage
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request
from gateway.pipeline.run import Pipeline
from gateway.routing.relay import Reply
from gateway.tasks.speaking import languages
from gateway.tasks.speaking.ahead import read_ahead
from gateway.telemetry import metrics
from gateway.telemetry.usage import Usage
from gateway.tenants.access import Caller

log = logging.getLogger("avgate")

NO_VOICE = (
    "There is no voice that this key may use. Add `tts-1: {preset: piper}` to the config's `models`, "
    "and `tts-1` to the key's if it lists any."
)

_SLOWEST, _FASTEST = 0.25, 4.0  # as OpenAI's
_MAX_PHRASE_BYTES = 32 << 20  # ten minutes; only a server that has gone wrong sends more
_waking: set[asyncio.Task[None]] = set()


class Voice(NamedTuple):
    route: Route
    name: str
    speed: float = 1.0
    instructions: str | None = None  # on how to speak, for servers that take them


def voice_routes(routes: Routes, caller: Caller) -> list[Route]:
    """In the config's order. An alias that has fallbacks comes before the plain names."""
    found = [route for route in routes.visible(caller) if route.model.config.voices]
    order = list(dict.fromkeys(route.model for route in found))
    return sorted(found, key=lambda route: (order.index(route.model), route.fallback is None))


def voice_name(voice: object, param: str) -> str:
    """From a request's `voice`, which may be a name or OpenAI's {"id": name}."""
    name = voice.get("id", voice) if isinstance(voice, dict) else voice
    if not isinstance(name, str | None):
        raise invalid("Expected a voice's name.", param)
    return (name or "").strip()


def named(route: Route, name: str) -> schema.Voice | None:
    for voice in route.model.config.voices:
        if name.lower() in map(str.lower, (voice.name, *voice.aliases)):
            return voice
    return None


def find_voice(
    routes: Routes, caller: Caller, voice: object, *, speed: float = 1.0, param: str = "voice"
) -> Voice:
    """Among all the voices that the caller may use."""
    if not (usable := voice_routes(routes, caller)):
        raise invalid(NO_VOICE, "modalities", "unsupported_modality")
    return choose_voice(usable, voice, speed=speed, param=param)


def choose_voice(routes: Sequence[Route], voice: object, *, speed: float, param: str) -> Voice:
    if not _SLOWEST <= speed <= _FASTEST:
        raise invalid(f"Expected a number from {_SLOWEST} to {_FASTEST}.", "speed")
    name = voice_name(voice, param)
    route = next((route for route in routes if named(route, name)), None)
    if route is None and name and name.lower() not in OPENAI_VOICES:
        known = dict.fromkeys(each.name for route in routes for each in route.model.config.voices)
        message = f"There is no voice {quote(name)}. Choose from {', '.join(known)} and OpenAI's names."
        raise invalid(message, param, "voice_not_found")
    return Voice(route or routes[0], name, speed)


def wake(voice: Voice) -> None:
    """Has the voice start in the background, so that it is ready by the first phrase."""
    pool = voice.route.model.pool

    async def start() -> None:
        steps = pool.reach("", patient=True), _load_libraries(voice.route)
        for result in await asyncio.gather(*steps, return_exceptions=True):
            if isinstance(result, Exception) and not isinstance(result, ApiError):  # a phrase reports those
                log.error("The voice %s could not be made ready", voice.route.name, exc_info=result)

    if not pool.waiters:
        _waking.add(task := asyncio.create_task(start()))
        task.add_done_callback(_waking.discard)


async def _load_libraries(route: Route) -> None:
    """They take a second and some memory, which a gateway that never speaks is spared."""
    if not pcm.is_loaded():
        await asyncio.to_thread(pcm.load)
    if not languages.is_loaded() and any(voice.languages for voice in route.model.config.voices):
        await asyncio.to_thread(languages.load)


def _voice_for(route: Route, name: str, language: str | None) -> schema.Voice:
    """The voice that was asked for if it speaks the language, or else the model's first that does."""
    voices = route.model.config.voices
    for voice in (named(route, name) or voices[0], *voices):
        if language is None or language in voice.languages or not voice.languages:
            return voice
    spoken = ", ".join(dict.fromkeys(each for voice in voices for each in voice.languages))
    raise invalid(
        f"The text seems to be in the language {language!r}, and the voices of {route.model.name!r} speak "
        f"only {spoken}. Add a voice for that language to the model's `voices`.",
        code="unsupported_language",
    )


def count_sound(call: Call, sound: bytes) -> None:
    seconds = len(sound) / pcm.BYTES_PER_SECOND
    metrics.child(metrics.SPOKEN_SECONDS, call.model).inc(seconds)
    usage.count(call, call.model, Usage(spoken_s=seconds))


class Speaker:
    """Says one answer. It follows the answer's language, which a short phrase alone would not show."""

    def __init__(self, pipeline: Pipeline, call: Call, voice: Voice) -> None:
        self._pipeline, self._call, self._voice = pipeline, call, voice
        self._tracker = self._new_tracker()
        self._has_spoken = False

    def _new_tracker(self) -> languages.Tracker:
        route = self._voice.route
        voices = route.model.config.voices
        own = _voice_for(route, self._voice.name, None).languages
        return languages.Tracker(own, [language for voice in voices for language in voice.languages])

    async def expect(self, texts: Sequence[str]) -> None:
        """For a text that is known in advance. Raises now if some phrase of it could not be spoken."""
        await _load_libraries(self._voice.route)
        trial = self._new_tracker()
        for tracker in (trial, self._tracker):
            tracker.begin_with(" ".join(texts))
        for text in texts:
            for language, _ in trial.split(text):
                _voice_for(self._voice.route, self._voice.name, language)
            await asyncio.sleep(0)  # there may be a thousand phrases

    def speak(self, text: str) -> AsyncGenerator[bytes, None]:
        """Whole samples of PCM. Closing it frees the voice."""
        return read_ahead(self._speak(text))

    async def _speak(self, text: str) -> AsyncIterator[bytes]:
        if not text:
            return
        began = time.perf_counter()
        await _load_libraries(self._voice.route)
        for language, words in self._tracker.split(text):
            call = self._call.subcall()
            with call.held:
                reply = await retry.with_fallbacks(
                    self._voice.route, partial(self._ask, call, language, words)
                )
                metrics.child(metrics.SPOKEN_CHARACTERS, call.model).inc(len(words))
                async for sound in self._decode(reply):
                    if not self._has_spoken:
                        self._has_spoken = True
                        metrics.child(metrics.FIRST_SOUND, call.model).observe(time.perf_counter() - began)
                    count_sound(call, sound)
                    yield sound

    async def _ask(self, call: Call, language: str | None, words: str, route: Route) -> Reply:
        body = SPEECH.request(
            words, _voice_for(route, self._voice.name, language).name, self._voice.instructions
        )
        return await self._pipeline.run(call, route.alone(), Request(SPEECH, body))

    async def _decode(self, reply: Reply) -> AsyncIterator[bytes]:
        decoder, chunk, size = pcm.WavDecoder(self._voice.speed), reply.first, 0
        while chunk:
            size += len(chunk)
            if size > _MAX_PHRASE_BYTES:
                raise BadReply("speech that does not end")
            if sound := decoder.feed(chunk):
                yield sound
            chunk = await reply.more() if reply.streamed else b""
        if sound := decoder.finish():
            yield sound
