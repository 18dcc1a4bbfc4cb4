"""A GPU's video decoder gives the frames that software does."""

import numpy as np
import pytest

from tests.support import colour, media
from tests.support.decoding import Decoded
from tests.support.running import wait_for

VIDEOS = {
    "H.264": {},
    "VP9": {"container": "webm", "codec": "libvpx-vp9"},
    "rotated": {"configure": lambda stream: stream.set_display_rotation(90)},
    "full-range BT.601": {"configure": colour.TAGS["bt601, full range"].apply},
    "HDR": {"codec": "libx265", "pix_fmt": "yuv420p10le", "configure": colour.TAGS["hlg"].apply},
}


@pytest.mark.parametrize("name", VIDEOS)
def test_the_frames_are_those_of_software(card, name):
    data = media.video(2, (640, 480), gop=25, sound=None, **VIDEOS[name])

    def on_gpu():
        """The first video of a format is decoded in software, while the GPU's codecs open."""
        decoded = Decoded(data, gpu=card.index)
        return decoded.manifest.on_gpu and decoded

    ours, expected = wait_for(on_gpu, 10), Decoded(data)
    assert ours.manifest.frame_times_s == expected.manifest.frame_times_s
    squared_error = np.mean((np.array(ours.frames, float) - np.array(expected.frames, float)) ** 2)
    assert squared_error < 255**2 / 10**3.8  # which is a PSNR of 38 dB
