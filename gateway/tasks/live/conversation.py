"""A session's items in order, and the rule by which old ones are dropped.

An engine's prefix cache serves a prompt up to its first change, and dropping an item changes all that
follows. So nothing is dropped until a limit is passed, and then much at once.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from cachetools import LRUCache

from gateway.errors import ApiError, invalid, quote
from gateway.tasks.live.items import Item, Text
from gateway.tasks.live.outbox import Outbox
from gateway.tasks.live.protocol import new_id
from gateway.telemetry import live_metrics

_REMEMBERED_IDS = 2048


class Size(NamedTuple):
    """Of an item, in each of the ways that are limited for any model."""

    pictures: int
    bytes_of_media: int
    pieces_of_sound: int
    characters: int
    items: int = 1

    @classmethod
    def of(cls, item: Item) -> "Size":
        files = item.files
        pictures = sum(file.kind == "image" for file in files)
        return cls(pictures, sum(file.size for file in files), len(files) - pictures, len(item.text))


MAX_SIZE = Size(pictures=48, bytes_of_media=64 << 20, pieces_of_sound=128, characters=2 << 20, items=512)


class Limit(NamedTuple):
    most: float
    amounts: Mapping[Item, float]
    drops_frames_first: bool = False


def leading_instructions(items: Sequence[Item]) -> int:
    """How many system messages the items begin with."""
    return next((number for number, item in enumerate(items) if item.role != "system"), len(items))


def outdated(items: Sequence[Item], limit: Limit, kept_share: float) -> list[Item]:
    """The oldest items, if the limit is passed, so that about `kept_share` of it is left.

    The opening system messages, the newest frame and the user's last turn always stay.
    """
    amounts = {item: limit.amounts.get(item, 0) for item in items}
    total, goal = sum(amounts.values()), limit.most * kept_share
    if total <= limit.most:
        return []
    dropped: dict[Item, None] = {}
    frames = [item for item in items if item.is_frame]
    for frame in frames[:-1] if limit.drops_frames_first else ():
        if total <= goal:
            break
        dropped[frame] = None
        total -= amounts[frame]
    if dropped and total <= limit.most:
        return list(dropped)

    # What stays begins with the user's turn, so that no answer or tool output loses what led to it.
    turn: list[Item] = []
    for item in items[leading_instructions(items) :]:
        if item.role == "user" and not item.is_frame and (freed := sum(amounts[each] for each in turn)):
            total -= freed
            dropped |= dict.fromkeys(turn)
            turn = []
            if total <= goal:
                break
        if item not in dropped and item not in frames[-1:]:
            turn.append(item)
    return list(dropped)


class Conversation:
    def __init__(self, outbox: Outbox) -> None:
        self.id = new_id("conv")
        self._outbox = outbox
        self.items: list[Item] = []
        self.reports_drops = False  # for a client that has turned truncation off
        self._sizes: dict[Item, Size] = {}
        # Clients are not told what is dropped, as at OpenAI, because some would send it all again.
        self._dropped_ids = LRUCache[str, None](_REMEMBERED_IDS)

    def find(self, item_id: str) -> Item | None:
        return next((item for item in reversed(self.items) if item.id == item_id), None)

    def was_dropped(self, item_id: str) -> bool:
        return item_id in self._dropped_ids

    def get(self, item_id: str, param: str, code: str) -> Item:
        if item := self.find(item_id):
            return item
        state = "was dropped to make room" if self.was_dropped(item_id) else "is not in the conversation"
        raise invalid(f"The item {quote(item_id)} {state}.", param, code)

    def id_before(self, item: Item) -> str | None:
        place = self.items.index(item) if item in self.items else 0
        return self.items[place - 1].id if place else None

    def announce(self, stage: Literal["added", "done"], item: Item) -> None:
        if item in self._sizes:
            self._sizes[item] = Size.of(item)  # its files have been read, or its text has been written
        previous_id = self.id_before(item)
        self._outbox.put(f"conversation.item.{stage}", item=item.describe(), previous_item_id=previous_id)

    def place_after(self, previous_id: str | None) -> int:
        if not previous_id:
            return len(self.items)
        if previous_id == "root":
            return 0
        if self.was_dropped(previous_id) and not self.find(previous_id):
            return leading_instructions(self.items)
        return self.items.index(self.get(previous_id, "previous_item_id", "item_not_found")) + 1

    def check_new(self, item: Item) -> None:
        """For an item from the client."""
        if self.find(item.id):
            message = f"The conversation already has an item {quote(item.id)}."
            raise invalid(message, "item.id", "item_create_duplicate_item_id")
        calls = (each.call_id for each in self.items if each.type == "function_call")
        is_known = item.call_id in calls or self.was_dropped(item.call_id)
        if item.type == "function_call_output" and not is_known:
            message = f"No tool call in the conversation has the id {quote(item.call_id)}."
            raise invalid(message, "item.call_id", "invalid_tool_call_id")
        staying = [
            Size.of(item),
            *map(self._sizes.__getitem__, self.items[: leading_instructions(self.items)]),
        ]
        for name, amounts, most in zip(Size._fields, zip(*staying, strict=True), MAX_SIZE, strict=True):
            if sum(amounts) > most * 3 // 4:
                message = (
                    "Together with the opening system messages, "
                    f"an item is limited to {most * 3 // 4:,} {name.replace('_', ' ')}."
                )
                raise ApiError(413, message, code="too_large", param="item")

    def limits(self, max_size: Size) -> list[Limit]:
        columns = zip(*self._sizes.values(), strict=True)
        return [
            Limit(most, dict(zip(self._sizes, column, strict=True)), name in ("pictures", "bytes_of_media"))
            for name, most, column in zip(Size._fields, max_size, columns, strict=False)
        ]

    def add(self, item: Item, place: int | None = None) -> None:
        self.items.insert(len(self.items) if place is None else place, item)
        self._sizes[item] = Size.of(item)
        if not self._is_too_large():
            return
        for limit in self.limits(MAX_SIZE):
            self.drop([each for each in outdated(self.items, limit, 0.5) if each is not item])
        # That spares the user's last turn, which may have grown by tool calls or answers alone.
        while self._is_too_large() and (oldest := self._oldest_but(item)):
            self.drop([oldest])

    def _is_too_large(self) -> bool:
        totals = map(sum, zip(*self._sizes.values(), strict=True))
        return any(total > most for total, most in zip(totals, MAX_SIZE, strict=False))

    def _oldest_but(self, spared: Item) -> Item | None:
        candidates = [*self.items[leading_instructions(self.items) :], *self.items]
        return next((item for item in candidates if item is not spared), None)

    def drop(self, items: Sequence[Item]) -> None:
        if self.reports_drops and not all(item.is_frame for item in items):
            message = "The conversation passed a limit on its size, so its oldest items were dropped."
            self._outbox.put_error(invalid(message, code="context_length_exceeded"), None)
        for item in items:
            if item in self.items:
                live_metrics.DROPPED_ITEMS.labels("frame" if item.is_frame else "turn").inc()
                self._dropped_ids.update(dict.fromkeys(filter(None, (item.id, item.call_id))))
                self._remove(item)

    def delete(self, item_id: str) -> None:
        if self.find(item_id) or not self.was_dropped(item_id):
            self._remove(self.get(item_id, "item_id", "item_delete_invalid_item_id"))
        self._outbox.put("conversation.item.deleted", item_id=item_id)

    def reject(self, item: Item, error: ApiError) -> None:
        """Removes an item that turns out to be unusable, so that it does not fail every later response."""
        if item in self.items:
            self._outbox.put_error(error, item.event_id)
            self.delete(item.id)

    def truncate(self, item_id: str, heard_ms: int) -> None:
        """Leaves of a spoken answer what was heard. A time past its end is no error: players run ahead."""
        if self.find(item_id) or not self.was_dropped(item_id):
            item = self.get(item_id, "item_id", "item_truncate_invalid_item_id")
            if not item.playback:
                message = "Only an answer that was spoken in this session can be truncated."
                raise invalid(message, "item_id", "unsupported_content_type")
            item.content = [Text("output_audio", item.playback.text_until(heard_ms / 1000))]
            heard_ms = min(heard_ms, round(item.playback.length_s * 1000))
        self._outbox.put(
            "conversation.item.truncated", item_id=item_id, content_index=0, audio_end_ms=heard_ms
        )

    def _remove(self, item: Item) -> None:
        self.items.remove(item)
        del self._sizes[item]
        item.release()

    def close(self) -> None:
        while self.items:
            self._remove(self.items[0])
