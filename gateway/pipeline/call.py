"""One client request as it passes through: who sent it, what it holds, and what its reply must mention."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from gateway.errors import explain
from gateway.media.source import Source
from gateway.telemetry.timeline import Timeline
from gateway.tenants.access import Caller
from gateway.tenants.inflight import Intake

_MAX_HEADER_CHARS = 1000
_UNCOUNTED_TEXT_BYTES = 64 << 10  # the queue's own limit bounds these


class Call(Timeline):
    def __init__(self, request_id: str, caller: Caller, intake: Intake) -> None:
        super().__init__(request_id)
        self.caller = caller
        self.intake = intake
        self.sources: list[Source] = []  # the files that the client sent
        self.text_bytes = 0  # of its body, apart from media
        self.held = contextlib.ExitStack()  # closed when the reply has ended
        self.headers: dict[str, str] = {}  # for the client
        self.warnings: dict[tuple[str, str], None] = {}  # a part, and what the model misses of it
        self.is_subcall = False
        self.origin: Call | None = None  # for a subcall, the client's own call
        self.is_counted = True  # False if only avgate wants it, so that it is no part of a key's usage
        self.subcall_usage: Counter[str] | None = None  # to be added to the usage that the reply reports
        self.prompt_media: Counter[str] | None = None  # the media's tokens in that usage, by modality

    @property
    def key_name(self) -> str:
        return self.caller.name if self.caller.key else ""

    @contextlib.contextmanager
    def running(self, record: Callable[[int, str], None]) -> Iterator[None]:
        """For a call that has no HTTP request of its own. The block raises only `ApiError`.

        However it ends, the call is closed and `record` is given its status and its error's code.
        """
        status, code = 499, ""  # which stands if it is cancelled
        try:
            with self.held:
                yield
            status = 200
        except Exception as error:  # under another name it would outlast this block, in a reference cycle
            error = explain(error, self.id)
            status, code = error.status, error.code
            raise error from None
        finally:
            self.intake.release()
            record(status, code)

    def summarise(self, header: str, text: str) -> None:
        self.headers[header] = text[:_MAX_HEADER_CHARS]

    def warn(self, param: str, losses: Iterable[str]) -> None:
        self.warnings |= dict.fromkeys((param, loss) for loss in losses)

    def release_incoming(self) -> None:
        """Frees what the client sent, so that waiting for an engine holds none of `media.in_flight_bytes`."""
        for source in self.sources:
            source.drop()
        self.intake.release()

    def release_media(self) -> None:
        """The same for a request that has yet to be sent, and so keeps its text in memory."""
        self.release_incoming()
        if self.text_bytes > _UNCOUNTED_TEXT_BYTES:
            self.intake.take(self.text_bytes)

    def subcall(self) -> "Call":
        """For a call to a model that avgate makes on this one's behalf."""
        call = Call(self.id, self.caller, self.intake)
        call.forwarded, call.warnings, call.is_subcall = self.forwarded, self.warnings, True
        call.usage, call.origin = self.usage, self.origin or self
        return call
