"""Finds the joins in MPEG program and transport streams, which have no header to mark a start.

The layouts are those of ITU-T H.222.0. Its clocks tick 90,000 times a second and have 33 bits.
"""

import mmap
from collections.abc import Iterator
from typing import Self

import numpy as np

PACK_HEADER = b"\0\0\1\xba"
_START_CODE = b"\0\0\1"
_TICKS_PER_S = 90_000
_MAX_BACKWARD_TICKS = _TICKS_PER_S // 2
_MAX_FORWARD_TICKS = 10 * _TICKS_PER_S  # FFmpeg's command line also takes a longer gap for a join
_PACKET_BYTES = 188
_SYNC = 0x47
_PACKETS_AT_ONCE = 1 << 10
_SERVICE_PIDS = 0x20  # the packet identifiers below this carry tables about the stream
_SOUND_AND_VIDEO_IDS = range(0xC0, 0xF0)
_PRIVATE_IDS = (0xBD, 0xFD)  # AC-3 and DTS, but also subtitles, which may pause for long


def _step(before: int, after: int) -> int:
    """The ticks from one time to another, on a clock that wraps round."""
    return (after - before + (1 << 32)) % (1 << 33) - (1 << 32)


def _timestamp(five_bytes: bytes) -> int:
    bits = int.from_bytes(five_bytes)
    return (bits >> 33 & 7) << 30 | (bits >> 17 & 0x7FFF) << 15 | bits >> 1 & 0x7FFF


def program_stream_starts(data: mmap.mmap) -> Iterator[int]:
    """A recording starts wherever the clock in the pack headers goes back or leaps ahead."""
    yield 0
    at, last = -1, None
    while (at := data.find(PACK_HEADER, at + 1)) >= 0:
        head = data[at + 4 : at + 28].ljust(24)
        if head[0] >> 6 == 1:  # MPEG-2 has the same fields as MPEG-1, two bits earlier
            clock, length = _timestamp((int.from_bytes(head[:5]) >> 2).to_bytes(5)), 10 + (head[9] & 7)
        else:
            clock, length = _timestamp(head[:5]), 8
        if not head[length:].startswith(_START_CODE):
            continue
        has_system_header = head[length + 3] == 0xBB  # as the first pack of a recording does
        if has_system_header and last is not None:
            goes_on = 0 <= _step(last, clock) <= _MAX_FORWARD_TICKS and not clock == last == 0
            if not goes_on:
                yield at
        last = clock


