"""Transcribes a recording of any length: cut at pauses, the pieces in parallel, times on the file's clock."""

import asyncio
import io
import re
import secrets
import wave
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
import pybase64

from gateway.call import Call
from gateway.errors import invalid
from gateway.families import SAMPLE_RATE
from gateway.fleet import Model
from gateway.media.messages import Recipe
from gateway.media.plan import span
from gateway.parts import Options
from gateway.pipeline import endpoints, fanout
from gateway.pipeline.answer import Pipeline, Question
from gateway.pipeline.prompt import Item
from gateway.rewrite.slots import Slot
from gateway.routing.backend import Backend
from gateway.routing.pool import Ticket
from gateway.routing.relay import Outgoing

PIECE_S = 20  # at most. Whisper takes 30, but drops sentences from a window that is full
_MAX_TOKENS_PER_S = 20  # far above speech; it stops a model that repeats itself
_ASR_PREAMBLE = re.compile(r"^language (\w+)<asr_text>")  # Qwen3-ASR begins its answer so


@dataclass(frozen=True)
class Task:
    translate: bool = False  # into English
    language: str | None = None
    prompt: str | None = None
    temperature: float = 0


@dataclass(frozen=True)
class Segment:
    start_s: float
    end_s: float
    text: str
    language: str | None = None
    details: dict[str, Any] = field(default_factory=dict, compare=False)  # Whisper's tokens and confidence


async def transcribe(
    pipeline: Pipeline, call: Call, model: Model, item: Item, task: Task
) -> AsyncGenerator[list[Segment], None]:
    """Each piece's segments, in order."""
    start_s, _, end_s = span(item.wanted)
    if end_s <= start_s:
        raise invalid("The file has no sound.", item.slot.param, "invalid_media")
    with call.phase("queue"):
        backend = await model.pool.reach(call.caller.owner, patient=True)
    profile = await model.profile(backend)
    if not profile.hearing:
        raise invalid(
            f"The model {model.name!r} cannot hear. Use one that can, or give it `ears`.",
            "model",
            "unsupported_media",
        )
    with call.phase("prepare"):
        recipe = Recipe("speech", start_s=start_s, sound=(PIECE_S * SAMPLE_RATE,), sound_end_s=end_s)
        prepared = await pipeline.library.prepare(item.source, item.wanted.probe, recipe, call.held)

    async def hear(number: int, from_s: float, to_s: float, own: Call) -> list[Segment]:
        wav = await asyncio.to_thread(prepared.speech(number).read_bytes)
        by = _by_route if profile.speech_only else _by_chat
        heard = await by(pipeline, own, model, wav, to_s - from_s, task)
        return [
            replace(
                each,
                start_s=round(min(from_s + each.start_s, to_s), 2),
                end_s=round(min(from_s + each.end_s, to_s), 2),
            )
            for each in heard
            if each.text
        ]

    jobs = [partial(hear, number, *times) for number, times in enumerate(prepared.made.speech_times_s)]
    async with fanout.in_order(call, jobs, width=4 * max(1, len(model.pool.backends))) as results:
        async for segments in results:
            yield segments


async def _by_route(
    pipeline: Pipeline, call: Call, model: Model, wav: bytes, seconds: float, task: Task
) -> list[Segment]:
    async def send(response_format: str) -> dict[str, Any]:
        request = _form_request(call, model, wav, task, {"response_format": response_format}, seconds)
        reply = await pipeline.relay.send(
            model.pool, Ticket(call.caller.owner, long=seconds > PIECE_S / 2), request
        )
        reply.close()
        return msgspec.json.decode(reply.first, type=dict[str, Any])

    timed = await send("verbose_json")
    segments = [
        Segment(each["start"], each["end"], each["text"].strip(), timed.get("language"), each)
        for each in timed.get("segments") or ()
    ]
    # vLLM leaves out the words after the last closed timestamp, which may be all of them.
    if not segments or segments[-1].end_s < seconds - 1.5:
        text = str((await send("json"))["text"]).strip()
        if len(text.split()) > sum(len(each.text.split()) for each in segments):
            return [Segment(0, seconds, text, timed.get("language"))]
    return segments


def _form_request(
    call: Call, model: Model, wav: bytes, task: Task, extra: dict[str, str], seconds: float
) -> Outgoing:
    boundary = secrets.token_hex(16)
    fields = {
        "language": task.language,
        "prompt": task.prompt,
        "temperature": task.temperature,
        "max_completion_tokens": 16 + int(seconds * _MAX_TOKENS_PER_S) if seconds < 10 else None,
    } | extra

    async def encode(backend: Backend) -> bytes:
        assert backend.facts
        opening = f"--{boundary}\r\nContent-Disposition: form-data; name="
        given = (fields | {"model": backend.facts.served_name}).items()
        text = "".join(f'{opening}"{name}"\r\n\r\n{value}\r\n' for name, value in given if value is not None)
        text += f'{opening}"file"; filename="piece.wav"\r\nContent-Type: audio/wav\r\n\r\n'
        return text.encode() + wav + f"\r\n--{boundary}--\r\n".encode()

    path = "/v1/audio/translations" if task.translate else "/v1/audio/transcriptions"
    headers = call.forwarded | {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    identity: Callable[[], bytes] = lambda: call.caller.owner.encode() + wav  # noqa: E731
    return Outgoing(path, model.name, encode, headers, identity)


def silence_request(call: Call, model: Model) -> Outgoing:
    """The least that makes a Whisper worker run."""
    data = io.BytesIO()
    with wave.open(data, "wb") as out:
        out.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        out.writeframes(bytes(SAMPLE_RATE))
    return _form_request(
        call, model, data.getvalue(), Task(language="en"), {"max_completion_tokens": "1"}, 0.5
    )


async def _by_chat(
    pipeline: Pipeline, call: Call, model: Model, wav: bytes, seconds: float, task: Task
) -> list[Segment]:
    instruction = (
        "Translate the speech in this audio into English. Reply with the translation only."
        if task.translate
        else "Transcribe the speech in this audio, in its own language. Reply with the transcript only."
    )
    instruction += " If nobody speaks, reply with nothing."
    instruction += f" The language is {task.language}." if task.language else ""
    instruction += f" For names and spelling, some context: {task.prompt}" if task.prompt else ""
    slot = Slot("file", [pybase64.b64encode_as_string(wav)], False, Options())
    body = {
        "messages": [{"role": "user", "content": [slot, {"type": "text", "text": instruction}]}],
        "temperature": task.temperature,
        "max_tokens": 16 + int(seconds * _MAX_TOKENS_PER_S),
    }
    reply = await pipeline.ask(
        call, model, Question(endpoints.CHAT, body, await pipeline.gather(call, [slot]))
    )
    text = str(msgspec.json.decode(reply.first)["choices"][0]["message"].get("content") or "").strip()
    preamble = _ASR_PREAMBLE.match(text)
    return [
        Segment(
            0,
            seconds,
            text[preamble.end() :] if preamble else text,
            preamble[1].lower() if preamble else task.language,
        )
    ]
