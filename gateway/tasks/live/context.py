"""What the parts of one session share."""

import asyncio
import contextlib
import itertools
from collections.abc import Coroutine
from typing import Any, TypeVar

from gateway.errors import ApiError, explain
from gateway.fleet.routes import Route, Routes
from gateway.pipeline.call import Call
from gateway.pipeline.run import Pipeline
from gateway.tasks.live.outbox import Outbox
from gateway.telemetry.record import Recorder
from gateway.tenants.inflight import InFlightLimit, Intake

T = TypeVar("T")


class Context:
    def __init__(
        self, routes: Routes, pipeline: Pipeline, recorder: Recorder, in_flight: InFlightLimit, call: Call
    ) -> None:
        """`call` is the one that opened the session."""
        self.routes, self.pipeline, self.caller = routes, pipeline, call.caller
        self.outbox = Outbox()
        self._recorder, self._in_flight, self._call = recorder, in_flight, call
        self._numbers = itertools.count(1)
        self._tasks: set[asyncio.Task[Any]] = set()

    def route(self, model: str) -> Route:
        """It is looked up for each use, because a reload may change the models and what a key may use."""
        return self.routes.resolve(model, self.caller)

    def new_call(self) -> Call:
        """Its id begins with the session's, so that the log shows which calls belong together."""
        intake = Intake(self._in_flight, self.caller)
        call = Call(f"{self._call.id}.{next(self._numbers)}", self.caller, intake)
        call.forwarded = self._call.forwarded | call.forwarded
        call.held.callback(intake.release)
        return call

    def recorded(self, call: Call, endpoint: str) -> contextlib.AbstractContextManager[None]:
        """Closes the call, and gives it a log line, metrics and a trace. It raises only `ApiError`."""
        span = self._recorder.begin(call, endpoint)
        return call.running(lambda status, code: self._recorder.end(call, endpoint, status, code, span))

    def explain(self, error: Exception) -> ApiError:
        return explain(error, self._call.id)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends with the session at the latest. Nobody has to wait for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.explain(error)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
