"""Plans cells again from a stored run, for `--resume`, `--failed` and `--skipped`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from replicheck.execute.cell_files import read_evidence
from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell, references, stacks_of, workloads_of
from replicheck.model.lock import read_lock
from replicheck.model.stack import GpuBuild, Stack
from replicheck.model.workload import SCRIPT
from replicheck.provision import prefix
from replicheck.provision.resolver import Resolver
from replicheck.record.run_json import CellRecord, Run
from replicheck.run.gpu_fit import fit_to_gpus
from replicheck.support.errors import BadInput, MachineError
from replicheck.support.paths import display_path
from replicheck.support.tomlfile import first_problem


def failed(run: Run) -> list[CellRecord]:
    """The cells that kept the run from being green, or would have but for a quarantine.

    For a reference that went wrong, that is every cell which was compared with it.
    """
    items = run.own_decision.items
    wrong = {i.cell_id for i in items if i.needs_attention or i.status == "quarantined"}
    lacking = {(r.case, r.stack) for r in run.references if r.id in wrong}
    return [
        cell
        for cell in run.cells
        if cell.id in wrong or (cell.verdict != "skipped" and (cell.case, cell.stack) in lacking)
    ]


def unfinished(run: Run, folder: Path, resolver: Resolver, options: RunOptions) -> list[Cell]:
    """The cells and the references that have yet to give evidence.

    A reference whose stored files are damaged is among them, if a cell needs it.
    """
    cells = replanned(run.cells, run, folder, resolver, options)
    _check_unchanged(cells, run, folder)
    missing = {item.cell_id for item in run.own_decision.items if item.status == "missing"}
    due = [cell for cell in cells if cell.id in missing]
    needed = {reference.id for reference in references(due)}
    for record in run.references:
        is_read = record.verdict == "passed" and record.id in needed
        if is_read and read_evidence(folder / "cells" / record.id).outcome.kind == "error":
            missing.add(record.id)
    # Cells that raised are judged, and stay so, though their reference may have yet to run.
    return due + [reference for reference in references(cells) if reference.id in missing]


def replanned(
    records: Sequence[CellRecord], run: Run, folder: Path, resolver: Resolver, options: RunOptions
) -> list[Cell]:
    """The cells of these records, on the cases as they are now and the stacks as they were."""
    if any(record.variant == SCRIPT and record.case not in (run.cases or ()) for record in records):
        raise BadInput(f"{display_path(folder)}: checked a script; run that command again instead")
    names = list(dict.fromkeys(record.case for record in records))
    cases = {case.name: case for case in resolver.catalog.cases(names)} if names else {}
    stacks: dict[str, Stack] = {}
    for record in records:
        if record.variant not in cases[record.case].variants:
            raise BadInput(
                f"{display_path(folder)}: {record.case} no longer has {record.variant}.py"
            )
        if record.stack not in stacks:
            stack = _stack(record, run, folder, resolver, options)
            stacks[record.stack] = fit_to_gpus(stack, resolver, options)
    return [
        Cell(cases[r.case], r.variant, stacks[r.stack], r.devices, options.device_kind)
        for r in records
    ]


def _stack(
    record: CellRecord, run: Run, folder: Path, resolver: Resolver, options: RunOptions
) -> Stack:
    """The stack as that run had it, from its lock if it kept one: `latest` may have moved since."""
    stored = run.stacks[record.stack]
    reference = stored.reference or stored.interpreter or record.stack
    path = folder / "locks" / f"{record.stack}.lock.json"
    if not (stored.lock_file and record.device_kind == options.device_kind and path.exists()):
        return resolver.as_before(reference, stored.python, record.stack, stored.alias)
    lock = read_lock(path)
    try:
        gpu = GpuBuild(**stored.gpu) if stored.gpu else None
    except ValidationError as error:
        raise BadInput(
            f"{display_path(folder)}: stack {record.stack}: {first_problem(error)}"
        ) from None
    stack = Stack(
        record.stack,
        reference,
        stored.alias,
        lock.packages,
        lock,
        gpu=gpu,
        python_flag=stored.python,
    )
    if lock.project and prefix.needs_building(stack):
        # Reading the project again gives the build what no lock holds: passwords, and its wheels.
        with contextlib.suppress(BadInput, MachineError):
            resolver.as_before(reference, stored.python, record.stack, stored.alias)
    return stack


def _check_unchanged(cells: Sequence[Cell], run: Run, folder: Path) -> None:
    """Refuses to resume with other cases or stacks, since the two parts must be one run."""
    advice = f"has changed since {display_path(folder)} began; start a new run, or use --failed"
    for workload in workloads_of(cells):
        then, now = (run.cases or {}).get(workload.name), workload.case_record()
        if not (then and now and then.has_same_files(now)):
            raise BadInput(f"--resume: the case {workload.name} {advice}")
    for stack in stacks_of(cells):
        stored = run.stacks.get(stack.name)  # `latest` is named after its releases
        digest = stack.lock.digest if stack.lock else None
        if not stored or digest != stored.lock or stack.packages != stored.packages:
            raise BadInput(f"--resume: the stack {stack.name} {advice}")
