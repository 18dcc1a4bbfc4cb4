"""`avgate logs`. It reads the files itself, so it also works after a gateway has failed to start."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from gateway.cli.admin import not_administrator
from gateway.cli.client import printable
from gateway.cli.failure import Failure
from gateway.config.data_dir import log_stem

_POLL_S = 0.2


def _find(data_dir: Path, name: str | None) -> Path:
    """`name` is a worker's, or that of a model that has one worker."""
    try:
        logs = {path.stem: path for path in sorted((data_dir / "logs").iterdir()) if path.suffix == ".log"}
    except FileNotFoundError:
        logs = {}
    except PermissionError:
        raise not_administrator(data_dir) from None
    if not logs:
        raise Failure(
            f"No worker has written a log in {data_dir}. "
            "If your gateway has another `data_dir`, give its --config or set AVGATE_DATA_DIR."
        )
    wanted = log_stem(name or "")
    if wanted in logs:
        return logs[wanted]
    matches = [stem for stem in logs if not name or stem.rpartition("-")[0] == wanted]
    if len(matches) != 1:
        raise Failure(f"Name one of these workers: {', '.join(matches or logs)}.")
    return logs[matches[0]]


def _print(lines: Iterable[bytes]) -> None:
    print(printable(b"".join(lines).decode(errors="replace")), end="", flush=True)


def _is_rotated(path: Path, descriptor: int) -> bool:
    with contextlib.suppress(FileNotFoundError):  # the new file appears with its first line
        return not os.path.samestat(path.stat(), os.fstat(descriptor))
    return False


def show(data_dir: Path, name: str | None, last_lines: int | None, *, follow: bool) -> None:
    path = _find(data_dir, name)
    while True:
        with path.open("rb") as file:
            _print(deque(file, last_lines))
            if not follow:
                return
            while not _is_rotated(path, file.fileno()):
                time.sleep(_POLL_S)
                _print(file)
            _print(file)
        last_lines = None
