"""Takes a video's frames while decoding as few others as possible.

A frame may lie up to half a sampling interval from its time. That freedom lets most groups of
pictures (GOPs) be skipped or stopped early, and the rest are decoded in parallel, in software or
on an NVIDIA GPU's video engines.
"""

import contextlib
import itertools
import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import av
from av.video.frame import PictureType
from av.video.stream import VideoStream

from gateway.media.decoder import codecs
from gateway.media.decoder.codecs import Codecs, VideoFormat
from gateway.media.decoder.container import TimedPacket, open_input, timed_packets
from gateway.media.decoder.render import Renderer
from gateway.media.decoder.sampling import Shot, Window, choose
from gateway.media.messages import PrepareJob, Recipe, Segment, VideoTrack

# With intra refresh a GOP begins with such a frame, and FFmpeg may call it whole before it is.
PREDICTED = (PictureType.P, PictureType.B)
MAX_GOP_BYTES = 128 << 20
_ENOUGH_GPU_CODECS = 4  # these finish a video before a software codec has finished its first GOPs
_SPARE_PIXELS = 2_000_000  # a few milliseconds of decoding, spent on a frame at just the right time


class NotSeparable(Exception):
    """This file must be decoded in order."""


def split_gops(packets: Iterable[TimedPacket]) -> Iterator[tuple[list[TimedPacket], float]]:
    """Each GOP's packets, and the time of the next keyframe."""
    gop: list[TimedPacket] = []
    size = 0
    for time_s, packet in packets:
        if packet.is_keyframe:
            if gop:
                yield gop, time_s
            gop, size = [], 0
        elif not gop:
            continue
        gop.append((time_s, packet))
        size += packet.size + 512
        if size > MAX_GOP_BYTES:
            raise NotSeparable
    if gop:
        yield gop, math.inf


class _GopDecoder(threading.local):
    """Each thread that uses it gets a renderer of its own."""

    def __init__(self, track: VideoTrack, recipe: Recipe) -> None:
        self._render = Renderer(track, recipe)

    def decode(self, free: Codecs, packets: list["av.Packet[Any]"], wanted: list[TimedPacket]) -> list[Shot]:
        stamps = {packet.pts for _, packet in wanted}
        stop = max(i for i, packet in enumerate(packets) if packet.pts in stamps)
        rendered, is_first = {}, True
        with free.borrow() as codec:
            for packet in (*packets[: stop + 1], None):
                if packet is not None:
                    codec.skip_frame = "DEFAULT" if packet.pts in stamps or packet.is_keyframe else "NONREF"
                for frame in codec.decode(packet):
                    if frame.is_corrupt or (is_first and frame.pict_type in PREDICTED):
                        raise NotSeparable
                    is_first = False
                    if frame.pts in stamps:
                        rendered[frame.pts] = self._render(frame)
        if len(rendered) < len(stamps):
            raise NotSeparable
        return [Shot(time_s, rendered[packet.pts]) for time_s, packet in wanted]


def _shown(gop: list[TimedPacket], codec: str) -> list[TimedPacket]:
    """In order of time. Some of VP8's packets only fill a reference buffer; bit 4 marks the others."""
    shown = (
        each for each in gop if not each[1].is_discard and (codec != "vp8" or memoryview(each[1])[0] & 16)
    )
    return sorted(shown, key=lambda each: each[0])


def _work(
    packets: Iterable[TimedPacket], source: av.VideoCodecContext, windows: list[Window]
) -> Iterator[tuple[list["av.Packet[Any]"], list[TimedPacket]]]:
    """Each GOP that holds wanted frames, and those frames."""
    waiting = deque(windows)
    spare_frames = _SPARE_PIXELS // max(1, source.width * source.height)
    for whole, next_key_s in split_gops(packets):
        if next_key_s < waiting[0].early_s:
            continue
        gop = [each for each in whole if each[0] >= whole[0][0]]  # without an open GOP's leading frames
        shown = _shown(gop, source.name)
        if shown and (picks := choose([time_s for time_s, _ in shown], next_key_s, waiting, spare_frames)):
            yield [packet for _, packet in gop], [shown[i] for i in picks]
        if not waiting:
            return
    raise NotSeparable


@contextlib.contextmanager
def _codecs_for(
    job: PrepareJob, source: av.VideoCodecContext, track: VideoTrack, keyframe: "av.Packet[Any]", gops: int
) -> Iterator[tuple[Codecs, int]]:
    """The codecs, and how many GOPs to decode at once."""
    free, video = Codecs(), None
    if job.gpu is not None:
        video = VideoFormat(
            job.owner, job.gpu, track.codec, source.extradata, source.width * source.height, track.bits
        )
        free = codecs.for_gpu(video, keyframe)
    lanes = 0
    if free.gpu_count < _ENOUGH_GPU_CODECS:
        # With few GOPs, one lane more than there are threads keeps the last of them from running alone.
        lanes = min(gops, job.threads + 1 if gops < 4 * job.threads else job.threads)
    for _ in range(lanes):
        free.add(
            codecs.in_software(track.decoder, source.extradata, max(1, job.threads // lanes)),
            in_software=True,
        )
    free.gpu_uses = 0
    try:
        yield free, lanes + codecs.GPU_CODECS if video else lanes
    except Exception:
        if video:
            codecs.forget(video)  # a codec that failed may stay broken
        raise
    finally:
        free.drop_software()


def take(job: PrepareJob, segment: Segment, windows: list[Window]) -> tuple[list[Shot], bool]:
    """The frames, and whether a GPU decoded any."""
    track = segment.video
    assert track
    start_s = windows[0].early_s
    gops = min(track.keyframes, 1 + int((windows[-1].late_s - start_s) / (track.longest_gop_s or 1e-3)))
    decoder = _GopDecoder(track, job.recipe)
    shots: list[Shot] = []
    running: deque[Future[list[Shot]]] = deque()
    with open_input(job.paths[0], segment.section) as container:
        stream = container.streams[track.index]
        assert isinstance(stream, VideoStream)
        packets = timed_packets(container, segment, track, start_s - track.longest_gop_s - 1)
        work = _work(packets, stream.codec_context, windows)
        first = next(work)
        with (
            _codecs_for(job, stream.codec_context, track, first[0][0], gops) as (free, lanes),
            ThreadPoolExecutor(lanes) as pool,
        ):
            for gop, wanted in itertools.chain([first], work):
                running.append(pool.submit(decoder.decode, free, gop, wanted))
                while len(running) > 2 * lanes:
                    shots += running.popleft().result()
            for future in running:
                shots += future.result()
    return shots, free.gpu_uses > 0
