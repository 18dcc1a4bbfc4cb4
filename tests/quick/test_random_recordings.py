"""Builds short recordings from random choices, and checks what the engine receives against the truth.

Each frame shows three patches of colour and its own time. At a known time the red patch flashes
and a beep sounds. To search further, set the number of examples:

    AVGATE_RECORDINGS=5000 bin/test tests/quick/test_random_recordings.py
"""

import io
import os
import random
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.support import colour, media
from tests.support.decoding import Decoded, probed

EXAMPLES = int(os.environ.get("AVGATE_RECORDINGS", "120"))
SIZE = (64, 64)
FLASH_S, FLASH_SHADE = 0.6, 40
PIECE_LABEL_S = 100  # each piece of a joined file paints its times this much later than the one before
BEEP_ENERGY = 0.08 * 0.2
# A container that cannot record a codec's delay moves the sound by that much.
MAX_CODEC_DELAY_S = 0.06
MAX_PADDING_S = 0.15  # what the codecs' delay and their last packets add to a piece

# For each container, its video codecs and its sound codecs.
CONTAINERS = {
    "mp4": (["libx264", "libx265", "mpeg4", "libvpx-vp9"], ["aac", "ac3", "libopus", "alac", "libmp3lame"]),
    "fragmented mp4": (["libx264", "libvpx-vp9"], ["aac", "libopus", "flac"]),
    "mov": (["libx264", "prores_ks"], ["aac", "pcm_s24le", "alac"]),
    "matroska": (["libx264", "libx265", "ffv1", "mpeg2video"], ["aac", "flac", "eac3", "pcm_s16le", "alac"]),
    "webm": (["libvpx", "libvpx-vp9"], ["libopus"]),
    "mpegts": (["libx264", "libx265", "mpeg2video"], ["aac", "ac3", "mp2", "libopus"]),
    "vob": (["mpeg2video"], ["mp2", "ac3"]),
    "avi": (["mpeg4", "ffv1"], ["pcm_s16le"]),
    "flv": (["libx264"], ["aac", "libmp3lame"]),
    "ogg": ([], ["libopus", "flac"]),
    "wav": ([], ["pcm_s16le", "pcm_s24le", "pcm_f32le", "pcm_mulaw"]),
    "aiff": ([], ["pcm_s16be"]),
    "flac": ([], ["flac"]),
    "mp3": ([], ["libmp3lame"]),
    "adts": ([], ["aac"]),
}
TIMESTAMPED = ("fragmented mp4", "matroska", "webm", "mpegts", "vob", "flv")
VARIABLE_RATE = ("mp4", "mov", "matroska", "webm")
SEVERAL_TRACKS = ("mp4", "mov", "matroska", "webm", "mpegts")
STEREO_AT_MOST = ("mp2", "libmp3lame")
TEN_BITS = {"libx264": "yuv420p10le", "libx265": "yuv420p10le", "ffv1": "yuv444p10le"}
ENCODER_OPTIONS = {
    "libx264": [
        {"preset": "veryfast", "qp": "20", "x264-params": structure}
        for structure in (
            "bframes=0",
            "bframes=3:b-adapt=0",
            "open-gop=1:b-adapt=0",
            "intra-refresh=1:bframes=0",
        )
    ],
    "libx265": [{"preset": "ultrafast", "x265-params": "log-level=none:pools=none:frame-threads=1:qp=16"}],
    "libvpx": [{"deadline": "realtime"}],
    "libvpx-vp9": [{"deadline": "realtime", "cpu-used": "8"}],
    "mpeg2video": [{"bf": "0"}, {"bf": "2"}],
    "mpeg4": [{"bf": "0"}, {"bf": "2"}],
}


@dataclass
class Picture:
    codec: str
    options: dict
    tags: str
    fps: int
    gop: int
    variable_rate: bool


@dataclass
class Sound:
    codec: str
    rate: int
    layout: str
    gains: list  # of the beep in each channel
    late_s: float
    ends_early_s: float
    on_second_track: bool


@dataclass
class Piece:
    length_s: float
    start_s: float
    event_s: float
    picture: Picture | None
    sound: Sound | None


def random_picture(rng, container, codec):
    # The other codecs store few colour tags or none, or have too few bits for HDR.
    tags = ["bt601"]
    if codec in TEN_BITS and container != "avi":
        tags = list(colour.TAGS)
    elif codec in ("mpeg2video", "libvpx-vp9", "prores_ks"):
        tags = ["bt601", "bt709"]
    return Picture(
        codec,
        rng.choice(ENCODER_OPTIONS.get(codec, [{}])),
        rng.choice(tags),
        25 if codec == "mpeg2video" or container == "avi" else rng.choice([5, 10, 20]),
        rng.choice([4, 12, 250]),
        container in VARIABLE_RATE and codec != "mpeg2video" and rng.random() < 0.5,
    )


