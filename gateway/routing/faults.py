"""Translates vLLM's errors into ours."""

import re
from typing import Any

import msgspec

from gateway.errors import ApiError
from gateway.routing.remote import UNTRUSTED_KWARGS

_MAX_MESSAGE = 600
# vLLM quotes the input it failed on, and its own source files.
_ECHOES = re.compile(
    r" on data=\{.*|,? '?input(_value)?'?[=:].*|\n\s*File \".*|data:[\w/+.-]*;base64,\S+", re.S
)
_PATHS = re.compile(r"(?<!\S)\S*/prepared/\S*")
# Its two processes disagree on what is cached, or a video was evicted without its sound.
_STALE_CACHE = re.compile(r"Expected a cached item|doesn't have audio track|StopIteration|[Cc]ache miss")

# All that a client is told when the engine's process fails a request, as it does for a stale cache.
_ENGINE_FAILED = "Internal server error"


class WorkerLost(ApiError):
    def __init__(
        self, message: str = "The worker stopped before it finished. Send the request again."
    ) -> None:
        super().__init__(503, message, code="worker_lost", retry_after_s=1)


def may_be_stale(error: ApiError) -> bool:
    """A stream on /v1/responses just breaks off when the engine fails its request."""
    return error.code in ("stale_cache", "worker_lost") or error.message == _ENGINE_FAILED


def translate(status: int, body: bytes, model: str) -> ApiError:
    try:
        parsed = msgspec.json.decode(body, type=dict[str, Any])
    except ValueError:
        parsed = {}
    error = parsed.get("error") if isinstance(parsed.get("error"), dict) else parsed
    assert isinstance(error, dict)
    if isinstance(error.get("code"), int) and status == 200:  # from inside a stream
        status = error["code"]
    said = str(
        error.get("message") or error.get("error") or error.get("detail") or f"The worker answered {status}."
    )
    if said.startswith("EngineCore encountered an issue"):
        return WorkerLost()
    if "for ChatCompletionStreamResponse" in said:  # /v1/messages fails to read its own stream's error
        status, said = 500, _ENGINE_FAILED
    # Without the client's own words, which must not be taken for vLLM's.
    said = _PATHS.sub("(media)", _ECHOES.sub("", said[:20_000]))[:_MAX_MESSAGE]
    if "--trust-request-mm-kwargs" in said:
        return ApiError(
            502,
            f"The server behind {model!r} refused the request. {UNTRUSTED_KWARGS}",
            code="backend_misconfigured",
        )
    if status in (401, 403):
        return ApiError(
            502,
            f"The server behind {model!r} refuses avgate's key. Set `api_key`.",
            code="backend_misconfigured",
        )
    if status == 405 or (status == 404 and said == "Not Found"):
        return ApiError(
            400,
            f"The model {model!r} does not serve this endpoint.",
            code="unsupported_endpoint",
            param="model",
        )

    status = status if 400 <= status < 600 else 502
    code = error.get("code") if isinstance(error.get("code"), str) else None  # an `avgate worker` node's
    if _STALE_CACHE.search(said):
        code = "stale_cache"
    elif "maximum context length" in said or "maximum model length" in said:
        status, code = 400, "context_length_exceeded"  # 0.22's /v1/messages says 500
    param = error.get("param") if isinstance(error.get("param"), str) else None
    code = code or ("invalid_request" if status < 500 else "worker_error")
    return ApiError(status, said, code=code, param=param, retry_after_s=2 if status in (429, 503) else None)
