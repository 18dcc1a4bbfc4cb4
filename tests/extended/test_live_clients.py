"""Four client libraries hold a spoken conversation: with a scripted model, and with real weights."""

import base64
import difflib
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

from gateway.config.load import preset_path
from tests.extended import clients
from tests.real import setup
from tests.support import live, media, voice, voices
from tests.support.running import Lab

pytestmark = pytest.mark.timeout(600)

# Each client, and the environment that holds it. The project's own has openai.
CLIENTS = {
    "openai": None,
    "agents": "openai-agents",
    "pipecat": "pipecat-ai[openai]",
    "livekit": "livekit-plugins-openai",
}


def converse(gateway, client, folder, spoken, **settings):
    for name, samples in zip(spoken, voice.speak(list(spoken.values())), strict=True):
        (folder / name).write_bytes(live.pcm(voice.resampled(samples, live.RATE)))
    (folder / "picture").write_bytes(media.image(Image.new("RGB", (320, 240), "red"), "JPEG"))
    settings |= {name: str(folder / name) for name in (*spoken, "picture")}
    settings |= {"client": client, "url": f"{gateway.url}/v1", "key": gateway.key}
    python = setup.tool(CLIENTS[client]) / "python" if CLIENTS[client] else sys.executable
    found = clients.run([python, "-P", clients.SCRIPTS / "live_clients.py"], settings)
    assert not found["errors"]
    return found


@pytest.mark.parametrize("client", CLIENTS)
def test_a_frame_a_tool_call_and_an_interruption(lab, tmp_path, client):
    gateway = lab.gateway({"qwen": live.talker(lab), "tts-1": voices.voice_model(lab)}, keys=["secret"])
    spoken = {"question": "What is the weather like in Oslo?", "interruption": "Stop, that is enough."}
    found = converse(
        gateway, client, tmp_path, spoken, instructions="!tool !sentences=20 !pace=0.04", tools=True
    )

    assert found["cities"] == ["Oslo"]
    assert found["heard"][0] == "Some words."
    assert found["answer"].strip().endswith("sentence number 20.")
    assert len(base64.b64decode(found["sound"])) > 500 * voices.BYTES_PER_CHARACTER
    assert lab.events("aborted")

    messages = [each["body"] for each in lab.requests() if each["body"].get("stream")][-1]["messages"]
    first, *_, last = (turn["content"] for turn in messages if turn["role"] == "user")
    assert {"image_url", "audio_url"} <= {part["type"] for part in first}
    assert "audio_url" in {part["type"] for part in last}
    assert ["Snow" in turn["content"] for turn in messages if turn["role"] == "tool"] == [True]
    (interrupted,) = [turn["content"] for turn in messages if turn["role"] == "assistant" and turn["content"]]
    assert interrupted.startswith("This is")
    assert "number 20" not in interrupted


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    models = yaml.safe_load(preset_path("cpu").read_text())["models"]
    for model in models.values():
        model["engine"] = setup.engine(model.get("engine", "piper-1.8.0"))
    models["smolvlm"]["args"] += """ --override-generation-config '{"temperature": 0}'"""
    with Lab(tmp_path_factory.mktemp("preset")) as lab:
        yield lab.start(models).ready(setup.START_S)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_spoken_question_gets_a_spoken_answer_on_the_cpu_preset(preset, tmp_path, client):
    spoken = {"question": "What color is the picture?"}
    found = converse(preset, client, tmp_path, spoken, instructions="Answer in one sentence.", tools=False)

    assert voice.words(found["heard"][0]) == voice.words(spoken["question"])
    assert "red" in voice.words(found["answer"])
    samples = np.frombuffer(base64.b64decode(found["sound"]), "<i2") / 32768
    transcriber = preset.client().audio.transcriptions
    heard = transcriber.create(model="whisper-1", file=media.wav(samples, live.RATE), language="en").text
    # Piper varies at random, and whisper-tiny often mishears a word of so short an answer.
    said, heard = (" ".join(voice.words(text)) for text in (found["answer"], heard))
    assert difflib.SequenceMatcher(None, said, heard).ratio() > 0.6, (said, heard)
