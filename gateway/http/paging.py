"""One page of a list, as OpenAI's routes give it."""

import itertools
from collections.abc import Iterable
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    object: Literal["list"] = "list"
    data: list[T]
    first_id: str | None
    last_id: str | None
    has_more: bool

    @classmethod
    def of(cls, items: Iterable[T], limit: int) -> Self:
        """The first `limit` items. Only one more is read."""
        found = list(itertools.islice(items, limit + 1))
        data = found[:limit]
        first_id, last_id = (_id(data[0]), _id(data[-1])) if data else (None, None)
        return cls(data=data, first_id=first_id, last_id=last_id, has_more=len(found) > limit)


def _id(item: Any) -> str:
    return str(item["id"] if isinstance(item, dict) else item.id)
