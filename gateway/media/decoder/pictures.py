"""Takes a video's frames at the planned times, by the quickest way that works for the file."""

import contextlib
from collections import deque
from collections.abc import Iterator

import av
from av.video.stream import VideoStream

from gateway.errors import bad_media
from gateway.media.decoder import sparse
from gateway.media.decoder.container import Timed, open_input, timed_packets
from gateway.media.decoder.render import Renderer
from gateway.media.decoder.sampling import Shot, windows
from gateway.media.messages import PrepareJob, Recipe, Tracks


def take(job: PrepareJob, notes: list[str]) -> tuple[list[Shot], bool]:
    """The frames, and whether a GPU decoded them."""
    path, tracks, recipe = job.paths[0], job.probe.tracks, job.recipe
    assert tracks
    assert tracks.video
    assert recipe.sampling
    # The frames that an open GOP shows before its keyframe need the GOP before, so they are passed over.
    if tracks.video.separable and tracks.video.lead_s * recipe.sampling.fps < 0.5:
        if job.gpu is not None:
            with contextlib.suppress(Exception):
                return sparse.take(path, tracks, recipe, job.threads, job.gpu), True
        with contextlib.suppress(sparse.NotSeparable, av.FFmpegError):
            return sparse.take(path, tracks, recipe, job.threads, None), False
    return _take_in_order(path, tracks, recipe, job.threads, notes), False


def _from_keyframe(packets: Iterator[Timed], start_s: float) -> Iterator[Timed]:
    """Drop the GOPs that end before `start_s`."""
    held: list[Timed] = []
    size = 0
    for time_s, packet in packets:
        if packet.is_keyframe and time_s <= start_s:
            held, size = [], 0
        held.append((time_s, packet))
        size += packet.size + 512
        if time_s >= start_s or size > sparse.MAX_GOP_BYTES:
            break
    yield from held
    yield from packets


def _take_in_order(path: str, tracks: Tracks, recipe: Recipe, threads: int, notes: list[str]) -> list[Shot]:
    track = tracks.video
    assert track
    render = Renderer(track, recipe)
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
