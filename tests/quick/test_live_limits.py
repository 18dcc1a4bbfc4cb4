"""Who may open a live session, what it may hold, and how it ends."""

import json
import re
import socket

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support import live, voices
from tests.support.live import Session, message, silence, speech
from tests.support.running import wait_for

KEYS = [
    {"key": "first", "name": "ann"},
    {"key": "single", "name": "bob", "concurrency": 1},
    {"key": "slow", "name": "cat", "requests_per_minute": 2},
    {"key": "mute", "name": "dan", "models": ["qwen"]},
]


@pytest.fixture(scope="module")
def gateway(shared_lab):
    models = {"qwen": live.talker(shared_lab), "tts-1": voices.voice_model(shared_lab)}
    return shared_lab.gateway(models, keys=KEYS, live={"max_sessions": 4})


@pytest.fixture(autouse=True)
def _sessions_have_ended(gateway):
    wait_for(lambda: not gateway.metric("avgate_live_sessions"))


def refusal(gateway, *arguments, **options):
    with pytest.raises(InvalidStatus) as caught:
        Session(gateway, *arguments, **options)
    response = caught.value.response
    return response.status_code, json.loads(response.body)["error"]["code"]


def ending(session):
    """The last event's code, and the code of the close."""
    code = session.error()["code"]
    with pytest.raises(ConnectionClosed) as caught:
        session.read()
    return code, caught.value.rcvd.code


def test_the_handshake_is_checked_as_any_request_is(gateway):
    beta = {"additional_headers": {"Authorization": "Bearer first", "OpenAI-Beta": "realtime=v1"}}
    assert refusal(gateway, key="wrong") == (401, "invalid_api_key")
    assert refusal(gateway, options={"origin": "http://other.example"}) == (403, "origin_not_allowed")
    assert refusal(gateway, "?model=other") == (404, "model_not_found")
    assert refusal(gateway, "?model=tts-1", key="mute") == (404, "model_not_found")
    assert refusal(gateway, "/other") == (404, "unknown_route")
    assert refusal(gateway, options=beta) == (400, "unsupported_protocol")
    assert gateway.http.get("/v1/realtime").status_code == 426


def test_a_browser_sends_its_key_as_a_subprotocol(gateway):
    def as_browser(key):
        offered = ["realtime", f"openai-insecure-api-key.{key}"]
        return {"additional_headers": {}, "subprotocols": offered, "origin": gateway.url}

    with Session(gateway, options=as_browser("%66irst")) as session:
        assert session.socket.subprotocol == "realtime"
    assert refusal(gateway, options=as_browser("wrong")) == (401, "invalid_api_key")
    assert "insecure" not in gateway.log


def test_a_key_without_a_voice_gets_text(gateway):
    with Session(gateway, key="mute") as session:
        assert session.settings["output_modalities"] == ["text"]
        session.send("response.create", response={"output_modalities": ["audio"]})
        assert session.error()["code"] == "unsupported_modality"


def test_a_session_holds_one_of_its_key_s_places_and_each_response_counts_against_its_rate(gateway):
    with Session(gateway, key="single") as session:
        assert refusal(gateway, key="single") == (429, "concurrency_limit_exceeded")
        assert session.say()["status"] == "completed"
    with Session(gateway, key="slow") as session:
        assert session.respond()["status"] == "completed"
        assert session.respond()["status_details"]["error"]["code"] == "rate_limit_exceeded"


def test_one_key_cannot_take_the_last_sessions(gateway):
    with Session(gateway), Session(gateway), Session(gateway):
        assert refusal(gateway) == (429, "too_many_sessions")
        with Session(gateway, key="mute"):
            assert gateway.metric("avgate_live_sessions") == 4


def test_a_response_is_logged_and_counted_and_a_prefill_is_not(gateway, shared_lab):
    headers = {"Authorization": "Bearer first", "X-Request-Id": "talk"}
    before = gateway.metric("avgate_tokens_total", modality="output")
    prefills = gateway.metric("avgate_live_prefills_total", outcome="ok")
    with Session(gateway, options={"additional_headers": headers}) as session:
        session.play(speech(1) + silence(0.4))
        wait_for(lambda: gateway.metric("avgate_live_prefills_total", outcome="ok") > prefills)
        session.play(silence(1))
        session.response()
    wait_for(lambda: "id=talk endpoint=realtime_session status=101" in gateway.log)
    assert re.search(r"id=talk\.\d+ endpoint=realtime status=200 .*model=qwen .*key=ann", gateway.log)
    assert gateway.metric("avgate_tokens_total", modality="output") - before == 10
    assert gateway.metric("avgate_live_first_output_seconds_count", model="qwen")
    assert len({each["body"]["cache_salt"] for each in shared_lab.requests()[-2:]}) == 1


