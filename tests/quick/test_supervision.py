import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from tests.support import batches, media
from tests.support.running import alive, avgate, user, wait_for
from worker.states import TRANSITIONS, State


def state(gateway, name="qwen-0"):
    return gateway.workers()[name]["state"]


def processes(lab):
    return [pid for start in lab.events("start") for pid in (start["pid"], start["core"])]


def test_every_state_can_be_reached_and_left():
    assert (
        set(TRANSITIONS) == {target for row in TRANSITIONS.values() for target in row.values()} == set(State)
    )


@pytest.mark.parametrize(("version", "trusted"), [("0.22.0+cpu", False), ("0.32.0+cpu", True)])
def test_a_worker_gets_its_versions_options_and_is_ready_after_a_clip_with_sound(lab, version, trusted):
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        env = {"STANDIN_START_GATE": gate.number}
        model = lab.model(version=version, args=["--max_num_batched_tokens=4096"], env=env)
        gateway = lab.start({"qwen": model}, env={"AVGATE_API_KEYS": "none"})
        assert gateway.http.get("/health").status_code == 200
        assert gateway.http.get("/ready").status_code == 503
        waiting = pool.submit(gateway.post, "This waits for the start")
        wait_for(lambda: "qwen-0: loading weights" in gateway.log)
    assert waiting.result().status_code == 200
    assert gateway.http.get("/ready").status_code == 200
    (start,) = lab.events("start")
    argv = start["argv"]
    assert ("--trust-request-mm-kwargs" in argv) is trusted
    assert argv[argv.index("--max-num-batched-tokens") + 1] == "4096"
    assert Path(argv[argv.index("--uds") + 1]).parent.stat().st_mode & 0o777 == 0o700
    assert start["env"]["VLLM_NO_USAGE_STATS"] == "1"
    assert "AVGATE_API_KEYS" not in start["env"]
    first = lab.events("request")[0]["body"]
    assert abs(media.samples_of(media.content_of(first["messages"][0]["content"][0]))).max() > 0.2


@pytest.mark.parametrize(
    ("cause", "remedy", "starts"),
    [
        (
            "ValueError: To serve at least one request with the model's max seq len",
            "Lower --max-model-len",
            1,
        ),
        ("OSError: something new", "full output is in", 3),
    ],
)
def test_a_failed_start_reports_the_root_cause_and_does_not_loop(lab, cause, remedy, starts):
    gateway = lab.start({"qwen": lab.model(env={"STANDIN_START": cause})})
    assert gateway.process.wait(30) == 1
    last = gateway.log.splitlines()[-1]
    assert cause in last
    assert remedy in last
    assert "initialization failed" not in last
    assert len(lab.events("start")) == starts
    assert not any(map(alive, processes(lab)))


def test_one_failed_model_leaves_the_others_serving(lab):
    broken = lab.model(env={"STANDIN_START": "ValueError: Model architectures are not supported for now"})
    gateway = lab.gateway({"broken": broken, "qwen": lab.model()})
    reply = gateway.post("Hi", model="broken")
    assert reply.status_code == 503
    assert "Set `engine`" in reply.text
    assert gateway.post("Hi", model="qwen").status_code == 200
    assert "ERROR broken is not served" in gateway.log
    assert "/v1, with qwen\n" in gateway.log


def test_the_gateway_exits_if_only_the_ears_of_a_failed_model_run(lab):
    env = {"STANDIN_START": "ValueError: Model architectures are not supported for now"}
    gateway = lab.start(
        {"qwen": lab.model("qwen3-vl", env=env, ears="whisper"), "whisper": lab.model("whisper")}
    )
    assert gateway.process.wait(30) == 1
    assert "qwen-0 failed to start" in gateway.log.splitlines()[-1]
    assert "Ready: " not in gateway.log


def test_a_killed_worker_restarts_and_a_running_request_is_answered(lab):
    gateway = lab.gateway({"qwen": lab.model()})
    first = processes(lab)
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        running = pool.submit(gateway.post, gate.before_reply)
        gate.wait()
        os.kill(first[0], signal.SIGKILL)
    assert running.result().status_code == 200
    assert not any(map(alive, first))
    shown = avgate("status", "--url", gateway.url).stdout
    assert shown.splitlines()[1].split() == ["qwen", "qwen-0", "ready", "0.32.0+cpu", "0", "0", "1"]
    assert "killed by signal 9" in shown


def test_a_request_that_kills_twice_is_refused_and_a_bystander_is_not(lab):
    gateway = lab.gateway({"qwen": lab.model()})
    with ThreadPoolExecutor() as pool:
        bystanders = [pool.submit(gateway.post, "!slow=0.7") for _ in range(2)]
        wait_for(lambda: len(lab.requests()) == 2)
        assert gateway.post("!die").json()["error"]["code"] == "request_kills_worker"
        assert [each.result().status_code for each in bystanders] == [200, 200]
    assert gateway.post("!die").status_code == 422
    assert sum("!die" in str(each) for each in lab.requests()) == 2


