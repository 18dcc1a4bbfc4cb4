"""Batches. Plain files and hard links, like the uploads, so that gateways can share the folder.

Format 1:

    FORMAT                   "1"
    owners/OWNER/ID.json     a `Batch`; a batch exists from the moment that this does
    owners/OWNER/lock        locked while one of the owner's records is changed
    running/OWNER.ID/        exists until the batch has ended
        claim                locked by the one gateway that runs the batch, and freed if that gateway dies
        input.jsonl          a hard link to the upload, which the owner may therefore delete
        output.jsonl         the results so far, as `batch_results.py` describes
        error.jsonl

When a batch ends, its results become ordinary uploads. Every method blocks.
"""

import contextlib
import fcntl
import itertools
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal

import msgspec
from blake3 import blake3
from msgspec import Struct
from msgspec.structs import replace

from gateway.errors import ApiError, quote
from gateway.storage import disk
from gateway.storage.json_file import read_if_intact
from gateway.storage.uploads import Quota, Store

FORMAT = "1"
INPUT_FILE = "input.jsonl"
MAX_UNFINISHED = 100  # of one owner
_MAX_KEPT = 10_000  # of one owner
_KEPT_S = 30 * 86400
_NO_QUOTA = Quota(sys.maxsize, sys.maxsize)
_ID = re.compile(r"batch_[0-9a-f]{32}")

Status = Literal[
    "validating", "failed", "in_progress", "finalizing", "completed", "expired", "cancelling", "cancelled"
]


class InputError(Struct, frozen=True):
    """A reason why an input file was refused."""

    code: str
    message: str
    param: str | None = None
    line: int | None = None


class Progress(Struct):
    """The totals of the results so far."""

    completed: int = 0
    failed: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0


class Batch(Struct, frozen=True, omit_defaults=True):
    id: str
    endpoint: str
    input_file_id: str
    created_at: int
    expires_at: int
    metadata: dict[str, str] | None = None
    output_lifetime_s: int | None = None
    key_models: tuple[str, ...] | None = None  # the `models` of the key that made it

    status: Status = "validating"
    errors: tuple[InputError, ...] = ()
    model: str | None = None
    total: int = 0
    progress: Progress = msgspec.field(default_factory=Progress)
    paused_reason: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None

    in_progress_at: int | None = None
    finalizing_at: int | None = None
    completed_at: int | None = None
    failed_at: int | None = None
    expired_at: int | None = None
    cancelling_at: int | None = None
    cancelled_at: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "expired", "cancelled")

    def with_status(self, status: Status) -> "Batch":
        """Each status after the first has a field for the time at which it began."""
        return replace(self, status=status, paused_reason=None, **{f"{status}_at": int(time.time())})


def _not_found(batch_id: str) -> ApiError:
    return ApiError(404, f"There is no batch {quote(batch_id)}.", code="batch_not_found")


class Claim:
    """The right to run a batch, which one gateway has at a time."""

    def __init__(self, owner: str, batch: Batch, folder: Path, descriptor: int) -> None:
        self.owner, self.batch, self.folder = owner, batch, folder
        self._descriptor = descriptor

    def release(self) -> None:
        os.close(self._descriptor)


