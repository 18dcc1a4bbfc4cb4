"""Collects a request's body. A large one goes into huge pages, since page faults cost more than copying."""

import contextlib
import mmap

_SMALL_BYTES = 1 << 20
# Untouched pages cost no memory, but they count against `ulimit -d`. So room is mapped only in proportion
# to what has really arrived, and never beyond what the body may hold.
_GROWTH = 8
_MAX_SPARE_BYTES = 48 << 20


class BodyBuffer:
    __slots__ = ("_large", "_max_bytes", "_small", "size")

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.size = 0
        self._small: list[bytes] = []
        self._large: mmap.mmap | None = None

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size <= _SMALL_BYTES:
            self._small.append(chunk)
            return
        if self._large is None:
            self._large = mmap.mmap(-1, self._room(), flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # a kernel may be built without them
                self._large.madvise(mmap.MADV_HUGEPAGE)
            self._large.write(b"".join(self._small))
            self._small.clear()
        elif self.size > len(self._large):
            self._large.resize(self._room())
        self._large.write(chunk)

    def _room(self) -> int:
        return min(_GROWTH * self.size, self.size + _MAX_SPARE_BYTES, self._max_bytes)

    def take(self) -> bytes | mmap.mmap:
        if self._large is None:
            return b"".join(self._small)
        self._large.resize(self.size)
        self._large.seek(0)
        return self._large
