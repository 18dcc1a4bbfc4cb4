"""Kill, freeze, reload and swap, on real vLLM."""

import os
import signal
import time

import psutil
import pytest

from tests.real import setup
from tests.real.setup import ask
from tests.support.media import clip, part
from tests.support.running import alive, wait_for

pytestmark = pytest.mark.timeout(1500)


def tree(gateway, worker="qwen-0"):
    server = psutil.Process(gateway.workers()[worker]["pid"])
    return [server, *server.children(recursive=True)]


def engine_core(gateway):
    return next(process for process in tree(gateway) if "EngineCore" in " ".join(process.cmdline()))


def test_kill_freeze_reload_and_swap(lab):
    models = {
        "qwen": setup.tiny(gpu_memory=0.6),
        "other": setup.tiny("qwen3-vl", gpu_memory=0.6, on_demand=True),
    }
    gateway = lab.start(models, swap_turn_s=5).ready(setup.START_S)
    expected = ask(gateway, part(clip()))

    before = tree(gateway)
    engine_core(gateway).kill()
    assert ask(gateway, part(clip())).distance(expected) < 1e-3
    assert not any(alive(process.pid) for process in before)

    before, frozen_at = tree(gateway), time.monotonic()
    engine_core(gateway).send_signal(signal.SIGSTOP)
    wait_for(lambda: time.sleep(1) or gateway.workers()["qwen-0"]["state"] != "ready", 120)
    print(f"The frozen engine was found after {time.monotonic() - frozen_at:.0f} s")
    assert ask(gateway, part(clip())).distance(expected) < 1e-3
    assert (
        "no progress" in gateway.workers()["qwen-0"]["last_error"],
        gateway.workers()["qwen-0"]["restarts"],
    ) == (True, 2)

    before = tree(gateway)
    gateway.config["models"]["qwen"]["aliases"] = ["added"]
    gateway.write_config()
    os.kill(gateway.process.pid, signal.SIGHUP)
    wait_for(lambda: "was reloaded" in gateway.log)
    assert (ask(gateway, "Hi", model="added").ids != [], tree(gateway)[0]) == (True, before[0])

    assert ask(gateway, part(clip()), model="other").count("V") == 480
    assert (gateway.workers()["qwen-0"]["state"], any(alive(process.pid) for process in before)) == (
        "stopped",
        False,
    )

    before = tree(gateway, "other-0")
    gateway.process.kill()
    wait_for(lambda: not any(alive(process.pid) for process in before), 10)


@pytest.mark.parametrize(
    ("version", "args", "cause"),
    [
        (
            "0.22.0+cpu",
            ["--trust-request-mm-kwargs"],
            "unrecognized arguments: --trust-request-mm-kwargs. Remove it",
        ),
        ("0.32.0+cpu", ["--no-trust-request-mm-kwargs"], "Start that vLLM with --trust-request-mm-kwargs"),
        (
            "0.22.0+cpu",
            ["--max-model-len", "65536", "--kv-cache-memory-bytes", "1000000"],
            "No available memory for the cache blocks",
        ),
    ],
)
def test_a_failed_start_ends_with_its_cause(lab, version, args, cause):
    gateway = lab.start(
        {
            "qwen": setup.tiny(
                version=version, args=args, env={"VLLM_CPU_KVCACHE_SPACE": "0"} if "65536" in args else {}
            )
        }
    )
    assert gateway.process.wait(setup.START_S) == 1
    assert cause in gateway.log.splitlines()[-1]
    assert gateway.log.count("starting vLLM") == 1
