"""The words of a user's turn, for the client and for a model that cannot hear."""

import asyncio
import contextlib
from functools import partial

from gateway.fleet.routes import Route
from gateway.pipeline.call import Call
from gateway.tasks import transcription
from gateway.tasks.live.context import Context
from gateway.tasks.live.files import File, has_failed
from gateway.tasks.live.items import Item, Recording
from gateway.tasks.live.outbox import describe_error
from gateway.tasks.live.settings import Settings, Transcription
from gateway.tasks.speech.text import spaced
from gateway.tasks.speech.transcript import Task

_EVENT = "conversation.item.input_audio_transcription"
_MAX_WAITING = 8


class Transcriber:
    """A session transcribes one turn at a time."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[str]] = set()

    async def words(self, recording: Recording, settings: Settings) -> str:
        """They are found once. The caller holds the recording's files."""
        if recording.transcript is not None:
            return recording.transcript
        return await asyncio.shield(self._start(recording, settings))

    def report(self, item: Item, recording: Recording, settings: Settings) -> None:
        """Tells the client the words, when they are known."""
        put = partial(self._context.outbox.put, item_id=item.id, content_index=item.content.index(recording))

        def on_end(task: asyncio.Task[str]) -> None:
            if task.cancelled():
                return
            if isinstance(error := task.exception(), Exception):
                put(f"{_EVENT}.failed", error=describe_error(self._context.explain(error)))
                return
            if task.result():
                put(f"{_EVENT}.delta", delta=task.result())
            usage = {"type": "duration", "seconds": round(recording.length_s, 2)}
            put(f"{_EVENT}.completed", transcript=task.result(), usage=usage)

        self._start(recording, settings).add_done_callback(on_end)

    async def wait_for_room(self) -> None:
        """For a client that commits turns faster than they can be transcribed."""
        if len(self._tasks) >= _MAX_WAITING:
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)

    def _start(self, recording: Recording, settings: Settings) -> asyncio.Task[str]:
        if recording.transcribing is None or has_failed(recording.transcribing):
            call = self._context.new_call()
            for sound in recording.sounds:
                sound.file.hold(call.held)
            task = recording.transcribing = self._context.spawn(self._transcribe(call, recording, settings))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: call.held.close())  # it may be cancelled before its turn
        return recording.transcribing

    async def _transcribe(self, call: Call, recording: Recording, settings: Settings) -> str:
        if not recording.sounds:
            return ""
        asked = settings.audio.input.transcription or Transcription()
        language = (asked.language or "").lower().replace("_", "-").partition("-")[0]
        task = Task(language=language or None, prompt=asked.prompt or None)
        async with self._turn:
            with self._context.recorded(call, "realtime_transcript"):
                route = self._route(asked.model, settings.model)
                whole = File.of_sound(self._context, await recording.read(), recording.codec)
                call.held.callback(whole.release)
                pieces = transcription.transcribe(
                    self._context.pipeline, call, route, await whole.probe(), task
                )
                async with contextlib.aclosing(pieces):
                    texts = [spaced(segment.text) async for piece in pieces for segment in piece]
        recording.transcript = "".join(texts).lstrip()
        return recording.transcript

    def _route(self, asked: str | None, session_model: str) -> Route:
        """Clients name one of OpenAI's transcribers by default. The session's model then does the work."""
        context = self._context
        is_served = any(route.name == asked for route in context.routes.visible(context.caller))
        return context.routes.for_speech(context.route(asked if asked and is_served else session_model))
