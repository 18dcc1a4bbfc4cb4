"""Probes one section of a sound or video file with FFmpeg."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from av.container import InputContainer
from av.sidedata.sidedata import Type as SideData
from av.stream import Stream
from av.video.stream import VideoStream

from gateway.errors import ApiError, bad_media, too_large
from gateway.families.profiles import SAMPLE_RATE
from gateway.media.decoder import colour, selection
from gateway.media.decoder.container import demux, format_name, open_input
from gateway.media.decoder.render import has_alpha
from gateway.media.decoder.scan import Scan, common_shifts_s
from gateway.media.messages import Limits, ProbeJob, Section, Segment, Track, VideoTrack

_SEPARABLE_CODECS = {"h264", "hevc", "vp8", "vp9", "av1", "mpeg2video"}
_EXACT_SEEKERS = {"mov", "matroska", "mpegts", "wav", "flac"}
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders ignore the transparency
_INTERLACED_FIELD_ORDERS = (2, 3, 4, 5)
# These formats state their length. For most others, FFmpeg estimates it from the bit rate.
_STATE_THEIR_LENGTH = {"mov", "flac", "wv", "tta", "ape", "mxf", "asf"}
_MAX_SHORTFALL_S = 0.5
_MAX_PADDING_S = 0.06


@dataclass
class Recording:
    """What one section holds. Its lengths count from the start of the whole file."""

    segment: Segment
    size: tuple[int, int] = (0, 0)  # as displayed
    picture_s: float = 0
    sound_s: float = 0
    picture_error: ApiError | None = None
    sound_error: ApiError | None = None
    left_out: dict[int, str] = field(default_factory=dict)  # why, by the number of the sound track
    notes: list[str] = field(default_factory=list)
    sound_notes: list[str] = field(default_factory=list)
    loss: str | None = None


def probe(job: ProbeJob, section: Section, previous: Recording | None) -> Recording:
    """One stream that cannot be used is only recorded, as long as the other can be."""
    start_s = previous.segment.end_s if previous else 0
    found = Recording(Segment(section, start_s, start_s, 0, False, None, ()))
    with open_input(job.paths[0], section) as container:
        scans = _scan(container, _choose_streams(container, job, found), job.limits)
        if not (shifts_s := common_shifts_s(scans)):
            return _describe(container, scans, job, found, previous)
        indexes = [scan.stream.index for scan in scans]
    with open_input(job.paths[0], section) as container:
        streams = [container.streams[index] for index in indexes]
        return _describe(container, _scan(container, streams, job.limits, shifts_s), job, found, previous)


def _choose_streams(container: InputContainer, job: ProbeJob, found: Recording) -> list[Stream]:
    chosen: list[Stream] = []
    if videos := selection.videos(container):
        if len(videos) > 1:
            found.notes.append(f"{len(videos)} video tracks: the default one is used")
        try:
            _check_codec(videos[0], "picture", "H.264")
            _check_size(videos[0].codec_context.width, videos[0].codec_context.height, job.limits)
            chosen.append(videos[0])
        except ApiError as error:
            found.picture_error = error
    try:
        sounds, found.left_out = selection.sounds(
            container.streams.audio,
            job.hints.track,
            several_programmes=found.segment.section.several_programmes,
        )
        if sounds:
            _check_codec(sounds[0], "sound", "AAC")
        chosen += sounds
    except ApiError as error:
        found.sound_error = error
    return chosen


def _scan(
    container: InputContainer, streams: list[Stream], limits: Limits, shifts_s: Sequence[float] = ()
) -> list[Scan]:
    """Without the streams that have no packets."""
    for stream in streams:
        if isinstance(stream, VideoStream):
            stream.codec_context.thread_type = "SLICE"
            stream.codec_context.options = {
                "max_pixels": str(2 * limits.max_video_pixels),
                "max_frame_delay": "1",
                "skip_loop_filter": "all",  # only the frame's size and tags are needed
                "ec": "0",  # so the pixels of a damaged or shortened frame need not be guessed
            }
    scans = {stream.index: Scan(stream, shifts_s) for stream in streams}
    for count, packet in enumerate(demux(container, *streams) if streams else ()):
        scan = scans[packet.stream_index]
        scan.add(packet)
        if not count % 1024:
            check_length((scan.end - scan.first) * scan.clock.tick_s, limits)
    for scan in scans.values():
        if scan.first_frame is None and not scan.is_empty:
            scan.decode(None)
    return [scan for scan in scans.values() if not scan.is_empty]


def _describe(
    container: InputContainer, scans: list[Scan], job: ProbeJob, found: Recording, previous: Recording | None
) -> Recording:
    video = next((scan for scan in scans if scan.stream.type == "video"), None)
    track = None
    if video:
        try:
            track = _video_track(video, job.limits)
        except ApiError as error:
            found.picture_error, video = error, None
    sounds = _decodable_sounds(container, [scan for scan in scans if scan.stream.type == "audio"], found)
    usable = [video, *sounds] if video else sounds
    if not usable:
        raise found.picture_error or found.sound_error or bad_media("The file holds no picture and no sound.")

    start_s, section = found.segment.start_s, found.segment.section
    origin_s = min(scan.start_s for scan in usable) - start_s
    if video and previous and previous.picture_s:
        # A sound codec pads both ends of a recording. Over many joins, that would add up to seconds.
        padding_s = video.start_s - origin_s - previous.picture_s
        if padding_s <= _MAX_PADDING_S:
            start_s, origin_s = start_s - padding_s, origin_s + padding_s

    def end_s(scan: Scan) -> float:
        return round(max(start_s + 0.001, scan.end_s - origin_s), 6)

    if video and track:
        found.picture_s = end_s(video)
        _describe_picture(video, track, found)
    if sounds:
        found.sound_s = max(map(end_s, sounds))
        _describe_sound(sounds, found)
    is_regular = not any(scan.clock.guessed or scan.clock.jumps for scan in usable)
    found.segment = Segment(
        section,
        start_s,
        max(found.picture_s, found.sound_s),
        origin_s,
        seekable=is_regular and format_name(container) in _EXACT_SEEKERS,
        video=track,
        sounds=tuple(
            Track(index=scan.stream.index, packet_s=scan.packet_s, shifts_s=scan.shifts_s) for scan in sounds
        ),
    )
    check_length(found.segment.end_s, job.limits)
    found.loss = _shortfall(container, usable, found.segment)
    return found


def _decodable_sounds(container: InputContainer, scans: list[Scan], found: Recording) -> list[Scan]:
    decodable = [scan for scan in scans if scan.first_frame is not None]
    if scans and not decodable:
        found.sound_error = _undecodable(scans[0], "sound")
    for scan in scans:
        if scan.first_frame is None:
            number = [stream.index for stream in container.streams.audio].index(scan.stream.index) + 1
            found.left_out[number] = "it is damaged or encrypted"
    return decodable


def _describe_sound(scans: list[Scan], found: Recording) -> None:
    channels, rate = scans[0].first_frame.layout.nb_channels, scans[0].first_frame.sample_rate
    if raw := found.segment.section.raw_sound:
        found.sound_notes.append(f"read as raw {raw.encoding} at {rate} Hz")
    if len(scans) > 1:
        found.sound_notes.append(f"{len(scans)} sound tracks mixed")
    if channels != 1 or rate != SAMPLE_RATE:
        found.sound_notes.append(f"sound converted from {channels} ch at {rate} Hz to 16 kHz mono")


def _describe_picture(scan: Scan, track: VideoTrack, found: Recording) -> None:
    width, height = max(1, round(scan.first_frame.width * track.pixel_aspect)), scan.first_frame.height
    found.size = (height, width) if track.turn[0] else (width, height)
    is_hdr = track.colour.transfer in colour.HDR_TRANSFERS
    adjustments = {
        "turned upright": any(track.turn),
        "pixels made square": track.pixel_aspect != 1,
        "deinterlaced": track.interlaced,
        "transparency flattened": track.transparent,
        "HDR tone-mapped": is_hdr,
        "colours converted to BT.709": not is_hdr and not colour.is_ordinary(track.colour),
    }
    found.notes += [note for note, applies in adjustments.items() if applies]


def _shortfall(container: InputContainer, scans: list[Scan], segment: Segment) -> str | None:
    """A warning, if the section really lacks something that it once had."""
    length_s = segment.end_s - segment.start_s
    if format_name(container) in _STATE_THEIR_LENGTH:
        for scan in scans:
            stated_s = float((scan.stream.duration or 0) * scan.clock.tick_s)
            # Some formats count the length from timestamp 0, and others from the first packet.
            if stated_s > max(length_s, *(each.end_s for each in scans)) + _MAX_SHORTFALL_S:
                return (
                    f"the header says {segment.start_s + stated_s:.1f} s, "
                    f"but the data ends at {segment.end_s:.1f} s"
                )
    if segment.section.cut_short:
        return f"the file was cut short, and its data ends at {segment.end_s:.1f} s"
    return None


def _video_track(scan: Scan, limits: Limits) -> VideoTrack:
    frame, stream = scan.first_frame, scan.stream
    assert isinstance(stream, VideoStream)
    assert scan.container_colour
    if frame is None:
        raise _undecodable(scan, "video")
    _check_size(frame.width, frame.height, limits)
    codec = stream.codec_context
    # Other profiles of Dolby Vision have a base layer in ordinary colour, and an ordinary tag.
    if codec.codec_tag in ("dvh1", "dvhe") and frame.colorspace not in (colour.BT709, colour.BT2020):
        raise bad_media(
            "The picture is Dolby Vision profile 5, and would be green and purple. Export it as SDR."
        )
    turn = (False, False, False)
    if matrix := frame.side_data.get(SideData.DISPLAYMATRIX):
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
        turn = (False, a < 0, d < 0) if abs(a) >= abs(b) else (True, c < 0, b < 0)
    aspect = float(stream.sample_aspect_ratio or 1)
    name = codec.codec.canonical_name
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    alpha_decoder = _ALPHA_DECODERS.get(name) if tags.get("alpha_mode") == "1" else None
    lacks_display_times = scan.clock.guessed or stream.container.format.name in ("avi", "asf")
    in_decode_order = lacks_display_times and bool(codec.has_b_frames) and not scan.reordered
    return VideoTrack(
        index=stream.index,
        shifts_s=scan.shifts_s,
        codec=name,
        decoder=alpha_decoder or codec.name,
        pixel_aspect=aspect if 0.1 <= aspect <= 10 else 1,
        turn=turn,
        colour=colour.of_frame(frame, scan.container_colour),
        interlaced=frame.interlaced_frame or codec.field_order in _INTERLACED_FIELD_ORDERS,
        transparent=bool(alpha_decoder) or has_alpha(frame),
        bits=frame.format.components[0].bits,
        keyframes=scan.keyframes,
        longest_gop_s=scan.longest_gop * scan.clock.tick_s,
        lead_s=scan.lead * scan.clock.tick_s,
        separable=name in _SEPARABLE_CODECS
        and scan.keyframes > 0
        and not (scan.clock.guessed or scan.reconfigured or in_decode_order),
        in_decode_order=in_decode_order,
        busy_s=scan.activity.busy_s,
    )


def _undecodable(scan: Scan, kind: str) -> ApiError:
    codec = scan.stream.codec_context.name
    return bad_media(f"The {kind} track ({codec}) cannot be decoded. It is damaged or encrypted.")


def _check_codec(stream: Stream, kind: str, usual_codec: str) -> None:
    if not stream.codec_context:
        raise bad_media(
            f"The {kind} is in a codec that cannot be decoded. "
            f"Convert it to {usual_codec}, or leave that track out."
        )


def _check_size(width: int, height: int, limits: Limits) -> None:
    if width * height > limits.max_video_pixels:
        raise too_large(
            f"The video is {width}x{height}, and the limit is {limits.max_video_pixels:,} pixels a frame."
        )


def check_length(seconds: float, limits: Limits) -> None:
    if seconds > limits.max_duration_s:
        raise too_large(f"The recording is longer than the limit of {limits.max_duration_s:g} s. Split it.")
