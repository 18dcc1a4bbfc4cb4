"""Writes a recording's speech as pieces that a model can transcribe."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gateway.families.profiles import SAMPLE_RATE
from gateway.media import speech_pieces
from gateway.media.decoder import pauses, sound, wav
from gateway.media.messages import PrepareJob, sound_file
from gateway.media.speech_pieces import SpeechPiece

# Whisper often takes a lone word for a noise if it starts at the first sample, so silence is put before it.
_ONE_WORD_SAMPLES = SAMPLE_RATE
_LEAD_IN_SAMPLES = SAMPLE_RATE * 3 // 10
_LOUD_LEVEL = 0.03  # of full scale, which is about that of ordinary speech
_MIN_REPORTED_S = 5


def write_pieces(job: PrepareJob, notes: list[str]) -> None:
    recipe, folder = job.recipe, Path(job.folder)
    assert job.probe.tracks

    def time_s(sample: int) -> float:
        return recipe.start_s + sample / SAMPLE_RATE

    total = round((recipe.sound_end_s - recipe.start_s) * SAMPLE_RATE)
    blocks = sound.blocks(job.paths[0], job.probe.tracks, recipe.start_s, recipe.sound_end_s, total, notes)
    loud: set[int] = set()
    pieces: list[SpeechPiece] = []
    for at, samples, spans in pauses.excerpts(_noting_loud_seconds(blocks, loud), recipe.sound[0]):
        loud.difference_update(range(at // SAMPLE_RATE, (at + len(samples)) // SAMPLE_RATE + 1))
        if len(samples) < _ONE_WORD_SAMPLES:
            missing = max(0, _LEAD_IN_SAMPLES - (spans[0][0] - at))
            at, samples = at - missing, np.pad(samples, (missing, 0))
        wav.write(folder / sound_file(len(pieces)), samples, 0, len(samples))
        spans_s = tuple((time_s(start), time_s(end)) for start, end in spans)
        pieces.append(SpeechPiece(time_s(at), time_s(at + len(samples)), spans_s))
    speech_pieces.write(folder, pieces)
    if len(loud) >= _MIN_REPORTED_S:
        notes.append(f"about {len(loud)} s of noise or music were left out, as no speech was found in them")


def _noting_loud_seconds(blocks: Iterator[wav.Samples], loud: set[int]) -> Iterator[wav.Samples]:
    """Passes the blocks on, and adds to `loud` the number of each second that could hide speech."""
    at = 0
    for block in blocks:
        for first in range(0, len(block), SAMPLE_RATE):
            if block[first : first + SAMPLE_RATE].std() > _LOUD_LEVEL:
                loud.add((at + first) // SAMPLE_RATE)
        at += len(block)
        yield block
