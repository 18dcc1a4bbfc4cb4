"""Images, animated images and lists of images, read with Pillow."""

import contextlib
import io
import itertools
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageSequence, UnidentifiedImageError

from gateway.errors import ApiError, bad_media, too_large
from gateway.media.decoder.render import HDR_TRANSFERS, frame_bytes, inner_size, jpeg, on_canvas, tone_map
from gateway.media.decoder.sampling import Shot, windows
from gateway.media.messages import Limits, Probe, Recipe

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = None  # the configured limit is checked instead

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "TIFF", "BMP", "JPEG2000", "ICO", "PPM", "QOI")
_ANIMATED = ("GIF", "WEBP", "PNG", "AVIF")
_INTACT = {"JPEG": "image/jpeg", "MPO": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}
_LOSSY = ("JPEG", "MPO", "WEBP", "AVIF", "HEIF", "JPEG2000")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except (ApiError, UnidentifiedImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise all kinds
        raise bad_media(f"The image is damaged or cut short ({str(error)[:80]}).") from None


def _orientation(image: Image.Image) -> int | None:
    """EXIF's code; None if the EXIF cannot be read."""
    if image.format == "TIFF":
        return 1  # Pillow turns these as it loads them
    try:
        code = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:
        return None
    return code if code in _TURNS else 1


def _pages(tiff: Image.Image) -> int:
    """Without the smaller copies and masks that a TIFF may hold."""
    kinds = [frame.getexif().get(ExifTags.Base.NewSubfileType, 0) for frame in ImageSequence.Iterator(tiff)]
    tiff.seek(0)
    return sum(not kind & 0b101 for kind in kinds)


def _hdr(image: Image.Image) -> tuple[int, int] | None:
    """The primaries and transfer of a PQ or HLG image. One with a gain map has an ordinary one too."""
    if image.format not in ("HEIF", "AVIF") or image.info.get("icc_profile"):
        return None
    with Path(getattr(image, "filename", "")).open("rb") as file:
        colours = [
            struct.unpack(">HH", box) for box in re.findall(rb"(?s)colrnclx(.{4})", file.read(1 << 16))
        ]
    return colours[0] if colours and all(transfer in HDR_TRANSFERS for _, transfer in colours) else None


def probe(path: str, limits: Limits) -> Probe | None:
    """None if the file is no image."""
    try:
        with _opened(path) as image:
            return _describe(image, limits)
    except UnidentifiedImageError:
        return None


def _describe(image: Image.Image, limits: Limits) -> Probe:
    width, height = image.size
    if width * height > limits.max_image_pixels:
        raise too_large(
            f"The image is {width}x{height}, and the limit is {limits.max_image_pixels:,} pixels."
        )
    orientation = _orientation(image)
    if orientation and orientation > 4:
        width, height = height, width
    frames = getattr(image, "n_frames", 1)
    if image.format == "TIFF" and (pages := _pages(image)) > 1:
        raise bad_media(f"The TIFF has {pages} pages. Send each as an image of its own.")
    adjustments = {
        "turned upright": orientation not in (1, None),
        "transparency flattened on white": image.has_transparency_data,
        f"converted from {image.mode} to RGB": image.mode not in ("RGB", "RGBA", "L", "LA", "P", "1"),
        "HDR tone-mapped": _hdr(image),
    }
    notes = tuple(note for note, applies in adjustments.items() if applies)
    if frames > 1 and image.format in _ANIMATED:
        if width * height > limits.max_video_pixels:
            raise too_large(
                f"The animation is {width}x{height}; the limit is {limits.max_video_pixels:,} pixels."
            )
        length_s = sum(_frame_lengths_s(image))
        if length_s > limits.max_duration_s:
            raise too_large(f"The animation is longer than the limit of {limits.max_duration_s:g} s.")
        return Probe("video", width, height, length_s, notes=notes)

    mime = _INTACT.get(image.format or "") if not notes and orientation == 1 else None
    lossy = image.format in _LOSSY
    if mime:  # it may go to vLLM as it is, so it must be whole
        image.draft(None, (1, 1))
        image.load()
    return Probe("image", width, height, intact_mime=mime, lossy=lossy, notes=notes)


def probe_list(paths: list[str], limits: Limits) -> Probe:
    probes = []
    for number, path in enumerate(paths):
        if not (found := probe(path, limits)):
            raise bad_media(f"Frame {number} of the list is not an image.")
        probes.append(found)
    return Probe("video", probes[0].width, probes[0].height, listed_frames=len(paths))


def _frame_lengths_s(image: Image.Image) -> Iterator[float]:
    for number in range(getattr(image, "n_frames", 1)):
        image.seek(number)
        image.load()
        milliseconds = image.info.get("duration") or 0
        yield milliseconds / 1000 if milliseconds > 10 else 0.1  # as browsers play it


def _ordinary_colour(image: Image.Image) -> Image.Image:
    """RGB, or RGBA if it has transparency."""
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):
            managed = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            image = managed or image
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        levels = np.nan_to_num(np.asarray(image, np.float32))
        white = (
            65535
            if image.mode.startswith("I;16")
            else next((top for top in (1, 255, 65535) if levels.max() <= top), levels.max())
        )
        image = Image.fromarray((levels.clip(0) * (255 / white) + 0.5).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _render(image: Image.Image, canvas: tuple[int, int]) -> Image.Image:
    orientation = _orientation(image) or 1
    size = inner_size(*image.size, canvas[::-1] if orientation > 4 else canvas)
    box = image.draft(None, size)
    scaled = _ordinary_colour(image).resize(
        size, Image.Resampling.BICUBIC, box[1] if box else None, reducing_gap=3
    )
    if colour := _hdr(image):
        codes = np.asarray(scaled.convert("RGB"), np.uint16) * 257
        mapped = Image.fromarray(tone_map(codes, colour[1], wide_gamut=colour[0] != 1))
        scaled = Image.merge(scaled.mode, (*mapped.split(), *scaled.split()[3:]))
    if orientation in _TURNS:
        scaled = scaled.transpose(_TURNS[orientation])
    scaled.info.clear()
    return on_canvas(scaled, canvas, "white")


def encode(path: str, recipe: Recipe) -> bytes:
    with _opened(path) as image:
        rendered = _render(image, (recipe.width, recipe.height))
    if recipe.form == "jpeg":
        return jpeg(rendered)
    out = io.BytesIO()
    rendered.save(out, "PNG", compress_level=1)
    return out.getvalue()


def take_animated(path: str, recipe: Recipe) -> list[Shot]:
    shots: list[Shot] = []
    times = [window.time_s for window in windows(recipe)]
    with _opened(path) as image:
        start_s = 0.0
        for end_s in itertools.accumulate(_frame_lengths_s(image)):
            if count := bisect_right(times, end_s - 1e-6) - len(shots):
                shots += [
                    Shot(start_s, frame_bytes(_render(image, (recipe.width, recipe.height)), recipe))
                ] * count
            if len(shots) == len(times):
                break
            start_s = end_s
    return shots + shots[-1:] * (len(times) - len(shots))


def take_listed(paths: list[str], recipe: Recipe) -> list[Shot]:
    assert recipe.sampling
    rate = recipe.sampling.list_fps
    shots = []
    for window in windows(recipe):
        number = min(len(paths) - 1, int(window.time_s * rate + 1e-6))
        with _opened(paths[number]) as image:
            shots.append(
                Shot(number / rate, frame_bytes(_render(image, (recipe.width, recipe.height)), recipe))
            )
    return shots
