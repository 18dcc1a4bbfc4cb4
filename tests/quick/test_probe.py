"""What a file is taken for, and what is said when it cannot be used."""

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

from gateway.errors import ApiError
from gateway.media import raw_sound
from gateway.media.decoder import h264
from gateway.media.messages import Hints
from tests.support import media
from tests.support.decoding import LIMITS, Decoded, probed


def matroska(**more):
    return media.video(1, (128, 128), container="matroska", **more)


@pytest.mark.parametrize(
    ("data", "limits", "reason"),
    [
        (matroska().replace(b"V_MPEG4/ISO/AVC", b"V_MPEG4/ISO/XYZ"), LIMITS, "picture is in a codec"),
        (matroska().replace(b"V_MPEG4/ISO/AVC", b"V_VP9".ljust(15, b"\0")), LIMITS, "cannot be decoded"),
        (matroska(), replace(LIMITS, max_video_pixels=10_000), "limit is 10,000 pixels"),
        (media.video(1, codec="libx265").replace(b"hev1", b"dvhe"), LIMITS, "Dolby Vision"),
    ],
    ids=["unknown codec", "undecodable", "too large", "dolby vision"],
)
def test_a_picture_is_judged_only_if_it_is_used(data, limits, reason):
    assert media.strength(Decoded(data, limits=limits, sound_only=True).samples, 440) > 0.18
    with pytest.raises(ApiError, match=reason):
        Decoded(data, limits=limits)


@pytest.mark.parametrize("codec_name", [b"A_XYZ", b"A_AC3"], ids=["unknown codec", "undecodable"])
def test_sound_is_judged_only_if_it_is_used(codec_name):
    data = matroska().replace(b"A_AAC", codec_name)
    assert media.corners(Decoded(data, audio=False).frames[0]) == media.UPRIGHT
    with pytest.raises(ApiError, match=r"sound .*cannot be decoded"):
        Decoded(data)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("The meeting is at noon.", "utf-8"),
        ("회의는 정오입니다. " * 9000, "utf-8"),
        ("BMW sales\tP1\r\n", "utf-8-sig"),
        ("P1 is urgent", "utf-8"),
        ("P1 " + "# " * 400, "utf-8"),
        ("<html>Noon</html>", "utf-8"),
        ("Réunion à midi", "utf-16"),
    ],
    ids=range(7),
)
def test_text_is_recognised_with_its_encoding(text, encoding):
    data = text.encode(encoding)
    found = probed(data, accept_text=True)
    assert found.kind == "text"
    assert data.decode(found.text_encoding) == text


def test_an_image_that_is_written_as_text_is_an_image():
    assert Decoded(b"P2\n# grey\n2 2\n255\n9 9 9 9\n").probe.kind == "image"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"The meeting is at noon.", "text, not media"),
        (b"%PDF-1.7\n", "The PDF is cut short"),
        (b"#!SILK_V3" + bytes(range(99)), "SILK"),
        (b"\x02#!SILK_V3" + bytes(range(99)), "SILK"),
        (media.audio(media.tone(1, rate=8000), "mulaw", "pcm_mulaw", 8000), "raw sound"),
        (b"\0\0\0\x10moof" + bytes(99), "later piece"),
    ],
    ids=range(6),
)
def test_a_refusal_names_what_the_file_is(data, reason):
    with pytest.raises(ApiError, match=reason):
        Decoded(data)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize("settings", ["slices=1", "slices=4", "interlaced=1", "cabac=0"])
def test_a_shortened_keyframe_gives_the_same_probe_as_a_whole_one(monkeypatch, container, settings):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8))
    data = media.video(0.4, container=container, paint=lambda _: noise, options={"x264-params": settings})
    from_shortened = probed(data)
    monkeypatch.setattr(h264, "shortened", lambda packet, _: packet)
    assert from_shortened == probed(data)


@pytest.mark.parametrize(
    ("label", "rate", "is_warned"),
    [("a.pcm", None, True), ("a.pcm", 16000, False), ("pcm16", None, False), ("a.ulaw", None, False)],
)
def test_a_rate_that_is_only_a_guess_gets_a_warning(label, rate, is_warned):
    hints = Hints(raw_sound=raw_sound.from_labels(label, sample_rate=rate))
    assert bool(probed(b"\1\2" * 8000, hints=hints).losses) == is_warned


@pytest.mark.parametrize(("text", "encoding"), [("Иван, Москва", "cp1251"), ("Réunion à midi", "cp1252")])
def test_text_in_an_encoding_that_would_have_to_be_guessed_is_refused(text, encoding):
    with pytest.raises(ApiError, match="save it as UTF-8"):
        probed(("name, city and notes\n" * 9 + text).encode(encoding), accept_text=True)
