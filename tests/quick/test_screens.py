"""Frames that follow a video's content."""

import base64
import bisect
import io
import itertools
from functools import cache

import pytest
from PIL import Image, ImageDraw, ImageFont

from gateway.media.decoder import changes
from gateway.media.messages import ChangesJob
from tests.support import media, screens
from tests.support.decoding import probed
from tests.support.media import part
from tests.support.screens import Style

SIZE = (960, 540)
PLAIN = Style()
BUSY = Style(bar="#303030", webcam=(0.82, 0.8), pointer=True, clock=True)
STARTS_S = [0, 11, 16, 29]  # the second is shown for five seconds


@cache
def slide(number, style=PLAIN, count=10):
    return screens.page(screens.lines(number, count, 5), style, SIZE)


@cache
def slides(style=PLAIN, **options):
    def paint(time_s):
        return screens.with_distractions(slide(bisect.bisect(STARTS_S, time_s), style), style, time_s)

    return screens.record(paint, 40, SIZE, **options)


@cache
def slides_around_footage():
    def paint(time_s):
        return screens.camera(SIZE, time_s) if 15 <= time_s < 25 else slide(int(time_s // 20))

    return screens.record(paint, 40, SIZE)


def stretches(data, tmp_path):
    (tmp_path / "video").write_bytes(data)
    probe = probed(data)
    return changes.find(ChangesJob(str(tmp_path / "video"), probe, 0, probe.picture_s, is_forced=False))


def still_starts_s(found):
    return [each.start_s for each in found if each.kind == "still"]


@pytest.mark.parametrize(
    ("style", "options"),
    [(PLAIN, {}), (BUSY, {}), (BUSY, {"gop_s": 2}), (BUSY, {"gop_s": 60}), (PLAIN, {"codec": "libvpx-vp9"})],
)
def test_slides_that_differ_only_in_text_are_found_and_distractions_are_not(style, options, tmp_path):
    found = stretches(slides(style, **options), tmp_path)
    assert len(found) == 4
    assert still_starts_s(found) == pytest.approx(STARTS_S, abs=1.1)


def test_a_recording_with_a_frame_only_for_each_change(tmp_path):
    data = slides(times=(*STARTS_S, 39.5))
    assert still_starts_s(stretches(data, tmp_path)) == pytest.approx(STARTS_S, abs=0.1)


def test_a_slide_that_builds_up_is_kept_once_and_finished(tmp_path):
    data = screens.record(lambda at: slide(1, count=1 + int(at // 4)) if at < 20 else slide(2), 26, SIZE)
    first, _ = stretches(data, tmp_path)
    assert first.start_s == 0
    assert 16 <= first.frame_s < 20


def test_solid_shapes_that_come_and_go_are_no_build_up(tmp_path):
    def paint(time_s):
        frame = slide(1).copy()
        left = 420 + 70 * int(time_s // 6)
        frame.paste("blue", (left, 200, left + 60, 400))
        return frame

    assert len(stretches(screens.record(paint, 24, SIZE), tmp_path)) == 4


def test_a_scroll_is_seen_in_steps_of_less_than_a_screen(tmp_path):
    text = screens.lines(1, 80, 5)

    def scrolled(time_s):
        return int(200 * min(max(time_s - 8, 0), 8))

    data = screens.record(lambda at: screens.page(text, PLAIN, SIZE, scrolled(at)), 24, SIZE)
    found = stretches(data, tmp_path)
    tops = [scrolled(each.frame_s) for each in found]
    assert {each.kind for each in found} == {"still", "passing"}
    assert tops[0] == 0
    assert tops[-1] == 1600
    assert max(later - earlier for earlier, later in itertools.pairwise(tops)) < SIZE[1]


def test_a_small_thing_that_moves_before_a_fixed_camera_is_not_taken_for_a_pointer(tmp_path):
    scene = screens.camera(SIZE, 0)

    def paint(time_s):
        frame = scene.copy()
        frame.paste("black", (int(20 * time_s), 300, int(20 * time_s) + 12, 312))
        return frame

    assert [each.kind for each in stretches(screens.record(paint, 24, SIZE), tmp_path)] == ["moving"]


@pytest.fixture(scope="module")
def gateway(shared_lab):
    lab = shared_lab
    return lab.gateway({"omni": lab.model(), "vl": lab.model("qwen3-vl"), "other": lab.model("images")})


def test_each_screen_comes_after_its_times_and_before_its_sound(gateway, shared_lab):
    reply = gateway.post(part(slides()))
    assert "frames=4 sampling=changes" in reply.headers["x-avgate-media"]
    content = shared_lab.last()["messages"][0]["content"][1:-1]
    assert [each["type"] for each in content] == ["text", "image_url", "audio_url"] * 4
    assert [each["text"] for each in content[::3]] == [
        "\n0 to 11 s:",
        "\n11 to 16 s:",
        "\n16 to 29 s:",
        "\n29 to 40 s:",
    ]
    sounds_s = [len(media.samples_of(media.content_of(each))) / 16000 for each in content[2::3]]
    assert sounds_s == pytest.approx([11, 5, 13, 11], abs=0.1)


@pytest.mark.parametrize("model", ["omni", "vl", "other"])
def test_a_recording_may_have_both_screens_and_footage(gateway, model):
    (found,) = gateway.inspect(part(slides_around_footage()), model=model, thumbnails="full")["parts"]
    first, *moving, last = found["frames"]
    assert first["width"] >= 896
    assert last["width"] >= 896
    assert len(moving) >= 5
    assert all(15 <= each["source_time_s"] < 25 and each["width"] < 500 for each in moving)
    sizes = [picture_in(uri).size for uri in found["thumbnails"]]
    assert sizes == [(each["width"], each["height"]) for each in found["frames"]]


def picture_in(uri):
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def test_the_changes_are_found_once_and_a_span_shows_nothing_from_outside_it(gateway):
    gateway.inspect(part(slides()))
    misses = gateway.metric("avgate_media_cache_lookups_total", result="miss")
    (found,) = gateway.inspect(part(slides(), start=2, end=24))["parts"]
    assert gateway.metric("avgate_media_cache_lookups_total", result="miss") == misses + 1  # the frames
    assert [(each["time_s"], each["until_s"]) for each in found["frames"]] == [(2, 11), (11, 16), (16, 24)]
    assert all(2 <= each["source_time_s"] <= 24 for each in found["frames"])


@pytest.mark.parametrize("options", [{"fps": 0.5}, {"sampling": "even"}])
def test_even_sampling_can_be_asked_for(gateway, options):
    reply = gateway.post(part(slides(), **options))
    assert "fps=" in reply.headers["x-avgate-media"]
    assert "changes" not in reply.headers["server-timing"]


def test_changes_can_be_asked_for_and_max_frames_keeps_the_longest_screens(gateway):
    (found,) = gateway.inspect(part(slides(), start=5, end=19, sampling="changes", max_frames=2))["parts"]
    assert [each["time_s"] for each in found["frames"]] == [5, 11]


def test_footage_that_moves_is_told_by_its_packets_and_is_not_searched(gateway):
    data = screens.record(lambda at: screens.camera((720, 400), at), 21, (720, 400), fps=8, sound=False)
    reply = gateway.post(part(data, max_frames=2))
    assert "changes" not in reply.headers["server-timing"]


@pytest.mark.parametrize("time_s", [0, 2.48, 6])
def test_equal_start_and_end_give_the_frame_at_that_time(gateway, time_s):
    (found,) = gateway.inspect(part(media.clip(), start=time_s, end=time_s), thumbnails="full")["parts"]
    (uri,) = found["thumbnails"]
    assert media.time_of(picture_in(uri)) == min(time_s, 5.96)
    assert found["sound_s"] == 0


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (part(media.clip(), sampling="sometimes"), "must be"),
        (part(media.clip(), sampling="changes", fps=1), "evenly spaced frames"),
        (part(media.wav(media.tone(1)), "audio", start=1, end=1), "has no picture"),
    ],
)
def test_options_that_make_no_sense_are_refused(gateway, sent, cause):
    assert cause in gateway.post(sent).json()["error"]["message"]


def with_changing_total(time_s):
    frame = slide(1).copy()
    total = ("1200", "4750", "9981")[int(time_s // 10)]
    ImageDraw.Draw(frame).text((700, 400), total, "black", ImageFont.load_default(10))
    return frame


@pytest.mark.parametrize("options", [{}, {"gop_s": 10}, {"times": (0, 10, 20, 29.5)}])
def test_a_short_number_that_changes_makes_a_revision_of_the_screen(options, tmp_path):
    found = stretches(screens.record(with_changing_total, 30, SIZE, **options), tmp_path)
    assert still_starts_s(found) == pytest.approx([0, 10, 20], abs=1.1)
    assert [each.is_revision for each in found] == [False, True, True]


def test_slides_are_found_where_every_frame_is_a_keyframe(gateway):
    reply = gateway.post(part(slides(fps=5, gop_s=0.2)))
    assert "frames=4 sampling=changes" in reply.headers["x-avgate-media"]


def test_each_revision_gets_a_frame_or_else_the_reply_has_a_warning(gateway):
    data = screens.record(with_changing_total, 30, SIZE)
    roomy, cramped = gateway.post(part(data)), gateway.post(part(data, max_frames=2))
    assert "frames=3 sampling=changes" in roomy.headers["x-avgate-media"]
    assert "x-avgate-warning" not in roomy.headers
    assert "frames=1 sampling=changes" in cramped.headers["x-avgate-media"]
    assert "2 small changes on the screen are not shown" in cramped.headers["x-avgate-warning"]
