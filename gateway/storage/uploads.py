"""Uploaded files. Plain files and hard links, so that gateways can share the folder over NFS.

Format 1:

    FORMAT                     "1"
    owners/OWNER/ID.json       the record; a file exists from the moment that this does
    owners/OWNER/ID.data       its bytes, a hard link to the blob
    blobs/BLAKE3               one for each content; removed when nothing else links to it
    incoming/                  uploads in progress, each locked by its writer
    responses/                 stored responses, which have a format of their own
    resumable/                 uploads that arrive in pieces, which have a format of their own

Every method blocks. Callers on the event loop use a thread, except for `find`, `incoming` and
`require_space`, which are brief.
"""

import contextlib
import errno
import fcntl
import mimetypes
import os
import re
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import UNSET, Struct, UnsetType

from gateway.errors import ApiError, no_space, quote, reporting_full_disk
from gateway.storage.disk import locked, new_id, require_format, sync
from gateway.storage.json_file import read_if_intact
from gateway.storage.responses import ResponseStore
from gateway.storage.resumable import ResumableStore

FORMAT = "1"
_ID = re.compile(r"file-[0-9a-f]{32}")
# Uploads leave a tenth of the disk free, or this if it is less, for logs, prepared media and engines.
_MAX_RESERVE_BYTES = 2 << 30
_CLOCK_TICK_S = 0.05  # two changes to a folder that are closer than this may get the same time


class Record(Struct, frozen=True):
    id: str
    filename: str
    purpose: str
    bytes: int
    digest: str
    created_at: int
    expires_at: int | None = None
    mime_type: str | UnsetType = UNSET  # Gemini's and Anthropic's uploads have it; older gateways skip it

    @property
    def content_type(self) -> str:
        return self.mime_type or mimetypes.guess_type(self.filename)[0] or "application/octet-stream"

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()


@dataclass(frozen=True)
class Usage:
    files: int
    bytes: int  # one content counts once
    largest_bytes: int


