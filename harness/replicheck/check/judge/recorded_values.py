"""Compares the values that a script records itself, and says what that showed."""

import numpy as np

from replicheck.judge.arrays import finite, is_whole_numbers
from replicheck.judge.comparison import Comparison
from replicheck.judge.difference_text import listed
from replicheck.judge.tolerance import MeasuredTolerance
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence


def compare(cell: Cell, evidence: Evidence, reference: Evidence) -> Comparison:
    """Compares them all, or those that both runs came to if one did not reach its last line."""
    values, expected = evidence.values, reference.values
    if any(run.trace.was_ended or run.outcome.kind != "returned" for run in (evidence, reference)):
        expected = {name: value for name, value in expected.items() if name in values}
        values = {name: values[name] for name in expected}
    tolerance = MeasuredTolerance.of([reference.trace.record_noise], cell.workload.rtol, {})
    return Comparison(values, expected, tolerance, cell.devices)


def not_finite(evidence: Evidence) -> str | None:
    """The name of the first value that is not finite."""
    return next((name for name, value in evidence.values.items() if not finite(value)), None)


def could_differ(reference: Evidence) -> bool:
    """Whether any value could show a fault. Zeros hide a factor; one integer may be a counter."""
    has_blanks = bool(_blank_names(reference))
    for value in reference.values.values():
        is_whole = is_whole_numbers(value) or (has_blanks and (value == np.round(value)).all())
        if value.any() and not (is_whole and value.size == 1):
            return True
    return False


def agreement(comparison: Comparison) -> str:
    rounding = comparison.taken_for_rounding
    which = "the other values" if rounding else "all values"
    count = len(comparison.expected) - len(rounding)
    return f"{which} ({count}; allowed {comparison.tolerance.rtol:.1e})"


def not_covered(comparison: Comparison, reference: Evidence) -> list[str]:
    """Says which values could not show a difference."""
    lines = []
    if rounding := comparison.taken_for_rounding:
        lines.append(f"taken for rounding, being tiny beside their siblings: {listed(rounding)}")
    if blank := _blank_names(reference):
        lines.append(f"empty or all zeros, so that no factor would show: {listed(blank)}")
    return lines


def _blank_names(evidence: Evidence) -> list[str]:
    zeros = [name for name, value in evidence.values.items() if not value.any()]
    return [*evidence.trace.empty_records, *zeros]
