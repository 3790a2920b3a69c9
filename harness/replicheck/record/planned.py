"""The record of a run before anything has run: every cell listed, and none of them green."""

import os
import platform
import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata

from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell, references, stacks_of, workloads_of
from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.outcome import Outcome
from replicheck.model.stack import Stack, host_platform
from replicheck.record.run_json import CellRecord, Host, Run, StackRecord
from replicheck.support import secrets

UNFINISHED = "the run ended before this cell did"


def planned_run(
    cells: Sequence[Cell],
    options: RunOptions,
    downloads: Mapping[str, int],
    command: Sequence[str],
) -> Run:
    """Makes the first record of a run. Each cell is an error or a skip until it has run."""
    workloads = workloads_of(cells)
    return Run(
        format=1,
        replicheck=metadata.version("replicheck"),
        command=shlex.join(secrets.hide_in_command(command)),
        started=datetime.now(UTC),
        host=Host(
            platform=host_platform(),
            system=platform.platform(),
            cpus=os.cpu_count() or 1,
            driver=options.inventory.driver,
            gpus=list(options.inventory.cards) or None,
        ),
        stacks={s.name: _stack(s, downloads.get(s.name)) for s in stacks_of(cells)},
        references=[_cell(cell, options, 1) for cell in references(options.runnable(cells))],
        cells=[_cell(cell, options, options.repeat) for cell in cells],
        cases={w.name: record for w in workloads if (record := w.case_record())},
        scripts={w.name: w.command for w in workloads if w.command} or None,
    )


def lock_file(stack: Stack) -> str | None:
    """Where in the run's folder a lock is kept that no stack folder holds."""
    is_named = stack.reference == stack.name
    return f"locks/{stack.name}.lock.json" if stack.lock and not is_named else None


def _stack(stack: Stack, download: int | None) -> StackRecord:
    return StackRecord(
        alias=stack.alias,
        reference=stack.reference,
        python=stack.python_flag,
        gpu=stack.gpu.model_dump() if stack.gpu else None,
        lock=stack.lock.digest if stack.lock else None,
        lock_file=lock_file(stack),
        interpreter=str(stack.interpreter) if stack.interpreter else None,
        download=download,
        packages=dict(stack.packages),
    )


def _cell(cell: Cell, options: RunOptions, repeat: int) -> CellRecord:
    reason = cell.skip_reason or options.gpu_shortage(cell) or UNFINISHED
    packages = cell.stack.packages
    return CellRecord(
        id=cell.id,
        case=cell.workload.name,
        variant=cell.variant,
        stack=cell.stack.name,
        devices=cell.devices,
        device_kind=cell.device_kind,
        runtime=options.runtime,
        packages={
            name: packages[name]
            for name in cell.workload.requires or FRAMEWORK_PACKAGES
            if name in packages
        },
        expected=str(cell.symptom) if cell.symptom else None,
        not_established=cell.not_established,
        rerun=shlex.join(cell.workload.rerun_command(cell, options.placement_flags, repeat)),
        verdict="skipped" if cell.skip_reason else "error",
        reason=reason,
        outcome=Outcome(kind="not-run", message=reason),
    )
