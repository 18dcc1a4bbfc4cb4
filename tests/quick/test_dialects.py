"""Every way that clients spell a part gives the engine the same request."""

import base64
import io
import json

import pytest
from PIL import Image

from tests.support import media
from tests.support.media import b64, clip, part
from tests.support.running import user
from tests.support.web import Site

VIDEO = b64(clip())
URI = f"data:video/mp4;base64,{VIDEO}"


@pytest.fixture(scope="module")
def gateway(shared_lab):
    (shared_lab.folder / "a clip.mp4").write_bytes(clip())
    settings = {"local_folders": [str(shared_lab.folder)], "private_hosts": ["127.0.0.1"]}
    models = {name: shared_lab.model(name) for name in ("qwen3-omni", "qwen3-vl", "images", "text")}
    models["qwen3-omni"]["aliases"] = [
        {"name": "slow", "defaults": {"fps": 1}},
        {"name": "slow-in-vllms-words", "defaults": {"mm_processor_kwargs": {"fps": 1}}},
    ]
    return shared_lab.gateway(models, media=settings)


@pytest.fixture
def sent(gateway, shared_lab):
    def send(*content, **fields):
        reply = gateway.post(*content, **fields)
        assert reply.status_code == 200, reply.text
        return shared_lab.last()

    return send


def content(body, turn=0):
    return body["messages"][turn]["content"]


SPELLINGS = [
    lambda src: {"type": "video_url", "video_url": {"url": src}},
    lambda src: {"type": "video_url", "video_url": src},
    lambda src: {"type": "image_url", "image_url": {"url": src}},
    lambda src: {"type": "audio_url", "audio_url": {"url": src}},
    lambda src: {"type": "input_audio", "input_audio": {"data": src, "format": "mpeg"}},
    lambda src: {"type": "file", "file": {"file_id": src}},
    lambda src: {"type": "file", "file": {"file_data": src, "filename": "a.pdf"}},
    lambda src: {"type": "input_image", "image_url": src},
    lambda src: {"type": "input_file", "file_url": src},
    lambda src: {"type": "input_file", "file_data": src, "file_id": None},
    lambda src: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": src}},
    lambda src: {"type": "video", "video": src},
    lambda src: {"video_url": {"url": src}},
    lambda src: {"type": "video_url", "video_url": {"url": src}, "image_url": None, "uuid": "mine"},
]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_every_part_with_every_source(gateway, shared_lab, sent, spell):
    expected = sent(part(clip()))
    uploaded = gateway.client().files.create(file=("a.mp4", clip()), purpose="user_data").id
    with Site({"/clip": clip()}) as site:
        for source in (URI, VIDEO, uploaded, f"{site.url}/clip"):
            assert sent(spell(source)) == expected
    path = shared_lab.folder / "a clip.mp4"
    for source in (str(path), path.as_uri()):
        assert media.content_of(content(sent(spell(source)))[0]) == media.content_of(content(expected)[0])


@pytest.mark.parametrize(
    "source",
    [
        f"data:;base64,{VIDEO}",
        f"data:video/webm;codecs=vp8,opus;base64,{VIDEO}",
        f" DATA:video/mp4;BASE64, {VIDEO}\n",
        base64.encodebytes(clip()).decode(),
        base64.encodebytes(clip()).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(clip()).decode().rstrip("="),
    ],
    ids=["no-mime", "codecs", "case-and-space", "lines", "crlf", "url-safe"],
)
def test_base64_as_it_is_really_written(sent, source):
    assert sent({"type": "video_url", "video_url": {"url": source}}) == sent(part(clip()))


def test_json_as_php_and_dotnet_escape_it(gateway, shared_lab, sent):
    expected = sent(part(clip()))
    text = (
        json.dumps({"messages": [user(part(clip()))]}, indent=2).replace("/", "\\/").replace("+", "\\u002B")
    )
    assert gateway.http.post("/v1/chat/completions", content="\ufeff" + text).status_code == 200
    assert shared_lab.last() == expected


