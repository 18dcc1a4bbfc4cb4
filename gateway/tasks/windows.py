"""Questions about a recording or a document too long for the context: ask each window, then merge."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import msgspec

from gateway.dialects import slots
from gateway.dialects.base import Answer, Body, Dialect, choices
from gateway.dialects.placeholders import without_special_tokens
from gateway.errors import BadReply, invalid
from gateway.fleet.routes import Route
from gateway.media.plan import MIN_WINDOW_S, DoesNotFit, length_s
from gateway.pipeline import budget, fanout, prepare, retry
from gateway.pipeline.budget import Budget
from gateway.pipeline.call import Call
from gateway.pipeline.part import Part
from gateway.pipeline.request import Request
from gateway.pipeline.run import Pipeline, reach
from gateway.routing.relay import Reply
from gateway.tasks.spans import ByPages, ByTime, Division, Span

_NOTE_LABEL_TOKENS = 32
_INSTRUCTION_TOKENS = 400
_NOTHING = re.compile(r"\W*(nothing\W*)?", re.I)
_ASKS_FOR_ALL = re.compile(
    r"\bwho (?:said|says) what\b|\btranscribe\b|\bverbatim\b|\bword.for.word\b|\bminute.by.minute\b"
    r"|\b(?:a|full|complete|whole) (?:transcript|transcription)\b|\b(?:full|complete) account\b"
    r"|\beverything (?:that )?(?:is|was) said\b|逐字|转录|转写",
    re.I,
)
_ASKS_FOR_LESS = re.compile(r"\bsummar|\bbrief|总结|摘要", re.I)
# An answer with one of these has a form that joined texts would not keep.
_SHAPING_FIELDS = ("tools", "response_format", "text", "output_config", "structured_outputs")
# The rest of a request shapes the final answer only.
_KEPT_FOR_NOTES = (
    "messages",
    "input",
    "system",
    "instructions",
    "store",
    "temperature",
    "top_p",
    "seed",
    "chat_template_kwargs",
    "reasoning_effort",
    "cache_salt",
)
_CUT = " [cut short]"


class _Settings(msgspec.Struct, forbid_unknown_fields=True):
    seconds: float | None = None
    pages: Annotated[int, msgspec.Meta(ge=1)] | None = None
    join: bool | None = None


@dataclass(frozen=True)
class Wish:
    """What a request's `windows` asks for."""

    is_allowed: bool
    is_stated: bool = False
    seconds: float | None = None
    pages: int | None = None
    joins: bool | None = None  # None leaves it to the request's words


_DEFAULTS = {allowed: Wish(allowed) for allowed in (True, False)}


@dataclass(frozen=True)
class Cut:
    """A request, and how one of its files is cut into windows."""

    request: Request
    division: Division
    wish: Wish

    @property
    def part(self) -> Part:
        return self.division.part

    @property
    def others(self) -> list[Part]:
        return [other for other in self.request.parts if other is not self.part]

    def window(self, span: Span, *, in_full: bool = False) -> Request:
        """The instruction comes last, so that a follow-up begins as the first question did."""
        division, dialect = self.division, self.request.dialect
        window = division.excerpt(span)
        words = f"{division.place(span)} {division.account if in_full else division.look}"
        body = _instructed(dialect, slots.fill(self.request.body, lambda slot: [slot]), words)
        parts = [window if part is self.part else part for part in self.request.parts]
        return Request(dialect, _for_notes(body), parts=parts)


@dataclass(frozen=True)
class _Note:
    span: Span
    text: str
    tokens: int
    is_cut: bool


def take_wish(request: Request, route: Route) -> Wish:
    """Takes `windows` out of the body."""
    value = request.body.pop("windows", None)
    if value is None:
        return _DEFAULTS[route.model.config.windows]
    if isinstance(value, bool):
        return Wish(value, is_stated=value)
    try:
        settings = msgspec.convert(value, _Settings)
    except msgspec.ValidationError:
        settings = None
    if not settings or not (settings.seconds is None or MIN_WINDOW_S <= settings.seconds < 1e9):
        raise invalid(
            f"Expected true, false, or an object with `seconds` ({MIN_WINDOW_S} or more), `pages` or `join`.",
            "windows",
        )
    return Wish(True, is_stated=True, seconds=settings.seconds, pages=settings.pages, joins=settings.join)


