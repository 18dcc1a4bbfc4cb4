"""What is noted of a request as it runs, for its log line, metrics and trace."""

import time

from gateway.telemetry.usage import Usage


class Timeline:
    def __init__(self, request_id: str) -> None:
        self.id = request_id
        self.started = time.perf_counter()
        self.forwarded = {"X-Request-Id": request_id}  # headers that let a worker's log and trace join ours
        self.phases: list[tuple[str, float, float]] = []  # name, start, end
        self.model = ""
        self.worker = ""
        self.media_tokens = 0
        self.usage = Usage()  # its subcalls' too

    @property
    def key_name(self) -> str:
        """Empty unless the request came with a key."""
        return ""

    def phase(self, name: str) -> "_Phase":
        """A context manager that notes how long its block takes."""
        return _Phase(name, self.phases)

    def phase_seconds(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for name, began, ended in self.phases:
            totals[name] = totals.get(name, 0) + ended - began
        return totals


class _Phase:
    """This is a class because `contextlib.contextmanager` costs several times as much."""

    __slots__ = ("_began", "_name", "_phases")

    def __init__(self, name: str, phases: list[tuple[str, float, float]]) -> None:
        self._name, self._phases = name, phases

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._phases.append((self._name, self._began, time.perf_counter()))
