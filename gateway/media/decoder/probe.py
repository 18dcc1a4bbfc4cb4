"""Finds out what a file is, from its bytes."""

from collections.abc import Iterable
from pathlib import Path

import av

from gateway.errors import ApiError, bad_media
from gateway.families.profiles import SAMPLE_RATE
from gateway.media.decoder import documents, identify, recording, sections, stills, wav
from gateway.media.decoder.recording import Recording
from gateway.media.messages import Failure, Probe, ProbeJob, Section, Tracks

_UNKNOWN_SIZE = (64, 64)  # lets a picture that cannot be decoded be planned; preparing it then fails
_MAX_LOSSES = 4
_MAX_GAP_S = 5


def probe(job: ProbeJob) -> Probe:
    if job.is_list:
        return stills.probe_list(job.paths, job.limits)
    path = job.paths[0]
    with Path(path).open("rb") as file:
        head = file.read(identify.HEAD_BYTES)
    if not head:
        raise bad_media("The file is empty.")
    if identify.is_pdf(head):
        return documents.probe_pdf(path)
    if raw := identify.raw_sound(head, job.hints.raw_sound):
        return _probe_sections(job, [Section(raw_sound=raw)], head)
    if encoding := identify.text_encoding(head):
        if not job.accept_text:
            raise identify.text_refusal(head)
        return Probe("text", text_encoding=encoding)
    is_wav = head[8:12] == b"WAVE"
    if not is_wav and (image := stills.probe(path, job.limits)):
        return image
    found = sections.split(path)
    if is_wav and found == [Section()] and not job.hints.track and (samples := wav.length(path)):
        recording.check_length(samples / SAMPLE_RATE, job.limits)
        return Probe("audio", sound_s=samples / SAMPLE_RATE, tracks=Tracks(plain_wav=True))
    return _probe_sections(job, found, head)


def _probe_sections(job: ProbeJob, found: list[Section], head: bytes) -> Probe:
    """The sections play one after another. One that cannot be read is left out, with a warning."""
    recordings: list[Recording] = []
    errors: list[ApiError] = []
    losses: list[str] = []
    start_s = 0.0
    for section in found:
        try:
            recordings.append(recording.probe(job, section, recordings[-1] if recordings else None))
        except (ApiError, av.FFmpegError) as error:
            if isinstance(error, ApiError) and error.code != "invalid_media":
                raise
            errors.append(error if isinstance(error, ApiError) else identify.refusal(head))
            losses.append(f"the file is joined from several, and the one at {start_s:.1f} s cannot be read")
            continue
        start_s = recordings[-1].segment.end_s
        if len(recordings) > 1 and (gap_s := _gap_s(*recordings[-2:])) > _MAX_GAP_S:
            losses.append(f"a gap of {gap_s:.0f} s at {recordings[-1].segment.start_s:.1f} s was closed")
        if loss := recordings[-1].loss:
            losses.append(loss)
    if not recordings:
        raise errors[0]
    if (raw := found[0].raw_sound) and raw.is_rate_guessed:
        losses.append(f"the raw sound was taken to be at {raw.sample_rate} Hz; `sample_rate` sets its rate")
    return _combine(recordings, losses)


def _gap_s(earlier: Recording, later: Recording) -> float:
    """By the file's own clock."""
    return later.segment.start_s + later.segment.origin_s - earlier.segment.end_s - earlier.segment.origin_s


def _combine(recordings: list[Recording], losses: list[str]) -> Probe:
    tracks = Tracks(
        tuple(each.segment for each in recordings),
        picture_failure=_first_failure(each.picture_error for each in recordings),
        sound_failure=_first_failure(each.sound_error for each in recordings),
        sound_warnings=_left_out_warnings(recordings),
    )
    length_s = recordings[-1].segment.end_s
    picture_s = length_s if tracks.picture_failure else max(each.picture_s for each in recordings)
    sound_s = length_s if tracks.sound_failure else max(each.sound_s for each in recordings)
    size = next((each.size for each in recordings if each.picture_s), _UNKNOWN_SIZE if picture_s else (0, 0))
    notes = [note for each in recordings for note in each.notes]
    if len(recordings) > 1:
        notes.append(f"{len(recordings)} joined recordings play one after another")
    return Probe(
        "video" if picture_s else "audio",
        *size,
        picture_s=picture_s,
        sound_s=sound_s,
        tracks=tracks,
        notes=_distinct(notes),
        sound_notes=_distinct(note for each in recordings for note in each.sound_notes),
        losses=_distinct(losses)[:_MAX_LOSSES],
    )


def _left_out_warnings(recordings: list[Recording]) -> tuple[str, ...]:
    reasons = {number: reason for each in recordings for number, reason in each.left_out.items()}
    if not reasons:
        return ()
    named = ", ".join(f"track {number} ({reason})" for number, reason in sorted(reasons.items()))
    return (f"the sound leaves out {named}; set `track` to hear one alone",)


def _first_failure(errors: Iterable[ApiError | None]) -> Failure | None:
    error = next(filter(None, errors), None)
    return Failure(error.status, error.code, error.message) if error else None


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))
