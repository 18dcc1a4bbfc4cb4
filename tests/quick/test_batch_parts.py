"""The input's reader, the store, and the rule for retries. No process is started."""

import io
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from gateway.errors import ApiError, NotDelivered, OutOfResources, WorkerLost, invalid
from gateway.storage import batches as stored
from gateway.storage.batch_results import Response, Results
from gateway.storage.disk import StoreError, new_id
from gateway.storage.uploads import Quota, Store
from gateway.tasks.batches import input_file
from gateway.tasks.batches.retry import Patience
from tests.fuzz.batch_input import SEEDS, batch_input
from tests.support.batches import CHAT, jsonl, numbered, request

GOOD = request("a", "Hi")
ANSWER = Response(
    200, "id", Raw(b'{"usage":{"prompt_tokens":5,"prompt_tokens_details":{"cached_tokens":2}}}')
)


def check(content):
    return input_file.check(io.BytesIO(content), CHAT)


def test_a_byte_order_mark_crlf_and_blank_lines_change_nothing(tmp_path):
    path, requests = tmp_path / "input", numbered(3)
    path.write_bytes(b"\xef\xbb\xbf" + jsonl(requests).replace(b"\n", b"\r\n \r\n").rstrip())
    assert not check(path.read_bytes()).errors
    lines = input_file.lines(io.BytesIO(path.read_bytes()))
    assert [json.loads(line.read_body(path)) for line in lines] == [each["body"] for each in requests]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"\n \n", "empty_file"),
        (jsonl([GOOD]).decode().encode("utf-16"), "invalid_encoding"),
        (jsonl([GOOD]).replace(b"Hi", b"caf\xe9"), "invalid_encoding"),
        (json.dumps(GOOD, indent=2).encode(), "invalid_json_line"),
        (b'{"body":' + b"[" * 100_000, "invalid_json_line"),
        (jsonl([[GOOD]]), "invalid_request"),
        (jsonl([GOOD | {"custom_id": 7}]), "invalid_request"),
        (jsonl([GOOD | {"body": None}]), "invalid_request"),
        (jsonl([GOOD["body"]]), "missing_required_parameter"),
        (jsonl([GOOD | {"custom_id": "a" * 513}]), "invalid_custom_id"),
        (jsonl([GOOD | {"method": "GET"}]), "invalid_method"),
        (jsonl([GOOD | {"url": "/v1/embeddings"}]), "mismatched_endpoint"),
        (jsonl([GOOD, request("b", model="other")]), "mismatched_model"),
        (jsonl([request("a", stream=True)]), "streaming_unsupported"),
        (b"\n" * 1_000_001, "request_limit_exceeded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_input_is_refused_with_its_cause(content, code):
    assert check(content).errors[0].code == code


def test_the_limits_on_requests_and_on_errors():
    line = jsonl([request("ID")]).replace(b"ID", b"%d")
    assert check(b"".join(line % number for number in range(50_001))).errors[0].line == 50_001
    assert len(check(b"x\n" * 1000).errors) == 100


@given(st.integers(0, len(SEEDS[0])), st.integers(0, 8), st.binary(max_size=4))
def test_any_change_to_an_input_is_refused_or_can_be_run(at, cut, inserted):
    batch_input(SEEDS[0][:at] + inserted + SEEDS[0][at + cut :])


@pytest.fixture
def uploads(tmp_path):
    return Store(tmp_path / "files")


@pytest.fixture
def store(tmp_path, uploads):
    (tmp_path / "input").write_bytes(bytes(1000))
    return stored.BatchStore(tmp_path / "files/batches", uploads)


@pytest.fixture
def add(tmp_path, store):
    def add(owner="ada"):
        batch = stored.Batch(new_id("batch_"), CHAT, "file-gone", created_at=0, expires_at=0, total=3)
        store.add(owner, batch, tmp_path / "input")
        return batch

    return add


def test_results_that_were_cut_at_any_byte_are_whole_again(store, add):
    claim = store.claim("ada", add().id)
    with Results(claim.folder, claim.batch) as results:
        for index in (2, 0):
            results.add(index, f"line {index}", ANSWER)
    whole = results.output.path.read_bytes()
    for size in range(len(whole) + 1):
        results.output.path.write_bytes(whole[:size] + b"\0\0\n" * (size % 2))
        with Results(claim.folder, claim.batch) as results:
            assert results.progress.cached_tokens == 2 * whole[:size].count(b"\n")
            for index in (2, 0):
                if not results.has(index):
                    results.add(index, f"line {index}", ANSWER)
        assert results.output.path.read_bytes() == whole


def test_publishing_again_after_a_crash_makes_no_second_file(store, uploads, add):
    claim = store.claim("ada", add().id)
    with Results(claim.folder, claim.batch) as results:
        results.add(0, "a", ANSWER)
    assert store.publish(claim, results.output.path) == store.publish(claim, results.output.path)
    assert len(list(uploads.records("ada", newest_first=True, after=None))) == 1


def test_an_input_whose_upload_was_deleted_still_counts_and_goes_with_its_owner(store, add):
    add()
    kept = add("bob")
    assert store.room_bytes("ada", Quota(10, 1500)) == 500
    store.remove_owner("ada")
    assert store.owners() == ["bob"]
    assert store.unfinished() == [("bob", kept.id)]


def test_only_batches_that_ended_long_ago_are_forgotten(tmp_path, store, add):
    unfinished, old, recent = add(), add(), add()
    for batch in (old, recent):
        store.update("ada", batch.id, lambda each: each.with_status("completed"))
        assert store.claim("ada", batch.id) is None
    for batch in (unfinished, old):
        os.utime(tmp_path / f"files/batches/owners/ada/{batch.id}.json", (0, 0))
    store.sweep()
    assert [batch.id for batch in store.newest_first("ada", None)] == [recent.id, unfinished.id]


def test_a_key_has_a_limit_on_unfinished_batches(monkeypatch, add):
    monkeypatch.setattr(stored, "MAX_UNFINISHED", 1)
    add()
    add("bob")
    with pytest.raises(ApiError, match="unfinished"):
        add()


def test_a_newer_format_is_refused(tmp_path, store, uploads):
    (tmp_path / "files/batches/FORMAT").write_text("2\n")
    with pytest.raises(StoreError, match="Upgrade"):
        stored.BatchStore(tmp_path / "files/batches", uploads)


@pytest.mark.parametrize(
    ("error", "retries"),
    [
        (ApiError(429, "", code="queue_full"), 2000),
        (ApiError(507, "", code="disk_full"), 2000),
        (OutOfResources(), 2000),
        (NotDelivered(), 2000),
        (WorkerLost(), 4),
        (ApiError(500, "", code="worker_error"), 2),
        (invalid(""), 0),
    ],
)
def test_a_line_fails_only_for_what_may_be_its_own_fault(error, retries):
    patience = Patience()
    assert sum(patience.wait_s(error) is not None for _ in range(2000)) == retries
