"""Runs the cells of a user's script on one stack, the one with the most devices first.

The first records the batches for all, and a batch that grows with the replicas must split among the
most. The cell on one device is also the reference.
"""

import contextlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import psutil

from replicheck.check.checkpoint_files import EXTRAS
from replicheck.check.job_runs import JobRuns
from replicheck.check.judge import controls, failures
from replicheck.check.judge.job import verdict as job_verdict
from replicheck.check.output.notes import file_changes, never_called, outcome_of_all
from replicheck.check.script import Script
from replicheck.execute.cell_files import LOG, OUTCOME, read_evidence, write_outcome
from replicheck.judge import hangs
from replicheck.model.cell import Cell, references
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.verdict import Judgement
from replicheck.record.planned import UNFINISHED
from replicheck.record.run_json import CellRecord
from replicheck.run.session import Session
from replicheck.support.cancellation import Stopped
from replicheck.support.thread_pool import run_in_parallel

_MOST_STEPS = 40  # that are checked to find a cause
_MEMORY_MARGIN = 1.5  # over the first run's peak. Another run makes further passes
_CONTAINER_MEMORY = {
    "/sys/fs/cgroup/memory.max": "/sys/fs/cgroup/memory.current",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes": "/sys/fs/cgroup/memory/memory.usage_in_bytes",
}


def run_cells(session: Session, cells: Sequence[Cell]) -> None:
    """Runs cells, among which may be scripts', and records what each script did to files."""

    def run_script(own: Sequence[Cell]) -> Iterator[CellRecord]:
        try:
            yield from _ScriptRuns(session, own).records()
        finally:
            name = own[0].workload.name
            session.store.update_files(name, file_changes(session.store.read(), name))

    session.run(cells, run_script)


