"""One live session: what each of the client's events does.

Events take effect in order. Models and decoders work in the background, so an interruption is not held up.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import Coroutine
from typing import Any, assert_never

import msgspec
import pybase64

from gateway.dialects.base import Body
from gateway.errors import ApiError
from gateway.tasks.live import protocol
from gateway.tasks.live.context import Context
from gateway.tasks.live.conversation import Conversation
from gateway.tasks.live.files import File, is_unusable
from gateway.tasks.live.items import Item, Recording, Sound
from gateway.tasks.live.microphone import Microphone, SpeechStarted
from gateway.tasks.live.pace import Pace
from gateway.tasks.live.prefill import Prefiller
from gateway.tasks.live.prompt import Prompt, Prompter
from gateway.tasks.live.responder import Responder
from gateway.tasks.live.response import voice_of
from gateway.tasks.live.senses import Senses, decode_sound
from gateway.tasks.live.settings import Settings
from gateway.tasks.live.sound import codec_of
from gateway.tasks.live.transcripts import Transcriber
from gateway.tasks.speaking.speaker import wake

_OPENAI_MODEL = re.compile(r"gpt-[\w.-]*(realtime|audio|transcribe)[\w.-]*")
_SLICE_S = 0.25  # of sound is searched for speech before other sessions get a turn
_MAX_LOADING_ITEMS = 8
# Old items are dropped early while nobody speaks, so that the engine has time to read the rest again.
_FULLNESS_WHEN_QUIET, _FULLNESS_DURING_SPEECH = 0.75, 0.9


def choose_model(context: Context, asked: object, otherwise: str | None) -> str:
    """Clients name one of OpenAI's models by default. Unless it is an alias here, `otherwise` is meant."""
    is_default = (
        isinstance(asked, str) and _OPENAI_MODEL.fullmatch(asked[:256]) and asked not in context.routes
    )
    return context.routes.resolve(otherwise if is_default or not asked else asked, context.caller).name


def first_settings(context: Context, model: str | None, *, only_transcribes: bool) -> Settings:
    settings = Settings(choose_model(context, model, None))
    if only_transcribes:
        return settings.updated({"type": "transcription"})
    try:
        voice_of(context, settings)
    except ApiError:
        return msgspec.structs.replace(settings, output_modalities=("text",))
    return settings


