"""Finding speech in sound, and cutting it at its pauses."""

import subprocess
import sys

import numpy as np
import pytest

from gateway.media.decoder import pauses
from gateway.media.decoder.prepare import prepare
from gateway.media.messages import PrepareJob, Recipe
from gateway.media.vad import FRAME_SAMPLES, Detector
from tests.support import media, noises
from tests.support.decoding import probed

RATE = 16000


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def excerpts(*sounds):
    blocks = np.array_split(np.concatenate(sounds).astype(np.float32), 50)
    return list(pauses.excerpts(iter(blocks), 20 * RATE))


def seconds_kept(*sounds):
    return sum(len(excerpt.samples) for excerpt in excerpts(*sounds)) / RATE


def test_the_detector_gives_the_same_answers_for_blocks_of_any_size():
    sound = np.concatenate([silence(3), media.babble(8) / 20, silence(1)])
    whole = Detector().feed(sound)
    detector = Detector()
    cuts = np.sort(np.random.default_rng(0).integers(0, len(sound), 300))
    in_blocks = np.concatenate([detector.feed(block) for block in np.split(sound, cuts)])
    assert len(whole) == len(sound) // FRAME_SAMPLES
    assert in_blocks == pytest.approx(whole, abs=1e-4)


def test_speech_is_cut_in_its_pauses():
    found = excerpts(np.tile(np.concatenate([media.babble(6.3), silence(0.7)]), 12))
    assert sum(len(excerpt.spans) for excerpt in found) == 12
    for excerpt in found:
        assert len(excerpt.samples) <= 20 * RATE
        for start, stop in excerpt.spans:
            assert (stop - start) / RATE == pytest.approx(6.3, abs=0.25)


def test_speech_with_no_pause_is_cut_without_losing_or_repeating_a_sample():
    speech = media.babble(65)
    found = excerpts(speech)
    assert max(len(excerpt.samples) for excerpt in found) <= 20 * RATE
    assert np.array_equal(np.concatenate([excerpt.samples for excerpt in found]), speech)


@pytest.mark.parametrize("gap_s", [3, 10, 21.9, 70])
def test_a_long_silence_ends_an_excerpt(gap_s):
    first, second = excerpts(media.babble(2), silence(gap_s), media.babble(2))
    assert len(first.samples) / RATE < 2.6
    assert second.spans[0][0] / RATE == pytest.approx(2 + gap_s, abs=0.15)


@pytest.mark.parametrize("seconds", [0.12, 0.2, 0.4])
def test_a_closely_trimmed_syllable_is_kept_whole(seconds):
    assert seconds_kept(media.babble(1)[800:][: round(seconds * RATE)]) == seconds


def test_a_syllable_at_the_very_end_of_a_long_silence_is_kept():
    assert seconds_kept(silence(30), media.babble(0.2)) >= 0.2


def test_very_quiet_speech_is_kept():
    assert seconds_kept(media.babble(10) / 300) == 10


@pytest.mark.parametrize("name", ["hum", "hiss"])
def test_speech_under_louder_noise_is_kept(name):
    speech, noise = media.babble(10) / 4, noises.make(10)[name]
    assert seconds_kept(speech + noise * 1.4 * speech.std() / noise.std()) > 9.5


def test_in_loud_noise_the_sound_near_speech_is_kept_in_case_it_hides_more():
    speech = np.concatenate([silence(3), media.babble(3), silence(4), media.babble(3), silence(3)])
    (excerpt,) = excerpts(speech + noises.make(16)["hiss"])
    assert len(excerpt.samples) == len(speech)


@pytest.mark.parametrize("name", noises.make(1))
def test_noise_alone_makes_no_excerpt(name):
    assert excerpts(noises.make(10)[name]) == []


def test_no_beep_is_taken_for_a_word():
    for hertz in np.geomspace(150, 2000, 20):
        assert excerpts(silence(1), media.tone(0.3, hertz, RATE), silence(0.5)) == [], hertz


def test_the_detector_is_loaded_only_when_needed_and_fits_a_small_memory_limit():
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))
import numpy as np
from gateway.media import vad
from gateway.media.decoder import prepare
assert "onnxruntime" not in sys.modules
assert len(vad.Detector().feed(np.zeros(512 * 2000, np.float32))) == 2000
"""
    subprocess.run([sys.executable, "-c", script], env={"OPENBLAS_NUM_THREADS": "1"}, check=True)


@pytest.mark.parametrize(("level", "is_warned"), [(0.2, True), (0.002, False)])
def test_loud_sound_that_is_left_out_gets_a_warning(tmp_path, level, is_warned):
    hiss = np.random.default_rng(0).normal(0, level, 8 * 16000).clip(-1, 1)
    data = media.wav(np.concatenate([media.babble(3), silence(8), hiss]))
    (tmp_path / "input").write_bytes(data)
    recipe = Recipe("speech", sound=(20 * 16000,), sound_end_s=19)
    manifest = prepare(PrepareJob([str(tmp_path / "input")], probed(data), recipe, str(tmp_path)))
    assert any("noise or music were left out" in note for note in manifest.notes) == is_warned
