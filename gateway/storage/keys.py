"""The keys that `avgate keys` has added or revoked. Gateways that share the folder share them.

Format 1:

    FORMAT       "1"
    keys.json    each key's name and limits, and the BLAKE3 hash of its secret; never the secret itself

Once keys.json exists the gateway requires a key, even if every key has been revoked.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from gateway.config.schema import KeySettings
from gateway.errors import reporting_full_disk
from gateway.storage import disk, json_file
from gateway.storage.disk import StoreError
from gateway.tenants.access import Access, digest_of

log = logging.getLogger("avgate")

FORMAT = "1"
_POLL_S = 1


class AddedKey(Struct):
    settings: dict[str, Any]
    created_at: int


class RevokedKey(Struct):
    name: str
    revoked_at: int


class KeyRecords(Struct):
    """Both are by the secret's hash, in hex. A revoked key may be one that the config still lists."""

    added: dict[str, AddedKey] = {}
    revoked: dict[str, RevokedKey] = {}


class KeyStore:
    """Keeps `access` equal to the file."""

    def __init__(self, path: Path, access: Access) -> None:
        self._path, self._access = path, access
        self.records = KeyRecords()
        self._in_order = asyncio.Lock()  # so that an older reading never replaces a newer one
        disk.require_format(path.parent, FORMAT)
        self._apply(json_file.read(path, KeyRecords))

    async def add(self, settings: KeySettings) -> str:
        """Returns the new secret. It has 256 random bits, so a fast hash protects it."""
        secret = f"avg-{secrets.token_urlsafe(32)}"
        key = AddedKey(settings.model_dump(mode="json", exclude_defaults=True), int(time.time()))
        await self._change(lambda records: records.added.update({digest_of(secret.encode()).hex(): key}))
        return secret

    async def revoke(self, names_by_digest: dict[bytes, str]) -> None:
        def change(records: KeyRecords) -> None:
            for digest, name in names_by_digest.items():
                records.added.pop(digest.hex(), None)
                records.revoked[digest.hex()] = RevokedKey(name, int(time.time()))

        await self._change(change)

    async def _change(self, change: Callable[[KeyRecords], None]) -> None:
        def rewrite() -> KeyRecords:
            disk.require_format(self._path.parent, FORMAT)
            with disk.locked(self._path.with_name("lock")):
                records = json_file.read(self._path, KeyRecords) or KeyRecords(
                    dict(self.records.added), dict(self.records.revoked)
                )
                change(records)
                json_file.write(self._path, records)
                disk.sync(self._path.parent)
            return records

        async with self._in_order:
            with reporting_full_disk():
                self._apply(await asyncio.to_thread(rewrite))

    async def refresh(self) -> None:
        """Takes up what other gateways have changed. If the file is gone, the keys stay as they are."""
        async with self._in_order:
            records = await asyncio.to_thread(json_file.read, self._path, KeyRecords)
            if records != self.records:
                self._apply(records)

    async def keep_refreshing(self) -> None:
        last_problem = ""
        while True:
            await asyncio.sleep(_POLL_S)
            try:
                await self.refresh()
            except (OSError, StoreError) as error:
                if str(error) != last_problem:
                    log.warning("The keys stay as they were, because their file cannot be read: %s", error)
                last_problem = str(error)

    def _apply(self, records: KeyRecords | None) -> None:
        if records is None:
            return
        try:
            added = {
                bytes.fromhex(digest): KeySettings.model_validate(key.settings)
                for digest, key in records.added.items()
            }
            revoked = set(map(bytes.fromhex, records.revoked))
        except ValueError:
            raise StoreError(
                f"{self._path} holds a key that is not valid. Restore it from a backup."
            ) from None
        self.records = records
        self._access.set_stored_keys(added, revoked)
