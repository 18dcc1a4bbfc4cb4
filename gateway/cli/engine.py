"""`avgate engine`."""

import asyncio
from pathlib import Path

from gateway.cli import logs
from gateway.config.load import ConfigError, load
from gateway.config.schema import default_data_dir
from worker import environment, gpu
from worker.errors import WorkerError
from worker.piper import engine as piper
from worker.vllm import engines, versions

ERRORS = (WorkerError, ConfigError, OSError)


def _installable(config: Path | None) -> list[environment.Engine]:
    data_dir = load(config).data_dir if config else default_data_dir()
    return [*(engines.find(version, data_dir) for version in versions.BUILDS), piper.find(None, data_dir)]


def _find(name: str, config: Path | None) -> environment.Engine:
    """An engine that is called NAME-RELEASE can also be found by NAME."""
    known = _installable(config)
    for engine in known:
        if name in (engine.version, engine.version.partition("-")[0]):
            return engine
    choices = ", ".join(engine.version for engine in known)
    raise WorkerError(f"avgate cannot install an engine called {name!r}", f"Choose from {choices}.")


def install(version: str, config: Path | None) -> None:
    logs.configure()
    engine = _find(version or versions.DEFAULT, config)
    asyncio.run(engine.install())
    print(f"Engine {engine.version} is installed in {engine.root}")
    if not (engine.on_cpu or gpu.detect()):
        print("There is no GPU here, so its CUDA kernels were not tried. `avgate doctor` tries them.")


def show(config: Path | None) -> None:
    for engine in _installable(config):
        absence = "incomplete" if engine.root.exists() else "not installed"
        print(f"{engine.version:12}{engine.origin:21}{engine.root if engine.installed else absence}")


def remove(version: str, config: Path | None) -> None:
    environment.remove(_find(version, config))
    print(f"Engine {version} is removed")