def random_sound(rng, container, codec, has_picture):
    layouts = ["mono", "stereo"] if codec in STEREO_AT_MOST else ["mono", "stereo", "5.1"]
    layout = rng.choice(layouts)
    gains = [rng.choice([0, 1, -1]) for _ in av.AudioLayout(layout).channels]
    if layout == "5.1":
        gains[3] = 0  # codecs keep only the bass of this channel
    if not any(gains):
        gains[-1] = 1
    return Sound(
        codec,
        48000 if codec == "libopus" else rng.choice([44100, 48000]),
        layout,
        gains,
        rng.choice([0, 0.3]) if has_picture and container in TIMESTAMPED else 0,
        rng.choice([0, 0.4]) if has_picture else 0,
        container in SEVERAL_TRACKS and rng.random() < 0.2,
    )


def random_recording(rng):
    container = rng.choices(list(CONTAINERS), [3 if video else 1 for video, _ in CONTAINERS.values()])[0]
    video_codecs, sound_codecs = CONTAINERS[container]
    has_picture = bool(video_codecs) and rng.random() < 0.85
    pieces = []
    for _ in range(rng.choice([1, 1, 2, 3])):
        picture = random_picture(rng, container, rng.choice(video_codecs)) if has_picture else None
        is_mute = has_picture and rng.random() < 0.15
        sound = None if is_mute else random_sound(rng, container, rng.choice(sound_codecs), has_picture)
        start_s = rng.choice([0, 0, 40, 9000]) if container in TIMESTAMPED else 0
        length_s, event_s = rng.choice([1.8, 2, 2.4]), rng.choice([0.6, 0.8, 1])
        pieces.append(Piece(length_s, start_s, event_s, picture, sound))
    return container, pieces


def add_picture(out, picture):
    tags = colour.TAGS[picture.tags]
    stream = out.add_stream(picture.codec, picture.fps, options=picture.options)
    pix_fmt = "yuv422p10le" if picture.codec == "prores_ks" else "yuv420p"
    if tags.matrix not in (1, 6) or tags.transfer not in (1, 6):
        pix_fmt = TEN_BITS[picture.codec]
    stream.width, stream.height, stream.pix_fmt, stream.gop_size = *SIZE, pix_fmt, picture.gop
    stream.bit_rate, stream.codec_context.thread_count = 500_000, 1
    tags.apply(stream)
    return stream


def video_packets(stream, piece, label_s):
    picture, tags = piece.picture, colour.TAGS[piece.picture.tags]
    count = round(piece.length_s * picture.fps)
    for number in range(count):
        if picture.variable_rate and number % 5 in (1, 3) and number < count - 3:
            continue
        time_s = number / picture.fps
        shade = FLASH_SHADE if is_flash(piece, time_s) else 0
        planes = colour.luma_and_chroma(media.picture((8, 8), label_s + time_s, shade), tags)
        frame = colour.frame([plane.repeat(8, 0).repeat(8, 1) for plane in planes], tags, stream.pix_fmt)
        frame.pts, frame.time_base = round(piece.start_s * picture.fps) + number, Fraction(1, picture.fps)
        yield from stream.encode(frame)
    yield from stream.encode(None)


def is_flash(piece, time_s):
    return piece.event_s <= time_s + 1e-6 < piece.event_s + FLASH_S


def encode(container, piece, label_s):
    data = io.BytesIO()
    options = {"movflags": "frag_keyframe+empty_moov+delay_moov"} if container == "fragmented mp4" else {}
    with av.open(data, "w", container.removeprefix("fragmented "), container_options=options) as out:
        packets = []
        if piece.picture:
            video = add_picture(out, piece.picture)
        if sound := piece.sound:
            length_s = piece.length_s - sound.late_s - sound.ends_early_s
            beep = np.outer(sound.gains, media.beep(length_s, piece.event_s - sound.late_s, sound.rate))
            contents = [beep * 0, beep] if sound.on_second_track else [beep]
            streams = [media.add_sound(out, sound.codec, sound.rate, sound.layout) for _ in contents]
            for stream, samples in zip(streams, contents, strict=True):
                packets += media.sound_packets(stream, (piece.start_s + sound.late_s, samples))
        if piece.picture:
            packets += video_packets(video, piece, label_s)
        media.mux(out, packets)
    return data.getvalue()


