"""One try at a request: sends it to a worker, reads the reply, and works out what went wrong."""

from typing import Any, TypeVar

import msgspec

from gateway.dialects import events
from gateway.engines import readiness
from gateway.engines.connection import Response
from gateway.engines.vllm import Message
from gateway.engines.vllm_errors import ENGINE_FAILED
from gateway.errors import ApiError, BadReply, NotDelivered, OutOfResources, StaleCache, WorkerLost
from gateway.families.profiles import Profile
from gateway.routing.backend import Backend
from gateway.routing.lease import Lease

T = TypeVar("T")

_ERROR_EVENTS = (b'data: {"error"', b"event: error\n")
_USAGE_EVENT = b'"choices":[]'
_BINARY = "application/octet-stream"  # embeddings may be asked for as bytes


class Reply:
    """A worker's answer, whole or streamed. It owns its connection and its lease until `close`."""

    def __init__(
        self, response: Response, backend: Backend, message: Message, lease: Lease | None, hides_usage: bool
    ) -> None:
        self.backend = backend
        self.dialect = message.dialect
        self.headers = response.headers
        self.content_type = response.headers.get(b"content-type", b"application/json").decode("latin-1")
        self.streamed = self.content_type.startswith("text/event-stream")
        if self.dialect.answers_in_sound:
            self.streamed = b"content-length" not in response.headers
        self.first = b""  # the whole body, or a stream's first events
        self.event_count = 0  # read so far
        self._hides_usage = hides_usage
        self._response = response
        self._lease = lease
        self._previous = self._last = b""  # of the chunks that were returned
        self._partial = b""  # an event whose end has not arrived
        self._failure: ApiError | None = None

    @property
    def tail(self) -> bytes:
        """The end of what has been read, which has the usage."""
        return self._previous + self._last if self.streamed else self.first

    def json(self, shape: type[T]) -> T:
        """A whole reply, parsed."""
        try:
            return msgspec.json.decode(self.first, type=shape)
        except ValueError:
            raise BadReply from None

    async def begin(self) -> None:
        """Waits for the first output: vLLM sends 200 and announcements before it has done anything."""
        if self._response.status != 200:
            raise self._read_error(self._response.status, await self._response.read())
        if not self.streamed:
            self.first = await self._response.read()
            self._check_whole()
            self._answered()
            return
        announcement = self.dialect.announcement
        try:
            while chunk := await self._read_events():
                self.first += chunk
                if not (announcement and all(map(announcement.match, events.split(chunk)))):
                    return
        except WorkerLost as error:
            if self.dialect.reports_stream_errors or error.crashed:
                raise
            raise StaleCache(500, ENGINE_FAILED, code="worker_error") from None

    def _check_whole(self) -> None:
        body, aborted = self.first, self.dialect.aborted
        if self.content_type.startswith(_BINARY) or self.dialect.answers_in_sound:
            return
        if not body.lstrip().startswith(b"{"):
            raise BadReply("a web page" if "html" in self.content_type else "something other than JSON")
        if aborted and body.find(aborted) >= 0:
            raise WorkerLost
        if b"content-length" not in self.headers:  # then a closed connection may look like its end
            try:
                msgspec.json.decode(body, type=msgspec.Raw)
            except ValueError:
                raise WorkerLost from None

    async def more(self) -> bytes:
        """The stream's next whole events, which `events.parse` can read. Empty at its end."""
        try:
            chunk = await self._read_events()
        except ApiError as error:
            raise await _diagnose(self._lease, error) from None
        if not chunk:
            self._answered()
        return chunk

    async def _read_events(self) -> bytes:
        aborted = self.dialect.aborted
        while not self._failure:
            chunk = await self._response.read_some()
            self.backend.reads += 1
            if self.dialect.answers_in_sound:
                return chunk
            if not chunk:
                return self._end_of_stream()
            if self._partial or not chunk.endswith(events.END):
                whole, end, self._partial = (self._partial + chunk).rpartition(events.END)
                chunk = whole + end
            # On bytes, `find` costs less than `in`, which first tries its operand as a number.
            if chunk.find(b"error") >= 0 or (aborted and chunk.find(aborted) >= 0):
                chunk = self._before_error(chunk)
            if chunk:
                self._previous, self._last = self._last, chunk
                self.event_count += chunk.count(events.END)
                if self._hides_usage and chunk.find(_USAGE_EVENT) >= 0:
                    chunk = b"".join([event for event in events.split(chunk) if _USAGE_EVENT not in event])
            if chunk:
                return chunk
        raise self._failure

    def _end_of_stream(self) -> bytes:
        rest, self._partial = self._partial, b""
        self._last += rest
        if not self.dialect.last_event.search(self.tail):
            raise WorkerLost
        return rest

    def _before_error(self, chunk: bytes) -> bytes:
        aborted, good = self.dialect.aborted, []
        for event in events.split(chunk):
            if event.startswith(_ERROR_EVENTS):
                self._failure = self._read_error(200, event.partition(b"data:")[2])
                break
            if aborted and aborted in event:
                self._failure = WorkerLost()
                break
            good.append(event)
        return b"".join(good)

    def _read_error(self, status: int, body: bytes) -> ApiError:
        engine = self.backend.engine
        assert engine
        try:
            fields = msgspec.json.decode(body, type=dict[str, Any])
        except ValueError:
            fields = {}
        return engine.read_error(status, fields, self._lease.pool.name if self._lease else engine.served_name)

    def _answered(self) -> None:
        self.backend.reads += 1
        if self._lease and self._lease.ticket.standing:
            self._lease.pool.blame.record_answer(self._lease.ticket.fingerprint)

    def close(self) -> None:
        self._response.close()
        if self._lease:
            self._lease.release()


