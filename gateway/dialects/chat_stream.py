"""Reads a chat reply, streamed or whole, as parsed events. It is for code that translates or speaks a reply.

A choice gives its thinking and text as they arrive, then its tool calls, each one whole, and then `Finish`.
`Usage` comes last. A stream has it only if its request set `stream_options.include_usage`.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from gateway.dialects import events
from gateway.errors import BadReply


class Text(Struct, frozen=True):
    text: str
    choice: int = 0


class Thinking(Struct, frozen=True):
    text: str
    choice: int = 0


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, so it may be malformed or cut short
    choice: int = 0


class Token(Struct, frozen=True):
    token: str
    logprob: float
    top_logprobs: list["Token"] = []


class Logprobs(Struct, frozen=True):
    tokens: list[Token]
    choice: int = 0


class Finish(Struct, frozen=True):
    reason: str  # such as "stop", "length" or "tool_calls". A call of a named tool ends with "stop".
    choice: int = 0
    stop_string: str | None = None  # the one of the request's `stop` that ended it


class Usage(Struct, frozen=True):
    prompt_tokens: int
    output_tokens: int  # with the thinking
    cached_tokens: int = 0  # of the prompt. This and the next are 0 if the engine does not count them.
    thinking_tokens: int = 0
    image_tokens: int = 0  # of the prompt, like the next two. `pipeline.usage.complete` adds them to a reply.
    video_tokens: int = 0
    audio_tokens: int = 0


ChatEvent = Text | Thinking | ToolCall | Logprobs | Finish | Usage


class ChatReply(Protocol):
    """What is read of a `routing.relay.Reply`."""

    streamed: bool
    first: bytes

    async def more(self) -> bytes: ...


async def read(reply: ChatReply) -> AsyncIterator[ChatEvent]:
    """The reply's events, one at a time. The caller still closes the reply."""
    reader, chunk = Reader(), reply.first
    while chunk:
        for event in reader.read_stream(chunk) if reply.streamed else reader.read_whole(chunk):
            yield event
        chunk = await reply.more() if reply.streamed else b""


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _CallPiece(Struct):
    index: int | None = None  # only a stream has it
    id: str | None = None
    function: _Function | None = None


class _Message(Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None  # the name on some other servers
    tool_calls: list[_CallPiece] | None = None


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Choice(Struct):
    index: int = 0
    delta: _Message | None = None
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | int | None = None  # vLLM's: the string or the token that ended it


class _TokenDetails(Struct, frozen=True):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    image_tokens: int | None = None
    video_tokens: int | None = None
    audio_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Completion(Struct):
    """A whole reply, or one chunk of a stream."""

    choices: list[_Choice] = []
    usage: _Usage | None = None


class Reader:
    """Parses one reply. It keeps the pieces of each tool call until their choice ends."""

    def __init__(self) -> None:
        self._pieces = defaultdict[int, dict[int, list[_CallPiece]]](dict)  # by choice, and then by call

    def read_stream(self, chunk: bytes) -> list[ChatEvent]:
        """`chunk` is whole server-sent events."""
        return [event for each in events.parse(chunk) if each.data for event in self.read_parsed(each.data)]

    def read_whole(self, body: bytes) -> list[ChatEvent]:
        try:
            data = msgspec.json.decode(body, type=dict[str, Any])
        except ValueError:
            raise BadReply("something other than JSON") from None
        return self.read_parsed(data)

    def read_parsed(self, data: dict[str, Any]) -> list[ChatEvent]:
        """`data` is a whole reply, or one chunk of a stream."""
        try:
            completion = msgspec.convert(data, _Completion)
        except msgspec.ValidationError:
            raise BadReply from None
        found = [event for choice in completion.choices for event in self._read_choice(choice)]
        if completion.usage:
            found.append(_read_usage(completion.usage))
        return found

    def _read_choice(self, choice: _Choice) -> Iterator[ChatEvent]:
        if message := choice.delta or choice.message:
            if thinking := message.reasoning or message.reasoning_content:
                yield Thinking(thinking, choice.index)
            if message.content:
                yield Text(message.content, choice.index)
            for position, piece in enumerate(message.tool_calls or ()):
                number = position if piece.index is None else piece.index
                self._pieces[choice.index].setdefault(number, []).append(piece)
        if choice.logprobs and choice.logprobs.content:
            yield Logprobs(choice.logprobs.content, choice.index)
        if choice.finish_reason or choice.message:
            for pieces in self._pieces.pop(choice.index, {}).values():
                yield _join_call(pieces, choice.index)
            stop_string = choice.stop_reason if isinstance(choice.stop_reason, str) else None
            yield Finish(choice.finish_reason or "stop", choice.index, stop_string)


def _join_call(pieces: list[_CallPiece], choice: int) -> ToolCall:
    functions = [piece.function for piece in pieces if piece.function]
    return ToolCall(
        id=next((piece.id for piece in pieces if piece.id), ""),
        name=next((function.name for function in functions if function.name), ""),
        arguments="".join(function.arguments or "" for function in functions),
        choice=choice,
    )


def _read_usage(usage: _Usage) -> Usage:
    prompt = usage.prompt_tokens_details or _TokenDetails()
    output = usage.completion_tokens_details or _TokenDetails()
    return Usage(
        prompt_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens or 0,
        cached_tokens=prompt.cached_tokens or 0,
        thinking_tokens=output.reasoning_tokens or 0,
        image_tokens=prompt.image_tokens or 0,
        video_tokens=prompt.video_tokens or 0,
        audio_tokens=prompt.audio_tokens or 0,
    )