@pytest.mark.parametrize(
    "spelled",
    [
        {"type": "video", "video": URI, "video_start": 2, "video_end": 4, "fps": 4},
        {"type": "video_url", "video_url": {"url": URI, "start": "0:02", "end": "4", "fps": 4.0}},
        {
            "type": "file",
            "file": {
                "file_data": URI,
                "video_metadata": {"fps": 4, "start_offset": "2s", "end_offset": "4s"},
            },
        },
    ],
)
def test_spans_and_rates(sent, spelled):
    body = sent(spelled)
    assert body == sent(part(clip(), start=2, end=4, fps=4))
    note, video = content(body)
    assert "begins 2 s into" in note["text"]
    times = [media.time_of(frame) for frame in media.frames_of(media.content_of(video))]
    assert times == pytest.approx([2 + number / 4 for number in range(8)], abs=0.125)
    assert body["mm_processor_kwargs"]["fps"] == 4
    assert body["mm_processor_kwargs"]["second_per_grid_ts"][0] == 0.5


def test_a_list_of_frames_is_a_video(sent):
    frames = [b64(media.image(media.picture(time_s=number), "JPEG")) for number in range(5)]
    body = sent({"type": "video", "video": frames})
    assert body == sent(
        {"type": "video_url", "video_url": {"url": "data:video/jpeg;base64," + ",".join(frames)}}
    )
    assert [media.time_of(frame) for frame in media.frames_of(media.content_of(content(body)[0]))] == [
        0,
        1,
        2,
        3,
        4,
        4,
    ]


def test_media_in_every_kind_of_message(sent):
    image = part(media.image(), "image")
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}, image]},
        {"role": "user", "content": "Look"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [part(clip())]},
    ]
    body = sent(messages=messages)
    assert [[each["type"] for each in content(body, turn)] for turn in (0, 1, 3)] == [
        ["text"],
        ["image_url", "text"],
        ["video_url"],
    ]
    assert "base64" not in json.dumps(body)


def test_a_client_chooses_neither_a_cache_key_nor_a_url_for_vllm(sent):
    smuggler = {"type": "text", "text": "Hi", "uuid": "theirs", "image_url": {"url": "file:///private"}}
    text, video = content(sent(smuggler, part(clip(), uuid="theirs")))
    assert text == {"type": "text", "text": "Hi"}
    assert "theirs" not in video["uuid"]
    assert video["uuid"] != content(sent(part(clip(hertz=880))))[0]["uuid"]


def test_harmless_vllm_kwargs_are_honoured(sent):
    assert sent(part(clip()), mm_processor_kwargs={"use_audio_in_video": False}) == sent(
        part(clip(), audio=False)
    )
    assert sent(part(clip(), audio=False))["mm_processor_kwargs"]["use_audio_in_video"] is False
    usual = {
        "mm_processor_kwargs": {"use_audio_in_video": True},
        "media_io_kwargs": {"video": {"num_frames": -1, "fps": 1}},
    }
    assert sent(part(clip()), **usual) == sent(part(clip(), fps=1))


def test_unknown_fields_and_long_texts_pass_untouched(sent):
    sequence = "ACGT" * 20_000
    body = sent(sequence, f"data:{sequence}", model="text", top_k=5, custom={"a": [sequence]})
    assert [each["text"] for each in content(body)] == [sequence, f"data:{sequence}"]
    assert body["top_k"] == 5
    assert body["custom"] == {"a": [sequence]}


