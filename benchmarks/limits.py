"""Each stated limit at its default size, from just inside and just outside, on the stand-in engine.

The gateway runs under a cap on its memory, and each case under a cap on its time. Exits 1 on a finding.
It needs 20 GB of free disk and 8 GB of memory.
"""

import contextlib
import itertools
import json
import resource
import socket
import struct
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import msgspec
import numpy as np
import psutil
from PIL import Image

from benchmarks import table
from gateway.storage.uploads import Record
from tests.support import media
from tests.support.media import part
from tests.support.running import Lab, user
from tests.support.web import Site

MIB, GIB = 1 << 20, 1 << 30
MEMORY_CAP_BYTES = 1536 * MIB
TIME_CAP_S = 180
CHAT = "/v1/chat/completions"


def padded(size):
    """A short clip that fills this many bytes, in slices."""
    clip = media.video(2, sound=[(0, media.babble(2, 48000))])
    left = size - len(clip) - 16
    yield clip + struct.pack(">I4sQ", 1, b"free", left + 16)
    for at in range(0, left, MIB):
        yield bytes(min(MIB, left - at))


def as_json(body, path=CHAT):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    slices = (data[at : at + MIB] for at in range(0, len(data), MIB))
    return path, slices, {"Content-Length": str(len(data))}


def asking(*content, **fields):
    return as_json({"messages": [user(*content)]} | fields)


def as_form(path, slices):
    """Of undeclared length, so that a limit is met only when the bytes arrive."""
    field = b'--b\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n'
    opening = field % (b"model", b"") + b"whisper\r\n" + field % (b"file", b'; filename="a"')
    form = itertools.chain([opening], slices, [b"\r\n--b--\r\n"])
    return path, form, {"Content-Type": "multipart/form-data; boundary=b"}


def stills(count):
    return [part(media.image(Image.new("RGB", (32, 32), number)), "image") for number in range(count)]


def hours_of_sound(seconds):
    """One sentence an hour."""
    hour = np.full(3600 * 8000, 128, np.uint8)
    hour[:16000] = 128 + 127 * media.babble(2, 8000)
    size = seconds * 8000
    yield b"RIFF" + struct.pack(
        "<I8sIHHIIHH4sI", size + 36, b"WAVEfmt ", 16, 1, 1, 8000, 8000, 1, 8, b"data", size
    )
    for at in range(0, size, len(hour)):
        yield from map(bytes, np.array_split(hour[: size - at], 32))


