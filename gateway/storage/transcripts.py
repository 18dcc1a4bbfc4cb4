"""The words of spoken answers, kept for an hour because a later turn may name one only by its audio's id.

Each is a file, EXPIRY/HASH, so gateways can share the folder. EXPIRY is the Unix time at which that folder
is removed. HASH is of the owner and the id, so one key cannot name another's answer.

Every method blocks. Callers on the event loop use a thread.
"""

import re
import secrets
import shutil
import time
from pathlib import Path

from blake3 import blake3

LIFETIME_S = 3600  # as OpenAI's

_STEP_S = 600  # answers that expire within this time of each other share a folder
_ID = re.compile(r"audio_([0-9a-f]{8})[0-9a-f]{24}")


def new_id() -> str:
    """It begins with its expiry time."""
    expires_at = (int(time.time()) + LIFETIME_S) // _STEP_S * _STEP_S + _STEP_S
    return f"audio_{expires_at:08x}{secrets.token_hex(12)}"


def expires_at(audio_id: str) -> int:
    """0 for an id that avgate did not make."""
    found = _ID.fullmatch(audio_id)
    return int(found[1], 16) if found else 0


class Transcripts:
    def __init__(self, root: Path) -> None:
        self._root = root

    def _path(self, owner: str, audio_id: str) -> Path:
        return self._root / str(expires_at(audio_id)) / blake3(f"{owner} {audio_id}".encode()).hexdigest(16)

    def add(self, owner: str, audio_id: str, text: str) -> None:
        path = self._path(owner, audio_id)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(".draft")  # a full disk must not leave half an answer
        draft.write_bytes(text.encode())
        draft.rename(path)

    def find(self, owner: str, audio_id: str) -> str | None:
        if expires_at(audio_id) <= time.time():
            return None
        try:
            return self._path(owner, audio_id).read_bytes().decode()
        except FileNotFoundError:
            return None

    def sweep(self) -> None:
        for folder in self._root.glob("[0-9]*"):
            if folder.name.isdigit() and int(folder.name) <= time.time():
                shutil.rmtree(folder, ignore_errors=True)
