"""Files and models in the fields of Anthropic's API, which has them at the same paths as OpenAI's."""

from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from gateway.dialects.messages import MESSAGES
from gateway.fleet.routes import Route, Routes
from gateway.http.exchange import Exchange
from gateway.http.files import Files
from gateway.http.info import context_tokens
from gateway.http.paging import Page
from gateway.storage.uploads import Record, Store
from gateway.telemetry.record import utc_timestamp

_CURSOR_PREFIX = "page_"


class _ForAnthropicClients(APIRoute):
    """Any other client passes this by, and reaches OpenAI's route."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(scope) if scope["exchange"].dialect is MESSAGES else (Match.NONE, {})


def _file(record: Record) -> dict[str, Any]:
    return {
        "id": record.id,
        "type": "file",
        "filename": record.filename,
        "mime_type": record.content_type,
        "size_bytes": record.bytes,
        "created_at": utc_timestamp(record.created_at),
        "expires_at": record.expires_at and utc_timestamp(record.expires_at),
        "downloadable": True,
    }


def _model(route: Route) -> dict[str, Any]:
    context = context_tokens(route)
    return {
        "id": route.name,
        "type": "model",
        "display_name": route.name,
        "created_at": utc_timestamp(0),  # which stands for a release date that is not known
        "lifecycle": "active",
        "max_input_tokens": context,
        "max_tokens": context,
    }


def _page(items: Iterable[dict[str, Any]], limit: int) -> dict[str, Any]:
    return Page[dict[str, Any]].of(items, limit).model_dump(exclude={"object"})


async def upload(files: Files, exchange: Exchange) -> None:
    """Answers an upload in the fields of the API that its client speaks."""
    if exchange.dialect is MESSAGES:
        await exchange.reply(msgspec.json.encode(_file(await files.receive(exchange, keeps_type=True))))
    else:
        await files.upload(exchange)


def router(routes: Routes, files: Files, store: Store) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=_ForAnthropicClients, include_in_schema=False)

    @router.get("/models")
    async def list_models(request: Request) -> dict[str, Any]:
        """They are few, so all come on one page."""
        visible = routes.visible(request.scope["caller"])
        return _page(map(_model, visible), len(visible))

    @router.get("/models/{model:path}")
    async def retrieve_model(request: Request, model: str) -> dict[str, Any]:
        return _model(routes.resolve(model, request.scope["caller"]))

    @router.get("/files")
    def list_files(
        request: Request,
        limit: Annotated[int, Query(ge=1, le=1000)] = 20,
        page: str | None = None,
        after_id: str | None = None,
    ) -> dict[str, Any]:
        ids = {*request.query_params.getlist("ids[]"), *request.query_params.getlist("ids")}
        after, limit = page.removeprefix(_CURSOR_PREFIX) if page else after_id, len(ids) or limit
        records = store.records(request.scope["caller"].owner, newest_first=True, after=after)
        listed = _page((_file(each) for each in records if not ids or each.id in ids), limit)
        return listed | {"next_page": _CURSOR_PREFIX + listed["last_id"] if listed["has_more"] else None}

    @router.get("/files/{file_id}")
    def retrieve_file(request: Request, file_id: str) -> dict[str, Any]:
        return _file(store.find(request.scope["caller"].owner, file_id)[0])

    @router.delete("/files/{file_id}")
    async def delete_file(request: Request, file_id: str) -> dict[str, Any]:
        await files.delete(request.scope["caller"].owner, file_id)
        return {"id": file_id, "type": "file_deleted"}

    return router
