"""Stored responses: puts earlier turns into a request, and stores the new turn."""

import asyncio
import contextlib
import logging
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from gateway.config import schema
from gateway.dialects import response_items, slots
from gateway.dialects.base import Body
from gateway.dialects.body import MAX_TEXT_BYTES
from gateway.dialects.slots import Slot
from gateway.errors import ApiError, invalid, quote, too_large
from gateway.media import raw_sound
from gateway.media.inline import Payload
from gateway.media.source import Source
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request
from gateway.storage.responses import EVENTS, MEDIA_PREFIX, NoRoom, Reply, new_id
from gateway.storage.uploads import Quota, Store
from gateway.tenants.access import Caller
from gateway.tenants.threads import in_thread, thread_turn

log = logging.getLogger("avgate")

# Earlier turns wait under this field of vLLM's while a request is read. So an error in the client's own
# `input` names the part by the number that the client gave it.
_EARLIER = "previous_input_messages"
_decode = msgspec.json.Decoder().decode
_copiers = ThreadPoolExecutor(thread_name_prefix="copier")  # so that no request's own work waits for a copy


def _not_found(response_id: object) -> str:
    return f"There is no response {quote(response_id)}. It may have expired, or not have been stored."


class Conversations:
    def __init__(self, store: Store, quota_of: Callable[[Caller], Quota]) -> None:
        self._store, self._responses, self._quota_of = store, store.responses, quota_of
        self._settings = schema.Responses()

    def configure(self, config: schema.Config) -> None:
        self._settings = config.responses
        self._responses.lifetime_s = config.responses.lifetime_s

    @property
    def are_stored(self) -> bool:
        return self._settings.lifetime_s > 0

    def begin(self, call: Call) -> "Turn":
        quota_bytes = self._quota_of(call.caller).max_bytes
        turn = Turn(self._store, call.caller.owner, quota_bytes, self._settings.max_bytes)
        call.held.callback(turn.close)
        return turn

    async def recall(self, call: Call, body: Body) -> None:
        """Adds what `previous_response_id` and item references stand for to a body that is yet to be read.

        If it had a `previous_response_id`, call `join_turns` once it has been read.
        """
        owner, previous_id = call.caller.owner, body.pop("previous_response_id", None)
        if not isinstance(previous_id, str | None):
            raise invalid("Expected a response's id.", "previous_response_id")
        if previous_id and body.get(_EARLIER):
            raise invalid("This cannot be given with `previous_response_id`.", _EARLIER)
        size = 0
        if isinstance(given := body.get("input"), list) and any(map(response_items.is_reference, given)):
            body["input"], size = await in_thread(owner, self._resolve_references, owner, given)
        if previous_id:
            body["input"] = response_items.as_list(body.get("input"))
            body[_EARLIER], earlier_size = await in_thread(owner, self._read_turns, owner, previous_id)
            size += earlier_size
        call.intake.take(size)
        call.text_bytes += size

    def _read_turns(self, owner: str, response_id: str) -> tuple[list[Any], int]:
        """A response's input and output, and their size in bytes."""
        reply = self._responses.find(owner, response_id)
        stored = self._responses.read_input(owner, reply, MAX_TEXT_BYTES) if reply else None
        if reply is None or stored is None:
            raise invalid(_not_found(response_id), "previous_response_id", "previous_response_not_found")
        output = response_items.for_engine(_decode(reply.response)["output"])
        size = sum(len(item) for _, item in stored) + len(reply.response)
        return [*(_decode(item) for _, item in stored), *output], size

    def _resolve_references(self, owner: str, given: list[Any]) -> tuple[list[Any], int]:
        found: dict[str, msgspec.Raw] = {}
        items, size = list(given), 0
        for number, item in enumerate(given):
            if not response_items.is_reference(item):
                continue
            if not isinstance(item_id := item.get("id"), str):
                raise invalid("Expected an item's id.", f"input[{number}].id")
            if item_id in found:
                size += len(found[item_id])
            else:
                neighbours = self._responses.find_items(owner, item_id)
                size += sum(map(len, neighbours.values()))
                found |= neighbours
            if item_id not in found:
                message = f"There is no stored item {quote(item_id)}. Its response may have expired."
                raise ApiError(404, message, code="item_not_found").at(f"input[{number}]")
            if size > MAX_TEXT_BYTES:
                raise too_large(f"A request may refer to at most {MAX_TEXT_BYTES >> 20} MiB of stored items.")
            items[number] = _decode(found[item_id])
        return items, size

    def _find(self, owner: str, response_id: str) -> Reply:
        if reply := self._responses.find(owner, response_id):
            return reply
        raise ApiError(404, _not_found(response_id), code="response_not_found")

    async def retrieve(self, owner: str, response_id: str) -> bytes:
        """The response's JSON, as the client first got it."""
        return bytes((await in_thread(owner, self._find, owner, response_id)).response)

    async def delete(self, owner: str, response_id: str) -> None:
        await in_thread(owner, self._find, owner, response_id)
        await in_thread(owner, self._responses.delete, owner, response_id)

    async def input_items(self, owner: str, response_id: str) -> list[Body]:
        def read() -> list[Body]:
            stored = self._responses.read_input(owner, self._find(owner, response_id), 2 * MAX_TEXT_BYTES)
            if stored is None:
                raise ApiError(404, _not_found(response_id), code="response_not_found")
            return response_items.for_listing((item_id, _decode(item)) for item_id, item in stored)

        return await in_thread(owner, read)


