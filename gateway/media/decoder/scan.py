"""One pass over a stream's packets. Lengths come from the packets, because headers lie or are absent."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import av
from av.stream import Stream
from av.video.stream import VideoStream

from gateway.media.decoder import colour, h264
from gateway.media.decoder.activity import Activity
from gateway.media.decoder.container import Clock

_MAX_UNDECODABLE_PACKETS = 1000


class Scan:
    """Times are in the stream's ticks, unless their names end in `_s`."""

    def __init__(self, stream: Stream, shifts_s: Sequence[float] = ()) -> None:
        self.stream = stream
        self.shifts_s = tuple(shifts_s)
        self.clock = Clock(stream, shifts_s=shifts_s)
        self.first_frame: Any = None
        # Read before decoding, which overwrites the container's tags even with "unspecified".
        self.container_colour = colour.of_stream(stream) if isinstance(stream, VideoStream) else None
        self.activity = Activity(stream.width * stream.height if isinstance(stream, VideoStream) else 0)
        self.packet_s = 0.0  # the length of the sound in the first packet
        self.first, self.end = math.inf, -math.inf
        self.keyframes = self.longest_gop = self.lead = 0
        self.reconfigured = False  # a later keyframe brings new parameters for the codec
        self.reordered = False  # some packet is shown before one that is decoded earlier
        # For each jump: where the stream had got to, and where it went on, both by the file's own times.
        self.jumps_s: list[tuple[float, float]] = []
        self._is_video = stream.type == "video"
        self._filled = self._key = self._latest = self._step = self._tries = 0
        self._stretch_end = 0

    def add(self, packet: "av.Packet[Any]") -> None:
        clock = self.clock
        clock.repair(packet)
        pts, duration = packet.pts or 0, packet.duration or 0
        if clock.jumps > len(self.jumps_s):
            self.jumps_s.append((self._stretch_end * clock.tick_s, (pts - clock.shift) * clock.tick_s))
            self._stretch_end = pts - clock.shift
        if not packet.is_discard:
            if pts < self.first:
                self.first = pts
            elif pts < self._latest:
                self.reordered = True
            if not duration and self.end > -math.inf:  # as long as the packet before it
                duration = self._step = pts - self._latest if pts > self._latest else self._step
            if pts + duration > self.end:
                self.end = pts + duration
                self._stretch_end = pts + duration - clock.shift
            self._filled += duration
            self._latest = pts
        if self._is_video:
            is_keyframe = packet.is_keyframe
            self.activity.add(pts * clock.tick_s, packet.size, is_keyframe)
            if self.keyframes and pts - self._key > self.longest_gop:
                self.longest_gop = pts - self._key
            if self._key - pts > self.lead and self.keyframes:
                self.lead = self._key - pts
            if is_keyframe:
                if self.keyframes and packet.has_sidedata("new_extradata"):
                    self.reconfigured = True
                self.keyframes, self._key = self.keyframes + 1, pts
        if self.first_frame is None:
            self.decode(packet)

    def decode(self, packet: "av.Packet[Any] | None") -> None:
        """Tries to get the first frame. None asks the decoder for what it has held back."""
        self._tries += 1
        if self._tries >= _MAX_UNDECODABLE_PACKETS:
            return
        try:
            frames = self._decoded(packet)
        except av.FFmpegError:
            return
        self.first_frame = next(iter(frames), None)
        if frames and not self._is_video:
            self.packet_s = sum(frame.samples / frame.sample_rate for frame in frames)
            self.clock.assume_duration(self.packet_s)

    def _decoded(self, packet: "av.Packet[Any] | None") -> list[Any]:
        codec: Any = self.stream.codec_context
        if self._is_video and self._tries == 1 and packet is not None and packet.is_keyframe:
            opening = h264.shortened(packet, codec.extradata) if codec.name == "h264" else packet
            # A decoder holds a frame back until it has decoded the next few. Draining it saves that work.
            with contextlib.suppress(av.FFmpegError):
                if frames := codec.decode(opening) or codec.decode(None):
                    return list(frames)
            codec.flush_buffers()
        return list(codec.decode(packet))

    @property
    def is_empty(self) -> bool:
        return self.end == -math.inf

    @property
    def start_s(self) -> float:
        if not self._is_video and self.first_frame.pts is not None:
            return float(self.first_frame.pts * self.clock.tick_s)  # after the samples that the decoder skips
        return self.first * self.clock.tick_s

    @property
    def end_s(self) -> float:
        end_s = self.end * self.clock.tick_s
        if self._is_video:
            return end_s
        # Samples may run a little ahead of their timestamps, and the last ones must not be lost.
        by_samples = min((self.first + self._filled) * self.clock.tick_s, end_s + 0.1)
        frame_s = self.first_frame.samples / self.first_frame.sample_rate
        end_s = max(end_s, by_samples, self.start_s + frame_s)
        if self.stream.codec_context.name.startswith("wma"):  # one more frame follows the last packet
            end_s += frame_s
        return float(end_s)


def common_shifts_s(scans: Sequence[Scan]) -> list[float]:
    """If all the streams jump together, the shifts that keep them in step. Otherwise none."""
    if len(scans) < 2 or len({len(scan.jumps_s) for scan in scans}) > 1:
        return []
    shifts_s, shift_s = [], 0.0
    for jumps in zip(*(scan.jumps_s for scan in scans), strict=True):
        shift_s += max(reached_s for reached_s, _ in jumps) - min(resumed_s for _, resumed_s in jumps)
        shifts_s.append(shift_s)
    return shifts_s
