"""No file hurts the server."""

import json
import resource
import socket
import struct
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.dialects import body as bodies
from gateway.errors import ApiError
from tests.support import media
from tests.support.faults import stopped_decoders, unseen_clip
from tests.support.media import clip, part
from tests.support.running import alive, user, wait_for
from tests.support.web import Site


@pytest.fixture(scope="module")
def gateway(shared_lab):
    (shared_lab.folder / "allowed").mkdir()
    limits = {
        "max_inline_bytes": "2MiB",
        "max_duration_s": 60,
        "max_video_pixels": 640 * 480,
        "max_parts": 4,
        "in_flight_bytes": "5MiB",
        "url_timeout_s": 1,
        "cache_bytes": "8MiB",
        "private_hosts": "127.0.0.1",
        "local_folders": str(shared_lab.folder / "allowed"),
    }
    return shared_lab.gateway({"qwen": shared_lab.model()}, media=limits)


def huge_png(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return media.image()[:12] + header + struct.pack(">I", zlib.crc32(header)) + media.image()[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: [part(bytes(3 << 20))], "Upload it"),
        (lambda: [part(media.video(size=(64, 64), times=[0, 100], sound=None))], "longer than the limit"),
        (lambda: [part(media.video(0.1, (1280, 720), sound=None))], "1280x720"),
        (lambda: [part(huge_png(50000, 50000))], "50000x50000"),
        (lambda: [part(media.image())] * 5, "4 media parts"),
        (lambda: [{"type": "video", "video": ["data:video/jpeg;base64," + "AAAA," * 8192]}], "8,192 files"),
        (lambda: [{"type": "text", "text": "x", "padding": [{}] * 1_000_001}], "2,000,000 commas"),
    ],
)
def test_past_a_limit_is_refused(gateway, content, cause):
    reply = gateway.post(*content())
    assert reply.status_code == 413
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize("depth", [200, 100_000])
def test_deep_nesting_is_refused(gateway, depth):
    reply = gateway.http.post("/v1/chat/completions", content='{"a":' + "[" * depth + "]" * depth + "}")
    assert reply.status_code == 400
    assert "nested" in reply.text


@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_the_limit_on_nesting_is_exact(opening, closing):
    def nested(depth):
        return b'{"beside":[],"a":' + opening * (depth - 1) + b"1" + closing * (depth - 1) + b"}"

    assert "a" in bodies.parse(nested(bodies.MAX_DEPTH))[0]
    with pytest.raises(ApiError, match="nested"):
        bodies.parse(nested(bodies.MAX_DEPTH + 1))


def post_partly(gateway, declared, sent, key=b"none"):
    connection = socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2])))
    connection.sendall(
        b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
        + b"Authorization: Bearer %b\r\nContent-Length: %d\r\n\r\n" % (key, declared)
        + bytes(sent)
    )
    return connection


def test_an_oversized_body_is_refused_before_it_is_sent(gateway):
    with post_partly(gateway, 1 << 30, 0) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


@pytest.mark.parametrize(
    "opening", [b"", b"Transfer-Encoding: chunked\r\n\r\n0\r\n"], ids=["headers", "trailers"]
)
def test_endless_headers_are_cut_off(gateway, opening):
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2]))) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n%bX-Long: " % opening)
        with pytest.raises(ConnectionError):
            connection.sendall(b"x" * (64 << 20))


def test_bytes_in_flight_are_bounded_over_all_requests_and_small_ones_still_pass(gateway):
    with post_partly(gateway, 6 << 20, 4 << 20):
        wait_for(lambda: gateway.metric("avgate_media_in_flight_bytes") == 4 << 20)
        refused = gateway.post(part(bytes(2 << 20)))
        assert refused.status_code == 429
        assert refused.headers["retry-after"] == "2"
        assert gateway.post("Hi").status_code == 200
    wait_for(lambda: gateway.metric("avgate_media_in_flight_bytes") == 0)


