"""Anthropic's Messages API.

vLLM's own route carries only text and images, so a request with sound or video goes to its chat route.
"""

import re

import msgspec

from gateway.dialects import events, messages_reply, messages_request
from gateway.dialects.base import Answer, Body, Dialect
from gateway.dialects.chat import CHAT, Chat
from gateway.dialects.writer import Writer
from gateway.errors import ApiError, BadReply
from gateway.media.parts import Piece

_COUNTED_FIELDS = ("messages", "tools", "chat_template_kwargs")
_PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Messages(Dialect):
    has_windows = True
    server_error_type = "api_error"
    request_id_header = "request-id"
    takes_uuids = False
    always_takes_salt = False
    names_model_last = True  # after its tool calls, whose arguments are JSON and may have a "model" too
    announcement = re.compile(rb"event: message_start\n")
    last_event = re.compile(rb"^event: message_stop$", re.M)

    def for_recordings(self, body: Body) -> tuple[Dialect, Body]:
        return _BY_CHAT, messages_request.to_chat(body)

    def media_part(self, piece: Piece, url: object, uuid: str) -> Body:
        return {"type": "image", "source": {"type": "url", "url": url}}

    def read_answer(self, reply: Body) -> Answer:
        text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
        is_cut, usage = reply.get("stop_reason") == "max_tokens", reply.get("usage") or {}
        prompt_tokens = sum(usage.get(name) or 0 for name in _PROMPT_COUNTS)
        return Answer(text, is_cut, prompt_tokens, usage.get("output_tokens", 0))

    def write_answer(self, answer: Answer, model: str, reply_id: str) -> Body:
        return {
            "id": f"msg_{reply_id}",
            "type": "message",
            "role": "assistant",
            "content": [self.text_part(answer.text)],
            "model": model,
            "stop_reason": "max_tokens" if answer.is_cut else "end_turn",
            "stop_sequence": None,
            "usage": self.usage_fields(answer.prompt_tokens, answer.output_tokens),
        }

    def stream_answer(self, whole: Body, request: Body) -> bytes:
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        steps: dict[str, Body] = {
            "message_start": {"message": whole | {"content": [], "stop_reason": None}},
            "content_block_start": {"index": 0, "content_block": self.text_part("")},
            "content_block_delta": {"index": 0, "delta": whole["content"][0] | {"type": "text_delta"}},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": ending, "usage": whole["usage"]},
            "message_stop": {},
        }
        return messages_reply.frame(steps.items())

    def usage_fields(self, prompt_tokens: int, output_tokens: int) -> dict[str, int]:
        return {"input_tokens": prompt_tokens, "output_tokens": output_tokens}

    def error_body(self, error: ApiError) -> Body:
        return {"type": "error", "error": {"type": self.error_type(error), "message": error.message}}

    def error_events(self, error: ApiError) -> bytes:
        return events.frame(self.error_body(error), "error")


class CountTokens(Messages):
    generates = False
    has_windows = False
    always_takes_salt = True  # it leaves nothing in the prefix cache

    def for_recordings(self, body: Body) -> tuple[Dialect, Body]:
        chat = messages_request.to_chat(body)
        return _BY_TOKENIZE, {name: chat[name] for name in _COUNTED_FIELDS if name in chat}


class _MessagesByChat(Chat):
    prompt_count_field = ""  # Anthropic's usage has no details by modality

    def writer(self, model: str, reply_id: str) -> Writer:
        return messages_reply.MessageWriter(model, reply_id)


class _CountByTokenize(Dialect):
    def writer(self, model: str, reply_id: str) -> Writer:
        return _CountWriter()


class _Count(msgspec.Struct):
    count: int


class _CountWriter(Writer):
    async def write(self, chunk: bytes, *, streamed: bool) -> bytes:
        try:
            return msgspec.json.encode({"input_tokens": msgspec.json.decode(chunk, type=_Count).count})
        except ValueError:
            raise BadReply from None


MESSAGES = Messages("messages", "/v1/messages")
COUNT_TOKENS = CountTokens("count_tokens", "/v1/messages/count_tokens")
_BY_CHAT = _MessagesByChat(MESSAGES.name, CHAT.path)
_BY_TOKENIZE = _CountByTokenize(COUNT_TOKENS.name, "/tokenize")
