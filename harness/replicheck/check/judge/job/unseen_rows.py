"""Tells from the reported results what the calls of an evaluation do not show of its rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from replicheck.check.judge.job.pair import Pair
from replicheck.check.judge.job.reported_numbers import Reported, Slot, moves, numbers_of
from replicheck.check.judge.job.timeline import EvalCall, RunKey

_ORDER_OF_SUMS = 2e-6  # of a result: what adding up its parts in another order may change
_MARGIN = 50  # by so much, a result's digits must be finer than the effect of the missing rows

Place = tuple[Slot, int]  # with the number of the line's report


def are_none(pair: Pair, slot: Slot, own: Sequence[Reported], other: Reported) -> bool:
    """Whether a number stays as it is when the weights are ruined, as a mean of no rows does.

    That takes a run, which is made only for a number such as 0 or 1 in place of a fraction.
    """
    if _has_fraction(own) or not _has_fraction([other]) or own[0].at.report.follows_own_draws:
        return False
    (ruined,) = pair.fetch([pair.several.as_control("scrambled")])
    again = numbers_of(ruined).get(slot)
    return again is not None and not moves(own, again)


def are_counted(
    pair: Pair,
    missing: int,
    expected: int,
    lacks_them: Callable[[Sequence[EvalCall], Sequence[EvalCall]], bool],
) -> bool:
    """Whether rows that a function never gets are scored elsewhere, as a last batch may be.

    A number must come from that function, and agree for two sets of weights, in so many digits
    that the rows would show. `lacks_them` gets each run's calls before a report.
    """
    effect = math.sqrt(missing) / expected  # on a mean of values that vary by their own size
    several, fewer = pair.fetch([RunKey(r.devices, "skipping") for r in (pair.several, pair.fewer)])
    untrained, own, other = Pair(several, fewer, pair.fetch), *map(numbers_of, (several, fewer))
    places = [
        (slot, n)
        for slot, n in _agreeing(untrained, effect)
        if lacks_them(
            several.evaluated_before(own[slot][n].at), fewer.evaluated_before(other[slot][n].at)
        )
    ]
    if places:
        ruined = numbers_of(*pair.fetch([fewer.as_control("scrambled-evaluation")]))
        places = [(s, n) for s, n in places if moves(other[s][n:][:1], ruined.get(s, [])[n:])]
    return bool(places and _agreeing(untrained.control("scrambled-training"), effect) & {*places})


def _agreeing(pair: Pair, effect: float) -> set[Place]:
    """The first and the last reports of each slot that are the same, in enough digits."""

    def agrees(own: Reported, other: Reported) -> bool:
        least = _ORDER_OF_SUMS * other.size
        digit = replace(other, text=repr(other.size)).last_digit  # 0.5000 may agree by chance
        is_fine = _MARGIN * max(digit, least) < effect * other.size
        return is_fine and own.apart(other) <= max(own.rounding(other), least)

    own, other = numbers_of(pair.several), numbers_of(pair.fewer)
    return {
        (slot, number)
        for slot in own.keys() & other.keys()
        for number in (0, min(len(own[slot]), len(other[slot])) - 1)
        if agrees(own[slot][number], other[slot][number])
    }


def _has_fraction(reports: Sequence[Reported]) -> bool:
    return any(math.isfinite(value) and value % 1 for r in reports for value in r.values)