def test_a_download_that_drips_is_given_up(gateway):
    def drip(out):
        for _ in range(300):
            out.write(b"x")
            time.sleep(0.1)

    with Site({"/": drip}) as site:
        assert "took over 1 s" in gateway.post({"type": "video_url", "video_url": site.url}).text


def test_a_path_cannot_leave_its_folder(gateway, shared_lab):
    allowed, secret = shared_lab.folder / "allowed", shared_lab.folder / "allowed-not.png"
    secret.write_bytes(media.image())
    (allowed / "link.png").symlink_to(secret)
    (allowed / "own.png").write_bytes(media.image())
    for path in (
        secret,
        allowed / "link.png",
        f"{allowed}/../allowed-not.png",
        f"file://{allowed}/%2e%2e/allowed-not.png",
        f"{allowed}/\0",
    ):
        assert (
            gateway.post({"type": "image", "image": str(path)}).json()["error"]["code"] == "path_not_allowed"
        )
    first = gateway.inspect({"type": "image", "image": str(allowed / "own.png")})
    (allowed / "own.png").write_bytes(media.image(media.picture((64, 64))))
    assert (
        gateway.inspect({"type": "image", "image": str(allowed / "own.png")})["tokens"]["media"]
        != first["tokens"]["media"]
    )


def test_a_decoder_that_crashes_fails_only_its_request(gateway):
    content = part(unseen_clip())
    with ThreadPoolExecutor() as pool, stopped_decoders(gateway) as decoders:
        hung = pool.submit(gateway.post, content)
        wait_for(lambda: gateway.metric("avgate_decoder_jobs"))
        assert gateway.post("Text is not held up").status_code == 200
        for decoder in decoders:
            decoder.kill()
    error = hung.result().json()["error"]
    assert error["param"] == "messages[0].content[0]"
    assert "decoder crashed" in error["message"]
    assert gateway.post(content).status_code == 200


def test_a_decoder_that_hangs_fails_only_its_request(lab):
    gateway, content = lab.gateway({"qwen": lab.model()}, media={"decode_timeout_s": 4}), part(unseen_clip())
    with stopped_decoders(gateway):
        assert "took over 4 s" in gateway.post(content).text
    assert gateway.post(content).status_code == 200


def test_a_client_that_leaves_ends_its_decoding(gateway):
    body = json.dumps({"messages": [user(part(unseen_clip()))]}).encode()
    with stopped_decoders(gateway) as decoders:
        with post_partly(gateway, len(body), 0) as connection:
            connection.sendall(body)
            wait_for(lambda: gateway.metric("avgate_decoder_jobs"))
        wait_for(lambda: not gateway.metric("avgate_decoder_jobs"))
        wait_for(lambda: not all(alive(decoder.pid) for decoder in decoders))


def test_a_decoder_cannot_pass_its_memory_cap(lab):
    gateway = lab.gateway({"qwen": lab.model()}, media={"decoder_memory_bytes": "400MiB"})
    reply = gateway.post(part(huge_png(14000, 14000)))
    assert reply.status_code == 413
    assert "more memory" in reply.text
    assert gateway.post(part(clip())).status_code == 200


def test_the_cache_is_bounded_but_keeps_a_file_in_use(gateway, shared_lab):
    held = {"messages": [user(part(clip(40)), "!pace=60")], "stream": True}
    with gateway.http.stream("POST", "/v1/chat/completions", json=held):
        in_use = shared_lab.last()["messages"][0]["content"][0]
        for hertz in (500, 600, 700):
            assert gateway.post(part(clip(40, hertz))).status_code == 200
        assert len(media.frames_of(media.content_of(in_use))) == 12
    wait_for(
        lambda: sum(file.stat().st_size for file in (gateway.folder / "data/cache").rglob("*.*")) <= 8 << 20
    )