class _ScriptRuns:
    def __init__(self, session: Session, cells: Sequence[Cell]) -> None:
        self._session, self._runner, self._store = session, session.runner, session.store
        self._progress, self._stop = session.progress, session.stop
        script, is_gate = cells[0].workload, self._store.read().kind == "gate"
        assert isinstance(script, Script)
        self._is_compared_between_stacks = self._store.read().kind != "check"
        self._jobs = 1
        self._steps: list[Evidence] = []  # of the runs that checked steps
        self._use(replace(script, stack=cells[0].stack.name, tries_checkpoints=is_gate), cells)

    def records(self) -> Iterator[CellRecord]:
        """Executes all the cells, and then judges them."""
        cells, reference = self._cells, self._reference
        first, *later = cells if cells[-1].devices == 1 else (*cells, reference)
        evidence = {first.id: self._execute(first)}
        self._job.note_steps(evidence[first.id])
        if self._has_stored_all(evidence[first.id]):
            workers = self._runner.options.workers
            self._jobs = min(workers, _runs_that_fit(evidence[first.id].outcome))
        if why := self._why_job_alone(first, evidence[first.id]):
            yield from self._judge_job_alone(why, evidence)
            return
        reason = controls.reason_to_stop(first, evidence[first.id], self._scout)
        if evidence[first.id].trace.failed_import and not self._is_compared_between_stacks:
            reason = f"the script {failures.own_failure(first, evidence[first.id])}"
        if reason:
            self._store.update(reference, {"reason": reason})
            yield from (self._store.update(cell, {"reason": reason}) for cell in cells)
            return
        evidence |= self._execute_later(later, evidence[first.id])
        if reference.id not in evidence:
            folder_of = self._store.cell_folder
            shutil.copytree(folder_of(cells[-1]), folder_of(reference), dirs_exist_ok=True)
            evidence[reference.id] = evidence[cells[-1].id]
        alone = evidence[reference.id]
        self._job.note_steps(alone)
        if why := self._why_job_alone(reference, alone) or self._why_not_on_one(evidence):
            yield from self._judge_job_alone(why, evidence)
            return
        yield from self._shrink_mesh(evidence)
        for cell in self._cells:
            if hangs.needs_more_time(evidence[cell.id], evidence[reference.id]):
                evidence[cell.id] = self._execute(self._as(cell, is_patient=True))
        yield from self._judge(evidence)

    def _use(self, script: Script, cells: Sequence[Cell]) -> None:
        self._script = script
        self._cells = [self._as(cell) for cell in sorted(cells, key=lambda cell: -cell.devices)]
        self._reference = self._as(*references(self._cells))
        by_count = (self._reference, *self._cells)
        self._job = JobRuns(self._session, script, by_count, self._side_by_side)

    def _as(self, cell: Cell, **changes: Any) -> Cell:
        """Returns the cell with these changes to its script."""
        return replace(cell, workload=replace(self._script, devices=cell.devices, **changes))

    def _why_job_alone(self, cell: Cell, evidence: Evidence) -> str | None:
        """Why the steps cannot be checked, where the job as it is written may be compared."""
        if self._job.why_impossible:
            return None
        if job_verdict.has_no_step(evidence):
            return f"the script {failures.why_unusable(cell, evidence)}"
        if not self._job.is_cluster or cell.devices == 1 or evidence.trace.missing_module:
            return None
        is_usable = evidence.outcome.kind == "returned" or failures.raises_after_its_calls(evidence)
        if not is_usable or failures.idle_devices(cell, evidence):
            return f"the script does not train on {cell.devices} devices in one process"
        return None

    def _why_not_on_one(self, evidence: Mapping[str, Evidence]) -> str | None:
        """Says so if it fails on one device before any step, and works on two other counts."""
        alone = evidence[self._reference.id]
        failed = failures.own_failure(self._reference, alone)
        working = [cell for cell in self._cells if evidence[cell.id].outcome.kind == "returned"]
        is_open = len(working) > 1 and not (
            self._is_compared_between_stacks or self._job.why_impossible
        )
        return (
            f"on one device, the script {failed}"
            if failed and is_open and not alone.trace.ended_calls
            else None
        )

    def _shrink_mesh(self, evidence: dict[str, Evidence]) -> Iterator[CellRecord]:
        """Gets a run on one device for a mesh of fixed shape, and skips the counts between."""
        (most, *others), reference = self._cells, self._reference
        fewer = [evidence[cell.id] for cell in (*others, reference)]
        is_fixed = controls.may_need_its_mesh(evidence[most.id], fewer)
        if not is_fixed or self._is_compared_between_stacks:
            return
        alone = self._run_control(controls.SHRUNK_MESH, reference, needs_its_mesh=True)
        if failures.own_failure(reference, alone) or not alone.trace.ended_calls:
            return
        for cell in (cell for cell in others if cell.devices > 1):
            failed = failures.own_failure(cell, evidence[cell.id])
            reason = f"needs {most.devices} devices; on {cell.devices}, the script {failed}"
            yield self._record(cell, Judgement("skipped", reason), evidence[cell.id])
        ones = [cell for cell in others if cell.devices == 1]
        folder = self._store.cell_folder(reference)
        for cell in (*ones, reference):
            own = self._store.cell_folder(cell)
            shutil.copytree(folder / controls.SHRUNK_MESH, own, dirs_exist_ok=True)
            evidence[cell.id] = alone
        self._use(replace(self._script, needs_its_mesh=True), [most, *ones])
        self._job.note_steps(alone)

    def _scout(self, seconds: float) -> Evidence:
        script = self._script
        return self._run_control(
            controls.SCOUT,
            self._reference,
            options=replace(script.options, deadline=seconds),
            # In a folder of its own, since the batches that it stores are for one device.
            replay=script.replay.with_name(f".scout-{script.label}-{script.stack}"),
        )

    def _has_stored_all(self, first: Evidence) -> bool:
        """Whether the first run has left all that the others need, so that they can run at once.

        In a gate, a later run would have to save the checkpoints that the first never came to.
        """
        script = self._script
        lacks_saves = first.trace.was_ended and not (script.replay / "checkpoints.json").exists()
        return first.outcome.kind == "returned" and not (script.tries_checkpoints and lacks_saves)

    def _execute_later(self, cells: Sequence[Cell], first: Evidence) -> dict[str, Evidence]:
        """Runs them side by side, and again in turn if it shows that they were not independent."""
        shared = self._script.replay
        before = set(shared.glob("*"))
        runs = {cell.id: partial(self._execute, cell) for cell in cells}
        evidence = self._side_by_side(runs)
        was_parallel = self._jobs > 1 and len(cells) > 1
        if was_parallel and not all(_follows(first, run) for run in evidence.values()):
            self._jobs = 1
            for path in set(shared.glob("*")) - before:
                path.unlink()
            evidence = self._side_by_side(runs)
        return evidence

    def _judge(self, evidence: Mapping[str, Evidence]) -> Iterator[CellRecord]:
        script, alone = self._script, evidence[self._reference.id]
        self._progress.doing("comparing")
        first = {cell.id: script.judge(cell, evidence[cell.id], alone) for cell in self._cells}
        needed: dict[str, Cell] = {}
        for cell in self._cells:
            is_first = cell.devices == max(script.counts)
            asked = controls.needed(cell, evidence[cell.id], alone, first[cell.id], is_first)
            needed = {**asked, **needed}  # each control is run once, for the most devices
        control = partial(self._run_control, suspects=controls.suspects(first.values()))
        results = self._side_by_side(
            {name: partial(control, name, cell) for name, cell in sorted(needed.items())}
        )
        steps = {}
        for cell in reversed(self._cells):
            own = results | self._job.as_controls(cell, evidence[cell.id], alone)
            if controls.awaits_moved_rows(first[cell.id]) and needed[controls.EXPLAIN] != cell:
                own[controls.EXPLAIN] = control(controls.EXPLAIN, cell)
            steps[cell.id] = (
                script.judge(cell, evidence[cell.id], alone, own) if own else first[cell.id]
            )
        judgements = self._with_jobs(steps, evidence)
        if longer := self._with_more_steps(judgements.values()):
            cells = [replace(cell, workload=longer) for cell in self._cells]
            yield from _ScriptRuns(self._session, cells).records()
            return
        self._record(self._reference, script.judge_reference(self._reference, alone), alone)
        for cell in reversed(self._cells):
            yield self._record(cell, judgements[cell.id], evidence[cell.id])

    def _with_more_steps(self, judgements: Iterable[Judgement]) -> Script | None:
        """Where the job's weights part after the steps that were checked, those find the cause."""
        script = self._script
        findings = (f for j in judgements if j.result for f in j.result.findings)
        step = min((f.step or 0 for f in findings if f.kind == "trained-weights"), default=0)
        if self._is_compared_between_stacks or not script.options.steps <= step < _MOST_STEPS:
            return None
        replay = script.replay.with_name(f".{step}-steps-{script.label}")
        return replace(script, options=replace(script.options, steps=step + 2), replay=replay)

    def _with_jobs(
        self, steps: Mapping[str, Judgement], evidence: Mapping[str, Evidence]
    ) -> dict[str, Judgement]:
        alone, why = evidence[self._reference.id], self._job.why_impossible
        several = [cell for cell in self._cells if cell.devices > 1]
        due = [c for c in several if job_verdict.needs_job(c, steps[c.id], evidence[c.id], alone)]
        judgements = {**steps, **{c.id: job_verdict.without_job(steps[c.id], why) for c in several}}
        if due and not why:
            self._job.start([*(cell.devices for cell in due), 1])
            judgements |= {cell.id: self._job.add_to(cell, steps[cell.id]) for cell in due}
            if all(judgements[cell.id].verdict == "passed" for cell in several):
                judgements = {key: job_verdict.settled(own) for key, own in judgements.items()}
        return judgements

    def _judge_job_alone(self, why: str, steps: Mapping[str, Evidence]) -> Iterator[CellRecord]:
        """Judges by the job as it is written, whose real runs take the place of the cells' own."""
        job, cells = self._job, (self._reference, *reversed(self._cells))
        runs = dict(zip(self._script.counts, job.start(self._script.counts), strict=True))
        fewer = 1 if self._is_compared_between_stacks else job.fewest_that_work()
        needs_results = not any(run.trace.calls for run in steps.values()) and not job.is_cluster
        judgements = {
            cell.devices: job.judge_alone(cell, fewer, why, needs_results)
            for cell in self._cells
            if cell.devices > fewer
        }
        for cell in cells:
            run, folder = runs[cell.devices], self._store.cell_folder(cell)
            shutil.copytree(job.folder_of(run.key), folder, dirs_exist_ok=True)
            judgement = judgements.get(cell.devices) or job_verdict.of_reference(run, fewer)
            earlier = [steps[cell.id]] if cell.id in steps else []
            record = self._record(cell, judgement, run.evidence, earlier)
            if not cell.is_reference:
                yield record

    def _side_by_side(
        self, runs: Mapping[str, Callable[[], Evidence]], processes: int = 1
    ) -> dict[str, Evidence]:
        jobs = max(1, self._jobs // processes)
        ended = dict(run_in_parallel(lambda name: runs[name](), runs, jobs, self._stop))
        if len(ended) < len(runs):
            raise Stopped
        return ended

    def _execute(self, cell: Cell) -> Evidence:
        """Executes the cell, and records it as an error until it is judged."""
        self._progress.doing(f"running {cell.id}")
        runner, folder = self._runner, self._store.cell_folder(cell)
        attempts = runner.execute(cell, folder)
        evidence = read_evidence(folder)
        if evidence.trace.in_checkpoints and evidence.outcome.kind not in ("returned", "raised"):
            (folder / EXTRAS).mkdir(exist_ok=True)
            for name in (OUTCOME, LOG):
                (folder / name).replace(folder / EXTRAS / name)
            cell = replace(
                cell, workload=replace(cast(Script, cell.workload), tries_checkpoints=False)
            )
            attempts = runner.execute(cell, folder)
            evidence = read_evidence(folder)
        if self._crashed_only_once(cell, evidence):
            once = f"it {evidence.outcome.message}, but not in a second run; check it again"
            write_outcome(Outcome(kind="error", message=once), folder)
            evidence = read_evidence(folder)
        unjudged = runner.execution_record(Judgement("error", UNFINISHED), evidence, folder)
        self._store.update(cell, dict(unjudged, attempts=attempts or None))
        self._steps.append(evidence)
        return evidence

    def _crashed_only_once(self, cell: Cell, evidence: Evidence) -> bool:
        """A rare race among a framework's threads says nothing about the devices or the release."""
        if evidence.outcome.kind != "crashed" or cell.workload.error_in(cell, evidence):
            return False
        return self._run_control(controls.CRASHES_AGAIN, cell).outcome.kind != "crashed"

    def _run_control(self, name: str, cell: Cell, **changes: Any) -> Evidence:
        self._progress.doing(f"running a control: {cell.id}, {name}")
        folder = self._store.cell_folder(cell) / name
        self._runner.execute(self._as(cell, control=name, **changes), folder)
        return read_evidence(folder)

    def _record(
        self, cell: Cell, judgement: Judgement, evidence: Evidence, earlier: Sequence[Evidence] = ()
    ) -> CellRecord:
        """Records the cell, with what all its runs did to files and left out."""
        jobs = list(self._job.comparisons.values())
        is_covered = bool(jobs) and all(job.covers_all_steps for job in jobs)
        others = [*earlier, *self._job.evidence_on(cell.devices)]
        uncalled = never_called([*self._steps, *self._job.evidence_on(*self._script.counts)])
        evidence = replace(evidence, outcome=outcome_of_all(evidence, others, is_covered, uncalled))
        folder = self._store.cell_folder(cell)
        fields = dict(self._runner.execution_record(judgement, evidence, folder))
        if log := self._job.log_of_failure(cell.devices):
            fields["log"] = str(log.relative_to(self._store.folder))
        matches = list(judgement.matches) or None
        return self._store.update(cell, dict(fields, matches=matches, result=judgement.result))


def _follows(first: Evidence, later: Evidence) -> bool:
    """Whether a run needed nothing from those beside it, and they need nothing from it.

    It may have failed for want of their port or their memory. And after a failure, they must not
    end early where the first run did.
    """
    outcome, known = later.outcome, {call.id for call in first.trace.calls}
    shares = not outcome.sandbox or outcome.sandbox.needs_to_run_alone or outcome.kind == "crashed"
    if outcome.kind != "returned" and (shares or first.trace.was_ended):
        return False
    return known.issuperset(call.id for call in later.trace.calls)


def _runs_that_fit(first: Outcome) -> int:
    """How many runs like this one the machine has memory for. A CI job may have a limit too."""
    if not (first.sandbox and first.peak_megabytes) or first.sandbox.needs_to_run_alone:
        return 1
    free = psutil.virtual_memory().available
    for limit, used in _CONTAINER_MEMORY.items():
        with contextlib.suppress(OSError, ValueError):  # there is none
            free = min(free, int(Path(limit).read_text()) - int(Path(used).read_text()))
    return max(1, int(free / (_MEMORY_MARGIN * (first.peak_megabytes << 20))))
