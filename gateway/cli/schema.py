"""The --schema option: a JSON Schema file that the model's answer must follow."""

import json
from pathlib import Path
from typing import Any

from gateway.cli.failure import Failure


def response_format(path: Path) -> dict[str, Any]:
    """Chat's `response_format`. The file holds a bare schema, or one in either of OpenAI's wrappers."""
    try:
        content = json.loads(path.read_bytes())  # which recognises UTF-16 and a byte order mark
        json.dumps(content, allow_nan=False)  # Python reads NaN and Infinity, which JSON lacks
    except OSError as error:
        raise Failure(f"The schema {path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise Failure(f"The schema {path} is not valid JSON: {error}") from None
    match content:
        case {"json_schema": {"schema": dict(schema)}} | {"schema": dict(schema)} | dict(schema):
            return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    raise Failure(f'The schema {path} must be a JSON object, such as {{"type": "object", ...}}.')
