"""Asks an engine whether its model sees and hears, and what a picture and a sound cost.

A checkpoint's key names are a poor guide: every publisher has its own, and the engine's flags can turn
an encoder off. The engine counts the tokens of a few plain samples, which needs no GPU time.
"""

import asyncio
import io
import math
import wave
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import pybase64
from msgspec.structs import replace
from PIL import Image

from gateway.families.profiles import FAMILIES, SAMPLE_RATE, WHISPER_WINDOW_S, Costs, Profile

ContentPart = dict[str, Any]
# Gives the tokens of a chat whose one user message has these parts, or None if the engine refuses it.
# It raises if the engine gives no answer, so that an outage is not taken for a model without encoders.
CountTokens = Callable[[list[ContentPart]], Awaitable[int | None]]

_TEXT = {"type": "text", "text": "."}
_IMAGE_PIXELS = (512**2, 1024**2, 2048**2)
_SOUND_SAMPLES = (SAMPLE_RATE, WHISPER_WINDOW_S * SAMPLE_RATE)
_GEMMA_IMAGE_CELLS = (70, 140, 280, 560, 1120)  # what its `max_soft_tokens` may be set to


async def measure(profile: Profile, count: CountTokens) -> Profile:
    """The profile, corrected by the engine. Qwen's families and the speech models are known exactly."""
    if profile.cell or profile.speech_only or profile.ignores_instructions:
        return profile
    text_tokens = await count([_TEXT])
    if text_tokens is None:  # the model has no chat template, or the server does not count tokens
        return profile

    async def costs(sample: Callable[[int], ContentPart], amounts: Iterable[int]) -> Costs:
        """Stops at the first sample that the engine refuses or leaves out."""
        found = []
        for amount in amounts:
            tokens = await count([await asyncio.to_thread(sample, amount), _TEXT])
            if tokens is None or tokens <= text_tokens:
                break
            found.append((amount, tokens - text_tokens))
        return tuple(found)

    image_costs = await costs(_image, _IMAGE_PIXELS[:1] if profile.image_sizing else _IMAGE_PIXELS)
    sound_costs = await costs(silence, _SOUND_SAMPLES)
    return _with_sound(_with_images(profile, image_costs), sound_costs)


def _with_images(profile: Profile, costs: Costs) -> Profile:
    if not costs:
        # A family that takes video has its own encoder limit for that, so only images may be turned off.
        return profile if profile.frame_sizing else replace(profile, family="text", clock=None)
    if sizing := profile.image_sizing:
        if sizing.rule != "gemma":
            return profile
        cells = min(_GEMMA_IMAGE_CELLS, key=lambda cells: abs(cells - costs[0][1]))
        return replace(profile, image_sizing=replace(sizing, min_cells=cells, max_cells=cells))
    if not profile.clock:
        images = FAMILIES["images"]
        profile = replace(profile, family=images.family, clock=images.clock, max_frames=images.max_frames)
    return replace(profile, image_costs=costs, image_pixels=(1, costs[-1][0]))


def _with_sound(profile: Profile, costs: Costs) -> Profile:
    if not costs:
        return replace(profile, hearing=None)
    if profile.frame_sizing and profile.hearing:  # its encoder's arithmetic is known
        return profile
    return replace(profile, hearing="measured", sound_costs=costs, max_sound_s=costs[-1][0] // SAMPLE_RATE)


def _image(pixels: int) -> ContentPart:
    side, file = math.isqrt(pixels), io.BytesIO()
    Image.new("RGB", (side, side), "gray").save(file, "JPEG")
    url = f"data:image/jpeg;base64,{pybase64.b64encode_as_string(file.getvalue())}"
    return {"type": "image_url", "image_url": {"url": url}}


def silence(samples: int) -> ContentPart:
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, samples, "NONE", ""))
        sound.writeframes(bytes(2 * samples))
    data = pybase64.b64encode_as_string(file.getvalue())
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
