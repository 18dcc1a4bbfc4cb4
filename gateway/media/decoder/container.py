"""Opens a recording safely, and reads its packets on a clock that only moves forward."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard, Stream

from gateway.media.messages import Patch, Section, Segment, Track

# Only formats that hold their own data. Playlists, manifests and image sequences name other
# files or URLs, and FFmpeg would open those.
_FORMATS = (
    "mov,matroska,avi,asf,flv,live_flv,mpeg,mpegts,mpegvideo,ogg,mxf,nut,rm,dv,ivf,obu,av1,h263,h264,hevc,m4v,"
    "vc1,vvc,wtv,yuv4mpegpipe,swf,dhav,"
    "wav,w64,aiff,au,caf,flac,mp3,aac,loas,ac3,eac3,dts,dtshd,truehd,mlp,amr,amrnb,amrwb,ape,wv,tta,tak,mpc,mpc8,"
    "dsf,iff,voc,gsm,ilbc,qcp,dss,oma,shn,nistsphere,ircam,xwma,codec2"
)
_ALL_BUT_VP9 = ",".join(av.codecs_available - {"vp9"})  # its decoder ignores `skip_frame`
_ADTS_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)
_MAX_BACKWARD_S = 1
# In a stream that can be spliced, a long gap is a splice. Elsewhere it is a picture that stands still.
_SPLICED_FORMATS = ("mpegts", "mpeg", "ogg", "flv", "live_flv")
_MAX_FORWARD_S = 3600

TimedPacket = tuple[float, "av.Packet[Any]"]


@dataclass
class PacketCounts:
    total: int = 0
    failed: int = 0


class _PatchedSection:
    """A section as a read-only file, with a few of its bytes replaced."""

    def __init__(self, path: str, section: Section, patch: Patch) -> None:
        self._path, self._patch = Path(path), patch
        self._start, self._end = section.start, section.end or self._path.stat().st_size
        self._at = self._start

    def read(self, size: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._at)
            data = bytearray(file.read(max(0, min(size, self._end - self._at))))
        for place, byte in enumerate(self._patch.data, self._patch.at - self._at):
            if 0 <= place < len(data):
                data[place] = byte
        self._at += len(data)
        return bytes(data)

    def seek(self, offset: int, whence: int) -> int:
        base = {os.SEEK_SET: self._start, os.SEEK_CUR: self._at, os.SEEK_END: self._end}[whence]
        self._at = max(self._start, min(base + offset, self._end))
        return self.tell()

    def tell(self) -> int:
        return self._at - self._start


def open_input(path: str, section: Section) -> InputContainer:
    url = f"file:{path}"
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
    if raw := section.raw_sound:
        options["format_whitelist"] = raw.encoding
        if raw.encoding != "g722":  # which has only one rate and one channel
            options |= {"sample_rate": str(raw.sample_rate), "ch_layout": f"{raw.channels}C"}
        return av.open(url, "r", raw.encoding, container_options=options)
    if section.start or section.end:
        url = f"subfile,,start,{section.start},end,{section.end},,:{url}"
        options["protocol_whitelist"] = "subfile,file"
    with Path(path).open("rb") as file:
        file.seek(section.start)
        head = file.read(12)
    # FFmpeg decodes some frames to learn about the streams. MP4 and Matroska describe their own.
    describes_itself = head[4:8] == b"ftyp" or head[:4] == b"\x1aE\xdf\xa3"
    codec_options = {"skip_frame": "all", "codec_whitelist": _ALL_BUT_VP9} if describes_itself else {}
    if head[:4] == b"RIFF" and head[8:] == b"WAVE":
        options["max_probe_packets"] = "2"  # enough to find DTS posing as PCM; the default takes 5 ms
    source = _PatchedSection(path, section, section.patch) if section.patch else url
    container = av.open(
        source, "r", options=codec_options, container_options=options, metadata_errors="ignore"
    )
    for stream in container.streams:
        if stream.codec_context:
            stream.codec_context.options = {}
    return container


def format_name(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


class Clock:
    """Repairs one stream's timestamps: it fills in missing ones, and closes the jumps in them.

    After each jump the stream goes on where it stopped, unless `shifts_s` says where to put it.
    """

    def __init__(self, stream: Stream, packet_s: float = 0, shifts_s: Sequence[float] = ()) -> None:
        self.tick_s = float(stream.time_base or 1)
        self.guessed = False  # some packet had no time
        self.jumps = 0
        self.shift = 0  # in ticks
        self._is_video = stream.type == "video"
        self._usual_duration = packet_s / self.tick_s
        if self._is_video:
            self._usual_duration = max(1, round(1 / (stream.guessed_rate or 25) / self.tick_s))
        self._shifts_s = shifts_s
        name = stream.container.format.name
        self._min_step = -_MAX_BACKWARD_S / self.tick_s
        self._max_step = _MAX_FORWARD_S / self.tick_s if name in _SPLICED_FORMATS else math.inf
        # FFmpeg times a raw AAC stream by its first sample rate, even after that changes.
        self._is_adts = name == "aac"
        self._first_rate = 0
        self._next: float | None = None
        self._last: float = 0
        self._last_stated: int | None = None

    def assume_duration(self, packet_s: float) -> None:
        """Says how long a sound packet lasts, once the first has been decoded."""
        self._usual_duration = packet_s / self.tick_s
        if self._next == self._last:
            self._next = self._last + self._usual_duration

    def repair(self, packet: "av.Packet[Any]") -> bool:
        """Sets `pts`, and `duration` if it is needed. Returns whether the file stated the time."""
        pts = packet.pts
        dts: float | None = packet.dts
        duration: float = packet.duration or 0
        if duration <= 0:
            duration = self._usual_duration
            if self._is_video:
                packet.duration = round(duration)
            elif pts is None or pts == self._last_stated:
                # Matroska can lace several sound packets into one block, which has only one timestamp.
                pts, dts, packet.duration = None, None, math.ceil(duration)
            else:
                self._last_stated, packet.duration = pts, 0
        if self._is_adts and packet.size > 2:
            hertz = _ADTS_RATES[min(memoryview(packet)[2] >> 2 & 15, 12)]
            self._first_rate = self._first_rate or hertz
            duration = packet.duration = int(duration) * self._first_rate // hertz
            pts = dts = None
        is_stated = pts is not None or dts is not None
        if pts is None:
            self.guessed = True
            if dts is None:
                dts = (self._next or 0) - self.shift
            pts = packet.pts = round(dts)
        if dts is not None:
            if self._next is not None and not self._min_step < dts + self.shift - self._last < self._max_step:
                if self.jumps < len(self._shifts_s):
                    self.shift = round(self._shifts_s[self.jumps] / self.tick_s)
                else:
                    self.shift = round(self._next - dts)
                self.jumps += 1
            self._last = dts + self.shift
            self._next = self._last + duration
        if self.shift:
            packet.pts, packet.dts = pts + self.shift, None if dts is None else round(self._last)
        return is_stated


def demux(container: InputContainer, *streams: Stream) -> Iterator["av.Packet[Any]"]:
    """Ends quietly where a damaged file does."""
    for other in container.streams:
        if other not in streams:
            other.discard = Discard.all
    with contextlib.suppress(av.FFmpegError, IndexError):  # IndexError: a stream that appears mid-file
        for packet in container.demux(*streams):
            if packet.size:
                yield packet


def timed_packets(
    container: InputContainer, segment: Segment, track: Track, from_s: float
) -> Iterator[TimedPacket]:
    """Packets with their times in the whole file, beginning at or before `from_s`.

    A sound packet whose time is only a guess has no `pts`, so that it follows the one before exactly.
    """
    stream = container.streams[track.index]
    is_sound = stream.type == "audio"
    clock = Clock(stream, track.packet_s, track.shifts_s)
    if segment.seekable and from_s > segment.start_s:
        with contextlib.suppress(av.FFmpegError):  # then it is read from the start
            container.seek(int((from_s + segment.origin_s) / clock.tick_s), stream=stream)
    for packet in demux(container, stream):
        is_stated = clock.repair(packet)
        time_s = (packet.pts or 0) * clock.tick_s - segment.origin_s
        if is_sound and not is_stated:
            packet.pts = None
        yield time_s, packet
