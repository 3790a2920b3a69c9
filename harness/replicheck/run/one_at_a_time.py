"""Runs the cells of a workload that may write to the user's files, one process at a time."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from replicheck.execute.cell_files import LOG, OUTCOME, read_evidence
from replicheck.model.cell import Cell, references
from replicheck.model.outcome import Evidence
from replicheck.model.verdict import Judgement
from replicheck.record.planned import UNFINISHED
from replicheck.record.run_json import CellRecord
from replicheck.run.runner import Runner
from replicheck.support.progress import Progress

# Beside a cell's files: those of an execution that crashed or hung after the workload's own end.
EXTRAS = "extras"


def run_one_at_a_time(
    runner: Runner, cells: Sequence[Cell], progress: Progress
) -> Iterator[CellRecord]:
    """Executes all cells of one workload and stack, and then judges them. Yields their records.

    The most devices go first. The first cell records the batches for all, and a batch that grows
    with the replicas must split among the most. The cell on one device is also the reference.
    """
    due = sorted(runner.options.runnable(cells), key=lambda cell: -cell.devices)
    if not due:
        return
    store = runner.store
    workload = due[0].workload.for_run(due[0].stack.name, store.read().kind)
    due = [replace(cell, workload=workload) for cell in due]
    (reference,) = references(due)

    def run_control(name: str, cell: Cell) -> Evidence:
        progress.doing(f"running a control: {cell.id}, {name}")
        folder = store.cell_folder(cell) / name
        runner.execute(cell, folder)
        return read_evidence(folder)

    evidence: dict[str, Evidence] = {}
    for cell in due if due[-1].devices == 1 else (*due, reference):
        progress.doing(f"running {cell.id}")
        evidence[cell.id] = wanted = _execute(runner, cell)
        if cell is due[0] and (reason := workload.reason_to_stop(cell, wanted, run_control)):
            store.update(reference, {"reason": reason})
            for stopped in due:
                yield store.update(stopped, {"reason": reason})
            return
    if reference.id not in evidence:
        shutil.copytree(
            store.cell_folder(due[-1]), store.cell_folder(reference), dirs_exist_ok=True
        )
        evidence[reference.id] = wanted
    for cell in due:
        if patient := workload.with_more_time(evidence[cell.id], wanted):
            progress.doing(f"running {cell.id} again, to see whether it hangs")
            evidence[cell.id] = _execute(runner, replace(cell, workload=patient))

    def record(cell: Cell, judgement: Judgement) -> CellRecord:
        execution = runner.execution_record(judgement, evidence[cell.id], store.cell_folder(cell))
        matches = list(judgement.matches) or None
        return store.update(cell, dict(execution, matches=matches, result=judgement.result))

    progress.doing("comparing")
    record(reference, workload.judge_reference(reference, wanted))
    first = {cell.id: workload.judge(cell, evidence[cell.id], wanted) for cell in due}
    controls: dict[str, Evidence] = {}
    for cell in due:
        needed = workload.controls_for(cell, evidence[cell.id], wanted, first[cell.id])
        for name in sorted(needed.keys() - controls.keys()):
            controls[name] = run_control(name, needed[name])
    for cell in reversed(due):
        judgement = controls and workload.judge(cell, evidence[cell.id], wanted, controls)
        yield record(cell, judgement or first[cell.id])


def _execute(runner: Runner, cell: Cell) -> Evidence:
    """Executes the cell, and records it as an error until it is judged."""
    folder = runner.store.cell_folder(cell)
    attempts = runner.execute(cell, folder)
    evidence = read_evidence(folder)
    if plain := cell.workload.without_extras(evidence):
        (folder / EXTRAS).mkdir(exist_ok=True)
        for name in (OUTCOME, LOG):
            (folder / name).replace(folder / EXTRAS / name)
        attempts = runner.execute(replace(cell, workload=plain), folder)
        evidence = read_evidence(folder)
    unjudged = runner.execution_record(Judgement("error", UNFINISHED), evidence, folder)
    runner.store.update(cell, dict(unjudged, attempts=attempts or None))
    return evidence
