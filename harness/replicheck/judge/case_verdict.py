"""The verdict on a cell of a case, and on its reference."""

from replicheck.judge import machine_errors, symptoms
from replicheck.judge.arrays import finite
from replicheck.judge.comparison import Comparison
from replicheck.judge.difference_text import describe
from replicheck.judge.error_messages import describe_failure
from replicheck.judge.tolerance import FixedTolerance
from replicheck.model.cell import Cell
from replicheck.model.expectation import Diverges
from replicheck.model.outcome import Evidence
from replicheck.model.verdict import Judgement


def judge(cell: Cell, evidence: Evidence, reference: Evidence) -> Judgement:
    """Compares the cell with its reference, and with its documented failure if it has one."""
    if settled := without_values(cell, evidence, reference):
        return settled
    if (of_reference := judge_reference(cell.reference, reference)).verdict != "passed":
        return Judgement("error", f"has no reference to agree with: it {of_reference.reason}")
    comparison, symptom = compare(cell, evidence, reference), cell.symptom
    difference = comparison.difference()
    if difference is None:
        is_shown_to_differ = any(expected.diverges for expected in cell.workload.expectations)
        if not (is_shown_to_differ or any(value.any() for value in comparison.expected.values())):
            return Judgement("error", "recorded only zeros, in which no factor would show")
        agreed = f"agrees with the reference in all values ({len(evidence.values)})"
        return Judgement("vanished" if symptom else "passed", agreed)
    if not isinstance(symptom, Diverges) or difference.kind in ("missing", "extra"):
        return _unexpected(cell, describe(difference))
    tolerance = FixedTolerance.of(cell.workload)
    if departure := symptoms.undocumented_divergence(symptom, comparison, tolerance):
        return _unexpected(cell, departure)
    return Judgement("reproduced", describe(difference))


def compare(cell: Cell, evidence: Evidence, reference: Evidence) -> Comparison:
    tolerance = FixedTolerance.of(cell.workload)
    return Comparison(evidence.values, reference.values_for(cell.ranks), tolerance, cell.devices)


def judge_reference(cell: Cell, evidence: Evidence) -> Judgement:
    """Passes a reference that ran to its end and recorded finite values."""
    if settled := without_values(cell, evidence):
        return settled
    for name, value in evidence.values.items():
        if not finite(value):
            return Judgement("broken", f"recorded {name}, which is not finite")
    return Judgement("passed", f"recorded finite values ({len(evidence.values)})")


def without_values(
    cell: Cell, evidence: Evidence, reference: Evidence | None = None
) -> Judgement | None:
    """The verdict where it needs no comparison, as for a cell that raised; otherwise None."""
    outcome = evidence.outcome
    if problem := machine_errors.machine_error(cell, evidence):
        return Judgement("error", problem)
    if outcome.kind != "returned":
        if symptoms.is_documented_failure(cell, evidence, reference):
            return Judgement("reproduced", describe_failure(outcome))
        if "ImportError" in machine_errors.exception_classes(outcome):
            return Judgement("error", describe_failure(outcome))
        return _unexpected(cell, describe_failure(outcome))
    if evidence.recorded_nothing:
        return _unexpected(cell, "recorded nothing")
    idle = machine_errors.idle_devices(cell, outcome)
    if cell.needs_gpus and len(idle) == cell.devices:
        return Judgement("error", "fell back to the CPU: no work or data reached any GPU")
    if idle and cell.devices > 1:
        used = f"used {cell.devices - len(idle)} of its {cell.devices} devices"
        return _unexpected(cell, f"{used}: no work or data reached {', '.join(idle)}")
    return None


def _unexpected(cell: Cell, reason: str) -> Judgement:
    return Judgement("changed" if cell.symptom else "broken", reason)
