"""The files that both sides get, and what avgate is asked to do with each."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import clips

STATED_PIXELS = 512 * 288
NO_OPTIONS = "Phone clip with no options"


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    options: dict = field(default_factory=dict)
    repeats: int = 3


def videos():
    return [
        Case(clip.name, clip.path, {"fps": clip.sampling_fps, "max_pixels": STATED_PIXELS})
        for clip in clips.TUNED + clips.HELD_OUT
    ]


def others():
    return [
        Case(NO_OPTIONS, clips.PHONE_CLIP.path),
        Case("12 MP photo", clips.photo()),
        Case("5 s of sound, WAV", clips.sound(5, "wav"), repeats=15),
        Case("19 minutes of sound, MP3", clips.sound(19 * 60, "mp3")),
    ]


def shapes():
    """Requests that are each sent first to a server that has just become ready."""
    return [
        Case("2 s of sound", clips.sound(2, "wav")),
        Case("13 s of sound", clips.sound(13, "wav")),
        Case("71 s of sound", clips.sound(71, "wav")),
        Case("A small photo", clips.photo(), {"max_pixels": 700 * 500}),
        Case("A 3 s clip", clips.SMALL_CLIP.path),
        Case("The phone clip", clips.PHONE_CLIP.path, {"fps": 1, "max_pixels": 400 * 224}),
    ]
