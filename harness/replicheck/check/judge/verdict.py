"""The verdict on a user's script: `passed`, `broken` (a finding) or `error` (inconclusive)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from replicheck.check.judge import failures, recorded_values
from replicheck.check.judge.calls.comparison import CallComparison
from replicheck.check.judge.calls.conclusions import Conclusions
from replicheck.check.judge.calls.findings import CallPlace
from replicheck.check.judge.causes.explanation import Explanation
from replicheck.check.judge.controls import (
    AGAIN,
    AS_WRITTEN,
    AS_WRITTEN_ALONE,
    EXPLAIN,
    HANGS_AGAIN,
    UNWATCHED,
    WITHOUT_STRATEGY,
)
from replicheck.check.judge.failures import own_failure, why_unusable
from replicheck.check.judge.repeatability import Repeatability
from replicheck.judge import hangs
from replicheck.judge.difference_text import ON_ONE_DEVICE
from replicheck.model.cell import Cell
from replicheck.model.finding import Aspect, Finding, ScriptResult
from replicheck.model.outcome import Evidence
from replicheck.model.verdict import Judgement

IS_REFERENCE = "is the run that the others are compared with"
_LISTED_FINDINGS = 8
_SKIPPING = "the steps after {}, where the script raises only if steps are skipped"


def judge(
    cell: Cell,
    evidence: Evidence,
    reference: Evidence,
    controls: Mapping[str, Evidence],
    strict: bool = False,
) -> Judgement:
    """Compares the cell with the reference. `strict` makes caveats findings."""
    without = controls.get(WITHOUT_STRATEGY)
    if without and reference.outcome.kind == "returned" and cell.devices > 1:
        reference, controls = without, {}  # under a strategy, one device predicts nothing either
    return _ScriptJudge(cell, evidence, reference, controls, strict).judgement()


def compare_calls(cell: Cell, evidence: Evidence, reference: Evidence) -> CallComparison:
    return CallComparison(evidence, reference, cell.devices, cell.workload.rtol)


def judge_reference(cell: Cell, evidence: Evidence) -> Judgement:
    """Passes a run on one device that can be compared with. Any other is an error, no finding."""
    is_late = failures.raises_after_its_calls(evidence)
    failed = None if is_late else own_failure(cell, evidence)
    if failed and (call := evidence.trace.open_call):
        failed = f"failed in {call.title}: {failed}"
    problem = failed or why_unusable(cell, evidence)
    if not problem and (name := recorded_values.not_finite(evidence)):
        problem = f"recorded {name}, which is not finite"
    if problem:
        return Judgement("error", problem)
    if calls := evidence.trace.calls:
        return Judgement("passed", f"gave the values to compare with (checked calls: {len(calls)})")
    return Judgement("passed", f"recorded finite values ({len(evidence.values)})")


@dataclass(frozen=True)
class _ScriptJudge:
    cell: Cell
    evidence: Evidence
    reference: Evidence
    controls: Mapping[str, Evidence]
    strict: bool

    def judgement(self) -> Judgement:
        if not self._failed and (problem := why_unusable(self.cell, self.evidence)):
            return Judgement("error", self._problem_on_one_device or problem)
        if (
            self._problem_on_one_device
            and not self.reference.trace.calls
            and not self._strategy_is_to_blame
        ):
            return Judgement("error", self._problem_on_one_device)
        calls = compare_calls(self.cell, self.evidence, self.reference)
        concluded = replace(calls, replayed=self._own_replay).concluded
        if two_runs := self._unrepeatable():
            concluded = self._despite(two_runs, concluded)
        if (
            self._has_recorded_evidence
            and not two_runs
            and all(c.is_loop for c in self.evidence.trace.calls)
        ):
            concluded.not_compared, concluded.inconclusive = (
                [*concluded.inconclusive, *concluded.not_compared],
                [],
            )  # its steps are an extra
        if self._problem_on_one_device:
            concluded.inconclusive.insert(0, self._problem_on_one_device)
        self._add_failure(concluded)
        agreement = "" if two_runs or self._problem_on_one_device else self._add_recorded(concluded)
        if self.strict:
            concluded.findings, concluded.caveats = [*concluded.findings, *concluded.caveats], []
        controls = (self.controls.get(name) for name in (EXPLAIN, AGAIN))
        explanation = Explanation(
            self.evidence, self.reference, self.cell.workload.folder, *controls
        )
        for finding in [
            found for found in concluded.findings if explanation.needs_random_numbers(found)
        ]:
            concluded.findings.remove(finding)
            concluded.inconclusive.append(f"{finding.text}, but only through its random numbers")
        concluded.findings = explanation.of_all(concluded.findings)
        for reason, excused in concluded.excused.items():
            if proven := explanation.by_moving_rows(excused):
                concluded.findings.append(proven)
                concluded.inconclusive.remove(reason)
        if EXPLAIN in self.controls:
            concluded.excused = {}
        concluded.caveats = explanation.of_all(concluded.caveats)
        aspects: dict[Aspect, object] = {
            "the steps": concluded.agreeing_calls
            or any(f.how and f.call for f in concluded.findings),
            "recorded values": self.reference.values,
        }
        return _judgement(concluded, agreement, tuple(name for name in aspects if aspects[name]))

    @property
    def _own_replay(self) -> Evidence | None:
        run = self.controls.get(EXPLAIN)
        is_own = run and run.outcome.devices_found == self.evidence.outcome.devices_found
        return run if is_own else None

    @cached_property
    def _failed(self) -> str | None:
        return own_failure(self.cell, self.evidence, self.reference)

    @property
    def _has_recorded_evidence(self) -> bool:
        return recorded_values.could_differ(self.reference)

    @cached_property
    def _problem_on_one_device(self) -> str | None:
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
        ended = [len(run.trace.ended_calls) for run in (self.reference, without)]
        return without.outcome.kind == "returned" or ended[1] > ended[0]

    def _unrepeatable(self) -> Repeatability | None:
        """Returns the two runs on one device, if they differ."""
        again = self.controls.get(AGAIN)
        both = again and Repeatability(self.cell.reference, self.reference, again)
        return both if both and both.problem else None

    def _despite(self, two_runs: Repeatability, concluded: Conclusions) -> Conclusions:
        """Keeps only the gross faults of a script that does not repeat."""
        findings = list(filter(two_runs.leaves_standing, concluded.findings))
        recorded = recorded_values.compare(self.cell, self.evidence, self.reference)
        difference = two_runs.without_moving_values(recorded).difference()
        if difference and not (difference.may_be_rounding or self._problem_on_one_device):
            findings.append(CallPlace(self.cell.devices).of_difference(difference, ON_ONE_DEVICE))
        problem = f"the script does not repeat on one device: {two_runs.problem}"
        return Conclusions(findings=findings, inconclusive=[problem], does_not_repeat=True)

    def _add_failure(self, concluded: Conclusions) -> None:
        """Adds how the run failed. That is a finding if one device gets past the place."""
        failed, trace, alone = self._failed, self.evidence.trace, self.reference
        if not failed:
            if self._only_after_skipping(alone, AS_WRITTEN_ALONE):
                concluded.not_compared.append(_SKIPPING.format(alone.trace.raised_at))
            elif also := own_failure(self.cell.reference, alone):
                concluded.inconclusive.append(f"on one device alone, the script {also}")
            if apart := hangs.stalled_elsewhere(self.evidence, alone):
                concluded.inconclusive.append(apart)
        elif failures.is_stopped_where_one_device_is_not(self.evidence, alone):
            concluded.inconclusive.insert(0, f"the script {failed}")
        elif self._was_slow_only_once():
            concluded.inconclusive.insert(
                0, f"the script {failed}, but not in a second run; check it again"
            )
        elif self._hooks_are_to_blame():
            concluded.inconclusive.insert(
                0, f"replicheck's hooks break the script, which with them {failed}"
            )
        elif self._strategy_is_to_blame:
            text = f"{failed}; under a strategy one device does too, and without one it does not"
            concluded.findings.append(failures.as_finding(self.cell, self.evidence, text))
        elif self._problem_on_one_device and failures.fail_alike(self.evidence, alone):
            return
        elif failures.fail_alike(self.evidence, alone):
            concluded.not_compared.append(
                f"what follows {trace.raised_at}, where one device also {failed}"
            )
        elif self._only_after_skipping(self.evidence, AS_WRITTEN):
            concluded.not_compared.append(_SKIPPING.format(trace.raised_at))
        elif self._may_test_its_training():
            concluded.inconclusive.append(
                f"the script {failed}, but its steps were skipped; give it fewer of them"
            )
        elif failures.gets_past(alone, self.evidence):
            text = f"{failed}; on one device it does not"
            concluded.findings.append(failures.as_finding(self.cell, self.evidence, text))
        else:
            concluded.inconclusive.append(
                f"the script {failed}, and one device did not get past that place"
            )

    def _only_after_skipping(self, run: Evidence, control: str) -> bool:
        """Whether the job, with all its steps, gets past the line at which this run raised."""
        job = self.controls.get(control)
        is_whole = job and job.outcome.kind == "returned" and not job.trace.was_ended
        return bool(is_whole and failures.may_be_from_skipping(run))

    def _may_test_its_training(self) -> bool:
        """Whether it raised on purpose, at a line that real steps take too long to reach."""
        job = self.controls.get(AS_WRITTEN)
        is_open = job and job.outcome.kind != "raised"
        return bool(is_open and failures.is_own_test(self.evidence))

    def _was_slow_only_once(self) -> bool:
        again = self.controls.get(HANGS_AGAIN)
        if again is None or again.outcome.devices_found != self.evidence.outcome.devices_found:
            return False
        return again.outcome.kind != "hung" and not again.trace.stall

    def _hooks_are_to_blame(self) -> bool:
        call, unwatched = self.evidence.trace.open_call, self.controls.get(UNWATCHED)
        return bool(call and unwatched and call.id in unwatched.trace.ended_calls)

    def _add_recorded(self, concluded: Conclusions) -> str:
        """Adds the values that the script recorded itself. Returns the reason for a pass."""
        comparison = recorded_values.compare(self.cell, self.evidence, self.reference)
        if difference := comparison.difference():
            finding = CallPlace(self.cell.devices).of_difference(difference, ON_ONE_DEVICE)
            if difference.may_be_rounding:
                concluded.inconclusive.append(finding.text)
            else:
                concluded.findings.append(finding)
            return ""
        agreement = recorded_values.agreement(comparison)
        if comparison.expected:
            concluded.agreed.append(f"recorded by the script: {agreement}")
        has_evidence = comparison.expected and recorded_values.could_differ(self.reference)
        if not (has_evidence or concluded.findings) and (
            problem := self._why_nothing_agreed(concluded)
        ):
            concluded.inconclusive.append(problem)
            if concluded.for_the_job and any(c.is_distributed for c in self.evidence.trace.calls):
                concluded.for_the_job.add(problem)
        if not self.reference.trace.calls or (
            comparison.expected and self.reference.trace.calls[0].is_loop
        ):
            reason = f"agrees with one device in {agreement}"
        elif self.cell.devices == 1:
            reason = IS_REFERENCE
        else:
            reason = f"agrees with one device (largest difference {concluded.largest:.1e})"
        return "\n".join([reason, *recorded_values.not_covered(comparison, self.reference)])

    def _why_nothing_agreed(self, concluded: Conclusions) -> str | None:
        """A pass needs a call that agreed on all devices, and one that trains if there is any."""
        calls = self.evidence.trace.calls
        if not calls:
            return (
                "recorded nothing that could differ, only zeros, empty values or a counter; "
                "record a gradient or a loss that is not zero"
            )
        needed = [c for c in calls if c.trains] or [c for c in calls if c.phases]
        if not any(call.is_distributed for call in needed):
            remedy = failures.remedy(self.evidence)
            return f"never used its devices in {(needed or calls)[0].title}; {remedy}"
        if not any(call in concluded.agreeing_calls and call.is_distributed for call in needed):
            return f"nothing in {needed[0].title} could be compared"
        return None


def reason_of(findings: Sequence[Finding]) -> str:
    lines = [finding.text for finding in findings[:_LISTED_FINDINGS]]
    if (more := len(findings) - _LISTED_FINDINGS) > 0:
        lines.append(f"and {more} more, listed in the record")
    return "\n".join(lines)


def _awaited(concluded: Conclusions) -> Literal["job", "moved rows"] | None:
    if concluded.findings or not concluded.inconclusive:
        return None
    if concluded.for_the_job.issuperset(concluded.inconclusive):
        return "job"
    return "moved rows" if concluded.excused else None


def _judgement(concluded: Conclusions, agreement: str, compared: tuple[Aspect, ...]) -> Judgement:
    unsaid = concluded.inconclusive if concluded.findings else concluded.inconclusive[1:]
    result = ScriptResult(
        findings=tuple(concluded.findings),
        caveats=tuple(concluded.caveats),
        agreed=tuple(
            f"{line} ({n} calls)" if n > 1 else line
            for line, n in Counter(concluded.agreed).items()
        ),
        not_reached=tuple(dict.fromkeys([*unsaid, *concluded.not_compared])),
        compared=compared,
        awaits=_awaited(concluded),
        does_not_repeat=concluded.does_not_repeat or None,
    )
    if concluded.findings:
        return Judgement("broken", reason_of(concluded.findings), result)
    if concluded.inconclusive:
        return Judgement("error", concluded.inconclusive[0], result)
    return Judgement("passed", agreement, result)
