"""Stored responses. Plain files and hard links, like the uploads, so that gateways can share the folder.

Format 1:

    FORMAT                        "1"
    OWNER/lock                    locked by writers; it holds the number of bytes that the owner uses
    OWNER/replies/ID              a `Reply`; a response exists from the moment that this does
    OWNER/items/ITEM_ID           a hard link to the reply that has this item in its output
    OWNER/inputs/HASH             a `Segment`, named for all of the conversation up to its end
    OWNER/media/BLAKE3            a file that was sent inline or by URL; items call it "file_BLAKE3"
    OWNER/holds/HOLDER.KIND.NAME  a hard link to KIND/NAME, which the reply or segment HOLDER needs

A response's input is a chain of segments. Each has only the items that its parent lacks, so a conversation
takes space in proportion to its length, even if the client sends all of it on every turn. A segment or a
media file is removed when its last hold is, so a response outlives those that it continues.

Only media is synced to disk. After a power failure the newest responses may be missing, but none is wrong.

Every method blocks. Callers on the event loop use a thread, except for `find_media`, which is brief.
"""

import contextlib
import errno
import heapq
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from blake3 import blake3
from msgspec import Raw, Struct
from prometheus_client import Counter

from gateway.errors import too_large
from gateway.storage import disk
from gateway.storage.json_file import read_if_intact

FORMAT = "1"
MEDIA_PREFIX = "file_"  # an upload's id begins with "file-"
EVENTS = Counter("avgate_stored_responses", "Responses stored, not stored, or evicted for room", ["event"])

_RESPONSE_ID = re.compile(r"resp_[0-9a-f]{32}")
_MEDIA_ID = re.compile(MEDIA_PREFIX + r"([0-9a-f]{64})")
_OUTPUT_ITEM_ID = re.compile(r"[\w-]{1,128}", re.A)
_INPUT_ITEM_ID = re.compile(r"item_([0-9a-f]{32})_([0-9]{1,9})")  # a segment, and a place in it
_FOLDERS = ("media", "inputs", "replies", "items", "holds")
_BLOCK_BYTES = 4096
_COUNT_DIGITS = 20
_MAX_SEARCHED_ITEMS = 1024  # from a conversation's end, for a beginning that is already stored
_LISTED_AT_ONCE = 10_000
_REPAIR_EVERY_S = 86400
_LONGEST_REQUEST_S = 86400

Kind = Literal["inputs", "media"]
Item = dict[str, Any]


class Segment(Struct, frozen=True):
    parent: str | None
    media: list[str]  # the digests that its items name
    items: list[Raw]


class Reply(Struct, frozen=True):
    input: str  # the last segment
    item_ids: list[str]  # of its output
    response: Raw  # as the client got it


class NoRoom(Exception):
    """A conversation is larger than all the space that its owner may use."""


def new_id() -> str:
    return disk.new_id("resp_")


def _age_s(response_id: str) -> float:
    return time.time() - int(response_id[5:19], 16) / 1e6


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _segment_names(items: Sequence[bytes], salt: bytes) -> list[str]:
    """For each number of items from none to all, the name of a segment that would end there."""
    running = blake3(salt)
    return [running.hexdigest(16), *(running.update(item).hexdigest(16) for item in items)]


