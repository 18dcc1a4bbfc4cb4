"""Time to the first token through avgate, and from the same vLLM alone at its best."""

import io
import itertools
import json
import statistics
import struct
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pybase64

from benchmarks import clips, table
from benchmarks.fidelity import SIZE
from tests.real import setup
from tests.support.running import Lab

PIXELS = SIZE[0] * SIZE[1]
SLICE = 128 << 10
SPIN_S = 1.1  # after each step, vLLM on a CPU keeps a core spinning for a second
_numbers = itertools.count(time.time_ns())


def unseen(path):
    """The file with padding that no cache has met."""
    data, mark = path.read_bytes(), struct.pack(">Q", next(_numbers))
    if path.suffix == ".mp3":
        return data + b"TAG" + mark.ljust(125)
    return (
        data
        + {".mp4": b"\0\0\0\x10free", ".webm": b"\xec\x88", ".wav": b"junk\x08\0\0\0", ".jpg": b""}[
            path.suffix
        ]
        + mark
    )


def inline(data, kind):
    mime = {"video": "video/mp4", "audio": "audio/wav", "image": "image/jpeg"}[kind]
    return {
        "type": f"{kind}_url",
        f"{kind}_url": {"url": f"data:{mime};base64,{pybase64.b64encode_as_string(data)}"},
    }


def request(part, question, **fields):
    content = [part, {"type": "text", "text": question}]
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 1, "stream": True}
    return json.dumps(body | {"stream_options": {"include_usage": True}} | fields).encode()


def first_token(client, body):
    """Seconds, and the prompt's length."""
    # httpx copies what is left of a body after every send, which over a Unix socket would take seconds.
    slices = [body[at : at + SLICE] for at in range(0, len(body), SLICE)]
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    time.sleep(SPIN_S)
    began = time.perf_counter()
    with client.stream("POST", "/v1/chat/completions", content=slices, headers=headers) as reply:
        assert reply.status_code == 200, reply.read()[:500]
        lines = filter(None, reply.iter_lines())
        next(lines)
        seconds = time.perf_counter() - began
        return seconds, json.loads(list(lines)[-2][6:])["usage"]["prompt_tokens"]


class Sides:
    def __init__(self, gateway):
        self.gateway, self.vllm = gateway, setup.bypass(gateway, "qwen-0")

    def video_requests(self, clip, options, size=SIZE):
        """For avgate and for vLLM alone, a first question and a follow-up."""
        part = inline(unseen(clip.path), "video")
        pixels, frames = size[0] * size[1], round(clip.seconds * clip.sampling_fps / 2) * 2
        tuned = {
            "mm_processor_kwargs": {
                "use_audio_in_video": True,
                "fps": float(clip.sampling_fps),
                "size": {"shortest_edge": 3136, "longest_edge": pixels + 1},
            },
            "media_io_kwargs": {
                "video": {
                    "video_backend": "opencv",
                    "backend": "torchcodec",
                    "seek_mode": "approximate",
                    "num_frames": frames,
                    "fps": -1,
                }
            },
        }
        named = part | {"uuid": str(next(_numbers))}
        return [request(part | options, question) for question in ("What?", "And then?")], [
            request(named, question, **tuned) for question in ("What?", "And then?")
        ]

    def race(self, make, repeats=5):
        """Medians of [avgate first, avgate follow-up, alone first, alone follow-up]."""
        runs = []
        for turn in range(repeats):
            sides = list(zip((self.gateway.http, self.vllm), make(), strict=True))
            step = -1 if turn % 2 else 1
            ours, theirs = [
                [first_token(client, body) for body in bodies] for client, bodies in sides[::step]
            ][::step]
            assert abs(ours[0][1] - theirs[0][1]) <= 3, f"The prompts differ: {ours}, {theirs}"
            runs.append(ours + theirs)
        return [statistics.median(seconds for seconds, _ in column) for column in zip(*runs, strict=True)]

    def by_id(self, clip):
        data, began = unseen(clip.path), time.perf_counter()
        file = self.gateway.http.post("/v1/files", files={"file": io.BytesIO(data)}).json()
        upload_s = time.perf_counter() - began
        part = {"type": "file", "file": {"file_id": file["id"]}} | stated(clip)
        return upload_s, *(
            first_token(self.gateway.http, request(part, question))[0] for question in ("What?", "And then?")
        )


def stated(clip):
    return {"fps": clip.sampling_fps, "max_pixels": PIXELS}


def pair(ours, theirs):
    return f"{table.seconds(ours)} / {table.seconds(theirs)} (**{theirs / ours:.1f}x**)"