def test_a_client_that_leaves_stops_the_engine(gateway, shared_lab):
    gate, before = shared_lab.gate(), len(shared_lab.events("aborted"))
    with Session(gateway) as session:
        session.send("response.create", response={"instructions": gate.before_reply})
        gate.wait()
    wait_for(lambda: len(shared_lab.events("aborted")) > before)


@pytest.mark.parametrize("pieces", [["a" * (17 << 20)], ["a"] * 70_000], ids=["size", "fragments"])
def test_a_message_over_the_limits_closes_the_session(gateway, pieces):
    with Session(gateway) as session, pytest.raises(ConnectionClosed):
        session.socket.send(pieces)
        session.read()
    wait_for(lambda: not gateway.metric("avgate_live_sessions"))
    assert "Traceback" not in gateway.log


def test_a_worker_s_death_loses_only_the_current_answer(lab):
    gateway = lab.gateway({"qwen": live.talker(lab)})
    with Session(gateway) as session:
        session.show()
        session.say()
        assert session.ask("!cut")["status_details"]["error"]["code"] == "worker_lost"
        session.show(1)
        assert session.say()["status"] == "completed"
    body = [each["body"] for each in lab.requests() if each["body"].get("stream")][-1]
    assert [turn["role"] for turn in body["messages"]] == ["user", "assistant"] * 2 + ["user"]
    assert str(body).count("'type': 'image_url'") == 2
    assert gateway.metric("avgate_retries_total", reason="not_cached")  # the new worker got the files again
    assert len(lab.events("start")) == 2


def test_a_fallback_answers_from_its_own_view_of_the_conversation(lab):
    server = lab.server(env={"STANDIN_TALKS": "1"})
    first = {"model": "remote", "family": "qwen3-omni", "urls": server.url}
    models = {
        "first": first | {"aliases": [{"name": "any", "fallbacks": "deaf"}]},
        "deaf": live.talker(lab, "qwen3-vl", ears="whisper"),
        "whisper": lab.model("whisper", env={"STANDIN_HEARS": "Hello."}),
    }
    with Session(lab.gateway(models), "?model=any") as session:
        session.say()
        server.kill()
        assert session.ask("And now?")["status"] == "completed"
    assert lab.last()["messages"][0] == {"role": "user", "content": "Hello."}


def test_sessions_end_when_idle_stalled_revoked_or_old_and_a_drain_finishes_the_answer(lab):
    models = {"qwen": live.talker(lab), "tts-1": voices.voice_model(lab)}
    gateway = lab.gateway(models, keys=["one", "two"])
    with Session(gateway, key="two") as session:
        gateway.reload(keys=["one"])
        assert ending(session) == ("invalid_api_key", 1008)

    gateway.reload(live={"max_duration_s": 0.1})
    with Session(gateway) as session:
        assert ending(session) == ("session_expired", 1000)

    gateway.reload(live={"idle_timeout_s": 0.4})
    with Session(gateway) as session:
        assert ending(session) == ("session_idle", 1000)

    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    narrow.connect(("127.0.0.1", int(gateway.url.rpartition(":")[2])))
    with Session(gateway, options={"sock": narrow, "max_queue": 1, "close_timeout": 0}) as session:
        session.send("response.create", response={"instructions": "!sentences=1000"})
        wait_for(lambda: gateway.metric("avgate_live_sessions_ended_total", reason="slow_client"))
    assert len(voices.spoken(lab)) < 200
    assert not any(worker["in_flight"] for worker in gateway.workers().values())

    gateway.reload(live={})
    with Session(gateway) as quiet, Session(gateway) as answering:
        with lab.gate() as gate:
            answering.add(message(gate.before_reply))
            answering.send("response.create")
            gate.wait()
            gateway.process.terminate()
            assert ending(quiet) == ("server_shutting_down", 1012)
        assert answering.response()["status"] == "completed"
        assert ending(answering) == ("server_shutting_down", 1012)
    assert gateway.process.wait(20) == 0
    assert "Traceback" not in gateway.log


def test_a_client_that_turned_truncation_off_is_told_when_items_are_dropped(gateway):
    with Session(gateway, truncation="disabled") as session:
        for _ in range(3):
            session.send("conversation.item.create", item=message("word " * 160_000))
        assert "oldest items were dropped" in session.error()["message"]
