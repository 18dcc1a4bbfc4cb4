"""Who may call: keys and their limits, and the checks that keep foreign web pages out."""

import ipaddress
import socket
import time
from collections.abc import Mapping, Set
from functools import lru_cache

from blake3 import blake3

from gateway.config.load import is_loopback
from gateway.config.schema import Config, Key, KeySettings
from gateway.errors import ApiError, quote
from gateway.telemetry.usage import Account
from gateway.tenants import descriptors
from gateway.tenants.ledger import Ledger


class RequestLimit:
    """Bounds the requests that run at once over all keys."""

    def __init__(self, max_requests: int) -> None:
        self.max_requests = max_requests
        self.running = Ledger()


class Caller:
    def __init__(self, owner: str, key: KeySettings | None = None, limit: RequestLimit | None = None) -> None:
        self.owner = owner  # names its files and salts its caches; part of the stored format
        self.key = key
        self._limit = limit or RequestLimit(descriptors.max_requests())
        self.has_neighbours = False  # other owners use the models too
        self.account = Account(self.name)
        self.is_revoked = False  # work that outlasts a request, such as a live session, must then end
        self._spent = 0.0  # requests, leaking away at the allowed rate
        self._spent_at = time.monotonic()
        self.running = 0
        self._holder = self  # whose share of the whole gateway its requests take
        self._previews: Caller | None = None

    @property
    def name(self) -> str:
        return (self.key and self.key.name) or self.owner[:9]

    def for_previews(self) -> "Caller":
        """Counts previews against limits of their own, as large as the key's, so none costs an answer."""
        previews = self._previews = self._previews or Caller(self.owner, limit=self._limit)
        previews.owner, previews.key, previews.has_neighbours = self.owner, self.key, self.has_neighbours
        previews.account, previews._holder = self.account, self
        return previews

    def may_use(self, *names: str) -> bool:
        return not self.key or self.key.models is None or any(name in self.key.models for name in names)

    def _at_own_limit(self) -> bool:
        return bool(self.key and self.key.concurrency and self.running >= self.key.concurrency)

    def _gateway_has_room(self) -> bool:
        limit = self._limit
        return limit.running.has_room(self._holder, 1, limit.max_requests, is_shared=self.has_neighbours)

    def _count(self, change: int) -> None:
        self.running += change
        self._limit.running.add(self._holder, change)

    def enter(self) -> None:
        if self._at_own_limit():
            message = f"This key is at its limit of {self.running} running requests. Wait for one to end."
            raise ApiError(429, message, code="concurrency_limit_exceeded", retry_after_s=1)
        if not self._gateway_has_room():
            message = (
                "The gateway runs as many requests as its limit of open files allows. Try again shortly."
            )
            raise ApiError(429, message, code="overloaded", retry_after_s=2)
        self.count_request()
        self._count(1)

    def count_request(self) -> None:
        """Against the key's rate alone. A live session holds one place, and calls this for each response."""
        per_minute = self.key and self.key.requests_per_minute
        if not per_minute:
            return
        now = time.monotonic()
        self._spent = max(0, self._spent - (now - self._spent_at) * per_minute / 60)
        self._spent_at = now
        if (excess := self._spent + 1 - max(1, per_minute)) > 0:
            message = "This key has used up its requests per minute. Try again shortly."
            raise ApiError(429, message, code="rate_limit_exceeded", retry_after_s=excess * 60 / per_minute)
        self._spent += 1

    def try_enter(self) -> bool:
        """A place for a call that avgate makes beside the caller's own request."""
        if self._at_own_limit() or not self._gateway_has_room():
            return False
        self._count(1)
        return True

    def leave(self) -> None:
        self._count(-1)


def owner_of(key: Key, *, by_secret: bool = False) -> str:
    if key.name and not by_secret:
        return owner_of_name(key.name)
    return blake3(f"key:{key.key.get_secret_value()}".encode()).hexdigest(16)


def owner_of_name(name: str) -> str:
    return blake3(f"name:{name}".encode()).hexdigest(16)


def digest_of(secret: bytes) -> bytes:
    """Keys are looked up by hash, so the time that a lookup takes says nothing about them."""
    return blake3(secret).digest()