def videos(sides):
    rows, firsts, follow_ups = [], [], []
    for clip in clips.TUNED + clips.HELD_OUT:
        first, again, alone_first, alone_again = sides.race(lambda: sides.video_requests(clip, stated(clip)))  # noqa: B023
        upload_s, *by_id = sides.by_id(clip)
        firsts, follow_ups = [*firsts, alone_first / first], [*follow_ups, alone_again / again]
        rows.append(
            [
                clip.name,
                pair(first, alone_first),
                pair(again, alone_again),
                " + ".join(map(table.seconds, (upload_s, by_id[0]))),
                table.seconds(by_id[1]),
            ]
        )
    rows.append(
        [
            "Geometric mean",
            *(f"**{statistics.geometric_mean(ratios):.1f}x**" for ratios in (firsts, follow_ups)),
            "",
            "",
        ]
    )
    table.show(
        "Video with sound: avgate / vLLM alone",
        ["Clip", "First question", "Follow-up, inline", "Upload + first, by id", "Follow-up, by id"],
        rows,
    )


def others(sides):
    def plain(path, kind):
        part = inline(unseen(path), kind)
        return [
            [request(each, question) for question in ("What?", "And then?")]
            for each in (part, part | {"uuid": str(next(_numbers))})
        ]

    cases = {
        clips.SMALL_CLIP.name: lambda: sides.video_requests(clips.SMALL_CLIP, stated(clips.SMALL_CLIP)),
        "Phone clip at 800x448, the default in a 16k context": lambda: sides.video_requests(
            clips.PHONE_CLIP, {"max_pixels": 800 * 448}, (803, 452)
        ),
        "12 MP photo": lambda: plain(clips.photo(), "image"),
        "5 s of speech, WAV": lambda: plain(clips.sound(5, "wav"), "audio"),
        "An hour of MP3": lambda: plain(clips.sound(3600, "mp3"), "audio"),
    }
    rows, brief = [], (clips.SMALL_CLIP.name, "5 s of speech, WAV")
    for name, make in cases.items():
        first, again, alone_first, alone_again = sides.race(
            make, 21 if name in brief else 1 if "hour" in name else 3
        )
        rows.append([name, pair(first, alone_first), pair(again, alone_again)])
    table.show("Other media: avgate / vLLM alone", ["File", "First question", "Follow-up"], rows)


def throughput(sides):
    ours, theirs = zip(
        *(sides.video_requests(clips.PHONE_CLIP, stated(clips.PHONE_CLIP)) for _ in range(8)), strict=True
    )
    rates = []
    for client, conversations in ((sides.gateway.http, ours), (sides.vllm, theirs)):
        with ThreadPoolExecutor(8) as pool:
            began = time.perf_counter()
            list(pool.map(first_token, [client] * 8, [first for first, _ in conversations]))
            rates.append(8 * 60 / (time.perf_counter() - began - SPIN_S))
    table.show(
        "Eight clients, each with a new phone clip",
        ["avgate", "vLLM alone", "Ratio"],
        [[*(f"{rate:.0f} a minute" for rate in rates), f"{rates[0] / rates[1]:.1f}x"]],
    )


def lengths(sides):
    """By file id, with the default plan. Memory is the peak of the gateway and its decoders together."""
    rows, gateway = [], sides.gateway
    for decoder in gateway.decoders():  # those that earlier loads left would count
        decoder.kill()
    for times in (2, 20, 120):
        path = clips.repeated(clips.PHONE_CLIP.path, times)
        with path.open("rb") as file:
            began = time.perf_counter()
            uploaded = gateway.http.post("/v1/files", files={"file": file}).json()["id"]
            upload = f"{path.stat().st_size / 1e9:.2f} GB in {table.seconds(time.perf_counter() - began)}"
        path.unlink()
        peak, done = [0], threading.Event()

        def watch(peak=peak, done=done):
            while not done.wait(0.1):
                peak[0] = max(
                    peak[0],
                    sum(
                        each.memory_info().rss
                        for each in (psutil.Process(gateway.process.pid), *gateway.decoders())
                    ),
                )

        threading.Thread(target=watch).start()
        part = {
            "type": "file",
            "file": {"file_id": uploaded},
            "audio": False,
            "max_frames": 128,
            "max_pixels": PIXELS,
        }
        seconds, _ = first_token(gateway.http, request(part, "What?"))
        done.set()
        gateway.http.delete(f"/v1/files/{uploaded}")
        rows.append([f"{times // 2} min", upload, table.seconds(seconds), f"{peak[0] >> 20} MiB"])
    table.show(
        "The phone clip, lengthened (up to 128 frames, no sound)",
        ["Length", "Upload", "First token", "Peak memory"],
        rows,
    )


def run(*sections):
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        # Room for an hour of sound in one piece, which vLLM alone needs.
        model = setup.tiny(args=["--max-model-len", "65536", "--max-num-batched-tokens", "49152"])
        sides = Sides(lab.start({"qwen": model}).ready(setup.START_S))
        sides.race(lambda: sides.video_requests(clips.SMALL_CLIP, stated(clips.SMALL_CLIP)))  # warms both
        for section in sections or (videos, others, lengths, throughput):
            section(sides)