def check_frames(decoded, pieces, starts_s):
    """Each frame is from the time that the model is told, and has the colours that were painted."""
    taken = zip(decoded.frames, decoded.told_times, decoded.manifest.frame_times_s, strict=True)
    for frame, told_s, taken_s in taken:
        number, painted_s = divmod(media.time_of(frame), PIECE_LABEL_S)
        piece = pieces[int(number)]
        assert taken_s == pytest.approx(starts_s[int(number)] + painted_s, abs=2 * MAX_CODEC_DELAY_S)
        told_s = min(told_s, decoded.recipe.sampling.end_s)  # a very short span still gets two frames
        longest_shown_s = 2 / piece.picture.fps + MAX_PADDING_S
        assert -max(0.5 / decoded.recipe.sampling.fps, longest_shown_s) - 0.001 <= taken_s - told_s
        assert taken_s - told_s <= max(0.5 / decoded.recipe.sampling.fps, MAX_CODEC_DELAY_S) + 0.001
        expected = np.array(list(media.COLOURS.values()))
        if is_flash(piece, painted_s):
            expected[0] += FLASH_SHADE
        # Near the edge of the gamut a small error in chroma is a large one in the weakest channel.
        tolerance = 8 if piece.picture.tags.startswith(("bt709", "bt601", "ycgco")) else 20
        assert np.array(media.corner_pixels(frame)) == pytest.approx(expected, abs=tolerance)


def check_sound(decoded, pieces, starts_s, end_s):
    """Each beep in the span comes at its time and level, and there is silence between them."""
    recipe = decoded.recipe
    samples = decoded.samples.copy() if recipe.sound else np.zeros(0)
    for piece, start_s in zip(pieces, starts_s, strict=True):
        at_s = start_s + piece.event_s - recipe.start_s
        around = samples[max(0, round((at_s - 0.15) * 16000)) : max(0, round((at_s + 0.35) * 16000))]
        if piece.sound and 0.15 <= at_s <= end_s - recipe.start_s - 0.35:
            assert media.onset_s(around) == pytest.approx(0.15, abs=MAX_CODEC_DELAY_S)
            assert 10 * np.log10(around @ around / 16000 / BEEP_ENERGY) == pytest.approx(0, abs=1.5)
        around[:] = 0
    assert np.abs(samples).max(initial=0) < 0.05


def piece_starts_s(files, pieces):
    """Each piece starts where the one before ends. Its codecs may make it a little longer than planned."""
    segments = probed(b"".join(files)).tracks.segments
    starts_s = [0.0]
    for number, (data, piece) in enumerate(zip(files, pieces, strict=True)):
        if piece.picture:  # the sound's padding may overlap, so that the pictures follow without a gap
            assert segments[number].start_s == pytest.approx(starts_s[-1], abs=MAX_CODEC_DELAY_S + 0.001)
            starts_s[-1] = segments[number].start_s
        alone = probed(data)
        length_s = max(alone.picture_s, alone.sound_s)
        # With B-frames, a file may record too long a time for its last frame.
        frame_s = 1 / piece.picture.fps if piece.picture else 0
        assert piece.length_s - MAX_CODEC_DELAY_S <= length_s <= piece.length_s + MAX_PADDING_S + frame_s
        starts_s.append(starts_s[-1] + length_s)
    return starts_s


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_the_engine_receives_the_times_levels_and_colours_that_were_recorded(seed):
    rng = random.Random(seed)
    container, pieces = random_recording(rng)
    print(container, *pieces, sep="\n")  # pytest shows this if the example fails
    files = [encode(container, piece, number * PIECE_LABEL_S) for number, piece in enumerate(pieces)]
    *starts_s, length_s = piece_starts_s(files, pieces)
    start_s, end_s = 0, None
    if rng.random() < 0.5:
        start_s = round(rng.uniform(0, 0.8 * length_s), 2)
        end_s = round(rng.uniform(start_s + 0.2, length_s), 2)
    fps = rng.choice([2, 2, 0.7, 5])
    decoded = Decoded(b"".join(files), start_s=start_s, end_s=end_s, fps=fps, max_pixels=64 * 64)

    # Pieces whose clocks lie far apart cannot be told from one recording with a gap.
    assert [loss for loss in decoded.probe.losses if not loss.startswith("a gap of")] == []
    assert decoded.manifest.notes == ()
    assert max(decoded.probe.picture_s, decoded.probe.sound_s) == pytest.approx(length_s, abs=MAX_PADDING_S)
    if pieces[0].picture:
        check_frames(decoded, pieces, starts_s)
    check_sound(decoded, pieces, starts_s, end_s or length_s)
