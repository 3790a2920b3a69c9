"""Runs the cells of a user's script on one stack, the one with the most devices first.

The first records the batches for all, and a batch that grows with the replicas must split among the
most. The cell on one device is also the reference.
"""

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from replicheck.execute.cell_files import LOG, OUTCOME, read_evidence, write_outcome
from replicheck.model.cell import Cell, references
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.verdict import Judgement
from replicheck.record.planned import UNFINISHED
from replicheck.record.run_json import CellRecord
from replicheck.run.runner import Runner
from replicheck.support.cancellation import Stopped
from replicheck.support.progress import Progress
from replicheck.support.thread_pool import run_in_parallel

# Beside a cell's files: those of an execution that crashed or hung after the workload's own end.
EXTRAS = "extras"

_MEMORY_MARGIN = 1.5  # over the first run's peak. Another run makes further passes
_CONTAINER_MEMORY = {
    "/sys/fs/cgroup/memory.max": "/sys/fs/cgroup/memory.current",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes": "/sys/fs/cgroup/memory/memory.usage_in_bytes",
}


class ScriptRuns:
    def __init__(
        self, runner: Runner, cells: Sequence[Cell], progress: Progress, stop: threading.Event
    ) -> None:
        self._runner, self._store = runner, runner.store
        self._progress = progress
        self._stop = stop
        self._workload = cells[0].workload.for_run(cells[0].stack.name, self._store.read().kind)
        ordered = sorted(cells, key=lambda cell: -cell.devices)
        self._cells = [replace(cell, workload=self._workload) for cell in ordered]
        (self._reference,) = references(self._cells)
        self._jobs = 1

    def records(self) -> Iterator[CellRecord]:
        """Executes all the cells, and then judges them."""
        cells, reference, workload = self._cells, self._reference, self._workload
        first, *later = cells if cells[-1].devices == 1 else (*cells, reference)
        evidence = {first.id: self._execute(first)}
        if reason := workload.reason_to_stop(first, evidence[first.id], self._run_control):
            self._store.update(reference, {"reason": reason})
            yield from (self._store.update(cell, {"reason": reason}) for cell in cells)
            return
        if workload.leaves_all_to_replay(evidence[first.id]):
            self._jobs = min(
                self._runner.options.workers, _runs_that_fit(evidence[first.id].outcome)
            )
        evidence |= self._execute_later(later, evidence[first.id])
        if reference.id not in evidence:
            folder_of = self._store.cell_folder
            shutil.copytree(folder_of(cells[-1]), folder_of(reference), dirs_exist_ok=True)
            evidence[reference.id] = evidence[cells[-1].id]
        for cell in cells:
            if patient := workload.with_more_time(evidence[cell.id], evidence[reference.id]):
                evidence[cell.id] = self._execute(replace(cell, workload=patient))
        yield from self._judge(evidence)

    def _execute_later(self, cells: Sequence[Cell], first: Evidence) -> dict[str, Evidence]:
        """Runs them side by side, and again in turn if it shows that they were not independent."""
        shared = self._workload.shared_folder
        before = set(shared.glob("*") if shared else ())
        runs = {cell.id: partial(self._execute, cell) for cell in cells}
        evidence = self._side_by_side(runs)
        was_parallel = self._jobs > 1 and len(cells) > 1
        if was_parallel and not all(_follows(first, run) for run in evidence.values()):
            self._jobs = 1
            for path in set(shared.glob("*") if shared else ()) - before:
                path.unlink()
            evidence = self._side_by_side(runs)
        return evidence

    def _judge(self, evidence: Mapping[str, Evidence]) -> Iterator[CellRecord]:
        workload, wanted = self._workload, evidence[self._reference.id]
        self._progress.doing("comparing")
        self._record(self._reference, workload.judge_reference(self._reference, wanted), wanted)
        first = {cell.id: workload.judge(cell, evidence[cell.id], wanted) for cell in self._cells}
        needed: dict[str, Cell] = {}
        for cell in self._cells:
            asked = workload.controls_for(cell, evidence[cell.id], wanted, first[cell.id])
            needed = {**asked, **needed}  # each control is run once, for the most devices
        controls = self._side_by_side(
            {name: partial(self._run_control, name, cell) for name, cell in sorted(needed.items())}
        )
        for cell in reversed(self._cells):
            judgement = controls and workload.judge(cell, evidence[cell.id], wanted, controls)
            yield self._record(cell, judgement or first[cell.id], evidence[cell.id])

    def _side_by_side(self, runs: Mapping[str, Callable[[], Evidence]]) -> dict[str, Evidence]:
        ended = dict(run_in_parallel(lambda name: runs[name](), runs, self._jobs, self._stop))
        if len(ended) < len(runs):
            raise Stopped
        return ended

    def _execute(self, cell: Cell) -> Evidence:
        """Executes the cell, and records it as an error until it is judged."""
        self._progress.doing(f"running {cell.id}")
        runner, folder = self._runner, self._store.cell_folder(cell)
        attempts = runner.execute(cell, folder)
        evidence = read_evidence(folder)
        if plain := cell.workload.without_extras(evidence):
            (folder / EXTRAS).mkdir(exist_ok=True)
            for name in (OUTCOME, LOG):
                (folder / name).replace(folder / EXTRAS / name)
            cell = replace(cell, workload=plain)
            attempts = runner.execute(cell, folder)
            evidence = read_evidence(folder)
        if self._crashed_only_once(cell, evidence):
            once = f"it {evidence.outcome.message}, but not in a second run; check it again"
            write_outcome(Outcome(kind="error", message=once), folder)
            evidence = read_evidence(folder)
        unjudged = runner.execution_record(Judgement("error", UNFINISHED), evidence, folder)
        self._store.update(cell, dict(unjudged, attempts=attempts or None))
        return evidence

    def _crashed_only_once(self, cell: Cell, evidence: Evidence) -> bool:
        """A rare race among a framework's threads says nothing about the devices or the release."""
        if evidence.outcome.kind != "crashed" or cell.workload.error_in(cell, evidence):
            return False
        return self._run_control("crashes-again", cell).outcome.kind != "crashed"

    def _run_control(self, name: str, cell: Cell) -> Evidence:
        self._progress.doing(f"running a control: {cell.id}, {name}")
        folder = self._store.cell_folder(cell) / name
        self._runner.execute(cell, folder)
        return read_evidence(folder)

    def _record(self, cell: Cell, judgement: Judgement, evidence: Evidence) -> CellRecord:
        execution = self._runner.execution_record(
            judgement, evidence, self._store.cell_folder(cell)
        )
        matches = list(judgement.matches) or None
        return self._store.update(cell, dict(execution, matches=matches, result=judgement.result))


def _follows(first: Evidence, later: Evidence) -> bool:
    """Whether a run needed nothing from those beside it, and they need nothing from it.

    It may have failed for want of their port or their memory. And after a failure, they must not
    end early where the first run did.
    """
    outcome, known = later.outcome, {call.id for call in first.notes.calls}
    shares = not outcome.sandbox or outcome.sandbox.needs_to_run_alone or outcome.kind == "crashed"
    if outcome.kind != "returned" and (shares or first.notes.was_ended):
        return False
    return known.issuperset(call.id for call in later.notes.calls)


def _runs_that_fit(first: Outcome) -> int:
    """How many runs like this one the machine has memory for. A CI job may have a limit too."""
    if not (first.sandbox and first.peak_megabytes) or first.sandbox.needs_to_run_alone:
        return 1
    free = psutil.virtual_memory().available
    for limit, used in _CONTAINER_MEMORY.items():
        with contextlib.suppress(OSError, ValueError):  # there is none
            free = min(free, int(Path(limit).read_text()) - int(Path(used).read_text()))
    return max(1, int(free / (_MEMORY_MARGIN * (first.peak_megabytes << 20))))
