"""WAV as the models take it: 16-bit mono at 16 kHz. Voice clients send just that, and it needs no decoder."""

import contextlib
import os
import struct
import wave
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gateway.families.profiles import SAMPLE_RATE

Samples = NDArray[np.float32]

_FORMAT = (1, 2, SAMPLE_RATE)
_FULL_SCALE = 32768


def length(path: str) -> int:
    """In samples. 0 unless the file is in this format, and its header tells the truth."""
    with contextlib.suppress(wave.Error, EOFError, RuntimeError), wave.open(path, "rb") as source:
        source.setpos(source.getnframes() - 1)
        if source.getparams()[:3] == _FORMAT and len(source.readframes(1)) == 2:
            return source.getnframes()
    return 0


def read(path: str, start: int, count: int, block: int) -> Iterator[tuple[int, Samples]]:
    """Blocks, each with its first sample's distance from `start`."""
    with wave.open(path, "rb") as source:
        source.setpos(min(start, source.getnframes()))
        for at in range(0, count, block):
            data = source.readframes(block)
            yield at, np.frombuffer(data, "<i2", len(data) // 2) / np.float32(_FULL_SCALE)


def write(path: Path, samples: Samples, at: int, length: int) -> None:
    """Writes from the sample `at` of a file of `length` samples. Several processes may each write a part."""
    fields = struct.pack("<IHHIIHH", 16, 1, 1, SAMPLE_RATE, 2 * SAMPLE_RATE, 2, 16)
    rest = b"WAVEfmt " + fields + b"data" + struct.pack("<I", 2 * length)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(b"RIFF" + struct.pack("<I", len(rest) + 2 * length) + rest)
        file.seek(2 * at, os.SEEK_CUR)
        file.write(np.rint(samples * (_FULL_SCALE - 1)).astype("<i2").tobytes())
