"""Divides one long preparation among several decoders, which write into the same folder."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from gateway.families.profiles import SAMPLE_RATE
from gateway.media.messages import Manifest, PrepareJob

Run = Callable[[PrepareJob], Coroutine[Any, Any, Manifest]]

_MIN_SPAN_SAMPLES = 180 * SAMPLE_RATE  # less sound is decoded in the time that another decoder takes to start


async def run_divided(run: Run, job: PrepareJob, sound_decoders: int) -> Manifest:
    """A video's sound gets processes of its own, where it does not wait for the picture's hold on the GIL."""
    recipe = job.recipe
    is_one_stream = recipe.interleaved and recipe.packing != "array"  # a movie mixes both in its bytes
    if not recipe.sound or recipe.form == "speech" or is_one_stream:
        return await run(job)
    if not recipe.sampling:
        return await _run_sound(run, job, sound_decoders)
    sound = asyncio.create_task(_run_sound(run, replace(job, only="sound"), sound_decoders))
    try:
        picture = await run(replace(job, only="picture"))
        return replace(picture, notes=picture.notes + (await sound).notes)
    finally:
        sound.cancel()
        await asyncio.gather(sound, return_exceptions=True)  # its decoders must stop writing the folder


async def _run_sound(run: Run, job: PrepareJob, decoders: int) -> Manifest:
    assert job.probe.tracks
    total = sum(job.recipe.sound)
    count = min(decoders, total // _MIN_SPAN_SAMPLES)
    if count < 2 or job.recipe.interleaved or job.probe.tracks.plain_wav:
        return await run(job)
    spans = itertools.pairwise(total * number // count for number in range(count + 1))
    results = await asyncio.gather(
        *(run(replace(job, sound_span=span)) for span in spans), return_exceptions=True
    )
    undamaged = Manifest(notes=job.probe.tracks.sound_warnings)
    if all(result == undamaged for result in results):
        return undamaged
    return await run(job)  # only a job that reads all the sound can say how much of it is damaged
