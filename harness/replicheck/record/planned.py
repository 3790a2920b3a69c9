"""The record of a run before anything has run: every cell listed, and none of them green."""

import os
import platform
import shlex
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import metadata

from replicheck.catalog.stack import Stack, host_platform
from replicheck.execute.outcome import Outcome
from replicheck.execute.runtime import Runtime
from replicheck.paths import BUILT_IN
from replicheck.plan import Cell, references
from replicheck.record.model import CellRecord, Host, Run, StackRecord

UNFINISHED = "the run ended before this cell did"


def planned_run(
    cells: Sequence[Cell], runtime: Runtime, command: Sequence[str], repeat: int
) -> Run:
    stacks = {cell.stack.name: cell.stack for cell in cells}
    needed = {cell.stack.name for cell in cells if not cell.skip_reason}
    return Run(
        format=1,
        replicheck=metadata.version("replicheck"),
        command=shlex.join(command),
        started=datetime.now(UTC),
        host=Host(platform=host_platform(), system=platform.platform(), cpus=os.cpu_count() or 1),
        stacks={
            name: _stack(stack, runtime.download_size(stack) if name in needed else None)
            for name, stack in stacks.items()
        },
        references=[_cell(cell, runtime.name, 1) for cell in references(cells)],
        cells=[_cell(cell, runtime.name, repeat) for cell in cells],
    )


def _stack(stack: Stack, download: int | None) -> StackRecord:
    return StackRecord(
        alias=stack.alias,
        lock=stack.lock.digest if stack.lock else None,
        interpreter=str(stack.interpreter) if stack.interpreter else None,
        download=download,
        packages=dict(stack.packages),
    )


def _cell(cell: Cell, runtime: str, repeat: int) -> CellRecord:
    reason = cell.skip_reason or UNFINISHED
    packages = cell.stack.packages
    return CellRecord(
        id=cell.id,
        case=cell.case.name,
        variant=cell.variant,
        stack=cell.stack.name,
        devices=cell.devices,
        device_kind=cell.device_kind,
        runtime=runtime,
        packages={name: packages[name] for name in cell.case.requires if name in packages},
        expected=str(cell.symptom) if cell.symptom else None,
        rerun=_rerun(cell, runtime, repeat),
        verdict="skipped" if cell.skip_reason else "error",
        reason=reason,
        outcome=Outcome(kind="not-run", message=reason),
    )


def _rerun(cell: Cell, runtime: str, repeat: int) -> str:
    # Any cell of a case that is not skipped runs the reference too.
    variant = "fixed" if cell.is_reference else cell.variant
    devices = min(cell.case.spec.devices or [1]) if cell.is_reference else cell.devices
    words = ["replicheck", "run", cell.case.name, "--variant", variant]
    words += ["--stack", cell.stack.reference, "--devices", str(devices)]
    for flag, value, default in (
        ("--runtime", runtime, "local"),
        ("--device-kind", cell.device_kind, "cpu"),
        ("--repeat", repeat, 1),
        ("--cases", cell.case.folder.parent, BUILT_IN / "cases"),
    ):
        if value != default:
            words += [flag, str(value)]
    return shlex.join(words)
