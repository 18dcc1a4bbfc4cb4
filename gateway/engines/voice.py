"""A server with OpenAI's speech route: avgate's own Piper worker, or any other."""

from typing import Any

from gateway.dialects.base import Body, Dialect
from gateway.dialects.speech import MAX_INPUT_CHARS
from gateway.engines.vllm import Vllm
from gateway.errors import ApiError
from gateway.families.profiles import FAMILIES, Profile


def only_speaks(model: str) -> ApiError:
    message = f"The model {model!r} is a voice, and serves only /v1/audio/speech."
    return ApiError(400, message, code="unsupported_endpoint", param="model")


class VoiceServer(Vllm, frozen=True):
    context: int = MAX_INPUT_CHARS
    profile: Profile | None = FAMILIES["text"]
    first_voice: str = ""  # for the request that shows whether it answers

    def check(self, dialect: Dialect, body: Body, model: str, *, is_shared: bool) -> None:
        if not dialect.answers_in_sound:
            raise only_speaks(model)

    def read_error(self, status: int, reply: dict[str, Any], model: str) -> ApiError:
        error = super().read_error(status, reply, model)
        if status in (404, 405, 422):  # avgate wrote the request, so the client cannot mend it
            message = (
                f"The server behind {model!r} refused to speak. Check its `urls`, `model` and `voices`. "
                f"It answered {status}: {error.message}"
            )
            return ApiError(502, message, code="backend_misconfigured")
        return error
