"""The verdict on a user's script: `passed`, `broken` (a finding) or `error` (inconclusive)."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from replicheck.judge import hangs, recorded_values, script_failures
from replicheck.judge.cause.explanation import Explanation
from replicheck.judge.difference_text import ON_ONE_DEVICE
from replicheck.judge.job.call import Shown
from replicheck.judge.job.comparison import JobComparison
from replicheck.judge.job.findings import Place
from replicheck.judge.repeatability import Repeatability
from replicheck.judge.script_failures import own_failure, why_unusable
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence, Milestones
from replicheck.model.script_notes import TRAINING
from replicheck.model.script_result import ScriptResult
from replicheck.model.verdict import Judgement

# The controls: further runs that rule out another cause of a finding.
AGAIN = "again"  # on one device, for a script that does not repeat
EXPLAIN = "explain"  # with other batches, for the cause of wrong values; `again` has those too
WITHOUT_STRATEGY = "without-strategy"  # on one device, for an error that is the script's own
UNWATCHED = "unwatched"  # without the probe's hooks in the step, for an error that is theirs
HANGS_AGAIN = "hangs-again"  # on the most devices, for a first run that had no compiled kernels yet
SCOUT = "scout"  # briefly on one device, to see whether a first run that timed out may have hung

_LISTED_FINDINGS = 8


def judge(
    cell: Cell,
    evidence: Evidence,
    reference: Evidence,
    controls: Mapping[str, Evidence],
    strict: bool = False,
) -> Judgement:
    """Compares the cell with the reference. `strict` makes caveats findings."""
    return _ScriptJudge(cell, evidence, reference, controls, strict).judgement()


def controls_for(
    cell: Cell, evidence: Evidence, reference: Evidence, judgement: Judgement, is_first: bool
) -> dict[str, Cell]:
    """The controls that are needed. Calls that agree on other devices would agree on the same."""
    findings, needed = judgement.result.findings if judgement.result else (), {}
    if reference.recorded or any(finding.how for finding in findings):
        needed[AGAIN] = cell.reference
    if any(finding.call and finding.how for finding in findings):
        needed[EXPLAIN] = cell
    if script_failures.may_be_the_strategy(reference):
        needed[WITHOUT_STRATEGY] = cell.reference
    if evidence.notes.open_call and evidence.outcome.kind in ("raised", "crashed"):
        needed[UNWATCHED] = cell
    if is_first and evidence.outcome.busy and own_failure(cell, evidence, reference):
        needed[HANGS_AGAIN] = cell
    return needed


def compare_calls(cell: Cell, evidence: Evidence, reference: Evidence) -> JobComparison:
    return JobComparison(evidence, reference, cell.devices, cell.workload.rtol)


def judge_reference(cell: Cell, evidence: Evidence) -> Judgement:
    """Passes a run on one device that can be compared with. Any other is an error, no finding."""
    is_late = script_failures.raises_after_its_calls(evidence)
    failed = None if is_late else own_failure(cell, evidence)
    if failed and (call := evidence.notes.open_call):
        failed = f"failed in {call.title}: {failed}"
    problem = failed or why_unusable(cell, evidence)
    if not problem and (name := recorded_values.not_finite(evidence)):
        problem = f"recorded {name}, which is not finite"
    if problem:
        return Judgement("error", problem)
    if calls := evidence.notes.calls:
        return Judgement("passed", f"gave the values to compare with (checked calls: {len(calls)})")
    return Judgement("passed", f"recorded finite values ({len(evidence.values)})")


def reason_to_stop(
    cell: Cell, evidence: Evidence, scout: Callable[[float], Evidence]
) -> str | None:
    """Why the runs after this first one would train as long for nothing.

    `scout` runs the script on one device for at most so many seconds.
    """
    outcome = evidence.outcome
    is_in_vain = outcome.kind == "returned" and not evidence.values
    if outcome.kind == "hung" and outcome.busy:
        is_in_vain = True
        if allowed := hangs.seconds_for_one_device(cell, outcome):
            alone = scout((outcome.milestones or Milestones()).last_at + allowed).outcome
            is_in_vain = hangs.seconds_needed(outcome, alone) is None
    return f"the script {why_unusable(cell, evidence)}" if is_in_vain else None


@dataclass(frozen=True)
class _ScriptJudge:
    cell: Cell
    evidence: Evidence
    reference: Evidence
    controls: Mapping[str, Evidence]
    strict: bool

    def judgement(self) -> Judgement:
        if not self._failed and (problem := why_unusable(self.cell, self.evidence)):
            return Judgement("error", self._problem_alone or problem)
        if (
            self._problem_alone
            and not self.reference.notes.calls
            and not self._strategy_is_to_blame
        ):
            return Judgement("error", self._problem_alone)
        shown = compare_calls(self.cell, self.evidence, self.reference).shown
        if unsteady := self._unsteady():
            shown = self._despite(unsteady, shown)
        if (
            self._has_recorded_evidence
            and not unsteady
            and all(c.name for c in self.evidence.notes.calls)
        ):
            shown.gaps, shown.doubts = [*shown.doubts, *shown.gaps], []  # its steps are an extra
        if self._problem_alone:
            shown.doubts.insert(0, self._problem_alone)
        self._add_failure(shown)
        agreement = "" if unsteady or self._problem_alone else self._add_recorded(shown)
        if self.strict:
            shown.findings, shown.caveats = [*shown.findings, *shown.caveats], []
        controls = (self.controls.get(name) for name in (EXPLAIN, AGAIN))
        explanation = Explanation(
            self.evidence, self.reference, self.cell.workload.folder, *controls
        )
        for finding in [found for found in shown.findings if explanation.needs_draws(found)]:
            shown.findings.remove(finding)
            shown.doubts.append(f"{finding.text}, but only through its random numbers")
        shown.findings = explanation.of_all(shown.findings)
        shown.caveats = explanation.of_all(shown.caveats)
        return _judgement(shown, agreement)

    @cached_property
    def _failed(self) -> str | None:
        return own_failure(self.cell, self.evidence, self.reference)

    @property
    def _has_recorded_evidence(self) -> bool:
        return recorded_values.could_differ(self.reference)

    @cached_property
    def _problem_alone(self) -> str | None:
        for single in (self.reference, self.controls.get(AGAIN, self.reference)):
            if (alone := judge_reference(self.cell.reference, single)).verdict != "passed":
                return f"on one device, the script {alone.reason}"
        return None

    @cached_property
    def _strategy_is_to_blame(self) -> bool:
        """Whether it fails on one device too, but gets further without its strategy."""
        without = self.controls.get(WITHOUT_STRATEGY)
        if without is None or not self._failed:
            return False
        ended = [len(run.notes.ended_calls) for run in (self.reference, without)]
        return without.outcome.kind == "returned" or ended[1] > ended[0]

    def _unsteady(self) -> Repeatability | None:
        """The two runs on one device, if they differ."""
        again = self.controls.get(AGAIN)
        both = again and Repeatability(self.cell.reference, self.reference, again)
        return both if both and both.problem else None

    def _despite(self, unsteady: Repeatability, shown: Shown) -> Shown:
        """What can be said of a script that does not repeat: only its gross faults."""
        findings = list(filter(unsteady.leaves_standing, shown.findings))
        recorded = recorded_values.compare(self.cell, self.evidence, self.reference)
        difference = unsteady.without_unsteady_values(recorded).difference()
        if difference and not (difference.may_be_rounding or self._problem_alone):
            findings.append(Place(self.cell.devices).of_difference(difference, ON_ONE_DEVICE))
        doubt = f"the script does not repeat on one device: {unsteady.problem}"
        return Shown(findings=findings, doubts=[doubt], is_unsteady=True)

    def _add_failure(self, shown: Shown) -> None:
        """Adds how the run failed. That is a finding if one device gets past the place."""
        failed, notes, alone = self._failed, self.evidence.notes, self.reference
        if not failed:
            if also := own_failure(self.cell.reference, alone):
                shown.doubts.append(f"on one device alone, the script {also}")
            if apart := hangs.stalled_elsewhere(self.evidence, alone):
                shown.doubts.append(apart)
        elif script_failures.is_stopped_where_one_device_is_not(self.evidence, alone):
            shown.doubts.insert(0, f"the script {failed}")
        elif self._was_slow_only_once():
            shown.doubts.insert(0, f"the script {failed}, but not in a second run; check it again")
        elif self._hooks_are_to_blame():
            shown.doubts.insert(0, f"replicheck's hooks break the script, which with them {failed}")
        elif self._strategy_is_to_blame:
            text = f"{failed}; under a strategy one device does too, and without one it does not"
            shown.findings.append(script_failures.as_finding(self.cell, self.evidence, text))
        elif self._problem_alone and script_failures.fail_alike(self.evidence, alone):
            return
        elif script_failures.fail_alike(self.evidence, alone):
            shown.gaps.append(f"what follows {notes.raised_at}, where one device also {failed}")
        elif script_failures.gets_past(alone, self.evidence):
            text = f"{failed}; on one device it does not"
            shown.findings.append(script_failures.as_finding(self.cell, self.evidence, text))
        else:
            shown.doubts.append(f"the script {failed}, and one device did not get past that place")

    def _was_slow_only_once(self) -> bool:
        again = self.controls.get(HANGS_AGAIN)
        if again is None or again.outcome.devices_found != self.evidence.outcome.devices_found:
            return False
        return again.outcome.kind != "hung" and not again.notes.stall

    def _hooks_are_to_blame(self) -> bool:
        call, unwatched = self.evidence.notes.open_call, self.controls.get(UNWATCHED)
        return bool(call and unwatched and call.id in unwatched.notes.ended_calls)

    def _add_recorded(self, shown: Shown) -> str:
        """Adds the values that the script recorded itself. Returns the reason for a pass."""
        comparison = recorded_values.compare(self.cell, self.evidence, self.reference)
        if difference := comparison.difference():
            finding = Place(self.cell.devices).of_difference(difference, ON_ONE_DEVICE)
            if difference.may_be_rounding:
                shown.doubts.append(finding.text)
            else:
                shown.findings.append(finding)
            return ""
        agreement = recorded_values.agreement(comparison)
        if comparison.wanted:
            shown.agreed.append(f"recorded by the script: {agreement}")
        has_evidence = comparison.wanted and recorded_values.could_differ(self.reference)
        if not (has_evidence or shown.findings) and (problem := self._why_nothing_is_shown(shown)):
            shown.doubts.append(problem)
        if not self.reference.notes.calls or (
            comparison.wanted and self.reference.notes.calls[0].name
        ):
            reason = f"agrees with one device in {agreement}"
        elif self.cell.devices == 1:
            reason = "is the run that the others are compared with"
        else:
            reason = f"agrees with one device (largest difference {shown.largest:.1e})"
        return "\n".join([reason, *recorded_values.not_covered(comparison, self.reference)])

    def _why_nothing_is_shown(self, shown: Shown) -> str | None:
        """A pass needs a call that agreed on all devices, and one that trains if there is any."""
        calls = self.evidence.notes.calls
        if not calls:
            return (
                "recorded nothing that could differ, only zeros, empty values or a counter; "
                "record a gradient or a loss that is not zero"
            )
        needed = [c for c in calls if c.method in TRAINING] or [c for c in calls if c.phases]
        if not any(call.is_distributed for call in needed):
            remedy = script_failures.remedy(self.evidence)
            return f"never used its devices in {(needed or calls)[0].title}; {remedy}"
        if not any(call in shown.agreeing_calls and call.is_distributed for call in needed):
            return f"nothing in {needed[0].title} could be compared"
        return None


def _judgement(shown: Shown, agreement: str) -> Judgement:
    unsaid = shown.doubts if shown.findings else shown.doubts[1:]
    result = ScriptResult(
        findings=tuple(shown.findings),
        caveats=tuple(shown.caveats),
        agreed=tuple(
            f"{line} ({n} calls)" if n > 1 else line for line, n in Counter(shown.agreed).items()
        ),
        not_reached=tuple(dict.fromkeys([*unsaid, *shown.gaps])),
        does_not_repeat=shown.is_unsteady or None,
    )
    if shown.findings:
        lines = [finding.text for finding in shown.findings[:_LISTED_FINDINGS]]
        if (more := len(shown.findings) - _LISTED_FINDINGS) > 0:
            lines.append(f"and {more} more, listed in the record")
        return Judgement("broken", "\n".join(lines), result)
    if shown.doubts:
        return Judgement("error", shown.doubts[0], result)
    return Judgement("passed", agreement, result)
