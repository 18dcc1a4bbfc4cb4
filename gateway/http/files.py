"""/v1/files: upload once, ask many times."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from email.utils import formatdate
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel
from starlette.types import Receive, Scope, Send

from gateway.config import schema
from gateway.errors import ApiError, invalid, too_large
from gateway.http import forms
from gateway.http.exchange import Exchange
from gateway.http.paging import Page
from gateway.media.cache import Cache
from gateway.media.spool import Spool
from gateway.storage.uploads import Quota, Record, Store, not_found
from gateway.tenants.access import Caller, owner_of
from gateway.tenants.threads import in_thread

log = logging.getLogger("avgate")

_SWEEP_S = 60
_SPACE_CHECK_BYTES = 4 << 20
_MAX_LIFETIME_S = 10 * 365 * 86400


class FileObject(BaseModel):
    id: str
    object: Literal["file"] = "file"
    bytes: int
    created_at: int
    expires_at: int | None
    filename: str
    purpose: str
    status: Literal["processed"] = "processed"


class FileList(Page[FileObject]):
    pass


class FileDeleted(BaseModel):
    id: str
    object: Literal["file"] = "file"
    deleted: bool = True


def _public(record: Record) -> FileObject:
    return FileObject(**msgspec.structs.asdict(record))


def _lifetime_s(fields: dict[str, str]) -> int | None:
    seconds = fields.get("expires_after[seconds]", fields.get("expires_in_seconds"))  # Anthropic's name
    if seconds is None and not any(name.startswith("expires_after") for name in fields):
        return None
    anchored = fields.get("expires_after[anchor]", "created_at") == "created_at"
    if not (
        anchored
        and seconds
        and seconds.isdecimal()
        and len(seconds) < 12
        and 0 < int(seconds) <= _MAX_LIFETIME_S
    ):
        raise invalid(
            "Expected expires_after[anchor]=created_at and a whole number in expires_after[seconds].",
            "expires_after",
        )
    return int(seconds)


class _Download(FileResponse):
    """Reads through a descriptor that is already open, so deleting the file cannot break the reply."""

    def __init__(self, record: Record, path: Path) -> None:
        try:
            self._file = path.open("rb")
        except FileNotFoundError:
            raise not_found(record.id) from None
        headers = {
            "x-content-type-options": "nosniff",  # an uploaded page must never run as ours
            # Not from the disk, whose times are those of whoever first uploaded this content.
            "etag": f'"{record.id}"',
            "last-modified": formatdate(record.created_at, usegmt=True),
        }
        super().__init__(
            f"/proc/self/fd/{self._file.fileno()}",
            headers=headers,
            media_type="application/octet-stream",
            filename=record.filename,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)


class Files:
    def __init__(self, store: Store, cache: Cache, on_upload: Callable[[Caller, str, int], None]) -> None:
        """`on_upload` is given each new file's caller, id and size."""
        self._store, self._cache, self._on_upload = store, cache, on_upload
        self._settings = schema.Files()
        self.renamed_owners: dict[str, str] = {}
        self._arriving_bytes: Counter[str] = Counter()
        self._deleted = asyncio.Event()

    async def upload(self, exchange: Exchange) -> None:
        await exchange.reply(_public(await self.receive(exchange)).model_dump_json().encode())

    async def receive(self, exchange: Exchange, *, keeps_type: bool = False) -> Record:
        """Stores the file in a form. `keeps_type` records its MIME type, for an API that reports it."""
        caller = exchange.call.caller
        max_bytes, over = await self.size_limit(caller, exchange.declared_bytes)
        self._store.require_space(exchange.declared_bytes)
        with self.arriving(caller) as count, self._store.incoming() as path:
            with Spool(path) as spool:
                form = await forms.read(exchange, spool, max_bytes, over, on_data=count)
            if not spool.size:
                raise invalid("The file is empty.", "file")
            self._store.require_space(0)
            purpose, lifetime_s = form.fields.get("purpose", "user_data")[:64], _lifetime_s(form.fields)
            mime_type = (form.content_type or "")[:255] if keeps_type else ""
            return await self.add(
                caller, path, form.digest, form.filename or "", purpose, lifetime_s, mime_type
            )

    def quota(self, caller: Caller) -> Quota:
        settings = self._settings
        return Quota(settings.max_files, (caller.key and caller.key.quota_bytes) or settings.quota_bytes)

    async def add(
        self,
        caller: Caller,
        path: Path,
        digest: str,
        filename: str,
        purpose: str,
        lifetime_s: int | None,
        mime_type: str = "",
    ) -> Record:
        """Stores a file that has arrived whole."""
        owner, quota = caller.owner, self.quota(caller)
        record = await in_thread(
            owner, self._store.add, owner, path, digest, filename, purpose, lifetime_s, quota, mime_type
        )
        self._on_upload(caller, record.id, record.bytes)
        return record

    async def delete(self, owner: str, file_id: str) -> None:
        record, _ = self._store.find(owner, file_id)
        await in_thread(owner, self._store.delete, owner, record)
        self._deleted.set()

    async def size_limit(self, caller: Caller, declared_bytes: int) -> tuple[int, ApiError]:
        """The size past which a file cannot be stored, and the error for it.

        This only refuses early. The store decides exactly, once it knows the content.
        """
        owner, quota, max_file_bytes = caller.owner, self.quota(caller), self._settings.max_file_bytes
        usage = await in_thread(owner, self._store.usage, owner, quota, declared_bytes or max_file_bytes)
        if usage.files >= quota.max_files:
            raise quota.exceeded(usage.files + 1)
        # A copy of a file that the owner already has takes none of the quota.
        room_bytes = max(quota.max_bytes - usage.bytes, usage.largest_bytes)
        if declared_bytes <= min(room_bytes, max_file_bytes) and declared_bytes > self._store.spare_bytes():
            await asyncio.to_thread(self._store.make_space, owner, declared_bytes)
        if room_bytes <= max_file_bytes:
            return room_bytes, quota.exceeded(usage.files + 1)
        return max_file_bytes, too_large(f"A file is limited to {max_file_bytes.human_readable()}.")

    @contextlib.contextmanager
    def arriving(self, caller: Caller, paused_bytes: int = 0) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts an upload's bytes, so that unfinished ones cannot fill the disk.

        `paused_bytes` is what the key's resumable uploads already hold.
        """
        owner, quota = caller.owner, self.quota(caller)
        max_bytes = max(quota.max_bytes, self._settings.max_file_bytes) + forms.MAX_FIELD_BYTES - paused_bytes
        counted_bytes = checked_bytes = 0

        def count(size: int) -> None:
            nonlocal counted_bytes, checked_bytes
            counted_bytes += size
            self._arriving_bytes[owner] += size
            if self._arriving_bytes[owner] > max_bytes:
                message = "This key's unfinished uploads are larger than its quota. Send fewer at once."
                raise ApiError(429, message, code="overloaded", retry_after_s=5)
            if counted_bytes - checked_bytes >= _SPACE_CHECK_BYTES:
                checked_bytes = counted_bytes
                self._store.require_space(0)

        try:
            yield count
        finally:
            self._arriving_bytes[owner] -= counted_bytes

    async def configure(self, config: schema.Config) -> None:
        self._settings = config.files
        named = [key for key in config.keys if key.name]
        self.renamed_owners = {owner_of(key, by_secret=True): owner_of(key) for key in named}
        await self._hand_over()

    async def _hand_over(self) -> None:
        """A key keeps what it uploaded before it had a name, or on a gateway that has yet to learn it."""
        for owner, new_owner in self.renamed_owners.items():
            try:
                await asyncio.to_thread(self._store.hand_over, owner, new_owner)
            except OSError as error:
                log.warning("Could not move a key's files to its name: %s", error)

    async def keep_sweeping(self) -> None:
        await asyncio.gather(self._keep_removing_expired(), self._keep_dropping_orphans())

    async def _keep_removing_expired(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self._store.sweep)
            except OSError as error:
                log.warning("Could not remove expired files: %s", error)
            self._deleted.set()  # by expiry perhaps, or through another gateway
            await asyncio.sleep(_SWEEP_S)
            await self._hand_over()

    async def _keep_dropping_orphans(self) -> None:
        """One pass over the cache serves all the deletions since the last."""
        while await self._deleted.wait():
            self._deleted.clear()
            try:
                await self._cache.drop_orphans()
            except OSError as error:
                log.warning("Could not remove what was made from deleted files: %s", error)

    def router(self) -> APIRouter:
        router, store = APIRouter(prefix="/v1/files", tags=["Files"]), self._store

        @router.get("")
        def list_files(
            request: Request,
            after: str | None = None,
            limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
            order: Literal["asc", "desc"] = "desc",
            purpose: str | None = None,
        ) -> FileList:
            records = store.records(request.scope["caller"].owner, newest_first=order == "desc", after=after)
            return FileList.of((_public(each) for each in records if purpose in (None, each.purpose)), limit)

        @router.get("/{file_id}")
        def retrieve_file(request: Request, file_id: str) -> FileObject:
            return _public(store.find(request.scope["caller"].owner, file_id)[0])

        @router.get("/{file_id}/content", response_class=FileResponse)
        def download_file(request: Request, file_id: str) -> FileResponse:
            return _Download(*store.find(request.scope["caller"].owner, file_id))

        @router.delete("/{file_id}")
        async def delete_file(request: Request, file_id: str) -> FileDeleted:
            await self.delete(request.scope["caller"].owner, file_id)
            return FileDeleted(id=file_id)

        return router
