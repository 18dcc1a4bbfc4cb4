"""/v1/batches: create, retrieve, list and cancel. `tasks/batches/` runs them."""

import time
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gateway.dialects import body as bodies
from gateway.errors import ApiError, invalid, quote, reporting_full_disk, too_large
from gateway.http.exchange import Exchange
from gateway.http.paging import Page
from gateway.storage.batches import Batch, BatchStore, Status
from gateway.storage.disk import new_id
from gateway.storage.uploads import Quota, Store, not_found
from gateway.tasks.batches import input_file
from gateway.tenants.access import Caller
from gateway.tenants.threads import in_thread

_MAX_BODY_BYTES = 128 << 10
_WINDOW_S = 24 * 3600

_MetadataName = Annotated[str, Field(max_length=64)]
_MetadataValue = Annotated[str, Field(max_length=512)]


class OutputExpiry(BaseModel):
    anchor: Literal["created_at"]
    seconds: int = Field(ge=3600, le=30 * 86400)


class BatchRequest(BaseModel):
    """`http/spec/batches.yaml` describes it, because FastAPI would read a body of any size."""

    model_config = ConfigDict(strict=True)

    input_file_id: str
    endpoint: Literal["/v1/chat/completions", "/v1/responses", "/v1/completions", "/v1/embeddings"]
    completion_window: Literal["24h"]
    metadata: Annotated[dict[_MetadataName, _MetadataValue], Field(max_length=16)] | None = None
    output_expires_after: OutputExpiry | None = None


class BatchError(BaseModel):
    code: str
    message: str
    param: str | None
    line: int | None


class BatchErrors(BaseModel):
    object: Literal["list"] = "list"
    data: list[BatchError]


class BatchRequestCounts(BaseModel):
    total: int
    completed: int
    failed: int


class BatchUsage(BaseModel):
    input_tokens: int
    input_tokens_details: dict[Literal["cached_tokens"], int]
    output_tokens: int
    output_tokens_details: dict[Literal["reasoning_tokens"], int]
    total_tokens: int


class BatchObject(BaseModel):
    id: str
    object: Literal["batch"] = "batch"
    endpoint: str
    model: str | None
    input_file_id: str
    completion_window: Literal["24h"] = "24h"
    metadata: dict[str, str] | None
    status: Status
    paused_reason: str | None = Field(
        description="Why no line can be answered now. OpenAI has no such field."
    )
    errors: BatchErrors | None = Field(description="Why the input file was refused.")
    request_counts: BatchRequestCounts
    usage: BatchUsage
    output_file_id: str | None
    error_file_id: str | None
    created_at: int
    expires_at: int
    in_progress_at: int | None
    finalizing_at: int | None
    completed_at: int | None
    failed_at: int | None
    expired_at: int | None
    cancelling_at: int | None
    cancelled_at: int | None


class BatchList(Page[BatchObject]):
    pass


def _public(batch: Batch) -> BatchObject:
    progress, errors = batch.progress, [BatchError(**msgspec.structs.asdict(each)) for each in batch.errors]
    derived = {
        "errors": BatchErrors(data=errors) if errors else None,
        "request_counts": BatchRequestCounts(
            total=batch.total, completed=progress.completed, failed=progress.failed
        ),
        "usage": BatchUsage(
            input_tokens=progress.input_tokens,
            input_tokens_details={"cached_tokens": progress.cached_tokens},
            output_tokens=progress.output_tokens,
            output_tokens_details={"reasoning_tokens": progress.reasoning_tokens},
            total_tokens=progress.input_tokens + progress.output_tokens,
        ),
    }
    return BatchObject.model_validate(msgspec.structs.asdict(batch) | derived)


async def _read_request(exchange: Exchange) -> BatchRequest:
    body, strings = bodies.parse(await exchange.body(_MAX_BODY_BYTES))
    try:
        return BatchRequest.model_validate(strings.restore(body))
    except ValidationError as errors:
        error = errors.errors()[0]
        raise invalid(f"{error['msg']}.", str(error["loc"][0])) from None


def _cancelling(batch: Batch) -> Batch:
    if batch.status in ("cancelling", "cancelled"):
        return batch
    if batch.status not in ("validating", "in_progress"):
        message = f"The batch cannot be cancelled, because its status is {batch.status}."
        raise ApiError(409, message, code="batch_not_cancellable")
    return batch.with_status("cancelling")


class Batches:
    def __init__(
        self,
        store: BatchStore,
        uploads: Store,
        quota_of: Callable[[Caller], Quota],
        on_create: Callable[[], None],
    ) -> None:
        self._store, self._uploads, self._quota_of, self._on_create = store, uploads, quota_of, on_create

    def _create(self, caller: Caller, asked: BatchRequest) -> Batch:
        """Blocks."""
        upload, path = self._uploads.find(caller.owner, asked.input_file_id)
        if upload.purpose != "batch":
            message = f"The file has the purpose {quote(upload.purpose)}. Upload it with the purpose 'batch'."
            raise invalid(message, "input_file_id")
        if upload.bytes > input_file.MAX_BYTES:
            message = (
                f"A batch's input is limited to {input_file.MAX_BYTES >> 20} MiB. "
                "Split it, or upload its media to /v1/files and send the ids."
            )
            raise too_large(message).at("input_file_id")
        quota = self._quota_of(caller)
        if self._store.room_bytes(caller.owner, quota) <= 0:
            raise quota.exceeded(0)
        now = int(time.time())
        batch = Batch(
            id=new_id("batch_"),
            endpoint=asked.endpoint,
            input_file_id=upload.id,
            created_at=now,
            expires_at=now + _WINDOW_S,
            metadata=asked.metadata,
            output_lifetime_s=asked.output_expires_after.seconds if asked.output_expires_after else None,
            key_models=caller.key.models if caller.key else None,
        )
        try:
            self._store.add(caller.owner, batch, path)
        except FileNotFoundError:  # it has just been deleted
            raise not_found(upload.id) from None
        return batch

    def router(self) -> APIRouter:
        router, store = APIRouter(prefix="/v1/batches", tags=["Batches"]), self._store
        request_body: dict[str, Any] = {
            "required": True,
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/BatchRequest"}}},
        }
        too_late = {
            "description": "The batch has ended, or is about to.",
            "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
        }

        @router.post("", openapi_extra={"requestBody": request_body})
        async def create_batch(request: Request) -> BatchObject:
            """Starts to answer the requests in an uploaded JSONL file, while the model is otherwise idle."""
            caller: Caller = request.scope["caller"]
            caller.enter()
            try:
                asked = await _read_request(request.scope["exchange"])
                with reporting_full_disk():
                    batch = await in_thread(caller.owner, self._create, caller, asked)
            finally:
                caller.leave()
            self._on_create()
            return _public(batch)

        @router.get("")
        def list_batches(
            request: Request, after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20
        ) -> BatchList:
            """The newest come first. A batch is listed until 30 days after it has ended."""
            return BatchList.of(map(_public, store.newest_first(request.scope["caller"].owner, after)), limit)

        @router.get("/{batch_id}")
        def retrieve_batch(request: Request, batch_id: str) -> BatchObject:
            return _public(store.find(request.scope["caller"].owner, batch_id))

        @router.post("/{batch_id}/cancel", responses={409: too_late})
        def cancel_batch(request: Request, batch_id: str) -> BatchObject:
            """The answers so far go to the output file, and the other requests to the error file."""
            with reporting_full_disk():
                return _public(store.update(request.scope["caller"].owner, batch_id, _cancelling))

        return router
