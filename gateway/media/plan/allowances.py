"""Shares a context among the media of a conversation's turns. Pure.

Each turn is first planned as if it stood alone, so its files keep their plans, and every cache keeps
hitting, while the conversation grows. When the turns no longer fit together, the oldest shrink first.
An allowance is the tokens that one image or video may spend on pictures. A plan at its floor exceeds it.
"""

import bisect
from collections.abc import Callable, Sequence
from functools import partial

from cachetools import LRUCache

from gateway.media.plan.planner import Planner
from gateway.media.plan.records import PartRequest, Plan

LEAST = 16
_LEAST_FOR_OLD_TURNS = 64  # they go below this only together with the newest
# Each turn's allowance, by a hash of all that decides it, so that a follow-up does not search for it again.
_KNOWN_ALLOWANCES = LRUCache[int, int](4096)


def share(planner: Planner, turns: list[list[PartRequest]], room: int) -> list[Plan]:
    """A plan for each part. If they cannot fit in `room`, they are the smallest."""

    def rate_at(allowances: list[int]) -> float | None:
        return min(filter(None, map(planner.videos.shared_rate, turns, allowances)), default=None)

    allowances = [_allowance_alone(planner, turn) for turn in turns]
    if len(turns) == 1 and planner.tokens(plans := planner.plans_at(turns[0], allowances[0])) <= room:
        return plans
    if len(turns) > 1:
        first_rate = rate_at(allowances)
        # A model with one frame rate for a request can lower it only for all turns, so that comes last.
        for rate in (first_rate, *(planner.videos.lower_rates(first_rate) if first_rate else ())):
            if shrunk := _shrink_oldest(planner, turns, allowances, rate, room):
                return shrunk

    def plan_all(allowance: int) -> list[Plan]:
        shares = [min(allowance, _LEAST_FOR_OLD_TURNS)] * (len(turns) - 1) + [allowance]
        rate = rate_at(shares)
        return [
            plan
            for turn, each in zip(turns, shares, strict=True)
            for plan in planner.plans_at(turn, each, rate)
        ]

    # Rounded down by up to an eighth, so that a little more text changes no plan.
    step = 2 ** max(0, room.bit_length() - 4)
    return plan_all(_largest(planner, plan_all, allowances[-1], room // step * step))


def _allowance_alone(planner: Planner, turn: Sequence[PartRequest]) -> int:
    """What a turn gets while there is room, whatever else the conversation holds."""
    room, videos = planner.room, planner.videos
    usual_tokens = room.usual_tokens or room.tokens
    key = hash(
        (
            tuple((part.probe, part.options, part.stretches, planner.max_frames(part)) for part in turn),
            tuple((part.pages, part.word_tokens) for part in turn),
            (planner.profile, videos.interleaved, videos.may_interleave, videos.stated_rate),
            (usual_tokens, room.item_tokens, room.max_sound_s, room.image_tokens, room.has_floor),
        )
    )
    if key not in _KNOWN_ALLOWANCES:
        plans_at = partial(planner.plans_at, turn)
        _KNOWN_ALLOWANCES[key] = _largest(planner, plans_at, room.item_tokens, usual_tokens)
    return _KNOWN_ALLOWANCES[key]


def _largest(planner: Planner, plans_at: Callable[[int], list[Plan]], most: int, room: int) -> int:
    """The largest allowance whose plans fit, or else the least."""
    if planner.tokens(plans_at(most)) <= room:
        return most
    fitting = bisect.bisect_left(
        range(LEAST, most), True, key=lambda allowance: planner.tokens(plans_at(allowance)) > room
    )
    return LEAST + max(0, fitting - 1)


def _shrink_oldest(
    planner: Planner, turns: list[list[PartRequest]], allowances: list[int], rate: float | None, room: int
) -> list[Plan] | None:
    """Halves the allowance of the oldest turn that has any to give, until all fit. The newest is spared."""
    plans = [
        planner.plans_at(turn, allowance, rate) for turn, allowance in zip(turns, allowances, strict=True)
    ]
    costs = list(map(planner.tokens, plans))
    if sum(costs) > room:
        smallest = (planner.plans_at(turn, _LEAST_FOR_OLD_TURNS, rate) for turn in turns[:-1])
        if costs[-1] + sum(map(planner.tokens, smallest)) > room:
            return None
        for number, allowance in enumerate(allowances[:-1]):
            while allowance > _LEAST_FOR_OLD_TURNS and sum(costs) > room:
                allowance = max(_LEAST_FOR_OLD_TURNS, allowance // 2)
                plans[number] = planner.plans_at(turns[number], allowance, rate)
                costs[number] = planner.tokens(plans[number])
    return [plan for turn in plans for plan in turn] if sum(costs) <= room else None
