"""A client that costs almost nothing: bodies are encoded beforehand, and go to the socket uncopied."""

import http.client
import json
import os
import time
from dataclasses import dataclass
from functools import cache

import pybase64

_MIMES = {".jpg": "image/jpeg", ".wav": "audio/wav", ".mp3": "audio/mpeg", ".webm": "video/webm"}
# What may follow a file's last byte without changing it: the header of eight bytes of padding.
_PADDING = {".mp4": b"\0\0\0\x10free", ".webm": b"\xec\x88", ".wav": b"junk\x08\0\0\0", ".jpg": b""}


@cache
def _encoded(path):
    """The base64 of the file's whole groups of three bytes, and the bytes that are left."""
    data = path.read_bytes()
    whole = len(data) // 3 * 3
    return pybase64.b64encode(data[:whole]), data[whole:]


class UnseenFile:
    """A file with random padding, so that no cache has met it."""

    def __init__(self, path):
        self.path, self.uuid = path, os.urandom(4).hex()
        mark = self.uuid.encode()
        self.padding = b"TAG" + mark.ljust(125) if path.suffix == ".mp3" else _PADDING[path.suffix] + mark
        self._head, rest = _encoded(path)
        self._tail = pybase64.b64encode(rest + self.padding)

    def inline(self, question, options=None, **fields):
        """A request's body, in pieces."""
        mime = _MIMES.get(self.path.suffix, "video/mp4")
        key = f"{mime.partition('/')[0]}_url"
        part = {"type": key, key: {"url": f"data:{mime};base64,FILE"}, "uuid": self.uuid} | (options or {})
        before, after = chat(part, question, **fields)[0].split(b"FILE")
        return [before, self._head, self._tail + after]


def chat(*content, **fields):
    parts = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    body = {
        "model": "qwen",
        "messages": [{"role": "user", "content": parts}],
        "max_tokens": 1,
        "stream": True,
    }
    return [json.dumps(body | {"stream_options": {"include_usage": True}} | fields).encode()]


@dataclass(frozen=True)
class Timing:
    seconds: float
    prompt_tokens: int
    phases: str  # avgate's Server-Timing header


def _post(port, path, pieces, content_type="application/json"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    headers = {"Content-Type": content_type, "Content-Length": sum(map(len, pieces)), "Connection": "close"}
    connection.request("POST", path, pieces, headers)
    reply = connection.getresponse()
    if reply.status != 200:
        raise RuntimeError(f"{reply.status}: {reply.read(400)}")
    return reply


def first_token(port, pieces):
    """The answer has one token, and vLLM sends a stream's first event together with it."""
    began = time.perf_counter()
    with _post(port, "/v1/chat/completions", pieces) as reply:
        first_event = reply.readline()
        seconds = time.perf_counter() - began
        if b'"error"' in first_event:
            raise RuntimeError(first_event[:400])
        last_event = json.loads(reply.read().split(b"data: ")[-2])
    return Timing(seconds, last_event["usage"]["prompt_tokens"], reply.getheader("server-timing", ""))


def inspect(port, pieces):
    with _post(port, "/v1/media/inspect", pieces) as reply:
        return json.load(reply)


def upload(port, file):
    """Returns a part that names it."""
    opening = b'--bound\r\nContent-Disposition: form-data; name="file"; filename="clip"\r\n\r\n'
    pieces = [opening, file.path.read_bytes(), file.padding + b"\r\n--bound--\r\n"]
    with _post(port, "/v1/files", pieces, "multipart/form-data; boundary=bound") as reply:
        return {"type": "file", "file": {"file_id": json.load(reply)["id"]}}