def join_turns(request: Request) -> None:
    """Moves the turns that `Conversations.recall` found to the front of the request's input."""
    request.body["input"] = request.body.pop(_EARLIER) + request.body["input"]
    request.slots = sorted(request.slots, key=lambda slot: not slot.param.startswith(_EARLIER))


class Turn:
    """One response on its way to the store. Its media is copied there while the model works."""

    def __init__(self, store: Store, owner: str, quota_bytes: int, max_bytes: int) -> None:
        self.id = new_id()
        self._store, self._responses, self._owner = store, store.responses, owner
        self._quota_bytes, self._max_bytes = quota_bytes, max_bytes
        self._items: list[Any] = []
        self._held_media: dict[str, int] = {}  # sizes, by digest
        self._copied_bytes = 0
        self._copying: asyncio.Task[None] | None = None
        self._is_closed = False

    def note_input(self, request: Request) -> None:
        """Call before the request is loaded, which moves its parts about."""
        self._items = response_items.as_list(request.body.get("input"))
        if request.slots:
            self._items = slots.fill({"input": self._items}, lambda slot: [slot])["input"]

    def keep_media(self, loaded: Iterable[tuple[Slot, Source]]) -> None:
        """Returns at once. An upload or a local file is only named, so that deleting it still deletes it."""
        parts: dict[Slot, Body] = {}
        files: dict[str, Path | Payload] = {}
        sources = contextlib.ExitStack()
        for slot, source in loaded:
            if any(isinstance(file, Path) for file in source.files):  # or they might be removed too soon
                sources.enter_context(source)
            references = [origin.reference or MEDIA_PREFIX + origin.digest for origin in source.origins]
            parts[slot] = response_items.stored_part(slot, references, is_list=source.is_list)
            if source.hints.raw_sound != slot.options.hints.raw_sound:  # its data URI or URL named it
                parts[slot]["media_type"] = next(filter(raw_sound.from_labels, source.origins[0].labels))
            for reference, origin, file in zip(references, source.origins, source.files, strict=True):
                if reference == MEDIA_PREFIX + origin.digest:
                    files[origin.digest] = file
        self._items = slots.fill({"input": self._items}, lambda slot: [parts[slot]])["input"]
        self._copying = asyncio.create_task(self._copy(files, sources))

    async def _copy(self, files: dict[str, Path | Payload], sources: contextlib.ExitStack) -> None:
        with sources:
            async with thread_turn(f"copies of {self._owner}"):
                if files and not self._is_closed:
                    await asyncio.get_running_loop().run_in_executor(_copiers, self._hold_media, files)

    def _hold_media(self, files: dict[str, Path | Payload]) -> None:
        sizes = {
            digest: file.size if isinstance(file, Payload) else file.stat().st_size
            for digest, file in files.items()
        }
        if sum(sizes.values()) > self._room_bytes():
            raise NoRoom
        for digest, file in files.items():
            if not self._responses.hold_media(self._owner, self.id, digest):
                self._store.require_space(sizes[digest])
                with self._store.incoming() as copy:
                    _write(file, copy)
                    self._responses.hold_media(self._owner, self.id, digest, copy)
                self._copied_bytes += sizes[digest]
            self._held_media[digest] = sizes[digest]

    def _room_bytes(self) -> int:
        """How much the owner's responses may take.

        Uploads come first in its quota. Responses also stop growing once they take as much of the disk as
        is left free, so they never fill it; from then on, new ones replace the oldest.
        """
        used_bytes, spare_bytes = self._responses.stored_bytes(self._owner), self._store.spare_bytes()
        on_disk_bytes = max(used_bytes - self._copied_bytes, (used_bytes + spare_bytes) // 2)
        return min(self._max_bytes, self._quota_bytes - self._store.stored_bytes(self._owner), on_disk_bytes)

    async def save(self, response: Body) -> str | None:
        """Returns why the response could not be stored, or None if it was. The answer stands either way."""
        reason = None
        try:
            if self._copying:
                await asyncio.shield(self._copying)
            await in_thread(self._owner, self._add, response)
        except NoRoom:
            reason = "the key's quota, `responses.max_bytes` or the disk has no room for it"
        except (ApiError, OSError) as error:
            log.warning("Could not store a response: %s", error)
            reason = "the gateway could not write to its disk"
        EVENTS.labels("not_stored" if reason else "stored").inc()
        return reason

    def _add(self, response: Body) -> None:
        self._responses.add(self._owner, response, self._items, self._held_media, self._room_bytes())

    def close(self) -> None:
        """Lets go of the media, which stays only if a stored conversation has it."""
        self._is_closed = True
        if self._copying:
            self._copying.add_done_callback(self._release_media)

    def _release_media(self, copying: asyncio.Task[None]) -> None:
        def release() -> None:
            with contextlib.suppress(OSError):  # the store's daily repair then does it
                self._responses.release_media(self._owner, self.id, self._held_media)

        if not copying.cancelled():
            copying.exception()  # `save` has reported it, unless the request failed first
        if self._held_media:
            asyncio.get_running_loop().run_in_executor(None, release)


def _write(file: Path | Payload, copy: Path) -> None:
    if isinstance(file, Payload):
        with copy.open("wb") as written:
            written.writelines(file.decode())
    else:
        shutil.copyfile(file, copy)
