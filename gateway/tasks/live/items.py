"""The items of a conversation: messages, tool calls and their outputs."""

import asyncio
import contextlib
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gateway.dialects.base import Body
from gateway.tasks.live.files import File
from gateway.tasks.live.playback import Playback
from gateway.tasks.live.sound import Codec


@dataclass(eq=False)
class Text:
    type: str  # the protocol's name for it. An `input_audio` or `output_audio` is here only a transcript.
    text: str


@dataclass(eq=False)
class Image:
    file: File
    time_s: float | None = None  # on the session's clock, if it is an item by itself
    is_labelled: bool = False  # the model is told that time


class Sound(NamedTuple):
    file: File
    start_s: float  # on the session's clock
    end_s: float
    has_speech: bool = True
    is_labelled: bool = False  # the model is told its times, because there are frames to relate it to


@dataclass(eq=False)
class Recording:
    codec: Codec
    sounds: list[Sound] = field(default_factory=list)
    transcript: str | None = None
    transcribing: asyncio.Task[str] | None = None

    @property
    def length_s(self) -> float:
        return sum(sound.end_s - sound.start_s for sound in self.sounds)

    async def read(self) -> bytes:
        return b"".join([await sound.file.read() for sound in self.sounds])


Content = Text | Image | Recording


@dataclass(eq=False)
class Item:
    id: str
    type: Literal["message", "function_call", "function_call_output"] = "message"
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    event_id: str | None = None  # of the client's event that made it

    # Of a message.
    role: Literal["user", "assistant", "system"] | None = None
    content: list[Content] = field(default_factory=list)
    playback: Playback | None = None  # if avgate spoke it

    # Of a tool call, or of its output.
    call_id: str = ""
    name: str = ""
    payload: str = ""  # the arguments, or the output

    @property
    def is_frame(self) -> bool:
        return bool(self.content) and all(isinstance(each, Image) for each in self.content)

    @property
    def recordings(self) -> list[Recording]:
        return [each for each in self.content if isinstance(each, Recording)]

    @property
    def files(self) -> list[File]:
        files = []
        for each in self.content:
            if isinstance(each, Image):
                files.append(each.file)
            elif isinstance(each, Recording):
                files += [sound.file for sound in each.sounds]
        return files

    @property
    def text(self) -> str:
        """All that the client or the model wrote in it."""
        return self.payload + "".join(each.text for each in self.content if isinstance(each, Text))

    def snapshot(self) -> "Item":
        """A copy that does not grow with a turn that is still being spoken."""
        return replace(self, content=[replace(each, sounds=list(each.sounds)) for each in self.recordings])

    def hold(self, held: contextlib.ExitStack) -> None:
        """Keeps its files until `held` closes, even if it leaves the conversation."""
        for file in self.files:
            file.hold(held)

    def release(self) -> None:
        for file in self.files:
            file.release()

    def describe(self) -> Body:
        """As the protocol writes it, without its media."""
        head = {"id": self.id, "object": "realtime.item", "type": self.type, "status": self.status}
        if self.type == "function_call":
            return head | {"call_id": self.call_id, "name": self.name, "arguments": self.payload}
        if self.type == "function_call_output":
            return head | {"call_id": self.call_id, "output": self.payload}
        return {**head, "role": self.role, "content": list(map(_describe_content, self.content))}


def _describe_content(content: Content) -> Body:
    if isinstance(content, Image):
        return {"type": "input_image"}
    if isinstance(content, Recording):
        return {"type": "input_audio", "transcript": content.transcript}
    return {"type": content.type, "transcript" if content.type.endswith("_audio") else "text": content.text}
