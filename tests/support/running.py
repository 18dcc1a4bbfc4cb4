"""Starts gateways and stand-in engines as real processes, on loopback."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import openai
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

SUPPORT = Path(__file__).parent
CONFIGS = {
    "qwen3-omni": {"model_type": "qwen3_omni_moe"},
    "qwen2.5-omni": {"model_type": "qwen2_5_omni"},
    "qwen3-vl": {"model_type": "qwen3_5", "vision_config": {}},
    "images": {"model_type": "smolvlm", "vision_config": {}},
    "whisper": {"model_type": "whisper"},
    "qwen3-asr": {"model_type": "qwen3_asr"},
    "text": {"model_type": "llama"},
}
# A gateway that has keys gets this one too, because an ordinary key sees only its own series in /metrics.
MONITOR = {"name": "test-monitor", "key": "test-monitor-key", "models": [], "monitor": True}


def wait_for(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.03)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def alive(pid):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def avgate(*args, env=None, **options):
    command = [sys.executable, "-m", "gateway", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)


def user(*content):
    return {
        "role": "user",
        "content": [{"type": "text", "text": part} if isinstance(part, str) else part for part in content],
    }


class Gateway:
    def __init__(self, folder, config, command="serve", env=None):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.config = {"listen": "127.0.0.1:0", "data_dir": str(folder / "data")} | config
        self.config_path, self._log_path = folder / "avgate.yaml", folder / "avgate.log"
        self.write_config()
        with self._log_path.open("w") as log:
            argv = [sys.executable, "-m", "gateway", command, "--config", self.config_path]
            self.process = subprocess.Popen(argv, stderr=log, env=os.environ | (env or {}))
        found = wait_for(
            lambda: re.search(r"Listening on (http://[\d.:]+)", self.log) or self.process.poll() is not None,
            60,
        )
        assert found is not True, self.log
        self.url = found[1]
        keys = self.config.get("keys")
        self.key = (keys[0] if isinstance(keys[0], str) else keys[0]["key"]) if keys else "none"
        self.http = httpx.Client(
            base_url=self.url,
            timeout=600,
            headers={"Authorization": f"Bearer {self.key}"},
            verify=False,
            limits=httpx.Limits(),
        )

    @property
    def log(self):
        return self._log_path.read_text()

    def write_config(self):
        keys = {"keys": [*self.config["keys"], MONITOR]} if self.config.get("keys") else {}
        self.config_path.write_text(yaml.safe_dump(self.config | keys, sort_keys=False))

    def reload(self, **changes):
        before = self.log.count("reloaded")
        if changes:
            self.config |= changes
            self.write_config()
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log.count("reloaded") > before)

    def ready(self, timeout_s=30):
        def is_ready():
            assert self.process.poll() is None, self.log
            return "Ready: " in self.log

        wait_for(is_ready, timeout_s)
        return self

    def client(self, key=None):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or self.key, max_retries=0)

    def post(self, *content, path="/v1/chat/completions", headers=None, **fields):
        return self.http.post(path, json={"messages": [user(*content)]} | fields, headers=headers)

    @contextlib.contextmanager
    def unread_request(self, body):
        """Sends a chat request, and hangs up at the end of the block."""
        with contextlib.closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            headers = {"Authorization": f"Bearer {self.key}"}
            connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
            yield

    def inspect(self, *content, **fields):
        reply = self.post(*content, path="/v1/media/inspect", **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def workers(self):
        return {
            worker["name"]: worker
            for model in self.http.get("/status").json()["models"]
            for worker in model["workers"]
        }

    def metrics_text(self):
        return self.http.get("/metrics", headers={"Authorization": f"Bearer {MONITOR['key']}"}).text

    def metric(self, name, **labels):
        samples = (
            sample
            for family in text_string_to_metric_families(self.metrics_text())
            for sample in family.samples
        )
        return sum(
            sample.value
            for sample in samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def decoders(self):
        return [
            child
            for child in psutil.Process(self.process.pid).children()
            if alive(child.pid) and "gateway.media.decoder" in child.cmdline()
        ]

    def close(self):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()


class Gate:
    """Holds stand-ins at a known point until the test opens it, so that no test depends on timing."""

    def __init__(self, lab, number):
        self._lab = lab
        self.number = str(number)  # for STANDIN_START_GATE and STANDIN_HEARING_GATE
        self.before_reply = f"!gate={number}"
        self.after_first_token = f"!pause={number}"

    def arrivals(self):
        """How many requests have reached the gate, whether or not they still wait there."""
        return sum(str(event["number"]) == self.number for event in self._lab.events("gate"))

    def wait(self, count=1):
        wait_for(lambda: self.arrivals() >= count)

    def open(self):
        (self._lab.folder / f"gate-{self.number}").touch()

    def close(self):
        (self._lab.folder / f"gate-{self.number}").unlink()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()


class Lab:
    """Everything that it starts ends with it."""

    def __init__(self, folder):
        self.folder = folder
        self._log = folder / "standin.jsonl"
        self._log.touch()
        self._stack = contextlib.ExitStack()
        self._count = 0
        self._gates = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for gate in self._gates:  # a gateway that stops waits for its requests
            gate.open()
        self._stack.close()

    def gate(self):
        """A new, closed gate. As a context manager it opens at the end of the block."""
        self._gates.append(Gate(self, len(self._gates)))
        return self._gates[-1]

    def checkpoint(self, family):
        folder = self.folder / family
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(CONFIGS[family]))
        return str(folder)

    def environment(self, name, packages, program, script):
        """A Python environment with `packages`, by name and version, and a shell `script` as `program`."""
        root = self.folder / name
        if not root.exists():
            for package, version in packages.items():
                info = root / "lib/python3/site-packages" / f"{package}-{version}.dist-info"
                info.mkdir(parents=True)
                (info / "METADATA").write_text(
                    f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
                )
            (root / "bin").mkdir()
            (root / "bin" / program).write_text(f"#!/bin/sh\n{script}\n")
            (root / "bin" / program).chmod(0o755)
        return str(root)

    def engine(self, version="0.32.0+cpu"):
        """An environment whose `vllm` is the stand-in."""
        script = f'exec "{sys.executable}" -P "{SUPPORT}/standin.py" "$@"'
        return self.environment(f"engine-{version}", {"vllm": version}, "vllm", script)

    def standin_env(self, env=None):
        """`env`, and the variable that makes a stand-in log to this lab."""
        return {"STANDIN_LOG": str(self._log)} | (env or {})

    def model(self, family="qwen3-omni", version="0.32.0+cpu", env=None, **settings):
        """A config entry for a stand-in that the gateway runs."""
        env = self.standin_env(env)
        return {"model": self.checkpoint(family), "engine": self.engine(version), "env": env} | settings

    def server(self, *args, port=None, host="127.0.0.1", env=None):
        """A stand-in for vLLM that runs by itself. Its process has a `url`."""
        command = ["-P", SUPPORT / "standin.py", "serve", "remote", "--host", host, *args]
        return self.python_server(*command, port=port, host=host, env=env)

    def python_server(self, *args, port=None, host="127.0.0.1", env=None):
        """Runs Python with `args` and --port, and waits until it listens. Its process has a `url`."""
        port = port or free_port()
        argv = [sys.executable, *args, "--port", str(port)]
        process = self._stack.enter_context(subprocess.Popen(argv, env=os.environ | self.standin_env(env)))
        self._stack.callback(process.kill)
        process.port, process.url = port, f"http://{host}:{port}"
        wait_for(lambda: listening(port, host))
        return process

    def gpus(self, *cards):
        """The environment that gives a gateway these cards, each (total, free) in GiB."""
        draft = self.folder / "gpus.draft"
        draft.write_text(json.dumps(cards))
        return {
            "PYTHONPATH": str(SUPPORT / "fake_nvml"),
            "FAKE_GPUS": str(draft.replace(self.folder / "gpus.json")),
        }

    def start(self, models, command="serve", env=None, **config):
        self._count += 1
        gateway = Gateway(self.folder / f"gateway-{self._count}", {"models": models} | config, command, env)
        self._stack.callback(gateway.close)
        return gateway

    def gateway(self, models, **options):
        return self.start(models, **options).ready()

    def events(self, *kinds):
        lines = self._log.read_bytes().split(b"\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] in kinds]

    def requests(self):
        """Those that clients caused, without avgate's own checks."""
        return [
            each
            for each in self.events("request")
            if not each.get("headers", {}).get("x-request-id", "").startswith("avgate-")
        ]

    def last(self):
        return self.requests()[-1]["body"]

    def forget(self):
        self._log.write_bytes(b"")
