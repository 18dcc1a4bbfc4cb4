"""Makes the request for a prefill or a response, and keeps the conversation within the model's context."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from gateway.dialects.base import Body
from gateway.dialects.body import LongStrings
from gateway.dialects.chat import CHAT
from gateway.errors import ApiError, invalid, quote
from gateway.fleet.routes import Route
from gateway.pipeline import budget, retry
from gateway.pipeline.budget import Budget
from gateway.pipeline.call import Call
from gateway.pipeline.part import Part
from gateway.pipeline.request import Request
from gateway.pipeline.run import reach
from gateway.routing.relay import Reply
from gateway.tasks.live import messages
from gateway.tasks.live.context import Context
from gateway.tasks.live.conversation import MAX_SIZE, Conversation, Limit, outdated
from gateway.tasks.live.files import File, is_unusable
from gateway.tasks.live.items import Item
from gateway.tasks.live.settings import Retention, Settings
from gateway.tasks.live.transcripts import Transcriber
from gateway.telemetry import metrics

_MAX_HISTORY_TOKENS = 32768  # a longer prompt costs each answer time, even if the engine has it cached
_BYTES_PER_TOKEN = 3  # a first guess, which the engine's counts then correct
_GUESS_MARGIN = 1.5
_ITEM_TOKENS = 8  # what a template adds
_LABEL_TOKENS = 20
_NOT_ABOUT_FILES = ("context_length_exceeded", "model_unavailable", "queue_full")
_MAX_MISSES = 5  # after which the engine is taken to cache no files
_LEAST_FULLNESS = 0.1  # a prompt that the engine finds too long is halved, down to this


@dataclass
class Prompt:
    """What is to be sent. Whoever makes it holds the items' files."""

    settings: Settings
    items: list[Item]
    is_conversation: bool = True  # otherwise the client chose the items, and none is dropped
    is_prefill: bool = False
    fullness: float = 1  # the share of the limits above which old items are dropped
    guessed_text_tokens: int = 0  # set when it is written


