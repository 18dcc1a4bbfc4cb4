"""`avgate batch`: one prompt about each of many files, through /v1/batches."""

import os
import sys
from pathlib import Path
from typing import Any

import httpx

from gateway.cli.batch import inputs
from gateway.cli.batch.job import Job
from gateway.cli.batch.progress import Display
from gateway.cli.batch.question import Question
from gateway.cli.batch.results import Results
from gateway.cli.client import stated
from gateway.cli.failure import Failure
from gateway.cli.schema import response_format


def run(
    gateway: httpx.Client,
    words: list[str],
    out: Path,
    schema: Path | None,
    system: str | None,
    options: dict[str, Any],
) -> bool:
    """Returns whether every file has an answer."""
    *names, prompt = words
    if not names or os.path.exists(prompt):  # noqa: PTH110  (pathlib's raises for a long name)
        raise Failure(
            'Give the files and then the prompt, as in: avgate batch clips "What happens?" --out a.jsonl'
        )
    options = options | {"response_format": response_format(schema) if schema else None}
    question = Question(prompt, system, stated(options))
    results = Results(out, question.fingerprint)
    files = inputs.find(names, ignored=[*results.paths, *([schema] if schema else [])])
    gateway.get("/v1/batches", params={"limit": 1})  # a wrong address or key must not be waited out

    with results.opened(files), Display(len(files)) as display:
        Job(gateway, question, results, display).run(files)
    failed = sum(not results.is_answered(file) for file in files)
    summary = f"{len(files) - failed:,} of {len(files):,} files are answered in {out}."
    retry = f" {failed:,} failed. Their lines have an `error`, and the same command tries them again."
    print(summary + (retry if failed else ""), file=sys.stderr)
    return not failed
