"""Google's resumable upload. One request starts it and gets a secret URL, to which the pieces are sent."""

import asyncio
from typing import BinaryIO

import msgspec

from gateway.dialects import body as bodies
from gateway.dialects.gemini.errors import GEMINI, unsupported
from gateway.dialects.gemini.fields import Fields
from gateway.errors import ApiError, invalid, reporting_full_disk
from gateway.http.exchange import Exchange
from gateway.http.files import Files
from gateway.http.front import PlainRoute
from gateway.http.gemini.files import describe, origin
from gateway.storage import resumable
from gateway.storage.resumable import Session
from gateway.storage.uploads import Record, Store
from gateway.tenants.access import Access, Caller
from gateway.tenants.threads import in_thread

_FILE_LIFETIME_S = 48 * 3600  # as Gemini's, so apps that were written for it never delete their files
_MAX_START_BYTES = 16 << 10
_BATCH_BYTES = 4 << 20
_PIECES_PATH = "/upload/v1beta/sessions/{upload_id}"
_COMMANDS = ({"upload"}, {"upload", "finalize"}, {"finalize"}, {"query"}, {"cancel"})
_STATUS = "x-goog-upload-status"


class Uploads:
    def __init__(self, store: Store, files: Files, access: Access) -> None:
        self._sessions, self._store, self._files, self._access = store.resumable, store, files, access

    def plain_routes(self) -> dict[str, PlainRoute]:
        """Google's clients send no key with the pieces."""
        return {
            "/upload/v1beta/files": PlainRoute("gemini_upload", self._start, GEMINI),
            _PIECES_PATH: PlainRoute("gemini_upload", self._continue, GEMINI, takes_key=False),
        }

    async def _start(self, exchange: Exchange) -> None:
        caller = exchange.call.caller
        if _commands(exchange) != {"start"}:
            remedy = (
                "Start a resumable upload with `X-Goog-Upload-Command: start`, or send a form to /v1/files."
            )
            raise unsupported("X-Goog-Upload-Protocol", remedy)
        filename, mime_type, declared_bytes = await _read_start(exchange)
        max_bytes, over = await self._files.size_limit(caller, declared_bytes or 0)
        if (declared_bytes or 0) > max_bytes:
            raise over
        self._store.require_space(declared_bytes or 0)
        with reporting_full_disk():
            session = await in_thread(
                caller.owner, self._sessions.start, caller.owner, filename, mime_type, declared_bytes
            )
        url = origin(exchange) + _PIECES_PATH.format(upload_id=session.id)
        exchange.call.headers |= {"x-goog-upload-url": url, _STATUS: "active"}
        await exchange.reply(b"", "text/plain")

    async def _continue(self, exchange: Exchange) -> None:
        """A piece counts among its key's running requests, but not in its requests per minute."""
        call = exchange.call
        try:
            session = self._sessions.find(exchange.scope["path_params"]["upload_id"])
            if not (caller := self._access.caller_of(session.owner)):
                raise resumable.not_found()
            call.caller = caller
            if not caller.try_enter():
                message = "This key has too many requests running at once."
                raise ApiError(429, message, code="concurrency_limit_exceeded", retry_after_s=1)
            try:
                with reporting_full_disk():
                    await self._obey(exchange, caller, session)
            finally:
                caller.leave()
        except ApiError as error:
            if not error.retry_after_s:  # Google's clients send the piece again unless the reply has a status
                call.headers[_STATUS] = "final"
            raise

    async def _obey(self, exchange: Exchange, caller: Caller, session: Session) -> None:
        commands, headers = _commands(exchange), exchange.call.headers
        if commands not in _COMMANDS:
            raise invalid("Expected upload, finalize, both, query or cancel.", "X-Goog-Upload-Command")
        if session.file_id:
            await _reply_with_file(exchange, self._store.find(session.owner, session.file_id)[0])
            return
        file = self._sessions.open(session)
        try:
            if "upload" in commands:
                await self._add_piece(exchange, caller, session, file)
            if "finalize" in commands:
                await _reply_with_file(exchange, await self._finalize(caller, session, file.tell()))
                return
            if "cancel" in commands:
                await asyncio.to_thread(self._sessions.cancel, session)
            headers[_STATUS] = "cancelled" if "cancel" in commands else "active"
            headers["x-goog-upload-size-received"] = str(file.tell())
        finally:
            await asyncio.to_thread(file.close)  # if the file is deleted, this frees its space, which is slow
        await exchange.reply(b"", "text/plain")

    async def _add_piece(self, exchange: Exchange, caller: Caller, session: Session, file: BinaryIO) -> None:
        """An offset before the end replaces what follows it, as when a piece is sent again."""
        size = _number_header(exchange, "X-Goog-Upload-Offset")
        if size is None or size > file.tell():
            raise invalid(
                f"Expected the offset {file.tell()}, since that many bytes have arrived.",
                "X-Goog-Upload-Offset",
            )
        if session.declared_bytes:
            max_bytes, over = session.declared_bytes, _wrong_size(session, "more")
        else:
            max_bytes, over = await self._files.size_limit(caller, size + exchange.declared_bytes)
        if size + exchange.declared_bytes > max_bytes:
            raise over
        await in_thread(caller.owner, file.truncate, file.seek(size))
        paused_bytes = await in_thread(caller.owner, self._sessions.unfinished_bytes, caller.owner)
        self._store.require_space(exchange.declared_bytes)
        batch: list[bytes] = []
        with self._files.arriving(caller, paused_bytes) as count:
            async for chunk in exchange.chunks():
                size += len(chunk)
                if size > max_bytes:
                    raise over
                count(len(chunk))
                batch.append(chunk)
                if size - file.tell() >= _BATCH_BYTES:
                    await asyncio.to_thread(_append, file, batch)
                    batch = []
            await asyncio.to_thread(_append, file, batch)

    async def _finalize(self, caller: Caller, session: Session, size: int) -> Record:
        if session.declared_bytes not in (None, size):
            raise _wrong_size(session, f"only {size:,}")
        if not size:
            raise invalid("The file is empty.")
        digest = await in_thread(caller.owner, self._sessions.digest, session)
        path = self._sessions.part_path(session)
        try:
            record = await self._files.add(
                caller, path, digest, session.filename, "user_data", _FILE_LIFETIME_S, session.mime_type
            )
        except ApiError:
            await asyncio.to_thread(self._sessions.cancel, session)
            raise
        await asyncio.to_thread(self._sessions.finish, session, record.id)
        return record


