"""The routes that describe the server: models, health and status."""

import contextlib
import time
from importlib.metadata import version
from typing import Any, Literal

import msgspec
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from msgspec.structs import replace
from pydantic import BaseModel

from gateway.engines.node import MODELS_FIELD
from gateway.errors import ApiError
from gateway.fleet.fleet import Fleet
from gateway.fleet.model import Kind
from gateway.fleet.routes import Route
from gateway.routing.backend import Backend
from gateway.routing.local import LocalBackend


class ModelObject(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "avgate"
    parent: str | None  # the model that an alias stands for
    max_model_len: int | None
    voices: list[str]  # empty unless the model is a voice


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelObject]


class Health(BaseModel):
    status: str


class WorkerStatus(BaseModel):
    name: str
    state: str
    phase: str = ""
    engine: str | None
    pid: int | None = None
    in_flight: int
    restarts: int = 0
    last_error: str | None


class ModelStatus(BaseModel):
    name: str
    kind: Kind | None  # null until its checkpoint has been read
    aliases: list[str]
    queued: int
    workers: list[WorkerStatus]


class Status(BaseModel):
    version: str
    ready: bool
    models: list[ModelStatus]


def context_tokens(route: Route) -> int | None:
    """The shortest context among the model's replicas. None until one has started."""
    return min((each.engine.context for each in route.model.pool.backends if each.engine), default=None)


def worker_status(backend: Backend) -> WorkerStatus:
    if not isinstance(backend, LocalBackend):
        state, engine = "ready" if backend.available else "down", backend.engine and backend.engine.version
        return WorkerStatus(
            name=backend.name,
            state=state,
            engine=engine,
            in_flight=backend.in_flight,
            last_error=backend.problem,
        )
    worker = backend.worker
    return WorkerStatus(
        name=backend.name,
        state=worker.state,
        phase=worker.phase,
        engine=worker.spec.engine.version,
        pid=worker.pid,
        in_flight=backend.in_flight,
        restarts=worker.restarts,
        last_error=worker.error and str(worker.error),
    )


async def _node_engine(route: Route) -> dict[str, Any] | None:
    """What a gateway needs to plan for this model. None while it cannot answer."""
    model = route.model
    backend = next((each for each in model.pool.backends if each.engine), None)
    if not model.pool.can_answer():
        return None
    if not backend or not backend.engine:
        return {}  # it has never run, and starts when asked
    profile = None
    with contextlib.suppress(ApiError):
        profile = await model.profile(backend)
    engine, replicas = backend.engine, len(model.pool.backends)
    slots = engine.slots and engine.slots * replicas
    told = replace(engine, profile=profile, slots=slots, replicas=replicas, media_dir=None, has_plugin=False)
    return dict(msgspec.to_builtins(told))


def router(fleet: Fleet, *, is_node: bool) -> APIRouter:
    router, started = APIRouter(), int(time.time())

    def describe(route: Route) -> ModelObject:
        model = route.model
        parent = None if route.name == model.name else model.name
        voices = [voice.name for voice in model.config.voices]
        return ModelObject(
            id=route.name, created=started, parent=parent, max_model_len=context_tokens(route), voices=voices
        )

    @router.get("/v1/models", tags=["Models"], response_model=ModelList)
    async def list_models(request: Request) -> Any:
        routes = fleet.routes.visible(request.scope["caller"])
        if not is_node:
            return ModelList(data=[describe(route) for route in routes])
        models = [
            describe(route).model_dump()
            | {"root": route.model.config.model, MODELS_FIELD: await _node_engine(route)}
            for route in routes
        ]
        return JSONResponse({"data": models})

    @router.get("/v1/models/{model:path}", tags=["Models"])
    async def retrieve_model(request: Request, model: str) -> ModelObject:
        return describe(fleet.routes.find(model, request.scope["caller"]))

    @router.get("/health", tags=["Operation"])
    async def health() -> Health:
        """The process lives."""
        return Health(status="ok")

    @router.get("/ready", tags=["Operation"])
    async def ready() -> Health:
        """503 until the always-on models have first started, then 200 while any model can answer."""
        if not fleet.is_ready():
            raise ApiError(
                503, "No model can answer yet. See `avgate status`.", code="not_ready", retry_after_s=5
            )
        return Health(status="ready")

    @router.get("/status", tags=["Operation"])
    async def status(request: Request) -> Status:
        """Each worker's state, restarts and last error."""
        models = dict.fromkeys(route.model for route in fleet.routes.visible(request.scope["caller"]))
        return Status(
            version=version("avgate"),
            ready=fleet.is_ready(),
            models=[
                ModelStatus(
                    name=model.name,
                    kind=model.kind(),
                    aliases=[alias.name for alias in model.config.aliases],
                    queued=len(model.pool.waiters),
                    workers=[worker_status(backend) for backend in model.pool.backends],
                )
                for model in models
            ],
        )

    return router
