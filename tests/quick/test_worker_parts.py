"""The worker package's decisions, without processes."""

import asyncio

import psutil
import pytest

from worker import gpu
from worker.process import ProcessGroup
from worker.progress import Progress
from worker.vllm import versions
from worker.vllm.startlog import StartLog


@pytest.mark.parametrize(
    ("version", "interleaving"),
    [
        ("0.22.0+cpu", "alone"),
        ("0.27.1", "never"),
        ("0.32.0", "freely"),
        ("0.36.1.dev3+g12", "freely"),
        ("unknown", "never"),
    ],
)
def test_what_a_version_needs(version, interleaving):
    assert versions.needs(version).interleaving == interleaving


def test_known_bad_pairs():
    assert "cu_seqlens_q" in versions.known_conflict("0.9.1", "4.53.0")
    assert versions.known_conflict("0.9.1", "4.52.4") is versions.known_conflict("0.32.0", "5.19.0") is None


@pytest.mark.parametrize(
    ("built", "card", "covered"),
    [
        ("sm_80 sm_90", "sm_120", False),
        ("sm_90 sm_120", "sm_120", True),
        ("sm_86", "sm_89", True),
        ("sm_100", "sm_120", False),
        ("compute_90", "sm_120", True),
        ("sm_100a", "sm_103", False),
    ],
)
def test_whether_torch_has_kernels_for_a_card(built, card, covered):
    assert gpu.covers(built.split(), card) is covered


def found_frozen_after_s(cores, moves_until_s):
    progress = Progress(100, 0)
    for now in range(5, 1000, 5):
        progress.observe(now, str(min(now, moves_until_s)), cores * now)
        if progress.frozen(now):
            return now - moves_until_s
    return None


def test_by_default_a_stopped_or_spinning_engine_is_found_within_two_minutes_and_a_working_one_never():
    assert [found_frozen_after_s(*case) for case in ((0, 50), (1, 50), (1, 2000))] == [65, 105, None]


def test_the_cause_is_the_first_real_error_and_not_a_quoted_or_survived_one():
    output = StartLog()
    for line in (
        "(APIServer pid=1) WARNING 01-02 08:44:30 [a.py:1] ImportError: an optional kernel is missing",
        "Loading safetensors checkpoint shards:  47% Completed | 7/15",
        '(EngineCore pid=2) ERROR 01-02 08:44:31 [core.py:9]     raise ValueError("Free memory on device")',
        "\x1b[1;36m(EngineCore pid=2)\x1b[0m ERROR 01-02 08:44:31 [core.py:9] KeyError: 'layers.0'",
        "(APIServer pid=1) RuntimeError: Engine core initialization failed. See root cause above.",
    ):
        output.feed(line)
    assert (output.phase, output.fault("It exited", "log").cause) == (
        "loading weights, 40%",
        "It exited: KeyError: 'layers.0'",
    )


def test_once_it_serves_an_error_is_reported_without_its_message():
    log = StartLog()
    log.serving = True
    log.feed("ValueError: cannot apply the processor to 'a secret prompt'")
    assert log.fault("vLLM exited", "x.log").cause == "vLLM exited: ValueError"


def test_a_process_that_cannot_start_leaves_no_descriptor_open():
    async def scenario():
        before = psutil.Process().num_fds()
        with pytest.raises(ValueError, match="null byte"):
            await ProcessGroup.start(["\0"])
        assert psutil.Process().num_fds() == before

    asyncio.run(scenario())
