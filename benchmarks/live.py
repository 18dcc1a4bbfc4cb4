"""Live sessions: the time to the first sound, the time to stop speaking, and many sessions at once.

AVGATE_LIVE_S is the length of a session (600), and AVGATE_LIVE_SESSIONS the size of the crowd (50).
With AVGATE_LIVE_URL, such as http://127.0.0.1:8000, it times one session on that running gateway instead,
with the key in AVGATE_API_KEY and the model in AVGATE_LIVE_MODEL.
"""

import asyncio
import itertools
import json
import os
import random
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import psutil
import uvloop
from PIL import Image
from websockets.asyncio.client import connect

from benchmarks import table
from tests.support import live, media, voice, voices
from tests.support.running import Lab

LENGTH_S = float(os.environ.get("AVGATE_LIVE_S", 600))
CROWD = int(os.environ.get("AVGATE_LIVE_SESSIONS", 50))
TURN_S = 10  # from one question to the next
TIMED_TURNS = 10
FAST = 6  # what is not timed is sent this many times as fast as it plays
BYTES_PER_S = 2 * live.RATE
DETECTED_AFTER_MS = 364  # from `audio_start_ms`: the padding, and the two frames that make a turn
BRIEF = "Answer in one short sentence."
LONG = {
    "instructions": "Whatever you are asked, tell a long story. !sentences=400 !pace=0.005",
    "max_output_tokens": "inf",
}


def questions():
    """Each begins at its first sound."""
    spoken = (voice.resampled(each, live.RATE) for each in voice.speak(voice.sentences(8)))
    return [live.pcm(each[np.argmax(np.abs(each) > 0.02) :]) for each in spoken]


def camera_frame():
    """640x480, with as much detail as a webcam's JPEG."""
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    return media.image(Image.fromarray(noise).resize((640, 480), Image.BICUBIC), "JPEG")


