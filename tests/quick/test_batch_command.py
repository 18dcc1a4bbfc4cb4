"""`avgate batch`."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from tests.support import media
from tests.support.running import avgate, wait_for


@pytest.fixture(scope="module")
def gateway(shared_lab):
    return shared_lab.gateway(
        {"qwen": shared_lab.model()}, keys=["ada", {"key": "small", "quota_bytes": 800_000}]
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/deeper").mkdir(parents=True)
    (tmp_path / "in/a.png").write_bytes(media.image())
    (tmp_path / "in/deeper/b.mp4").write_bytes(padded_clip(0))
    (tmp_path / "in/.hidden").write_text("left out")
    return tmp_path


def padded_clip(number):
    """Too large to be sent inline."""
    return media.clip() + (300_008).to_bytes(4) + b"free" + bytes([number]) * 300_000


def arguments(gateway, prompt="What?", *options, key="ada"):
    return [
        "batch",
        "in",
        prompt,
        "--out",
        "in/results.jsonl",
        "--url",
        gateway.url,
        "--api-key",
        key,
        *options,
    ]


def rows(folder):
    found = [json.loads(line) for line in (folder / "in/results.jsonl").read_bytes().splitlines()]
    by_file = {row["file"]: row for row in found}
    assert len(by_file) == len(found)
    return by_file


def test_bad_files_are_recorded_and_a_rerun_asks_only_about_what_is_left(shared_lab, gateway, folder):
    odd_name = os.fsdecode(b"in/caf\xe9\n.mp4")
    (folder / odd_name).write_bytes(b"\0not a video" * 9)
    (folder / "in/link").symlink_to("nowhere")
    done = avgate(*arguments(gateway), cwd=folder)
    assert done.returncode == 1
    assert "2 of 4 files are answered" in done.stderr
    assert {name: row["error"] and row["error"]["code"] for name, row in rows(folder).items()} == {
        "in/a.png": None,
        "in/deeper/b.mp4": None,
        odd_name: "invalid_media",
        "in/link": "unreadable_file",
    }
    assert not list(gateway.client().files.list())

    (folder / odd_name).write_bytes(media.clip())
    (folder / "in/link").unlink()
    (folder / "in/a.png").write_bytes(media.image(kind="JPEG"))
    with (folder / "in/results.jsonl").open("a") as results:
        results.write('{"file": "in/half a row')
    shared_lab.forget()
    assert avgate(*arguments(gateway), cwd=folder).returncode == 0
    assert len(shared_lab.requests()) == 2
    assert rows(folder)[odd_name]["answer"].endswith("word")

    before = rows(folder)
    assert "another prompt" in avgate(*arguments(gateway, "Who?"), cwd=folder).stderr
    assert rows(folder) == before


@pytest.mark.parametrize(("stop", "sent"), [(signal.SIGKILL, 2), (signal.SIGINT, 4)])
def test_it_resumes_after_it_was_stopped(shared_lab, gateway, folder, stop, sent):
    """After a kill the gateway goes on, and after Ctrl-C it does not."""
    with shared_lab.gate() as gate:
        words = arguments(gateway, gate.before_reply)
        # A shell starts its background jobs with SIGINT ignored, and the command would inherit that.
        as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        argv = [sys.executable, "-m", "gateway", *words]
        with subprocess.Popen(argv, cwd=folder, preexec_fn=as_in_a_terminal) as command:
            try:
                gate.wait(2)
                wait_for((folder / "in/results.jsonl.pending").exists)
            finally:
                command.send_signal(stop)
        assert command.returncode
    assert avgate(*words, cwd=folder).returncode == 0
    assert len(rows(folder)) == 2
    assert gate.arrivals() == sent
    assert not (folder / "in/results.jsonl.pending").exists()


def test_a_folder_may_be_larger_than_the_quota(gateway, folder):
    for number in range(1, 4):
        (folder / f"in/{number}.mp4").write_bytes(padded_clip(number))
    (folder / "in/huge.mp4").write_bytes(bytes(900_000))
    avgate(*arguments(gateway, key="small"), cwd=folder)
    assert len(rows(folder)) == 6
    assert [name for name, row in rows(folder).items() if row["error"]] == ["in/huge.mp4"]


def test_results_that_do_not_fit_beside_their_uploads_do_not_stop_it(gateway, folder):
    for number in range(90):
        (folder / f"in/{number}.txt").write_text("A note.")
    done = avgate(*arguments(gateway, "What?", "--max-tokens", 9000, key="small"), cwd=folder, timeout=60)
    assert done.returncode == 0, done.stderr
    assert len(rows(folder)) == 92


def test_with_a_schema_an_answer_that_was_cut_off_is_an_error(shared_lab, gateway, folder):
    (folder / "in/schema.json").write_text('{"type": "object"}')
    assert avgate(*arguments(gateway, "What?", "--schema", "in/schema.json"), cwd=folder).returncode == 1
    assert shared_lab.last()["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert [row["error"]["code"] for row in rows(folder).values()] == ["invalid_answer"] * 2


def test_a_wrong_model_or_someone_elses_file_stops_it(gateway, folder):
    assert "Choose from: qwen" in avgate(*arguments(gateway, "What?", "-m", "typo"), cwd=folder).stderr
    (folder / "in/results.jsonl").write_text("my notes")
    assert "is not from `avgate batch`" in avgate(*arguments(gateway), cwd=folder).stderr
    assert (folder / "in/results.jsonl").read_text() == "my notes"


def test_a_last_line_that_only_begins_like_a_row_is_not_taken_for_a_half_written_one(gateway, folder):
    notes = '{"file": "notes.mp4", "mine": "precious"}'
    (folder / "in/results.jsonl").write_text(notes)
    assert "is not from `avgate batch`" in avgate(*arguments(gateway), cwd=folder).stderr
    assert (folder / "in/results.jsonl").read_text() == notes
