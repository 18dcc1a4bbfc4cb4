"""What a running batch needs of the rest of the gateway."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec

from gateway.dialects.base import OTHER
from gateway.errors import ApiError, OutOfResources
from gateway.fleet.fleet import Fleet
from gateway.fleet.model import Model
from gateway.fleet.routes import Route
from gateway.media.spool import SMALL_BYTES
from gateway.pipeline.call import Call
from gateway.storage.batch_results import Response
from gateway.storage.batches import Batch, BatchStore
from gateway.storage.uploads import Quota, Store
from gateway.tasks.batches.input_file import Line
from gateway.tasks.batches.pacing import Pacer
from gateway.telemetry.record import Recorder
from gateway.tenants.access import Access, Caller
from gateway.tenants.inflight import InFlightLimit, Intake
from worker.sharing import fit_together

# Gives a call, an endpoint and a way to get the request's body, and gets the body of the reply.
Serve = Callable[[Call, str, Callable[[], Awaitable[bytes]]], Awaitable[bytes]]


class KeyRevoked(Exception):
    """The batch's owner has no key on this gateway any more."""


class Services:
    def __init__(
        self,
        store: BatchStore,
        uploads: Store,
        quota_of: Callable[[Caller], Quota],
        access: Access,
        fleet: Fleet,
        in_flight: InFlightLimit,
        serve: Serve,
        recorder: Recorder,
    ) -> None:
        self.store, self.uploads, self.quota_of = store, uploads, quota_of
        self._access, self._fleet, self._in_flight, self._serve = access, fleet, in_flight, serve
        self._recorder = recorder
        self._validating = asyncio.Lock()
        self._validating_by_owner = WeakValueDictionary[str, asyncio.Lock]()
        self._pacers = WeakValueDictionary[tuple[str, int], Pacer]()

    def knows(self, owner: str) -> bool:
        return bool(self._access.callers_of(owner))

    def resolve(self, owner: str, batch: Batch, model: str | None) -> tuple[Caller, Route]:
        """Keys with the same name have one owner, so a batch outlives the rotation of its key's secret."""
        if not (callers := self._access.callers_of(owner)):
            raise KeyRevoked
        alike = (each for each in callers if each.key and each.key.models == batch.key_models)
        caller = next(alike, callers[0])
        return caller, self._fleet.routes.resolve(model, caller)

    @contextlib.asynccontextmanager
    async def turn_to_validate(self, owner: str) -> AsyncIterator[None]:
        """One file is checked at a time, because that takes the GIL. Keys take turns."""
        async with self._validating_by_owner.setdefault(owner, asyncio.Lock()), self._validating:
            yield

    def pacer(self, owner: str, model: Model) -> Pacer:
        return self._pacers.setdefault((owner, id(model.pool)), Pacer(model.pool))

    def busy_rival(self, model: Model) -> str | None:
        """A model that cannot be on a GPU beside this one, and that live requests have used lately."""
        if not (lineup := self._fleet.lineup):
            return None
        devices = {
            device for spec in lineup.specs if spec.served_name == model.name for device in spec.devices
        }
        sharing = [spec for spec in lineup.specs if devices.intersection(spec.devices)]
        if fit_together(sharing):
            return None
        others = (self._fleet.models[spec.served_name] for spec in sharing if spec.served_name != model.name)
        return next(
            (each.name for each in others if each.pool.had_live_request(lineup.config.swap_turn_s)), None
        )

    async def send(self, owner: str, batch: Batch, request_id: str, path: Path, line: Line) -> Response:
        """One try at a line. It does not count against the key's rate or concurrency, as at OpenAI."""
        caller, _ = self.resolve(owner, batch, batch.model)
        call = Call(request_id, caller, Intake(self._in_flight, caller))

        async def read_body() -> bytes:
            call.intake.take(line.size)
            try:
                if line.size <= SMALL_BYTES:
                    return line.read_body(path)
                return await asyncio.to_thread(line.read_body, path)
            except OSError:
                raise OutOfResources from None

        with call.running(partial(self._recorder.write_line, call, "batch")):
            body = await self._serve(call, batch.endpoint, read_body)
        return Response(200, request_id, msgspec.Raw(body), list(map(": ".join, call.warnings)))

    @staticmethod
    def error_response(request_id: str, error: ApiError) -> Response:
        return Response(error.status, request_id, msgspec.Raw(msgspec.json.encode(OTHER.error_body(error))))
