"""With many cores, a video's picture and sound are decoded apart, and a long sound by several processes."""

import asyncio
import contextlib

import msgspec
import numpy as np
import pytest

from gateway.config.schema import Media
from gateway.media.library import Library
from gateway.media.messages import Manifest, Recipe, Sampling
from gateway.media.pool import DecoderPool
from gateway.media.source import Source
from tests.support import media


async def prepared_files(folder, recipe, apart):
    decoders = DecoderPool(Media())
    decoders.sound_decoders = 3 if apart else 0
    library = Library(Media(), folder / f"cache-{apart}", None, decoders)
    try:
        with Source(library.cache, "") as source, contextlib.ExitStack() as held:
            source.key, source.files = "key", [folder / "video"]
            prepared = await library.prepare(source, await library.probe(source), recipe, held)
            return {path.name: path.read_bytes() for path in prepared.folder.iterdir()}
    finally:
        await library.close()


@pytest.mark.parametrize("interleaved", [True, False])
def test_two_processes_write_the_files_that_one_would(tmp_path, interleaved):
    (tmp_path / "video").write_bytes(media.video(4, (1280, 720), fps=2))
    recipe = Recipe("clip", 160, 96, 0, Sampling(8, 2, 4), (64000,), 4, interleaved, "array")
    together, apart = (asyncio.run(prepared_files(tmp_path, recipe, each)) for each in (False, True))
    assert apart == together
    assert media.samples_of(apart["clip.npy" if interleaved else "sound-0.wav"]).any()


LONG_S = 541
LONG_SOUND = Recipe("sound", sound=(200 * 16000, (LONG_S - 200) * 16000), sound_end_s=LONG_S)


def long_recording(container, codec):
    """Its pitch rises, so sound that is put in the wrong place does not match."""
    times_s = np.arange(LONG_S * 8000) / 8000
    samples = 0.5 * np.sin(2 * np.pi * (100 * times_s + 0.2 * times_s**2))
    return media.audio(samples.astype(np.float32), container, codec, rate=8000)


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("mp4", "aac"), ("flac", "flac")])
def test_a_long_sound_in_spans_has_no_gap_and_no_shift(tmp_path, container, codec):
    (tmp_path / "video").write_bytes(long_recording(container, codec))
    whole, spans = (asyncio.run(prepared_files(tmp_path, LONG_SOUND, each)) for each in (False, True))
    assert spans["manifest.json"] == whole["manifest.json"]
    for name, length in zip(("sound-0.wav", "sound-1.wav"), LONG_SOUND.sound, strict=True):
        ours, expected = media.samples_of(spans[name]), media.samples_of(whole[name])
        assert len(ours) == length
        assert np.abs(ours - expected).max() < 0.05


def test_damage_that_fills_one_span_is_reported_for_the_whole_sound(tmp_path):
    data = bytearray(long_recording("mp4", "aac"))
    data[len(data) * 35 // 100 : len(data) * 65 // 100] = b"\xff" * (
        len(data) * 65 // 100 - len(data) * 35 // 100
    )
    (tmp_path / "video").write_bytes(data)
    whole, spans = (asyncio.run(prepared_files(tmp_path, LONG_SOUND, each)) for each in (False, True))
    assert spans == whole
    (note,) = msgspec.json.decode(spans["manifest.json"], type=Manifest).notes
    assert "sound packets are damaged" in note
