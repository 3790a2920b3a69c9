"""Classes each cell by what it did on two stacks. What was expected of it decides nothing."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from replicheck.judge.arrays import finite
from replicheck.judge.comparison import Comparison
from replicheck.judge.difference_text import ON_THE_BASELINE, THE_BASELINE, describe
from replicheck.judge.error_messages import crash_line, normalized
from replicheck.judge.repeats import repeats_differ
from replicheck.model.difference import Difference
from replicheck.model.expectation import Raises
from replicheck.model.outcome import Outcome, Values
from replicheck.record.gate_json import Class
from replicheck.upgrade import script_calls
from replicheck.upgrade.side import Side


@dataclass(frozen=True)
class Change:
    kind: Class
    reason: str
    is_new_failure: bool = False  # it worked before, rather than failed in another way
    uncompared: str | None = None  # why its values could not be compared between the stacks
    is_about_baseline: bool = False
    gap: str | None = None  # why a gate cannot approve on it, though a bisect can go by it
    both_only_run: bool = False  # the script ends well on both, and gives nothing to compare


def classify(before: Side, after: Side) -> Change:
    if before.fails_alone_too and after.fails_alone_too:
        return Change("inconclusive", f"fails on one device on both stacks: {after.reason}")
    if before.only_runs and after.ends_in_an_error:
        return Change("regressed", after.reason, is_new_failure=True)
    if before.ends_in_an_error and after.only_runs:
        return _fixed(before, f"its error is gone, but on the candidate {after.reason}")
    if after.state == "unknown":
        both = before.only_runs and after.only_runs
        return Change("inconclusive", f"on the candidate: {after.reason}", both_only_run=both)
    if before.state == "unknown":
        return Change("inconclusive", f"on the baseline: {before.reason}", is_about_baseline=True)
    if before.state == "works" and after.state == "fails":
        return Change("regressed", after.reason, is_new_failure=True)
    if late := script_calls.new_late_failure(before, after):
        return Change("regressed", late, is_new_failure=before.state == "works")
    if before.state == "fails" and after.state == "works":
        return _fixed(before)
    if after.state == "works":
        return _moved(before, after) if after.cell.is_reference else Change("unchanged", "works")
    if after.job_findings and not before.has_compared_job:
        return Change("inconclusive", f"the baseline's job could not be compared: {after.reason}")
    if _same_failure(before, after):
        gap = f"on both stacks it fails before any step could be compared: {after.reason}"
        return Change("still-broken", after.reason, gap=gap if after.fails_at_once else None)
    if before.does_not_repeat or after.does_not_repeat:
        return Change("inconclusive", f"it fails on both, and does not repeat: {after.reason}")
    return Change("regressed", f"the symptom changed: {after.reason}; before: {before.reason}")


def _fixed(before: Side, uncompared: str | None = None) -> Change:
    if not before.fails_alone_too:
        return Change("fixed", before.reason, uncompared=uncompared)
    gap = f"it does not run on the baseline, so the two stacks were not compared: {before.reason}"
    return Change("fixed", before.reason, is_about_baseline=True, gap=gap)


def _moved(before: Side, after: Side) -> Change:
    """Compares two working references.

    A cell is compared with its own stack's reference, so a reference that moves would hide harm.
    """
    if before.evidence.trace.processes or after.evidence.trace.processes:
        why = "it has no step that both stacks could be given, so their values were not compared"
        return Change("unchanged", "works", uncompared=why)
    calls = script_calls.between_stacks(before, after)
    if calls.findings:
        return Change("regressed", f"its values moved between the stacks: {calls.findings[0].text}")
    difference = _difference(before, after, before.evidence.values, after.evidence.values)
    if calls.other_random_numbers or (difference and not _same_draws(before, after)):
        why = "its values differ, but it draws other random numbers on the two stacks"
        return Change("unchanged", "works", uncompared=why)
    if not difference and calls.inconclusive:
        return Change("inconclusive", f"between the stacks: {calls.inconclusive[0]}")
    if not difference:
        return Change("unchanged", script_calls.agreement(calls))
    kind: Class = "inconclusive" if difference.may_be_rounding else "regressed"
    text = describe(difference, ON_THE_BASELINE if after.is_script else THE_BASELINE)
    return Change(kind, f"its values moved between the stacks: {text}")


def _same_draws(before: Side, after: Side) -> bool:
    return before.reference.outcome.draws == after.reference.outcome.draws


def _difference(before: Side, after: Side, old: Values, new: Values) -> Difference | None:
    """Compares values of the two stacks, with the wider of their tolerances."""
    tolerances = (side.comparison.tolerance for side in (before, after))
    widest = max(tolerances, key=lambda tolerance: tolerance.rtol)
    return Comparison(new, old, widest).difference()


def _same_failure(before: Side, after: Side) -> bool:
    old, new = before.evidence.outcome, after.evidence.outcome
    if after.job_findings or before.job_findings:
        return after.job_findings <= before.job_findings and after.has_compared_job
    if after.findings and not script_calls.are_wrong_alike(before, after):
        return False
    if after.is_script and not after.has_own_failure:  # its calls or its recorded values are wrong
        return not before.has_own_failure and _same_wrong_values(before, after)
    if old.kind != new.kind:
        return False
    if new.kind == "raised":
        return _same_error(old, new) or _one_pattern_fits(before, after)
    if new.kind == "returned":
        return _same_wrong_values(before, after)
    if new.kind == "hung":
        return old.blocked_at == new.blocked_at
    lines = {normalized(crash_line(side.evidence.log) or "") for side in (before, after)}
    same_end = (old.signal, old.exit_status) == (new.signal, new.exit_status)
    return same_end and (len(lines) == 1 or _are_both_as_documented(before, after))


def _same_error(old: Outcome, new: Outcome) -> bool:
    message = normalized(old.message)
    same_type = _may_be_one_type(old, new) if message else old.type == new.type
    return same_type and message == normalized(new.message)


def _may_be_one_type(old: Outcome, new: Outcome) -> bool:
    """Whether the exceptions may be one. A release may rename its own classes, and not Python's."""
    return old.type == new.type or not old.module == new.module == "builtins"


