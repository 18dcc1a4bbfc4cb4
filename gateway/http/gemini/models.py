"""The names that a key may use, as Gemini's API lists them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from gateway.errors import ApiError, quote
from gateway.fleet.routes import Route, Routes
from gateway.http.info import context_tokens


class GeminiModel(BaseModel):
    name: str
    baseModelId: str  # the model that an alias stands for
    displayName: str
    inputTokenLimit: int | None = None  # the context, which the prompt and the answer share
    outputTokenLimit: int | None = None
    supportedGenerationMethods: list[str]


class GeminiModelList(BaseModel):
    models: list[GeminiModel]
    nextPageToken: str | None = None


def _describe(route: Route) -> GeminiModel:
    context = context_tokens(route)
    return GeminiModel(
        name=f"models/{route.name}",
        baseModelId=route.model.name,
        displayName=route.name,
        inputTokenLimit=context,
        outputTokenLimit=context,
        supportedGenerationMethods=["generateContent", "countTokens"],
    )


def router(routes: Routes) -> APIRouter:
    router = APIRouter(prefix="/v1beta/models", tags=["Gemini"])

    @router.get("", response_model_exclude_none=True)
    async def list_gemini_models(
        request: Request,
        page_size: Annotated[int, Query(alias="pageSize", ge=0)] = 0,
        page_token: Annotated[str, Query(alias="pageToken", pattern=r"^[0-9]{0,9}$")] = "",
    ) -> GeminiModelList:
        allowed = routes.visible(request.scope["caller"])
        visible = [route for route in allowed if route.model.kind() in ("chat", None)]
        start = int(page_token or 0)
        end = start + (page_size or len(visible))
        return GeminiModelList(
            models=[_describe(route) for route in visible[start:end]],
            nextPageToken=str(end) if end < len(visible) else None,
        )

    @router.get("/{model:path}", response_model_exclude_none=True)
    async def get_gemini_model(request: Request, model: str) -> GeminiModel:
        return _describe(routes.resolve(model, request.scope["caller"]))

    @router.post("/{model:path}:{method}", include_in_schema=False)
    async def refuse_other_method(method: str) -> None:
        served = "generateContent, streamGenerateContent and countTokens"
        raise ApiError(404, f"avgate does not serve {quote(method)}. It has {served}.", code="unknown_route")

    return router