@dataclass(frozen=True)
class Quota:
    """What one owner may store."""

    max_files: int
    max_bytes: int

    def allows(self, files: int, size: int) -> bool:
        return files <= self.max_files and size <= self.max_bytes

    def exceeded(self, files: int) -> ApiError:
        if files > self.max_files:
            message = f"This key is at its limit of {self.max_files:,} files. Delete some first."
        else:
            message = f"This key's files would pass its quota of {self.max_bytes:,} bytes. Delete some first."
        return ApiError(413, message, code="quota_exceeded")


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked():
            require_format(root, FORMAT)
            for name in ("owners", "blobs", "incoming"):
                (root / name).mkdir(exist_ok=True)
            self.responses = ResponseStore(root / "responses")
            self.resumable = ResumableStore(root / "resumable")
        self._stored_bytes: dict[str, tuple[float, int]] = {}  # by owner, with its folder's last change

    def _locked(self) -> contextlib.AbstractContextManager[int]:
        return locked(self._root / "lock")

    @contextlib.contextmanager
    def incoming(self) -> Iterator[Path]:
        """A path to write an upload to. It is gone afterwards, and `sweep` removes it after a crash."""
        path = self._root / "incoming" / secrets.token_hex(16)
        with reporting_full_disk():
            lock = path.open("x")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield path
            finally:
                path.unlink(missing_ok=True)
                threading.Thread(target=lock.close).start()  # this frees the space, which may take seconds

    def spare_bytes(self) -> int:
        """What may be written before only the disk's reserve is left. Some file systems report no size."""
        disk = shutil.disk_usage(self._root)
        return disk.free - min(_MAX_RESERVE_BYTES, disk.total // 10) if disk.total else sys.maxsize

    def require_space(self, size: int) -> None:
        """Raises if writing `size` more bytes would cut into the disk's reserve."""
        if size > self.spare_bytes():
            raise no_space(OSError(errno.ENOSPC, "Only the reserve is left"))

    def make_space(self, owner: str, size: int) -> None:
        """Removes the owner's oldest stored responses, if only they keep an upload off the disk."""
        lacking_bytes, stored_bytes = size - self.spare_bytes(), self.responses.stored_bytes(owner)
        if 0 < lacking_bytes <= stored_bytes:
            self.responses.trim(owner, stored_bytes - lacking_bytes)

    def stored_bytes(self, owner: str) -> int:
        """Of the owner's uploads. They are counted again only once they have changed."""
        try:
            changed_at = (self._root / "owners" / owner).stat().st_mtime
        except FileNotFoundError:
            return 0
        if (known := self._stored_bytes.get(owner)) and known[0] == changed_at:
            return known[1]
        is_settled = time.time() - changed_at > _CLOCK_TICK_S
        size = self._usage(owner).bytes
        if is_settled:
            self._stored_bytes[owner] = changed_at, size
        return size

    def usage(self, owner: str, quota: Quota, new_bytes: int) -> Usage:
        """Exact if it matters: expired files are removed first if a new file would not fit beside them."""
        usage = self._usage(owner)
        if quota.allows(usage.files + 1, usage.bytes + new_bytes):
            return usage
        with self._locked():
            self._remove_expired(owner)
            return self._usage(owner)

    def _remove_expired(self, owner: str) -> None:
        for path in (self._root / "owners" / owner).glob("*.json"):
            if (record := read_if_intact(path, Record)) and record.expired:
                self._remove(owner, record)

    def _usage(self, owner: str) -> Usage:
        """It reads no record, so expired files count."""
        sizes, count = {}, 0
        with contextlib.suppress(FileNotFoundError), os.scandir(self._root / "owners" / owner) as entries:
            for entry in (entry for entry in entries if entry.name.endswith(".data")):
                with contextlib.suppress(FileNotFoundError):
                    sizes[entry.inode()], count = entry.stat().st_size, count + 1
        return Usage(count, sum(sizes.values()), max(sizes.values(), default=0))

    def add(
        self,
        owner: str,
        upload: Path,
        digest: str,
        filename: str,
        purpose: str,
        lifetime_s: int | None,
        quota: Quota,
        mime_type: str = "",
    ) -> Record:
        now = int(time.time())
        record = Record(
            id=new_id("file-"),
            filename=filename,
            purpose=purpose,
            bytes=upload.stat().st_size,
            digest=digest,
            created_at=now,
            expires_at=now + lifetime_s if lifetime_s else None,
            mime_type=mime_type or UNSET,
        )
        folder, blob = self._root / "owners" / owner, self._root / "blobs" / digest
        sync(upload)  # even if another owner has this content: the time taken must not tell
        with self._locked():
            try:
                folder.mkdir(exist_ok=True)
                if not blob.exists():
                    upload.rename(blob)
                (folder / f"{record.id}.data").hardlink_to(blob)
                self._enforce(owner, quota)
                draft = folder / f"{record.id}.draft"
                draft.write_bytes(msgspec.json.encode(record))
                sync(draft)
                draft.rename(draft.with_suffix(".json"))
                sync(folder)
            except BaseException:
                self._remove(owner, record)
                raise
        with contextlib.suppress(OSError):  # stored responses count in the quota too, but give way to files
            self.responses.trim(owner, quota.max_bytes - self.stored_bytes(owner))
        return record

    def _enforce(self, owner: str, quota: Quota) -> None:
        usage = self._usage(owner)
        if not quota.allows(usage.files, usage.bytes):
            self._remove_expired(owner)
            usage = self._usage(owner)
        if not quota.allows(usage.files, usage.bytes):
            raise quota.exceeded(usage.files)

    def find(self, owner: str, file_id: str) -> tuple[Record, Path]:
        path = self._root / "owners" / owner / f"{file_id}.json"
        record = read_if_intact(path, Record) if _ID.fullmatch(file_id) else None
        if record is None or record.expired:
            raise not_found(file_id)
        return record, path.with_suffix(".data")

    def find_media(self, owner: str, file_id: str) -> tuple[Record, Path]:
        """An upload, or else a file that was sent inside a stored response's input."""
        if found := self.responses.find_media(owner, file_id):
            digest, path = found
            return Record(file_id, filename="", purpose="", bytes=0, digest=digest, created_at=0), path
        return self.find(owner, file_id)

    def records(self, owner: str, *, newest_first: bool, after: str | None) -> Iterator[Record]:
        """`after` need not exist any more, so deleting while paging skips nothing."""
        for path in sorted((self._root / "owners" / owner).glob("*.json"), reverse=newest_first):
            later = after is None or (path.stem < after if newest_first else path.stem > after)
            if later and (record := read_if_intact(path, Record)) and not record.expired:
                yield record

    def hand_over(self, owner: str, new_owner: str) -> None:
        """Files are linked before they are unlinked, so a crash loses none and the next call finishes."""
        self.responses.hand_over(owner, new_owner)
        old, new = self._root / "owners" / owner, self._root / "owners" / new_owner
        if not old.exists():
            return
        with self._locked():
            new.mkdir(exist_ok=True)
            records = list(old.glob("*.json"))
            for record in records:
                for path in (record.with_suffix(".data"), record):
                    with contextlib.suppress(FileExistsError):
                        (new / path.name).hardlink_to(path)
            sync(new)
            for record in records:
                record.unlink()
            shutil.rmtree(old, ignore_errors=True)

    def delete(self, owner: str, record: Record) -> None:
        with self._locked():
            self._remove(owner, record)

    def _remove(self, owner: str, record: Record) -> None:
        for suffix in ("json", "draft", "data"):
            (self._root / "owners" / owner / f"{record.id}.{suffix}").unlink(missing_ok=True)
        blob = self._root / "blobs" / record.digest
        if blob.exists() and blob.stat().st_nlink == 1:
            blob.unlink()

    def owners(self) -> list[str]:
        return [folder.name for folder in self._root.glob("owners/*/") if any(folder.glob("*.json"))]

    def remove_owner(self, owner: str) -> None:
        for path in (self._root / "owners" / owner).glob("*.json"):
            if record := read_if_intact(path, Record):
                self.delete(owner, record)

    def sweep(self) -> None:
        """Remove expired files, and what a crash left behind."""
        self.resumable.sweep()
        for path in self._root.glob("owners/*/*.json"):
            if (record := read_if_intact(path, Record)) and record.expired:
                self.delete(path.parent.name, record)
        with self._locked():
            for path in self._root.glob("incoming/*"):
                with contextlib.suppress(OSError), path.open("r+") as file:
                    if path.stat().st_size or path.stat().st_mtime < time.time() - 5:  # else not yet locked
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()
            for path in self._root.glob("owners/*/file-*"):
                if not path.with_suffix(".json").exists():
                    path.unlink()
            for path in self._root.glob("blobs/*"):
                if path.stat().st_nlink == 1:
                    path.unlink()
        self.responses.sweep()


def not_found(file_id: str) -> ApiError:
    return ApiError(404, f"There is no file {quote(file_id)}. It may have expired.", code="file_not_found")
