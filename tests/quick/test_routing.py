import asyncio
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import aiohttp
import pytest

from gateway.config.schema import Model
from gateway.errors import ApiError
from gateway.routing import policy, remote
from gateway.routing.pool import Pool, Ticket
from gateway.routing.relay import Outgoing, Relay
from tests.support import media
from tests.support.media import clip, part
from tests.support.running import user, wait_for


def backend(name="a", slots=None):
    facts = SimpleNamespace(slots=slots)
    return SimpleNamespace(
        name=name,
        available=True,
        facts=facts,
        in_flight=0,
        long_prefills=0,
        reserved=False,
        has_suspect=False,
        interruptions=0,
    )


def pool_of(*backends, max_queue=100):
    pool = Pool("m")
    pool.max_queue, pool.wait_s = max_queue, 10
    pool.set_backends(backends)
    return pool


async def queue(pool, *tickets):
    tasks = [asyncio.create_task(pool.acquire(ticket)) for ticket in tickets]
    await asyncio.sleep(0.01)
    return tasks


def test_losing_a_replica_moves_only_its_own_keys():
    backends = [backend(name) for name in "abcd"]
    before, after = (
        [policy.choose(among, b"%d" % key).name for key in range(400)] for among in (backends, backends[:3])
    )
    assert min(Counter(before).values()) > 70
    assert all(old in (new, "d") for old, new in zip(before, after, strict=True))


def test_one_popular_video_spills_over_to_other_replicas():
    backends = [backend(name) for name in "abcd"]
    for _ in range(40):
        policy.choose(backends, b"popular").in_flight += 1
    assert max(each.in_flight for each in backends) <= 13


def test_the_queue_is_fair_between_keys_and_sheds_the_greediest():
    async def scenario():
        pool = pool_of(backend(slots=2), max_queue=3)
        *greedy, polite = await queue(pool, *[Ticket("greedy") for _ in range(5)], Ticket("polite"))
        with pytest.raises(ApiError) as refusal:
            greedy[4].result()
        assert (refusal.value.status, refusal.value.retry_after_s) == (429, 2)
        greedy[0].result().release()
        await asyncio.sleep(0.01)
        assert (polite.done(), greedy[2].done()) == (True, False)

    asyncio.run(scenario())


def test_a_short_request_passes_waiting_videos():
    async def scenario():
        tasks = await queue(pool_of(backend(slots=4)), *[Ticket("", long=True) for _ in range(6)], Ticket(""))
        assert [task.done() for task in tasks] == [True] * 3 + [False] * 3 + [True]

    asyncio.run(scenario())


def test_a_request_that_needs_the_engine_alone_is_not_starved():
    async def scenario():
        only = backend()
        running, alone, later = await queue(pool_of(only), Ticket(""), Ticket("", alone=True), Ticket(""))
        running.result().release()
        await asyncio.sleep(0.01)
        assert (alone.done(), later.done()) == (True, False)
        alone.result().prefilled()
        later.cancel()  # just as it is served
        await asyncio.wait([later])
        assert only.in_flight == 1

    asyncio.run(scenario())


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
    assert (pids[::2], len(set(pids))) == (pids[1::2], 2)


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
    assert (
        reply.status_code,
        "--trust-request-mm-kwargs" in reply.text,
        "--trust-request-mm-kwargs" in gateway.log,
    ) == (502, True, True)
    assert gateway.post("Hi").status_code == 200


def test_on_0_22_an_interleaved_prefill_runs_alone_and_on_0_32_it_does_not(lab):
    old, new = lab.model(version="0.22.0+cpu"), lab.model()
    gateway = lab.gateway(
        {"old": old, "new": new, "far": routed(lab.server(env={"STANDIN_VERSION": "0.22.0"}))}
    )
    for model, most in (("old", 1), ("new", 3), ("far", 3)):
        gateway.inspect(part(clip()), model=model)
        lab.forget()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: gateway.post(part(clip()), "!slow=0.7", model=name), [model] * 3))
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
    assert (reply.status_code, "correct `urls` or `model`" in reply.text) == (status, status == 503)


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
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")


def test_a_name_stands_for_all_its_addresses_as_they_change(lab, monkeypatch):
    port = lab.server(host="127.0.0.2").port
    lab.server(host="127.0.0.3", port=port)
    answer = {"127.0.0.2"}

    async def addresses(host, port):
        return set(answer)

    monkeypatch.setattr(remote, "addresses", addresses)
    monkeypatch.setattr(remote, "_CHECK_S", 0.02)

    async def scenario():
        pool = Pool("standin")
        discovery = remote.Discovery(pool, Model(model="remote", urls=[f"http://workers.test:{port}"]))
        for hosts in (["127.0.0.2"], ["127.0.0.2", "127.0.0.3"], ["127.0.0.3"]):
            answer.clear()
            answer.update(hosts)
            async with asyncio.timeout(10):
                while [each.name for each in pool.backends if each.available] != [
                    f"{host}:{port}" for host in hosts
                ]:
                    await asyncio.sleep(0.01)
        await discovery.close()
        return pool.backends[0].facts

    assert asyncio.run(scenario()).context == 16384


def test_a_node_that_drains_finishes_its_streams(lab):
    node = lab.gateway({"qwen": lab.model("text")}, command="worker")
    gateway = lab.gateway({"qwen": {"model": "any/name", "urls": node.url}})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(gateway.post, "!pace=1.5", stream=True)
        wait_for(lab.requests)
        node.process.terminate()
        assert running.result().text.count("word") == 3


def test_a_machine_that_goes_silent_fails_its_streams(lab, monkeypatch):
    server = lab.server()
    monkeypatch.setattr(remote, "_CHECK_S", 0.02)
    monkeypatch.setattr("gateway.routing.backend._CHECK_TIMEOUT", aiohttp.ClientTimeout(0.2))

    async def encode(_):
        return b'{"prompt": "!pace=60", "stream": true}'

    async def scenario():
        pool = pool_of()
        discovery = remote.Discovery(pool, Model(model="remote", urls=[server.url]))
        request = Outgoing("/v1/completions", "m", encode, {}, bytes)
        reply = await Relay().send(pool, Ticket(""), request)
        server.send_signal(signal.SIGSTOP)
        with pytest.raises(ApiError, match="worker stopped"):
            await asyncio.wait_for(reply.more(), 10)
        await discovery.close()

    asyncio.run(scenario())
