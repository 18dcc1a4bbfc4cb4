"""Parses a request's JSON without copying or scanning the media inside it."""

import gc
import mmap
import re
import secrets
from typing import Any

import msgspec

from gateway.errors import invalid, too_large
from gateway.media.parts import LongString

MAX_DEPTH = 128
MAX_TEXT_BYTES = 32 << 20  # all that is not media; a context of a million tokens is about 4 MB
MAX_VALUES = 2_000_000  # parsed, each may take 24 times its bytes

RawBody = bytes | mmap.mmap

_STRIDE = 16 << 10
# Outside a string a quote is followed by punctuation, so this can only match a string's beginning.
_MEDIA_START = re.compile(rb"data:|[\w+/\\-]{64}")
_BOM = b"\xef\xbb\xbf"
_decode = msgspec.json.Decoder().decode


class LongStrings:
    """Stands in for the strings that were lifted out of a body."""

    def __init__(self) -> None:
        self.prefix = ""
        self._strings: dict[str, LongString] = {}
        self._claimed: set[str] = set()
        self.media_bytes = 0

    def add(self, raw: memoryview) -> bytes:
        self.prefix = self.prefix or secrets.token_hex(8)
        token = f"{self.prefix}-{len(self._strings)}"
        self._strings[token] = LongString(raw)
        return token.encode()

    def claim(self, text: str) -> str | LongString:
        """The media that a reference stands for."""
        if text not in self._strings:
            return text
        self._claimed.add(text)
        self.media_bytes += len(self._strings[text].raw)
        return self._strings[text]

    def restore(self, node: Any) -> Any:
        """Put back those that turned out to be no media, and let go of the body."""
        strings, self._strings = self._strings, {}
        left = {token: string for token, string in strings.items() if token not in self._claimed}
        _check_text_size(sum(len(string.raw) for string in left.values()))
        return _restore(node, left) if left else node


def _restore(node: Any, strings: dict[str, LongString]) -> Any:
    if isinstance(node, dict):
        return {_restore(key, strings): _restore(value, strings) for key, value in node.items()}
    if isinstance(node, list):
        return [_restore(value, strings) for value in node]
    return _parse(b'"%b"' % bytes(strings[node].raw)) if isinstance(node, str) and node in strings else node


def _lift(body: RawBody, strings: LongStrings) -> bytes:
    """Looks for quotes only around every 16th kilobyte, which no long string can slip between."""
    view, pieces, copied, at = memoryview(body), [], 0, _STRIDE
    while at < len(body):
        opening = body.rfind(b'"', max(copied, at - _STRIDE), at)
        closing = body.find(b'"', at)
        if closing < 0:
            break
        unescaped = opening > 0 and b"\\" not in (body[opening - 1 : opening], body[closing - 1 : closing])
        if unescaped and closing - opening > _STRIDE and _MEDIA_START.match(body, opening + 1):
            pieces += [view[copied : opening + 1], memoryview(strings.add(view[opening + 1 : closing]))]
            copied = closing
        at = closing + _STRIDE
    pieces.append(view[copied:])
    _check_text_size(sum(map(len, pieces)))
    return b"".join(pieces)


def _check_text_size(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise too_large(f"Apart from its media, a request is limited to {MAX_TEXT_BYTES >> 20} MiB.")


def _parse(text: bytes) -> Any:
    try:
        return _decode(text)
    except RecursionError:
        raise invalid(f"The JSON is nested more than {MAX_DEPTH} deep.") from None
    except UnicodeDecodeError:
        raise invalid("The body is not UTF-8.", code="invalid_json") from None
    except msgspec.DecodeError as error:
        hint = " It is UTF-16; send UTF-8." if b"\0" in text[:4] else ""
        raise invalid(f"The body is not valid JSON ({error}).{hint}", code="invalid_json") from None


def _too_deep(root: Any) -> bool:
    """`gc.get_referents` lists the values of many containers in C, several times as fast as a loop."""
    level = [root]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)
    return any(isinstance(node, dict | list) for node in level)


def max_bytes(max_inline_bytes: int) -> int:
    """Of a whole body. Base64 adds a third to its media, and line breaks a little more."""
    return int(max_inline_bytes * 1.4) + MAX_TEXT_BYTES


def parse(body: RawBody) -> tuple[dict[str, Any], LongStrings]:
    strings = LongStrings()
    text = (_lift(body, strings) if len(body) > 2 * _STRIDE else bytes(body)).removeprefix(_BOM)
    if len(text) > MAX_VALUES and sum(map(text.count, b",[{")) > MAX_VALUES:
        raise too_large(f"The JSON has too many values: over {MAX_VALUES:,} commas and brackets.")
    parsed = _parse(text)
    if not isinstance(parsed, dict):
        raise invalid("The body must be a JSON object.", code="invalid_json")
    if text.count(b"[") + text.count(b"{") > MAX_DEPTH and _too_deep(parsed):
        raise invalid(f"The JSON is nested more than {MAX_DEPTH} deep.")
    return parsed, strings
