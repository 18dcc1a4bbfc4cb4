"""Finds out what kind of engine a server is, and what its limits are."""

import contextlib
import json
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from gateway.engines.client import Client
from gateway.engines.node import MODELS_FIELD, Node
from gateway.engines.omni import VllmOmni
from gateway.engines.vllm import Vllm
from gateway.engines.vllm_errors import UNTRUSTED_KWARGS
from gateway.engines.voice import VoiceServer
from worker.errors import WorkerError
from worker.piper import spec as piper
from worker.spec import WorkerSpec
from worker.vllm import flags
from worker.vllm.versions import needs


async def own_worker(client: Client, spec: WorkerSpec, options: flags.Flags) -> Vllm:
    """`options` are those that it was started with."""
    if isinstance(spec, piper.VoiceSpec):
        return VoiceServer(
            spec.engine.version, spec.served_name, slots=piper.slots(), first_voice=spec.voices[0]
        )
    listed = (await client.get_json("/v1/models")).get("data")
    if not listed:
        raise WorkerError("vLLM lists no model")
    limits = {}
    with contextlib.suppress(ValueError):
        limits = json.loads(flags.text(options, "--limit-mm-per-prompt") or "{}")
    images = flags.number(options, "--limit-mm-per-prompt.image") or limits.get("image", 999)
    reads_our_folder = flags.text(options, "--allowed-local-media-path") == str(spec.media_dir)
    return Vllm(
        version=spec.engine.version,
        served_name=listed[0]["id"],
        context=listed[0]["max_model_len"],
        batch_tokens=int(flags.number(options, "--max-num-batched-tokens") or 2048),
        slots=int(flags.number(options, "--max-num-seqs") or 0) or None,
        max_images=int(images.get("count", 999) if isinstance(images, dict) else images),
        max_sound_s=int(spec.environment["VLLM_MAX_AUDIO_DECODE_DURATION_S"]),
        max_sound_bytes=int(spec.environment["VLLM_MAX_AUDIO_CLIP_FILESIZE_MB"]) << 20,
        media_dir=str(spec.media_dir) if reads_our_folder else None,
        has_plugin=spec.has_plugin,
        on_our_gpu=bool(spec.gpus),
        takes_priority=flags.text(options, "--scheduling-policy") == "priority",
        parses_reasoning="--reasoning-parser" in options,
    )


@dataclass(frozen=True)
class Finding:
    """What a server in `urls` said of itself."""

    engine: Vllm | None = None  # None if it cannot take requests
    problem: str | None = None
    parked_as: str | None = None  # the name of a node's model that has never run, and starts when asked


async def remote_server(client: Client, served_name: str, checkpoint: str) -> Finding:
    status, body = await client.get("/v1/models")
    if status in (401, 403):
        return Finding(problem="it refuses our key; set `api_key`")
    try:
        listed: list[dict[str, Any]] = msgspec.json.decode(body)["data"]
        exact = [entry for name in (served_name, checkpoint) for entry in listed if name == entry["id"]]
        named = exact or [entry for entry in listed if _is_called(checkpoint, entry)]
        if not named:
            served = ", ".join(entry["id"] for entry in listed)
            return Finding(problem=f"it serves {served}, and not {checkpoint}; correct `urls` or `model`")
        return _node(named[0]) if MODELS_FIELD in named[0] else await _plain_server(client, named[0])
    except (ValueError, LookupError, TypeError):
        return Finding(problem=f"/v1/models answers {status}, and not with vLLM's list of models")


async def remote_voice(client: Client, served_name: str, model: str, first_voice: str) -> Finding:
    """Such a server need not list its models. If it is a node, it does."""
    status, body = await client.get("/v1/models")
    if status == 401 or MODELS_FIELD.encode() in body:
        return await remote_server(client, served_name, model)
    if status <= 0:
        return Finding(problem="it does not answer")
    return Finding(VoiceServer("speech server", model, first_voice=first_voice))


def _is_called(name: str, entry: dict[str, Any]) -> bool:
    """A server may know a checkpoint by the folder that it was saved to, or its place in the hub's cache."""
    wanted = name.rstrip("/").rpartition("/")[2].lower()
    return any(wanted in re.split("/|--", str(entry.get(key)).lower()) for key in ("id", "root"))


def _node(entry: dict[str, Any]) -> Finding:
    if entry[MODELS_FIELD] is None:
        return Finding(problem="its workers are not ready")
    if not entry[MODELS_FIELD]:
        return Finding(problem="it starts on demand", parked_as=entry["id"])
    return Finding(msgspec.convert(entry[MODELS_FIELD], Node))


async def _plain_server(client: Client, entry: dict[str, Any]) -> Finding:
    version = str((await client.get_json("/version")).get("version", "unknown"))
    speech_status, _ = await client.get("/v1/audio/speech")
    kind = VllmOmni if speech_status == 405 else Vllm  # the route exists, but takes POST
    engine = kind(
        version,
        entry["id"],
        int(entry.get("max_model_len") or 8192),
        max_sound_s=needs(version).max_sound_s,
        max_sound_bytes=needs(version).max_sound_bytes,
    )
    trial = {"messages": [{"role": "user", "content": "."}], "mm_processor_kwargs": {"fps": 2}}
    _, reply = await client.ask("/tokenize", trial | {"model": entry["id"]})
    return Finding(engine, UNTRUSTED_KWARGS if b"--trust-request-mm-kwargs" in reply else None)
