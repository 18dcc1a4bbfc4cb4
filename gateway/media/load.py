"""From a part's reference, which is a URL, a data URI, base64, a file id or a path, to its source."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cachetools import LRUCache

from gateway.config.schema import Media
from gateway.errors import ApiError, bad_media, invalid, quote, too_large
from gateway.media import inline
from gateway.media.cache import Cache
from gateway.media.messages import Hints
from gateway.media.parts import Reference
from gateway.media.source import Origin, Source, content_key, upload_gone
from gateway.media.spool import SMALL_BYTES
from gateway.storage.uploads import Record
from gateway.tenants.inflight import Intake
from gateway.tenants.threads import in_thread

FILE_ID = re.compile(r"file[-_][A-Za-z0-9]{1,64}")
_SCHEME = re.compile(r"([A-Za-z][\w+.-]{1,15}):")
_BASE64 = re.compile(r"[\w+/=\s-]{40,}", re.A)
_NO_HINTS = Hints()

FindUpload = Callable[[str, str], tuple[Record, Path]]  # by owner and id


class Loader:
    def __init__(self, settings: Media, cache: Cache, find_upload: FindUpload) -> None:
        self.settings = settings
        self._cache = cache
        self._find_upload = find_upload
        self._digests = LRUCache[str, str](8192)  # of content, by the fingerprint of its base64

    async def load(
        self,
        references: Sequence[Reference],
        is_list: bool,
        owner: str,
        intake: Intake,
        held: contextlib.ExitStack,
        hints: Hints = _NO_HINTS,
    ) -> Source:
        source = held.enter_context(Source(self._cache, owner, is_list=is_list))
        intake.count_files(len(references))
        for reference in references:
            text = reference.strip() if isinstance(reference, str) and len(reference) < 16384 else None
            scheme = match[1].lower() if text and (match := _SCHEME.match(text)) else None
            if text is None or scheme == "data" or (not scheme and self._is_base64(text)):
                payloads, are_frames = inline.parse(reference)
                if are_frames:
                    source.is_list = True
                intake.count_files(len(payloads) - 1)
                for payload in payloads:
                    source.origins.append(Origin(await self._add_inline(source, payload), [payload.mime]))
            elif scheme in ("http", "https"):
                source.origins.append(Origin(*await self._add_url(source, text, intake)))
            elif FILE_ID.fullmatch(text):
                source.origins.append(Origin(*self._add_upload(source, text), reference=text))
            elif scheme in (None, "file"):
                source.origins.append(Origin(*self._add_local(source, text), reference=text))
            else:
                raise invalid(
                    f"{quote(scheme)} URLs cannot be fetched. Use http(s), a data URI or an uploaded file."
                )
        digests = [origin.digest for origin in source.origins]
        if source.is_list:
            source.key = content_key(owner, *digests, "list")
        else:
            source.key = content_key(owner, *digests)
            source.set_hints(hints, *source.origins[0].labels)
        return source

    def _is_base64(self, text: str) -> bool:
        """JPEG's begins with "/9j/" and MP3's with "//", so a slash does not make a path."""
        is_path = any(text.startswith(f"{folder}/") for folder in self.settings.local_folders)
        if is_path or FILE_ID.fullmatch(text):
            return False
        return len(text) > 4096 or bool(_BASE64.fullmatch(text)) or text.startswith(("b'", 'b"'))

    async def _add_inline(self, source: Source, payload: inline.Payload) -> str:
        if payload.size > self.settings.max_inline_bytes * 1.03:  # with room for line breaks
            limit = self.settings.max_inline_bytes.human_readable()
            raise too_large(f"Inline media is limited to {limit}. Upload it to /v1/files and send its id.")
        if payload.size > SMALL_BYTES:
            fingerprint = source.owner + await in_thread(source.owner, payload.fingerprint)
        else:
            fingerprint = source.owner + payload.fingerprint()
        source.size += payload.size
        if digest := self._digests.get(fingerprint):
            source.files.append(payload)
            return digest
        path, digest = await source.write(payload)
        source.files.append(path)
        self._digests[fingerprint] = digest
        return digest

    async def _add_url(self, source: Source, url: str, intake: Intake) -> tuple[str, list[str]]:
        from gateway.media import fetch  # httpx adds a tenth of a second to the start

        async def write(chunk: bytes) -> None:
            intake.take(len(chunk), on_disk=True)
            await spool.add(chunk)

        limit_s = self.settings.url_timeout_s
        try:
            with source.spool() as spool:
                async with asyncio.timeout(limit_s):
                    labels = await fetch.download(url, self.settings, write)
                source.files.append(spool.path)
                source.size += spool.size
                return await spool.finish(), labels
        except TimeoutError:
            raise ApiError(400, f"The download took over {limit_s:g} s.", code="download_failed") from None

    def _add_upload(self, source: Source, file_id: str) -> tuple[str, list[str]]:
        record, path = self._find_upload(source.owner, file_id)
        try:
            source.size += path.stat().st_size
        except FileNotFoundError:
            raise upload_gone() from None
        source.files.append(path)
        source.uploads.append(str(path))
        source.filename = record.filename
        return record.digest, [record.mime_type or "", record.filename]

    def _add_local(self, source: Source, text: str) -> tuple[str, list[str]]:
        """A file is known by its place and its last change, so that it need not be read to be recognised."""
        if not text:
            raise bad_media("This part holds no data.")
        folders = [Path(os.path.realpath(folder)) for folder in self.settings.local_folders]
        with contextlib.suppress(ValueError, OSError):
            name = unquote(urlsplit(text).path) if text.lower().startswith("file:") else text
            for path in (Path(os.path.realpath(folder / name)) for folder in folders):
                if (
                    any(path.is_relative_to(folder) for folder in folders)
                    and path.is_file()
                    and os.access(path, os.R_OK)
                ):
                    status = path.stat()
                    source.files.append(path)
                    source.size += status.st_size
                    return f"{path}:{status.st_ino}:{status.st_size}:{status.st_ctime_ns}", [path.name]
        # One answer for a missing file and a forbidden one: the disk is not the client's to explore.
        raise ApiError(
            400,
            "This looks like a path, but it is not a readable file in `media.local_folders`. "
            "Send the file as a data URI, or upload it to /v1/files.",
            code="path_not_allowed",
        )
