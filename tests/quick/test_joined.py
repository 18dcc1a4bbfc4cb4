"""Files that were joined end to end, left unfinished or cut short."""

import io

import av
import numpy as np
import pytest

from gateway.errors import ApiError
from gateway.media.decoder import sections
from tests.support import media
from tests.support.decoding import Decoded, probed
from tests.support.media import strength

SMALL = (128, 128)
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}


def assert_tones_in_turn(decoded, *pitches):
    """Each lasts two seconds."""
    assert len(decoded.samples) / 16000 == pytest.approx(2 * len(pitches), abs=0.1 * len(pitches))
    for number, hertz in enumerate(pitches):
        assert strength(decoded.samples[32000 * number + 4000 :][:24000], hertz) > 0.18
    assert decoded.probe.losses == ()
    assert decoded.manifest.notes == ()


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("wav", "pcm_s16le"),
        ("w64", "pcm_s16le"),
        ("aiff", "pcm_s16be"),
        ("caf", "pcm_s16le"),
        ("au", "pcm_s16be"),
        ("flac", "flac"),
        ("ogg", "libopus"),
        ("ogg", "flac"),
        ("webm", "libopus"),
        ("mp4", "aac"),
        ("mp3", "libmp3lame"),
        ("adts", "aac"),
        ("mpegts", "aac"),
    ],
)
def test_joined_sound_is_heard_whole_though_its_format_changes(container, codec):
    first = media.audio(media.tone(2, 500, 16000), container, codec, 16000)
    second = media.audio(np.array([media.tone(2, 900)] * 2), container, codec, 48000, "stereo")
    assert_tones_in_turn(Decoded(first + second + first), 500, 900, 500)


def test_a_chained_ogg_may_change_its_codec():
    vorbis = media.audio(np.array([media.tone(2, 500, 44100)] * 2), "ogg", "vorbis", 44100, "stereo")
    assert_tones_in_turn(Decoded(vorbis + media.audio(media.tone(2, 900), "ogg", "libopus")), 500, 900)


def with_data_size(wav, size):
    at = wav.index(b"data") + 4
    return wav[:at] + size.to_bytes(4, "little") + wav[at + 4 :]