def as_stated(request: Request, wish: Wish) -> Cut | None:
    """Windows of the length that the client gave, even if the whole would fit."""
    if not ((wish.seconds or wish.pages) and request.parts and request.dialect.has_windows):
        return None
    longest = max(request.parts, key=length_s)
    if wish.seconds and wish.seconds < length_s(longest):
        return Cut(request, ByTime(longest, wish.seconds), wish)
    thickest = max(request.parts, key=lambda part: len(part.pages))
    if wish.pages and wish.pages < len(thickest.pages):
        return Cut(request, ByPages(thickest, wish.pages), wish)
    return None


def as_needed(request: Request, wish: Wish, error: DoesNotFit) -> Cut | None:
    """Windows, if they cure the error. If they would and are turned off, the error is made to say so."""
    if not ((error.usual_s or error.usual_pages) and request.dialect.has_windows):
        return None
    if not wish.is_allowed:
        error.message += ' Or set `"windows": true` to have it asked piece by piece.'
        return None
    part = next(part for part in request.parts if part.param == error.param)
    if part.pages:
        return Cut(request, ByPages(part, math.ceil(0.8 * error.usual_pages)), wish)
    # A video's pictures should be well above their floor.
    window_s = error.usual_s * (0.5 if part.probe.kind == "video" else 0.8)
    # Rounding keeps the windows, and so every cache, the same for a follow-up.
    steps = max(0, math.floor(4 * math.log2(window_s / MIN_WINDOW_S)))
    return Cut(request, ByTime(part, MIN_WINDOW_S * 2 ** (steps / 4)), wish)


def answer(pipeline: Pipeline, call: Call, route: Route, cut: Cut) -> Awaitable[Reply | Answer]:
    return _Windows(pipeline, route, cut).answer(call)


