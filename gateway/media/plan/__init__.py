"""Chooses the frame times, sizes and layout of a request's media. It does no I/O.

Sound is never cut, so it is counted first. The pictures of one turn share the rest: each gets the same
allowance of tokens. `allowances.py` finds how much, and `planner.py` gives the plans at any allowance.
"""

import itertools
from collections.abc import Sequence

from gateway.families.profiles import Profile
from gateway.media.plan import allowances
from gateway.media.plan.planner import Planner
from gateway.media.plan.records import PartRequest, Plan, Room, length_s, span
from gateway.media.plan.refusal import LESS_TEXT, MIN_WINDOW_S, DoesNotFit, refusal, too_long

__all__ = [
    "LESS_TEXT",
    "MIN_WINDOW_S",
    "DoesNotFit",
    "PartRequest",
    "Plan",
    "Room",
    "length_s",
    "plan",
    "span",
    "too_long",
]


def plan(parts: Sequence[PartRequest], profile: Profile, room: Room) -> list[Plan]:
    planner = Planner(parts, profile, room)
    # A search over thousands of pages is slow, so a document that cannot fit is ruled out first.
    if any(part.pages for part in parts):
        smallest = planner.plans_at(parts, allowances.LEAST)
        if planner.tokens(smallest) > room.tokens:
            raise refusal(planner, smallest)
    turns = [list(turn) for _, turn in itertools.groupby(parts, lambda part: part.param.partition(".")[0])]
    plans = allowances.share(planner, turns, room.tokens)
    if planner.tokens(plans) > room.tokens:
        raise refusal(planner, plans)
    return plans
