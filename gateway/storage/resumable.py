"""Uploads that arrive in pieces. They are on disk, so that any gateway that shares the folder can go on.

Format 1:

    FORMAT                 "1"
    sessions/ID.json       what was declared at the start, and in the end the id of the stored file
    owners/OWNER/ID.part   the bytes so far, locked while a request adds to them

Every method blocks.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import time
from pathlib import Path
from typing import BinaryIO

import msgspec
from blake3 import blake3
from msgspec import Struct

from gateway.errors import ApiError
from gateway.storage.disk import require_format
from gateway.storage.json_file import read_if_intact

FORMAT = "1"
MAX_UNFINISHED = 1000  # for one owner
IDLE_LIFETIME_S = 24 * 3600
_FINISHED_LIFETIME_S = 600  # for a client that lost the last reply, and asks again
_ID = re.compile(r"[0-9a-f]{48}")


class Session(Struct, frozen=True):
    id: str  # a secret: whoever has it can add to the upload
    owner: str
    filename: str
    mime_type: str
    declared_bytes: int | None
    file_id: str | None = None


def not_found() -> ApiError:
    message = "There is no such upload. It was cancelled or it expired, so start it again."
    return ApiError(404, message, code="upload_not_found")


class ResumableStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        require_format(root, FORMAT)

    def _record_path(self, session_id: str) -> Path:
        return self._root / "sessions" / f"{session_id}.json"

    def part_path(self, session: Session) -> Path:
        return self._root / "owners" / session.owner / f"{session.id}.part"

    def start(self, owner: str, filename: str, mime_type: str, declared_bytes: int | None) -> Session:
        if len(self._part_sizes(owner)) >= MAX_UNFINISHED:
            message = f"This key has {MAX_UNFINISHED:,} unfinished uploads. Finish or cancel some."
            raise ApiError(429, message, code="overloaded", retry_after_s=60)
        session = Session(secrets.token_hex(24), owner, filename, mime_type, declared_bytes)
        self.part_path(session).parent.mkdir(parents=True, exist_ok=True)
        self.part_path(session).touch()
        self._write(session)
        return session

    def _write(self, session: Session) -> None:
        path = self._record_path(session.id)
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(session))
        draft.rename(path)

    def find(self, session_id: str) -> Session:
        if _ID.fullmatch(session_id) and (session := read_if_intact(self._record_path(session_id), Session)):
            return session
        raise not_found()

    def open(self, session: Session) -> BinaryIO:
        """The bytes so far, positioned at their end, and locked until the file is closed."""
        path = self.part_path(session)
        with contextlib.ExitStack() as on_failure:
            try:
                file = on_failure.enter_context(path.open("r+b"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.stat()  # the lock's last holder may have made this a stored file, which must not change
            except FileNotFoundError:
                raise not_found() from None
            except BlockingIOError:
                message = "Another request is adding to this upload. Try again shortly."
                raise ApiError(409, message, code="upload_busy", retry_after_s=1) from None
            file.seek(0, os.SEEK_END)
            on_failure.pop_all()
        return file

    def digest(self, session: Session) -> str:
        with self.part_path(session).open("rb") as file:
            return hashlib.file_digest(file, blake3).hexdigest()  # type: ignore[type-var]

    def finish(self, session: Session, file_id: str) -> None:
        self.part_path(session).unlink(missing_ok=True)  # the store takes it only if its content is new
        self._write(msgspec.structs.replace(session, file_id=file_id))

    def cancel(self, session: Session) -> None:
        self._record_path(session.id).unlink(missing_ok=True)
        self.part_path(session).unlink(missing_ok=True)

    def unfinished_bytes(self, owner: str) -> int:
        return sum(self._part_sizes(owner))

    def _part_sizes(self, owner: str) -> list[int]:
        sizes = []
        for path in (self._root / "owners" / owner).glob("*.part"):
            with contextlib.suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        return sizes

    def sweep(self) -> None:
        """Removes abandoned uploads, and the records of those that have ended."""
        unfinished = set()
        for path in self._root.glob("owners/*/*.part"):
            if not _remove_if_older(path, IDLE_LIFETIME_S):
                unfinished.add(path.stem)
        for path in self._root.glob("sessions/*"):
            if path.stem not in unfinished:
                _remove_if_older(path, _FINISHED_LIFETIME_S)


def _remove_if_older(path: Path, age_s: float) -> bool:
    with contextlib.suppress(FileNotFoundError):
        if path.stat().st_mtime < time.time() - age_s:
            path.unlink()
            return True
    return False
