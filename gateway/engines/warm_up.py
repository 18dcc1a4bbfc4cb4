"""Requests of many shapes for a GPU engine that has just started.

vLLM compiles or loads a kernel when it first meets a shape, which can stall that request for a second.
"""

import secrets
from collections.abc import Iterator

from gateway.dialects.base import Body
from gateway.dialects.chat import CHAT
from gateway.engines import readiness
from gateway.engines.vllm import Message, Placement, Vllm
from gateway.families.measure import silence
from gateway.families.profiles import SAMPLE_RATE, Profile

# Kernels are specialised by ranges of length, and by whether 16 divides it.
_TEXT_WORDS = (70, 301, 1203, 2400)
# The sound encoder's convolutions are planned anew for each number of seconds, which short sounds notice.
_SOUNDS_S = (0.5, *range(1, 17), 30)
_IMAGE_CELLS = (256, 625, 1089, 4096)


def messages(engine: Vllm, profile: Profile) -> Iterator[Message]:
    """The engine may refuse some, if its context or its limits are small."""
    if profile.speech_only or profile.ignores_instructions:
        return
    # The first stream makes vLLM's API server import and build what it streams with.
    yield _chat(engine, [CHAT.text_part("Hi")], {"stream": True, "stream_options": {"include_usage": True}})
    for words in _TEXT_WORDS:
        yield _chat(engine, [CHAT.text_part(secrets.token_hex(4) + " so" * words)])
    for length_s in _SOUNDS_S if profile.hearing else ():
        yield _chat(engine, [silence(round(length_s * SAMPLE_RATE))])
    for cells in _IMAGE_CELLS if profile.cell else ():
        pixels = cells * (profile.cell or 0) ** 2
        enlarged = {"size": {"shortest_edge": pixels, "longest_edge": 2 * pixels}}
        image = engine.media_part(CHAT, readiness.IMAGE, secrets.token_hex(8))
        yield _chat(engine, [image], {"mm_processor_kwargs": enlarged})


def _chat(engine: Vllm, content: list[Body], options: Body | None = None) -> Message:
    body = {"messages": [{"role": "user", "content": content}], "max_tokens": 2} | (options or {})
    return engine.write(CHAT, body, {"X-Request-Id": f"avgate-{secrets.token_hex(4)}"}, Placement())
