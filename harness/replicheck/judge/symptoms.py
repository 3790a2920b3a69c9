"""Whether a failure is exactly the documented one."""

import re
from fnmatch import fnmatchcase

from replicheck.judge import hangs
from replicheck.judge.arrays import Array, finite, relative_error
from replicheck.judge.comparison import Comparison
from replicheck.judge.difference_text import describe
from replicheck.judge.tolerance import FixedTolerance
from replicheck.model.cell import Cell
from replicheck.model.expectation import Crashes, Diverges, Hangs, Raises
from replicheck.model.outcome import Evidence, Values


def is_documented_failure(cell: Cell, evidence: Evidence, reference: Evidence | None) -> bool:
    """Whether a cell that did not return failed just as its symptom says."""
    outcome, symptom = evidence.outcome, cell.symptom
    match symptom:
        case Raises() if outcome.kind == "raised":
            named = symptom.type in (outcome.type, f"{outcome.module}.{outcome.type}")
            return named and bool(re.search(symptom.match, outcome.message))
        case Hangs() if outcome.kind == "hung":
            # A cell that is merely slow is in the same function at its deadline.
            blocked = symptom.spins or hangs.case_hangs(cell, outcome, reference)
            return blocked and symptom.function in (outcome.blocked_in or ())
        case Crashes() if outcome.kind == "crashed":
            return outcome.signal == symptom.signal and bool(re.search(symptom.match, evidence.log))
    return False


def _matching_names(pattern: str, values: Values) -> list[str]:
    return [name for name in values if name == pattern or fnmatchcase(name, pattern)]


def undocumented_divergence(
    symptom: Diverges, comparison: Comparison, tolerance: FixedTolerance
) -> str | None:
    """How values with the reference's names depart from `symptom`; None if they show just that."""
    values, expected = comparison.values, comparison.expected
    for pattern in (symptom.value, *symptom.agree):
        if not _matching_names(pattern, expected):
            return f"recorded nothing named {pattern}"
    for name in _matching_names(symptom.value, expected):
        if comparison.agrees(name):
            return f"{name} agrees with the reference, and other values do not"
        if not _wrong_as_documented(
            symptom, values[name], expected[name], tolerance, comparison.devices
        ):
            return describe(comparison.difference_in(name))
    for pattern in symptom.agree:
        for name in _matching_names(pattern, expected):
            if not comparison.agrees(name):
                return f"{describe(comparison.difference_in(name))}, but should still agree"
    return None


def _wrong_as_documented(
    symptom: Diverges, value: Array, reference: Array, tolerance: FixedTolerance, devices: int
) -> bool:
    if value.shape != reference.shape:
        return symptom.shape is True or symptom.shape == value.shape
    if not finite(value):
        return bool(symptom.nonfinite)
    if symptom.ratio is not None:
        ratio = devices if symptom.ratio == "devices" else symptom.ratio
        return tolerance.agree_scaled(value, reference, ratio)
    if symptom.by:
        return symptom.by[0] <= relative_error((value, reference)) <= symptom.by[1]
    return False
