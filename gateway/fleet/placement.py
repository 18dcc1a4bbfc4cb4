"""Turns the config's models into workers, placed on this machine's GPUs."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gateway.config.load import ConfigError
from gateway.config.schema import Config, GiB, Model, Overrides
from worker.errors import WorkerError
from worker.gpu import Gpu
from worker.memory import host_memory
from worker.piper import engine as piper
from worker.piper.spec import VoiceSpec
from worker.sharing import fit_together, fullest
from worker.spec import CONTEXT_BYTES, GPU_SHARE, WorkerSpec, stages_and_copies
from worker.vllm import engines, flags, versions

_UNIFIED_SHARE = 0.7  # where the GPU shares the host's memory, the host needs more of it
_ONLY_FOR_VLLM = ("args", "by_gpu", "gpus", "tensor_parallel", "gpu_memory", "ears")
NO_GPU = (
    "No NVIDIA GPU was found: the driver (libnvidia-ml) is not installed or sees no card. "
    "Install driver 580 or later, or try avgate without a GPU: `avgate serve --preset cpu`."
)


def worker_specs(config: Config, cards: list[Gpu], media_dir: Path | None) -> list[WorkerSpec]:
    specs: list[WorkerSpec] = []
    taken: Counter[int] = Counter()
    for name, model in config.models.items():
        if not model.urls:
            try:
                if model.voices:
                    specs += _voice_replicas(name, model, config)
                else:
                    specs += _replicas(name, model, config, cards, taken, media_dir)
            except WorkerError as error:
                raise ConfigError(f"models.{name}: {error}") from None
    return [_among_neighbours(spec, specs, cards) if spec.gpus else spec for spec in specs]


def _among_neighbours(spec: WorkerSpec, specs: list[WorkerSpec], cards: list[Gpu]) -> WorkerSpec:
    usable = 1.0
    for card in (card for card in cards if card.number in spec.gpus):
        shares = [other.share for other in specs if card.number in other.gpus]
        usable = min(usable, (1 - len(shares) * CONTEXT_BYTES / card.total_bytes) / (fullest(shares) or 1))
    # Only workers that may have to give way need sleep mode, which opens vLLM's admin routes.
    crowded = not fit_together(other for other in specs if set(other.gpus) & set(spec.gpus))
    return replace(spec, usable=usable, sleeps=spec.on_demand or crowded)


def _replicas(
    name: str, model: Model, config: Config, cards: list[Gpu], taken: Counter[int], media_dir: Path | None
) -> list[WorkerSpec]:
    engine = engines.find(model.engine or versions.DEFAULT, config.data_dir)
    given = flags.parse(model.args)
    share = flags.number(given, "--gpu-memory-utilization") or model.gpu_memory
    if share is None:
        share = _UNIFIED_SHARE if any(card.unified_memory for card in cards) else GPU_SHARE
    width = int(flags.number(given, "--tensor-parallel-size") or model.tensor_parallel or 1)
    width *= stages_and_copies(given)
    tracing = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    tracing_args = ("--otlp-traces-endpoint", tracing) if tracing else ()
    tracing_env = {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"} if tracing else {}
    specs = []
    for number in range(model.replicas):
        placed = [] if engine.on_cpu else _place(model, width, share, cards, taken)
        overrides = model.by_gpu.get(placed[0].arch, Overrides()) if placed else Overrides()
        spec = WorkerSpec(
            name=f"{name}-{number}",
            served_name=name,
            model=model.model,
            engine=engine,
            args=(*tracing_args, *overrides.args, *model.args),
            env=tracing_env | overrides.env | model.env,
            gpus=tuple(card.number for card in placed),
            cards=tuple(placed),
            share=(model.gpu_memory or 0) if engine.on_cpu else share,
            media_dir=media_dir,
            on_demand=model.on_demand,
            idle_timeout_s=model.idle_timeout_s,
            max_memory_bytes=model.max_host_memory_bytes or int(host_memory().total_bytes * 0.75),
            start_timeout_s=model.start_timeout_s,
            stall_timeout_s=model.stall_timeout_s or (600 if engine.on_cpu else 100),
        )
        specs.append(spec)
    if not fit_together(specs) and not engine.on_cpu:
        raise WorkerError(
            f"{model.replicas} replicas do not fit on the GPUs", "Lower `replicas` or `gpu_memory`."
        )
    return specs


def _voice_replicas(name: str, model: Model, config: Config) -> list[WorkerSpec]:
    if stray := next((key for key in _ONLY_FOR_VLLM if getattr(model, key)), None):
        raise WorkerError(f"`{stray}` has no effect on a voice, which runs on the CPU")
    if unknown := next((voice for voice in model.voices if not voice.languages), None):
        raise WorkerError(
            f"The name {unknown.name!r} does not say what language that voice speaks",
            f"Write it as {{name: {unknown.name}, languages: en}}.",
        )
    return [
        VoiceSpec(
            name=f"{name}-{number}",
            served_name=name,
            model=model.model,
            voices=tuple(voice.name for voice in model.voices),
            engine=piper.find(model.engine, config.data_dir),
            env=model.env,
            on_demand=model.on_demand,
            idle_timeout_s=model.idle_timeout_s,
            max_memory_bytes=model.max_host_memory_bytes or int(host_memory().total_bytes * 0.25),
            start_timeout_s=model.start_timeout_s,
            stall_timeout_s=model.stall_timeout_s or 60,
        )
        for number in range(model.replicas)
    ]


def _place(model: Model, width: int, share: float, cards: list[Gpu], taken: Counter[int]) -> list[Gpu]:
    """The least used of the GPUs that the model may use."""
    if not cards:
        raise WorkerError(NO_GPU)
    if absent := [index for index in model.gpus if index >= len(cards)]:
        raise WorkerError(f"There is no GPU {absent[0]}", f"This machine has {len(cards)}, numbered from 0.")
    allowed = [card for card in cards if card.index in model.gpus or not model.gpus]
    if len(allowed) < width:
        raise WorkerError(f"Each replica needs {width} GPUs, and it has {len(allowed)}")
    placed = sorted(allowed, key=lambda card: taken[card.index])[:width]
    room = share * sum(card.total_bytes for card in placed)
    if model.min_gpu_bytes and room < model.min_gpu_bytes:
        raise WorkerError(
            f"{model.model} needs about {model.min_gpu_bytes / GiB:.0f} GiB of GPU memory, "
            f"and its share of the {placed[0].name} is {room / GiB:.0f} GiB",
            "Raise `gpu_memory` or `tensor_parallel`, or use a smaller model: `--preset qwen2.5-omni`.",
        )
    taken.update({card.index: round(share * 100) for card in placed})
    return placed
