"""The queue, its slots, the choice of a replica, and blame. No process is started."""

import asyncio
from collections import Counter

import pytest

from gateway.engines.vllm import Placement, Vllm
from gateway.errors import ApiError, Preempted
from gateway.routing import policy
from gateway.routing.backend import Backend
from gateway.routing.blame import Blame, Standing
from gateway.routing.lease import Ticket
from gateway.routing.pool import Pool


def backend(name="a", slots=None):
    made = Backend(name, None, None)
    made.engine = Vllm("0.32.0", "m", 16384, slots=slots)
    return made


def pool_of(*backends, max_queue=100):
    pool = Pool("m")
    pool.max_queue, pool.wait_s = max_queue, 10
    pool.set_backends(backends)
    return pool


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


async def queue(pool, *tickets):
    tasks = [asyncio.create_task(pool.acquire(ticket)) for ticket in tickets]
    await settle()
    return tasks


def running(tasks):
    return [task for task in tasks if task.done()]


def test_losing_a_replica_moves_only_its_own_keys():
    backends = [backend(name) for name in "abcd"]
    before = [policy.choose(backends, b"%d" % key).name for key in range(400)]
    after = [policy.choose(backends[:3], b"%d" % key).name for key in range(400)]
    assert min(Counter(before).values()) > 70
    assert all(old in (new, "d") for old, new in zip(before, after, strict=True))


def test_one_popular_video_spills_over_to_other_replicas():
    backends = [backend(name) for name in "abcd"]
    for _ in range(40):
        policy.choose(backends, b"popular").in_flight += 1
    assert max(each.in_flight for each in backends) <= 13


def test_a_retry_goes_to_another_replica_despite_its_affinity():
    async def scenario():
        pool, ticket = pool_of(backend("a"), backend("b")), Ticket("", Placement(b"video"))
        first = await pool.acquire(ticket)
        first.release()
        ticket.avoid = first.backend
        assert (await pool.acquire(ticket)).backend is not first.backend

    asyncio.run(scenario())


def test_the_queue_is_fair_between_keys_and_sheds_the_greediest():
    async def scenario():
        pool = pool_of(backend(slots=2), max_queue=3)
        *greedy, polite = await queue(pool, *[Ticket("greedy") for _ in range(5)], Ticket("polite"))
        assert greedy[4].exception().status == 429
        assert greedy[4].exception().retry_after_s == 2
        greedy[0].result().release()
        await settle()
        assert polite.done()
        assert not greedy[2].done()

    asyncio.run(scenario())


def test_slots_are_kept_for_another_key_only_once_it_has_used_the_model():
    async def scenario():
        pool = pool_of(backend(slots=32))
        greedy = await queue(pool, *[Ticket("greedy") for _ in range(80)])
        assert len(running(greedy)) == 32
        (polite,) = await queue(pool, Ticket("polite"))
        for task in running(greedy):
            task.result().release()
        await settle()
        polite.result().release()
        await settle()
        assert pool.running["greedy"] == 28
        assert len(running(await queue(pool, *[Ticket("polite") for _ in range(4)]))) == 4

    asyncio.run(scenario())


def test_two_busy_keys_share_all_slots_equally():
    async def scenario():
        pool = pool_of(backend(slots=32))
        await queue(pool, *[Ticket(owner) for _ in range(30) for owner in "ab"])
        assert pool.running == {"a": 16, "b": 16}

    asyncio.run(scenario())


def test_a_short_request_passes_long_prefills_and_they_fill_every_slot_in_the_end():
    async def scenario():
        videos = [Ticket("", Placement(long_prefill=True)) for _ in range(6)]
        *long, short = await queue(pool_of(backend(slots=4)), *videos, Ticket(""))
        assert len(running(long)) == 3
        short.result().release()
        for task in running(long):
            task.result().began_output(prefill_is_over=True)
        await settle()
        assert len(running(long)) == 4

    asyncio.run(scenario())


def test_a_request_that_needs_the_engine_alone_is_not_starved():
    async def scenario():
        only = backend()
        tickets = Ticket(""), Ticket("", Placement(prefills_alone=True)), Ticket("")
        first, alone, later = await queue(pool_of(only), *tickets)
        first.result().release()
        await settle()
        assert alone.done()
        assert not later.done()
        alone.result().began_output(prefill_is_over=True)
        later.cancel()  # just as it is served
        await asyncio.wait([later])
        assert only.in_flight == 1

    asyncio.run(scenario())


def request():
    return b"its fingerprint"