class TransportStream:
    def __init__(self, data: mmap.mmap, prefix: int) -> None:
        self.has_several_programmes = False  # known once `starts` has run
        self._data = data
        self._prefix = prefix  # Blu-ray and AVCHD put four bytes before each packet
        self._stride = _PACKET_BYTES + prefix

    @classmethod
    def recognise(cls, data: mmap.mmap) -> Self | None:
        return next((stream for stream in (cls(data, 0), cls(data, 4)) if stream._is_in_sync(0)), None)

    def _is_in_sync(self, at: int) -> bool:
        first = at + self._prefix
        return self._data[first : first + 4 * self._stride : self._stride] == bytes([_SYNC] * 4)

    def ends_within_a_packet(self, end: int) -> bool:
        return not self._is_in_sync(max(0, end - 4 * self._stride))

    def _resync(self, at: int) -> int:
        while (at := self._data.find(bytes([_SYNC]), at + self._prefix)) >= 0:
            if self._is_in_sync(at - self._prefix):
                return at - self._prefix
            at += 1 - self._prefix
        return len(self._data)

    def _unit_starts(self) -> Iterator[tuple[int, int, bytes]]:
        """The position, identifier and payload of each packet that begins a table or a piece of a stream."""
        at = 0
        while block := self._data[at : at + self._stride * _PACKETS_AT_ONCE]:
            count = len(block) // self._stride
            packets = np.frombuffer(block, np.uint8, count * self._stride).reshape(count, self._stride)
            out_of_sync = np.flatnonzero(packets[:, self._prefix] != _SYNC)
            whole = int(out_of_sync[0]) if out_of_sync.size else count
            for number in np.flatnonzero(packets[:whole, self._prefix + 1] & 0xC0 == 0x40).tolist():
                packet = block[number * self._stride + self._prefix : (number + 1) * self._stride]
                payload = packet[5 + packet[4] :] if packet[3] & 0x20 else packet[4:]
                yield at + number * self._stride, (packet[1] & 0x1F) << 8 | packet[2], payload
            if out_of_sync.size:  # the packet before was cut short, so the next one may begin inside it
                at = self._resync(at + max(0, whole - 1) * self._stride + 1)
            else:
                at += len(block)

    def starts(self) -> Iterator[int]:
        """A recording starts with its tables. They mark a join if the streams or their times then change."""
        yield 0
        start = tables_start = tables_end = 0
        timeline = _Timeline()
        streams: list[tuple[int, int]] | None = None
        for at, pid, payload in self._unit_starts():
            if payload.startswith(_START_CODE):
                is_join = timeline.jumps(pid, payload) and at == tables_end
            else:
                if at != tables_end:
                    tables_start = at
                tables_end = at + self._stride
                table = payload[1 + payload[0] :] if payload else b""
                if pid == 0 and _count_programmes(table) > 1:
                    self.has_several_programmes = True
                listed = _listed_streams(table) if pid >= _SERVICE_PIDS else None
                is_join = bool(listed and streams and listed != streams and not self.has_several_programmes)
                streams = listed or streams
            if is_join and tables_start > start:
                start, timeline = tables_start, _Timeline()
                timeline.jumps(pid, payload)
                yield start


class _Timeline:
    """The times that one recording's streams have reached."""

    def __init__(self) -> None:
        self._first: dict[int, int] = {}
        self._last: dict[int, int] = {}

    def jumps(self, pid: int, payload: bytes) -> bool:
        """Takes note of the start of a piece of a stream. Returns whether its time jumps."""
        if not payload.startswith(_START_CODE) or len(payload) < 19 or not payload[7] & 0x80:
            return False
        if payload[3] not in _SOUND_AND_VIDEO_IDS and payload[3] not in _PRIVATE_IDS:
            return False
        time = _timestamp(payload[14:19] if payload[7] & 0x40 else payload[9:14])
        step = _step(self._last.get(pid, time), time)
        restarts = step < -_MAX_BACKWARD_TICKS or (step <= 0 and time == self._first.get(pid))
        leaps = (
            step > _MAX_FORWARD_TICKS
            and payload[3] in _SOUND_AND_VIDEO_IDS
            and all(abs(_step(last, time)) > _MAX_FORWARD_TICKS for last in self._last.values())
        )
        self._first.setdefault(pid, time)
        self._last[pid] = time
        return restarts or leaps


def _table_end(table: bytes) -> int:
    """Where its checksum begins, or where this packet's part of it ends."""
    return min(len(table), (int.from_bytes(table[1:3]) & 0xFFF) - 1)


def _count_programmes(association_table: bytes) -> int:
    entries = range(8, _table_end(association_table) - 3, 4)
    return len([at for at in entries if any(association_table[at : at + 2])])  # number 0 is no programme


def _listed_streams(table: bytes) -> list[tuple[int, int]] | None:
    """The type and identifier of each stream, if this is a programme's map."""
    if table[:1] != b"\2":
        return None
    streams = []
    at, end = 12 + (int.from_bytes(table[10:12]) & 0xFFF), _table_end(table)
    while at + 5 <= end:
        streams.append((table[at], int.from_bytes(table[at + 1 : at + 3]) & 0x1FFF))
        at += 5 + (int.from_bytes(table[at + 3 : at + 5]) & 0xFFF)
    return streams
