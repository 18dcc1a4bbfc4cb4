"""Tells the client and Prometheus what was done to a request's media."""

from collections.abc import Iterator, Sequence
from typing import Any

from gateway.families.profiles import SAMPLE_RATE
from gateway.media import pages
from gateway.pipeline.call import Call
from gateway.pipeline.part import Part
from gateway.telemetry import metrics

UNHEARD = "the sound is not heard: the model is deaf, and has no `ears`"
UNSEEN = "the picture is left out: the model cannot see"


def warnings(part: Part) -> list[str]:
    """What the model misses."""
    recipe, missed = part.plan.recipe, []
    if part.plan.unheard:
        missed.append(UNHEARD)
    if part.probe.kind == "video" and not (recipe and recipe.sampling):
        missed.append(UNSEEN)
    if part.pages:
        missed += _document_warnings(part)
    damage = part.prepared.manifest.notes if part.prepared else ()
    return [*missed, *part.plan.losses, *part.probe.losses, *damage]


def _document_warnings(part: Part) -> Iterator[str]:
    if blank := [page.number for page in part.pages if page.is_blank]:
        yield f"nothing is drawn on {pages.named(blank)}, which may be blank or damaged"
    drawn = [page for page in part.pages if not page.is_blank]
    if not (recipe := part.plan.recipe):
        if part.options.page_images:
            yield "the pages' pictures are left out: the model cannot see"
        if missed := [page.number for page in drawn if not page.text]:
            yield f"the model gets nothing of {pages.named(missed)}, where there is no text layer"
        return
    sizes = {image.number: (image.width, image.height) for image in recipe.pages}
    pictured = (page for page in drawn if not page.has_text_layer)
    if small := [page.number for page in pictured if not pages.is_legible(page, sizes[page.number])]:
        yield f"small print on {pages.named(small)} may not be legible; a larger `max_pixels` helps"


def _describe_pages(part: Part) -> list[dict[str, Any]]:
    images = part.plan.recipe.pages if part.plan.recipe else ()
    sizes = {image.number: {"width": image.width, "height": image.height} for image in images}
    unseen = {"width": None, "height": None}
    return [
        {"number": page.number, **sizes.get(page.number, unseen), "text": page.text} for page in part.pages
    ]


def describe(part: Part) -> dict[str, Any]:
    plan, probe, recipe = part.plan, part.probe, part.plan.recipe
    described: dict[str, Any] = {
        "param": part.param,
        "kind": probe.kind,
        "source": {
            "bytes": part.source.size,
            "width": probe.width or None,
            "height": probe.height or None,
            "picture_s": probe.picture_s,
            "sound_s": probe.sound_s,
            "pages": probe.page_count or None,
        },
        "width": (recipe and recipe.width) or None,
        "height": (recipe and recipe.height) or None,
        "fps": recipe.sampling.fps if recipe and recipe.sampling and not recipe.sampling.views else None,
        "frames": [],
        "start_s": recipe.start_s if recipe else part.options.start_s,
        "sound_s": sum(recipe.sound) / SAMPLE_RATE if recipe else 0,
        "interleaved": bool(recipe and recipe.interleaved),
        "transcript": part.transcript or None,
        "transcribed_s": part.transcribed_s,
        "tokens": {
            "picture": plan.picture_tokens,
            "sound": plan.sound_tokens,
            "total": part.media_tokens,
        },
        "adjustments": [
            *probe.notes,
            *(probe.sound_notes if plan.sound_tokens else ()),
            *plan.notes,
            *warnings(part),
        ],
    }
    if part.pages:
        described["pages"] = _describe_pages(part)
        described["tokens"]["text"] = part.word_tokens
    elif part.prepared and recipe and recipe.sampling and recipe.sampling.views:
        described["frames"] = [
            {
                "time_s": round(view.start_s, 4),
                "until_s": round(view.end_s, 4),
                "source_time_s": taken_s,
                "width": view.width,
                "height": view.height,
            }
            for view, taken_s in zip(recipe.sampling.views, part.prepared.manifest.frame_times_s, strict=True)
        ]
    elif part.prepared and recipe and recipe.sampling:
        described["frames"] = [
            {"time_s": round(recipe.start_s + number / recipe.sampling.fps, 4), "source_time_s": taken_s}
            for number, taken_s in enumerate(part.prepared.manifest.frame_times_s)
        ]
    return described


def _summary(part: Part) -> str:
    recipe = part.plan.recipe
    fields = [part.param, part.probe.kind]
    if part.pages:
        fields.append(f"pages={len(part.pages)}/{part.probe.page_count} text={part.word_tokens}")
    elif recipe and recipe.sampling and recipe.sampling.views:
        fields.append(f"frames={recipe.sampling.count} sampling={'changes' if part.stretches else 'single'}")
    elif recipe and recipe.sampling:
        fields.append(f"frames={recipe.sampling.count} fps={recipe.sampling.fps:.3g}")
    if recipe and recipe.width:
        fields.append(f"size={recipe.width}x{recipe.height}")
    if recipe and recipe.sound:
        fields.append(f"sound={sum(recipe.sound) / SAMPLE_RATE:.1f}s")
    elif part.plan.unheard or part.transcript:
        fields.append("sound=unheard" if part.plan.unheard else "sound=transcribed")
    return " ".join([*fields, f"tokens={part.media_tokens}"])


def add_headers(call: Call, parts: Sequence[Part]) -> None:
    call.summarise("x-avgate-media", ", ".join(map(_summary, parts)))
    for part in parts:
        call.warn(part.param, warnings(part))


def count_file(kind: str, size: int, seconds: float) -> None:
    """Once for each file that a client sends, however many calls to models it takes."""
    metrics.MEDIA_BYTES.labels(kind).inc(size)
    metrics.MEDIA_SECONDS.labels(kind).inc(seconds)


def count_prepared(call: Call, parts: Sequence[Part]) -> None:
    call.media_tokens = sum(part.media_tokens for part in parts)
    for part in parts:
        plan, recipe = part.plan, part.plan.recipe
        reasons = {
            "sound_unheard": plan.unheard,
            "sound_transcribed": part.transcript,
            "sound_interleaved": recipe and recipe.interleaved,
            "sound_separated": recipe and recipe.sampling and recipe.sound and not recipe.interleaved,
            "sound_converted": recipe and recipe.form == "sound",
            "video_sampled": recipe and recipe.form == "clip",
            "video_as_frames": recipe and recipe.form == "frames",
            "document_as_pages": recipe and recipe.pages,
            "image_converted": recipe and recipe.form in ("jpeg", "png"),
        }
        for reason in filter(reasons.get, reasons):
            metrics.REWRITES.labels(reason).inc()
