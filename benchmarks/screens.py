"""How much of a shared screen can be read from the frames that the model gets. It needs Tesseract.

Each recording is ten minutes of 1080p with sound, and shows twelve screens of 15-pixel text, one of them
for five seconds. They are recorded at 2 frames a second, which keeps them cheap to make. The hour that is
timed is one minute at 30 frames a second, with its packets repeated.
"""

import base64
import bisect
import io
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks import clips, table
from benchmarks.video import unseen
from gateway.media.decoder import changes
from gateway.media.decoder.probe import probe
from gateway.media.messages import ChangesJob, ProbeJob
from tests.support import media, screens
from tests.support.decoding import LIMITS
from tests.support.running import Lab
from tests.support.screens import Style

TRIES = 8
SIZE = (1920, 1080)
SECONDS = 600
STARTS_S = [0, 41, 103, 148, 211, 216, 277, 339, 384, 452, 497, 561]
SANS, MONO, SERIF = "DejaVuSans.ttf", "DejaVuSansMono.ttf", "DejaVuSerif.ttf"
CALL = Style(font=SANS, bar="#202124", webcam=(0.82, 0.1), pointer=True, clock=True)


@dataclass(frozen=True)
class Recording:
    name: str
    style: Style
    seed: int
    builds_up: bool = False  # each screen's lines appear over its first half
    gop_s: float = 5
    codec: str = "libx264"

    def lines(self, screen):
        return screens.lines(self.seed * 100 + screen)

    def screen_at(self, time_s):
        """Its number, and how many of its lines are on show."""
        screen = bisect.bisect_right(STARTS_S, time_s) - 1
        count = len(self.lines(screen))
        if self.builds_up:
            length_s = [*STARTS_S, SECONDS][screen + 1] - STARTS_S[screen]
            count = min(count, 1 + int(2 * count * (time_s - STARTS_S[screen]) / length_s))
        return screen, count

    @property
    def path(self):
        @cache
        def page(screen, count):
            return screens.page(self.lines(screen)[:count], self.style, SIZE)

        def paint(time_s):
            return screens.with_distractions(page(*self.screen_at(time_s)), self.style, time_s)

        return _kept(
            f"screens-{self.seed}.video",
            lambda: screens.record(paint, SECONDS, SIZE, gop_s=self.gop_s, codec=self.codec),
        )


RECORDINGS = [
    Recording("Slides that build up", Style(font=SANS), 1, builds_up=True),
    Recording("A call with a shared screen", CALL, 2, gop_s=2),
    Recording(
        "Held out: a dark editor", Style("#1e1e1e", "#d4d4d4", MONO, "#333333", clock=True), 3, True, 8
    ),
    Recording("A browser", Style("#fbfaf7", "#333333", SERIF, "#dee1e6", (0.01, 0.8), True), 4, gop_s=10),
]


def _kept(name, make):
    path = clips.FOLDER / name
    if not path.exists():
        clips.FOLDER.mkdir(parents=True, exist_ok=True)
        path.with_name(f"draft-{name}").write_bytes(make())
        path.with_name(f"draft-{name}").rename(path)
    return path


def read_words(frame, size=SIZE):
    """Tesseract gets every frame enlarged to the recording's size, since it reads small letters badly."""
    image = media.image(frame.convert("L").resize(size, Image.Resampling.BICUBIC), "PPM")
    done = subprocess.run(
        ["tesseract", "-", "-", "--psm", "6"],
        input=image,
        capture_output=True,
        check=True,
        env=os.environ | {"OMP_THREAD_LIMIT": "1"},
    )
    return Counter(re.findall("[a-z]+", done.stdout.decode().lower()))


def _score(recording, frames):
    """`frames` are pairs of a time and a picture. The last one of each screen is read."""
    last = {recording.screen_at(time_s)[0]: frame for time_s, frame in frames}
    words = [Counter(" ".join(recording.lines(screen)).split()) for screen in range(len(STARTS_S))]
    read = sum((words[screen] & read_words(frame)).total() for screen, frame in last.items())
    share, (width, height) = read / sum(each.total() for each in words), frames[0][1].size
    return f"{share:.0%}; {len(frames)} of {width}x{height}; {len(STARTS_S) - len(last)} missed"