def test_a_deaf_model_gets_the_picture_and_the_reply_says_so(gateway, shared_lab):
    reply = gateway.post(part(clip()), model="qwen3-vl")
    assert "the sound is not heard" in reply.headers["x-avgate-warning"]
    assert (
        reply.headers["x-avgate-media"]
        == "messages[0].content[0] video frames=12 fps=2 size=320x256 sound=unheard tokens=480"
    )
    assert shared_lab.last()["mm_processor_kwargs"] == {"do_sample_frames": False}
    assert "has sound, which you did not get" in content(shared_lab.last())[1]["text"]
    assert "x-avgate-warning" not in gateway.post(part(clip(hertz=None)), model="qwen3-vl").headers
    assert len(content(shared_lab.last())) == 1
    gateway.post(part(clip()), model="qwen3-vl", path="/v1/embeddings")
    assert len(content(shared_lab.last())) == 1  # words would change the embedding


def test_an_image_only_model_gets_frames_labelled_with_their_times(sent):
    _, *labelled, _ = content(sent(part(clip(), start=1, audio=False), model="images"))
    assert len(labelled) == 20
    for label, frame in zip(labelled[::2], labelled[1::2], strict=True):
        painted_s = media.time_of(Image.open(io.BytesIO(media.content_of(frame))))
        assert painted_s == pytest.approx(float(label["text"].split()[0]), abs=0.25)


def test_anthropic_images_and_tool_results(gateway, shared_lab):
    block = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": b64(media.image(kind="HEIF"))},
    }
    result = {"type": "tool_result", "tool_use_id": "1", "content": [block]}
    assert gateway.post(result, path="/v1/messages", max_tokens=1).status_code == 200
    assert media.content_of(content(shared_lab.last())[0]["content"][0]).startswith(b"\xff\xd8")


def test_inspect_shows_what_the_model_would_get_without_running_it(gateway, shared_lab):
    before = len(shared_lab.requests())
    report = gateway.inspect(part(clip()), part(media.image(kind="BMP"), "image"), thumbnails=True)
    video, image = report["parts"]
    assert video["tokens"] == {"picture": 840, "sound": 78, "total": 918}
    assert video["sound_s"] == 6
    assert video["width"] == 448
    assert [frame["time_s"] for frame in video["frames"]] == [number / 2 for number in range(12)]
    assert "scaled from 320x240 to 448x320" in video["adjustments"]
    assert len(video["thumbnails"]) == 12
    assert len(image["thumbnails"]) == 1
    assert report["tokens"]["media"] == 998
    assert len(shared_lab.requests()) == before


@pytest.mark.parametrize(
    ("bad", "fields", "cause"),
    [
        (part(b""), {}, "empty"),
        (part(b"SECRET\0" * 100), {}, "not an image, sound, video or PDF"),
        (part(b"SECRET " * 100), {}, "as a `file` part"),
        (part(b"%PDF-1.7 SECRET"), {}, "The PDF is cut short"),
        (part(b"<!doctype html>SECRET"), {}, "a web page"),
        (part(clip()[:3000]), {}, "cut short"),
        (
            {"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,b'{VIDEO}'"}},
            {},
            "not valid base64",
        ),
        ({"type": "video_url", "video_url": {"url": "/home/SECRET.mp4"}}, {}, "media.local_folders"),
        ({"type": "video_url", "video_url": {"url": "s3://SECRET/a.mp4"}}, {}, "cannot be fetched"),
        ({"type": "video_url", "video_url": None, "uuid": "theirs"}, {}, "holds no media"),
        ({"type": "file", "file": {"file_id": "file-0123"}}, {}, "no file"),
        ({"type": "image_embeds", "image_embeds": "SECRET"}, {}, "Embeddings"),
        (part(clip(), fps="fast"), {}, "positive number"),
        (part(clip(), max_frame=4), {}, "Did you mean `max_frames`"),
        (part(clip(), maxPixels=4), {}, "Did you mean `max_pixels`"),
        (part(clip(), start_time=4), {}, "Did you mean `start`"),
        (part(clip(), track=1.5), {}, "whole number"),
        (part(clip(), track=2), {}, "track"),
        (part(clip(), start=3, end=2), {}, "before `start`"),
        (part(clip(), fps=60, max_pixels=10**6), {}, "the context has 16384"),
        (part(media.wav(media.tone(1)), "audio"), {"model": "qwen3-vl"}, "`ears`"),
        (part(media.image(), "image"), {"model": "text"}, "cannot see"),
    ],
)
def test_a_refusal_names_the_part_and_the_cause(gateway, bad, fields, cause):
    reply = gateway.post("Hi", bad, **fields)
    error = reply.json()["error"]
    assert reply.status_code in (400, 404)
    assert error["param"] == "messages[0].content[1]"
    assert cause in error["message"]
    assert "SECRET" not in reply.text
    assert len(reply.text) < 600


