"""Takes a video's frames at the planned times, decoding as few as it can.

A frame may lie up to half a sampling interval from its time. That freedom lets most groups of
pictures (GOPs) be skipped or stopped early, and the rest are decoded in parallel. Files that do
not allow this, or turn out damaged, are decoded in order.
"""

import bisect
import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import av
from av.video.stream import VideoStream

from gateway.errors import bad_media
from gateway.media.decoder.container import open_input, timed_packets
from gateway.media.decoder.render import Renderer
from gateway.media.messages import Recipe, Tracks

_MAX_GOP_BYTES = 128 << 20

Timed = tuple[float, "av.Packet[Any]"]


class Shot(NamedTuple):
    time_s: float
    jpeg: bytes


class Window(NamedTuple):
    """The times from which one frame may be taken."""

    early_s: float
    time_s: float
    late_s: float


class _NotSeparable(Exception):
    pass


def windows(recipe: Recipe) -> list[Window]:
    sampling = recipe.sampling
    assert sampling
    slack_s = 0.49 / sampling.fps
    last_s = max(recipe.start_s, sampling.end_s - 1e-3)
    times = (min(recipe.start_s + i / sampling.fps, last_s) for i in range(sampling.count))
    told = (recipe.start_s + i / sampling.fps for i in range(sampling.count))
    return [
        Window(min(t, max(at - slack_s, recipe.start_s)) - 1e-6, t, min(t + slack_s, last_s) + 1e-6)
        for t, at in zip(times, told, strict=True)
    ]


def take(path: str, tracks: Tracks, recipe: Recipe, threads: int, notes: list[str]) -> list[Shot]:
    assert tracks.video
    assert recipe.sampling
    # The frames that an open GOP shows before its keyframe need the GOP before, so they are passed over.
    if tracks.video.separable and tracks.video.lead_s * recipe.sampling.fps < 0.5:
        try:
            return _take_sparsely(path, tracks, recipe, threads)
        except (_NotSeparable, av.FFmpegError):
            pass
    return _take_in_order(path, tracks, recipe, threads, notes)


def choose(times: Sequence[float], next_key_s: float, waiting: deque[Window]) -> list[int]:
    """Serve the windows that this GOP is the cheapest for. `times` is sorted and begins with the
    keyframe's; the result indexes it."""
    served = []
    while waiting:
        window = waiting[0]
        own_key_nearer = window.early_s <= times[0] and abs(times[0] - window.time_s) <= abs(
            next_key_s - window.time_s
        )
        if next_key_s <= window.late_s and not own_key_nearer:
            break
        served.append(waiting.popleft())

    picks = []
    for window in served:
        first, after = bisect.bisect_left(times, window.early_s), bisect.bisect_right(times, window.late_s)
        if first == after:  # no new frame in the window: the one still on show
            picks.append(max(0, first - 1))
        elif window is served[-1]:  # decoding stops here, so the earlier the better
            picks.append(first)
        else:
            picks.append(min(range(first, after), key=lambda i: abs(times[i] - window.time_s)))
    return picks


def _gops(packets: Iterable[Timed]) -> Iterator[tuple[list[Timed], float]]:
    """Each GOP's packets, and the time of the next keyframe."""
    gop: list[Timed] = []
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
        if size > _MAX_GOP_BYTES:
            raise _NotSeparable
    if gop:
        yield gop, math.inf


class _GopDecoder(threading.local):
    def __init__(self, stream: VideoStream, renderer: tuple[Any, ...], threads: int) -> None:
        source = stream.codec_context
        codec = av.CodecContext.create(source.name, "r")
        assert isinstance(codec, av.VideoCodecContext)
        codec.extradata = source.extradata
        codec.thread_type, codec.thread_count = "AUTO", threads
        self._codec, self._render = codec, Renderer(*renderer)
        self.used = False

    def decode(self, packets: list["av.Packet[Any]"], wanted: list[Timed]) -> list[Shot]:
        codec, stamps = self._codec, {packet.pts for _, packet in wanted}
        stop = max(i for i, packet in enumerate(packets) if packet.pts in stamps)
        if self.used:
            codec.flush_buffers()
        self.used = True
        rendered = {}
        for packet in (*packets[: stop + 1], None):
            if packet is not None:
                codec.skip_frame = "DEFAULT" if packet.pts in stamps or packet.is_keyframe else "NONREF"
            for frame in codec.decode(packet):
                if frame.is_corrupt:
                    raise _NotSeparable
                if frame.pts in stamps:
                    rendered[frame.pts] = self._render(frame)
        if len(rendered) < len(stamps):
            raise _NotSeparable
        return [Shot(time_s, rendered[packet.pts]) for time_s, packet in wanted]


