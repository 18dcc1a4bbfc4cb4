"""/v1/responses: creates a response that later ones can continue, and reads and deletes stored ones."""

import re
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from gateway.dialects import events, response_events
from gateway.dialects.base import Body
from gateway.dialects.responses import RESPONSES
from gateway.dialects.writer import Writer
from gateway.errors import BadReply, invalid, quote
from gateway.fleet.routes import Route
from gateway.http.exchange import JSON, Exchange
from gateway.http.inference import Inference
from gateway.http.paging import Page
from gateway.pipeline import load
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request as ModelRequest
from gateway.pipeline.run import Pipeline
from gateway.tasks import conversations, token_count
from gateway.tasks.conversations import Conversations, Turn

# A line break inside a JSON string is escaped, so the model's own words cannot match.
_EVENTS_TO_READ = re.compile(
    rb"event: response\.(?:created|in_progress|output_item\.done|completed|incomplete|failed)\n"
)
_LAST_EVENTS = ("response.completed", "response.incomplete")


class ResponseDeleted(BaseModel):
    id: str
    object: Literal["response"] = "response"
    deleted: bool = True


class ItemList(Page[dict[str, Any]]):
    pass


class _StoringWriter(Writer):
    """Gives a reply the fields that only the gateway knows, and stores it before the client has its end."""

    def __init__(self, call: Call, fields: Body, turn: Turn | None) -> None:
        self._call, self._fields, self._turn = call, fields, turn
        self._streamed_items: list[Body] = []

    async def write(self, chunk: bytes, *, streamed: bool) -> bytes:
        if not streamed:
            return await self._write_whole(chunk)
        if not _EVENTS_TO_READ.search(chunk):
            return chunk
        return b"".join([await self._write_event(event) for event in events.parse(chunk)])

    async def _write_whole(self, reply: bytes) -> bytes:
        try:
            response = msgspec.json.decode(reply, type=dict[str, Any]) | self._fields
        except ValueError:
            raise BadReply from None
        if warning := await self._save(response):
            self._call.warn("store", [warning])
        return msgspec.json.encode(response)

    async def _write_event(self, event: events.Event) -> bytes:
        data = event.data or {}
        if event.name == "response.output_item.done" and isinstance(data.get("item"), dict):
            self._streamed_items.append(data["item"])
        if not isinstance(response := data.get("response"), dict):
            return event.raw
        response |= self._fields
        if event.name in _LAST_EVENTS:
            response["output"] = _as_streamed(response.get("output"), self._streamed_items)
            if warning := await self._save(response):
                return events.comment(f"warning store: {warning}") + events.frame(data, event.name)
        return events.frame(data, event.name)

    async def _save(self, response: Body) -> str | None:
        """Returns a warning if it should have been stored, and was not."""
        if not self._turn:
            return None
        is_usual = _is_list_of_items(response.get("output"))
        if reason := await self._turn.save(response) if is_usual else "the model's server gave no `output`":
            response["store"] = False
            return f"the response is not stored, because {reason}"
        return None


def _is_list_of_items(output: object) -> bool:
    return isinstance(output, list) and all(isinstance(item, dict) for item in output)


def _as_streamed(output: Any, streamed: list[Body]) -> Any:
    """vLLM 0.22 makes the output again for its last event, with ids that the client has not seen."""
    if not streamed or not _is_list_of_items(output):
        return output
    if [item.get("type") for item in output] != [item.get("type") for item in streamed]:
        return streamed
    return [
        item | {key: seen[key] for key in ("id", "call_id") if key in seen}
        for item, seen in zip(output, streamed, strict=True)
    ]


def _asks_to_store(body: Body, defaults: Body) -> bool:
    asked = defaults.get("store", True) if body.get("store") is None else body["store"]
    try:
        return msgspec.convert(asked, bool, strict=False)
    except msgspec.ValidationError:
        raise invalid("Expected true or false.", "store") from None


class Responses:
    def __init__(self, inference: Inference, pipeline: Pipeline, stored: Conversations) -> None:
        self._inference, self._pipeline, self._stored = inference, pipeline, stored

    async def _receive(self, exchange: Exchange) -> tuple[Route, ModelRequest, Body]:
        """The request with its earlier turns, and the fields of its reply that vLLM cannot know."""
        fields: Body = {}

        async def expand(route: Route, body: Body) -> None:
            fields["store"] = _asks_to_store(body, route.defaults) and self._stored.are_stored
            fields["previous_response_id"] = body.get("previous_response_id") or None
            await self._stored.recall(exchange.call, body)

        route, request = await self._inference.receive(RESPONSES, exchange, expand)
        if fields["previous_response_id"]:
            conversations.join_turns(request)
        return route, request, fields | {"truncation": request.body.get("truncation") or "disabled"}

    async def create(self, exchange: Exchange) -> None:
        call = exchange.call
        route, request, fields = await self._receive(exchange)

        with exchange.cancel_on_disconnect():
            turn = None
            if fields["store"]:
                turn = self._stored.begin(call)
                fields["id"] = turn.id
                turn.note_input(request)
                if request.slots:
                    slots = request.slots
                    request = await load.load(self._pipeline.library, call, request)
                    turn.keep_media(zip(slots, call.sources, strict=True))
            await self._inference.answer(exchange, route, request, _StoringWriter(call, fields, turn))

    async def count_tokens(self, exchange: Exchange) -> None:
        route, request, _ = await self._receive(exchange)
        with exchange.cancel_on_disconnect():
            tokens = await token_count.count(self._pipeline, exchange.call, route, request)
            await exchange.reply(
                msgspec.json.encode({"object": "response.input_tokens", "input_tokens": tokens})
            )

    def router(self) -> APIRouter:
        router, stored = APIRouter(prefix="/v1/responses", tags=["Responses"]), self._stored
        either: dict[str, Any] = {
            JSON: {"schema": {"$ref": "#/components/schemas/Response"}},
            "text/event-stream": {"schema": {"type": "string"}},
        }

        @router.get("/{response_id}", response_class=Response, responses={200: {"content": either}})
        async def retrieve_response(
            request: Request, response_id: str, stream: bool = False, starting_after: int = -1
        ) -> Response:
            """A stored response. With `stream`, it comes as events, with each text in one piece."""
            response = await stored.retrieve(request.scope["caller"].owner, response_id)
            if not stream:
                return Response(response, media_type=JSON)
            replayed = response_events.replay(msgspec.json.decode(response), starting_after)
            return Response(replayed, media_type=events.CONTENT_TYPE)

        @router.delete("/{response_id}")
        async def delete_response(request: Request, response_id: str) -> ResponseDeleted:
            """Responses that continue this one keep it as part of their own input."""
            await stored.delete(request.scope["caller"].owner, response_id)
            return ResponseDeleted(id=response_id)

        @router.get("/{response_id}/input_items")
        async def list_input_items(
            request: Request,
            response_id: str,
            after: str | None = None,
            limit: Annotated[int, Query(ge=1, le=100)] = 20,
            order: Literal["asc", "desc"] = "desc",
        ) -> ItemList:
            """All that the response was given, earlier turns included. Media is given by a file id."""
            items = await stored.input_items(request.scope["caller"].owner, response_id)
            if order == "desc":
                items.reverse()
            if after is not None:
                ids = [item["id"] for item in items]
                if after not in ids:
                    raise invalid(f"This response's input has no item {quote(after)}.", "after")
                items = items[ids.index(after) + 1 :]
            return ItemList.of(items, limit)

        return router
