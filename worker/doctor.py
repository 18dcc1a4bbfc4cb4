"""Checks of a machine, its engines and its checkpoints, each with a remedy."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from worker import fit
from worker.checkpoint import Checkpoint
from worker.environment import Engine, package_version
from worker.errors import WorkerError
from worker.gpu import Gpu
from worker.piper.engine import PiperEngine
from worker.piper.spec import VoiceSpec
from worker.spec import WorkerSpec
from worker.vllm import engines, versions
from worker.vllm.startlog import GPU_IS_BUSY

_GIB = 2**30
_ENGINE_BYTES = 12 * _GIB
_SPARE_BYTES = 2 * _GIB
_CUDA_OF_OUR_ENGINES = 13


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    remedy: str = ""


def _failed(check: str, error: WorkerError) -> Finding:
    return Finding(check, "fail", error.cause, error.remedy)


def check_gpus(cards: list[Gpu], *, needed: bool) -> list[Finding]:
    if not cards:
        if not needed:
            return [Finding("gpu", "ok", "none found, and none needed")]
        remedy = "Install NVIDIA driver 580 or later and check `nvidia-smi`, or use `--preset cpu`."
        return [Finding("gpu", "fail", "no NVIDIA driver, or it sees no card", remedy)]
    driver = f"{cards[0].driver}, for CUDA up to {cards[0].cuda[0]}.{cards[0].cuda[1]}"
    too_old = needed and cards[0].cuda[0] < _CUDA_OF_OUR_ENGINES
    remedy = "avgate's engines need CUDA 13: install driver 580 or later." if too_old else ""
    return [Finding("driver", "fail" if too_old else "ok", driver, remedy)] + [
        Finding(
            "gpu",
            "ok",
            f"{card.index}: {card.name} ({card.arch}), "
            f"{card.free_bytes / _GIB:.0f} of {card.total_bytes / _GIB:.0f} GiB free",
        )
        for card in cards
    ]


async def check_engine(engine: Engine, cards: list[Gpu]) -> list[Finding]:
    if isinstance(engine, PiperEngine):
        state = "is installed" if engine.installed else "will be installed when it is first used"
        return [Finding("voice", "ok", f"{engine.version} {state}")]
    if not engine.installed:
        remedy = f"`avgate serve` installs it, or run `avgate engine install {engine.version}` now."
        return [
            Finding("engine", "warn", f"{engine.version} is not installed", remedy),
            check_disk(engine.root, _ENGINE_BYTES),
        ]
    torch, transformers = (package_version(engine.root, name) or "0" for name in ("torch", "transformers"))
    described = f"vLLM {engine.version}, torch {torch}, transformers {transformers}"
    findings = [_failed("engine", fault) for fault in await engines.verify(engine, cards)]
    if conflict := versions.known_conflict(engine.version, transformers):
        findings.append(
            Finding("versions", "fail", f"{described}: {conflict}", "Use an engine that avgate installs.")
        )
    kernel = "a GPU kernel runs" if cards and not engine.on_cpu else "a CPU kernel runs"
    return findings or [Finding("engine", "ok", f"{described}: {kernel}, and a WAV decodes")]


async def check_weights(spec: WorkerSpec, cards: list[Gpu]) -> list[Finding]:
    if isinstance(spec, VoiceSpec):
        return [await _check_voices(spec)]
    try:
        found = await spec.fetch(weights=False)
    except WorkerError as error:
        return [_failed("weights", error)]
    if not found.weight_bytes:
        remedy = "Run this again once `avgate serve` has fetched them."
        return [Finding("weights", "warn", f"the size of {spec.model}'s weights is not known", remedy)]
    missing_bytes = found.weight_bytes - sum(
        file.stat().st_size for file in found.folder.glob("*.safetensors")
    )
    findings = [check_disk(found.folder, missing_bytes)] if missing_bytes > 0 else []
    return [*findings, _check_memory(spec, found, [card for card in cards if card.number in spec.gpus])]


async def _check_voices(spec: VoiceSpec) -> Finding:
    try:
        await spec.fetch(weights=False)
    except WorkerError as error:  # the other models are served without it
        return Finding("voice", "warn", error.cause, error.remedy)
    return Finding("voice", "ok", f"{spec.model} has {', '.join(spec.voices)}")


def _check_memory(spec: WorkerSpec, found: Checkpoint, cards: list[Gpu]) -> Finding:
    try:
        fit.require_room(spec, found)
    except WorkerError as error:
        return _failed("memory", error)
    if busy := next((card for card in cards if card.free_bytes < spec.utilization * card.total_bytes), None):
        detail = (
            f"{spec.name} needs {spec.utilization * busy.total_bytes / _GIB:.0f} GiB on GPU {busy.index}, "
            f"where {busy.free_bytes / _GIB:.0f} are free"
        )
        return Finding("memory", "fail", detail, GPU_IS_BUSY)
    share = f", within its {spec.share_bytes / _GIB:.0f} GiB" if cards else ""
    return Finding("weights", "ok", f"{spec.model} has {found.weight_bytes / _GIB:.1f} GiB of weights{share}")


def check_disk(folder: Path, needed_bytes: int) -> Finding:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing).free
    detail = f"{free_bytes / _GIB:.0f} GiB free for {folder}, which needs {needed_bytes / _GIB:.1f}"
    if free_bytes < needed_bytes + _SPARE_BYTES:
        remedy = "Free some, or move it: `data_dir` for engines and media, HF_HOME for weights."
        return Finding("disk", "fail", detail, remedy)
    return Finding("disk", "ok", detail)
