"""A voice as a worker: its config, its supervision, and that chat does not depend on it."""

import asyncio
import os
import signal

import pytest
import yaml

from gateway.config.load import PRESETS, ConfigError, load
from gateway.fleet.model import Model
from gateway.fleet.placement import worker_specs
from gateway.fleet.routes import Route
from gateway.routing.pool import Pool
from gateway.tasks.speaking import speaker
from tests.support.running import free_port, wait_for
from tests.support.voices import BYTES_PER_CHARACTER, echo_model, voice_model, voice_worker
from worker.errors import WorkerError
from worker.piper.engine import PiperEngine
from worker.piper.spec import VoiceSpec
from worker.sharing import Sharing
from worker.states import State
from worker.worker import Traffic, Worker

SPEECH = {"modalities": ["text", "audio"]}


def speak(gateway, model="tts-1"):
    return gateway.http.post(
        "/v1/audio/speech", json={"model": model, "input": "Hi", "response_format": "pcm"}
    )


def read(tmp_path, models):
    (tmp_path / "avgate.yaml").write_text(yaml.safe_dump({"models": models}, sort_keys=False))
    return load(tmp_path / "avgate.yaml")


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.yaml")))
def test_every_preset_offers_a_voice_that_waits_for_its_first_use(preset, tmp_path):
    for config in (
        load(preset=preset),
        read(tmp_path, {"tts-1" if preset == "piper" else "mine": {"preset": preset}}),
    ):
        assert config.models["tts-1"].on_demand
        assert config.models["tts-1"].voices[0].languages == ("en",)


def test_the_command_lines_engine_is_not_the_voices():
    assert load(model="org/name", options=["--engine", "0.22.0"]).models["tts-1"].engine is None


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"tts-1": {"preset": "piper", "gpus": [0]}}, "runs on the CPU"),
        ({"tts-1": {"preset": "piper", "voices": "mine"}}, "what language"),
        (
            {"tts-1": {"preset": "piper", "voices": {"name": "mine", "languages": "English"}}},
            "language's code",
        ),
        ({"tts-1": {"preset": "piper"}, "a": {"model": "a", "ears": "tts-1"}}, "cannot transcribe"),
    ],
)
def test_a_mistake_in_a_voice_is_explained(tmp_path, models, message):
    with pytest.raises(ConfigError, match=message):
        worker_specs(read(tmp_path, models), [], None)


def test_voices_that_are_absent_slow_or_broken_hold_up_neither_readiness_nor_chat(lab):
    broken = voice_worker(lab, voices="en_US-absent-low", on_demand=True)
    slow = voice_worker(lab, env={"STANDIN_START_GATE": lab.gate().number})
    down = {"model": "tts-1", "urls": f"127.0.0.1:{free_port()}", "voices": "alloy", "wait_s": 0.1}
    down["aliases"] = {"name": "either", "fallbacks": "spare"}
    models = {"tts-1": broken, "slow": slow, "down": down, "spare": voice_model(lab), "echo": echo_model(lab)}
    gateway = lab.gateway(models)
    assert gateway.workers()["tts-1-0"]["state"] == "stopped"

    for reply in (speak(gateway), gateway.post("Hi", **SPEECH)):
        assert reply.status_code == 503
        assert "lacks en_US-absent-low.onnx" in reply.json()["error"]["message"]
    assert speak(gateway, "down").status_code == 503
    assert speak(gateway, "either").status_code == 200
    assert gateway.workers()["slow-0"]["state"] == "starting"
    assert gateway.http.get("/ready").status_code == 200
    assert gateway.post("Hi").status_code == 200


def test_a_voice_does_not_keep_a_gateway_running_whose_model_failed(lab):
    model = lab.model(env={"STANDIN_START": "ValueError: No available memory for the cache blocks"})
    gateway = lab.start({"qwen": model, "tts-1": voice_worker(lab, on_demand=True)})
    assert gateway.process.wait(30) == 1


def test_a_voice_on_a_node_starts_when_first_used_without_a_gpu_and_again_after_a_crash(lab):
    node = lab.gateway({"tts-1": voice_worker(lab, on_demand=True)}, command="worker", env=lab.gpus((80, 80)))
    gateway = lab.gateway({"tts-1": {"model": "tts-1", "urls": node.url, "voices": "en_US-test-low"}})
    assert not lab.events("voice_start")
    assert len(speak(gateway).content) == 2 * BYTES_PER_CHARACTER
    (start,) = lab.events("voice_start")
    assert start["gpus"] == ""

    os.kill(start["pid"], signal.SIGKILL)
    wait_for(lambda: node.workers()["tts-1-0"]["restarts"])
    assert len(speak(gateway).content) == 2 * BYTES_PER_CHARACTER
    assert "Piper was killed by signal 9" in node.log


def test_a_voice_that_could_not_be_installed_waits_to_be_wanted_again(tmp_path, monkeypatch):
    async def fail(_):
        raise WorkerError("The network is down")

    monkeypatch.setattr(PiperEngine, "install", fail)
    monkeypatch.setattr(VoiceSpec, "forget_failure_s", 0)
    monkeypatch.setattr("worker.worker._FIRST_STARTS", 1)
    (spec,) = worker_specs(load(preset="piper").model_copy(update={"data_dir": tmp_path}), [], None)

    async def states():
        seen, traffic = asyncio.Queue(), Traffic()
        worker = Worker(
            spec, Sharing(), tmp_path / "s", tmp_path / "log", turn_s=0, drain_s=0, traffic=traffic
        )
        traffic.changed = lambda: seen.put_nowait(worker.state)
        worker.start(wanted=True)
        found = [await seen.get() for _ in range(4)]
        await worker.close()
        return found

    assert asyncio.run(states()) == [State.STARTING, State.BACKOFF, State.FAILED, State.STOPPED]


def test_an_unexpected_fault_while_a_voice_is_woken_is_logged(caplog, monkeypatch):
    async def fail(_):
        raise ImportError("a library is missing")

    monkeypatch.setattr(speaker, "_load_libraries", fail)
    model = Model("tts-1", load(preset="piper").models["tts-1"], Pool("tts-1"))

    async def scenario():
        speaker.wake(speaker.Voice(Route("tts-1", model, {}), "alloy"))
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(scenario())
    (record,) = caplog.records
    assert record.getMessage() == "The voice tts-1 could not be made ready"
    assert record.exc_info[0] is ImportError