@pytest.mark.parametrize(
    ("ran_alone", "standing"),
    [
        ([True], Standing.SUSPECT),
        ([False, True], Standing.REFUSED),
        ([True, False], Standing.ISOLATED),
        ([False] * 9, Standing.ISOLATED),
        ([False, False, True], Standing.REFUSED),
    ],
)
def test_only_a_second_crash_while_it_ran_alone_gets_a_request_refused(ran_alone, standing):
    blame = Blame()
    for alone in ran_alone:
        blame.record_crash(request, blame.standing(request), ran_alone=alone)
    assert blame.standing(request) is standing
    assert blame.standing(lambda: b"another") is Standing.CLEAR


def test_copies_in_one_crash_count_once_and_an_answer_clears_them():
    blame = Blame()
    for _ in range(3):
        blame.record_crash(request, Standing.CLEAR, ran_alone=False)
    assert blame.standing(request) is Standing.SUSPECT
    blame.record_answer(request)
    assert blame.standing(request) is Standing.CLEAR


def test_a_request_did_not_run_alone_if_another_came_and_went():
    async def scenario():
        pool = pool_of(backend())
        first = await pool.acquire(Ticket(""))
        assert first.ran_alone
        second = await pool.acquire(Ticket(""))
        second.release()
        assert not first.ran_alone
        assert not second.ran_alone

    asyncio.run(scenario())


def test_an_isolated_request_keeps_the_worker_to_its_end_and_a_refused_one_gets_none():
    async def scenario():
        pool = pool_of(backend())
        pool.blame.record_crash(request, Standing.SUSPECT, ran_alone=False)
        isolated, other = await queue(pool, Ticket("", fingerprint=request), Ticket(""))
        isolated.result().began_output(prefill_is_over=True)
        await settle()
        assert not other.done()
        pool.blame.record_crash(request, Standing.ISOLATED, ran_alone=isolated.result().ran_alone)
        with pytest.raises(ApiError, match="nothing else running"):
            await pool.acquire(Ticket("", fingerprint=request))

    asyncio.run(scenario())


def line(owner="", **placement):
    return Ticket(owner, Placement(background=True, **placement))


async def hold(pool, *tickets):
    """Each task stays inside its lease's block, as one does while it waits for the engine."""

    async def send(ticket):
        with await pool.acquire(ticket):
            await asyncio.Event().wait()

    tasks = [asyncio.create_task(send(ticket)) for ticket in tickets]
    await settle()
    return tasks


def preempted(tasks):
    return [task.done() and isinstance(task.exception(), Preempted) for task in tasks]


def test_a_live_request_preempts_all_lines_but_the_oldest_and_none_starts_beside_it():
    async def scenario():
        only = backend(slots=4)
        pool = pool_of(only, max_queue=0)
        lines = await hold(pool, *[line() for _ in range(6)])
        live = await pool.acquire(Ticket(""))
        await settle()
        assert preempted(lines) == [False, True, True, True, False, False]
        lines[0].cancel()
        await settle()
        assert only.in_flight == 1
        live.release()
        assert only.in_flight == 1  # one line only, in case another live request follows
        only.live_ended_at -= 1
        pool.dispatch()
        assert only.in_flight == 2

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("slots", "background", "live"),
    [(1, {}, {}), (4, {"prefills_alone": True}, {}), (4, {}, {"prefills_alone": True})],
)
def test_the_oldest_line_is_preempted_too_if_it_is_in_the_way(slots, background, live):
    async def scenario():
        pool = pool_of(backend(slots=slots))
        lines = await hold(pool, line(**background))
        lease = await pool.acquire(Ticket("", Placement(**live)))
        await settle()
        assert preempted(lines) == [True]
        assert lease.ran_alone

    asyncio.run(scenario())


def test_a_line_is_preempted_even_before_it_has_learnt_of_its_lease():
    async def scenario():
        only = backend(slots=1)
        pool = pool_of(only)
        first = await pool.acquire(Ticket(""))
        lines = await hold(pool, line())
        first.release()
        await pool.acquire(Ticket(""))
        await settle()
        assert preempted(lines) == [True]
        assert only.in_flight == 1

    asyncio.run(scenario())


def test_a_line_that_is_cancelled_as_it_is_preempted_stays_cancelled():
    async def scenario():
        pool = pool_of(backend(slots=1))
        (task,) = await hold(pool, line())
        task.cancel()
        await pool.acquire(Ticket(""))
        await settle()
        assert task.cancelled()

    asyncio.run(scenario())


def test_lines_on_other_replicas_go_on_and_keys_share_the_idle_slots():
    async def scenario():
        pool = pool_of(backend("a", slots=4), backend("b", slots=4))
        lines = await hold(pool, *[line("greedy") for _ in range(12)], line("polite"))
        lines[0].cancel()
        await settle()
        assert [lease.ticket.owner for lease in pool.background.leases].count("polite") == 1
        await pool.acquire(Ticket(""))
        await settle()
        assert sum(preempted(lines[1:])) == 3
        assert sorted(each.in_background for each in pool.backends) == [1, 4]

    asyncio.run(scenario())