@pytest.mark.parametrize("rate", [16000, 48000])
@pytest.mark.parametrize("size", [0, 2, 4096, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_is_heard_past_a_size_that_was_never_updated(rate, size):
    first, second = (
        with_data_size(media.wav(media.tone(2, hertz, rate), rate), size) for hertz in (500, 900)
    )
    assert_tones_in_turn(Decoded(first), 500)
    assert_tones_in_turn(Decoded(first + second), 500, 900)


@pytest.mark.parametrize(
    ("container", "codec"),
    [("aiff", "pcm_s16be"), ("caf", "pcm_s16le"), ("w64", "pcm_s16le"), ("au", "pcm_s16be")],
)
def test_other_plain_sound_is_heard_past_a_stale_size(container, codec):
    more = (media.tone(2, 900) * 32767).astype(">i2" if codec.endswith("be") else "<i2").tobytes()
    assert_tones_in_turn(Decoded(media.audio(media.tone(2, 500), container, codec) + more), 500, 900)


@pytest.mark.parametrize(
    "trailer",
    [
        b"LIST" + (9000).to_bytes(4, "little") + b"x" * 9000,
        b"ID3\3" + b"x" * 9000,
        b"TAG" + b"x" * 125,
        bytes(512),
    ],
    ids=["chunk", "id3", "id3v1", "padding"],
)
def test_what_follows_the_sound_of_a_wav_is_not_played(trailer):
    assert len(Decoded(media.wav(media.tone(1)) + trailer).samples) == 48000


def piece(container, sound_s=2, start_s=0, **more):
    """Two seconds of picture, with a beep after one."""
    sound = [(start_s, media.beep(sound_s, 1))] if sound_s else None
    return media.video(2, SMALL, fps=25, container=container, sound=sound, start_s=start_s, **more)


def assert_in_step(decoded, pieces, beeps):
    """Each beep sounds when the picture shows 1 s."""
    assert decoded.probe.picture_s == pytest.approx(2 * pieces, abs=0.1 * pieces)
    loud_s = np.flatnonzero(np.abs(decoded.samples) > 0.1) / 16000
    onsets_s = loud_s[np.diff(loud_s, prepend=-1) > 0.5]
    assert len(onsets_s) == beeps
    frames, times_s = decoded.frames, np.array(decoded.manifest.frame_times_s)
    for onset_s in onsets_s:
        nearest = np.abs(times_s - onset_s).argmin()
        assert media.time_of(frames[nearest]) + onset_s - times_s[nearest] == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize(
    ("container", "more"),
    [
        ("mpegts", {}),
        ("mpegts", {"container_options": {"mpegts_m2ts_mode": "1"}, "sound_codec": "ac3"}),
        ("mpeg", {"codec": "mpeg2video", "sound_codec": "mp2"}),
        ("vob", {"codec": "mpeg2video", "sound_codec": "ac3"}),
        ("mp4", {}),
        ("mp4", {"container_options": FRAGMENTED | {"movflags": FRAGMENTED["movflags"] + "+delay_moov"}}),
        ("webm", {"codec": "libvpx", "sound_codec": "libopus", "container_options": {"live": "1"}}),
        ("matroska", {}),
        ("flv", {}),
        ("avi", {"codec": "mpeg4", "sound_codec": "pcm_s16le"}),
    ],
)
def test_joined_video_stays_in_step_though_its_sound_is_short_or_absent(container, more):
    short, mute = piece(container, 1.5, **more), piece(container, 0, **more)
    assert_in_step(Decoded(mute + short * 3 + mute + short), pieces=6, beeps=4)


@pytest.mark.parametrize(
    "more",
    [
        {"container_options": {"mpegts_start_pid": "512"}},
        {"codec": "mpeg2video", "sound_codec": "mp2"},
        {"start_s": 500},
    ],
    ids=["identifiers", "codecs", "clock"],
)
def test_a_transport_stream_may_change_at_a_join(more):
    assert_in_step(Decoded(piece("mpegts") + piece("mpegts", **more) + piece("mpegts")), pieces=3, beeps=3)


@pytest.mark.parametrize(
    ("container", "more"), [("mpegts", {}), ("mp4", {"container_options": FRAGMENTED}), ("matroska", {})]
)
def test_a_recording_may_follow_one_that_was_cut_short(container, more):
    whole = piece(container, **more)
    decoded = Decoded(whole[: len(whole) * 9 // 10] + whole)
    assert media.time_of(decoded.frames[-1]) > 1
    assert np.sum(np.abs(decoded.samples) > 0.1) > 4000  # both beeps


def test_the_padding_of_the_sound_does_not_add_up_over_many_joins():
    assert probed(piece("mpegts") * 30).picture_s == pytest.approx(60, abs=0.05)


def test_timestamps_that_restart_without_a_new_header_keep_picture_and_sound_in_step():
    whole = piece("flv", 1.5)
    assert_in_step(Decoded(whole + whole[13:] * 3), pieces=4, beeps=4)


def test_a_span_of_a_joined_file_skips_the_other_recordings():
    wavs = [media.wav(media.tone(2, hertz)[::3]) for hertz in (300, 500, 900, 1300)]
    assert_tones_in_turn(Decoded(b"".join(wavs), start_s=2, end_s=6), 500, 900)


def test_a_recording_that_cannot_be_read_is_named_and_the_others_are_used():
    good = media.audio(media.tone(2), "mp4", "aac")
    decoded = Decoded(good + good[:40] + good)
    assert len(decoded.samples) / 16000 == pytest.approx(4, abs=0.1)
    assert "at 2.0 s cannot be read" in decoded.probe.losses[0]


def test_too_many_joins_are_refused_at_once():
    with pytest.raises(ApiError, match="joined from over"):
        Decoded(media.wav(np.zeros(4)) * (sections.MAX_SECTIONS + 1))


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, seconds * 48000)


def variable_rate_mp3(**container_options):
    """It starts quietly, so a length that is estimated from its first bit rate is far too long."""
    data = io.BytesIO()
    with av.open(data, "w", "mp3", container_options=container_options) as out:
        stream = out.add_stream("libmp3lame", 48000, layout="mono", options={"flags": "+qscale"})
        media.mux(out, media.sound_packets(stream, (0, np.concatenate([np.zeros(144000), noise(5)]))))
    return data.getvalue()


WHOLE = {
    "wav": lambda: media.audio(noise(8)),
    "plain wav": lambda: media.wav(noise(3)),
    "aiff": lambda: media.audio(noise(8), "aiff", "pcm_s16be"),
    "flac": lambda: media.audio(noise(8), "flac", "flac"),
    "ogg": lambda: media.audio(noise(8), "ogg", "libopus"),
    "mp3": variable_rate_mp3,
    "fragmented mp4": lambda: media.video(8, SMALL, container_options=FRAGMENTED),
    "late fragmented mp4": lambda: media.video(8, SMALL, start_s=900, container_options=FRAGMENTED),
    "matroska": lambda: media.video(8, SMALL, container="matroska"),
    "live webm": lambda: media.audio(noise(8), "webm", "libopus", live="1"),
    "flv": lambda: media.video(8, SMALL, container="flv"),
    "avi": lambda: media.video(8, SMALL, container="avi", codec="mpeg4", sound_codec="pcm_s16le"),
}


@pytest.mark.parametrize("name", WHOLE)
def test_only_a_file_that_was_cut_short_gets_a_warning(name):
    data = WHOLE[name]()
    assert Decoded(data).probe.losses == ()
    assert "data ends at" in "".join(Decoded(data[: len(data) * 4 // 5]).probe.losses)


def test_a_length_that_is_only_an_estimate_gives_no_warning():
    data = variable_rate_mp3(write_xing="0")
    with av.open(io.BytesIO(data)) as source:
        assert source.duration / av.time_base > 12
    decoded = Decoded(data)
    assert decoded.probe.losses == ()
    assert decoded.probe.sound_s == pytest.approx(8, abs=0.1)


def test_a_transport_stream_that_ends_within_a_packet_gets_a_warning():
    data = media.audio(noise(10), "mpegts", "aac")
    assert not probed(data).losses
    assert "cut short" in probed(data[: len(data) // 2 // 188 * 188 + 77]).losses[0]


def test_a_long_gap_that_is_closed_gets_a_warning():
    data = io.BytesIO()
    with av.open(data, "w", "mpegts") as out:
        stream = media.add_sound(out, "aac")
        media.mux(out, media.sound_packets(stream, (0, media.tone(3)), (30, media.tone(3))))
    (loss,) = probed(data.getvalue()).losses
    assert loss.startswith("a gap of 27 s")
