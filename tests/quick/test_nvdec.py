"""The choice of NVDEC, and software in its place when it fails. bin/benchmark nvdec runs it on a GPU."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from gateway.media import nvdec
from tests.support import media
from tests.support.decoding import probed
from worker.gpu import REFERENCE


@pytest.mark.parametrize(
    ("gigabytes", "shares", "decoders"),
    [(96, [0.9], 2), (96, [0.9, 0.9], 1), (80, [0.9], 1), (24, [0.9], 0), (96, [0.5, 0.5, 0.9], 0)],
)
def test_decoders_take_only_what_the_workers_leave(gigabytes, shares, decoders):
    workers = [SimpleNamespace(share=share, gpus=(0,)) for share in shares]
    allotted = nvdec.allot([replace(REFERENCE, total_bytes=gigabytes << 30)], workers, None)
    assert (allotted.count if allotted else 0) == decoders


def test_a_gpu_that_cannot_decode_falls_back_to_software(lab):
    env = lab.gpus((96, 96)) | {"CUDA_VISIBLE_DEVICES": "GPU-0"}  # a name that no real card has
    gateway = lab.gateway({"qwen": lab.model(version="0.32.0")}, env=env)
    assert gateway.post(media.part(media.video(4, (1280, 720), fps=5))).status_code == 200
    frames = media.frames_of(media.content_of(lab.last()["messages"][0]["content"][0]))
    assert [media.time_of(frame) for frame in frames] == pytest.approx(
        [number / 2 for number in range(8)], abs=0.25
    )
    assert gateway.metric("avgate_videos_decoded_total", device="gpu") == 0


def test_interlaced_video_is_left_to_software():
    assert nvdec.suits(probed(media.video(1)))
    assert not nvdec.suits(probed(media.video(1, options={"x264-params": "interlaced=1"})))


def test_ten_bit_video_is_known_for_what_it_is():
    """A GPU's codec takes twice the memory for it."""
    data = media.video(1, codec="libx265", pix_fmt="yuv420p10le", sound=None)
    assert probed(data).tracks.video.bits == 10
