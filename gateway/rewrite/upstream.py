"""Writes the parts and kwargs that make vLLM take prepared media exactly as it is."""

from typing import Any, Literal

from gateway.families import Profile
from gateway.parts import Piece

Dialect = Literal["chat", "responses", "messages"]


def text_part(text: str, dialect: Dialect) -> dict[str, Any]:
    return {"type": "input_text" if dialect == "responses" else "text", "text": text}


def media_part(piece: Piece, url: str, uuid: str, dialect: Dialect) -> dict[str, Any]:
    """vLLM gives a video's sound the video's uuid, so both hit or miss its caches together."""
    if dialect == "messages":
        return {"type": "image", "source": {"type": "url", "url": url}}
    key = f"{piece.modality}_url"
    if dialect == "responses":
        # That route's schema admits only images. But a part with a uuid is read by its keys.
        return {"type": "input_image", "detail": "auto", key: url, "uuid": uuid}
    return {"type": key, key: {"url": url}, "uuid": uuid}


def video_kwargs(profile: Profile, videos: int, fps: float, *, interleaved: bool) -> dict[str, Any]:
    """vLLM hashes these into its cache keys, so they hold nothing that varies without need."""
    every_frame = {"video": {"video_backend": "opencv", "num_frames": -1, "fps": -1}}
    if profile.clock == "stamps":  # times come from the clip's own frame rate
        return {"media_io_kwargs": every_frame, "mm_processor_kwargs": {"do_sample_frames": False}}
    # The images' bounds, which are wide enough to leave any planned frame unscaled.
    size = dict(zip(("shortest_edge", "longest_edge"), profile.image_pixels, strict=True))
    processor: dict[str, Any] = {"fps": float(fps), "size": size, "use_audio_in_video": interleaved}
    if interleaved:
        # Tokens are ordered by this list, and positioned by `fps`. Its length is rounded up so that
        # one more video does not change the keys.
        processor["second_per_grid_ts"] = [2 / fps] * (-(-videos // 8) * 8)
    return {"media_io_kwargs": every_frame, "mm_processor_kwargs": processor}
