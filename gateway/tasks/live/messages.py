"""Writes a conversation's items as chat messages. Pure.

Frames and sounds are placed by the session's clock: each frame comes after its time, and before the piece of
sound during which it was taken. That is also the order in which they become known, so a prompt only grows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from gateway.dialects.base import Body
from gateway.dialects.chat import CHAT
from gateway.dialects.placeholders import without_special_tokens
from gateway.pipeline.part import Part
from gateway.tasks.live.conversation import leading_instructions
from gateway.tasks.live.files import File
from gateway.tasks.live.items import Image, Item, Recording, Text

# Many templates refuse a conversation in which the assistant speaks first, or twice in a row.
_SILENCE = "(The user has said nothing.)"
_NO_WORDS = "(The user made a sound, but said no words.)"


class _Entry(NamedTuple):
    parts: list[Any]
    frame_s: float = -math.inf  # the time of a frame. Nothing is placed before any other entry.


@dataclass
class _UserTurn:
    entries: list[_Entry] = field(default_factory=list)

    @property
    def is_only_frames(self) -> bool:
        return all(entry.frame_s >= 0 for entry in self.entries)

    def add_sound(self, parts: list[Any], end_s: float) -> None:
        place = len(self.entries)
        while place and self.entries[place - 1].frame_s >= end_s:
            place -= 1
        self.entries.insert(place, _Entry(parts))

    def message(self) -> Body:
        parts = [part for entry in self.entries for part in entry.parts]
        if all(isinstance(part, str) for part in parts):  # a template for text alone may not take a list
            return {"role": "user", "content": "\n".join(parts)}
        content = [CHAT.text_part(part) if isinstance(part, str) else part for part in parts]
        return {"role": "user", "content": content}


def write(instructions: str, items: Sequence[Item], parts: Mapping[File, Part], *, hears: bool) -> list[Body]:
    """A recording for a model that does not hear is left out until it has its transcript."""
    opening = leading_instructions(items)
    system = "\n\n".join(filter(None, [instructions, *(item.text for item in items[:opening])]))
    turns: list[Body | _UserTurn] = []
    for item in items[opening:]:
        if item.type == "function_call":
            _add_call(turns, item)
        elif item.type == "function_call_output":
            _add_output(turns, item)
        elif item.role == "assistant":
            if item.text:
                _add_assistant(turns, item.text)
        else:
            turn = turns.pop() if turns and isinstance(turns[-1], _UserTurn) else _UserTurn()
            assert isinstance(turn, _UserTurn)
            _add_content(turn, item, parts, hears=hears)
            turns += [turn] if turn.entries else []
    _give_user_a_turn(turns)
    messages = [turn.message() if isinstance(turn, _UserTurn) else turn for turn in turns]
    return [{"role": "system", "content": system}, *messages] if system else messages


def _add_content(turn: _UserTurn, item: Item, parts: Mapping[File, Part], *, hears: bool) -> None:
    for content in item.content:
        if isinstance(content, Text) and content.text:
            # Templates take a system message only at the start.
            text = f"(System message: {content.text})" if item.role == "system" else content.text
            turn.entries.append(_Entry([text]))
        elif isinstance(content, Image):
            labels = [f"\n[picture at {content.time_s:.1f} s]"] if content.is_labelled else []
            frame_s = -math.inf if content.time_s is None else content.time_s
            turn.entries.append(_Entry([*labels, parts[content.file].slot], frame_s))
        elif isinstance(content, Recording) and hears:
            for sound in content.sounds:
                labels = [_sound_label(sound.start_s, sound.end_s)] if sound.is_labelled else []
                turn.add_sound([*labels, parts[sound.file].slot], sound.end_s)
        elif isinstance(content, Recording) and content.sounds and content.transcript is not None:
            first, last = content.sounds[0], content.sounds[-1]
            label = f"{_sound_label(first.start_s, last.end_s)} " if last.is_labelled else ""
            turn.entries.append(_Entry([label + (without_special_tokens(content.transcript) or _NO_WORDS)]))


def _sound_label(start_s: float, end_s: float) -> str:
    return f"\n[microphone from {start_s:.1f} to {end_s:.1f} s]"


def _last_role(turns: Sequence[Body | _UserTurn]) -> str | None:
    if not turns:
        return None
    return "user" if isinstance(turns[-1], _UserTurn) else str(turns[-1]["role"])


def _give_user_a_turn(turns: list[Body | _UserTurn]) -> None:
    if _last_role(turns) in (None, "assistant"):
        turns.append(_UserTurn([_Entry([_SILENCE])]))


def _add_assistant(turns: list[Body | _UserTurn], text: str) -> None:
    _give_user_a_turn(turns)
    turns.append({"role": "assistant", "content": text})


def _add_call(turns: list[Body | _UserTurn], item: Item) -> None:
    """vLLM parses the arguments of earlier calls, so one malformed call would fail every later request."""
    try:
        msgspec.json.decode(item.payload, type=dict[str, msgspec.Raw])
        arguments = item.payload
    except (ValueError, RecursionError):
        arguments = msgspec.json.encode({"malformed": item.payload} if item.payload else {}).decode()
    if _last_role(turns) != "assistant":
        _add_assistant(turns, "")
    message = turns[-1]
    assert isinstance(message, dict)
    call = {"id": item.call_id, "type": "function", "function": {"name": item.name, "arguments": arguments}}
    message.setdefault("tool_calls", []).append(call)


def _add_output(turns: list[Body | _UserTurn], item: Item) -> None:
    """Frames keep coming while a tool runs, and must not come between the call and its output."""
    if not turns:
        _give_user_a_turn(turns)
    follows_frames = len(turns) > 1 and isinstance(turns[-1], _UserTurn) and turns[-1].is_only_frames
    message = {"role": "tool", "tool_call_id": item.call_id, "content": item.payload}
    turns.insert(-1 if follows_frames else len(turns), message)
