"""Writes a chat reply, streamed or whole, as Anthropic's message."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from gateway.dialects import events
from gateway.dialects.base import Body
from gateway.dialects.chat_stream import ChatEvent, Finish, Text, Thinking, ToolCall, Usage
from gateway.dialects.translation import ChatTranslator

Event = tuple[str, Body]


def _usage(usage: Usage) -> Body:
    """Anthropic's `input_tokens` leaves out what was read from the cache."""
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
    }


class MessageWriter(ChatTranslator):
    """Writes one reply. It builds the message, and gives the events that tell a client of each step."""

    def __init__(self, model: str, reply_id: str) -> None:
        super().__init__()
        self._head = {"id": f"msg_{reply_id}", "type": "message", "role": "assistant", "model": model}
        self._blocks: list[Body] = []  # the last is open until the reply ends
        self._finish = Finish("stop")
        self._usage = Usage(0, 0)
        self._has_begun = False

    def whole(self, found: list[ChatEvent]) -> bytes:
        for event in found:
            list(self._add(event))
        content = self._blocks or [{"type": "text", "text": ""}]  # clients read the first block unchecked
        ending = self._ending() | {"usage": _usage(self._usage)}
        return msgspec.json.encode(self._head | {"content": content} | ending)

    def events(self, found: list[ChatEvent]) -> bytes:
        written = [each for event in found for each in self._add(event)]
        if not self._has_begun:
            self._has_begun = True
            empty: Body = {"content": [], "stop_reason": None, "stop_sequence": None}
            empty["usage"] = _usage(self._usage)
            written.insert(0, ("message_start", {"message": self._head | empty}))
        return frame(written)

    def end(self) -> bytes:
        ending = {"delta": self._ending(), "usage": _usage(self._usage)}
        return frame([*self._close_block(), ("message_delta", ending), ("message_stop", {})])

    def _add(self, event: ChatEvent) -> Iterator[Event]:
        match event:
            case Thinking(text):
                yield from self._append("thinking", text)
            case Text(text):
                yield from self._append("text", text)
            case ToolCall():
                yield from self._call(event)
            case Finish():
                self._finish = event
            case Usage():
                self._usage = event

    def _append(self, kind: str, text: str) -> Iterator[Event]:
        if not self._blocks or self._blocks[-1]["type"] != kind:
            signed = {"signature": secrets.token_hex(16)} if kind == "thinking" else {}
            yield from self._open_block({"type": kind, kind: ""} | signed)
        self._blocks[-1][kind] += text
        yield self._delta({"type": f"{kind}_delta", kind: text})

    def _call(self, call: ToolCall) -> Iterator[Event]:
        try:
            arguments = msgspec.json.decode(call.arguments or "{}", type=dict[str, Any])
        except (ValueError, RecursionError):  # A call that is cut short or malformed must not be run.
            yield from self._append("text", call.arguments)
            return
        yield from self._open_block({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        self._blocks[-1]["input"] = arguments
        yield self._delta({"type": "input_json_delta", "partial_json": call.arguments or "{}"})

    def _open_block(self, block: Body) -> Iterator[Event]:
        yield from self._close_block()
        self._blocks.append(dict(block))
        yield "content_block_start", {"index": len(self._blocks) - 1, "content_block": block}

    def _delta(self, delta: Body) -> Event:
        return "content_block_delta", {"index": len(self._blocks) - 1, "delta": delta}

    def _close_block(self) -> Iterator[Event]:
        if self._blocks:
            if signature := self._blocks[-1].get("signature"):
                yield self._delta({"type": "signature_delta", "signature": signature})
            yield "content_block_stop", {"index": len(self._blocks) - 1}

    def _ending(self) -> Body:
        reason, sequence = "end_turn", None
        if self._finish.reason == "length":
            reason = "max_tokens"
        elif any(block["type"] == "tool_use" for block in self._blocks):
            reason = "tool_use"
        elif self._finish.stop_string is not None:
            reason, sequence = "stop_sequence", self._finish.stop_string
        return {"stop_reason": reason, "stop_sequence": sequence}


def frame(steps: Iterable[Event]) -> bytes:
    return b"".join(events.frame({"type": name} | fields, name) for name, fields in steps)
