"""Errors that reach a client. Each dialect writes them in its own envelope."""

import contextlib
import errno
import logging
from collections.abc import Iterator

log = logging.getLogger("avgate")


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


class WorkerLost(ApiError):
    """The reply broke off. With `crashed`, the worker is known to have died while it had the request."""

    def __init__(self, *, crashed: bool = False) -> None:
        message = "The worker stopped before it finished. Send the request again."
        super().__init__(503, message, code="worker_lost", retry_after_s=1)
        self.crashed = crashed


class NotDelivered(WorkerLost):
    """No worker got the request."""


class Preempted(ApiError):
    """A background request gave its place to a live one. It is sent again, so no client sees this."""

    def __init__(self) -> None:
        super().__init__(503, "The request gave way to a live one.", code="preempted", retry_after_s=1)


class StaleCache(ApiError):
    """The engine failed as it does when its cache of media is inconsistent. New uuids may mend that."""


class BadReply(ApiError):
    """The server answered with something that is not the API's, such as a proxy's web page."""

    def __init__(self, what: str = "JSON that is not what this route gives") -> None:
        message = f"The model's server answered with {what}. Check what listens at its `urls`."
        super().__init__(502, message, code="bad_reply")


class OutOfResources(ApiError):
    """The gateway lacks descriptors, ports or memory. That says nothing about a worker or a request."""

    def __init__(self) -> None:
        message = "The gateway has too many open connections. Try again shortly."
        super().__init__(503, message, code="overloaded", retry_after_s=2)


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


@contextlib.contextmanager
def reporting_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise no_space(error) from None


def explain(error: Exception, request_id: str) -> ApiError:
    """The client's error for any fault. One that was not foreseen is logged."""
    if isinstance(error, ApiError):
        return error
    log.error("Request %s failed", request_id, exc_info=error)
    return ApiError(500, f"avgate failed. Its log has the cause under {request_id}.", code="internal_error")


def quote(text: object, limit: int = 60) -> str:
    """A client's own words inside a message: short, and with no control characters."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "…")
