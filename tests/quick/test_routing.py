"""Replicas, servers in `urls`, nodes and fallbacks."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.config.schema import Model
from gateway.dialects.chat import CHAT, COMPLETIONS
from gateway.engines import client
from gateway.engines.vllm import Message, Placement, Vllm
from gateway.errors import ApiError
from gateway.routing import discovery, relay
from gateway.routing.lease import Ticket
from gateway.routing.pool import Pool
from tests.support import media
from tests.support.media import clip, part
from tests.support.running import user, wait_for


def routed(*servers, **settings):
    return {"model": "remote", "family": "qwen3-omni", "urls": [server.url for server in servers]} | settings


def test_the_same_media_or_conversation_goes_to_the_same_replica(lab):
    gateway = lab.gateway({"qwen": lab.model(replicas=2)})
    for opening in [[part(clip(shade))] for shade in range(3)] + [
        [f"Topic {number}"] for number in range(12)
    ]:
        turns = [user(*opening), {"role": "assistant", "content": "Yes"}, user("And?")]
        gateway.post(messages=turns[:1])
        gateway.post(messages=turns)
    pids = [each["pid"] for each in lab.requests()]
    assert pids[::2] == pids[1::2]
    assert len(set(pids)) == 2


def test_a_remote_server_is_read_for_its_name_version_and_context(lab):
    server = lab.server("--served-model-name", "theirs", "--max-model-len", "4096", "--api-key", "their-key")
    gateway = lab.gateway({"qwen": routed(server, api_key="their-key"), "keyless": routed(server)})
    assert gateway.post(part(media.video(30, fps=2))).json()["model"] == "qwen"
    assert gateway.inspect(part(media.video(30, fps=2)))["tokens"]["media"] <= 3072
    assert lab.last()["model"] == "theirs"
    assert lab.last()["messages"][0]["content"][0]["video_url"]["url"].startswith(
        "data:video/quicktime;base64,"
    )
    assert "set `api_key`" in gateway.http.get("/status").json()["models"][1]["workers"][0]["last_error"]


def test_a_server_that_refuses_the_kwargs_is_reported_with_the_option(lab):
    gateway = lab.gateway({"qwen": routed(lab.server("--no-trust-request-mm-kwargs"))})
    reply = gateway.post(part(clip()))
    assert reply.status_code == 502
    assert "--trust-request-mm-kwargs" in reply.text
    assert "--trust-request-mm-kwargs" in gateway.log
    assert gateway.post("Hi").status_code == 200


def test_on_0_22_an_interleaved_prefill_runs_alone_and_on_0_32_it_does_not(lab):
    old, new = lab.model(version="0.22.0+cpu"), lab.model()
    gateway = lab.gateway(
        {"old": old, "new": new, "far": routed(lab.server(env={"STANDIN_VERSION": "0.22.0"}))}
    )
    for model, most in (("old", 1), ("new", 3), ("far", 3)):
        lab.forget()
        with ThreadPoolExecutor() as pool, lab.gate() as gate:
            for _ in range(3):
                pool.submit(gateway.post, part(clip()), gate.before_reply, model=model)
            gate.wait(most)
            wait_for(lambda: gateway.metric("avgate_queue_depth") == 3 - most)  # noqa: B023
        assert max(each["running"] for each in lab.requests()) == most
    # Others may use that server too, so nothing could have it alone.
    assert lab.last()["mm_processor_kwargs"]["use_audio_in_video"] is False


@pytest.mark.parametrize(
    ("served", "status"),
    [("/models/qwen3-omni/", 200), ("/hub/models--Qwen--Qwen3-Omni/snapshots/1", 200), ("Qwen/Other", 503)],
)
def test_a_server_with_another_model_does_not_answer_for_this_one(lab, served, status):
    server = lab.server("--served-model-name", served)
    gateway = lab.start({"qwen": routed(server, model="Qwen/Qwen3-Omni", wait_s=1)})
    reply = gateway.post("Hi")
    assert reply.status_code == status
    assert ("correct `urls` or `model`" in reply.text) == (status == 503)


def test_a_failing_replica_is_set_aside_and_probed_back(lab):
    first, second = lab.server(), lab.server()
    gateway = lab.gateway({"qwen": routed(first, second)})
    first.kill()
    assert {gateway.post(f"Hi {number}").status_code for number in range(12)} == {200}
    again = lab.server(port=first.port)
    wait_for(lambda: gateway.workers()[f"127.0.0.1:{first.port}"]["state"] == "ready")
    assert {gateway.post(f"Hi {number}").status_code for number in range(20)} == {200}
    assert again.pid in {each["pid"] for each in lab.requests()}


def test_fallbacks_are_tried_in_order(lab):
    main, spare = lab.server(), lab.server()
    alias = {"name": "safe", "fallbacks": ["spare"]}
    gateway = lab.gateway({"main": routed(main, aliases=[alias], wait_s=0.2), "spare": routed(spare)})
    assert gateway.post("Hi", model="safe").status_code == 200
    main.kill()
    assert gateway.post(part(clip()), model="safe").json()["model"] == "safe"
    assert [each["pid"] for each in lab.requests()] == [main.pid, spare.pid]
    refused = gateway.post("Hi", model="main")
    assert refused.status_code == 503
    assert refused.headers["retry-after"] == "5"


def test_each_address_of_a_host_name_is_a_replica_as_they_change(lab, monkeypatch):
    port = lab.server(host="127.0.0.2").port
    lab.server(host="127.0.0.3", port=port)
    answer = {"127.0.0.2"}

    async def addresses(host, port):
        return set(answer)

    monkeypatch.setattr(discovery, "addresses", addresses)
    monkeypatch.setattr(discovery, "_CHECK_S", 0.02)

    async def scenario():
        pool = Pool("standin")
        servers = discovery.Discovery(pool, Model(model="remote", urls=[f"http://workers.test:{port}"]), None)
        for hosts in (["127.0.0.2"], ["127.0.0.2", "127.0.0.3"], ["127.0.0.3"]):
            answer.clear()
            answer.update(hosts)
            async with asyncio.timeout(10):
                while [each.name for each in pool.backends if each.available] != [
                    f"{host}:{port}" for host in hosts
                ]:
                    await asyncio.sleep(0.01)
        await servers.close()
        return pool.backends[0].engine

    assert asyncio.run(scenario()).context == 16384


def test_a_node_that_drains_finishes_its_streams(lab):
    node = lab.gateway({"qwen": lab.model("text")}, command="worker")
    gateway = lab.gateway({"qwen": {"model": "any/name", "urls": node.url}})
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        running = pool.submit(gateway.post, gate.after_first_token, stream=True)
        gate.wait()
        node.process.terminate()
        wait_for(lambda: [worker["state"] for worker in gateway.workers().values()] == ["down"])
    assert running.result().text.count("word") == 3


def test_a_machine_that_goes_silent_fails_its_streams(lab, monkeypatch):
    server = lab.server()
    monkeypatch.setattr(discovery, "_CHECK_S", 0.02)
    monkeypatch.setattr(client, "_CHECK_TIMEOUT_S", 0.2)
    payload = f'{{"prompt": "{lab.gate().after_first_token}", "stream": true}}'.encode()

    async def scenario():
        pool = Pool("standin")
        pool.max_queue, pool.wait_s = 1, 10
        servers = discovery.Discovery(pool, Model(model="remote", urls=[server.url]), None)
        lease = await pool.acquire(Ticket(""))
        reply = await relay.send(lease.backend, Message(COMPLETIONS, payload, {}), lease)
        server.send_signal(signal.SIGSTOP)
        with pytest.raises(ApiError, match="worker stopped"):
            await asyncio.wait_for(reply.more(), 10)
        await servers.close()

    asyncio.run(scenario())


def test_an_engine_that_would_drop_a_developer_message_gets_it_as_the_systems():
    body = {"messages": [{"role": "developer", "content": "Be brief."}]}
    for version, role in (("0.22.0", "system"), ("0.32.0", "developer")):
        message = Vllm(version, "m", 1024).write(CHAT, body, {}, Placement())
        assert json.loads(message.payload)["messages"][0]["role"] == role