def _from_avgate(gateway, recording, model, **options):
    sent = media.part(recording.path.read_bytes(), **options)
    (part,) = gateway.inspect(sent, model=model, thumbnails="full")["parts"]
    pictures = [Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))) for uri in part["thumbnails"]]
    frames = list(zip((frame["source_time_s"] for frame in part["frames"]), pictures, strict=True))
    return f"{_score(recording, frames)}; {part['tokens']['picture']:,} tokens", part["tokens"]["picture"]


def _as_qwen_omni_utils(recording, tokens):
    """Its rule, not its code: frames evenly from the first to the last, at its least size for 16:9."""
    size = (480, 256)
    times_s = np.linspace(0, SECONDS - 0.5, tokens // (size[0] * size[1] // 32**2) * 2).round(1) // 0.5 * 0.5
    with av.open(str(recording.path)) as source:
        wanted = (frame for frame in source.decode(video=0) if frame.time in times_s)
        frames = [(frame.time, frame.to_image().resize(size, Image.Resampling.BICUBIC)) for frame in wanted]
    return _score(recording, frames)


def legibility(recordings=RECORDINGS):
    rows = []
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        models = {
            name: lab.model(args=f"--max-model-len {size}") for name, size in (("16k", 16384), ("64k", 65536))
        }
        gateway = lab.gateway(models)
        for recording in recordings:
            small, tokens = _from_avgate(gateway, recording, "16k")
            large, _ = _from_avgate(gateway, recording, "64k")
            even, _ = _from_avgate(gateway, recording, "16k", sampling="even")
            rows.append([recording.name, small, large, even, _as_qwen_omni_utils(recording, tokens)])
    columns = ["Recording", "avgate, 16k", "avgate, 64k", "Even sampling, 16k", "qwen-omni-utils' rule"]
    table.show("Words that Tesseract reads; frames; screens missed", columns, rows)


def an_hour():
    page = cache(lambda screen: screens.page(screens.lines(screen), CALL, SIZE))

    def paint(time_s):
        return screens.with_distractions(page(int(time_s + 1) // 30), CALL, time_s)

    minute = _kept(
        "screens-minute.mp4", lambda: screens.record(paint, 60, SIZE, fps=30, gop_s=2, sound=False)
    )
    path = str(clips.repeated(minute, 60))
    found, rows, stills = probe(ProbeJob([path], False, LIMITS)), [], 0
    began = time.process_time()
    for quarter in range(4):
        job = ChangesJob(
            path, found, quarter * found.picture_s / 4, (quarter + 1) * found.picture_s / 4, False
        )
        stills += sum(stretch.kind == "still" for stretch in changes.find(job))
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        rows.append(
            [
                f"{15 * (quarter + 1)} min",
                table.seconds(time.process_time() - began),
                f"{peak_mib} MiB",
                stills,
            ]
        )
    table.show("Finding the changes in 1080p30", ["Length", "CPU time", "Peak memory", "Screens"], rows)


def moving_footage():
    """A first question with the default options, and with `sampling: even`, which skips the search."""
    rows = []
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        gateway = lab.gateway({"qwen": lab.model(env={"STANDIN_LOG": ""})})
        for clip in (clips.PHONE_CLIP, *clips.HELD_OUT):
            times_s = {"default": [], "even": []}
            for turn in range(2 * TRIES):
                name = "even" if turn % 4 in (1, 2) else "default"
                options = {"sampling": "even"} if name == "even" else {}
                sent = media.part(unseen(clip.path), max_pixels=512 * 288, **options)
                began = time.perf_counter()
                gateway.post(sent, "What?").raise_for_status()
                times_s[name].append(time.perf_counter() - began)
            default_s, even_s = map(statistics.median, times_s.values())
            rows.append(
                [clip.name, *map(table.seconds, (default_s, even_s)), f"{default_s / even_s - 1:+.1%}"]
            )
    table.show(f"Moving footage, medians of {TRIES}", ["Clip", "Default", "Even", "Difference"], rows)


def run():
    moving_footage()
    an_hour()
    legibility()
