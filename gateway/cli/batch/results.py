"""The --out file, and the note beside it of what the gateway is still working on. A rerun resumes from both.

Each row has a `fingerprint` of the question and of the file's version, so a row never passes for the answer
to another question or about a file that has changed since.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

from gateway.cli.batch.inputs import InputFile
from gateway.cli.failure import Failure

_ROW_START = b'{"file": '


class Group(Struct):
    """Files that were sent as one batch. Each request's custom id is its file's place in `files`."""

    question: str  # its fingerprint
    files: list[InputFile] = []
    upload_ids: list[str] = []
    batch_id: str = ""
    is_withdrawn: bool = False  # this command has cancelled it


def _is_half_written(line: bytes) -> bool:
    if line.endswith((b"\n", b"\r")) or not _ROW_START.startswith(line[: len(_ROW_START)]):
        return False
    try:
        json.loads(line.decode(errors="replace"))
    except ValueError:
        return True
    return False


class Results:
    _file: IO[bytes]

    def __init__(self, path: Path, question: str) -> None:
        self.pending: list[Group] = []
        self._path, self._question = Path(os.path.realpath(path)), question
        self._pending_path = self._path.with_name(f"{self._path.name}.pending")
        self._draft = self._path.with_name(f".{self._path.name}.draft")
        self._rows: dict[str, tuple[str, bool]] = {}  # by file: the fingerprint, and whether it has an answer

    @property
    def paths(self) -> list[Path]:
        return [self._path, self._pending_path]

    def _fingerprint(self, file: InputFile) -> str:
        return f"{self._question}-{file.version}"

    def has_row(self, file: InputFile) -> bool:
        return file.name in self._rows

    def is_answered(self, file: InputFile) -> bool:
        return self._rows.get(file.name) == (self._fingerprint(file), True)

    @contextlib.contextmanager
    def opened(self, files: Sequence[InputFile]) -> Iterator[None]:
        """Drops the rows of those files that will be asked again."""
        if self._path.exists() and not self._path.is_file():
            raise Failure(f"{self._path} is not an ordinary file. Give --out a file's name.")
        with self._locked(self._path) as old:
            lines = self._read(old)
            for file in files:
                if not self.is_answered(file):
                    self._rows.pop(file.name, None)
            self._draft.unlink(missing_ok=True)
            with self._locked(self._draft) as self._file:
                self._file.writelines(line for name, line in lines.items() if name in self._rows)
                del lines
                self.sync()
                self._draft.chmod(self._path.stat().st_mode)
                self._draft.replace(self._path)
                with contextlib.suppress(FileNotFoundError, ValueError):
                    self.pending = msgspec.convert(json.loads(self._pending_path.read_bytes()), list[Group])
                yield

    def _locked(self, path: Path) -> IO[bytes]:
        file = path.open("a+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise Failure(f"Another `avgate batch` is writing {self._path}.") from None
        return file

    def _read(self, file: IO[bytes]) -> dict[str, bytes]:
        file.seek(0)
        lines = {}
        for number, line in enumerate(file.read().splitlines(keepends=True), 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line.decode("utf-8-sig"))
                name, question = row["file"], row["fingerprint"].partition("-")[0]
                self._rows[name] = row["fingerprint"], row["error"] is None
            except (ValueError, LookupError, TypeError, AttributeError):
                if _is_half_written(line):
                    break  # the last run was killed as it wrote this row
                message = f"Line {number} of {self._path} is not from `avgate batch`. Choose another --out."
                raise Failure(message) from None
            if question != self._question and row["error"] is None:
                raise Failure(
                    f"{self._path} has answers to another prompt, schema, model or options. "
                    "Choose another --out, or delete it."
                )
            lines[name] = line.rstrip() + b"\n"
        return lines

    def add(self, file: InputFile, outcome: dict[str, Any]) -> None:
        row = {"file": file.name} | outcome | {"fingerprint": self._fingerprint(file)}
        # A file name that is not UTF-8 has lone surrogates, and this writes them as JSON's own escapes.
        self._file.write(json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
        self._rows[file.name] = row["fingerprint"], row["error"] is None

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def save_pending(self) -> None:
        if self.pending:
            self._draft.write_text(json.dumps(msgspec.to_builtins(self.pending)))
            self._draft.replace(self._pending_path)
        else:
            self._pending_path.unlink(missing_ok=True)