def test_a_stream_that_has_begun_is_not_replayed(lab):
    gateway = lab.gateway({"qwen": lab.model()})
    words = []
    with pytest.raises(openai.APIError, match="worker stopped"):
        words.extend(
            gateway.client().chat.completions.create(model="qwen", messages=[user("!cut")], stream=True)
        )
    assert len(words) == 2
    assert len(lab.requests()) == 1


def test_a_frozen_engine_is_replaced_and_a_long_prefill_is_not(lab):
    gateway = lab.gateway({"qwen": lab.model(stall_timeout_s=4)})
    assert gateway.post("!busy=2.8").status_code == 200
    assert gateway.workers()["qwen-0"]["restarts"] == 0
    os.kill(processes(lab)[0], signal.SIGSTOP)
    assert gateway.http.get("/metrics", timeout=2).status_code == 200
    assert gateway.post("Hi").status_code == 200
    assert "no progress" in gateway.workers()["qwen-0"]["last_error"]


def test_a_worker_past_its_memory_limit_is_drained_and_recycled(lab):
    gateway = lab.gateway({"qwen": lab.model(max_host_memory_bytes="200MiB", stall_timeout_s=4)})
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        running = pool.submit(gateway.post, f"!grow {gate.after_first_token}", stream=True)
        wait_for(lambda: state(gateway) == "recycling")
    assert running.result().text.count("word") == 3
    wait_for(lambda: gateway.workers()["qwen-0"]["restarts"] == 1 and state(gateway) == "ready")
    assert "host-memory limit" in gateway.workers()["qwen-0"]["last_error"]


def test_nothing_outlives_a_killed_supervisor(lab):
    gateway = lab.gateway({"qwen": lab.model()})
    children = [*processes(lab), *(decoder.pid for decoder in gateway.decoders())]
    assert gateway.post(media.part(media.image())).status_code == 200
    for pid in children:
        os.kill(pid, signal.SIGSTOP)
    gateway.process.kill()
    wait_for(lambda: not any(map(alive, children)), 10)


def test_sigterm_drains(lab):
    gateway = lab.gateway({"qwen": lab.model()})
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        running = pool.submit(gateway.post, gate.after_first_token, stream=True)
        gate.wait()
        gateway.process.terminate()
        wait_for(lambda: "Draining" in gateway.log)
    assert running.result().text.endswith("[DONE]\n\n")
    assert gateway.process.wait(15) == 0
    assert not any(map(alive, processes(lab)))
    with pytest.raises(httpx.ConnectError):
        gateway.post("Hi")


def on_gpu(lab, **settings):
    return lab.model("text", "0.32.0", **settings)


def test_replicas_and_tensor_parallelism_get_their_gpus_and_start_one_at_a_time(lab):
    models = {
        "wide": on_gpu(lab, tensor_parallel=2, gpus=[1, 2], gpu_memory=0.5),
        "many": on_gpu(lab, replicas=2, gpu_memory=0.4),
    }
    gateway = lab.gateway(models, env=lab.gpus(*[(96, 96)] * 3))
    assert sorted((start["name"], start["env"]["CUDA_VISIBLE_DEVICES"]) for start in lab.events("start")) == [
        ("many", "0"),
        ("many", "0"),
        ("wide", "1,2"),
    ]
    assert [each["event"] for each in lab.events("start", "listening") if each["name"] == "many"] == [
        "start",
        "listening",
    ] * 2
    assert not any("--enable-sleep-mode" in start["argv"] for start in lab.events("start"))
    assert gateway.metric("avgate_gpu_memory_total_bytes", gpu="2") == 96 << 30


def test_a_restart_waits_until_the_gpus_memory_is_seen_free(lab):
    gateway = lab.gateway({"qwen": on_gpu(lab)}, env=lab.gpus((96, 96)))
    lab.gpus((96, 10))
    os.kill(processes(lab)[0], signal.SIGKILL)
    wait_for(lambda: "GPU memory" in gateway.workers()["qwen-0"]["phase"])
    assert len(lab.events("start")) == 1
    lab.gpus((96, 96))
    assert gateway.post("Hi").status_code == 200


def test_models_that_do_not_fit_together_sleep_in_turn(lab):
    gateway = lab.gateway(
        {"a": on_gpu(lab), "b": on_gpu(lab, on_demand=True, idle_timeout_s=1)},
        env=lab.gpus((96, 96)),
        swap_turn_s=1,
    )
    assert state(gateway, "a-0") == "ready"
    assert state(gateway, "b-0") == "stopped"
    assert gateway.post("Hi", model="b").status_code == 200
    wait_for(lambda: state(gateway, "b-0") == "asleep")
    wait_for(lambda: state(gateway, "a-0") == "ready")
    story = [(each["name"], each["event"]) for each in lab.events("start", "sleep", "wake_up")]
    assert story == [("a", "start"), ("a", "sleep"), ("b", "start"), ("b", "sleep"), ("a", "wake_up")]


