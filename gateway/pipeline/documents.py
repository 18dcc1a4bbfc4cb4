"""Reads a document's pages and their text, once for each file, and counts that text for a model."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from blake3 import blake3

from gateway.dialects.body import MAX_TEXT_BYTES
from gateway.dialects.placeholders import without_special_tokens
from gateway.errors import ApiError, invalid, too_large
from gateway.media import cost, pages
from gateway.media.library import Library
from gateway.media.messages import Page, PagesJob
from gateway.pipeline.call import Call
from gateway.pipeline.fanout import each
from gateway.pipeline.part import Part
from gateway.routing.backend import Backend

_FILE = "pages.json"
# A text with more bytes than this for each token of the context will go in windows, which are each counted.
# Its own count is estimated from its beginning.
_MAX_BYTES_PER_TOKEN = 8
_SAMPLE_CHARACTERS = 1 << 15


async def read(library: Library, call: Call, parts: Sequence[Part]) -> list[Part]:
    """The parts, in which each document has the pages that were asked for."""
    chosen: dict[int, list[int]] = {}
    page_count = text_bytes = 0
    for position, part in enumerate(parts):
        if numbers := _choose(part):
            chosen[position] = numbers
            page_count += len(numbers)
        if page_count > pages.MAX_PAGES:
            message = f"A request may hold at most {pages.MAX_PAGES:,} pages. Choose some with `pages`."
            raise too_large(message).at(part.param)
    if not chosen:
        return list(parts)

    async def read_one(position: int) -> Part:
        nonlocal text_bytes
        file = await _pages_file(library, call, parts[position], chosen[position])
        size = file.stat().st_size
        text_bytes += size
        if text_bytes > MAX_TEXT_BYTES:
            raise too_large(f"A request's documents may hold {MAX_TEXT_BYTES >> 20} MiB of text.")
        call.intake.take(size)
        return replace(parts[position], pages=await asyncio.to_thread(_load, file))

    with call.phase("read"):
        found = await each([(parts[position].param, partial(read_one, position)) for position in chosen])
    by_position = dict(zip(chosen, found, strict=True))
    return [by_position.get(position, part) for position, part in enumerate(parts)]


def _choose(part: Part) -> list[int]:
    """The numbers of a document's pages. It is empty for any other part."""
    probe, options = part.probe, part.options
    if probe.kind != "document":
        if options.pages and probe.kind != "image":
            raise invalid("`pages` is for documents. Send a span with `start` and `end`.", part.param)
        return []
    if options.start_s or options.end_s is not None:
        raise invalid('`start` and `end` are times. Choose pages with `"pages": "1-3"`.', part.param)
    try:
        return pages.select(options.pages, probe.page_count)
    except ApiError as error:
        raise error.at(part.param) from None


async def _pages_file(library: Library, call: Call, part: Part, numbers: list[int]) -> Path:
    source, with_text = part.source, part.options.page_text

    async def make(folder: Path) -> None:
        with source.decoding():
            (path,) = await source.paths()
            job = PagesJob(path, part.probe, numbers, library.limits, with_text, MAX_TEXT_BYTES)
            long = cost.is_long_reading(source.size, len(numbers))
            found = await library.decoders.run(job, list[Page], long=long, owner=source.owner)
        await asyncio.to_thread(_store, found, folder / _FILE)

    name = f"{source.key}-pages-{blake3(msgspec.json.encode([numbers, with_text])).hexdigest(8)}"
    return await library.cache.get(name, make, call.held, source.uploads) / _FILE


def _store(found: list[Page], file: Path) -> None:
    """A document's text is a stranger's, so nothing in it may become one of the model's special tokens."""
    plain = [msgspec.structs.replace(page, text=without_special_tokens(page.text)) for page in found]
    file.write_bytes(msgspec.json.encode(plain))


def _load(file: Path) -> tuple[Page, ...]:
    return msgspec.json.decode(file.read_bytes(), type=tuple[Page, ...])


async def count_words(backend: Backend, parts: Sequence[Part]) -> list[Part]:
    """The parts, in which each document has the tokens of its text, by the model's own tokenizer."""
    assert backend.engine
    max_bytes = _MAX_BYTES_PER_TOKEN * backend.engine.context

    async def count(part: Part) -> Part:
        if not part.pages:
            return part
        words = "".join(pages.sequence(part.heading, part.pages, ()))
        tokens = size = len(words.encode())  # no token is shorter than a byte
        if any(page.text for page in part.pages):
            sample = words if size <= max_bytes else words[:_SAMPLE_CHARACTERS]
            # If the worker is down, the request itself will find that out.
            with contextlib.suppress(ApiError):
                if counted := await backend.count_tokens({"prompt": sample}):
                    tokens = counted * size // len(sample.encode())
        return replace(part, word_tokens=tokens)

    return await each([(part.param, partial(count, part)) for part in parts])
