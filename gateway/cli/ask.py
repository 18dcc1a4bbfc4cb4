"""`avgate ask`."""

import json
import os
import re
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import httpx
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from gateway.cli.client import inline_part, messages, printable, stated, upload, uploaded_part
from gateway.cli.failure import Failure
from gateway.cli.schema import response_format

_INLINE_BYTES = 8 << 20
_UPLOAD_LIFETIME_S = 3600
_PROGRESS = re.compile(r": progress (\w+) (\d+)/(\d+)")
_WARNING = ": warning "


@dataclass(frozen=True)
class Question:
    text: str
    files: list[str]  # paths, URLs or ids
    system: str | None = None
    schema: Path | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # of the request; None leaves one out
    part_options: dict[str, Any] = field(default_factory=dict)  # the same, for each file


@dataclass
class _Result:
    """What --json prints."""

    model: str = ""
    answer: Any = ""  # with a schema, the JSON value and not its text
    finish_reason: str | None = None
    usage: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)


def _bars() -> Progress:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    return Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def _part(gateway: httpx.Client, name: str) -> dict[str, Any]:
    path = Path(name).expanduser()
    if re.match(r"https?://", name) or (re.fullmatch(r"file-\w+", name) and not path.exists()):
        return uploaded_part(name)
    if not path.exists() or path.is_dir():
        raise Failure(f"{name} is not a file. Give files first, then the question, in quotes.")
    if path.stat().st_size <= _INLINE_BYTES:
        return inline_part(path)
    with _bars() as bars, bars.open(path, "rb", description=f"Uploading {printable(path.name)}") as file:
        return uploaded_part(upload(gateway, path.name, file, "user_data", _UPLOAD_LIFETIME_S))


def _request(gateway: httpx.Client, question: Question) -> dict[str, Any]:
    if os.path.isfile(question.text):  # noqa: PTH113  (pathlib's raises for a long name)
        raise Failure(f'The question is missing: avgate ask {question.text} "What happens?"')
    options = stated(question.part_options)
    if options and not question.files:
        raise Failure(f"--{min(options)} needs a file before the question.")
    body = stated(question.fields) | {"stream": True, "stream_options": {"include_usage": True}}
    if question.schema:  # before any upload, so that a mistake in it shows at once
        body["response_format"] = response_format(question.schema)
    content = [_part(gateway, name) | options for name in question.files]
    return body | {"messages": messages(question.system, content, question.text)}


def ask(gateway: httpx.Client, question: Question, *, as_json: bool) -> None:
    """An answer that follows a schema is printed only once it is known to be whole."""
    body, reader = _request(gateway, question), _Reader(echoes=not (as_json or question.schema))
    try:
        with gateway.stream("POST", "/v1/chat/completions", json=body) as reply:
            if warning := reply.headers.get("x-avgate-warning"):
                reader.warn(warning)
            # Not iter_lines: that also splits at the Unicode line separators that an answer may hold.
            rest = ""
            for text in reply.iter_text():
                *lines, rest = (rest + text).split("\n")
                for line in lines:
                    reader.read(line)
    finally:
        reader.bars.stop()
    result = reader.result
    if question.schema:
        result.answer = _parse_answer(result)
    if as_json or question.schema:
        # JSON escapes the first control characters, but not those from U+007F that a terminal also obeys.
        text = json.dumps(asdict(result) if as_json else result.answer, ensure_ascii=False)
        print(re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text))
    else:
        print()


def _parse_answer(result: _Result) -> Any:
    if result.finish_reason == "length":
        raise Failure("The answer was cut short before its JSON was complete. Raise --max-tokens.")
    try:
        return json.loads(result.answer)
    except ValueError:
        raise Failure(f"The answer is not JSON: {printable(result.answer[:200])}") from None


class _Reader:
    """Reads the stream's lines. Progress and warnings go to standard error."""

    def __init__(self, *, echoes: bool) -> None:
        self.result = _Result()
        self.bars = _bars()
        self._echoes = echoes
        self._stages: dict[str, TaskID] = {}

    def warn(self, warning: str) -> None:
        if not any(warning in earlier for earlier in self.result.warnings):
            self.result.warnings.append(warning)
            print(f"avgate: {printable(warning)}", file=sys.stderr)

    def read(self, line: str) -> None:
        if progress := _PROGRESS.fullmatch(line):
            if progress[1] not in self._stages:
                self._stages[progress[1]] = self.bars.add_task(progress[1].capitalize())
                self.bars.start()
            self.bars.update(self._stages[progress[1]], completed=int(progress[2]), total=int(progress[3]))
        elif line.startswith(_WARNING):
            self.warn(line.removeprefix(_WARNING))
        elif line.startswith("data: {"):
            if self._stages:
                self.bars.stop()
                self._stages.clear()
            self._read_event(json.loads(line[6:]))

    def _read_event(self, event: dict[str, Any]) -> None:
        if "error" in event:
            raise Failure(printable(event["error"]["message"]))
        result = self.result
        result.model, result.usage = event.get("model", result.model), event.get("usage") or result.usage
        for choice in event["choices"]:
            text = choice["delta"].get("content") or ""
            result.answer += text
            result.finish_reason = choice.get("finish_reason") or result.finish_reason
            if self._echoes:
                print(printable(text), end="", flush=True)
