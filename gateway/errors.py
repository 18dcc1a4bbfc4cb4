"""Errors that reach a client, and each API's envelope for them."""

import errno
from typing import Any

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str,
        param: str | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.retry_after_s = retry_after_s

    def at(self, param: str) -> "ApiError":
        """The same error, blamed on one part of the request."""
        if self.param:
            return self
        message = f"{param}: {self.message}"
        return ApiError(self.status, message, code=self.code, param=param, retry_after_s=self.retry_after_s)

    def envelope(self, *, anthropic: bool = False) -> dict[str, Any]:
        if anthropic:
            kind = _TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
            return {"type": "error", "error": {"type": kind, "message": self.message}}
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}


def invalid(message: str, param: str | None = None, code: str = "invalid_request") -> ApiError:
    error = ApiError(400, message, code=code)
    return error.at(param) if param else error


def bad_media(message: str) -> ApiError:
    return ApiError(400, message, code="invalid_media")


def too_large(message: str) -> ApiError:
    return ApiError(413, message, code="too_large")


def no_space(error: OSError) -> Exception:
    """The client's error if the disk is full; any other fault is returned as it is."""
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return error
    return ApiError(507, "The gateway's disk is full. Try again later.", code="disk_full", retry_after_s=30)


def quote(text: object, limit: int = 60) -> str:
    """A client's own words inside a message: short, and with no control characters."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "…")
