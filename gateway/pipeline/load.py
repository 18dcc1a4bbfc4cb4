"""The load and probe phases, which do not depend on the model that will answer."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gateway.dialects import slots
from gateway.dialects.body import MAX_TEXT_BYTES
from gateway.dialects.slots import Slot
from gateway.errors import bad_media, too_large
from gateway.media.library import Library
from gateway.media.source import Source
from gateway.pipeline import documents, report
from gateway.pipeline.call import Call
from gateway.pipeline.fanout import each
from gateway.pipeline.part import Part
from gateway.pipeline.request import Request


async def load(library: Library, call: Call, request: Request) -> Request:
    """Each slot becomes a part, or text if it holds a text file."""

    async def fetch(slot: Slot) -> Source:
        # The references are views of the request's body, which must be freed when the sources let go of it.
        references, slot.references = slot.references, []
        owner, hints = call.caller.owner, slot.options.hints
        return await library.loader.load(references, slot.is_list, owner, call.intake, call.held, hints)

    with call.phase("load"):
        sources = await each([(slot.param, partial(fetch, slot)) for slot in request.slots])
    call.sources += sources
    with call.phase("probe"):
        pairs = zip(request.slots, sources, strict=True)
        parts = await each([(slot.param, partial(probe, library, slot, source)) for slot, source in pairs])

    body, text_part = request.body, request.dialect.text_part
    if texts := await _read_texts(call, [part for part in parts if part.probe.kind == "text"]):
        body = slots.fill(body, lambda slot: [text_part(texts[slot]) if slot in texts else slot])
    slots.move_to_user_turns(body, text_part)
    media = await documents.read(library, call, [part for part in parts if part.slot not in texts])
    for part in media if not call.is_subcall else ():
        report.count_file(part.probe.kind, part.source.size, max(part.probe.picture_s, part.probe.sound_s))
    dialect = request.dialect
    if any(part.probe.kind in ("video", "audio") for part in media):
        dialect, body = dialect.for_recordings(body)
    return replace(request, dialect=dialect, body=body, slots=(), parts=media)


async def probe(library: Library, slot: Slot, source: Source) -> Part:
    found = await library.probe(source, accept_text=slot.may_be_text)
    return Part(slot.param, found, slot.options, slot, source)


async def _read_texts(call: Call, parts: Sequence[Part]) -> dict[Slot, str]:
    if sum(part.source.size for part in parts) > MAX_TEXT_BYTES:
        raise too_large(f"A request's text files are limited to {MAX_TEXT_BYTES >> 20} MiB.").at(
            parts[-1].param
        )
    texts = {}
    for part in parts:
        call.intake.take(part.source.size)
        with part.source.decoding():
            (path,) = await part.source.paths()
            try:
                texts[part.slot] = await asyncio.to_thread(Path(path).read_text, part.probe.text_encoding)
            except UnicodeError:
                message = "The text file has bytes that are not valid in its encoding. Save it as UTF-8."
                raise bad_media(message).at(part.param) from None
    return texts
