"""The two servers: avgate with its defaults, and `vllm serve` with the best options that were found."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.gpu import client
from gateway.media import geometry
from tests.gpu import setup
from tests.support.running import free_port, listening, wait_for
from worker.vllm import flags

_TORCHCODEC = {"backend": "torchcodec", "device": "cuda", "seek_mode": "approximate"}
# For each way of running vLLM alone: its decoder, further options, and its processor's threads.
PEERS = {
    "torchcodec": (_TORCHCODEC, [], 8),
    "torchcodec-servers": (
        _TORCHCODEC,
        ["--api-server-count", "3", "--kv-cache-memory-bytes", str(2 << 30)],
        4,
    ),
    "pynvvideocodec": (
        {"backend": "pynvvideocodec", "hw_decoders": 4},
        ["--mm-ipc-gpu-memory-gb", "3", "--kv-cache-memory-bytes", str(9 << 30)],
        8,
    ),
}


class Avgate:
    def __init__(self, gateway):
        self.gateway, self.port, self.pid = gateway, int(gateway.url.rpartition(":")[2]), gateway.process.pid

    def request(self, case, file, question):
        return file.inline(question, case.options)

    def plan(self, case):
        return client.inspect(self.port, self.request(case, client.UnseenFile(case.path), "?"))["parts"][0]

    def engine_options(self):
        """vLLM alone gets the same kernels, graphs and limits."""
        argv = psutil.Process(self.gateway.workers()["qwen-0"]["pid"]).cmdline()
        return flags.parse(argv[argv.index("serve") + 2 :])

    def after_upload(self, case):
        """A first question two seconds after an upload, the engine's own time for it, and follow-ups."""
        part = client.upload(self.port, client.UnseenFile(case.path)) | case.options
        before_s = self._prefill_s()
        time.sleep(2)
        first = client.first_token(self.port, client.chat(part, "What happens?"))
        prefill_s = self._prefill_s() - before_s
        again = [
            client.first_token(self.port, client.chat(part, f"{number}: And then?")) for number in range(9)
        ]
        return first.seconds, prefill_s, sorted(each.seconds for each in again)[4]

    def _prefill_s(self):
        return self.gateway.metric("vllm:request_prefill_time_seconds_sum")


class Alone:
    """It is told the frames, the size and the clock that avgate chose for each case."""

    def __init__(self, port, pid, plans):
        self.port, self.pid, self._plans = port, pid, plans

    def request(self, case, file, question):
        plan = self._plans[case.name]
        if plan["kind"] != "video":
            return file.inline(question)
        size = {"shortest_edge": 3136, "longest_edge": _pixel_limit(plan)}
        return file.inline(
            question,
            mm_processor_kwargs={"use_audio_in_video": True, "fps": float(plan["fps"]), "size": size},
            media_io_kwargs={
                "video": {"video_backend": "opencv", "num_frames": len(plan["frames"]), "fps": -1}
            },
        )


def _pixel_limit(plan):
    """The limit under which vLLM's processor comes nearest to the planned size without passing it."""
    width, height, cells = (
        plan["source"]["width"],
        plan["source"]["height"],
        plan["width"] * plan["height"] // 1024,
    )
    limits = range(cells * 1024 + 1, cells * 1400, 256)
    grids = {limit: geometry.processor_grid(width, height, 32, 3136, limit) for limit in limits}
    return max(limit for limit, (columns, rows) in grids.items() if columns * rows <= cells)


@contextlib.contextmanager
def alone(peer, model, engine_options, plans, log_path):
    """Its KV cache is fixed and small, which leaves room for its decoders."""
    decoder, more, threads = PEERS[peer]
    port, engine = free_port(), Path(setup.engine())
    options = {name: values for name, values in engine_options.items() if name != "--uds"}
    own = ["--host", "127.0.0.1", "--port", str(port), "--media-io-kwargs", json.dumps({"video": decoder})]
    own += ["--kv-cache-memory-bytes", str(4 << 30), "--skip-mm-profiling", *more]
    environment = os.environ | {
        "PATH": f"{engine}/bin:{os.environ['PATH']}",
        "OMP_NUM_THREADS": str(threads),
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB": "4096",
        "VLLM_MAX_AUDIO_DECODE_DURATION_S": "36000",
        "VLLM_MAX_AUDIO_DECODE_BYTES": str(4 << 30),
        "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": "0",
    }
    command = [engine / "bin/vllm", "serve", model, *flags.words(options | flags.parse(own))]
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(lambda: server.poll() is not None or listening(port), setup.START_S)
            assert server.poll() is None, log_path.read_text()[-3000:]
            yield Alone(port, server.pid, plans)
        finally:
            server.terminate()
