"""Anthropic's client: sound and video, which go to the engine as chat, and its files and models."""

import asyncio
import contextlib
import json
from datetime import timedelta

import anthropic
import httpx2
import pytest

from gateway.dialects import events
from gateway.dialects.messages_reply import MessageWriter
from gateway.dialects.messages_request import to_chat
from gateway.errors import ApiError
from tests.support import media
from tests.support.running import user

VIDEO = {"type": "document", "source": {"type": "base64", "data": media.b64(media.clip())}}


@pytest.fixture(scope="module")
def gateway(shared_lab):
    return shared_lab.gateway({"omni": shared_lab.model(aliases="alias")}, keys=["a", "b"])


@pytest.fixture
def client(gateway):
    with anthropic.Anthropic(base_url=gateway.url, api_key="a", max_retries=0) as client:
        yield client


def test_a_video_and_its_sound_reach_the_engine_as_they_do_from_chat(gateway, client, shared_lab):
    gateway.post(VIDEO, "Why?", max_tokens=2)
    from_chat = shared_lab.last()
    reply = client.messages.with_raw_response.create(
        model="alias", max_tokens=2, messages=[user(VIDEO, "Why?")]
    )
    assert shared_lab.requests()[-1]["path"] == "/v1/chat/completions"
    assert shared_lab.last() == from_chat
    assert "x-avgate-warning" not in reply.headers
    message = reply.parse()
    assert message.model == "alias"
    assert message.stop_reason == "max_tokens"
    assert message.content[0].text.endswith(" word")


def test_an_error_in_mid_stream_is_raised_by_the_client(client):
    turns = [user(VIDEO, "!break")]
    with (
        pytest.raises(anthropic.APIStatusError, match="The engine failed"),
        client.messages.stream(model="omni", max_tokens=9, messages=turns) as stream,
    ):
        stream.until_done()


def test_a_recording_in_windows_is_answered_in_anthropics_shape(client):
    sound = VIDEO | {"source": {"type": "base64", "data": media.b64(media.wav(media.babble(40)))}}
    for joins in (True, False):
        request = {
            "messages": [user(sound, "Who?")],
            "extra_body": {"windows": {"seconds": 25, "join": joins}},
        }
        with client.messages.stream(model="omni", max_tokens=50, **request) as stream:
            message = stream.get_final_message()
        assert message.content[0].text.startswith("[0:00 to ") == joins
        assert message.usage.input_tokens == (20 if joins else 30)


def test_a_conversation_with_tools_becomes_chat():
    call = {"type": "tool_use", "id": "1", "name": "look", "input": {"at": 2}}
    chat = to_chat(
        {
            "system": [
                {"type": "text", "text": text} for text in ("x-anthropic-billing-header: 7", "Be brief.")
            ],
            "messages": [
                {"role": "user", "content": "Look"},
                {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, call]},
                user({"type": "tool_result", "tool_use_id": "1", "content": "A cat"}, "And?"),
            ],
            "tools": [{"name": "look", "input_schema": {}}],
            "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
            "stop_sequences": ["END"],
            "thinking": {"type": "disabled"},
        }
    )
    function = {"name": "look", "arguments": '{"at": 2}'}
    assert chat["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Look"},
        {
            "role": "assistant",
            "content": "",
            "reasoning": "Hm",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "A cat"},
        {"role": "user", "content": "And?"},
    ]
    assert chat["tool_choice"] == "required"
    assert chat["parallel_tool_calls"] is False
    assert chat["stop"] == ["END"]
    assert chat["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"messages": [user({"type": "server_tool_use"})]}, "messages[0].content[0]"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0]"),
        ({"messages": [], "tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0]"),
        ({"messages": [], "thinking": {"type": "enabled"}}, "thinking"),
    ],
)
def test_what_chat_cannot_carry_is_refused_by_name(body, param):
    with pytest.raises(ApiError) as refusal:
        to_chat(body)
    assert refusal.value.param == param


def called(arguments):
    return {"tool_calls": [{"index": 0, "id": "1", "function": {"name": "look", "arguments": arguments}}]}


