"""Ten minutes and an hour of speech with known words, on real weights."""

import contextlib
import difflib
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.real import setup
from tests.support import media, voice
from tests.support.running import Lab, user

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    def model(name, *args):
        return {"model": name, "engine": setup.engine("0.32.0+cpu"), "args": [*setup.CPU_ARGS, *args]}

    logging = ("--enable-log-requests", "--enable-log-outputs")
    reader = model("HuggingFaceTB/SmolLM2-1.7B-Instruct", "--max-model-len", "1024", *logging)
    reader["ears"] = "whisper"
    with Lab(tmp_path_factory.mktemp("long")) as lab:
        yield lab.start({"reader": reader, "whisper": model("openai/whisper-tiny")}).ready(setup.START_S)


def transcribe(gateway, samples):
    file = ("a.wav", media.wav(samples, voice.RATE))
    return gateway.client().audio.transcriptions.create(
        model="whisper", file=file, language="en", response_format="verbose_json"
    )


def errors(said, heard):
    """Words changed, lost or added, and the places among the spoken words where any was lost or added."""
    edits = [
        edit
        for edit in difflib.SequenceMatcher(None, said, heard, autojunk=False).get_opcodes()
        if edit[0] != "equal"
    ]
    return sum(max(i2 - i1, j2 - j1) for _, i1, i2, j1, j2 in edits), [
        (i1, i2) for kind, i1, i2, _, _ in edits if kind != "replace"
    ]


def test_ten_minutes_are_heard_as_well_as_each_sentence_alone(gateway):
    texts, chance = voice.sentences(170), random.Random(0)
    spoken = voice.speak(texts)
    recording = np.concatenate(
        [np.append(each, np.zeros(int(chance.uniform(0.1, 0.8) * voice.RATE))) for each in spoken]
    )
    assert len(recording) / voice.RATE > 600
    with ThreadPoolExecutor(4) as pool:
        singly = " ".join(pool.map(lambda each: transcribe(gateway, each).text, spoken))
    whole = transcribe(gateway, recording)

    said = voice.words(" ".join(texts))
    singly_wrong, _ = errors(said, voice.words(singly))
    whole_wrong, gaps = errors(said, voice.words(whole.text))
    print(
        f"{len(recording) / voice.RATE:.0f} s, {len(said)} words. Error rate: "
        f"{singly_wrong / len(said):.2%} singly, {whole_wrong / len(said):.2%} whole; lost or added "
        f"at {gaps}"
    )
    assert whole_wrong <= singly_wrong + 0.02 * len(said)
    # Cuts fall between sentences, so a word lost or doubled at one would be a sentence's first or last.
    edges = set(np.cumsum([len(voice.words(text)) for text in texts]))
    assert not [gap for gap in gaps if edges & set(range(gap[0], gap[1] + 1))]


def test_a_phrase_at_minute_47_of_an_hour_is_found_in_flat_memory(gateway):
    *filler, phrase = voice.speak([*voice.sentences(120), "The secret password is summer."])
    hour = np.zeros(3600 * voice.RATE, np.float32)
    for at_s, samples in [
        *((30 * number, each) for number, each in enumerate(filler)),
        (47 * 60 + 15, phrase),
    ]:
        hour[at_s * voice.RATE :][: len(samples)] = samples
    file = gateway.client().files.create(file=("hour.wav", media.wav(hour, voice.RATE)), purpose="user_data")
    request = {
        "model": "reader",
        "temperature": 0,
        "max_tokens": 60,
        "messages": [user({"type": "file", "file": {"file_id": file.id}}, "What is the secret password?")],
    }

    resident, done = [], threading.Event()

    def watch():
        while not done.wait(0.5):
            for process in (psutil.Process(gateway.process.pid), *gateway.decoders()):
                with contextlib.suppress(psutil.NoSuchProcess):  # an idle decoder is ended
                    resident.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        reply = gateway.http.post("/v1/chat/completions", json=request | {"windows": True}, timeout=1500)
    finally:
        done.set()
    assert reply.status_code == 200, reply.text
    answer = reply.json()["choices"][0]["message"]["content"]
    print(
        f"{reply.headers['x-avgate-windows']} windows; the largest process had {max(resident) >> 20} "
        f"MiB; {answer!r}"
    )
    # A model this small also invents passwords for other windows, and may prefer one in its final answer.
    (log,) = gateway.folder.rglob("*reader*.log")
    *notes, _ = re.findall(r"Generated response .*", log.read_text())
    assert len(notes) == int(reply.headers["x-avgate-windows"])
    assert sum("summer" in note.lower() for note in notes) == 1
    assert max(resident) < 200 << 20  # the hour's samples alone would take 230 MB
