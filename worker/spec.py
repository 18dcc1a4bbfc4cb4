"""What one worker is, and the command that starts it."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from worker import checkpoint, gpu, traits
from worker.checkpoint import Checkpoint
from worker.environment import Engine
from worker.vllm import flags, model_options
from worker.vllm.flags import Flags
from worker.vllm.versions import needs, takes_plugin

# One prefill step's tokens, which is also the size of vLLM's encoder cache: no image, sound or
# video can be larger. A longer prompt is prefilled in several steps.
BATCH_TOKENS = 16384
# The rest of the card is for the CUDA contexts of sleeping neighbours and for NVDEC.
GPU_SHARE = 0.9
CONTEXT_BYTES = 1 << 30  # what a worker takes of a GPU beyond what vLLM is told, awake or asleep
_PLUGIN_FOLDER = Path(__file__).parent / "vllm" / "in_engine" / "site"
_DEEP_GEMM_TOOLKIT = (12, 9)  # DeepGEMM aborts the engine with an older nvcc


def stages_and_copies(given: Flags) -> int:
    """How many times over a worker needs its tensor-parallel GPUs."""
    return math.prod(
        int(flags.number(given, f"--{kind}-parallel-size") or 1) for kind in ("pipeline", "data")
    )


@dataclass(frozen=True)
class WorkerSpec:
    """Compared on reload: a worker whose spec is equal keeps running, and takes the new limits."""

    name: str  # "qwen-0"
    served_name: str
    model: str
    engine: Engine
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    gpus: tuple[int, ...] = ()  # as nvidia-smi numbers them; none on a CPU engine
    cards: tuple[gpu.Gpu, ...] = field(default=(), compare=False)  # the same GPUs, as they were detected
    share: float = 0  # of each of its GPUs, or of the host if it has none
    # The part of its share that vLLM may fill. The rest is for CUDA's contexts.
    usable: float = field(default=1, compare=False)
    media_dir: Path | None = None
    on_demand: bool = False
    sleeps: bool = field(default=False, compare=False)  # it gives up its GPU by sleeping, if it can
    idle_timeout_s: float = field(default=600, compare=False)
    max_memory_bytes: int | None = field(default=None, compare=False)
    start_timeout_s: float = field(default=1800, compare=False)
    stall_timeout_s: float = field(default=100, compare=False)

    program: ClassVar[str] = "vLLM"  # as messages call it
    # After this, a failed start whose cause may pass is forgotten. None leaves it until a reload.
    forget_failure_s: ClassVar[float | None] = None

    @property
    def utilization(self) -> float:
        return round(self.share * self.usable, 4)

    @property
    def devices(self) -> tuple[int, ...]:
        return self.gpus or (-1,)  # CPU engines share the host as if it were one more card

    @property
    def has_plugin(self) -> bool:
        """Whether avgate's plug-in runs in it. VLLM_PLUGINS lists all that may load, so it turns ours off."""
        restricted = "VLLM_PLUGINS" in self.env or "VLLM_PLUGINS" in os.environ
        return takes_plugin(self.engine.version) and not restricted

    @property
    def share_bytes(self) -> float:
        return self.utilization * sum(card.total_bytes for card in self.cards)

    @property
    def flags(self) -> Flags:
        """The options that follow from the config alone."""
        ours = ["--served-model-name", self.served_name, *needs(self.engine.version).args]
        ours += ["--max-num-batched-tokens", str(BATCH_TOKENS), "--enable-prompt-tokens-details"]
        ours += ["--disable-uvicorn-access-log"]
        ours += ["--scheduling-policy", "priority"]  # so that one key's requests can pass another's
        # avgate fetches every URL itself. An empty list would allow all hosts.
        ours += ["--allowed-media-domains", "none.invalid"]
        if self.media_dir:
            ours += ["--allowed-local-media-path", str(self.media_dir)]
        if not self.engine.on_cpu:
            ours += ["--max-model-len", "auto"]
            tensor = len(self.gpus) // stages_and_copies(flags.parse(self.args))
            ours += ["--tensor-parallel-size", str(tensor)] if tensor > 1 else []
        if self.sleeps:
            ours += ["--enable-sleep-mode"]
        # Last, because a value in `args` has become the share, and may have been shrunk since.
        memory = [] if self.engine.on_cpu else ["--gpu-memory-utilization", str(self.utilization)]
        return flags.parse(ours, self.args, memory)

    def flags_for(self, folder: Path) -> Flags:
        """All of vLLM's options, with those that follow from the checkpoint in `folder`."""
        arch = self.cards[0].arch if self.cards else None
        model = traits.of(Checkpoint(folder))
        by_model = model_options.for_model(model, needs(self.engine.version), arch, self.flags)
        utilization = round(self.utilization * model_options.fill(model), 4)
        memory = [] if self.engine.on_cpu else ["--gpu-memory-utilization", str(utilization)]
        return flags.parse(flags.words(by_model), flags.words(self.flags), memory)

    async def fetch(self, *, weights: bool) -> Checkpoint:
        """Without `weights`, only the files that describe the model."""
        return await checkpoint.fetch(self.model, flags.text(self.flags, "--revision"), weights=weights)

    def command(self, folder: str, socket: Path) -> list[str]:
        vllm = str(self.engine.root / "bin" / "vllm")
        return [vllm, "serve", folder, *flags.words(self.flags_for(Path(folder))), "--uds", str(socket)]

    @property
    def environment(self) -> dict[str, str]:
        """What is added to our own environment."""
        ours = {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_USE_RUST_FRONTEND": "0",
            "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "600",
            "VLLM_SERVER_DEV_MODE": str(int(self.sleeps)),  # the sleep routes; the socket is private
            "PYTHONUNBUFFERED": "1",
            # What avgate hands over is bounded by the context already.
            "VLLM_MAX_AUDIO_CLIP_FILESIZE_MB": "4096",
            "VLLM_MAX_AUDIO_DECODE_DURATION_S": "36000",
            "VLLM_MAX_AUDIO_DECODE_BYTES": str(4 << 30),
            "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": "0",
            "VLLM_MAX_MEDIA_PREPROCESSING_BYTES": "0",
        }
        if self.engine.on_cpu:
            ours |= {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
        else:
            devices = ",".join(card.cuda_name for card in self.cards)
            ours |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": devices}
            # Both compile kernels as they start, and before 0.36 vLLM does not see whether they can.
            ours["VLLM_USE_FLASHINFER_SAMPLER"] = "0"
            ours |= {} if gpu.toolkit_version() >= _DEEP_GEMM_TOOLKIT else {"VLLM_USE_DEEP_GEMM": "0"}
        environment = ours | dict(self.env)
        if self.has_plugin:
            folders = [str(_PLUGIN_FOLDER), *filter(None, [self.env.get("PYTHONPATH")])]
            environment["PYTHONPATH"] = os.pathsep.join(folders)
        return environment