class _Writer:
    """Changes one owner's folder, and keeps count of its bytes. It exists only while the lock is held."""

    def __init__(self, folder: Path, used_bytes: int) -> None:
        self.folder = folder
        self.used_bytes = used_bytes

    def write(self, path: Path, data: bytes) -> None:
        try:
            path.write_bytes(data)
        except OSError:
            path.unlink(missing_ok=True)
            raise
        self.used_bytes += _on_disk(len(data))

    def hold(self, holder: str, kind: Kind, name: str) -> None:
        with contextlib.suppress(FileExistsError):
            self.folder.joinpath("holds", f"{holder}.{kind}.{name}").hardlink_to(self.folder / kind / name)

    def release(self, holder: str, kind: Kind, name: str) -> None:
        """Also removes whatever is then no longer held."""
        holds: list[tuple[str, Kind, str]] = [(holder, kind, name)]
        while holds:
            holder, kind, name = holds.pop()
            self.folder.joinpath("holds", f"{holder}.{kind}.{name}").unlink(missing_ok=True)
            path = self.folder / kind / name
            if not path.exists() or path.stat().st_nlink > 1:
                continue
            if kind == "inputs" and (segment := read_if_intact(path, Segment)):
                holds += [(name, "media", digest) for digest in segment.media]
                holds += [(name, "inputs", segment.parent)] if segment.parent else []
            self._unlink(path)

    def add_input(self, response_id: str, items: Sequence[bytes], media: Collection[str], salt: bytes) -> str:
        """Stores what is new in a conversation, and holds it for a response. Returns its last segment."""
        names, inputs = _segment_names(items, salt), self.folder / "inputs"
        lengths = range(len(items), max(0, len(items) - _MAX_SEARCHED_ITEMS), -1)
        stored = next((length for length in lengths if read_if_intact(inputs / names[length], Segment)), 0)
        last = names[-1]
        if stored < len(items) or not (inputs / last).exists():
            named = {digest for item in items[stored:] for digest in _MEDIA_ID.findall(item.decode())}
            parent = names[stored] if stored else None
            segment = Segment(parent, sorted(named.intersection(media)), list(map(Raw, items[stored:])))
            if parent:
                self.hold(last, "inputs", parent)
            for digest in segment.media:
                self.hold(last, "media", digest)
            self.write(inputs / last, msgspec.json.encode(segment))
        self.hold(response_id, "inputs", last)
        return last

    def add_reply(self, response_id: str, reply: Reply) -> None:
        path = self.folder / "replies" / response_id
        try:
            self.write(path, msgspec.json.encode(reply))
            for item_id in reply.item_ids:
                self.folder.joinpath("items", item_id).hardlink_to(path)
        except OSError:
            self._remove_reply(response_id, reply)
            raise

    def remove_reply(self, response_id: str) -> None:
        self._remove_reply(response_id, read_if_intact(self.folder / "replies" / response_id, Reply))

    def _remove_reply(self, response_id: str, reply: Reply | None) -> None:
        for item_id in reply.item_ids if reply else ():
            self.folder.joinpath("items", item_id).unlink(missing_ok=True)
        self._unlink(self.folder / "replies" / response_id)
        if reply:
            self.release(response_id, "inputs", reply.input)

    def _unlink(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.used_bytes -= _on_disk(path.stat().st_size)
            path.unlink()


class ResponseStore:
    def __init__(self, root: Path) -> None:
        disk.require_format(root, FORMAT)
        self.lifetime_s = float("inf")  # until the config is known
        self._root = root
        self._oldest: dict[str, list[str]] = {}  # by owner, some of its oldest responses, the oldest last
        self._next_repair_at = 0.0

    @contextlib.contextmanager
    def _writing(self, owner: str) -> Iterator[_Writer]:
        folder = self._root / owner
        if not (folder / "lock").exists():
            for name in _FOLDERS:
                (folder / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        with disk.locked(folder / "lock") as lock:
            count = os.pread(lock, _COUNT_DIGITS, 0)
            writer = _Writer(folder, int(count) if count.isdigit() else 0)
            try:
                yield writer
            finally:  # written in place, which a full disk allows
                os.pwrite(lock, b"%0*d" % (_COUNT_DIGITS, max(0, writer.used_bytes)), 0)

    def owners(self) -> list[str]:
        return [name for name in disk.names(self._root) if (self._root / name).is_dir()]

    def stored_bytes(self, owner: str) -> int:
        """In whole blocks of the disk. One content counts once."""
        try:
            return int((self._root / owner / "lock").read_bytes())
        except (FileNotFoundError, ValueError):
            return 0

    def find(self, owner: str, response_id: str) -> Reply | None:
        if not _RESPONSE_ID.fullmatch(response_id) or _age_s(response_id) >= self.lifetime_s:
            return None
        return read_if_intact(self._root / owner / "replies" / response_id, Reply)

    def read_input(self, owner: str, reply: Reply, max_bytes: int) -> list[tuple[str, Raw]] | None:
        """Every item that the model was given, each with an id that `find_items` knows."""
        inputs, size = self._root / owner / "inputs", 0
        newest_first: list[tuple[str, Raw]] = []
        name: str | None = reply.input
        while name:
            if not (segment := read_if_intact(inputs / name, Segment)):
                return None
            if (size := size + sum(map(len, segment.items))) > max_bytes:
                raise too_large(f"Apart from its media, a conversation is limited to {max_bytes >> 20} MiB.")
            newest_first += reversed([(f"item_{name}_{at}", item) for at, item in enumerate(segment.items)])
            name = segment.parent
        return newest_first[::-1]

    def find_items(self, owner: str, item_id: str) -> dict[str, Raw]:
        """The item with this id if there is one, and the others that are stored in the same file."""
        if match := _INPUT_ITEM_ID.fullmatch(item_id):
            segment = read_if_intact(self._root / owner / "inputs" / match[1], Segment)
            return {f"item_{match[1]}_{at}": item for at, item in enumerate(segment.items if segment else ())}
        is_valid = _OUTPUT_ITEM_ID.fullmatch(item_id)
        if not (reply := read_if_intact(self._root / owner / "items" / item_id, Reply) if is_valid else None):
            return {}
        response = msgspec.json.decode(reply.response, type=Item)
        if _age_s(response["id"]) >= self.lifetime_s:
            return {}
        return {item.get("id"): Raw(msgspec.json.encode(item)) for item in response["output"]}

    def find_media(self, owner: str, file_id: str) -> tuple[str, Path] | None:
        """The digest and the path of a file that is part of a stored conversation."""
        if not (match := _MEDIA_ID.fullmatch(file_id)):
            return None
        path = self._root / owner / "media" / match[1]
        return (match[1], path) if path.exists() else None

    def hold_media(self, owner: str, response_id: str, digest: str, copy: Path | None = None) -> bool:
        """Keeps a file for a response that is being made, until `release_media`.

        Returns False if the store lacks the file. Call again with a `copy`, which is moved into the store.
        """
        if copy:
            disk.sync(copy)
        with self._writing(owner) as writer:
            path = writer.folder / "media" / digest
            if not path.exists():
                if not copy:
                    return False
                writer.used_bytes += _on_disk(copy.rename(path).stat().st_size)
            writer.hold(response_id, "media", digest)
            return True

    def release_media(self, owner: str, response_id: str, digests: Iterable[str]) -> None:
        with self._writing(owner) as writer:
            for digest in digests:
                writer.release(response_id, "media", digest)

    def add(
        self, owner: str, response: Item, items: Sequence[Item], media: dict[str, int], max_bytes: int
    ) -> None:
        """Stores a response to `items`, and removes the oldest ones until the owner is within `max_bytes`.

        `media` has the size of each file that is held for it.
        """
        response_id, raw = response["id"], Raw(msgspec.json.encode(response))
        encoded = [msgspec.json.encode(item, order="sorted") for item in items]
        if sum(map(_on_disk, [len(raw), sum(map(len, encoded)), *media.values()])) > max_bytes:
            raise NoRoom
        item_ids = [
            item["id"] for item in response["output"] if _OUTPUT_ITEM_ID.fullmatch(str(item.get("id", "")))
        ]
        with self._writing(owner) as writer:
            try:
                last = writer.add_input(response_id, encoded, media, salt=b"")
            except OSError as error:
                if error.errno != errno.EMLINK:
                    raise
                # A file on ext4 takes 65,000 links. Under other names, this input shares no segment.
                last = writer.add_input(response_id, encoded, media, salt=response_id.encode())
            writer.add_reply(response_id, Reply(last, item_ids, raw))
            self._evict(owner, writer, max_bytes, other_than=response_id)

    def delete(self, owner: str, response_id: str) -> None:
        with self._writing(owner) as writer:
            writer.remove_reply(response_id)

    def trim(self, owner: str, max_bytes: int) -> None:
        """Removes the owner's oldest responses until the rest take no more than `max_bytes`."""
        if self.stored_bytes(owner) > max_bytes:
            with self._writing(owner) as writer:
                self._evict(owner, writer, max_bytes)

    def _evict(self, owner: str, writer: _Writer, max_bytes: int, other_than: str = "") -> None:
        while writer.used_bytes > max_bytes and (oldest := self._find_oldest(owner, other_than)):
            if (writer.folder / "replies" / oldest).exists():  # it may have been deleted since the listing
                EVENTS.labels("evicted").inc()
            self._remove_oldest(owner, writer, oldest)

    def _find_oldest(self, owner: str, other_than: str = "") -> str | None:
        """Call with the lock held. The folder is listed once for thousands of removals."""
        if not self._oldest.get(owner):
            names = (name for name in disk.names(self._root / owner / "replies") if name != other_than)
            oldest_first = heapq.nsmallest(_LISTED_AT_ONCE, filter(_RESPONSE_ID.fullmatch, names))
            self._oldest[owner] = oldest_first[::-1]
        return self._oldest[owner][-1] if self._oldest[owner] else None

    def _remove_oldest(self, owner: str, writer: _Writer, response_id: str) -> None:
        writer.remove_reply(response_id)
        self._oldest[owner].pop()

    def remove_owner(self, owner: str) -> None:
        shutil.rmtree(self._root / owner, ignore_errors=True)

    def hand_over(self, owner: str, new_owner: str) -> None:
        """Files are linked before they are unlinked, so a crash loses none and the next call finishes."""
        old = self._root / owner
        if not old.exists():
            return
        with self._writing(owner), self._writing(new_owner) as writer:
            for folder in ("media", "inputs", "replies", "items"):
                for name in disk.names(old / folder):
                    with contextlib.suppress(FileExistsError):
                        writer.folder.joinpath(folder, name).hardlink_to(old / folder / name)
            for hold in disk.names(old / "holds"):
                writer.hold(*_parse_hold(hold))
            writer.used_bytes = _count_bytes(writer.folder)
            self._oldest.pop(new_owner, None)
            self.remove_owner(owner)

    def sweep(self) -> None:
        """Removes expired responses, and once a day what a crash or a full disk left behind."""
        is_repair_due = time.monotonic() >= self._next_repair_at
        if is_repair_due:
            self._next_repair_at = time.monotonic() + _REPAIR_EVERY_S
        for owner in self.owners():
            while self._remove_one_expired(owner):
                pass
            if is_repair_due:
                self._repair(owner)

    def _remove_one_expired(self, owner: str) -> bool:
        with self._writing(owner) as writer:
            oldest = self._find_oldest(owner)
            if not oldest or _age_s(oldest) < self.lifetime_s:
                return False
            self._remove_oldest(owner, writer, oldest)
            return True

    def _repair(self, owner: str) -> None:
        """The folder is searched without the lock, so that the owner's requests need not wait."""
        folder = self._root / owner
        for name in _FOLDERS:
            (folder / name).mkdir(mode=0o700, exist_ok=True)
        for holder, kind, name in map(_parse_hold, disk.names(folder / "holds")):
            if _is_stale(folder, holder, kind):
                with self._writing(owner) as writer:
                    if _is_stale(folder, holder, kind):
                        writer.release(holder, kind, name)
        for kind in ("inputs", "media"):
            for name, status in _statuses(folder / kind):
                if status.st_nlink == 1:
                    with self._writing(owner) as writer:
                        writer.release("nobody", kind, name)
        for name, status in _statuses(folder / "items"):
            if status.st_nlink == 1:
                (folder / "items" / name).unlink(missing_ok=True)
        used_bytes = _count_bytes(folder)
        with self._writing(owner) as writer:
            writer.used_bytes = used_bytes
            self._oldest.pop(owner, None)


def _parse_hold(hold: str) -> tuple[str, Kind, str]:
    holder, _, target = hold.partition(".")
    kind, _, name = target.partition(".")
    return holder, "media" if kind == "media" else "inputs", name


def _is_stale(folder: Path, holder: str, kind: Kind) -> bool:
    if not _RESPONSE_ID.fullmatch(holder):
        return not folder.joinpath("inputs", holder).exists()
    if kind == "media":  # a response holds media itself only while it is being made
        return _age_s(holder) > _LONGEST_REQUEST_S
    return not folder.joinpath("replies", holder).exists()


def _statuses(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                yield entry.name, entry.stat()


def _count_bytes(folder: Path) -> int:
    kinds = ("media", "inputs", "replies")
    return sum(_on_disk(status.st_size) for kind in kinds for _, status in _statuses(folder / kind))
