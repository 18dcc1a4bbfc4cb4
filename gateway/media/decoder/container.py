"""Opens a recording safely, and reads its packets on a clock that only moves forward."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard, Stream

from gateway.media.messages import Tracks

# Only formats that hold their own data. Playlists, manifests and image sequences name other
# files or URLs, and FFmpeg would open those.
_FORMATS = (
    "mov,matroska,avi,asf,flv,live_flv,mpeg,mpegts,mpegvideo,ogg,mxf,nut,rm,dv,ivf,obu,av1,h263,h264,hevc,m4v,"
    "vc1,vvc,wtv,yuv4mpegpipe,swf,dhav,"
    "wav,w64,aiff,au,caf,flac,mp3,aac,loas,ac3,eac3,dts,dtshd,truehd,mlp,amr,amrnb,amrwb,ape,wv,tta,tak,mpc,mpc8,"
    "dsf,iff,voc,gsm,ilbc,qcp,dss,oma,shn,nistsphere,ircam,xwma,codec2"
)
_ADTS_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)
_MAX_BACKWARD_S = 1
_MAX_FORWARD_S = 3600

Timed = tuple[float, "av.Packet[Any]"]


def open_input(path: str) -> InputContainer:
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
    with Path(path).open("rb") as file:
        head = file.read(12)
    # FFmpeg decodes some frames to learn about the streams. MP4 and Matroska describe their own.
    hasty = {"skip_frame": "all"} if head[4:8] == b"ftyp" or head[:4] == b"\x1aE\xdf\xa3" else {}
    if head[:4] == b"RIFF" and head[8:] == b"WAVE":
        options["max_probe_packets"] = "2"  # enough to find DTS posing as PCM; the default takes 5 ms
    container = av.open(f"file:{path}", options=hasty, container_options=options, metadata_errors="ignore")
    for stream in container.streams:
        if stream.codec_context:
            stream.codec_context.options = {}
    return container


class Clock:
    """Repairs one stream's timestamps: fills in missing ones, and joins the pieces of a file that
    was concatenated from several."""

    def __init__(self, stream: Stream) -> None:
        self.tick_s = float(stream.time_base or 1)
        rate = stream.guessed_rate if stream.type == "video" else None
        self._usual = max(1, round(1 / (rate or 25) / self.tick_s)) if stream.type == "video" else 0
        # FFmpeg times a raw AAC stream by its first sample rate, even after that changes.
        self._is_adts = stream.container.format.name == "aac"
        self._first_rate = 0
        self._next: int | None = None
        self._last = 0
        self._shift = 0
        self.guessed = False
        self.jumped = False

    def repair(self, packet: "av.Packet[Any]") -> None:
        """Afterwards `pts` and `duration` are set."""
        pts, dts, duration = packet.pts, packet.dts, packet.duration
        if not duration or duration < 0:
            duration = packet.duration = self._usual
        if self._is_adts and packet.size > 2:
            hertz = _ADTS_RATES[min(memoryview(packet)[2] >> 2 & 15, 12)]
            self._first_rate = self._first_rate or hertz
            duration = packet.duration = duration * self._first_rate // hertz
            pts = dts = None
        if pts is None:
            self.guessed = True
            pts = packet.pts = dts = dts if dts is not None else (self._next or 0) - self._shift
        if dts is not None:
            dts += self._shift
            if (
                self._next is not None
                and not -_MAX_BACKWARD_S < (dts - self._last) * self.tick_s < _MAX_FORWARD_S
            ):
                self.jumped = True
                self._shift += self._next - dts
                dts = self._next
            self._last, self._next = dts, dts + duration
        if self._shift:
            packet.pts, packet.dts = pts + self._shift, dts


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
    container: InputContainer, stream: Stream, tracks: Tracks, from_s: float
) -> Iterator[Timed]:
    """Packets with their times, beginning at or before `from_s`."""
    clock = Clock(stream)
    if tracks.seekable and from_s > 0:
        with contextlib.suppress(av.FFmpegError):  # then it is read from the start
            container.seek(int((from_s + tracks.origin_s) / clock.tick_s), stream=stream)
    for packet in demux(container, stream):
        clock.repair(packet)
        yield (packet.pts or 0) * clock.tick_s - tracks.origin_s, packet