def _are_both_as_documented(before: Side, after: Side) -> bool:
    verdicts = {before.record.verdict, after.record.verdict}
    return verdicts == {"reproduced"} and before.cell.symptom == after.cell.symptom


def _one_pattern_fits(before: Side, after: Side) -> bool:
    """Whether a pattern of the case matches both errors. A release may reword the rest."""
    old, new = before.evidence.outcome, after.evidence.outcome
    is_documented = before.record.verdict == after.record.verdict == "reproduced"
    if not (is_documented or _may_be_one_type(old, new)):
        return False
    return any(
        re.search(symptom.match, old.message) and re.search(symptom.match, new.message)
        for symptom in (before.cell.symptom, after.cell.symptom)
        if isinstance(symptom, Raises)
    )


def _same_wrong_values(before: Side, after: Side) -> bool:
    wrong = after.comparison.wrong
    if not (wrong <= before.comparison.wrong and after.idle_devices <= before.idle_devices):
        return False
    if after.is_script:
        return _script_is_wrong_alike(before, after, wrong)
    if not wrong:  # it left a device idle, or recorded nothing
        return _how_it_is_empty(before) == _how_it_is_empty(after)
    if _are_both_as_documented(before, after):
        return True
    old, new = _only(before.evidence.values, wrong), _only(after.evidence.values, wrong)
    return repeats_differ(after.cell, old, new) is None


def _how_it_is_empty(side: Side) -> tuple[bool, set[str]]:
    return side.evidence.recorded_nothing, side.idle_devices


def _script_is_wrong_alike(before: Side, after: Side, wrong: set[str]) -> bool:
    """Whether the values that it records itself are."""
    if not wrong:
        return True
    old, new = before.evidence.values, after.evidence.values
    if not _same_draws(before, after):
        old, new = {}, {}
    # Values that were not finite, or were drawn anew, can be told only by how they are wrong.
    lost = {name for name, value in old.items() if not finite(value)}
    if (lost or not new) and _finding(before) != _finding(after):
        return False
    if lost:
        old, new = _only(old, wrong - lost), _only(new, wrong - lost)
    return not (new and _difference(before, after, old, new))


def _finding(side: Side) -> Difference | None:
    difference = side.comparison.difference()
    return difference and difference.rounded()


def _only(values: Values, names: Collection[str]) -> Values:
    return {name: value for name, value in values.items() if name in names}
