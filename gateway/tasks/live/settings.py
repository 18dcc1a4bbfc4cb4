"""A session's settings, in the shape that the protocol gives them. Pure."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.dialects.base import Body
from gateway.errors import invalid, too_large
from gateway.tasks.live import protocol
from gateway.tasks.live.protocol import Name

_MAX_BYTES = 1 << 20
_GROUPS = ("audio", "input", "output")  # an update changes only the fields of these that it names
_SWITCHES = ("transcription", "turn_detection")  # null turns these off, and leaves any other as it is
_RESPONSE_FIELDS = (
    "audio",
    "instructions",
    "max_output_tokens",
    "output_modalities",
    "parallel_tool_calls",
    "prompt",
    "reasoning",
    "tool_choice",
    "tools",
)
_SILENCE_MS = {"low": 1200, "medium": 600, "auto": 600, "high": 300}

_Milliseconds = Annotated[int, Meta(ge=0, le=10_000)]


class Pcm(Struct, frozen=True, tag="audio/pcm"):
    rate: Literal[24000] = 24000


class MuLaw(Struct, frozen=True, tag="audio/pcmu"):
    pass


class ALaw(Struct, frozen=True, tag="audio/pcma"):
    pass


Format = Pcm | MuLaw | ALaw


class ServerVad(Struct, frozen=True, tag="server_vad"):
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.5
    prefix_padding_ms: _Milliseconds = 300
    silence_duration_ms: _Milliseconds = 500
    idle_timeout_ms: Annotated[int, Meta(ge=1000, le=3_600_000)] | None = None
    create_response: bool = True
    interrupt_response: bool = True


class SemanticVad(Struct, frozen=True, tag="semantic_vad"):
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"
    create_response: bool = True
    interrupt_response: bool = True


class Transcription(Struct, frozen=True, omit_defaults=True):
    model: Name | None = None
    language: Name | None = None
    prompt: str | None = None


class Input(Struct, frozen=True):
    format: Format = Pcm()
    transcription: Transcription | None = None
    turn_detection: ServerVad | SemanticVad | None = ServerVad()


class CustomVoice(Struct, frozen=True):
    id: Name


class Output(Struct, frozen=True):
    format: Format = Pcm()
    voice: Name | CustomVoice = "alloy"
    speed: Annotated[float, Meta(ge=0.25, le=1.5)] = 1.0

    @property
    def voice_name(self) -> str:
        return self.voice if isinstance(self.voice, str) else self.voice.id


class Audio(Struct, frozen=True):
    input: Input = Input()
    output: Output = Output()


class Tool(Struct, frozen=True):
    type: Literal["function"] = "function"
    name: Name = ""
    description: str = ""
    parameters: dict[str, Any] = {}


class NamedTool(Struct, frozen=True):
    type: Literal["function"]
    name: Name


class Reasoning(Struct, frozen=True):
    effort: Literal["minimal", "low", "medium", "high", "xhigh"] = "minimal"


class TokenLimits(Struct, frozen=True):
    post_instructions: Annotated[int, Meta(ge=1, le=1 << 30)] | None = None


class Retention(Struct, frozen=True):
    type: Literal["retention_ratio"] = "retention_ratio"
    retention_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.5
    token_limits: TokenLimits = TokenLimits()


class Settings(Struct, frozen=True):
    model: Name
    type: Literal["realtime", "transcription"] = "realtime"
    output_modalities: Annotated[tuple[Literal["text", "audio"], ...], Meta(min_length=1, max_length=2)] = (
        "audio",
    )
    instructions: str = ""
    audio: Audio = Audio()
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: Annotated[int, Meta(ge=1, le=1 << 30)] | Literal["inf"] = "inf"
    reasoning: Reasoning | None = None
    truncation: Literal["auto", "disabled"] | Retention = "auto"

    @property
    def speaks(self) -> bool:
        return self.type == "realtime" and "audio" in self.output_modalities

    @property
    def turn_rules(self) -> ServerVad | None:
        """No model judges whether a sentence is finished, so `eagerness` only sets the length of a pause."""
        asked = self.audio.input.turn_detection
        if not isinstance(asked, SemanticVad):
            return asked
        return ServerVad(
            silence_duration_ms=_SILENCE_MS[asked.eagerness],
            create_response=asked.create_response,
            interrupt_response=asked.interrupt_response,
        )

    def updated(self, changes: Body, within: str = "session") -> "Settings":
        if changes.get("prompt"):
            raise invalid("avgate stores no prompts. Send `instructions` instead.", f"{within}.prompt")
        if len(msgspec.json.encode(changes)) > _MAX_BYTES:
            raise too_large(f"Settings are limited to {_MAX_BYTES >> 20} MiB.").at(within)
        settings = protocol.convert(_merged(msgspec.to_builtins(self), changes), Settings, within)
        if not all(tool.name for tool in settings.tools):
            raise invalid("Each tool needs a `name`.", f"{within}.tools")
        return settings

    def for_response(self, asked: Body) -> "Settings":
        return self.updated({name: asked[name] for name in _RESPONSE_FIELDS if name in asked}, "response")

    def chat_options(self) -> Body:
        """The fields of a chat request, apart from its messages."""
        options: Body = {}
        if self.max_output_tokens != "inf":
            options["max_tokens"] = self.max_output_tokens
        if self.reasoning:
            thinks = self.reasoning.effort not in ("minimal", "low")
            options["chat_template_kwargs"] = {"enable_thinking": thinks}
        if self.tools:
            choice = self.tool_choice
            options["tools"] = [_chat_tool(tool) for tool in self.tools]
            options["parallel_tool_calls"] = self.parallel_tool_calls
            options["tool_choice"] = (
                choice if isinstance(choice, str) else {"type": "function", "function": {"name": choice.name}}
            )
        return options


def _chat_tool(tool: Tool) -> Body:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _merged(old: Body, changes: Body) -> Body:
    merged = dict(old)
    for name, value in changes.items():
        if name in _GROUPS and isinstance(value, dict) and name in old:
            merged[name] = _merged(old[name], value)
        elif name == "format" and isinstance(value, dict):
            merged[name] = {"type": "audio/pcm"} | _without_nulls(value)
        elif name == "tools" and isinstance(value, list):
            merged[name] = list(map(_without_nulls, value))
        elif value is not None or name in _SWITCHES:
            merged[name] = _without_nulls(value)
    return merged


def _without_nulls(value: Any) -> Any:
    """Some clients write null for each field that they leave to its default."""
    if not isinstance(value, dict):
        return value
    return {name: each for name, each in value.items() if each is not None}