async def send(
    backend: Backend, message: Message, lease: Lease | None = None, *, hides_usage: bool = False
) -> Reply:
    """Returns at the first output, so that the caller can still retry on any error.

    With `hides_usage`, a stream's event that holds only its usage is kept in `tail` and not passed on.
    """
    try:
        response = await backend.client.send("POST", message.dialect.path, message.payload, message.headers)
        reply = Reply(response, backend, message, lease, hides_usage)
        try:
            await reply.begin()
        except BaseException:
            response.close()
            raise
    except ApiError as error:
        raise await _diagnose(lease, error) from None
    if not reply.streamed:
        reply.close()
    elif lease:
        lease.began_output(prefill_is_over=message.dialect.first_output_ends_prefill)
    return reply


async def _diagnose(lease: Lease | None, error: ApiError) -> ApiError:
    """A 500 may be the request's own fault, so a health check decides whether the worker died."""
    if not lease or error.status < 500 or isinstance(error, OutOfResources):
        return error
    if lease.interrupted:
        return WorkerLost()
    ran_alone, ticket = lease.ran_alone, lease.ticket
    is_healthy = await lease.backend.is_healthy()
    if not is_healthy:
        lease.backend.set_aside()
    known_crash = isinstance(error, WorkerLost) and error.crashed
    if isinstance(error, NotDelivered | BadReply) or (is_healthy and not known_crash):
        return error
    lease.pool.blame.record_crash(ticket.fingerprint, ticket.standing, ran_alone=ran_alone)
    return WorkerLost(crashed=True)


async def check_readiness(backend: Backend, profile: Profile, *, with_media: bool) -> None:
    """Raises unless the engine answers a real request. It takes no lease, since none may be had yet."""
    assert backend.engine
    *firsts, last = readiness.messages(backend.engine, profile, with_media=with_media)
    for message in firsts:
        try:
            await send(backend, message)
            return
        except ApiError as error:
            if not readiness.is_not_served(message, error):
                raise
    (await send(backend, last)).close()
