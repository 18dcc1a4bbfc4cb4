"""/v1/audio/transcriptions and /v1/audio/translations, for any container and any length."""

import contextlib
import math
from collections.abc import AsyncIterator

from gateway.dialects import body as bodies
from gateway.dialects import events, options
from gateway.errors import ApiError, invalid, quote, too_large
from gateway.fleet.routes import Routes
from gateway.http import forms
from gateway.http.exchange import Exchange
from gateway.media.load import FILE_ID
from gateway.media.messages import Hints
from gateway.media.parts import Options
from gateway.media.source import Source
from gateway.pipeline import report
from gateway.pipeline.run import Pipeline
from gateway.tasks import transcription
from gateway.tasks.speech.formats import FORMATS, render
from gateway.tasks.speech.text import spaced
from gateway.tasks.speech.transcript import Segment, Task

_HINT_FIELDS = ("track", "sample_rate", "channels")
_MAX_LANGUAGES = 8
_MAX_ID_BYTES = 100


def _task(fields: dict[str, str], translate: bool) -> Task:
    try:
        temperature = float(fields.get("temperature") or 0)
    except ValueError:
        temperature = math.nan
    if not 0 <= temperature <= 2:
        raise invalid("Expected a number from 0 to 2.", "temperature")
    if fields.get("response_format", "json") not in FORMATS:
        raise invalid(
            f"{quote(fields['response_format'])} is not one of {', '.join(FORMATS)}.", "response_format"
        )
    if "word" in fields.get("timestamp_granularities[]", ""):
        raise invalid(
            "avgate gives the times of segments, and not of single words.", "timestamp_granularities"
        )
    languages, keywords = _languages(fields), ", ".join(_listed(fields, "keywords"))
    prompt = " ".join(filter(None, (fields.get("prompt"), keywords)))  # a model may keep only its end
    if len(languages) > 1:
        return Task(translate, None, prompt or None, temperature, languages)
    return Task(translate, next(iter(languages), None), prompt or None, temperature)


def _listed(fields: dict[str, str], name: str) -> list[str]:
    """The values of a field that is repeated, or that holds several with commas between."""
    values = f"{fields.get(name, '')},{fields.get(f'{name}[]', '')}".split(",")
    return [value.strip() for value in values if value.strip()]


def _languages(fields: dict[str, str]) -> tuple[str, ...]:
    names = _listed(fields, "languages")
    if fields.get("language"):
        if names:
            raise invalid("Send `language` or `languages`, not both.", "languages")
        names = [fields["language"]]
    if len(names) > _MAX_LANGUAGES:
        raise invalid(f"The limit is {_MAX_LANGUAGES}. Leave it out to allow any language.", "languages")
    codes = (name.lower().replace("_", "-").partition("-")[0] for name in names)  # "en-US" is "en"
    return tuple(dict.fromkeys(filter(None, codes)))


def _hints(fields: dict[str, str]) -> Hints:
    stated = {name: fields.get(name) or None for name in _HINT_FIELDS}
    return options.read([stated], Options(), "file").hints


async def _json_fields(exchange: Exchange) -> dict[str, str]:
    """A request that names an upload needs no form. Its values are written as a form would have them."""
    body, strings = bodies.parse(await exchange.body(forms.MAX_FIELD_BYTES))
    fields = {}
    for name, value in strings.restore(body).items():
        if isinstance(value, list):
            fields[f"{name}[]"] = ",".join(map(str, value))
        elif value is not None:
            fields[name] = str(value)
    return fields


class Audio:
    def __init__(self, routes: Routes, pipeline: Pipeline) -> None:
        self._routes, self._pipeline = routes, pipeline

    async def _receive(self, exchange: Exchange) -> tuple[Source, dict[str, str]]:
        if exchange.headers.get(b"content-type", b"").startswith(b"application/json"):
            fields = await _json_fields(exchange)
            file_id = fields.get("file_id") or fields.get("file")
            return await self._load_upload(exchange, file_id, fields), fields
        call, library = exchange.call, self._pipeline.library
        source = call.held.enter_context(Source(library.cache, call.caller.owner))
        limit = library.loader.settings.max_url_bytes
        with source.spool() as spool:
            over = too_large(f"The file is over the limit of {limit.human_readable()}.")
            form = await forms.read(exchange, spool, limit, over, in_flight=True, needs_file=False)
        file_id = form.fields.get("file_id")
        if file_id and spool.size:
            raise invalid("Send `file` or `file_id`, not both.", "file_id")
        # OpenAI's clients insist on a `file`, so its content may be the id.
        content = spool.path.read_text("latin-1").strip() if 0 < spool.size < _MAX_ID_BYTES else ""
        if file_id or form.filename is None or FILE_ID.fullmatch(content):
            return await self._load_upload(exchange, file_id or content, form.fields), form.fields
        source.adopt(spool)
        source.set_hints(_hints(form.fields), form.content_type, form.filename)
        return source, form.fields

    async def _load_upload(self, exchange: Exchange, file_id: str | None, fields: dict[str, str]) -> Source:
        call, loader = exchange.call, self._pipeline.library.loader
        if not file_id:
            raise invalid("Send a file in a form, or an uploaded file's id in `file_id`.", "file")
        if not FILE_ID.fullmatch(file_id):
            raise invalid(f"{quote(file_id)} is not the id of a file from /v1/files.", "file_id")
        try:
            return await loader.load(
                [file_id], False, call.caller.owner, call.intake, call.held, _hints(fields)
            )
        except ApiError as error:
            raise error.at("file_id") from None

    async def serve(self, translate: bool, exchange: Exchange) -> None:
        call = exchange.call
        source, fields = await self._receive(exchange)
        call.sources.append(source)
        route = await transcription.resolve(self._routes, fields.get("model"), call.caller)
        call.model = route.model.name
        task = _task(fields, translate)

        with exchange.cancel_on_disconnect():
            with call.phase("probe"):
                part = await transcription.whole_file(self._pipeline, source)
            report.count_file("audio", source.size, part.probe.sound_s)
            pieces = transcription.transcribe(self._pipeline, call, route, part, task)
            async with contextlib.aclosing(pieces):
                if fields.get("stream", "").lower() in ("true", "1"):
                    await _stream(exchange, pieces)
                    return
                segments = [segment async for piece in pieces for segment in piece]
            await exchange.reply(
                *render(segments, fields.get("response_format", "json"), task, part.probe.sound_s)
            )


async def _stream(exchange: Exchange, pieces: AsyncIterator[list[Segment]]) -> None:
    deltas: list[str] = []
    async for segments in pieces:
        await exchange.begin_stream()
        for segment in segments:
            deltas.append(spaced(segment.text) if deltas else segment.text)
            times = {"start": segment.start_s, "end": segment.end_s}
            await exchange.write(events.frame({"type": "transcript.text.delta", "delta": deltas[-1]} | times))
    await exchange.begin_stream()
    await exchange.end(events.frame({"type": "transcript.text.done", "text": "".join(deltas)}) + events.DONE)
