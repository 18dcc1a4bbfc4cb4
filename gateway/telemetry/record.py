"""The one step that every request ends in: its log line, metrics and trace.

Nothing here is a client's text, apart from a request id that matched a narrow pattern.
"""

import contextlib
import itertools
import sys
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from gateway.telemetry import metrics
from gateway.telemetry.timeline import Timeline

if TYPE_CHECKING:
    from gateway.telemetry.tracing import Tracing


def _outcome(status: int) -> str:
    if status < 400:
        return "ok"
    return {429: "overloaded", 499: "cancelled", 503: "unavailable"}.get(
        status, "refused" if status < 500 else "error"
    )


@lru_cache(1)
def utc_timestamp(epoch_s: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch_s))


class Recorder:
    def __init__(self, tracing: "Tracing | None") -> None:
        self.as_json = False
        self._tracing = tracing

    def expect(self, models: Iterable[str]) -> None:
        """Start the counters at zero: Prometheus's rate() misses the first count of a new series."""
        for model, outcome in itertools.product(models, ("ok", "error", "unavailable", "overloaded")):
            metrics.child(metrics.REQUESTS, model, "chat", outcome)
        for reason in ("crash", "timeout"):
            metrics.DECODER_FAULTS.labels(reason)

    def begin(self, call: Timeline, endpoint: str) -> Any:
        return self._tracing and self._tracing.begin(call, endpoint)

    def end(self, call: Timeline, endpoint: str, status: int, code: str, span: Any) -> None:
        seconds = time.perf_counter() - call.started
        metrics.child(metrics.REQUESTS, call.model, endpoint, _outcome(status)).inc()
        if call.model:
            metrics.child(metrics.DURATION, call.model).observe(seconds)
        for name, spent in call.phase_seconds().items():
            metrics.child(metrics.PHASE, name).observe(spent)
        if self._tracing and span:
            self._tracing.end(span, call, status)
        self.write_line(call, endpoint, status, code)

    def write_line(self, call: Timeline, endpoint: str, status: int, code: str) -> None:
        """Alone, it is for background work, whose waits would distort the metrics of live requests."""
        seconds = time.perf_counter() - call.started
        fields: dict[str, object] = {
            "id": call.id,
            "endpoint": endpoint,
            "status": status,
            "ms": round(seconds * 1000),
        }
        for name, value in (
            ("error", code),
            ("model", call.model),
            ("worker", call.worker),
            ("media_tokens", call.media_tokens),
            ("key", call.key_name),
        ):
            if value:
                fields[name] = value
        if call.usage.requests:
            if call.usage.transcribed_s or call.usage.spoken_s:
                call.usage.round_seconds()
            fields |= msgspec.to_builtins(call.usage)  # only the amounts that are not zero
            del fields["requests"]
        now = utc_timestamp(int(time.time()))
        # Written directly: the logging module would add a tenth to a small request's cost.
        if self.as_json:
            phases = call.phase_seconds()
            fields["phase_ms"] = {name: round(spent * 1000, 1) for name, spent in phases.items()}
            line = msgspec.json.encode({"time": now} | fields).decode()
        else:
            line = " ".join([now, *[f"{name}={value}" for name, value in fields.items()]])
        with contextlib.suppress(OSError):
            sys.stderr.write(line + "\n")
