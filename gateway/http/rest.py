"""The FastAPI application for every route that is not on the fast path."""

import re
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException

from gateway.errors import ApiError, invalid, quote
from gateway.http.exchange import Exchange
from gateway.http.pages import add as add_pages
from gateway.http.scrape import Scrape

_VERSIONED = re.compile(r"(.*)/v1(?:beta|alpha)?/")  # whatever stands before the API's own path
_GEMINI_METHOD = re.compile(r"/models/.+:\w+$")
_UNDER_V1 = re.compile(
    r"/(audio/(transcriptions|translations|speech)|chat/completions|completions|embeddings|rerank|realtime"
    r"|media/inspect|messages(/count_tokens)?|(responses|files|models|batches)(/.*)?)/?"
)


def _no_route(method: str, path: str) -> str:
    """Clients differ in whether their base URL holds the version, so the hint goes by the path that came."""
    route = quote(f"{method} {path}")
    if versioned := _VERSIONED.match(path):
        if extra := versioned[1].removesuffix("/upload"):  # Gemini's uploads have that before the version
            return f"There is no route {route}. Remove {quote(extra)} from the end of the base URL."
    elif _GEMINI_METHOD.match(path):
        return f"There is no route {route}. Add /v1beta to the end of the base URL."
    elif _UNDER_V1.fullmatch(path):
        return f"There is no route {route}. Add /v1 to the end of the base URL."
    return f"avgate does not serve {route}. The page /docs lists the routes that it has."


def _as_api_error(request: Request, error: Exception) -> ApiError:
    if isinstance(error, RequestValidationError):
        return invalid(error.errors()[0]["msg"], str(error.errors()[0]["loc"][-1]))
    if isinstance(error, HTTPException) and error.status_code == 405:
        return ApiError(405, f"This route does not take {request.method}.", code="method_not_allowed")
    if isinstance(error, HTTPException):
        message = _no_route(request.method, request.scope["path"])
        return ApiError(error.status_code, message, code="unknown_route")
    assert isinstance(error, ApiError)
    return error


async def _send_error(request: Request, error: Exception) -> Any:
    """Returns no response, because the exchange has sent one."""
    exchange: Exchange = request.scope["exchange"]
    if isinstance(error, HTTPException):
        exchange.call.headers |= error.headers or {}
    await exchange.fail(_as_api_error(request, error))


def application(scrape: Scrape, *routers: APIRouter, pages: bool) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((ApiError, HTTPException, RequestValidationError), _send_error),
    )

    @app.get("/metrics", tags=["Operation"], response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        """Prometheus's text format."""
        text = await scrape.render(request.scope["exchange"].headers)
        return Response(text, media_type="text/plain; version=0.0.4; charset=utf-8")

    for router in routers:
        app.include_router(router)
    if pages:
        add_pages(app)
    return app
