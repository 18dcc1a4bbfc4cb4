"""Shortens an H.264 keyframe for a probe, which needs the frame's size and tags but not its pixels.

In MP4 and Matroska, a packet is a row of units that each begin with their length (ISO/IEC 14496-15).
"""

from typing import Any

import av

_IDR_SLICE = 5  # the type of unit that holds a keyframe's pixels
_KEPT_BYTES = 1024  # of a slice, which is far more than its header


def shortened(packet: "av.Packet[Any]", extradata: bytes | None) -> "av.Packet[Any]":
    """The packet with only the beginning of each slice. One in another layout is returned as it is."""
    if not extradata or len(extradata) < 5 or extradata[0] != 1:
        return packet
    length_bytes = (extradata[4] & 3) + 1
    rest, units = memoryview(packet), []
    while len(rest) > length_bytes:
        end = length_bytes + int.from_bytes(rest[:length_bytes])
        unit, rest = rest[length_bytes:end], rest[end:]
        if not unit:
            return packet
        if unit[0] & 31 == _IDR_SLICE:
            unit = unit[:_KEPT_BYTES]
        units += [len(unit).to_bytes(length_bytes), bytes(unit)]
    short: av.Packet[Any] = av.Packet(b"".join(units))
    short.pts, short.dts = packet.pts, packet.dts
    return short
