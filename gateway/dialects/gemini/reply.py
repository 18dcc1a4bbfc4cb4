"""Writes a chat reply as Gemini's `GenerateContentResponse`, whole or in either kind of stream."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from gateway.dialects import events
from gateway.dialects.base import Body
from gateway.dialects.chat_stream import ChatEvent, Finish, Logprobs, Text, Thinking, Token, ToolCall, Usage
from gateway.dialects.gemini.errors import GEMINI
from gateway.dialects.translation import ChatTranslator
from gateway.errors import ApiError

_FINISH_REASONS = {"stop": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS"}


@dataclass
class _Candidate:
    """What has arrived of one choice and is not yet written."""

    index: int
    parts: list[Body] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    has_malformed_call: bool = False
    finish_reason: str | None = None

    def add_text(self, text: str, *, is_thought: bool) -> None:
        last = self.parts[-1] if self.parts else {}
        if "text" in last and ("thought" in last) == is_thought:
            last["text"] += text
        else:
            self.parts.append({"text": text, "thought": True} if is_thought else {"text": text})

    def add_call(self, call: ToolCall) -> None:
        try:
            arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
        except (ValueError, RecursionError):
            self.has_malformed_call = True
        else:
            self.parts.append({"functionCall": {"id": call.id, "name": call.name, "args": arguments}})

    def finish(self, reason: str) -> None:
        self.finish_reason = _FINISH_REASONS.get(reason, "OTHER")
        if self.has_malformed_call and self.finish_reason == "STOP":
            self.finish_reason = "MALFORMED_FUNCTION_CALL"

    def write(self) -> Body:
        # google-genai drops a turn from its chat's history if any chunk of it has no part.
        written: Body = {
            "content": {"role": "model", "parts": self.parts or [{"text": ""}]},
            "index": self.index,
        }
        if self.finish_reason:
            written["finishReason"] = self.finish_reason
        if self.tokens:
            written["logprobsResult"] = {
                "chosenCandidates": [_write_token(token) for token in self.tokens],
                "topCandidates": [
                    {"candidates": [_write_token(other) for other in token.top_logprobs]}
                    for token in self.tokens
                ],
            }
        return written


def _write_token(token: Token) -> Body:
    return {"token": token.token, "logProbability": token.logprob}


def _write_usage(usage: Usage) -> Body:
    """Gemini counts the thinking apart from the answer."""
    media = {"IMAGE": usage.image_tokens, "VIDEO": usage.video_tokens, "AUDIO": usage.audio_tokens}
    by_modality = {"TEXT": usage.prompt_tokens - sum(media.values())} | media
    written: Body = {
        "promptTokenCount": usage.prompt_tokens,
        "candidatesTokenCount": usage.output_tokens - usage.thinking_tokens,
        "totalTokenCount": usage.prompt_tokens + usage.output_tokens,
        "promptTokensDetails": [
            {"modality": modality, "tokenCount": tokens}
            for modality, tokens in by_modality.items()
            if tokens > 0
        ],
    }
    if usage.thinking_tokens:
        written["thoughtsTokenCount"] = usage.thinking_tokens
    if usage.cached_tokens:
        written["cachedContentTokenCount"] = usage.cached_tokens
    return written


class ResponseWriter(ChatTranslator):
    """Its stream is server-sent events, which a client asks for with `?alt=sse`."""

    def __init__(self, model: str, response_id: str, *, shows_thoughts: bool) -> None:
        super().__init__()
        self._head = {"modelVersion": model, "responseId": response_id}
        self._shows_thoughts = shows_thoughts
        self._candidates: dict[int, _Candidate] = {}
        self._usage: Usage | None = None
        self._warnings: list[str] = []

    def whole(self, found: list[ChatEvent]) -> bytes:
        self._add(found)
        return msgspec.json.encode(self._last_response())

    def events(self, found: list[ChatEvent]) -> bytes:
        """A candidate that has finished waits for the usage, because clients read both in the last chunk."""
        self._add(found)
        ready = [each for each in self._candidates.values() if each.parts and not each.finish_reason]
        for candidate in ready:
            del self._candidates[candidate.index]
        return self._frame({"candidates": [each.write() for each in ready]} | self._head) if ready else b""

    def end(self) -> bytes:
        return self._frame(self._last_response())

    def comment(self, text: str) -> bytes:
        """google-genai fails on a comment. Blank lines still keep the connection open."""
        if text.startswith("warning "):
            self._warnings.append(text.removeprefix("warning "))
        return events.END

    def error(self, error: ApiError) -> bytes:
        """How a stream that has begun ends in an error."""
        return self._frame(GEMINI.error_body(error))

    def _frame(self, response: Body) -> bytes:
        return events.frame(response)

    def _add(self, found: list[ChatEvent]) -> None:
        for event in found:
            if isinstance(event, Usage):
                self._usage = event
                continue
            if event.choice not in self._candidates:
                self._candidates[event.choice] = _Candidate(event.choice)
            candidate = self._candidates[event.choice]
            match event:
                case Text():
                    candidate.add_text(event.text, is_thought=False)
                case Thinking() if self._shows_thoughts:
                    candidate.add_text(event.text, is_thought=True)
                case ToolCall():
                    candidate.add_call(event)
                case Logprobs():
                    candidate.tokens += event.tokens
                case Finish():
                    candidate.finish(event.reason)

    def _last_response(self) -> Body:
        response: Body = {
            "candidates": [self._candidates[index].write() for index in sorted(self._candidates)]
        }
        if self._usage:
            response["usageMetadata"] = _write_usage(self._usage)
        if self._warnings:
            response["warnings"] = self._warnings
        return response | self._head


class ArrayWriter(ResponseWriter):
    """Its stream is one JSON array that grows, which is the form without `?alt=sse`."""

    stream_type = "application/json"
    _has_begun = False

    def end(self) -> bytes:
        return super().end() + b"]"

    def error(self, error: ApiError) -> bytes:
        return super().error(error) + b"]"

    def _frame(self, response: Body) -> bytes:
        before, self._has_begun = b"," if self._has_begun else b"[", True
        return before + msgspec.json.encode(response) + b"\n"