def _take_sparsely(path: str, tracks: Tracks, recipe: Recipe, threads: int) -> list[Shot]:
    track = tracks.video
    assert track
    waiting = deque(windows(recipe))
    lanes = min(
        threads,
        track.keyframes,
        1 + int((waiting[-1].late_s - recipe.start_s) / (track.longest_gop_s or 1e-3)),
    )
    shots: list[Shot] = []
    running: deque[Future[list[Shot]]] = deque()
    with open_input(path) as container, ThreadPoolExecutor(lanes) as pool:
        stream = container.streams[track.index]
        assert isinstance(stream, VideoStream)
        is_vp8 = stream.codec_context.name == "vp8"
        decoder = _GopDecoder(stream, (track, (recipe.width, recipe.height)), threads // lanes)
        for gop, next_key_s in _gops(
            timed_packets(container, stream, tracks, recipe.start_s - track.longest_gop_s - 1)
        ):
            if next_key_s < waiting[0].early_s:
                continue
            shown = sorted(
                (
                    (time_s, packet)
                    for time_s, packet in gop
                    # VP8 has packets that only fill a reference buffer; bit 4 marks those that are shown.
                    if time_s >= gop[0][0]
                    and not packet.is_discard
                    and (not is_vp8 or memoryview(packet)[0] & 16)
                ),
                key=lambda timed: timed[0],
            )
            if shown and (picks := choose([time_s for time_s, _ in shown], next_key_s, waiting)):
                packets = [packet for time_s, packet in gop if time_s >= gop[0][0]]
                running.append(pool.submit(decoder.decode, packets, [shown[i] for i in picks]))
            while len(running) > 2 * lanes:
                shots += running.popleft().result()
            if not waiting:
                break
        for future in running:
            shots += future.result()
    if waiting:
        raise _NotSeparable
    return shots


def _from_keyframe(packets: Iterator[Timed], start_s: float) -> Iterator[Timed]:
    """Drop the GOPs that end before `start_s`."""
    held: list[Timed] = []
    size = 0
    for time_s, packet in packets:
        if packet.is_keyframe and time_s <= start_s:
            held, size = [], 0
        held.append((time_s, packet))
        size += packet.size + 512
        if time_s >= start_s or size > _MAX_GOP_BYTES:
            break
    yield from held
    yield from packets


def _take_in_order(path: str, tracks: Tracks, recipe: Recipe, threads: int, notes: list[str]) -> list[Shot]:
    track = tracks.video
    assert track
    render = Renderer(track, (recipe.width, recipe.height))
    waiting = deque(windows(recipe))
    shots: list[Shot] = []
    failed = total = 0

    def shoot(time_s: float, frame: av.VideoFrame) -> None:
        waiting.popleft()
        shots.append(shots[-1] if shots and shots[-1].time_s == time_s else Shot(time_s, render(frame)))

    with open_input(path) as container:
        stream = container.streams[track.index]
        assert isinstance(stream, VideoStream)
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", threads
        tick_s = float(stream.time_base or 1)
        packets = timed_packets(container, stream, tracks, recipe.start_s - track.longest_gop_s - 1)
        before: tuple[float, av.VideoFrame] | None = None
        remaining = _from_keyframe(packets, recipe.start_s)
        while waiting:
            packet_s, packet = next(remaining, (before[0] if before else 0, None))
            total += 1
            try:
                frames = stream.codec_context.decode(packet)
            except av.FFmpegError:
                failed, frames = failed + 1, []
            for frame in frames:
                time_s = packet_s if frame.pts is None else frame.pts * tick_s - tracks.origin_s
                while waiting and time_s >= (window := waiting[0]).time_s:
                    # The new frame, if it is in the window and the nearer; else the one on show.
                    if before and (
                        time_s > window.late_s or window.time_s - before[0] < time_s - window.time_s
                    ):
                        shoot(*before)
                    else:
                        shoot(time_s, frame)
                before = time_s, frame
            if packet is None:
                break
        if before is None or failed > total / 2:
            raise bad_media("Most of the picture cannot be decoded. The file is damaged or encrypted.")
        while waiting:
            shoot(*before)
    if failed:
        notes.append(f"{failed} of {total} video packets are damaged; the picture before them stands in")
    return shots
