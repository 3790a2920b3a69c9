"""Compares the training calls of a script between two stacks."""

import math

from replicheck.judge.difference_text import ON_THE_BASELINE, listed
from replicheck.judge.job.call import Shown
from replicheck.judge.job.comparison import JobComparison
from replicheck.model.script_result import Finding
from replicheck.upgrade.side import Side

_SAME_FIGURE = 0.02


def between_stacks(before: Side, after: Side) -> Shown:
    """Both stacks ran the same batches from the same weights, so their values should agree."""
    references, rtol = (before.reference, after.reference), after.cell.workload.rtol
    return JobComparison(
        after.evidence, before.evidence, 1, rtol, ON_THE_BASELINE, references
    ).shown


def agreement(calls: Shown) -> str:
    """Says what was the same on the two stacks, and which logs only one of them has."""
    words = "gives the same values"
    if calls.agreed:
        words += f" ({'. '.join(dict.fromkeys(calls.agreed))})"
    if calls.unpaired_logs:
        words += f"; not compared, as only one stack logs them: {listed(calls.unpaired_logs)}"
    return words


def new_late_failure(before: Side, after: Side) -> str | None:
    """How a script now raises on any number of devices, in a line that it used to pass."""
    if after.has_own_failure or not after.late_failure:
        return None
    old, new = before.reference, after.evidence
    is_old = old.outcome.kind == "raised" and (
        old.notes.raised_at == new.notes.raised_at or len(old.notes.calls) < len(new.notes.calls)
    )
    return None if is_old else f"{new.notes.raised_at}: {after.late_failure}"


def are_wrong_alike(before: Side, after: Side) -> bool:
    """Whether each finding in a call was there before, with the same values."""
    calls = between_stacks(before, after)
    return not calls.findings and all(
        any(_is_same(old, new, calls.unlike_draws) for old in before.findings)
        for new in after.findings
    )


def _is_same(old: Finding, new: Finding, unlike_draws: bool) -> bool:
    """With other random numbers, only a factor can be told again."""
    places = {(f.call, f.phase, f.kind, f.how) for f in (old, new)}
    if unlike_draws and new.how == "scaled":
        return len(places) == 1 and math.isclose(
            old.ratio or 0, new.ratio or 0, rel_tol=_SAME_FIGURE
        )
    return len(places) == 1 and (old.step or 0) <= (new.step or 0)
