"""The shape of the Helm chart, as processes: two gateways that share uploads, before two worker nodes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.support import media
from tests.support.running import alive, user, wait_for

NODE_KEY = "node-key"


@pytest.fixture(scope="module")
def cluster(shared_lab):
    lab = shared_lab
    nodes = [lab.start({"qwen": lab.model()}, command="worker", keys=[NODE_KEY]) for _ in range(2)]
    # The gateways cannot read the checkpoint: all that they know of the model comes from the nodes.
    model = {"model": str(lab.folder / "absent"), "urls": [node.url for node in nodes], "api_key": NODE_KEY}
    for node in nodes:
        node.ready()
    gateways = [
        lab.start(
            {"qwen": model},
            data_dir=str(lab.folder / "shared"),
            cache_dir=str(lab.folder / f"cache-{number}"),
            keys=["alice", "bob", {"key": "slow", "requests_per_minute": 1}],
        )
        for number in range(2)
    ]
    for gateway in gateways:
        gateway.ready()
        assert states(gateway) == ["ready", "ready"]
    return SimpleNamespace(lab=lab, nodes=nodes, gateways=gateways)


def states(gateway):
    return [worker["state"] for worker in gateway.workers().values()]


def as_key(key):
    return {"Authorization": f"Bearer {key}"}


def test_a_file_uploaded_to_one_gateway_is_used_through_the_other(cluster):
    first, second = cluster.gateways
    uploaded = first.client().files.create(file=("clip.mp4", media.clip()), purpose="user_data")
    part = {"type": "file", "file": {"file_id": uploaded.id}}

    assert second.post(part, "What happens?").status_code == 200
    through_second = cluster.lab.requests()[-1]
    video = through_second["body"]["messages"][0]["content"][0]
    assert video["video_url"]["url"].startswith("data:")  # a node shares no disk with a gateway
    assert media.frames_of(media.content_of(video))

    # A follow-up finds the engine that has the video cached, whichever gateway takes it.
    assert first.post(part, "And then?").status_code == 200
    through_first = cluster.lab.requests()[-1]
    assert through_first["pid"] == through_second["pid"]
    assert through_first["body"]["messages"][0]["content"][0]["uuid"] == video["uuid"]

    assert second.post(part, "Whose?", headers=as_key("bob")).json()["error"]["code"] == "file_not_found"
    second.client().files.delete(uploaded.id)
    assert first.post(part, "Still there?").json()["error"]["code"] == "file_not_found"


def test_each_gateway_counts_a_keys_rate_by_itself(cluster):
    for gateway in cluster.gateways:
        assert [gateway.post("Hello", headers=as_key("slow")).status_code for _ in range(2)] == [200, 429]


def test_a_node_takes_only_the_gateways_key(cluster):
    assert cluster.nodes[0].post("Hello", headers=as_key("alice")).status_code == 401


def test_no_request_fails_when_a_node_is_killed_under_load(cluster):
    """It comes last, because the node stays dead."""
    victim, survivor = cluster.nodes
    engine = victim.workers()["qwen-0"]["pid"]
    done, answers = threading.Event(), []

    def keep_asking(number):
        client = cluster.gateways[number % 2].client()
        for turn in range(100):
            if done.is_set():
                return
            messages = [user(f"!slow=0.2 client {number}, turn {turn}")]
            reply = client.chat.completions.create(model="qwen", messages=messages)
            answers.append(reply.choices[0].message.content)

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(keep_asking, number) for number in range(8)]
        try:
            wait_for(lambda: len(answers) >= 16 and victim.workers()["qwen-0"]["in_flight"] >= 3)
            victim.process.kill()
            before = len(answers)
            wait_for(lambda: len(answers) >= before + 32 or any(client.done() for client in clients))
        finally:
            done.set()
        for client in clients:
            client.result()  # raises what a request failed with; the clients never retry

    assert len(set(answers)) == len(answers) >= before + 32
    assert sum(gateway.metric("avgate_retries_total") for gateway in cluster.gateways) > 0
    wait_for(lambda: not alive(engine))
    for gateway in cluster.gateways:
        wait_for(lambda gateway=gateway: states(gateway) == ["down", "ready"])
        assert gateway.http.get("/ready").status_code == 200
    assert survivor.workers()["qwen-0"]["restarts"] == 0