class _Windows:
    def __init__(self, pipeline: Pipeline, route: Route, cut: Cut) -> None:
        self._pipeline, self._route, self._cut = pipeline, route, cut
        self._request, self._dialect = cut.request, cut.request.dialect
        self._division = cut.division
        self._joins = _wants_full_account(cut.request) if cut.wish.joins is None else cut.wish.joins
        self._note_tokens = 0
        self._prompt_tokens = self._output_tokens = 0
        self._media_tokens = Counter[str]()

    async def answer(self, call: Call) -> Reply | Answer:
        spans = self._division.spans()
        fits = await self._measure(call, self._request)
        room = (fits.tokens - _INSTRUCTION_TOKENS) // (2 if self._cut.others else 1)
        limit = self._dialect.output_limit(self._request.body) or math.inf
        if self._joins:
            self._note_tokens = int(min(limit, fits.context * 3 // 16))
        else:
            self._note_tokens = max(16, min(room // 4, fits.context // 8))

        call.headers["x-avgate-windows"] = str(len(spans))
        notes = await self._round(call, "windows", [partial(self._look, span) for span in spans])
        if self._joins:
            call.prompt_media = self._media_tokens
            return self._joined(notes, limit)
        while len(notes) > 1 and sum(note.tokens + _NOTE_LABEL_TOKENS for note in notes) > room:
            notes = await self._round(
                call, "merging", [partial(self._condense, group) for group in _groups(notes, room)]
            )
        call.subcall_usage = Counter(self._dialect.usage_fields(self._prompt_tokens, self._output_tokens))
        final = self._about(notes, self._division.answer)
        if not final.parts:  # the pipeline measures only a request with media
            final = prepare.with_answer_capped(final, await self._measure(call, final))
        reply = await self._pipeline.run(call, self._route, final)
        call.prompt_media = self._media_tokens + Counter(call.prompt_media)
        return reply

    def _joined(self, notes: list[_Note], limit: float) -> Answer:
        """The windows' answers in order, as many as the client's limit holds."""
        totals = itertools.accumulate(note.tokens for note in notes)
        kept = [note for note, total in zip(notes, totals, strict=True) if total <= limit]
        text = "\n\n".join(f"[{self._division.label(note.span)}]\n{note.text}" for note in kept)
        is_cut = len(kept) < len(notes) or any(note.is_cut for note in kept)
        return Answer(text, is_cut, self._prompt_tokens, self._output_tokens)

    async def _measure(self, call: Call, request: Request) -> Budget:
        async def ask(route: Route) -> Budget:
            return await budget.measure(route.model, await reach(call, route), self._dialect, request.body)

        return await retry.with_fallbacks(self._route, ask)

    async def _round(
        self, call: Call, stage: str, jobs: list[Callable[[Call], Awaitable[list[_Note]]]]
    ) -> list[_Note]:
        async def show(done: int) -> None:
            if self._request.show_progress:
                await self._request.show_progress(stage, done, len(jobs))

        found: list[list[_Note]] = []
        await show(0)
        async with fanout.in_order(
            call, jobs, width=2 * max(1, len(self._route.model.pool.backends))
        ) as results:
            async for notes in results:
                found.append(notes)
                await show(len(found))
        return [note for notes in found for note in notes]

    async def _look(self, span: Span, call: Call) -> list[_Note]:
        try:
            return await self._take_note(call, self._cut.window(span, in_full=self._joins), span)
        except DoesNotFit:  # speech, screens or text are denser here than on average
            if not (halves := self._division.halves(span)):
                raise
            return [note for half in halves for note in await self._look(half, call)]

    async def _condense(self, notes: list[_Note], call: Call) -> list[_Note]:
        if len(notes) == 1:
            return notes
        span = notes[0].span[0], notes[-1].span[1]
        return await self._take_note(call, self._about(notes, self._division.condense), span)

    async def _take_note(self, call: Call, request: Request, span: Span) -> list[_Note]:
        async def ask(route: Route) -> Reply:
            body = _for_notes(request.body)
            body[self._dialect.output_limit_field] = self._note_tokens
            profile = await route.model.profile(await reach(call, route))
            if profile.thinks:  # that would use up a note's tokens
                variables = body.get("chat_template_kwargs") or {}
                body["chat_template_kwargs"] = {"enable_thinking": False} | dict(variables)
            return await self._pipeline.run(
                call, route.alone(), Request(self._dialect, body, parts=request.parts)
            )

        reply = (await retry.with_fallbacks(self._route, ask)).json(dict[str, Any])
        try:
            found = self._dialect.read_answer(reply)
        except (LookupError, TypeError, AttributeError):
            raise BadReply from None
        self._prompt_tokens += found.prompt_tokens
        self._output_tokens += found.output_tokens
        self._media_tokens.update(call.prompt_media)
        text = found.text.strip()
        if found.is_cut:
            text += _CUT
            remedy = "shorter `windows` help"
            call.warn(
                self._cut.part.param, [f"a window's answer was cut at {self._note_tokens} tokens; {remedy}"]
            )
        if _NOTHING.fullmatch(text):
            return []
        return [_Note(span, text, found.output_tokens or self._note_tokens, found.is_cut)]

    def _about(self, notes: list[_Note], instruction: str) -> Request:
        """The conversation with notes in the file's place."""
        lines = "".join(
            f"[{self._division.label(note.span)}] {without_special_tokens(note.text)}\n" for note in notes
        )
        heading = f"Notes on {self._division.whole}:\n"
        text = self._dialect.text_part(heading + (lines or "No part of it bears on the request.\n") + "\n")
        body = slots.fill(self._request.body, lambda slot: [text if slot is self._cut.part.slot else slot])
        return replace(
            self._request, body=_instructed(self._dialect, body, instruction), parts=self._cut.others
        )


def _for_notes(body: Body) -> Body:
    return {name: body[name] for name in _KEPT_FOR_NOTES if name in body}


def _last_user_turn(dialect: Dialect, body: Body) -> Body:
    turns = body.get(dialect.turns_field)
    latest_first = reversed(turns) if isinstance(turns, list) else ()
    return next((turn for turn in latest_first if isinstance(turn, dict) and turn.get("role") == "user"), {})


def _wants_full_account(request: Request) -> bool:
    body = request.body
    if choices(body) > 1 or any(body.get(name) for name in _SHAPING_FIELDS):
        return False
    content = _last_user_turn(request.dialect, body).get("content")
    if isinstance(content, list):
        content = " ".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return bool(_ASKS_FOR_ALL.search(str(content))) and not _ASKS_FOR_LESS.search(str(content))


def _instructed(dialect: Dialect, body: Body, instruction: str) -> Body:
    """Adds to the last user message. `body` is the caller's own copy."""
    turn = _last_user_turn(dialect, body)
    content, instruction = turn.get("content") or "", f"\n\n{instruction}"
    if isinstance(content, list):
        turn["content"] = [*content, dialect.text_part(instruction)]
    else:
        turn["content"] = f"{content}{instruction}"
    return body


def _groups(notes: list[_Note], room: int) -> list[list[_Note]]:
    """Runs of notes that fit together. Each has two at least, so that every round shortens the list."""
    groups: list[list[_Note]] = [[]]
    for note in notes:
        tokens = sum(each.tokens + _NOTE_LABEL_TOKENS for each in (*groups[-1], note))
        if len(groups[-1]) > 1 and tokens > room:
            groups.append([])
        groups[-1].append(note)
    return groups
