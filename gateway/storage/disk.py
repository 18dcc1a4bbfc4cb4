"""What every kind of stored data needs: a format version, ids, a lock, and ways to list and sync."""

import contextlib
import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path


class StoreError(Exception):
    pass


def require_format(root: Path, version: str) -> None:
    """Marks a new folder with its format version, and refuses a folder that has another."""
    marker = root / "FORMAT"
    found = marker.read_text().strip() if marker.exists() else ""
    if found not in ("", version):
        raise StoreError(f"The files in {root} have format {found}, from a newer avgate. Upgrade avgate.")
    if not found:
        with contextlib.suppress(OSError):  # on a full disk, the next start writes it
            root.mkdir(mode=0o700, exist_ok=True)
            marker.write_text(f"{version}\n")


def new_id(prefix: str) -> str:
    """Ids sort by age, because each begins with the time in microseconds."""
    return f"{prefix}{int(time.time() * 1e6):014x}{secrets.token_hex(9)}"


def names(folder: Path) -> Iterator[str]:
    """In no order. A folder that is missing has none."""
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        yield from (entry.name for entry in entries)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[int]:
    """Waits until no other thread or gateway has this file locked, and gives its descriptor."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
