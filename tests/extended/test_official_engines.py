"""The official vLLM builds. Without a GPU they install, parse options and preprocess, but do not infer."""

import json
import os
import subprocess
import sys
import time

import httpx
import pytest

from gateway.config.load import PRESETS, load
from gateway.fleet.placement import worker_specs
from tests.real import setup
from tests.support import families
from tests.support.running import avgate, free_port, wait_for
from worker import gpu
from worker.vllm import flags, versions

pytestmark = pytest.mark.timeout(1200)
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}
PARSE = """
import json, sys
import vllm.platforms.cpu

vllm.platforms._current_platform = vllm.platforms.cpu.CpuPlatform()  # the options' defaults ask for a device
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

parser = FlexibleArgumentParser()
command = ServeSubcommand()
command.subparser_init(parser.add_subparsers(dest="subparser"))
for words in json.load(sys.stdin):
    args = parser.parse_args(words)
    command.validate(args)
    assert not args.tool_call_parser or ToolParserManager.get_tool_parser(args.tool_call_parser)
    assert not args.reasoning_parser or ReasoningParserManager.get_reasoning_parser(args.reasoning_parser)
    print("parsed")
"""


@pytest.mark.parametrize("version", [name for name in versions.BUILDS if "cpu" not in name])
def test_an_engine_has_blackwells_kernels_and_parses_every_preset(version, tmp_path):
    root = setup.engine(version)
    report = subprocess.run(
        [f"{root}/bin/python", "worker/vllm/in_engine/check.py"], capture_output=True, check=True
    )
    assert gpu.covers(json.loads(report.stdout.splitlines()[-1])["archs"], "sm_120")

    commands = []
    for preset in PRESETS.iterdir():
        config = load(preset=preset.stem)
        models = {
            name: model.model_copy(update={"engine": root, "on_demand": True})
            for name, model in config.models.items()
            if not model.voices
        }
        specs = worker_specs(config.model_copy(update={"models": models}), [gpu.REFERENCE], tmp_path)
        commands += [["serve", spec.model, *flags.words(spec.flags), "--uds", "socket"] for spec in specs]
    parsed = subprocess.run(
        [f"{root}/bin/python", "-P", "-c", PARSE],
        input=json.dumps(commands),
        env=NO_GPU,
        capture_output=True,
        text=True,
    )
    assert parsed.stdout.count("parsed") == len(commands), parsed.stderr[-2000:]


def test_an_interrupted_install_is_redone_and_two_at_once_make_one(tmp_path):
    env = {"AVGATE_DATA_DIR": str(tmp_path / "with space")}
    command = [sys.executable, "-m", "gateway", "engine", "install", "0.32.0+cpu"]
    with subprocess.Popen(command, env=os.environ | env) as first:
        wait_for((tmp_path / "with space/engines/0.32.0+cpu/pins.txt").exists, 60)
        time.sleep(0.5)
        first.kill()
    assert "incomplete" in avgate("engine", "list", env=env).stdout
    both = [
        subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True) for _ in range(2)
    ]
    logs = [each.communicate()[1] for each in both]
    assert [each.returncode for each in both] == [0, 0]
    assert sum("Installing engine" in log for log in logs) == 1
    assert avgate("engine", "remove", "0.32.0+cpu", env=env).returncode == 0
    listed = avgate("engine", "list", env=env).stdout.splitlines()
    assert "not installed" in next(line for line in listed if line.startswith("0.32.0+cpu"))


@pytest.mark.parametrize("family", ["qwen3-omni", "qwen2.5-omni", "qwen3-vl"])
def test_counts_on_0_36s_render_server(lab, family):
    """The gateway's requests are caught by a stand-in, and then rendered by the real preprocessing."""
    port, checkpoint = free_port(), setup.checkpoint(family)
    command = [
        f"{setup.engine('0.36.0')}/bin/vllm",
        "launch",
        "render",
        checkpoint,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["--served-model-name", "qwen", "--max-model-len", "16384", *versions.needs("0.36.0").args]
    gateway = lab.gateway(
        {
            "qwen": {
                "model": checkpoint,
                "urls": lab.server("--served-model-name", "qwen", env={"STANDIN_VERSION": "0.36.0"}).url,
            }
        }
    )
    with (
        subprocess.Popen(command, env=NO_GPU) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=120, transport=httpx.HTTPTransport(retries=9)
        ) as vllm,
    ):
        try:
            assert vllm.get("/health").status_code == 200
            layouts = []
            for content in families.requests()[: -1 if family == "qwen3-vl" else None]:
                gateway.post(*content)
                rendered = vllm.post("/v1/chat/completions/render", json=lab.last())
                assert rendered.status_code == 200, rendered.text[:500]
                ids = rendered.json()["token_ids"]
                assert families.planned_counts(gateway.inspect(*content)) == {
                    letter: ids.count(id) for id, letter in setup.MODALITIES.items()
                }
                layouts.append(setup.layout(ids))
        finally:
            server.terminate()
    assert (
        layouts[0]
        == {"qwen3-omni": "V140 A13 " * 6, "qwen2.5-omni": "V280 A50 " * 3, "qwen3-vl": "V80 " * 6}[
            family
        ].strip()
    )
