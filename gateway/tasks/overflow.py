"""Runs a client's request, and decides what to do if it is more than the context holds."""

from dataclasses import replace
from functools import partial

from gateway.dialects.base import Answer
from gateway.errors import ApiError
from gateway.fleet.routes import Route
from gateway.media.plan import DoesNotFit
from gateway.pipeline import load, prepare, retry
from gateway.pipeline.call import Call
from gateway.pipeline.request import Request
from gateway.pipeline.run import Pipeline
from gateway.routing.relay import Reply
from gateway.tasks import truncation, windows


async def answer(pipeline: Pipeline, call: Call, route: Route, request: Request) -> Reply | Answer:
    wish = windows.take_wish(request, route)
    drops_turns = request.dialect.has_truncation and truncation.take_wish(request)
    if request.slots:
        request = await load.load(pipeline.library, call, request)
    if cut := windows.as_stated(request, wish):
        return await windows.answer(pipeline, call, route, cut)
    # Progress begins the stream, after which an error cannot have its own status.
    whole = request if wish.is_stated or not request.show_progress else replace(request, show_progress=None)
    try:
        return await pipeline.run(call, route, whole)
    except DoesNotFit as error:
        if cut := windows.as_needed(request, wish, error):
            return await windows.answer(pipeline, call, route, cut)
        if not drops_turns:
            raise
    except ApiError as error:
        # A request without media is not measured first, so it is the engine that finds it too long.
        if error.code != "context_length_exceeded" or request.parts or not request.dialect.has_windows:
            raise
        if not drops_turns:
            measured, _ = await retry.with_fallbacks(route, partial(pipeline.plan, call, request=request))
            assert measured.budget
            if prepare.with_answer_capped(measured, measured.budget) is measured:
                raise
            return await pipeline.run(call, route, prepare.with_answer_capped(request, measured.budget))
    return await pipeline.run(call, route, await truncation.shorten(pipeline, call, route, whole))