def _append(file: BinaryIO, chunks: list[bytes]) -> None:
    file.writelines(chunks)
    file.flush()


def _header(exchange: Exchange, name: str) -> str:
    return exchange.headers.get(name.lower().encode(), b"").decode(errors="replace").strip()


def _number_header(exchange: Exchange, name: str) -> int | None:
    text = _header(exchange, name)
    if text and not (text.isdecimal() and len(text) < 19):
        raise invalid("Expected a number of bytes.", name)
    return int(text) if text else None


def _commands(exchange: Exchange) -> set[str]:
    return {command.strip() for command in _header(exchange, "X-Goog-Upload-Command").lower().split(",")}


def _wrong_size(session: Session, found: str) -> ApiError:
    return invalid(f"The upload was declared as {session.declared_bytes:,} bytes, and {found} arrived.")


async def _read_start(exchange: Exchange) -> tuple[str, str, int | None]:
    """The file's name, MIME type and size, as far as the client gives them."""
    if exchange.declared_bytes > _MAX_START_BYTES:
        raise invalid("This request takes the file's description. Send its bytes to the URL in the reply.")
    raw = bytes(await exchange.body(_MAX_START_BYTES))
    if b'"' not in raw:  # the curl commands in Google's documentation quote their JSON with apostrophes
        raw = raw.replace(b"'", b'"')
    file = Fields(bodies.parse(raw.strip() or b"{}")[0]).take_object("file")
    if file.take("name", str):
        raise unsupported("file.name", "avgate chooses each file's `name`. Give a `displayName` instead.")
    filename = file.take("displayName", str) or _header(exchange, "X-Goog-Upload-File-Name") or "upload"
    mime_type = _header(exchange, "X-Goog-Upload-Header-Content-Type") or file.take("mimeType", str) or ""
    declared_bytes = _number_header(exchange, "X-Goog-Upload-Header-Content-Length")
    if declared_bytes == 0:
        raise invalid("The file is empty.")
    return filename[:255], mime_type[:255], declared_bytes


async def _reply_with_file(exchange: Exchange, record: Record) -> None:
    exchange.call.headers |= {_STATUS: "final", "x-goog-upload-size-received": str(record.bytes)}
    await exchange.reply(
        msgspec.json.encode({"file": describe(record, exchange).model_dump(exclude_none=True)})
    )
