"""Sends files to the gateway in groups, and collects the results.

Each group is one batch. The next is uploaded while the last is answered, so the model does not wait, the
results grow as the work goes on, and a folder may be larger than the key's quota.
"""

import contextlib
import json
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx

from gateway.cli import client
from gateway.cli.batch.inputs import InputFile
from gateway.cli.batch.progress import Display
from gateway.cli.batch.question import ENDPOINT, Question, failure
from gateway.cli.batch.results import Group, Results
from gateway.cli.client import Refusal
from gateway.cli.failure import Failure

T = TypeVar("T")

_GROUP_FILES = 100
_GROUP_BYTES = 1 << 30
_MAX_GROUPS = 3  # on the gateway at once
_INLINE_BYTES = 256 << 10  # a smaller file goes inside its request, and is not uploaded by itself
_UPLOAD_LIFETIME_S = 2 * 86400  # a batch has one day
_OUTPUT_LIFETIME_S = 30 * 86400
_POLL_S = 0.5
_RETRY_S = 2
_MAX_UNREACHABLE_S = 120
_ENDED = ("completed", "failed", "expired", "cancelled")


class Job:
    def __init__(self, gateway: httpx.Client, question: Question, results: Results, display: Display) -> None:
        self._gateway, self._question, self._results, self._display = gateway, question, results, display
        self._wanted: set[InputFile] = set()  # those that are still to get a row
        self._unsent: deque[InputFile] = deque()
        self._done = self._failed = 0  # of the files that have a row
        self._max_group_files = _GROUP_FILES
        self._is_stopping = False

    def run(self, files: Sequence[InputFile]) -> None:
        pending = self._results.pending
        self._wanted = {file for file in files if not self._results.has_row(file)}
        self._done = len(files) - len(self._wanted)
        self._display.resume_at(self._done)
        sent = {file for group in pending if self._is_current(group) for file in group.files}
        self._unsent = deque(file for file in files if file in self._wanted and file not in sent)
        try:
            self._cancel([group for group in pending if not self._is_current(group)])
            while self._unsent or pending:
                unanswered = self._poll()
                has_room = len(pending) < _MAX_GROUPS and unanswered <= _GROUP_FILES
                if not (self._unsent and has_room and self._send_group()) and pending:
                    time.sleep(_POLL_S)
        except KeyboardInterrupt:
            self._display.say("Stopping, and saving the answers so far. The same command resumes.")
            self._is_stopping = True
            self._cancel(pending)
            while self._poll() or pending:
                time.sleep(_POLL_S)
            raise

    def _is_current(self, group: Group) -> bool:
        """Whether it has the same question, and some file that is wanted."""
        return group.question == self._question.fingerprint and not self._wanted.isdisjoint(group.files)

    def _cancel(self, groups: Sequence[Group]) -> None:
        for group in groups:
            group.is_withdrawn = True
            self._results.save_pending()
            with contextlib.suppress(Refusal):  # it has ended, or is gone
                self._gateway.post(f"/v1/batches/{group.batch_id}/cancel")

    def _patiently(self, step: Callable[[], T]) -> T:
        """Waits out a gateway that is restarting or busy."""
        give_up_at = time.monotonic() + (0 if self._is_stopping else _MAX_UNREACHABLE_S)
        while True:
            try:
                return step()
            except Refusal as refusal:
                if refusal.status not in (429, 502, 503, 504, 507) or self._is_stopping:
                    raise
                self._display.show_pause(str(refusal))
            except httpx.TransportError as error:
                if time.monotonic() >= give_up_at:
                    raise Failure(
                        f"The gateway does not answer ({error}). The same command resumes."
                    ) from None
                self._display.show_pause("The gateway does not answer.")
            time.sleep(_RETRY_S)

    def _record(self, file: InputFile, outcome: dict[str, Any]) -> None:
        if file in self._wanted:
            self._wanted.remove(file)
            self._results.add(file, outcome)
            self._done += 1
            if outcome["error"]:
                self._failed += 1
                self._display.say(f"{file.name}: {outcome['error']['message']}")

    def _send_group(self) -> bool:
        """Returns False if the key's quota has no room until an earlier group has ended."""
        group, lines = Group(self._question.fingerprint), list[bytes]()
        try:
            self._fill(group, lines)
            self._results.sync()
            if group.files:
                group.batch_id = self._create_batch(group, b"".join(lines))
        except BaseException as error:
            with contextlib.suppress(httpx.TransportError):
                self._delete(group.upload_ids)
            if not (isinstance(error, Refusal) and error.status == 413):
                raise
            self._unsent.extendleft(reversed(group.files))
            if not self._results.pending:  # nothing else will free any room, so the groups must be smaller
                self._max_group_files = max(1, len(group.files) // 2)
                if len(group.files) <= 1:
                    self._record(self._unsent.popleft(), failure(error.code, str(error)))
            return False
        if group.files:
            self._results.pending.append(group)
            self._results.save_pending()
        return True

    def _fill(self, group: Group, lines: list[bytes]) -> None:
        while self._unsent and len(lines) < self._max_group_files:
            if sum(each.size for each in group.files) >= _GROUP_BYTES:
                return
            file = self._unsent[0]
            try:
                if file.problem:
                    self._record(file, failure("unreadable_file", file.problem))
                else:
                    part = self._patiently(partial(self._attach, Path(file.name), file.size, group))
                    lines.append(self._question.line(str(len(lines)), part))
                    group.files.append(file)
            except OSError as error:
                self._record(file, failure("unreadable_file", f"The file cannot be read: {error.strerror}."))
            except Refusal as refusal:
                if refusal.code == "quota_exceeded" and group.files:
                    return
                if refusal.code == "quota_exceeded" or refusal.status not in (400, 413):
                    raise
                self._record(file, failure(refusal.code, str(refusal)))
            self._unsent.popleft()

    def _attach(self, path: Path, size: int, group: Group) -> dict[str, Any]:
        if size <= _INLINE_BYTES:
            return client.inline_part(path)
        with path.open("rb") as file:
            group.upload_ids.append(
                client.upload(self._gateway, path.name, file, "user_data", _UPLOAD_LIFETIME_S)
            )
        return client.uploaded_part(group.upload_ids[-1])

    def _create_batch(self, group: Group, lines: bytes) -> str:
        upload = partial(client.upload, self._gateway, "requests.jsonl", lines, "batch", _UPLOAD_LIFETIME_S)
        group.upload_ids.append(self._patiently(upload))
        request = {
            "input_file_id": group.upload_ids[-1],
            "endpoint": ENDPOINT,
            "completion_window": "24h",
            "output_expires_after": {"anchor": "created_at", "seconds": _OUTPUT_LIFETIME_S},
        }
        return str(self._patiently(partial(self._gateway.post, "/v1/batches", json=request)).json()["id"])

    def _poll(self) -> int:
        """Collects the batches that have ended. Returns how many files the others have yet to answer."""
        unanswered = done = failed = 0
        reasons = []
        for group in list(self._results.pending):
            reply = self._get(f"/v1/batches/{group.batch_id}")
            batch = reply.json() if reply else {}
            if not batch or batch["status"] in _ENDED:
                self._collect(group, batch)
            elif self._is_current(group):
                counts, reason = batch["request_counts"], batch["paused_reason"]
                done += counts["completed"] + counts["failed"]
                failed += counts["failed"]
                unanswered += len(group.files) - counts["completed"] - counts["failed"]
                if "quota" in (reason or ""):  # its uploads take the room that its results need
                    self._cancel([group])
                else:
                    reasons.append(reason)
        self._display.show(self._done + done, self._failed + failed)
        self._display.show_pause(next(filter(None, reasons), None))
        return unanswered

    def _get(self, path: str) -> httpx.Response | None:
        try:
            return self._patiently(partial(self._gateway.get, path))
        except Refusal as refusal:
            if refusal.status == 404:
                return None
            raise

    def _results_in(self, file_ids: Sequence[str]) -> Iterator[dict[str, Any]]:
        for file_id in file_ids:
            if reply := self._get(f"/v1/files/{file_id}/content"):
                yield from map(json.loads, reply.content.splitlines())

    def _collect(self, group: Group, batch: dict[str, Any]) -> None:
        """`batch` is empty if the gateway has forgotten it. Files that get no result are sent again."""
        output_ids = [batch[field] for field in ("output_file_id", "error_file_id") if batch.get(field)]
        was_current = self._is_current(group)
        if was_current:
            for result in self._results_in(output_ids):
                if result["response"] or batch["status"] != "cancelled":
                    self._record(group.files[int(result["custom_id"])], self._question.outcome(result))
            self._results.sync()
            self._unsent.extend(file for file in group.files if file in self._wanted)
        self._patiently(partial(self._delete, [*group.upload_ids, *output_ids]))
        self._results.pending.remove(group)
        self._results.save_pending()
        if was_current and batch.get("errors"):  # such as a model that does not exist
            raise Failure(client.printable(batch["errors"]["data"][0]["message"]))
        if was_current and batch.get("status") == "cancelled" and not group.is_withdrawn:
            raise Failure(f"{group.batch_id} was cancelled on the gateway. The same command resumes.")

    def _delete(self, file_ids: Sequence[str]) -> None:
        for file_id in file_ids:
            with contextlib.suppress(Refusal):  # it has expired
                self._gateway.delete(f"/v1/files/{file_id}")
