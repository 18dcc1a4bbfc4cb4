"""A worker that is a voice: where its files come from, and the command that starts it."""

import re
from dataclasses import dataclass
from pathlib import Path

from worker import checkpoint
from worker.cgroups import usable_cores
from worker.checkpoint import Checkpoint
from worker.errors import WorkerError
from worker.spec import WorkerSpec
from worker.vllm.flags import Flags

_SERVER = Path(__file__).parent / "in_engine" / "server.py"
_HUB_NAME = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")  # such as en_US-ljspeech-medium
_MAX_THREADS = 4  # for one phrase


def slots() -> int:
    """How many phrases it says at once. Others wait in the gateway's queue, which keys share fairly."""
    return max(2, usable_cores() // 2)


def _hub_path(voice: str) -> str:
    """Piper's repository has a folder for each language, locale, speaker and quality."""
    if not (parts := _HUB_NAME.fullmatch(voice)):
        return f"{voice}.onnx"
    locale, language, speaker, quality = parts.groups()
    return f"{language}/{locale}/{speaker}/{quality}/{voice}.onnx"


def _find(folder: Path, voice: str) -> Path:
    for path in (folder / f"{voice}.onnx", folder / _hub_path(voice)):
        if path.exists() and Path(f"{path}.json").exists():
            return path
    raise WorkerError(
        f"{folder} lacks {voice}.onnx or {voice}.onnx.json",
        "Correct the voice's name in `voices`, or the folder in `model`.",
        permanent=True,
    )


@dataclass(frozen=True)
class VoiceSpec(WorkerSpec):
    voices: tuple[str, ...] = ()

    program = "Piper"
    # It is installed at its first use, when nobody may be there to see the network fail.
    forget_failure_s = 60

    @property
    def devices(self) -> tuple[int, ...]:
        return ()  # it is small, so it waits for no other worker and displaces none

    @property
    def flags(self) -> Flags:
        return {}

    def flags_for(self, folder: Path) -> Flags:
        return {}

    @property
    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": "", "OPENBLAS_NUM_THREADS": "1"} | dict(self.env)

    async def fetch(self, *, weights: bool) -> Checkpoint:
        folder = Path(self.model)
        if not folder.is_absolute():
            suffixes = (".json", "") if weights else (".json",)
            files = [_hub_path(voice) + suffix for voice in self.voices for suffix in suffixes]
            folder = (await checkpoint.download(self.model, None, weights=weights, files=files)).folder
            if not weights:
                return Checkpoint(folder)
        return Checkpoint(folder, sum(_find(folder, voice).stat().st_size for voice in self.voices))

    def command(self, folder: str, socket: Path) -> list[str]:
        return [
            *self.command_without_voices(socket),
            *(str(_find(Path(folder), each)) for each in self.voices),
        ]

    def command_without_voices(self, socket: Path) -> list[str]:
        sizes = ["--threads", str(min(_MAX_THREADS, usable_cores())), "--slots", str(slots())]
        return [self.engine.python, "-I", "-u", str(_SERVER), "--uds", str(socket), *sizes]