def as_the_client_reads(stream):
    """The message that Anthropic's client builds from a stream."""
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=stream))
    client = anthropic.Anthropic(
        base_url="http://127.0.0.1", api_key="a", http_client=httpx2.Client(transport=transport)
    )
    with contextlib.closing(client), client.messages.stream(model="m", max_tokens=1, messages=[]) as reply:
        return reply.get_final_message().to_dict()


@pytest.mark.parametrize(
    ("message", "ending", "kinds", "stop_reason"),
    [
        (
            {"reasoning": "Hm", "content": "So"} | called('{"at": 2}'),
            {},
            "thinking text tool_use",
            "tool_use",
        ),
        (called('{"at": '), {"finish_reason": "length"}, "text", "max_tokens"),
        ({"content": "[DONE]"}, {"stop_reason": "END"}, "text", "stop_sequence"),
        ({"content": "So"}, {"stop_reason": 151645}, "text", "end_turn"),
    ],
)
def test_a_stream_builds_the_same_message_as_a_whole_reply(message, ending, kinds, stop_reason):
    ending = {"finish_reason": "stop"} | ending
    usage = {"prompt_tokens": 9, "completion_tokens": 3, "prompt_tokens_details": {"cached_tokens": 4}}
    reply = json.dumps({"choices": [{"message": message} | ending], "usage": usage})
    whole = json.loads(asyncio.run(MessageWriter("m", "1").write(reply.encode(), streamed=False)))
    assert [block["type"] for block in whole["content"]] == kinds.split()
    assert whole["stop_reason"] == stop_reason
    assert whole["usage"] == {"input_tokens": 5, "cache_read_input_tokens": 4, "output_tokens": 3}

    chunks = [{"choices": [{"delta": {name: value}}]} for name, value in message.items()]
    chunks += [{"choices": [{"delta": {}} | ending]}, {"choices": [], "usage": usage}]
    writer, frames = MessageWriter("m", "1"), [*map(events.frame, chunks), events.DONE]
    streamed = as_the_client_reads(
        b"".join(asyncio.run(writer.write(each, streamed=True)) for each in frames)
    )
    for ours, theirs in zip(whole.pop("content"), streamed["content"], strict=True):
        assert bool(ours.pop("signature", None)) == bool(theirs.get("signature"))
        assert ours.items() <= theirs.items()
    assert whole.items() <= streamed.items()


def test_replies_and_errors_have_a_request_id_and_anthropics_envelope(client):
    message = client.messages.create(model="omni", max_tokens=1, messages=[user("Hi")])
    assert len(message._request_id) == 24
    with pytest.raises(anthropic.NotFoundError) as missing:
        client.files.retrieve_metadata("file-0")
    assert missing.value.request_id
    assert missing.value.body["type"] == "error"
    assert missing.value.body["error"]["type"] == "not_found_error"


def test_models_have_anthropics_fields(gateway, client):
    listed = list(client.models.list())
    assert [model.display_name for model in listed] == ["omni", "alias"]
    model = anthropic.types.ModelInfo.model_validate(client.models.retrieve("alias").to_dict())
    assert model.max_input_tokens == 16384
    assert gateway.client().models.retrieve("alias").object == "model"


def test_files_have_anthropics_fields_and_stay_with_their_key(gateway, client):
    uploads = [
        client.files.upload(file=(f"{number}.bin", b"x" * 5, "video/mp4"), expires_in_seconds=3600)
        for number in range(3)
    ]
    file = anthropic.types.FileMetadata.model_validate(uploads[0].to_dict())
    assert file.size_bytes == 5
    assert file.mime_type == "video/mp4"
    assert file.expires_at - file.created_at == timedelta(hours=1)
    assert client.beta.files.retrieve_metadata(file.id).filename == "0.bin"
    assert client.files.download(file.id).read() == b"xxxxx"
    assert [each.id for each in client.files.list(limit=2)] == [each.id for each in reversed(uploads)]
    assert [each.id for each in client.files.list(ids=[file.id, "file-0"])] == [file.id]
    assert gateway.client().files.retrieve(file.id).bytes == 5
    assert list(client.with_options(api_key="b").files.list()) == []
    assert client.files.delete(file.id).type == "file_deleted"
    assert len(list(client.files.list())) == 2