def cases(site):
    """Each limit, its size just inside and just outside, and the request of that size."""

    def photo(kind, mode):
        return lambda height: asking(part(media.image(Image.new(mode, (15000, height)), kind), "image"))

    def film(size=(64, 64), **options):
        return asking(
            part(media.video(0.2, size, sound=None, paint=lambda _: Image.new("RGB", size), **options))
        )

    def frames(count):
        return asking({"type": "video", "video": [each["image_url"]["url"] for each in stills(count)]})

    return [
        ("An inline file, 512 MiB", 512 * MIB, 530 * MIB, lambda size: asking(part(b"".join(padded(size))))),
        (
            "A download, 2 GiB",
            "in",
            "out",
            lambda page: asking({"type": "video", "video": f"{site.url}/{page}"}),
        ),
        (
            "A file to transcribe, 2 GiB",
            2 * GIB,
            2 * GIB + 1,
            lambda size: as_form("/v1/audio/transcriptions", padded(size)),
        ),
        ("An upload, 16 GiB", 16 * GIB, 16 * GIB + 1, lambda size: as_form("/v1/files", padded(size))),
        (
            "Sound, 10 hours",
            35999,
            36001,
            lambda seconds: as_form("/v1/audio/transcriptions", hours_of_sound(seconds)),
        ),
        ("Video, 10 hours", 35900, 36100, lambda seconds: film(times=list(range(0, seconds, 10)))),
        ("A frame, 8192x4352", 8192, 8208, lambda width: film((width, 4352))),
        ("A JPEG, 210 megapixels", 14000, 14001, photo("JPEG", "RGB")),
        ("A transparent PNG, 210 megapixels", 14000, 14001, photo("PNG", "RGBA")),
        ("1,024 parts", 1024, 1025, lambda count: asking(*stills(count))),
        ("8,192 listed frames", 8192, 8193, frames),
        ("Text, 32 MiB", 32 * MIB - 999, 32 * MIB, lambda size: asking("a " * (size // 2))),
        (
            "2,000,000 commas and brackets",
            999_990,
            1_000_000,
            lambda count: asking("a", padding=[{}] * count),
        ),
        ("Nesting, 128", 127, 128, lambda depth: as_json(b'{"a":' + b"[" * depth + b"]" * depth + b"}")),
        ("Headers, 1 MiB", MIB - 999, 2 * MIB, lambda size: (CHAT, b"{}", {"X-Long": "x" * size})),
        ("`n`, 128", 128, 129, lambda n: asking("a", n=n)),
    ]


def send(gateway, path, content, headers, cap_s=TIME_CAP_S):
    """The status, or 400 if the gateway closed the connection on what was still being sent."""
    try:
        return gateway.http.post(path, content=content, headers=headers, timeout=cap_s).status_code
    except (httpx.ReadError, httpx.WriteError):
        return 400


class Watch:
    """The peak memory of the gateway and of any decoder, and the slowest health check."""

    def __init__(self, gateway):
        self._gateway, self._done = gateway, threading.Event()
        self.seconds = self.stall_s = self.memory = self.decoder_memory = 0

    def _processes(self):
        return psutil.Process(self._gateway.process.pid), *self._gateway.decoders()

    def __enter__(self):
        for process in self._processes():
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets the peak
        self._thread = threading.Thread(target=self._check)
        self._thread.start()
        self._began = time.perf_counter()
        return self

    def _check(self):
        while not self._done.wait(0.02):
            began = time.perf_counter()
            self._gateway.http.get("/health")
            self.stall_s = max(self.stall_s, time.perf_counter() - began)

    def __exit__(self, *_):
        self.seconds = time.perf_counter() - self._began
        self._done.set()
        self._thread.join()
        statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in self._processes())
        self.memory, *decoders = (int(each.partition("VmHWM:")[2].split()[0]) >> 10 for each in statuses)
        self.decoder_memory = max(decoders, default=0)


def start(lab, memory_bytes=MEMORY_CAP_BYTES):
    quiet = {"STANDIN_LOG": ""}
    models = {"qwen": lab.model(env=quiet), "whisper": lab.model("whisper", env=quiet)}
    gateway = lab.gateway(models, media={"private_hosts": "127.0.0.1"})
    resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (memory_bytes, resource.RLIM_INFINITY))
    return gateway


def sizes(lab, site):
    """Each case has a new gateway, because a decoder that started later would inherit the gateway's cap."""
    for name, inside, outside, request in cases(site):
        gateway = start(lab)
        outcomes = []
        for size in (inside, outside):
            made = request(size)
            with Watch(gateway) as watch:
                status = send(gateway, *made)
            outcomes.append((status, watch))
            for file in gateway.http.get("/v1/files").json()["data"]:
                gateway.http.delete(f"/v1/files/{file['id']}")
        gateway.close()
        yield name, outcomes


def in_flight(lab):
    gateway = start(lab, 5 * GIB)
    body = json.dumps({"messages": [user(part(b"".join(padded(512 * MIB))), "!slow=5")]}).encode()

    def at_once(count):
        with Watch(gateway) as watch, ThreadPoolExecutor(count) as pool:
            return max(pool.map(lambda _: send(gateway, *as_json(body)), range(count))), watch

    return "4 GiB in flight: 5 or 8 inline files of 512 MiB", [at_once(5), at_once(8)]


def many_files(lab):
    gateway = start(lab)
    folder = gateway.folder / "data/files/owners/anonymous"
    folder.mkdir()
    for number in range(9999):
        record = Record(f"file-{number:032x}", "a", "user_data", 1, "0", 0)
        (folder / f"{record.id}.json").write_bytes(msgspec.json.encode(record))
        (folder / f"{record.id}.data").write_bytes(b"a")

    def upload():
        with Watch(gateway) as watch:
            return send(gateway, *as_form("/v1/files", [b"a"])), watch

    return "The 10,000th file", [upload(), upload()]


def waits(lab, site):
    """Each limit on time, as (name, the seconds stated, a function that waits for the refusal)."""
    gateway = start(lab)
    gateway.post(part(media.clip()))
    for decoder in gateway.decoders():
        decoder.suspend()

    def stalled_body():
        with socket.create_connection(("127.0.0.1", httpx.URL(gateway.url).port), 400) as connection:
            connection.sendall(
                b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{" % CHAT.encode()
            )
            return int(connection.recv(12)[9:])

    dripping = asking({"type": "video", "video": f"{site.url}/drip"})
    return [
        ("A body that stalls", 60, stalled_body),
        ("A download that drips", 300, lambda: send(gateway, *dripping, 400)),
        ("A decoder that hangs", 300, lambda: send(gateway, *asking(part(media.clip(9))), 400)),
    ]


def timed(wait):
    began = time.perf_counter()
    return wait(), time.perf_counter() - began


def drip(out):
    for _ in range(400):
        out.write(b"x")
        time.sleep(1)


def run():
    pages = {"/drip": drip} | {
        page: lambda out, size=size: out.writelines(padded(size))
        for page, size in (("/in", 2 * GIB), ("/out", 2 * GIB + 1))
    }
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(Lab(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        site, pool = stack.enter_context(Site(pages)), stack.enter_context(ThreadPoolExecutor())
        waiting = [(name, limit_s, pool.submit(timed, wait)) for name, limit_s, wait in waits(lab, site)]
        results = [*sizes(lab, site), in_flight(lab), many_files(lab)]
        ended = [(name, limit_s, *future.result()) for name, limit_s, future in waiting]

    rows, findings = [], []
    for name, ((inside, taken), (outside, refused)) in results:
        memory = f"{max(taken.memory, refused.memory)} + {max(taken.decoder_memory, refused.decoder_memory)}"
        times = (
            f"{status} in {table.seconds(watch.seconds)}"
            for status, watch in ((inside, taken), (outside, refused))
        )
        rows.append([name, *times, memory, table.seconds(max(taken.stall_s, refused.stall_s))])
        late = max(taken.seconds, refused.seconds) > TIME_CAP_S
        if inside != 200 or not 400 <= outside < 500 or late:
            findings.append(name)
    columns = ["Limit", "Inside", "Outside", "Peak MiB, gateway + decoder", "Slowest `/health`"]
    table.show("Limits on size", columns, rows)
    rows = [
        [name, f"{limit_s} s", f"{status} in {seconds:.0f} s"] for name, limit_s, status, seconds in ended
    ]
    table.show("Limits on time", ["Case", "Limit", "Reply"], rows)
    findings += [
        name for name, limit_s, status, seconds in ended if status // 100 != 4 or seconds > limit_s + 15
    ]
    print(*(f"FINDING: {name}" for name in findings), sep="\n")
    sys.exit(bool(findings))
