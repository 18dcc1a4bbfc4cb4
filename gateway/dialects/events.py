"""Server-sent events: the one place that frames and parses them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

CONTENT_TYPE = "text/event-stream; charset=utf-8"
END = b"\n\n"
DONE = b"data: [DONE]" + END


class Event(NamedTuple):
    name: str | None
    data: dict[str, Any] | None  # None for a comment, and for OpenAI's [DONE]
    raw: bytes


def frame(data: object, name: str | None = None) -> bytes:
    head = f"event: {name}\n".encode() if name else b""
    return head + b"data: " + msgspec.json.encode(data) + END


def comment(text: str) -> bytes:
    return f": {text}".encode() + END


def split(events: bytes) -> list[bytes]:
    """Each event with its blank line, which only the last may lack."""
    *whole, rest = events.split(END)
    return [event + END for event in whole] + ([rest] if rest else [])


def parse(events: bytes) -> list[Event]:
    return [_parse(event) for event in split(events)]


def _parse(event: bytes) -> Event:
    fields = [line.partition(b":") for line in event.splitlines()]
    name = next((value.strip().decode(errors="replace") for key, _, value in fields if key == b"event"), None)
    text = b"\n".join(value for key, _, value in fields if key == b"data")
    try:
        return Event(name, msgspec.json.decode(text, type=dict[str, Any]), event)
    except ValueError:
        return Event(name, None, event)


def rewrite(events: bytes, change: Callable[[dict[str, Any]], None]) -> bytes:
    """Lets `change` alter the data of each event that has any."""
    written = []
    for event in parse(events):
        if event.data is None:
            written.append(event.raw)
        else:
            change(event.data)
            written.append(frame(event.data, event.name))
    return b"".join(written)
