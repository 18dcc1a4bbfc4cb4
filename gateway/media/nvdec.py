"""When a GPU's video engines decode in place of the CPU, and how much of the card that may take."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.media.messages import Probe
from worker.gpu import Gpu
from worker.sharing import fullest
from worker.spec import CONTEXT_BYTES, GPU_SHARE, WorkerSpec

DECODER_BYTES = 800 << 20  # a CUDA context, and surfaces for 4K
_MAX_DECODERS = 6
_CODECS = ("h264", "hevc", "av1", "vp9")
_MAX_PIXELS = 4096 * 2304
_FEW_CORES = 4


@dataclass(frozen=True)
class Share:
    gpu: int
    decoders: int


def share(cards: Sequence[Gpu], specs: Sequence[WorkerSpec], wanted: int | None) -> Share | None:
    """On the card where the workers leave most, whichever of them are awake."""

    def spare_bytes(card: Gpu) -> float:
        tenants = [spec.share for spec in specs if card.number in spec.gpus] or [GPU_SHARE]
        return (1 - fullest(tenants)) * card.total_bytes - CONTEXT_BYTES * len(tenants)

    if not cards:
        return None
    card = max(cards, key=spare_bytes)
    decoders = min(_MAX_DECODERS if wanted is None else wanted, int(spare_bytes(card) // DECODER_BYTES))
    return Share(card.index, decoders) if decoders > 0 else None


def wins(probe: Probe, cores: int, busy_jobs: int) -> bool:
    """Many idle cores finish one video sooner than the GPU does. It wins once they are taken."""
    video = probe.tracks and probe.tracks.video
    suitable = (
        video and video.separable and video.codec in _CODECS and probe.width * probe.height <= _MAX_PIXELS
    )
    return bool(suitable) and (busy_jobs > 0 or cores <= _FEW_CORES)