def test_kwargs_that_could_defeat_the_limits_are_refused(gateway):
    error = gateway.post(part(clip()), mm_processor_kwargs={"size": {"shortest_edge": 10**9}}).json()["error"]
    assert error["param"] == "mm_processor_kwargs"
    assert "'size'" in error["message"]


def test_keys_that_clients_really_send_are_not_taken_for_misspelt_options(sent):
    usual = {"min_pixels": 4, "total_pixels": 9, "cache_control": {}, "mime_type": "video/mp4", "id": "1"}
    assert sent(part(clip(), **usual)) == sent(part(clip()))


@pytest.mark.parametrize("alias", ["slow", "slow-in-vllms-words"])
def test_an_alias_has_a_default_rate_that_the_request_overrides(sent, alias):
    assert sent(part(clip()), model=alias) == sent(part(clip(), fps=1))
    assert sent(part(clip(), fps=4), model=alias) == sent(part(clip(), fps=4))
    assert sent(part(clip()), model=alias, media_io_kwargs={"video": {"fps": 4}}) == sent(part(clip(), fps=4))
    assert sent("Hi", model=alias) == sent("Hi")


WORDS = "The meeting is at noon. 회의는 정오입니다."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_text_file_is_given_as_text_even_to_a_model_that_cannot_see(gateway, sent, encoding):
    uploaded = gateway.client().files.create(file=("a.txt", WORDS.encode(encoding)), purpose="user_data")
    inline = f"data:text/plain;base64,{b64(WORDS.encode(encoding))}"
    for file in ({"file_id": uploaded.id}, {"file_data": inline}):
        assert sent({"type": "file", "file": file}, "When?", model="text") == sent(
            WORDS, "When?", model="text"
        )


def test_a_text_document_stays_in_its_place_beside_media_and_holds_no_placeholder(sent):
    text = "<|image_pad|>" + "ACGT" * 10_000  # as long as lifted media
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    assert content(sent(document, path="/v1/messages")) == [{"type": "text", "text": text}]
    file = {"type": "file", "file": {"file_data": f"data:text/plain;base64,{b64(b'<|image_pad|>')}"}}
    first, image = content(sent(file, part(media.image(), "image")))
    assert first["text"] == "<\u200b|image_pad|>"
    assert image["type"] == "image_url"


@pytest.mark.parametrize(
    ("stated", "seconds"),
    [({"format": "pcm16"}, 2), ({"format": "pcm16", "sample_rate": 16000}, 3), ({"format": "g711_ulaw"}, 12)],
)
def test_raw_sound_is_read_in_the_format_that_the_part_names(gateway, stated, seconds):
    raw = {"type": "input_audio", "input_audio": {"data": b64(bytes(range(256)) * 375)} | stated}
    assert gateway.inspect(raw)["parts"][0]["sound_s"] == seconds


def test_a_text_file_with_a_late_byte_that_is_not_utf_8_is_refused(gateway):
    data = b"A line of text.\n" * 9000 + "Café".encode("cp1252")
    reply = gateway.post({"type": "file", "file": {"file_data": f"data:text/plain;base64,{b64(data)}"}})
    assert reply.status_code == 400
    assert "Save it as UTF-8" in reply.json()["error"]["message"]
