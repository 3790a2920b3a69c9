"""Takes one cell through execute, judge and record, for a command or for the pytest plugin."""

import threading
from collections.abc import Sequence
from pathlib import Path

from replicheck.execute.cell_files import LOG, OUTCOME, VALUES, read_evidence
from replicheck.execute.executor import Executor
from replicheck.execute.options import RunOptions
from replicheck.execute.runtimes.base import download_sizes
from replicheck.execute.trace_files import OBSERVATIONS, TRACE
from replicheck.judge import machine_errors, repeats, step_errors
from replicheck.model.cell import Cell, stacks_of
from replicheck.model.outcome import Evidence, Values
from replicheck.model.stack import Stack
from replicheck.model.verdict import Judgement
from replicheck.record.planned import planned_run
from replicheck.record.run_json import CellRecord, Execution, Quarantined
from replicheck.record.store import Store
from replicheck.support.cancellation import file_lock


class Runner:
    """Runs single cells into one store. Several threads may use it at once."""

    def __init__(self, store: Store, options: RunOptions, stop: threading.Event) -> None:
        self.store = store
        self.options = options
        self.executor = Executor(store.folder, options, stop)
        self._stop = stop
        # Cells run side by side but are compared one at a time, which bounds the host's memory.
        self._judging = threading.Lock()

    def begin(
        self, cells: Sequence[Cell], command: Sequence[str], /, **fields: object
    ) -> dict[str, int]:
        """Stores the plan, with these fields of the record. Returns the downloads by stack."""
        stacks = stacks_of(self.options.runnable(cells))
        built_here = stacks if self.options.executor == "local" else []
        sizes = download_sizes(self.executor.runtime, built_here)
        planned = planned_run(cells, self.options, sizes, command)
        for stack in stacks:  # first, since a run cannot be resumed without them
            self.store.keep_lock(stack)
        self.store.begin(planned.model_copy(update=fields))
        return sizes

    def run(self, cell: Cell) -> CellRecord:
        """Executes the cell as often as asked, and its reference. Then judges and records it."""
        if self.options.gpu_shortage(cell):
            return self.store.update(cell, {})  # the plan has it as an error, with the reason
        first = self.store.cell_folder(cell)
        folders = [first, *(first / f"repeat{n}" for n in range(2, self.options.repeat + 1))]
        attempts = []
        for folder in folders:
            attempts += self.execute(cell, folder)
        reference = self.run_reference(cell.reference)
        with self._judging:
            judged = self._judge_repeats(cell, folders, read_evidence(reference))
        return self.store.update(
            cell, dict(judged, attempts=attempts or None, quarantine=self._quarantine(cell))
        )

    def run_reference(self, reference: Cell) -> Path:
        """Runs a reference once, and returns its folder. A second caller waits for the first."""
        folder = self.store.cell_folder(reference)
        folder.mkdir(parents=True, exist_ok=True)
        with file_lock(folder / ".lock", self._stop):
            if not (folder / OUTCOME).exists():
                attempts = self.execute(reference, folder)
                with self._judging:
                    evidence = read_evidence(folder)
                    judgement = reference.workload.judge_reference(reference, evidence)
                execution = self.execution_record(judgement, evidence, folder)
                self.store.update(reference, dict(execution, attempts=attempts or None))
        return folder

    def prepare(self, stack: Stack) -> str | None:
        """Builds the stack if need be. Returns why that failed."""
        failure = self.executor.prepare(stack)
        self._record_machine(stack)
        return failure

    def execute(self, cell: Cell, folder: Path) -> list[Execution]:
        """Executes the cell, and again after an error. Returns the errors that were retried.

        Only an error is retried, so a retry cannot turn a finding green. A cell that the machine
        starved gets a second try even where no retries were asked for.
        """
        attempts: list[Execution] = []
        is_first = folder == self.store.cell_folder(cell) or cell.workload.shares_imports
        self.executor.execute(cell, folder, is_first)
        can_retry = not self.executor.stack_failure(cell)
        while can_retry and len(attempts) < max(1, self.options.retries):
            evidence = read_evidence(folder)
            error = cell.workload.error_in(cell, evidence)
            if not error:
                break
            if not (self.options.retries or machine_errors.is_starved(evidence)):
                break
            kept = folder / f"attempt{len(attempts) + 1}"
            kept.mkdir(exist_ok=True)
            for name in (OUTCOME, LOG, VALUES, TRACE, OBSERVATIONS):
                if (folder / name).exists():
                    (folder / name).replace(kept / name)
            attempts.append(self.execution_record(Judgement("error", error), evidence, kept))
            self.executor.execute(cell, folder, is_first=False)
        self._record_machine(cell.stack)
        return attempts

    def execution_record(self, judgement: Judgement, evidence: Evidence, folder: Path) -> Execution:
        """The record of one execution, whose files are in `folder`."""
        place = folder.relative_to(self.store.folder)
        return Execution(
            verdict=judgement.verdict,
            reason=judgement.reason,
            outcome=evidence.outcome,
            log=str(place / LOG),
            values=str(place / VALUES) if evidence.outcome.has_values else None,
        )

    def close(self) -> None:
        self.executor.close()

    def _record_machine(self, stack: Stack) -> None:
        """Records the image and the GPUs that the executor has come to use."""
        if image := self.executor.images.get(stack.name):
            self.store.update_stack(stack.name, image)
        for inventory in self.executor.inventories.copy():
            if inventory.cards:
                self.store.update_host(inventory)

    def _judge_repeats(
        self, cell: Cell, folders: Sequence[Path], reference: Evidence
    ) -> dict[str, object]:
        """Judges each execution, then all together. Returns those fields of the cell's record."""
        wanted = reference.values_for(cell.ranks)
        judged, executions = [], []
        errors: list[dict[str, float | None] | None] = []
        first: Values | None = None
        differing = None
        for folder in folders:
            evidence = read_evidence(folder)
            judgement = cell.workload.judge(cell, evidence, reference)
            judged.append((judgement, evidence.outcome))
            executions.append(self.execution_record(judgement, evidence, folder))
            if judgement.verdict == "error":
                errors.append(None)
                continue
            errors.append(step_errors.by_step(evidence.values, wanted) if evidence.values else None)
            if first is None:
                first = evidence.values
            elif not differing:
                differing = repeats.repeats_differ(cell, first, evidence.values)
        together = repeats.judge_repeats(judged, differing)
        verdicts = [execution.verdict for execution in executions]
        shown = verdicts.index(together.verdict) if together.verdict in verdicts else 0
        return dict(
            executions[shown],
            verdict=together.verdict,
            reason=together.reason,
            repeats=executions if len(executions) > 1 else None,
            divergence=errors[shown] or None,
        )

    def _quarantine(self, cell: Cell) -> Quarantined | None:
        for entry in self.options.quarantine:
            if entry.covers_cell(cell.workload.name, cell.variant, cell.devices, cell.stack):
                return Quarantined(reason=entry.reason, expires=entry.expires)
        return None
