"""Starts a session's responses, and interrupts them."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from gateway.dialects.base import Body
from gateway.errors import invalid
from gateway.tasks.live import protocol
from gateway.tasks.live.context import Context
from gateway.tasks.live.conversation import Conversation
from gateway.tasks.live.items import Item
from gateway.tasks.live.prompt import Prompt, Prompter
from gateway.tasks.live.protocol import ItemReference, NewItem, ResponseOptions
from gateway.tasks.live.response import Interruption, Response
from gateway.tasks.live.settings import Settings

MAX_OUT_OF_BAND = 2
_MAX_INPUT_FILES = 32
_PLAYER_LAG_S = 1


class Responder:
    """One response at a time writes to the conversation. Out-of-band ones may run beside it."""

    def __init__(
        self,
        context: Context,
        conversation: Conversation,
        prompter: Prompter,
        read_item: Callable[[NewItem], Item],
    ) -> None:
        self.current: Response | None = None
        self.is_draining = False  # no more responses begin
        self._context, self._conversation, self._prompter = context, conversation, prompter
        self._read_item = read_item
        self._running: dict[str, Response] = {}
        self._latest: Response | None = None  # of the conversation; the client may still be playing it
        self._ended_at = 0.0
        self._awaited: Settings | None = None  # for a turn that ended during the current response
        self._is_idle = asyncio.Event()
        self._is_idle.set()

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def silent_since(self) -> float | None:
        """When the last answer was over for the user. None before the first, and during one."""
        if self.current or not self._latest:
            return None
        return max(self._ended_at, self._latest.playback.ends_at if self._latest.status != "cancelled" else 0)

    @property
    def may_be_heard(self) -> bool:
        """Whether an answer is in progress, or the client may still be playing one."""
        since = self.silent_since
        return bool(self.current) or (since is not None and time.monotonic() < since + _PLAYER_LAG_S)

    async def wait_until_idle(self) -> None:
        await self._is_idle.wait()

    def answer_turn(self, settings: Settings) -> None:
        if self.current:
            self._awaited = settings
        elif not self.is_draining:
            self._start(Prompt(settings, list(self._conversation.items)), self._conversation, None)

    def create(self, settings: Settings, asked: Body) -> None:
        """For `response.create`. `settings` already hold what it overrides."""
        options = protocol.convert(asked, ResponseOptions, "response")
        conversation = None if options.conversation == "none" else self._conversation
        if settings.type == "transcription":
            raise invalid("A transcription session has no responses.", "type", "invalid_value")
        if self.is_draining:
            raise invalid(
                "The gateway is stopping, and begins no more responses.", code="server_shutting_down"
            )
        if conversation and self.current:
            message = f"The response {self.current.id} is still in progress. Wait for it, or cancel it."
            raise invalid(message, code="conversation_already_has_active_response")
        out_of_band = [each for each in self._running.values() if not each.conversation]
        if not conversation and len(out_of_band) >= MAX_OUT_OF_BAND:
            message = f"A session may have at most {MAX_OUT_OF_BAND} out-of-band responses at once."
            raise invalid(message, code="too_many_responses")
        with contextlib.ExitStack() as held:
            if options.input is None:
                prompt = Prompt(settings, list(self._conversation.items))
            else:
                prompt = Prompt(settings, self._read_input(options.input, held), is_conversation=False)
            self._start(prompt, conversation, options.metadata)

    def _read_input(self, given: list[NewItem | ItemReference], held: contextlib.ExitStack) -> list[Item]:
        items, new_files = [], 0
        for each in given:
            if isinstance(each, ItemReference):
                items.append(self._conversation.get(each.id, "response.input", "item_not_found"))
                continue
            items.append(self._read_item(each))
            held.callback(items[-1].release)
            new_files += len(items[-1].files)
            if new_files > _MAX_INPUT_FILES:
                message = f"This may hold at most {_MAX_INPUT_FILES} pictures and sounds."
                raise invalid(message, "response.input", "invalid_value")
        return list(dict.fromkeys(items))

    def _start(
        self, prompt: Prompt, conversation: Conversation | None, metadata: dict[str, str] | None
    ) -> None:
        response = Response(self._context, self._prompter, prompt, conversation, metadata)
        self._running[response.id] = response
        if conversation:
            self.current = self._latest = response
        self._is_idle.clear()
        response.start(self._on_end)

    def _on_end(self, response: Response) -> None:
        del self._running[response.id]
        if response is self.current:
            self.current, self._ended_at = None, time.monotonic()
            awaited, self._awaited = self._awaited, None
            if awaited and response.status != "cancelled":
                self.answer_turn(awaited)
        if not self._running:
            self._is_idle.set()

    def cancel(self, response_id: str | None) -> None:
        response = self._running.get(response_id) if response_id else self.current
        if not response:
            # A client's cancel often crosses the server's own. LiveKit knows that by these first two words.
            message = "Cancellation failed, because no such response is in progress."
            raise invalid(message, code="response_cancel_not_active")
        response.cancel("client_cancelled")

    def interrupt(self, reason: Interruption) -> str | None:
        """Nothing more of the latest answer is sent. Returns the id of its response."""
        if self.current:
            self.current.cancel(reason)
        elif self._latest:
            self._context.outbox.discard_sound(self._latest.id)
        return self._latest.id if self._latest else None
