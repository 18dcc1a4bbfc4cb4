"""Gemini's view of the uploaded files, which are the same as those of /v1/files."""

import itertools
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from gateway.dialects.gemini.contents import upload_id
from gateway.http.exchange import Exchange
from gateway.http.files import Files
from gateway.storage.uploads import Record, Store
from gateway.telemetry.record import utc_timestamp

_DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE = 10, 100  # as Gemini's


class GeminiFile(BaseModel):
    name: str
    displayName: str
    mimeType: str
    sizeBytes: str
    createTime: str
    updateTime: str
    expirationTime: str | None = None
    uri: str
    state: Literal["ACTIVE"] = "ACTIVE"
    source: Literal["UPLOADED"] = "UPLOADED"


class GeminiFileList(BaseModel):
    files: list[GeminiFile]
    nextPageToken: str | None = None


def origin(exchange: Exchange) -> str:
    """The scheme and host by which this client reached the gateway, perhaps through a proxy."""
    is_secure = exchange.headers.get(b"x-forwarded-proto", b"").startswith(b"https")
    return f"{'https' if is_secure else 'http'}://{exchange.headers.get(b'host', b'').decode('latin-1')}"


def describe(record: Record, exchange: Exchange) -> GeminiFile:
    name = f"files/{record.id.removeprefix('file-')}"  # google-genai ends a name at its first hyphen
    return GeminiFile(
        name=name,
        displayName=record.filename,
        mimeType=record.content_type,
        sizeBytes=str(record.bytes),
        createTime=utc_timestamp(record.created_at),
        updateTime=utc_timestamp(record.created_at),
        expirationTime=utc_timestamp(record.expires_at) if record.expires_at else None,
        uri=f"{origin(exchange)}/v1beta/{name}",
    )


def router(store: Store, files: Files) -> APIRouter:
    router = APIRouter(prefix="/v1beta/files", tags=["Gemini"])

    @router.get("", response_model_exclude_none=True)
    def list_gemini_files(
        request: Request,
        page_size: Annotated[int, Query(alias="pageSize", ge=0)] = 0,
        page_token: Annotated[str, Query(alias="pageToken")] = "",
    ) -> GeminiFileList:
        limit = min(page_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)
        records = store.records(request.scope["caller"].owner, newest_first=True, after=page_token or None)
        found = list(itertools.islice(records, limit + 1))
        return GeminiFileList(
            files=[describe(record, request.scope["exchange"]) for record in found[:limit]],
            nextPageToken=found[limit - 1].id if len(found) > limit else None,
        )

    @router.get("/{name}", response_model_exclude_none=True)
    def get_gemini_file(request: Request, name: str) -> GeminiFile:
        record, _ = store.find(request.scope["caller"].owner, upload_id(name))
        return describe(record, request.scope["exchange"])

    @router.delete("/{name}")
    async def delete_gemini_file(request: Request, name: str) -> dict[str, str]:
        await files.delete(request.scope["caller"].owner, upload_id(name))
        return {}

    return router
