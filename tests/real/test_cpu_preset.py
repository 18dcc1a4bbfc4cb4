"""The README's first command, on real weights: SmolVLM2 sees, and hears through whisper-tiny."""

import numpy as np
import pytest
import yaml
from PIL import Image

from gateway.config.load import preset_path
from tests.real import setup
from tests.support import media, voice
from tests.support.running import Lab, avgate

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    models = yaml.safe_load(preset_path("cpu").read_text())["models"]
    with Lab(tmp_path_factory.mktemp("preset")) as lab:
        yield lab.start(
            {name: model | {"engine": setup.engine(model["engine"])} for name, model in models.items()}
        ).ready(setup.START_S)


def test_a_question_is_answered_from_the_picture_and_another_from_the_sound(preset, tmp_path):
    (speech,) = voice.speak(["The secret word is summer."])
    sound = [(0, np.interp(np.arange(0, len(speech), voice.RATE / 48000), np.arange(len(speech)), speech))]
    (tmp_path / "clip.mp4").write_bytes(
        media.video(1, paint=lambda _: Image.new("RGB", (320, 240), "red"), sound=sound)
    )
    for question, word in (("What colour is the video?", "red"), ("What is the secret word?", "summer")):
        done = avgate(
            "ask",
            "--url",
            preset.url,
            "--max-tokens",
            30,
            "--temperature",
            0,
            tmp_path / "clip.mp4",
            question,
        )
        assert word in done.stdout.lower(), done.stdout + done.stderr


def test_whisper_transcribes_a_container_that_vllm_would_refuse_and_invents_nothing(preset):
    first, second = voice.speak(["Good morning, my friend.", "The train leaves at night."])
    recording = np.concatenate([first, np.zeros(40 * voice.RATE, np.float32), second])
    file = ("a.mka", media.audio(recording, "matroska", "flac", voice.RATE))
    result = preset.client().audio.transcriptions.create(
        model="whisper-1", file=file, response_format="verbose_json"
    )
    assert voice.words(result.text) == voice.words("Good morning my friend the train leaves at night")
    assert result.segments[-1].start == pytest.approx(len(first) / voice.RATE + 40, abs=0.5)
    assert "morning" in preset.client().audio.translations.create(model="whisper-1", file=file).text


def test_speech_as_loud_as_the_noise_around_it_is_transcribed(preset):
    (speech,) = voice.speak(["The train leaves at night."])
    hum = media.tone(len(speech) / voice.RATE + 1, 50, voice.RATE)[: len(speech)]
    file = ("a.wav", media.wav((speech + hum * 2 * speech.std() / hum.std()) / 2, voice.RATE))
    heard = preset.client().audio.transcriptions.create(model="whisper-1", file=file)
    assert voice.words(heard.text) == voice.words("The train leaves at night")


def test_a_prompt_longer_than_whispers_context_is_taken_by_its_end(preset):
    (speech,) = voice.speak(["The train leaves at night."])
    file, prompt = ("a.wav", media.wav(speech, voice.RATE)), " ".join(voice.sentences(100))
    heard = preset.client().audio.transcriptions.create(model="whisper-1", file=file, prompt=prompt)
    assert voice.words(heard.text) == voice.words("The train leaves at night")
