"""The Python environments that workers run in, apart from avgate's own."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import psutil
from filelock import AsyncFileLock, FileLock, Timeout
from uv import find_uv_bin

from worker import process
from worker.errors import WorkerError

_COMPLETE = "avgate-complete"  # written last, so that an interrupted install is redone


@dataclass(frozen=True)
class Engine:
    """Each kind of engine is a subclass, which knows how to build its environment."""

    root: Path
    version: str  # such as "0.32.0" for vLLM, where "+cpu" marks a CPU build, or "piper-1.8.0"
    managed: bool  # avgate installs it, rather than the user

    @property
    def on_cpu(self) -> bool:
        return self.version.endswith("+cpu")

    @property
    def origin(self) -> str:
        """A few words for `avgate engine list`."""
        raise NotImplementedError

    @property
    def installed(self) -> bool:
        return not self.managed or (self.root / _COMPLETE).exists()

    @property
    def python(self) -> str:
        return str(self.root / "bin" / "python")

    @property
    def lock_path(self) -> Path:
        return self.root.with_name(f"{self.root.name}.lock")

    async def install(self) -> None:
        """Does nothing if it is there. A second installer waits for the first."""
        if self.installed:
            return
        self.root.parent.mkdir(parents=True, exist_ok=True)
        async with AsyncFileLock(self.lock_path):
            if not self.installed:
                await self._build()
                (self.root / _COMPLETE).touch()

    async def _build(self) -> None:
        raise NotImplementedError


def package_version(root: Path, name: str) -> str | None:
    sites = [str(site) for site in root.glob("lib/python*/site-packages")]
    return next((found.version for found in distributions(name=name, path=sites)), None)


async def create(
    engine: Engine, pins: Path, requirements: Sequence[str], *, override: str | None = None, needed_disk: str
) -> None:
    """`override` is a requirement that replaces what the packages themselves ask for."""

    async def uv(*args: str) -> None:
        status, _ = await process.run([find_uv_bin(), "--no-config", *args], capture=False)
        if status:
            raise WorkerError(
                f"uv failed with status {status} while installing the engine",
                f"Its message is above. Check the network and that {needed_disk} of disk is free, "
                "then try again.",
            )

    await uv("venv", "--quiet", "--clear", "--force", "--python", sys.executable, str(engine.root))
    # uv splits these options' values at spaces, so the files are named from inside the environment.
    shutil.copyfile(pins, engine.root / "pins.txt")
    (engine.root / "override.txt").write_text(override or "")
    await uv(
        *("pip", "install", "--directory", str(engine.root), "--python", engine.python),
        *("--constraints", "pins.txt", *(("--overrides", "override.txt") if override else ())),
        *requirements,
    )


def remove(engine: Engine) -> None:
    if not engine.managed or not engine.root.exists():
        raise WorkerError(f"avgate has not installed {engine.root}", "See `avgate engine list`.")
    for running in psutil.process_iter(["cmdline"]):
        if any(word.startswith(f"{engine.root}/bin/") for word in running.info["cmdline"] or ()):
            raise WorkerError(f"Engine {engine.version} is in use by process {running.pid}", "Stop it first.")
    try:
        with FileLock(engine.lock_path, timeout=0):
            (engine.root / _COMPLETE).unlink(missing_ok=True)
            shutil.rmtree(engine.root)
    except Timeout:
        raise WorkerError(f"Engine {engine.version} is being installed", "Let that finish first.") from None
