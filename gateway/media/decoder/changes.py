"""Finds where a video's picture changes, while decoding little of it.

About one frame a second is compared. A change of screen makes a large packet, so a group of pictures
(GOP) is decoded only until just after its last large packet. Smaller changes show at the next keyframe.
"""

import contextlib
import math
import statistics
from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from av.video.stream import VideoStream

from gateway.media.decoder import pictures, sparse, states
from gateway.media.decoder.activity import Activity
from gateway.media.decoder.container import PacketCounts, TimedPacket, open_input, timed_packets
from gateway.media.decoder.states import Sample
from gateway.media.messages import ChangesJob, Segment, Stretch

_MIN_INTERVAL_S = 0.01  # between samples, also across the joins of a file
_SHORT_GOP_S = 2.5  # the keyframes of these are close enough to tell by themselves what has settled
_LONG_GOP_S = 12  # these are decoded whole, since a small change would be found too late
_LARGE_PACKET_SHARE = 0.02  # of the keyframe's size
_GLANCE_INTERVAL_S = 15


def find(job: ChangesJob) -> list[Stretch]:
    assert job.probe.tracks
    readers = [
        _Reader(job, segment)
        for segment in job.probe.tracks.segments
        if segment.video and segment.start_s < job.end_s and segment.end_s > job.start_s
    ]
    samples: list[Sample] = []
    if job.is_forced or any(reader.may_show_a_screen() for reader in readers):
        for reader in readers:
            for sample in reader.samples():
                if not samples or sample.time_s > samples[-1].time_s + _MIN_INTERVAL_S:
                    samples.append(sample)
    return states.divide(samples, job.start_s, job.end_s)


class _Reader:
    def __init__(self, job: ChangesJob, segment: Segment) -> None:
        assert segment.video
        self._job, self._segment, self._track = job, segment, segment.video
        self._scaler = VideoReformatter()

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[VideoStream, Iterator[TimedPacket]]]:
        job, track = self._job, self._track
        with open_input(job.path, self._segment.section) as container:
            stream = container.streams[track.index]
            assert isinstance(stream, VideoStream)
            packets = timed_packets(container, self._segment, track, job.start_s - track.longest_gop_s - 1)
            yield stream, pictures.from_keyframe(packets, job.start_s)

    def _grey(self, frame: av.VideoFrame) -> states.Grey:
        small = self._scaler.reformat(
            frame, states.WIDTH, states.HEIGHT, "gray", interpolation=Interpolation.AREA, threads=1
        )
        return np.array(small.to_ndarray(), np.uint8)

    def _is_busy(self, gop: list[TimedPacket], next_key_s: float) -> bool:
        activity = Activity(self._job.probe.width * self._job.probe.height)
        for time_s, packet in gop:
            activity.add(time_s - gop[0][0], packet.size, packet.is_keyframe)
        return activity.busy_s > max(0, min(next_key_s, self._segment.end_s) - gop[0][0] - 0.5)

    def may_show_a_screen(self) -> bool:
        """Glances at a few keyframes, which spares a fixed camera's footage the whole search."""
        if not self._track.separable:
            return True
        interval_s = max(_GLANCE_INTERVAL_S, (self._job.end_s - self._job.start_s) / 16)
        due_s = -math.inf
        with self._open() as (stream, packets), contextlib.suppress(sparse.NotSeparable):
            codec = pictures.codec_for(stream, self._track, threads=1)
            for gop, next_key_s in sparse.split_gops(packets):
                if gop[0][0] >= self._job.end_s:
                    break
                if gop[0][0] >= due_s and not self._is_busy(gop, next_key_s):
                    due_s = gop[0][0] + interval_s
                    if any(
                        states.is_screen(self._grey(each)) for _, each in self._decode(stream, codec, gop[:1])
                    ):
                        return True
            # With few keyframes, a screen may lie between them.
            return self._track.longest_gop_s > 2 * interval_s
        return True

    def samples(self) -> list[Sample]:
        if self._track.separable:
            with contextlib.suppress(sparse.NotSeparable):
                return self._sampled(self._frames_by_gop())
        return self._sampled(self._frames_in_order())

    def _sampled(self, frames: Iterable[tuple[float, av.VideoFrame, bool]]) -> list[Sample]:
        """A frame a second, and each frame that stays on show for a second, as if the rate varies."""
        job = self._job
        samples: list[Sample] = []
        waiting: tuple[float, av.VideoFrame, bool] | None = None
        due_s = job.start_s

        def sample_if_due(shown_until_s: float) -> None:
            nonlocal due_s
            if waiting and shown_until_s > due_s:
                time_s = max(waiting[0], job.start_s)
                samples.append(Sample(time_s, self._grey(waiting[1]), waiting[2]))
                due_s = max(due_s, time_s) + 1

        for each in frames:
            if each[0] >= job.end_s:
                break
            sample_if_due(each[0])
            waiting = each
        sample_if_due(job.end_s)
        return samples

    def _decode(
        self, stream: VideoStream, codec: av.VideoCodecContext, packets: Iterable[TimedPacket]
    ) -> Iterator[pictures.TimedFrame]:
        codec.flush_buffers()
        tick_s = float(stream.time_base or 1)
        return pictures.decode(codec, iter(packets), self._segment.origin_s, tick_s, PacketCounts())

    def _frames_in_order(self) -> Iterator[tuple[float, av.VideoFrame, bool]]:
        with self._open() as (stream, packets):
            frames = self._decode(stream, pictures.codec_for(stream, self._track, threads=2), packets)
            if self._track.in_decode_order:
                frames = pictures.with_sorted_times(frames)
            for time_s, frame in frames:
                yield time_s, frame, False

    def _frames_by_gop(self) -> Iterator[tuple[float, av.VideoFrame, bool]]:
        with self._open() as (stream, packets):
            codec = pictures.codec_for(stream, self._track, threads=1)
            codec.skip_frame = "NONREF" if self._is_dense(stream) else "DEFAULT"
            due_s = self._job.start_s
            for gop, next_key_s in sparse.split_gops(packets):
                if next_key_s <= due_s:  # there are several keyframes a second
                    continue
                due_s = max(due_s, gop[0][0]) + 1
                is_busy = not self._job.is_forced and self._is_busy(gop, next_key_s)
                until_s = gop[0][0] if is_busy else self._worth_decoding_until_s(gop, next_key_s)
                last = max(number for number, (time_s, _) in enumerate(gop) if time_s <= until_s)
                decoded = 0
                for time_s, frame in self._decode(stream, codec, gop[: last + 1]):
                    if not decoded and frame.pict_type in sparse.PREDICTED:
                        raise sparse.NotSeparable
                    decoded += 1
                    yield time_s, frame, is_busy
                if not decoded:
                    raise sparse.NotSeparable

    def _is_dense(self, stream: VideoStream) -> bool:
        """Whether frames come so often that those which no other depends on can be skipped."""
        return bool(stream.average_rate and stream.average_rate >= 15)

    def _worth_decoding_until_s(self, gop: list[TimedPacket], next_key_s: float) -> float:
        (key_s, keyframe), *others = gop
        if not others or next_key_s - key_s > _LONG_GOP_S or next_key_s >= self._job.end_s:
            return math.inf
        usual_bytes = statistics.median(packet.size for _, packet in others)
        large_bytes = max(_LARGE_PACKET_SHARE * keyframe.size, 3 * usual_bytes)
        changes_s = [time_s for time_s, packet in others if packet.size > large_bytes]
        if next_key_s - key_s > _SHORT_GOP_S:
            changes_s.append(key_s)
        return max(changes_s) + 1.2 if changes_s else key_s
