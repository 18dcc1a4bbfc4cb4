"""Reads vLLM's output for the phase of a start and the root cause of a failure."""

import re

from worker.errors import WorkerError

_PHASES = {
    "Resolved architecture": "reading the config",
    "Initializing a V1 LLM engine": "starting the engine",
    "Starting to load model": "loading weights",
    "Loading model from scratch": "loading weights",
    "Loading weights took": "profiling and compiling",
    "KV cache size": "allocating the KV cache",
    "Capturing CUDA graphs": "capturing CUDA graphs",
    "Supported tasks": "starting the API server",
}
_SHARDS = re.compile(r"Loading safetensors checkpoint shards: +(\d+)%")

_SMALLER = "Lower --max-model-len or --max-num-seqs in `args`, or raise `gpu_memory`."
NEEDS_COMPILER = "Install gcc and Python's headers (python3-dev): vLLM compiles kernels as it starts."
GPU_IS_BUSY = "Stop what else uses the GPU (see `nvidia-smi`), or lower `gpu_memory`."
_DRIVER = "Run `avgate doctor`, which compares the driver, torch and the GPU."
# (text in the log, remedy, whether it will fail in the same way next time)
_KNOWN = (
    ("Free memory on device", GPU_IS_BUSY, False),
    ("Error in memory profiling", "Another process changed the GPU's memory during the start.", False),
    ("No available memory for the cache blocks", f"The weights fill the GPU. {_SMALLER}", True),
    ("Cannot auto-fit max_model_len", f"The weights fill the GPU. {_SMALLER}", True),
    ("is smaller than max_model_len", "Raise --max-num-batched-tokens in `args` to the context.", True),
    ("Could not find nvcc", "Install the CUDA toolkit, or add `--moe-backend triton` to `args`.", True),
    ("Failed to find C compiler", NEEDS_COMPILER, True),
    ("To serve at least one request", _SMALLER, True),
    ("exceeds available Mamba cache", "Lower --max-num-seqs in `args`.", True),
    ("CUDA out of memory", _SMALLER, False),
    ("User-specified max_model_len", "Lower --max-model-len in `args` to what the model supports.", True),
    ("are not supported for now", "Set `engine` to a version that knows this model.", True),
    ("does not recognize this architecture", "Set `engine` to a version that knows this model.", True),
    ("trust_remote_code=True", "Add --trust-remote-code to `args` if you trust the checkpoint.", True),
    ("requires native chat encoding", "Add --trust-remote-code to `args` if you trust the checkpoint.", True),
    ("Failed to infer device type", "vLLM sees no GPU. Install the driver, or use `--preset cpu`.", True),
    ("Chunked MM input disabled", "Raise --max-num-batched-tokens in `args`.", True),
    ("unrecognized arguments", "Remove it from `args`: this engine version does not have it.", True),
    ("error: argument", "Correct it in `args`.", True),
    ("cu_seqlens_q must be on CUDA", "Add `--mm-encoder-attn-backend TORCH_SDPA` to `args`.", True),
    (
        "cu_seqlens_q must have shape",
        "transformers does not match vLLM. Use an engine that avgate installs.",
        True,
    ),
    ("is not compatible with the current PyTorch", _DRIVER, True),
    ("no kernel image is available", _DRIVER, True),
    ("driver on your system is too old", "Install NVIDIA driver 580 or later.", True),
    ("unsupported toolchain", f"The driver is older than the kernels' compiler. {_DRIVER}", True),
    ("No supported CUDA architectures found", "Add `--moe-backend triton` to `args`.", True),
    ("No space left on device", "Free some disk, or some of /dev/shm.", False),
)
_WRAPPERS = re.compile(
    r"initialization failed|failed to start|EngineDeadError|encountered an issue|KeyboardInterrupt"
)
_PREFIX = re.compile(r"(\(\w[^)]*pid=\d+\) )?((?:DEBUG|INFO|WARNING|ERROR|CRITICAL) [\d: -]+\[[^\]]+\] )?")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)(: |$)")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class StartLog:
    def __init__(self, program: str = "vLLM") -> None:
        self.phase = f"starting {program}"
        self.serving = False  # from then on a message may quote a request, so only its kind is kept
        self._known: WorkerError | None = None
        self._exception: str | None = None

    def feed(self, raw: str) -> None:
        raw = _COLOURS.sub("", raw)
        prefix = _PREFIX.match(raw)
        assert prefix
        line = raw[prefix.end() :].strip()[:500]
        if shards := _SHARDS.search(line):
            self.phase = f"loading weights, {int(shards[1]) // 10 * 10}%"
        self.phase = next((phase for text, phase in _PHASES.items() if text in line), self.phase)

        # Tracebacks quote source lines, and warnings mention errors that were survived.
        raised = _EXCEPTION.match(line) and not (prefix[2] or "").startswith(("DEBUG", "INFO", "WARNING"))
        if not self._known and (raised or re.match(r"Value error, |vllm.*: error: ", line)):
            for text, remedy, permanent in _KNOWN:
                if text in line:
                    self._known = WorkerError(text if self.serving else line, remedy, permanent=permanent)
                    break
        if (
            line.startswith("Value error, ")
            and not self.serving
            and "validation error" in (self._exception or "")
        ):
            self._exception = line  # pydantic's first line only counts the errors
        if raised and not self._exception and not _WRAPPERS.search(line):
            self._exception = line.partition(":")[0] if self.serving else line

    def forget_errors(self) -> None:
        """What was logged so far was survived, so it does not explain a later exit."""
        self._known = self._exception = None

    def fault(self, ending: str, log_path: object) -> WorkerError:
        cause = f"{ending}: {self._exception}" if self._exception else ending
        return self._known or WorkerError(cause, f"The full output is in {log_path}.")
