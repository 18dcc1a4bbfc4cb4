"""Small JSON files that are read whole and replaced whole. Every function blocks."""

from pathlib import Path
from typing import TypeVar

import msgspec

from gateway.storage.disk import StoreError, sync

T = TypeVar("T")


def read(path: Path, shape: type[T]) -> T | None:
    """None if there is no such file."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise StoreError(f"{path} is damaged ({error}). Restore it from a backup, or delete it.") from None


def read_if_intact(path: Path, shape: type[T]) -> T | None:
    """For one record among many, which counts as missing if a crash has damaged it."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def write(path: Path, content: object) -> None:
    """A reader, or a start after a crash, finds the old content or the new. The caller holds a lock."""
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(content)))
    sync(draft)
    draft.rename(path)