def test_a_swap_waits_for_replies_however_long_they_take(lab):
    gateway = lab.gateway(
        {"a": on_gpu(lab), "b": on_gpu(lab)}, env=lab.gpus((96, 96)), swap_turn_s=0, drain_s=0
    )
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        stream = pool.submit(gateway.post, gate.after_first_token, stream=True)
        whole = pool.submit(gateway.post, gate.before_reply)
        gate.wait(2)

        # A model whose clients have left is no reason to go on yielding.
        body = {"model": "b", "messages": [user("Hi")]}
        with pytest.raises(httpx.ReadTimeout):
            gateway.http.post("/v1/chat/completions", json=body, timeout=2)
        wait_for(lambda: "a-0: yielding" in gateway.log)
        wait_for(lambda: state(gateway, "a-0") == "ready")

        rival = pool.submit(gateway.post, "Hi", model="b")
        wait_for(lambda: state(gateway, "a-0") == "yielding")
    assert stream.result().text.count("word") == 3
    assert whole.result().status_code == 200
    assert rival.result().status_code == 200
    assert gate.arrivals() == 2


def test_an_engine_that_freezes_while_it_yields_is_killed(lab):
    models = {"a": on_gpu(lab, stall_timeout_s=3), "b": on_gpu(lab)}
    gateway = lab.gateway(models, env=lab.gpus((96, 96)), swap_turn_s=0)
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        held = pool.submit(gateway.post, gate.before_reply)
        gate.wait()
        rival = pool.submit(gateway.post, "Hi", model="b")
        wait_for(lambda: state(gateway, "a-0") == "yielding")
        os.kill(processes(lab)[0], signal.SIGSTOP)
        assert rival.result().status_code == 200
    assert held.result().status_code == 200


def test_a_model_displaces_nobody_until_it_has_its_weights(lab):
    absent = on_gpu(lab, on_demand=True, wait_s=1) | {"model": str(lab.folder / "absent")}
    gateway = lab.gateway({"a": on_gpu(lab), "b": absent}, env=lab.gpus((96, 96)), swap_turn_s=0)
    assert gateway.post("Hi", model="b").status_code == 503
    assert state(gateway, "a-0") == "ready"
    assert lab.events("sleep") == []


def test_a_response_that_was_only_announced_moves_to_the_next_worker(lab):
    gateway = lab.gateway({"qwen": lab.model("text")})
    with ThreadPoolExecutor() as pool, lab.gate() as gate:
        body = {"input": gate.before_reply, "stream": True}
        running = pool.submit(gateway.http.post, "/v1/responses", json=body)
        gate.wait()
        os.kill(processes(lab)[0], signal.SIGKILL)
    assert running.result().text.count("event: response.created") == 1
    assert running.result().text.count("event: response.completed") == 1


def test_two_busy_models_neither_starve_nor_thrash(lab):
    gateway = lab.gateway({"a": on_gpu(lab), "b": on_gpu(lab)}, env=lab.gpus((96, 96)), swap_turn_s=2)
    done = threading.Event()

    def keep_asking(model):
        statuses = []
        while not done.is_set():
            statuses.append(gateway.post("!slow=1", model=model).status_code)
        return statuses

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking, model) for model in "aabb"]
        try:
            wait_for(lambda: len(lab.events("sleep")) >= 3)
        finally:
            done.set()
    for client in clients:
        assert set(client.result()) == {200}
    assert {request["name"] for request in lab.requests()} == {"a", "b"}
    sleeps = [each["at"] for each in lab.events("sleep")]
    assert sleeps[2] - sleeps[1] > 2


def test_where_sleep_is_unavailable_the_model_is_stopped(lab):
    gateway = lab.gateway({name: lab.model("text", gpu_memory=0.6) for name in "ab"}, swap_turn_s=1)
    assert [gateway.post("Hi", model=name).status_code for name in "ba"] == [200, 200]
    assert [start["name"] for start in lab.events("start")] == ["a", "b", "a"]
    assert lab.events("sleep") == []


def test_a_node_starts_an_on_demand_model_for_a_gateway_elsewhere(lab):
    node = lab.gateway({"qwen": lab.model(on_demand=True)}, command="worker", keys=["node-key"])
    gateway = lab.gateway({"qwen": {"model": "nowhere/unknown", "urls": node.url, "api_key": "node-key"}})
    assert gateway.post(media.part(media.clip())).status_code == 200
    assert lab.last()["mm_processor_kwargs"]["use_audio_in_video"] is True
    assert "--allowed-local-media-path" not in lab.events("start")[0]["argv"]
    assert node.http.post("/sleep").status_code == 404


def test_a_batch_alone_starts_an_on_demand_model_on_a_node(lab):
    node = lab.gateway({"qwen": lab.model(on_demand=True)}, command="worker")
    client = lab.gateway({"qwen": {"model": "qwen", "urls": node.url, "family": "text"}}).client()
    batch = batches.finish(client, batches.create(client, batches.numbered(1)))
    assert batch.request_counts.completed == 1
