"""One response: the model's answer as text or speech, its tool calls, and its interruption."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable
from typing import Literal

import pybase64

from gateway.dialects import chat_stream
from gateway.dialects.base import Body
from gateway.dialects.pcm import BYTES_PER_SECOND
from gateway.errors import ApiError
from gateway.routing.relay import Reply
from gateway.tasks.live.context import Context
from gateway.tasks.live.conversation import Conversation
from gateway.tasks.live.items import Item, Text
from gateway.tasks.live.outbox import SOUND_EVENT, describe_error
from gateway.tasks.live.playback import Playback
from gateway.tasks.live.prompt import Prompt, Prompter
from gateway.tasks.live.protocol import new_id
from gateway.tasks.live.settings import Settings
from gateway.tasks.live.sound import Encoder, codec_of
from gateway.tasks.speaking.aloud import read_aloud
from gateway.tasks.speaking.speaker import Speaker, Voice, find_voice
from gateway.telemetry import live_metrics, metrics

_DELTA_BYTES = BYTES_PER_SECOND // 5
_MAX_UNSENT_BYTES = 256 << 10  # with more waiting for the client, the next phrase is not spoken yet

Status = Literal["in_progress", "completed", "incomplete", "cancelled", "failed"]
Interruption = Literal["turn_detected", "client_cancelled"]


def voice_of(context: Context, settings: Settings) -> Voice:
    output = settings.audio.output
    return find_voice(
        context.routes, context.caller, output.voice_name, speed=output.speed, param="audio.output.voice"
    )


class Response:
    """It ends exactly once, and at once when it is cancelled. The engine and the voice are then stopped."""

    def __init__(
        self,
        context: Context,
        prompter: Prompter,
        prompt: Prompt,
        conversation: Conversation | None,
        metadata: dict[str, str] | None,
    ) -> None:
        """Without a `conversation` it is out of band, which means that its output joins none."""
        self.id = new_id("resp")
        self.status: Status = "in_progress"
        self.conversation = conversation
        self.playback = Playback()
        self._context, self._outbox, self._prompter, self._prompt = context, context.outbox, prompter, prompt
        self._settings, self._metadata = prompt.settings, metadata
        self._call = context.new_call()
        self._output: list[Item] = []
        self._message: Item | None = None
        self._deltas: list[str] = []  # of the message, as far as they were sent
        self._tool_calls: list[chat_stream.ToolCall] = []
        self._usage = chat_stream.Usage(0, 0)
        self._is_cut_short = self._has_output = False

    def start(self, on_end: Callable[["Response"], None]) -> None:
        self._on_end = on_end
        for item in self._prompt.items:
            item.hold(self._call.held)
        self._outbox.put("response.created", response=self._describe(None))
        self._task = self._context.spawn(self._run())
        self._task.add_done_callback(lambda _: self._call.held.close())  # it may be cancelled before it runs

    def cancel(self, reason: Interruption) -> None:
        """Of a spoken answer, the conversation keeps what a client has had the time to play."""
        self._task.cancel()
        self._outbox.discard_sound(self.id)
        message, conversation = self._message, self.conversation
        self._close_message("incomplete")
        if message and message.playback and conversation and message in conversation.items:
            conversation.truncate(message.id, round(self.playback.played_s(time.monotonic()) * 1000))
        self._end("cancelled", {"reason": reason})

    def is_speaking(self, item_id: str) -> bool:
        return bool(self._message and self._message.id == item_id and self._message.playback)

    async def _run(self) -> None:
        try:
            with self._context.recorded(self._call, "realtime"):
                await self._answer()
        except ApiError as error:
            self._close_message("incomplete")
            self._end("failed", {"error": describe_error(error)})
            return
        self._close_message("incomplete" if self._is_cut_short else "completed")
        if self._is_cut_short:  # a tool call may then be half written, and must not be run
            self._end("incomplete", {"reason": "max_output_tokens"})
            return
        for tool_call in self._tool_calls:
            self._add_tool_call(tool_call)
        self._end("completed", None)

    async def _answer(self) -> None:
        self._context.caller.count_request()
        voice = voice_of(self._context, self._settings) if self._settings.speaks else None
        reply = await self._prompter.send(self._call, self._prompt)
        metrics.child(metrics.FIRST_TOKEN, self._call.model).observe(time.perf_counter() - self._call.started)
        async with contextlib.aclosing(self._read(reply)) as texts:
            if voice:
                await self._speak(voice, texts)
                return
            async for text in texts:
                self._add_text(text)
                self._note_output()

    async def _read(self, reply: Reply) -> AsyncGenerator[str, None]:
        """The answer's text. The engine is free when it ends, whatever the voice and the client do."""
        has_begun = False
        async for event in chat_stream.read(reply):
            if isinstance(event, chat_stream.Text):
                if text := event.text if has_begun else event.text.lstrip():
                    has_begun = True
                    yield text
            elif isinstance(event, chat_stream.ToolCall):
                self._tool_calls.append(event)
            elif isinstance(event, chat_stream.Finish):
                self._is_cut_short = event.reason == "length"
            elif isinstance(event, chat_stream.Usage):
                self._usage = event
                self._prompter.calibrate(self._call, self._prompt, event.prompt_tokens)
        reply.close()

    async def _speak(self, voice: Voice, texts: AsyncGenerator[str, None]) -> None:
        encoder = Encoder(codec_of(self._settings.audio.output.format))
        speaker = Speaker(self._context.pipeline, self._call, voice)
        async with contextlib.aclosing(read_aloud(speaker, texts)) as speech:
            async for piece in speech:
                if isinstance(piece, bytes):
                    for at in range(0, len(piece), _DELTA_BYTES):
                        self._add_sound(piece[at : at + _DELTA_BYTES], encoder)
                    await asyncio.sleep(0)  # the client gets this before any more is made
                else:
                    await self._outbox.wait_until_within(_MAX_UNSENT_BYTES)
                    self.playback.add_phrase(piece.written)
                    self._add_text(piece.written)

    def _add_text(self, text: str) -> None:
        if not self._message:
            playback = self.playback if self._settings.speaks else None
            self._message = Item(new_id("item"), status="in_progress", role="assistant", playback=playback)
            self._open_item(self._message)
            self._put_part("response.content_part.added", part=self._describe_part(""))
        self._deltas.append(text)
        name = "output_audio_transcript" if self._settings.speaks else "output_text"
        self._put_part(f"response.{name}.delta", delta=text)

    def _add_sound(self, pcm: bytes, encoder: Encoder) -> None:
        length_s = len(pcm) / BYTES_PER_SECOND
        self.playback.add_sound(length_s, time.monotonic())
        self._put_part(SOUND_EVENT, delta=pybase64.b64encode_as_string(encoder.encode(pcm)))
        metrics.child(live_metrics.SOUND_SECONDS, "out").inc(length_s)
        self._note_output()

    def _note_output(self) -> None:
        if not self._has_output:
            self._has_output = True
            waited_s = time.perf_counter() - self._call.started
            metrics.child(live_metrics.FIRST_OUTPUT, self._call.model).observe(waited_s)

    def _close_message(self, status: Literal["completed", "incomplete"]) -> None:
        message, self._message = self._message, None
        if not message:
            return
        text = "".join(self._deltas)
        message.status = status
        message.content = [Text("output_audio" if self._settings.speaks else "output_text", text)]
        if self._settings.speaks:
            self._put_part("response.output_audio.done")
            self._put_part("response.output_audio_transcript.done", transcript=text)
        else:
            self._put_part("response.output_text.done", text=text)
        self._put_part("response.content_part.done", part=self._describe_part(text))
        self._close_item(message)

    def _add_tool_call(self, tool_call: chat_stream.ToolCall) -> None:
        item = Item(
            new_id("item"), "function_call", "in_progress", call_id=new_id("call"), name=tool_call.name
        )
        self._open_item(item)
        item.status, item.payload = "completed", tool_call.arguments or "{}"
        fields = {"item_id": item.id, "call_id": item.call_id}
        self._put("response.function_call_arguments.delta", **fields, delta=item.payload)
        self._put("response.function_call_arguments.done", **fields, name=item.name, arguments=item.payload)
        self._close_item(item)

    def _open_item(self, item: Item) -> None:
        previous = self._output[-1] if self._output else None
        self._output.append(item)
        self._put("response.output_item.added", item=item.describe())
        if conversation := self.conversation:  # a response's items stay together, whatever arrives meanwhile
            after = previous.id if previous and previous in conversation.items else None
            conversation.add(item, conversation.place_after(after))
            conversation.announce("added", item)

    def _close_item(self, item: Item) -> None:
        if self.conversation and item in self.conversation.items:
            self.conversation.announce("done", item)
        self._put("response.output_item.done", item=item.describe())

    def _put(self, kind: str, **fields: object) -> None:
        """An event about the newest item."""
        self._outbox.put(kind, response_id=self.id, output_index=len(self._output) - 1, **fields)

    def _put_part(self, kind: str, **fields: object) -> None:
        self._put(kind, item_id=self._output[-1].id, content_index=0, **fields)

    def _end(self, status: Status, details: Body | None) -> None:
        self.status = status
        self._outbox.put("response.done", response=self._describe(details and {"type": status} | details))
        live_metrics.RESPONSES.labels(self._call.model, status).inc()
        self._on_end(self)

    def _describe_part(self, text: str) -> Body:
        return (
            {"type": "audio", "transcript": text} if self._settings.speaks else {"type": "text", "text": text}
        )

    def _describe(self, status_details: Body | None) -> Body:
        settings, output = self._settings, self._settings.audio.output
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": self.status,
            "status_details": status_details,
            "output": [item.describe() for item in self._output],
            "conversation_id": self.conversation and self.conversation.id,
            "output_modalities": ["audio" if settings.speaks else "text"],
            "max_output_tokens": settings.max_output_tokens,
            "audio": {"output": {"format": output.format, "voice": output.voice_name}},
            "usage": None if self.status == "in_progress" else self._describe_usage(),
            "metadata": self._metadata,
        }

    def _describe_usage(self) -> Body:
        """The engine gives its counts last, so they are zero if it was stopped. A voice uses no tokens."""
        usage, media = self._usage, self._call.prompt_media
        image_tokens, audio_tokens = (
            (media["image"], media["audio"]) if media and usage.prompt_tokens else (0, 0)
        )
        return {
            "total_tokens": usage.prompt_tokens + usage.output_tokens,
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.output_tokens,
            "input_token_details": {
                "text_tokens": max(0, usage.prompt_tokens - image_tokens - audio_tokens),
                "image_tokens": image_tokens,
                "audio_tokens": audio_tokens,
                "cached_tokens": usage.cached_tokens,
            },
            "output_token_details": {"text_tokens": usage.output_tokens, "audio_tokens": 0},
        }
