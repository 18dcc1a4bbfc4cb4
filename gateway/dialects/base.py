"""What avgate must know of an API. The defaults are OpenAI's, and each dialect overrides what differs."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import msgspec
from blake3 import blake3

from gateway.dialects import events, options, slots
from gateway.dialects.body import LongStrings
from gateway.dialects.slots import Slot
from gateway.dialects.writer import Writer
from gateway.errors import ApiError, invalid
from gateway.families.profiles import Profile
from gateway.media.parts import Piece

Body = dict[str, Any]

_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_MAX_CHOICES = 128  # as OpenAI's
# Before 0.36 vLLM hands these to the tokenizer, which would run a client's template or pad without end.
_TOKENIZER_OPTIONS = {
    "chat_template",
    "max_length",
    "pad_to_multiple_of",
    "padding",
    "return_dict",
    "return_tensors",
    "tokenize",
    "tokenizer_kwargs",
    "truncation",
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
# Anthropic's `input_tokens` leaves out the tokens that were read from the cache or written to it.
_PROMPT_TOKENS = re.compile(rb'"(?:prompt|input|cache_read_input|cache_creation_input)_tokens": ?(\d+)')
_OUTPUT_TOKENS = re.compile(rb'"(?:completion|output)_tokens": ?(\d+)')
_MAX_USAGE_BYTES = 1024


def whole_number(body: Body, field: str) -> int:
    try:
        return msgspec.convert(body[field], int, strict=False)
    except msgspec.ValidationError:
        raise invalid("Expected a whole number.", field) from None


def choices(body: Body) -> int:
    return 1 if body.get("n") is None else whole_number(body, "n")


class Answer(NamedTuple):
    """A model's whole reply, in any dialect."""

    text: str
    is_cut: bool  # it reached its limit of tokens
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str  # the label in metrics
    path: str

    # What the route does.
    generates: ClassVar[bool] = True
    pooling: ClassVar[bool] = False  # the model gives vectors or scores, so added words would change them
    scores_pairs: ClassVar[bool] = False  # each top-level item is a prompt of its own, beside the query
    answers_in_sound: ClassVar[bool] = False  # the reply is a sound file, and not JSON or events
    has_modalities: ClassVar[bool] = False  # a request may ask for speech as well as text
    has_windows: ClassVar[bool] = False  # it has `read_answer`, `write_answer` and `stream_answer`
    has_truncation: ClassVar[bool] = False  # a request may ask for its oldest turns to be dropped
    turns_field: ClassVar[str] = "messages"
    output_limit_field: ClassVar[str] = "max_tokens"
    server_error_type: ClassVar[str] = "server_error"
    request_id_header: ClassVar[str | None] = None  # if its clients do not read `x-request-id`
    key_parameter: ClassVar[str | None] = None  # of the URL's query, if the API takes a key there
    prompt_count_field: ClassVar[str | None] = None  # in `usage`, if it has details by modality beside it

    # How vLLM serves it.
    takes_uuids: ClassVar[bool] = True
    always_takes_salt: ClassVar[bool] = True
    first_output_ends_prefill: ClassVar[bool] = False
    reports_stream_errors: ClassVar[bool] = True  # otherwise a failed stream just breaks off
    streams_usage_on_request: ClassVar[bool] = False  # otherwise a stream always ends with its usage
    names_model_last: ClassVar[bool] = False
    echoes_media: ClassVar[bool] = False
    announcement: ClassVar[re.Pattern[bytes] | None] = None  # an event that is sent before any work is done
    last_event: ClassVar[re.Pattern[bytes]] = re.compile(rb"^data: ?\[DONE\]", re.M)
    aborted: ClassVar[bytes | None] = None  # marks half an answer from a server that stops or goes to sleep

    def read(
        self, body: Body, strings: LongStrings, defaults: Body, max_parts: int
    ) -> tuple[Body, list[Slot]]:
        """A client's body as the engine takes it, with an alias's defaults, and slots where media was."""
        part_defaults = options.take_defaults(body, defaults)
        found = slots.extract(body, strings, part_defaults, max_parts, self.text_part)
        body = strings.restore(body)
        self.check(body)
        for name, value in defaults.items():
            if name not in options.DEFAULT_FIELDS:
                self._set_default(body, name, value)
        return body, found

    def check(self, body: Body) -> None:
        """Refuses what would exhaust a worker, or reach what it keeps for another key."""
        variables = body.get("chat_template_kwargs")
        if isinstance(variables, dict) and (refused := _TOKENIZER_OPTIONS.intersection(variables)):
            raise invalid(
                f"`{min(refused)}` is a tokenizer's option, and not a template's variable.",
                "chat_template_kwargs",
            )
        if choices(body) > _MAX_CHOICES:
            raise invalid(f"A request may ask for at most {_MAX_CHOICES} choices.", "n")

    def _set_default(self, body: Body, name: str, value: object) -> None:
        if name in _OUTPUT_LIMITS:  # one setting, which each route spells in its own way
            if self.output_limit(body) is None:
                body[self.output_limit_field] = value
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            body[name] = value | body[name]
        elif body.get(name) is None:
            body[name] = value

    def asks_for_speech(self, body: Body) -> bool:
        return self.has_modalities and "modalities" in body and "audio" in str(body["modalities"])

    def output_limit(self, body: Body) -> int | None:
        return next((whole_number(body, name) for name in _OUTPUT_LIMITS if body.get(name) is not None), None)

    def with_output_limit(self, body: Body, tokens: int) -> Body:
        return body | {name: tokens for name in _OUTPUT_LIMITS if body.get(name) is not None}

    def read_answer(self, reply: Body) -> Answer:
        raise NotImplementedError

    def write_answer(self, answer: Answer, model: str, reply_id: str) -> Body:
        """A whole reply that avgate has put together itself."""
        raise NotImplementedError

    def stream_answer(self, whole: Body, request: Body) -> bytes:
        """The events of a reply that `write_answer` made."""
        raise NotImplementedError

    def usage_fields(self, prompt_tokens: int, output_tokens: int) -> dict[str, int]:
        total_tokens = prompt_tokens + output_tokens
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": total_tokens,
        }

    def for_recordings(self, body: Body) -> tuple["Dialect", Body]:
        """The dialect and body in which the engine is asked, if the request has sound or video."""
        return self, body

    def writer(self, model: str, reply_id: str) -> Writer | None:
        """A dialect from `for_recordings` has one, to write its reply in the API that the client speaks."""
        return None

    def narrow(self, profile: Profile) -> Profile:
        """What the model can still perceive through this route."""
        return profile

    def text_part(self, text: str) -> Body:
        return {"type": "text", "text": text}

    def media_part(self, piece: Piece, url: object, uuid: str) -> Body:
        """vLLM gives a video's sound the video's uuid, so both hit or miss its caches together."""
        key = f"{piece.modality}_url"
        return {"type": key, key: {"url": url}, "uuid": uuid}

    def salted(self, body: Body, owner: str) -> Body:
        """A copy that shares nothing in the engine's caches with another key, which could sense that."""
        return body | {"cache_salt": blake3(f"{owner}{body.get('cache_salt') or ''}".encode()).hexdigest(16)}

    def prioritised(self, body: Body, priority: int) -> Body:
        return body | {"priority": priority}

    def as_form(self, body: Body) -> tuple[bytes, str] | None:
        """The body and its content type, for a route that does not take JSON."""
        return None

    def hide_media(self, reply: Body) -> None:
        """Removes what a whole reply echoes of the media that avgate wrote into the request."""

    def omits_usage(self, body: Body) -> bool:
        """Whether this asks for a stream that would not say how many tokens it used."""
        if not (self.streams_usage_on_request and body.get("stream")):
            return False
        asked = body.get("stream_options") or {}
        return isinstance(asked, dict) and not asked.get("include_usage")

    def usage(self, tail: bytes) -> tuple[int, int]:
        """The prompt's and the output's tokens, from the end of a reply. It is not parsed, for speed."""
        at = tail.rfind(b'"usage":')
        if at < 0:
            return 0, 0
        prompt = _PROMPT_TOKENS.findall(tail, at, at + _MAX_USAGE_BYTES)
        output = _OUTPUT_TOKENS.search(tail, at)
        return sum(map(int, prompt)), int(output[1]) if output else 0

    def error_type(self, error: ApiError) -> str:
        general = self.server_error_type if error.status >= 500 else "invalid_request_error"
        return _ERROR_TYPES.get(error.status, general)

    def error_body(self, error: ApiError) -> Body:
        kind = self.error_type(error)
        return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}

    def error_reply(self, error: ApiError, query: bytes) -> bytes:
        """The whole body of a reply that is an error. `query` is that of the request's URL."""
        return msgspec.json.encode(self.error_body(error))

    def error_events(self, error: ApiError) -> bytes:
        """How a stream that has begun ends in an error."""
        return events.frame(self.error_body(error)) + events.DONE


OTHER = Dialect("other", "")  # for routes that run no model, which need only the errors' envelope
