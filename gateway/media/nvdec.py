"""When a GPU's video engines (NVDEC) decode in place of the CPU, and how much of the card they may take."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.media.messages import Probe
from worker.gpu import Gpu
from worker.sharing import fullest
from worker.spec import CONTEXT_BYTES, GPU_SHARE, WorkerSpec

_DECODER_BYTES = 1800 << 20  # a CUDA context, and the codecs that decoder/codecs.py keeps
_FREE_BYTES = 2 << 30
# vLLM sizes its share by a trial with short sound, and long sound takes it beyond that.
_OVERSHOOT_BYTES = 3 << 30
_MAX_DECODERS = 2  # one can keep all of a card's video engines busy
_CODECS = ("h264", "hevc", "av1", "vp8", "vp9")
_MAX_PIXELS = 4096 * 2304


@dataclass(frozen=True)
class GpuDecoders:
    gpu: int
    count: int


def allot(cards: Sequence[Gpu], specs: Sequence[WorkerSpec], wanted: int | None) -> GpuDecoders | None:
    """They go on the card where the workers leave most, whichever of those are awake."""

    def spare_bytes(card: Gpu) -> float:
        shares = [spec.share for spec in specs if card.number in spec.gpus] or [GPU_SHARE]
        reserved_bytes = CONTEXT_BYTES * len(shares) + _OVERSHOOT_BYTES + _FREE_BYTES
        return (1 - fullest(shares)) * card.total_bytes - reserved_bytes

    if not cards:
        return None
    card = max(cards, key=spare_bytes)
    count = min(_MAX_DECODERS if wanted is None else wanted, int(spare_bytes(card) // _DECODER_BYTES))
    return GpuDecoders(card.index, count) if count > 0 else None


def suits(probe: Probe) -> bool:
    video = probe.tracks and probe.tracks.video
    if not video or not video.separable or video.transparent or video.interlaced:
        return False
    return video.codec in _CODECS and probe.width * probe.height <= _MAX_PIXELS