def test_simultaneous_requests_share_one_preparation(gateway):
    def misses():
        return gateway.metric("avgate_media_cache_lookups_total", result="miss")

    data = unseen_clip()
    # The file is probed here, so that the six requests go straight to its preparation.
    assert gateway.post(part(data, end=1)).status_code == 200
    with ThreadPoolExecutor(6) as pool, stopped_decoders(gateway):
        decoded_before, misses_before = gateway.metric("avgate_videos_decoded_total"), misses()
        replies = [pool.submit(gateway.post, part(data)) for _ in range(6)]
        wait_for(lambda: misses() == misses_before + 6)
    assert [reply.result().status_code for reply in replies] == [200] * 6
    assert gateway.post(part(data), "A follow-up").status_code == 200
    assert gateway.metric("avgate_videos_decoded_total") == decoded_before + 1
    wait_for(lambda: not list((gateway.folder / "data/cache/0/scratch").iterdir()))


def test_one_key_cannot_hold_the_decoders_or_the_bytes_against_another(lab):
    settings = {"decoders": 1, "in_flight_bytes": "16MiB"}
    gateway = lab.gateway({"qwen": lab.model()}, keys=["heavy", "light"], media=settings)
    light = {"Authorization": "Bearer light"}
    with post_partly(gateway, 1 << 24, (12 << 20) - 1000, b"heavy"):
        wait_for(lambda: gateway.metric("avgate_media_in_flight_bytes") > 11 << 20)
        padding = {"type": "text", "text": "Hi", "padding": "x" * (2 << 20)}
        assert gateway.post(padding).status_code == 429
        assert gateway.post(padding, headers=light).status_code == 200
    wait_for(lambda: gateway.metric("avgate_media_in_flight_bytes") == 0)

    # Three parts leave three decoders idle. Stopped, those are all that the heavy key may hold.
    wait_for(lambda: gateway.post(*(part(unseen_clip()) for _ in range(3))) and len(gateway.decoders()) >= 3)
    with ThreadPoolExecutor() as pool, stopped_decoders(gateway) as decoders:
        for decoder in decoders[3:]:
            decoder.kill()
            decoder.wait()
        held = pool.submit(gateway.post, *(part(unseen_clip()) for _ in range(8)))
        wait_for(lambda: gateway.metric("avgate_decoder_jobs") == 8)
        assert gateway.post(part(media.image()), headers=light).status_code == 200
    assert held.result().status_code == 200


SAMPLES = [
    *(
        media.video(1, (64, 64), container=name, codec=codec, sound_codec=sound)
        for name, codec, sound in [
            ("mp4", "libx264", "aac"),
            ("webm", "libvpx", "libopus"),
            ("mpegts", "mpeg2video", "mp2"),
            ("avi", "mpeg4", "pcm_s16le"),
        ]
    ),
    *(
        media.audio(media.tone(0.3), name, codec)
        for name, codec in [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("flac", "flac")]
    ),
    *(media.image(media.picture((64, 64)), kind) for kind in ("JPEG", "PNG", "GIF", "HEIF", "TIFF", "WEBP")),
]


@settings(max_examples=150)
@given(
    st.integers(0, len(SAMPLES) - 1),
    st.lists(st.tuples(st.floats(0, 0.999), st.binary(min_size=1, max_size=8)), max_size=6),
    st.floats(0.05, 2),
)
def test_truncated_and_altered_files_get_an_answer_or_a_clear_refusal(gateway, which, edits, kept):
    data = bytearray(SAMPLES[which])
    for place, noise in edits:
        at = int(place**3 * len(data))  # mostly in the headers
        data[at : at + len(noise)] = noise
    reply = gateway.post(part(bytes(data[: int(kept * len(data))])))
    assert reply.status_code == 200 or (reply.status_code in (400, 413) and reply.json()["error"]["param"]), (
        reply.text
    )


def test_a_large_body_maps_little_more_memory_than_it_fills(lab):
    gateway = lab.gateway({"qwen": lab.model()})
    body = json.dumps({"messages": [user(part(media.clip() + bytes(60 << 20)))]})
    assert gateway.post(part(media.clip())).status_code == 200
    mapped_bytes = psutil.Process(gateway.process.pid).memory_info().data
    resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (mapped_bytes + (300 << 20), -1))
    assert gateway.http.post("/v1/chat/completions", content=body).status_code == 200