class Session:
    def __init__(self, context: Context, settings: Settings, microphone: Microphone, expires_at: int) -> None:
        self.id = protocol.new_id("sess")
        self._context, self._outbox, self._settings = context, context.outbox, settings
        self._expires_at = expires_at
        self._pace = Pace()
        self._senses = Senses(context, microphone)
        self._conversation = Conversation(context.outbox)
        self._transcriber = Transcriber(context)
        prompter = Prompter(context, self._conversation, self._transcriber)
        self.responder = Responder(context, self._conversation, prompter, self._senses.read_item)
        self._prefiller = Prefiller(context, prompter, self._prompt_to_prefill)
        self._loading: set[asyncio.Task[None]] = set()
        self._user_active_at = 0.0

    def open(self) -> None:
        self._outbox.put("session.created", session=self._describe())
        self._context.spawn(self._prefiller.run())
        self._wake_voice()

    def close(self) -> None:
        self._senses.turn.release()
        self._conversation.close()

    async def receive(self, message: str | bytes) -> None:
        """A bad event gets an `error` event, and changes nothing."""
        event_id = None
        try:
            await self._pace.take_message(len(message))
            await self._transcriber.wait_for_room()
            fields = protocol.read_json(message)
            event_id = protocol.event_id(fields)
            event = protocol.read_event(fields)
            if not isinstance(event, protocol.AppendSound):
                await self._pace.take_command()
            await self._handle(event, event_id)
        except Exception as error:
            self._outbox.put_error(self._context.explain(error), event_id)
            await self._pace.take_command()

    async def _handle(self, event: protocol.Event, event_id: str | None) -> None:
        match event:
            case protocol.AppendSound():
                await self._hear(decode_sound(event.audio, "audio"))
            case protocol.CommitSound():
                self._commit(self._senses.commit())
            case protocol.ClearSound():
                self._senses.clear(self._senses.microphone.codec)
                self._outbox.put("input_audio_buffer.cleared")
            case protocol.UpdateSession():
                self._update(event.session)
            case protocol.CreateItem():
                await self._create_item(event, event_id)
            case protocol.RetrieveItem():
                await self._retrieve(event.item_id)
            case protocol.DeleteItem():
                self._conversation.delete(event.item_id)
                self._prefiller.note_change()
            case protocol.TruncateItem():
                if self.responder.current and self.responder.current.is_speaking(event.item_id):
                    self.responder.interrupt("client_cancelled")
                self._conversation.truncate(event.item_id, event.audio_end_ms)
                self._prefiller.note_change()
            case protocol.CreateResponse():
                settings = self._settings.for_response(event.response or {})
                if settings.speaks:
                    voice_of(self._context, settings)
                self.responder.create(settings, event.response or {})
            case protocol.CancelResponse():
                self.responder.cancel(event.response_id)
            case protocol.ClearOutput():
                response_id = self.responder.interrupt("client_cancelled")
                self._outbox.put("output_audio_buffer.cleared", response_id=response_id or "")
            case _:
                assert_never(event)

    def _update(self, changes: Body) -> None:
        model = choose_model(self._context, changes.get("model"), self._settings.model)
        settings = self._settings.updated(changes | {"model": model})
        if settings.speaks:
            wake(voice_of(self._context, settings))
        self._settings = settings
        self._conversation.reports_drops = settings.truncation == "disabled"
        if (codec := codec_of(settings.audio.input.format)) is not self._senses.microphone.codec:
            self._senses.clear(codec)
        self._outbox.put("session.updated", session=self._describe())
        self._prefiller.note_change()

    def _describe(self) -> Body:
        described: Body = msgspec.to_builtins(self._settings)
        described["audio"]["output"]["voice"] = self._settings.audio.output.voice_name
        return {"id": self.id, "object": "realtime.session", "expires_at": self._expires_at} | described

    async def _hear(self, data: bytes) -> None:
        bytes_per_s = self._senses.microphone.codec.bytes_per_s
        step = int(bytes_per_s * _SLICE_S)
        for at in range(0, len(data), step):
            piece = data[at : at + step]
            await self._pace.take_sound(len(piece) / bytes_per_s)
            self._senses.microphone.expects_interruption = self.responder.may_be_heard
            for found in self._senses.hear(piece, self._settings.turn_rules):
                if isinstance(found, Sound):
                    self._with_files([found.file], self._prepare_sound(found.file))
                elif isinstance(found, SpeechStarted):
                    self._begin_turn(found.at_ms)
                else:
                    self._end_turn(found.at_ms)
        self._check_for_silence()

    def _begin_turn(self, at_ms: int) -> None:
        self._outbox.put(
            "input_audio_buffer.speech_started", audio_start_ms=at_ms, item_id=self._senses.turn.id
        )
        rules = self._settings.turn_rules
        if rules and rules.interrupt_response:
            self.responder.interrupt("turn_detected")
        self._wake_voice()
        self._note_change(is_urgent=True)

    def _wake_voice(self) -> None:
        if self._settings.speaks:
            with contextlib.suppress(ApiError):  # the response will report it
                wake(voice_of(self._context, self._settings))

    def _end_turn(self, at_ms: int) -> None:
        self._outbox.put(
            "input_audio_buffer.speech_stopped", audio_end_ms=at_ms, item_id=self._senses.turn.id
        )
        self._commit(self._senses.take_turn())
        self._answer_turn()

    def _check_for_silence(self) -> None:
        """With `idle_timeout_ms`, a user who does not reply gets an empty turn, which the model answers."""
        rules, microphone = self._settings.turn_rules, self._senses.microphone
        since = self.responder.silent_since
        if not (rules and rules.idle_timeout_ms and since) or microphone.is_speaking:
            return
        if time.monotonic() - max(since, self._user_active_at) >= rules.idle_timeout_ms / 1000:
            turn, end_ms = self._senses.take_turn(), round(microphone.position_s * 1000)
            span = {"audio_start_ms": max(0, end_ms - rules.idle_timeout_ms), "audio_end_ms": end_ms}
            self._outbox.put("input_audio_buffer.timeout_triggered", item_id=turn.id, **span)
            self._commit(turn)
            self._answer_turn()

    def _answer_turn(self) -> None:
        rules = self._settings.turn_rules
        if rules and rules.create_response and self._settings.type == "realtime":
            self.responder.answer_turn(self._settings)

    def _commit(self, turn: Item) -> None:
        self._user_active_at = time.monotonic()
        self._conversation.add(turn)
        previous_id = self._conversation.id_before(turn)
        self._outbox.put("input_audio_buffer.committed", item_id=turn.id, previous_item_id=previous_id)
        self._conversation.announce("added", turn)
        self._conversation.announce("done", turn)
        self._report_transcripts(turn)

    def _report_transcripts(self, item: Item) -> None:
        if self._settings.audio.input.transcription or self._settings.type == "transcription":
            for recording in item.recordings:
                self._transcriber.report(item, recording, self._settings)

    async def _create_item(self, event: protocol.CreateItem, event_id: str | None) -> None:
        if len(self._loading) >= _MAX_LOADING_ITEMS:  # the client sends files faster than they can be read
            await asyncio.wait(self._loading, return_when=asyncio.FIRST_COMPLETED)
        place = self._conversation.place_after(event.previous_item_id)
        item = self._senses.read_item(event.item)
        item.event_id = event_id
        try:
            self._conversation.check_new(item)
        except ApiError:
            item.release()
            raise
        self._conversation.add(item, place)
        self._conversation.announce("added", item)
        if item.files:
            task = self._with_files(item.files, self._load(item))
            self._loading.add(task)
            task.add_done_callback(self._loading.discard)
        else:
            self._conversation.announce("done", item)
            self._note_change()

    def _with_files(self, files: list[File], work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs work in the background, and keeps the files until it ends."""
        held = contextlib.ExitStack()
        for file in files:
            file.hold(held)
        task = self._context.spawn(work)
        task.add_done_callback(lambda _: held.close())
        return task

    async def _load(self, item: Item) -> None:
        try:
            for file in item.files:
                await file.probe()
                await self._prepare_early(file)
        except ApiError as error:
            self._conversation.reject(item, error)
            return
        if item in self._conversation.items:
            self._conversation.announce("done", item)
            self._report_transcripts(item)
            self._note_change()

    async def _prepare_sound(self, file: File) -> None:
        with contextlib.suppress(ApiError):  # the response will report it
            if await self._prepare_early(file):
                self._note_change(is_urgent=True)

    async def _prepare_early(self, file: File) -> bool:
        """Returns whether it was done. While the model is down, this is left to the next request."""
        route = self._context.route(self._settings.model)
        backend = route.model.pool.any_available()
        if not backend or self._settings.type == "transcription":
            return False
        try:
            if file.kind == "audio" and not (await route.model.profile(backend)).hearing:
                return False
            await file.prepare(route)
        except ApiError as error:
            if is_unusable(error):
                raise
            return False
        return True

    def _note_change(self, *, is_urgent: bool = False) -> None:
        self._prefiller.note_change()
        if is_urgent or self._senses.microphone.is_speaking:
            self._prefiller.hurry()

    def _prompt_to_prefill(self) -> Prompt | None:
        turn, is_speaking = self._senses.turn, self._senses.microphone.is_speaking
        if self.responder.current or self._settings.type == "transcription":
            return None
        items = [*self._conversation.items, *([turn.snapshot()] if turn.files else [])]
        if not (items or self._settings.instructions or self._settings.tools):
            return None
        fullness = _FULLNESS_DURING_SPEECH if is_speaking or turn.files else _FULLNESS_WHEN_QUIET
        return Prompt(self._settings, items, is_prefill=True, fullness=fullness)

    async def _retrieve(self, item_id: str) -> None:
        item = self._conversation.get(item_id, "item_id", "item_retrieve_invalid_item_id")
        described = item.describe()
        with contextlib.ExitStack() as held:
            item.hold(held)
            for number, content in enumerate(item.content):
                if isinstance(content, Recording):
                    described["content"][number]["audio"] = pybase64.b64encode_as_string(await content.read())
        self._outbox.put("conversation.item.retrieved", item=described)
        await self._pace.take_message(len(item.text) + sum(file.size for file in item.files))