@lru_cache(64)
def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class Access:
    def __init__(self) -> None:
        self.callers: dict[bytes, Caller] = {}  # by the digest of the secret
        self._limit = RequestLimit(descriptors.max_requests())
        self._anonymous = Caller("anonymous", limit=self._limit)
        self.accounts = {self._anonymous.owner: self._anonymous.account}  # by owner
        self.requires_key = True
        self._config_keys: tuple[Key, ...] = ()
        self._config_requires_key = True
        self._added_keys: Mapping[bytes, KeySettings] | None = None  # until `avgate keys` is first used
        self._revoked_keys: Set[bytes] = set()
        self._hosts: set[str] = set()
        self._origins: set[str] = set()

    @property
    def needs_config_keys(self) -> bool:
        """Whether a config without keys would open the gateway."""
        return bool(self._config_keys) and self._added_keys is None

    def set_stored_keys(self, added: Mapping[bytes, KeySettings], revoked: Set[bytes]) -> None:
        """Both are by digest. From now on a key is required, even if none is left."""
        self._added_keys, self._revoked_keys = added, revoked
        self._update_callers()

    def _update_callers(self) -> None:
        keys: dict[bytes, tuple[str, KeySettings]] = {}
        for listed in self._config_keys:
            keys.setdefault(digest_of(listed.key.get_secret_value().encode()), (owner_of(listed), listed))
        for digest, added in (self._added_keys or {}).items():
            keys.setdefault(digest, (owner_of_name(added.name or ""), added))

        old, self.callers = self.callers, {}
        for digest, (owner, key) in keys.items():
            if digest not in self._revoked_keys:
                caller = self.callers[digest] = old.get(digest) or Caller(owner, limit=self._limit)
                caller.owner, caller.key = owner, key
                caller.account = self.accounts.setdefault(owner, Account(caller.name))
        for digest in old.keys() - self.callers.keys():
            old[digest].is_revoked = True
        users = {each.owner for each in self.callers.values() if each.key and each.key.models != ()}
        for caller in self.callers.values():
            caller.has_neighbours = len(users) > 1
        self.requires_key = self._config_requires_key or self._added_keys is not None
        self._anonymous.is_revoked = self.requires_key

    def configure(self, config: Config) -> None:
        self._config_keys = config.keys
        may_be_open = config.allow_anonymous or is_loopback(config.address[0])
        self._config_requires_key = bool(config.keys) or not may_be_open
        self._update_callers()
        self._hosts = {
            name.lower()
            for name in ("localhost", socket.gethostname(), config.address[0], *config.allowed_hosts)
        }
        self._origins = {origin.rstrip("/").lower() for origin in config.cors_origins}

    def current_callers(self) -> list[Caller]:
        return list(self.callers.values()) if self.requires_key else [self._anonymous]

    def current_owners(self) -> set[str]:
        """Those whose files must stay. A key that was given a name may still have files under its secret."""
        by_secret = {
            owner_of(caller.key, by_secret=True)
            for caller in self.callers.values()
            if isinstance(caller.key, Key)
        }
        return {caller.owner for caller in self.current_callers()} | by_secret

    def caller_of(self, owner: str) -> Caller | None:
        """For work that outlasts its request, such as a batch. None if the owner has no key any more."""
        return next(iter(self.callers_of(owner)), None)

    def callers_of(self, owner: str) -> list[Caller]:
        """An owner has several if keys share a name, and none once its last key is revoked."""
        return [caller for caller in self.current_callers() if caller.owner == owner]

    def check_site(self, headers: dict[bytes, bytes]) -> bytes | None:
        """Refuses what a foreign page sends. Returns the origin if it is one that CORS allows."""
        host = headers.get(b"host", b"").decode("latin-1").lower()
        # Without keys, a page could reach us by pointing its own name at our address.
        if not self.requires_key and not self._is_our_name(host):
            message = f"The host name {quote(host)} is not known here. Add it to `allowed_hosts`."
            raise ApiError(403, message, code="host_not_allowed")
        if (raw := headers.get(b"origin")) is None:
            return None
        origin = raw.decode("latin-1").lower()
        if origin in self._origins or "*" in self._origins:
            return raw
        if origin.partition("://")[2] != host:
            message = f"Pages from {quote(origin)} may not call this server. Add it to `cors_origins`."
            raise ApiError(403, message, code="origin_not_allowed")
        return None

    def _is_our_name(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return not name or name in self._hosts or "*" in self._hosts or _is_address(name)

    def find(self, headers: dict[bytes, bytes]) -> Caller | None:
        if not self.requires_key:
            return self._anonymous
        scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
        bearer = bearer if scheme.lower() == b"bearer" else b""
        for secret in (bearer, headers.get(b"x-api-key"), headers.get(b"x-goog-api-key")):
            if secret and (caller := self.callers.get(digest_of(secret.strip()))):
                return caller
        return None

    def identify(self, headers: dict[bytes, bytes]) -> Caller:
        if caller := self.find(headers):
            return caller
        message = (
            "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`, "
            "`x-api-key: KEY` or `x-goog-api-key: KEY`."
        )
        raise ApiError(401, message, code="invalid_api_key")
