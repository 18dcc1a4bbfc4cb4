"""A decoded frame as the model should see it: scaled once, upright, in ordinary colour."""

import io
from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, Interpolation, VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from gateway.media.messages import Recipe, VideoTrack

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_UNSPECIFIED = 2  # FFmpeg's value for an unknown matrix, transfer or primaries
_SCALING = Interpolation.BICUBIC | Interpolation.FULL_CHR_H_INT
_MAX_STRETCH = 1.2  # rounding to cells stretches a little; beyond this the picture gets borders

_WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
_KNEE = 0.6  # of white; brighter light is compressed into what is left
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_BT2020_LUMA = np.array([0.2627, 0.6780, 0.0593], np.float32)


def inner_size(width: float, height: float, canvas: tuple[int, int]) -> tuple[int, int]:
    """The size that a picture takes on a canvas."""
    stretch = canvas[0] / canvas[1] / (width / height)
    if stretch > _MAX_STRETCH:
        return max(1, round(canvas[0] / stretch)), canvas[1]
    if stretch < 1 / _MAX_STRETCH:
        return canvas[0], max(1, round(canvas[1] * stretch))
    return canvas


def on_canvas(image: Image.Image, canvas: tuple[int, int], border: str) -> Image.Image:
    """RGB and centred, with any transparency flattened on white."""
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if image.size == canvas:
        return image
    framed = Image.new("RGB", canvas, border)
    framed.paste(image, ((canvas[0] - image.width) // 2, (canvas[1] - image.height) // 2))
    return framed


def jpeg(image: Image.Image, quality: int = 98) -> bytes:
    """Without chroma subsampling: scaling down has made the colour as sharp as the brightness."""
    out = io.BytesIO()
    image.save(out, "JPEG", quality=quality, subsampling=0)
    return out.getvalue()


def frame_bytes(image: Image.Image, recipe: Recipe) -> bytes:
    return image.tobytes() if recipe.raw else jpeg(image)


class Renderer:
    """For one thread. It keeps the scaler's tables between frames."""

    def __init__(self, track: VideoTrack, recipe: Recipe) -> None:
        self._track = track
        self._recipe = recipe
        self._canvas = recipe.width, recipe.height
        self._scaler, self._converter = VideoReformatter(), VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> bytes:
        track = self._track
        transpose, mirror, flip = track.turn
        # Some containers hold the colour description, and a decoder that stands alone never sees it.
        matrix, levels, transfer, primaries = track.colour
        if frame.colorspace == _UNSPECIFIED:
            frame.colorspace = matrix
        frame.color_range = frame.color_range or levels
        if frame.color_trc != _UNSPECIFIED:
            transfer, primaries = frame.color_trc, frame.color_primaries

        canvas = self._canvas[::-1] if transpose else self._canvas
        width, height = inner_size(frame.width * track.pixel_aspect, frame.height, canvas)
        hdr = transfer in HDR_TRANSFERS
        alpha = any(component.is_alpha for component in frame.format.components)
        layout = "rgb48le" if hdr else "rgba" if alpha else "rgb24"
        if layout == "rgb24" and not (frame.format.is_rgb or frame.format.has_palette):
            # In two steps, because only scaling between planar formats has fast code.
            frame = self._scaler.reformat(frame, width, height, "yuv444p", interpolation=_SCALING, threads=1)
        scaled = self._converter.reformat(frame, width, height, layout, interpolation=_SCALING, threads=1)
        pixels: NDArray[np.generic] = scaled.to_ndarray()
        if hdr:
            pixels = tone_map(pixels, transfer, wide_gamut=primaries != ColorPrimaries.BT709)
        if transpose:
            pixels = pixels.swapaxes(0, 1)
        pixels = pixels[:: -1 if flip else 1, :: -1 if mirror else 1]
        return frame_bytes(on_canvas(Image.fromarray(pixels), self._canvas, "black"), self._recipe)


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """For each 16-bit code, by ITU-R BT.2100: PQ's light relative to white, or HLG's scene light."""
    signal = np.linspace(0, 1, 65536)
    if transfer == ColorTrc.SMPTE2084:
        power = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (
            1 / 0.1593017578125
        )
        return np.asarray(nits / _WHITE_NITS, np.float32)
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, upper).astype(np.float32)


def tone_map(codes: NDArray[np.generic], transfer: int, *, wide_gamut: bool) -> NDArray[np.uint8]:
    light = _light(transfer)[codes.astype(np.intp)]
    if transfer == ColorTrc.ARIB_STD_B67:  # as a 1000-nit display shows it
        light *= (1000 / _WHITE_NITS * (light @ _BT2020_LUMA) ** 0.2)[..., None]
    if wide_gamut:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    # All three channels are scaled alike, which keeps the hue; the brightest then fade to white.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = peak - _KNEE
    mapped = _KNEE + excess / (1 + excess / (1 - _KNEE))
    light *= (mapped / peak)[..., None]
    light += (mapped[..., None] - light) * ((1 - mapped / peak) ** 2)[..., None]
    return np.asarray(light ** np.float32(1 / 2.4) * 255 + 0.5, np.uint8)