class BatchStore:
    def __init__(self, root: Path, uploads: Store) -> None:
        self._uploads = uploads
        self._owners, self._running = root / "owners", root / "running"
        disk.require_format(root, FORMAT)

    def _record(self, owner: str, batch_id: str) -> Path:
        return self._owners / owner / f"{batch_id}.json"

    def _folder(self, owner: str, batch_id: str) -> Path:
        return self._running / f"{owner}.{batch_id}"

    def _locked(self, owner: str) -> contextlib.AbstractContextManager[int]:
        (self._owners / owner).mkdir(parents=True, exist_ok=True)
        return disk.locked(self._owners / owner / "lock")

    def _read(self, owner: str, batch_id: str) -> Batch | None:
        return read_if_intact(self._record(owner, batch_id), Batch)

    def _write(self, owner: str, batch: Batch) -> None:
        draft = self._owners / owner / "draft"
        draft.write_bytes(msgspec.json.encode(batch))
        disk.sync(draft)
        draft.rename(self._record(owner, batch.id))
        disk.sync(draft.parent)

    def add(self, owner: str, batch: Batch, upload: Path) -> None:
        folder = self._folder(owner, batch.id)
        with self._locked(owner):
            if len(self._unfinished_of(owner)) >= MAX_UNFINISHED:
                message = f"This key has {MAX_UNFINISHED} unfinished batches. Wait for one, or cancel one."
                raise ApiError(429, message, code="too_many_batches", retry_after_s=30)
            try:
                folder.mkdir(parents=True)
                (folder / INPUT_FILE).hardlink_to(upload)
                disk.sync(folder)
                disk.sync(self._running)
                self._write(owner, batch)
            except BaseException:
                self._record(owner, batch.id).unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                raise

    def find(self, owner: str, batch_id: str) -> Batch:
        if _ID.fullmatch(batch_id) and (batch := self._read(owner, batch_id)):
            return batch
        raise _not_found(batch_id)

    def _ids(self, owner: str) -> list[str]:
        """Oldest first."""
        return sorted(path.stem for path in (self._owners / owner).glob("*.json"))

    def newest_first(self, owner: str, after: str | None) -> Iterator[Batch]:
        for batch_id in reversed(self._ids(owner)):
            if (after is None or batch_id < after) and (batch := self._read(owner, batch_id)):
                yield batch

    def update(self, owner: str, batch_id: str, change: Callable[[Batch], Batch]) -> Batch:
        """`change` gets the batch as it is now, which another gateway may have cancelled."""
        self.find(owner, batch_id)  # so that a wrong id makes no folder
        with self._locked(owner):
            before = self.find(owner, batch_id)
            if (after := change(before)) != before:
                self._write(owner, after)
            return after

    def unfinished(self) -> list[tuple[str, str]]:
        """The owner and the id of each."""
        parts = (name.partition(".") for name in sorted(disk.names(self._running)))
        return [(owner, batch_id) for owner, _, batch_id in parts]

    def _unfinished_of(self, owner: str) -> list[str]:
        return [batch_id for each, batch_id in self.unfinished() if each == owner]

    def claim(self, owner: str, batch_id: str) -> Claim | None:
        """None if the batch is claimed already, or needs no more work."""
        folder = self._folder(owner, batch_id)
        with self._locked(owner):
            batch = self._read(owner, batch_id)
            if batch is None or batch.has_ended:  # a crash left the folder behind
                shutil.rmtree(folder, ignore_errors=True)
                return None
            descriptor = os.open(folder / "claim", os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                return None
            return Claim(owner, batch, folder, descriptor)

    def publish(self, claim: Claim, results: Path) -> str | None:
        """Makes an upload of a finished file of results, unless it is empty, and returns the upload's id.

        The quota does not refuse it, because the batch was held to the quota as it ran.
        """
        if not results.stat().st_size:
            return None
        owner, batch = claim.owner, claim.batch
        name, digest = f"{batch.id}_{results.name}", blake3().update_mmap(results).hexdigest()
        uploads = self._uploads.records(owner, newest_first=True, after=None)
        for record in itertools.takewhile(lambda each: each.created_at >= batch.created_at, uploads):
            if record.filename == name and record.digest == digest:  # it was made just before a crash
                return record.id
        link = claim.folder / "upload"  # `add` takes away the file that it is given
        link.unlink(missing_ok=True)
        link.hardlink_to(results)
        return self._uploads.add(
            owner, link, digest, name, "batch_output", batch.output_lifetime_s, _NO_QUOTA
        ).id

    def hand_over(self, new_owners: Mapping[str, str]) -> None:
        """Moves the batches of each owner that is a key of the mapping."""
        for owner in new_owners.keys() & disk.names(self._owners):
            self._hand_over(owner, new_owners[owner])

    def _hand_over(self, owner: str, new_owner: str) -> None:
        """A batch that is still claimed is left for a later call. After a crash, the next call finishes."""
        if not self._ids(owner):
            return
        with self._locked(new_owner):
            for batch_id in self._ids(owner):
                folder = self._folder(owner, batch_id)
                claim = self.claim(owner, batch_id) if folder.exists() else None
                if folder.exists() and not claim:
                    continue
                with contextlib.ExitStack() as stack:
                    if claim:
                        stack.callback(claim.release)
                    with contextlib.suppress(FileExistsError):
                        self._record(new_owner, batch_id).hardlink_to(self._record(owner, batch_id))
                    if claim:
                        folder.rename(self._folder(new_owner, batch_id))
                    self._record(owner, batch_id).unlink()

    def sweep(self) -> None:
        """Forgets batches that ended long ago. Their output files are not touched."""
        for owner in self.owners():
            unfinished = self._unfinished_of(owner)
            for newer, batch_id in enumerate(reversed(self._ids(owner))):
                path = self._record(owner, batch_id)
                with contextlib.suppress(FileNotFoundError):
                    is_old = newer >= _MAX_KEPT or path.stat().st_mtime < time.time() - _KEPT_S
                    if is_old and batch_id not in unfinished:
                        path.unlink()

    def owners(self) -> list[str]:
        return sorted(filter(self._ids, disk.names(self._owners)))

    def stored_bytes(self, owner: str) -> int:
        """What its unfinished batches hold. An input counts once the upload that it came from is deleted."""
        sizes = {}
        for batch_id in self._unfinished_of(owner):
            try:
                has_upload = bool(self._uploads.find(owner, self.find(owner, batch_id).input_file_id))
            except ApiError:
                has_upload = False
            for path in self._folder(owner, batch_id).glob("*.jsonl"):
                if not (has_upload and path.name == INPUT_FILE):
                    with contextlib.suppress(FileNotFoundError):
                        status = path.stat()
                        sizes[status.st_ino] = status.st_size
        return sum(sizes.values())

    def room_bytes(self, owner: str, quota: Quota) -> int:
        """How much more its batches may write."""
        return quota.max_bytes - self._uploads.stored_bytes(owner) - self.stored_bytes(owner)

    def remove_owner(self, owner: str) -> None:
        with self._locked(owner):
            for batch_id in self._unfinished_of(owner):
                shutil.rmtree(self._folder(owner, batch_id), ignore_errors=True)
            shutil.rmtree(self._owners / owner, ignore_errors=True)
