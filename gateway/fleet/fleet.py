"""The served models and their workers, kept equal to the config."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gateway.config import schema
from gateway.config.data_dir import log_stem
from gateway.families.profiles import Profile
from gateway.fleet.model import Model
from gateway.fleet.routes import Routes
from gateway.routing.backend import Backend
from gateway.routing.local import LocalBackend
from gateway.routing.pool import Pool
from worker.sharing import Sharing
from worker.spec import WorkerSpec
from worker.states import State
from worker.worker import Worker

_LOCAL_WAIT_S = 600  # a large model takes minutes to start
_REMOTE_WAIT_S = 10
# While these settings stay the same, what was learnt of a model still holds.
_IDENTITY = ("model", "family", "voices", "args", "urls", "api_key", "stall_timeout_s")


@dataclass(frozen=True)
class Lineup:
    """A config's models, and the workers that run them on this machine."""

    config: schema.Config
    specs: Sequence[WorkerSpec]


class Fleet:
    def __init__(self) -> None:
        self.lineup: Lineup | None = None
        self.models: dict[str, Model] = {}
        self.routes = Routes()
        self.workers: dict[str, LocalBackend] = {}
        self._sharing = Sharing()
        self._sockets = _socket_folder()
        self._settled = False
        self._retiring: set[asyncio.Task[None]] = set()  # remote servers' last requests
        self._stopping: set[asyncio.Task[None]] = set()  # workers that drain and stop
        self._starting: set[asyncio.Task[None]] = set()  # their successors, which wait for that

    def is_ready(self) -> bool:
        """False until the always-on models have first started or failed; then whether any can answer."""
        models = self._main_models()
        self._settled = self._settled or (
            all(
                each.worker.has_served or each.is_parked() or each.has_failed()
                for each in self.workers.values()
                if each.worker.spec.served_name in models
            )
            and all(model.discovery.checked for model in models.values() if model.discovery)
        )
        return self._settled and any(model.pool.can_answer() for model in models.values())

    def _main_models(self) -> dict[str, Model]:
        """Voices decide nothing about the gateway's health, unless it serves nothing else."""
        return {name: model for name, model in self.models.items() if not model.config.voices} or self.models

    def is_changing(self) -> bool:
        workers = (each.worker for each in self.workers.values() if each.worker.spec.devices)
        return any(worker.state in (State.STARTING, State.WAKING) for worker in workers)

    def is_draining(self) -> bool:
        return bool(self._stopping)

    def workers_of(self, name: str) -> list[Worker]:
        return [each.worker for each in self.workers.values() if each.worker.spec.served_name == name]

    def start_failure(self, name: str) -> str | None:
        """Why a model has never served and will not; None if it has, or still may."""
        workers = self.workers_of(name)
        if workers and all(worker.state is State.FAILED and not worker.has_served for worker in workers):
            return f"{workers[0].spec.name} failed to start: {workers[0].error}"
        return None

    def fatal_errors(self) -> list[str]:
        """Set when every model has failed to start, apart from those that only are another's `ears`."""
        ears = {model.config.ears for name, model in self.models.items() if model.config.ears != name}
        failures = [self.start_failure(name) for name in self._main_models() if name not in ears]
        return list(filter(None, failures)) if all(failures) else []

    def apply(self, lineup: Lineup, started: Sequence[LocalBackend] = (), *, on_trial: bool = False) -> None:
        """What is unchanged keeps running. Replaced workers drain, and then the new ones start.

        `started` are workers of this lineup that already run.
        """
        self.lineup, config = lineup, lineup.config
        old_models, self.models = self.models, {}
        for name, settings in config.models.items():
            self.models[name] = self._updated(old_models.pop(name, None), name, settings)
        self.routes.update(self.models)

        for model in old_models.values():
            model.pool.close()
            self._retire(model, config.drain_s)

        leaving = [backend for backend in self.workers.values() if backend.worker.spec not in lineup.specs]
        was_awake = {each.worker.spec.served_name for each in leaving if each.worker.state is State.READY}
        kept = {each.name: each for each in (*self.workers.values(), *started) if each not in leaving}
        for backend in leaving:
            _run_in(self._stopping, stop_worker(backend))
        self.workers = {}
        for spec in lineup.specs:
            backend = kept.get(spec.name) or self.new_worker(spec, config, self.models[spec.served_name].pool)
            self.workers[spec.name], worker = backend, backend.worker
            worker.spec, worker.turn_s, worker.drain_s = spec, config.swap_turn_s, config.drain_s
            if spec.name in kept:
                worker.on_trial = worker.on_trial and on_trial
                worker.retry()
                continue
            worker.on_trial = on_trial
            if self._stopping:
                _run_in(self._starting, self._start_later(backend, wanted=spec.served_name in was_awake))
            else:
                worker.start()
        for name, model in self.models.items():
            if not model.discovery:
                own = [each for each in self.workers.values() if each.worker.spec.served_name == name]
                model.pool.set_backends(own)

    async def _start_later(self, backend: LocalBackend, *, wanted: bool) -> None:
        while self._stopping:
            await asyncio.wait(self._stopping)
        if backend in self.workers.values():  # another reload may have replaced it meanwhile
            backend.worker.start(wanted=wanted)

    def _updated(self, old: Model | None, name: str, settings: schema.Model) -> Model:
        if old and all(getattr(old.config, key) == getattr(settings, key) for key in _IDENTITY):
            model = old
            model.config = settings
        else:
            if old:
                self._retire(old, _LOCAL_WAIT_S)
            model = Model(name, settings, old.pool if old else Pool(name))
        model.pool.max_concurrent, model.pool.max_queue = settings.max_concurrent, settings.max_queue
        model.pool.wait_s = settings.wait_s or (_REMOTE_WAIT_S if settings.urls else _LOCAL_WAIT_S)
        return model

    def _retire(self, model: Model, drain_s: float) -> None:
        if discovery := model.discovery:
            discovery.stop()
            _run_in(self._retiring, discovery.close(drain_s))

    def new_worker(self, spec: WorkerSpec, config: schema.Config, pool: Pool) -> LocalBackend:
        socket = self._sockets / f"{time.monotonic_ns():x}.sock"
        log_path = config.data_dir / "logs" / f"{log_stem(spec.name)}.log"
        own_model = Model(spec.served_name, config.models[spec.served_name], pool)
        make_worker = partial(
            Worker, spec, self._sharing, socket, log_path, config.swap_turn_s, config.drain_s
        )

        async def profile_of(backend: Backend) -> Profile:
            """A reload may replace the model and keep its worker, or start the worker before its model."""
            model = self.models[spec.served_name] if backend in self.workers.values() else own_model
            return await model.profile(backend)

        return LocalBackend(spec, socket, pool, profile_of, make_worker)

    async def close(self) -> None:
        for task in (*self._retiring, *self._starting):
            task.cancel()
        await asyncio.gather(
            *self._stopping,
            *map(stop_worker, self.workers.values()),
            *(model.close() for model in self.models.values()),
        )
        shutil.rmtree(self._sockets, ignore_errors=True)


def _socket_folder() -> Path:
    """It is not under data_dir, because a socket's path may have only 107 bytes."""
    try:
        return Path(tempfile.mkdtemp(prefix="avgate-", dir="/tmp"))
    except OSError:  # the disk is full
        return Path(tempfile.mkdtemp(prefix="avgate-", dir="/dev/shm"))


def _run_in(tasks: "set[asyncio.Task[None]]", work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


async def stop_worker(backend: LocalBackend) -> None:
    await backend.worker.close()
    await backend.close()
