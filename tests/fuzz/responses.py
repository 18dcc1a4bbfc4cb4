"""What must hold of a Responses request for any bytes at all, and examples to start from."""

import asyncio
import contextlib
import json
import tempfile
from pathlib import Path

import msgspec

from gateway.dialects import body, response_items, slots
from gateway.dialects.responses import RESPONSES
from gateway.errors import ApiError
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request
from gateway.storage.uploads import Quota, Store
from gateway.tasks import conversations
from gateway.tenants.access import Caller
from gateway.tenants.inflight import InFlightLimit, Intake

_ID = "resp_" + "0" * 32
_OUTPUT = [
    {"id": "rs_1", "type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "a"}]},
    {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "a"}],
    },
    {"id": "fc_1", "type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
]
_VIDEO = {"type": "video_url", "video_url": {"url": "a", "fps": 2, "audio": False}, "start": "1s"}
REQUESTS = [
    {"previous_response_id": _ID, "input": "a", "instructions": "a", "reasoning": {"effort": "low"}},
    {
        "input": [
            {"role": "user", "content": [_VIDEO, {"type": "input_image", "file_id": "a", "detail": "low"}]},
            {"type": "item_reference", "id": "rs_1"},
            {"id": "msg_1"},
            *_OUTPUT,
            {"type": "function_call_output", "call_id": "1", "output": [{"type": "video", "video": ["a"]}]},
        ],
        "tools": [{"type": "function", "name": "f", "parameters": {}}],
        "chat_template_kwargs": {"a": 1},
    },
]
SEEDS = {"response_request": [json.dumps(request).encode() for request in REQUESTS]}

_loop = asyncio.new_event_loop()
_folder = tempfile.TemporaryDirectory()
_store = Store(Path(_folder.name))
_store.responses.add("owner", {"id": _ID, "output": _OUTPUT}, [{"role": "user", "content": "a"}], {}, 1 << 20)
_stored = conversations.Conversations(_store, lambda caller: Quota(1, 1 << 20))


def response_request(data):
    """It is refused with a 4xx, or it can be counted, stored and listed, and its parts keep their options."""
    caller = Caller("owner")
    try:
        given, strings = body.parse(data)
        continues = given.get("previous_response_id")
        has_defaults = not given.keys().isdisjoint({"mm_processor_kwargs", "media_io_kwargs"})
        _loop.run_until_complete(
            _stored.recall(Call("", caller, Intake(InFlightLimit(1 << 30), caller)), given)
        )
        request = Request(RESPONSES, *RESPONSES.read(given, strings, {}, 16))
        if continues:
            conversations.join_turns(request)
        items = response_items.as_list(request.body.get("input"))
    except ApiError as error:
        assert 400 <= error.status < 500
        return
    with contextlib.suppress(ApiError):
        msgspec.json.encode(slots.fill(response_items.as_chat(request.body), lambda slot: []))

    before = []

    def stored_part(slot):
        before.append(slot)
        return [response_items.stored_part(slot, ["file_a"] * len(slot.references), is_list=slot.is_list)]

    items = json.loads(
        msgspec.json.encode(slots.fill({"input": items}, stored_part)["input"], order="sorted")
    )
    listed = response_items.for_listing((f"spare_{number}", item) for number, item in enumerate(items))
    assert len({item["id"] for item in listed}) == len(listed)
    _, after = RESPONSES.read({"input": items}, body.LongStrings(), {}, 16)
    assert len(after) == len(before)
    assert all(set(slot.references) == {"file_a"} for slot in after)
    if not has_defaults:  # those apply to one request, and are not stored
        assert sorted(repr(slot.options) for slot in after) == sorted(repr(slot.options) for slot in before)
