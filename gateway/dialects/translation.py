"""Writes a chat reply in another API, for a request that was translated to chat."""

from abc import ABC, abstractmethod

from gateway.dialects.chat import CHAT
from gateway.dialects.chat_stream import ChatEvent, Reader
from gateway.dialects.writer import Writer


class ChatTranslator(Writer, ABC):
    def __init__(self) -> None:
        self._reader = Reader()

    async def write(self, chunk: bytes, *, streamed: bool) -> bytes:
        if not streamed:
            return self.whole(self._reader.read_whole(chunk))
        written = self.events(self._reader.read_stream(chunk))
        return written + self.end() if CHAT.last_event.search(chunk) else written

    @abstractmethod
    def whole(self, found: list[ChatEvent]) -> bytes:
        """A reply that is not streamed."""

    @abstractmethod
    def events(self, found: list[ChatEvent]) -> bytes:
        """The next part of a stream, which may be empty."""

    @abstractmethod
    def end(self) -> bytes:
        """The rest of a stream."""
