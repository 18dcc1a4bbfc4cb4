"""The last step of a reply, for an API that the engine's own bytes do not serve."""

from gateway.dialects import events


class Writer:
    """Writes one reply for its client. By default it changes nothing."""

    stream_type = events.CONTENT_TYPE

    async def write(self, chunk: bytes, *, streamed: bool) -> bytes:
        """What the client gets for a whole reply, or for the next whole events of a stream."""
        return chunk

    def comment(self, text: str) -> bytes:
        """What a stream carries beside its events: "progress STAGE DONE/TOTAL", or "warning TEXT"."""
        return events.comment(text)
