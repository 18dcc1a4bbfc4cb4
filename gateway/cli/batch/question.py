"""What `avgate batch` asks of each file, and how it reads the reply."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from blake3 import blake3

from gateway.cli.client import messages

ENDPOINT = "/v1/chat/completions"


def failure(code: str | None, message: str) -> dict[str, Any]:
    return {"answer": None, "error": {"code": code, "message": message}}


@dataclass(frozen=True)
class Question:
    prompt: str
    system: str | None
    options: dict[str, Any]  # the other fields of a chat request

    @property
    def fingerprint(self) -> str:
        return blake3(json.dumps(asdict(self)).encode()).hexdigest(6)

    def line(self, custom_id: str, part: dict[str, Any]) -> bytes:
        """A line of a batch's input."""
        body = {"messages": messages(self.system, [part], self.prompt)} | self.options
        request = {"custom_id": custom_id, "method": "POST", "url": ENDPOINT, "body": body}
        return json.dumps(request).encode() + b"\n"

    def outcome(self, result: dict[str, Any]) -> dict[str, Any]:
        """From a line of a batch's output or error file, the fields of a row of results."""
        response = result["response"]
        if error := result["error"] or response["body"].get("error"):
            # There is one file in each request, so the name of its part says nothing.
            message = error["message"]
            if (error.get("param") or "").startswith("messages["):
                message = message.removeprefix(f"{error['param']}: ")
            return failure(error["code"], message)
        choice = response["body"]["choices"][0]
        text = choice["message"].get("content") or ""
        details = {"finish_reason": choice["finish_reason"], "usage": response["body"].get("usage")}
        details["warnings"] = response.get("warnings", [])
        if "response_format" not in self.options:
            return {"answer": text, "error": None} | details
        try:
            return {"answer": json.loads(text), "error": None} | details
        except ValueError:
            is_cut = choice["finish_reason"] == "length"
            why = "was cut off by the limit on its length" if is_cut else "is not JSON"
            return failure("invalid_answer", f"The answer {why}.") | {"text": text} | details