class Prompter:
    def __init__(self, context: Context, conversation: Conversation, transcriber: Transcriber) -> None:
        self._context, self._conversation, self._transcriber = context, conversation, transcriber
        self._tokens_per_guess = 1.0
        self._sent_keys: set[str] = set()  # of the files in the last prompt that the engine took
        self._misses = 0  # in a row

    async def send(self, call: Call, prompt: Prompt) -> Reply:
        """Returns at the model's first output."""

        async def ask(route: Route) -> Reply:
            while True:
                request = await self._write(call, route, prompt)
                try:
                    return await self._run(call, route.alone(), request)
                except ApiError as error:
                    may_drop = prompt.is_conversation and prompt.settings.truncation != "disabled"
                    prompt.fullness /= 2
                    may_retry = may_drop and prompt.fullness >= _LEAST_FULLNESS
                    if error.code != "context_length_exceeded" or not may_retry:
                        raise

        return await retry.with_fallbacks(self._context.route(prompt.settings.model), ask)

    async def _run(self, call: Call, route: Route, request: Request) -> Reply:
        """Files that the engine has had are first given by name alone, so that it need not decode them."""
        pipeline, reply = self._context.pipeline, None
        keys = {piece.key for part in request.parts for piece in part.pieces}
        if (cached_keys := keys & self._sent_keys) and self._misses < _MAX_MISSES:
            try:
                reply = await pipeline.run(
                    call, route, replace(request, cached_keys=cached_keys), max_sends=1
                )
                self._misses = 0
            except ApiError as error:
                if error.code in _NOT_ABOUT_FILES:
                    raise
                self._misses += 1
                metrics.RETRIES.labels("not_cached").inc()
        reply = reply or await pipeline.run(call, route, request)
        self._sent_keys = keys
        return reply

    def calibrate(self, call: Call, prompt: Prompt, prompt_tokens: int) -> None:
        """Takes the engine's count of a prompt that was sent."""
        if prompt_tokens > call.media_tokens and prompt.guessed_text_tokens:
            measured = (prompt_tokens - call.media_tokens) / prompt.guessed_text_tokens
            self._tokens_per_guess = min(max(measured, 0.5), _BYTES_PER_TOKEN)

    async def _write(self, call: Call, route: Route, prompt: Prompt) -> Request:
        model, backend = route.model, await reach(call, route)
        call.model = model.name
        engines = [each.engine for each in (backend, *model.pool.backends) if each.engine]
        whole = budget.of(await model.profile(backend), engines, CHAT, model.config.encoder_tokens)
        with call.phase("prepare"):
            parts = await self._prepare(route, prompt, hears=bool(whole.profile.hearing))

        body, _ = CHAT.read(prompt.settings.chat_options(), LongStrings(), route.defaults, 0)
        if whole.profile.thinks:  # thinking would keep the user waiting
            body["chat_template_kwargs"] = {"enable_thinking": False} | body.get("chat_template_kwargs", {})
        text, template_tokens = budget.prompt_text(body, [prompt.settings.instructions])
        fixed_guess = _guess(text) + template_tokens
        answer_tokens = min(CHAT.output_limit(body) or whole.context, whole.default_output_tokens)
        room = whole.context - answer_tokens - fixed_guess * self._tokens_per_guess
        costs = {item: _cost(item, parts) for item in prompt.items}
        if prompt.is_conversation:
            tokens = {
                item: cost.media_tokens + cost.guessed_text_tokens * self._tokens_per_guess
                for item, cost in costs.items()
            }
            self._drop_outdated(prompt, tokens, whole, room)

        kept = [costs[item] for item in prompt.items]
        sent = [part for cost in kept for part in cost.parts]
        call.media_tokens = sum(cost.media_tokens for cost in kept)
        prompt.guessed_text_tokens = fixed_guess + sum(cost.guessed_text_tokens for cost in kept)
        body["messages"] = messages.write(
            prompt.settings.instructions, prompt.items, parts, hears=bool(whole.profile.hearing)
        )
        body["prompt_cache_key"] = self._conversation.id  # which keeps the session on one replica
        used = call.media_tokens + prompt.guessed_text_tokens * self._tokens_per_guess
        body = _for_purpose(body, prompt, whole.context - used)
        return Request(CHAT, body, parts=sent, budget=whole, is_prepared=True)

    async def _prepare(self, route: Route, prompt: Prompt, *, hears: bool) -> dict[File, Part]:
        """Nearly all of this was done as each item arrived."""
        parts: dict[File, Part] = {}
        faults: list[ApiError] = []
        for item in prompt.items:
            try:
                for file in item.files:
                    if hears or file.kind == "image":
                        parts[file] = file.part_for(route.model) or await file.prepare(route)
                for recording in item.recordings if not hears and not prompt.is_prefill else ():
                    await self._transcriber.words(recording, prompt.settings)
            except ApiError as error:
                is_fallback = route.model is not self._context.route(prompt.settings.model).model
                if not any(file.is_lost for file in item.files) and (is_fallback or not is_unusable(error)):
                    raise
                self._conversation.reject(item, error)
                faults.append(error)
        if faults:  # an answer would be taken for one about all that the client sent
            raise faults[0]
        return parts

    def _drop_outdated(self, prompt: Prompt, tokens: dict[Item, float], whole: Budget, room: float) -> None:
        for item, amount in tokens.items():
            if amount > whole.context * _GUESS_MARGIN:  # dropping all the others would not help
                message = f"The item {quote(item.id)} is longer than the context of {whole.context} tokens."
                error = invalid(message, "item", "context_length_exceeded")
                self._conversation.reject(item, error)
                raise error

        truncation = prompt.settings.truncation
        retention = truncation if isinstance(truncation, Retention) else Retention()
        most_pictures = min(MAX_SIZE.pictures, whole.max_images, whole.profile.max_frames)
        limits = self._conversation.limits(MAX_SIZE._replace(pictures=most_pictures))
        if truncation != "disabled":
            most_tokens = min(room, retention.token_limits.post_instructions or _MAX_HISTORY_TOKENS)
            of_frames = {item: amount for item, amount in tokens.items() if item.is_frame}
            limits += [Limit(most_tokens / 2, of_frames, drops_frames_first=True), Limit(most_tokens, tokens)]
        for limit in limits:
            lowered = limit._replace(most=max(1, limit.most * prompt.fullness))
            if dropped := outdated(prompt.items, lowered, retention.retention_ratio):
                self._conversation.drop(dropped)
                prompt.items = [item for item in prompt.items if item not in dropped]


def _guess(text: str) -> int:
    return len(text.encode()) // _BYTES_PER_TOKEN


class _Cost(NamedTuple):
    parts: list[Part]
    media_tokens: int
    guessed_text_tokens: int


def _cost(item: Item, prepared: Mapping[File, Part]) -> _Cost:
    parts = [prepared[file] for file in item.files if file in prepared]
    transcripts = "" if parts else "".join(each.transcript or "" for each in item.recordings)
    text_tokens = _ITEM_TOKENS + _LABEL_TOKENS * len(parts) + _guess(item.text + transcripts)
    return _Cost(parts, sum(part.media_tokens for part in parts), text_tokens)


def _for_purpose(body: Body, prompt: Prompt, tokens_left: float) -> Body:
    if prompt.is_prefill:
        # The tools stay, since they are part of the prompt. One token cannot make a forced call.
        if body.get("tool_choice") != "none":
            body.pop("tool_choice", None)
        return CHAT.with_output_limit(body, 1) | {"max_tokens": 1, "stream": False}
    # The engine refuses a limit on the answer that is more than the context has left.
    if (CHAT.output_limit(body) or 0) > tokens_left * 3 / 4:
        del body["max_tokens"]
    return body | {"stream": True, "stream_options": {"include_usage": True}}
