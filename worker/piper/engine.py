"""Piper's environment."""

import logging
from pathlib import Path

from worker import environment
from worker.environment import Engine
from worker.errors import WorkerError

log = logging.getLogger("avgate")

NAME = "piper-1.8.0"
REQUIREMENTS = ("piper-tts==1.8.0", "aiohttp")
PINS = Path(__file__).with_name("pins.txt")


class PiperEngine(Engine):
    on_cpu = True
    origin = "the built-in voice"

    async def _build(self) -> None:
        log.info("Installing Piper (piper-tts, which is under the GPL-3) into %s", self.root)
        await environment.create(self, PINS, REQUIREMENTS, needed_disk="1 GB")


def find(name: str | None, data_dir: Path) -> Engine:
    """Without a `name`, the one that avgate installs. Otherwise it is the path of an environment."""
    if name in (None, "piper", NAME):
        return PiperEngine(data_dir / "engines" / NAME, NAME, managed=True)
    root = Path(str(name))
    version = environment.package_version(root, "piper-tts")
    if version is None or not environment.package_version(root, "aiohttp"):
        raise WorkerError(
            f"The engine {name!r} is not an environment with piper-tts and aiohttp",
            "Leave `engine` out, and avgate installs Piper.",
            permanent=True,
        )
    return PiperEngine(root, f"piper-{version}", managed=False)
