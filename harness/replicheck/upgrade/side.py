"""A cell as it ran on one of two stacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from replicheck.catalog.case import Case
from replicheck.check.judge import failures, recorded_values
from replicheck.judge import case_verdict, machine_errors
from replicheck.judge.comparison import Comparison
from replicheck.model.cell import Cell
from replicheck.model.finding import JOB_PHASES, Finding
from replicheck.model.outcome import Evidence
from replicheck.model.verdict import STATES, State
from replicheck.record.run_json import CellRecord


@dataclass(frozen=True)
class Side:
    cell: Cell
    record: CellRecord
    evidence: Evidence
    reference: Evidence

    @property
    def is_script(self) -> bool:
        return not isinstance(self.cell.workload, Case)

    @property
    def fails_alone_too(self) -> bool:
        """Whether it is a script that also fails on one device.

        For `check` that is no evidence. Between two stacks it is a behaviour.
        """
        runs = (self.cell, self.evidence), (self.cell.reference, self.reference)
        is_open = self.is_script and self.record.verdict == "error"
        return is_open and all(failures.own_failure(*run) for run in runs)

    @property
    def reason(self) -> str:
        if self.fails_alone_too:
            return str(failures.own_failure(self.cell, self.evidence))
        # A script has a line for each finding.
        return self.record.reason.replace("\n", "; ") if self.findings else self.record.reason

    @property
    def state(self) -> State:
        if self.fails_alone_too:
            return "fails"
        return STATES.get(self.record.verdict, "unknown")

    @property
    def ends_in_an_error(self) -> bool:
        return self.state == "fails" and self.evidence.outcome.kind != "returned"

    @property
    def only_runs(self) -> bool:
        """Whether it is a script that came to its end, and gave `check` nothing to compare."""
        cell, run = self.cell, self.evidence
        is_whole = run.outcome.kind == "returned" and not run.trace.was_ended
        is_open = self.is_script and self.state == "unknown" and is_whole
        is_empty = failures.why_unusable(cell, run) and not failures.why_cut_short(cell, run)
        return bool(is_open and is_empty)

    @property
    def fails_at_once(self) -> bool:
        """Whether it is a script that fails before it has trained a step or recorded a value."""
        calls = self.reference.trace.calls
        needed = {call.id for call in [call for call in calls if call.trains] or calls}
        has_step = any(key.call in needed for key in self.evidence.observations)
        return self.is_script and self.ends_in_an_error and not (has_step or self.evidence.values)

    @property
    def comparison(self) -> Comparison:
        """The comparison of the cell's values with those of its own stack's reference."""
        compare = recorded_values.compare if self.is_script else case_verdict.compare
        return compare(self.cell, self.evidence, self.reference)

    @property
    def idle_devices(self) -> set[str]:
        """The devices that got no work. A cell of one device has none."""
        if self.cell.devices == 1:
            return set()
        return set(machine_errors.idle_devices(self.cell, self.evidence.outcome))

    @property
    def findings(self) -> Sequence[Finding]:
        """How the calls of a script differ from one device."""
        result = self.record.result
        return [finding for finding in result.findings if finding.call] if result else ()

    @property
    def job_findings(self) -> set[tuple[str, str, str | None, int | None]]:
        """What is wrong in a script's job as it is written, and at which line."""
        result = self.record.result
        found = (f for f in result.findings if f.phase in JOB_PHASES) if result else ()
        return {(f.kind, f.cause, f.file, f.line) for f in found}

    @property
    def has_compared_job(self) -> bool:
        """A fault in a step keeps the job from being compared."""
        return bool(self.job_findings) or self.state == "works"

    @property
    def does_not_repeat(self) -> bool:
        return bool(self.record.result and self.record.result.does_not_repeat)

    @property
    def has_own_failure(self) -> bool:
        """Whether it raised, hung or crashed, other than in a later line as one device does."""
        is_late = failures.raises_after_its_calls(self.reference)
        ends = {(run.outcome.kind, run.trace.raised_at) for run in (self.evidence, self.reference)}
        return self.evidence.outcome.kind != "returned" and not (is_late and len(ends) == 1)

    @property
    def late_failure(self) -> str | None:
        """How a script that works failed in a later line, as it does on one device."""
        return failures.own_failure(self.cell, self.evidence) if self.is_script else None