class User:
    """Has a microphone that is always on, and a camera that takes a frame each second."""

    def __init__(self, socket, sounds, frame, chunk_s):
        self.first_sound_s, self.statuses, self.cached_shares = [], Counter(), []
        self.sent_s = 0.0
        self._socket, self._sounds, self._frame = socket, itertools.cycle(sounds), frame
        self._chunk_bytes = round(chunk_s * live.RATE) * 2
        self._due_at, self._next_frame_s = time.perf_counter(), 0
        self._sent_at = {}  # by the number of the chunk, for the current turn
        self._chunks = 0
        self._arrivals = defaultdict(list)  # by type, for the current turn

    async def listen(self):
        async for text in self._socket:
            event = json.loads(text)
            event.pop("delta", None)
            self._arrivals[event["type"]].append((time.perf_counter(), event))
            if event["type"] == "error":
                self.statuses["error"] += 1
                print(event["error"])
            elif event["type"] == "response.done":
                response = event["response"]
                self.statuses[response["status"]] += 1
                if response["status"] == "failed":
                    print(response["status_details"])
                if tokens := response["usage"]["input_tokens"]:
                    self.cached_shares.append(
                        response["usage"]["input_token_details"]["cached_tokens"] / tokens
                    )

    def show_cached_share(self):
        print(f"The engine had cached {np.median(self.cached_shares):.0%} of the median prompt.")

    async def send(self, kind, **fields):
        await self._socket.send(json.dumps({"type": kind} | fields))

    async def play(self, sound, speed=1):
        for at in range(0, len(sound), self._chunk_bytes):
            self._due_at = (
                max(self._due_at, time.perf_counter() - 0.5) + self._chunk_bytes / BYTES_PER_S / speed
            )
            await asyncio.sleep(self._due_at - time.perf_counter())
            if self.sent_s >= self._next_frame_s:
                self._next_frame_s += 1
                unique = self._frame + random.randbytes(8)  # so that no cache has seen it
                content = {"type": "input_image", "image_url": f"data:image/jpeg;base64,{media.b64(unique)}"}
                await self.send("conversation.item.create", item=live.message(content))
            self._sent_at[self._chunks] = time.perf_counter()
            self._chunks += 1
            self.sent_s += self._chunk_bytes / BYTES_PER_S
            chunk = sound[at : at + self._chunk_bytes].ljust(self._chunk_bytes, b"\0")
            await self.send("input_audio_buffer.append", audio=media.b64(chunk))

    async def until(self, kind, speed=1):
        """When the turn's first such event came, and the event."""
        async with asyncio.timeout(120):
            while not self._arrivals[kind]:
                await self.play(b"\0", speed)
        return self._arrivals[kind][0]

    async def ask(self, speed=1):
        """Returns the time from sending the sound in which the turn's end is found to the first sound."""
        self._sent_at.clear()
        self._arrivals.clear()
        await self.play(next(self._sounds), speed)
        self._arrivals.clear()
        _, stopped = await self.until("input_audio_buffer.speech_stopped", speed)
        sound_at, _ = await self.until("response.output_audio.delta")
        return sound_at - self._when_sent(stopped["audio_end_ms"])

    async def take_turn(self, speaking_speed=1, waiting_speed=1):
        began_s = self.sent_s
        self.first_sound_s.append(await self.ask(speaking_speed))
        await self.until("response.done")
        await self.play(live.silence(max(0, began_s + TURN_S - self.sent_s)), waiting_speed)

    def _when_sent(self, position_ms):
        """When the sound that ends at this position was sent."""
        return self._sent_at[(position_ms * BYTES_PER_S // 1000 - 1) // self._chunk_bytes]

    async def interrupt(self):
        """The times until an answer ends: from the user's first sound, its detection, and a cancel.

        No sound follows `response.done`, so that event's arrival is taken for the last sound's.
        """
        await self.send("response.create", response=LONG)
        self._arrivals.clear()
        await self.until("response.output_audio.delta")
        await self.play(live.silence(random.uniform(0.4, 0.6)))
        onset = self._chunks
        await self.play(next(self._sounds)[:BYTES_PER_S])
        ended_at, _ = await self.until("response.done")
        _, started = await self.until("input_audio_buffer.speech_started")
        detected_at = self._when_sent(started["audio_start_ms"] + DETECTED_AFTER_MS)

        await self.send("input_audio_buffer.clear")
        await self.play(live.silence(0.3))
        await self.send("response.create", response=LONG)
        self._arrivals.clear()
        await self.until("response.output_audio.delta")
        cancelled_at = time.perf_counter()
        await self.send("response.cancel")
        stopped_at, _ = await self.until("response.done")
        return ended_at - self._sent_at[onset], ended_at - detected_at, stopped_at - cancelled_at


async def converse(url, key, script, sounds, chunk_s=0.02, answer_tokens="inf"):
    headers = {"Authorization": f"Bearer {key}"}
    async with connect(url, additional_headers=headers, proxy=None, open_timeout=60) as socket:
        user = User(socket, sounds, camera_frame(), chunk_s)
        listening = asyncio.create_task(user.listen())
        settings = {"instructions": BRIEF, "output_modalities": ["audio"], "max_output_tokens": answer_tokens}
        await user.send("session.update", session=settings)
        try:
            return user, await script(user)
        finally:
            listening.cancel()


def spread(times_s):
    return [len(times_s), *(table.seconds(value) for value in np.percentile(times_s, [50, 90, 100]))]


def time_one_session(url, key, sounds, speed, answer_tokens="inf"):
    async def script(user):
        await user.take_turn(speed, speed)  # which starts the voice
        for _ in range(TIMED_TURNS):
            await user.take_turn(1, speed)
        while user.sent_s < LENGTH_S:
            await user.take_turn(speed, speed)
        for _ in range(TIMED_TURNS):
            await user.take_turn()
        return [await user.interrupt() for _ in range(TIMED_TURNS)]

    user, interruptions = uvloop.run(converse(url, key, script, sounds, answer_tokens=answer_tokens))
    by_speech, by_detection, by_cancel = zip(*interruptions, strict=True)
    rows = [
        [
            "End of a turn to the first sound, early in a session",
            *spread(user.first_sound_s[1 : TIMED_TURNS + 1]),
        ],
        [f"The same, {LENGTH_S / 60:g} minutes in", *spread(user.first_sound_s[-TIMED_TURNS:])],
        ["A detected interruption to the end of the answer", *spread(by_detection)],
        ["The same from the user's first sound", *spread(by_speech)],
        ["`response.cancel` to the end of the answer", *spread(by_cancel)],
    ]
    table.show("One live session with a camera", ["Time", "Tries", "Median", "90%", "Worst"], rows)
    print(f"\nResponses: {dict(user.statuses)}. Load: {os.getloadavg()[0]:.1f}.")
    return user


def time_a_crowd(gateway, sounds):
    process, megabytes = psutil.Process(gateway.process.pid), []

    async def script(user):
        await user.play(live.silence(random.uniform(0, TURN_S)))
        while time.monotonic() < ends_at:
            await user.take_turn()

    async def watch():
        for _ in range(10):
            await asyncio.sleep(LENGTH_S / 10)
            megabytes.append(round(process.memory_info().rss / 1e6))

    async def crowd():
        url = live.url_of(gateway)
        sessions = (converse(url, gateway.key, script, sounds, chunk_s=0.04) for _ in range(CROWD))
        return [user for user, _ in (await asyncio.gather(watch(), *sessions))[1:]]

    began_at, cpu_s = time.monotonic(), sum(process.cpu_times()[:2])
    ends_at = began_at + LENGTH_S
    users = uvloop.run(crowd())
    cores = (sum(process.cpu_times()[:2]) - cpu_s) / (time.monotonic() - began_at)
    statuses = sum((user.statuses for user in users), Counter())
    _, median, tail, _ = spread([each for user in users for each in user.first_sound_s])
    rows = [
        ["Responses", statuses.total() - statuses["error"]],
        ["Errors and failed responses", statuses["error"] + statuses["failed"]],
        ["To the first sound: median, and 90%", f"{median}, {tail}"],
        ["Cores that the gateway's process used", f"{cores:.2f}"],
        ["Its memory in MB, after each tenth of the run", ", ".join(map(str, megabytes))],
    ]
    table.show(f"{CROWD} live sessions with cameras, for {LENGTH_S:g} s", ["", "Result"], rows)
    print(f"\nLoad: {os.getloadavg()[0]:.1f}.")


def run():
    random.seed(0)
    sounds = questions()
    if url := os.environ.get("AVGATE_LIVE_URL"):
        url = url.replace("http", "ws", 1).rstrip("/").removesuffix("/v1")
        url += f"/v1/realtime?model={os.environ.get('AVGATE_LIVE_MODEL', '')}"
        user = time_one_session(url, os.environ.get("AVGATE_API_KEY", "none"), sounds, speed=1)
        user.show_cached_share()
        return
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        # The context is Qwen3-Omni's on an H100. The stand-ins answer at once, and their time counts too.
        model = live.talker(lab, env={"STANDIN_LOG": ""}, args="--max-model-len 65536")
        gateway = lab.gateway({"qwen": model, "tts-1": voices.voice_model(lab)})
        time_one_session(live.url_of(gateway), gateway.key, sounds, FAST)
        if CROWD:
            time_a_crowd(gateway, sounds)
