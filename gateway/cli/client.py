"""The commands' connection to a running gateway."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import httpx
import pybase64

from gateway.cli.failure import Failure

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Refusal(Failure):
    """The gateway answered with an error."""

    def __init__(self, message: str, status: int, code: str | None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def printable(text: str) -> str:
    """A model's words must not drive the terminal."""
    return _CONTROLS.sub("", text)


def _check(reply: httpx.Response) -> None:
    if reply.is_error:
        reply.read()
        try:
            error = reply.json()["error"]
            message, code = error["message"], error.get("code")
        except (ValueError, LookupError, TypeError):
            message, code = f"{reply.url} answered {reply.status_code}. Is that an avgate gateway?", None
        hint = " Set AVGATE_API_KEY." if reply.status_code == 401 else ""
        raise Refusal(printable(message) + hint, reply.status_code, code)


def _sendable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def upload(
    gateway: httpx.Client, name: str, content: IO[bytes] | bytes, purpose: str, lifetime_s: int
) -> str:
    """Returns the file's id. The lifetime removes it even if the command is killed."""
    fields = {"purpose": purpose, "expires_after[anchor]": "created_at", "expires_after[seconds]": lifetime_s}
    reply = gateway.post("/v1/files", data=fields, files={"file": (_sendable(name), content)})
    return str(reply.json()["id"])


def inline_part(path: Path) -> dict[str, Any]:
    data = f"data:;base64,{pybase64.b64encode_as_string(path.read_bytes())}"
    return {"type": "file", "file": {"file_data": data, "filename": _sendable(path.name)}}


def uploaded_part(file_id: str) -> dict[str, Any]:
    return {"type": "file", "file": {"file_id": file_id}}


def messages(system: str | None, parts: list[dict[str, Any]], question: str) -> list[dict[str, Any]]:
    turn = {"role": "user", "content": [*parts, {"type": "text", "text": question}]}
    return [{"role": "system", "content": system}, turn] if system else [turn]


def stated(options: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were not given."""
    return {name: value for name, value in options.items() if value is not None}


@contextlib.contextmanager
def connect(url: str, api_key: str | None) -> Iterator[httpx.Client]:
    """Any error reply raises Failure."""
    base = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    try:
        with httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(None, connect=5),
            event_hooks={"response": [_check]},
            trust_env=httpx.URL(base).host not in ("127.0.0.1", "localhost", "::1"),
            verify=httpx.URL(base).scheme == "https",  # loading the certificates is half of the start
        ) as gateway:
            yield gateway
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise Failure(
            f"No gateway answers at {base} ({error}). Start one with `avgate serve`, or set --url."
        ) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Failure(f"The connection to {base} failed: {error}") from None
