"""Follows a recipe, and writes the files that vLLM will read."""

import itertools
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from gateway.families.profiles import SAMPLE_RATE
from gateway.media.decoder import clip, documents, pictures, sound, speech, stills, wav
from gateway.media.decoder.render import flatten_frames, jpeg
from gateway.media.decoder.sampling import Shot
from gateway.media.messages import (
    IMAGE_FILE,
    Manifest,
    PrepareJob,
    ThumbnailJob,
    WaveformJob,
    frame_file,
    sound_file,
)

_THUMBNAIL_SIDE = 256


def prepare(job: PrepareJob) -> Manifest:
    recipe, folder = job.recipe, Path(job.folder)
    notes: list[str] = []
    shots: list[Shot] = []
    on_gpu = False
    if recipe.form == "speech":
        speech.write_pieces(job, notes)
    elif recipe.form == "pages":
        documents.write_pages(job)
    elif recipe.form == "original":
        shutil.copyfile(job.paths[0], folder / IMAGE_FILE)
    elif recipe.form in ("jpeg", "png"):
        (folder / IMAGE_FILE).write_bytes(stills.encode(job.paths[0], recipe))
    elif not job.takes_frames:
        if (samples := _prepare_sound(job, notes)) is not None:
            clip.write_array_sound(folder / recipe.clip_file, recipe, samples)
    else:
        with ThreadPoolExecutor(1) as pool:
            sound_job = pool.submit(_prepare_sound, job, notes)
            shots, on_gpu = _take_frames(job, notes)
            samples = sound_job.result()
        frames = flatten_frames([shot.data for shot in shots], recipe)
        if recipe.form == "clip":
            clip.write(folder / recipe.clip_file, recipe, frames, samples)
        else:
            for number, frame in enumerate(frames):
                (folder / frame_file(number)).write_bytes(frame)
    return Manifest(tuple(round(shot.time_s, 4) for shot in shots), tuple(notes), on_gpu)


def _take_frames(job: PrepareJob, notes: list[str]) -> tuple[list[Shot], bool]:
    if job.probe.tracks:
        return pictures.take(job, notes)
    if job.probe.listed_frames:
        return stills.take_listed(job.paths, job.recipe), False
    return stills.take_animated(job.paths[0], job.recipe), False


def _prepare_sound(job: PrepareJob, notes: list[str]) -> wav.Samples | None:
    """Returns the sound if it goes inside the clip; otherwise writes its pieces."""
    recipe = job.recipe
    if not recipe.sound or job.only == "picture":
        return None
    assert job.probe.tracks
    first, end = job.sound_span or (0, sum(recipe.sound))
    start_s = recipe.start_s + first / SAMPLE_RATE
    end_s = min(recipe.sound_end_s, recipe.start_s + end / SAMPLE_RATE)
    blocks = sound.blocks(job.paths[0], job.probe.tracks, start_s, end_s, end - first, notes)
    if recipe.interleaved:
        return np.concatenate(list(blocks))
    _write_pieces(Path(job.folder), recipe.sound, first, blocks)
    return None


def _write_pieces(folder: Path, lengths: tuple[int, ...], first: int, blocks: Iterator[wav.Samples]) -> None:
    """The blocks begin at the sample `first`, which is counted from the start of the first piece."""
    number, at = 0, first
    for block in blocks:
        while block.size:
            while at >= lengths[number]:
                number, at = number + 1, at - lengths[number]
            fitting = block[: lengths[number] - at]
            wav.write(folder / sound_file(number), fitting, at, lengths[number])
            block, at = block[fitting.size :], at + fitting.size


def thumbnails(job: ThumbnailJob) -> list[bytes]:
    """They are made from the prepared files, so they show what the model gets."""
    folder, recipe = Path(job.folder), job.recipe
    if recipe.form == "clip":
        images = clip.read_frames(folder / recipe.clip_file, recipe)
    else:
        names = [frame_file(i) for i in range(recipe.picture_count)] or [IMAGE_FILE]
        images = (Image.open(folder / name) for name in names)
    if job.only is not None:
        images = itertools.islice(images, job.only, job.only + 1)
    return [_thumbnail(image, job) for image in images]


def _thumbnail(image: Image.Image, job: ThumbnailJob) -> bytes:
    if job.full_size:
        return jpeg(image.convert("RGB"))
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return jpeg(image.convert("RGB"), quality=75)


def waveform(job: WaveformJob) -> list[float]:
    """The peak level in each of equal steps, from the same samples that the model gets."""
    total = max(1, round((job.end_s - job.start_s) * SAMPLE_RATE))
    peaks, done = np.zeros(job.peaks, np.float32), 0
    for block in sound.blocks(job.path, job.tracks, job.start_s, job.end_s, total, []):
        np.maximum.at(peaks, np.arange(done, done + block.size) * job.peaks // total, np.abs(block))
        done += block.size
    return [round(min(1.0, float(peak)), 3) for peak in peaks]
