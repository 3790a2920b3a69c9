"""Outcomes kept in the cache, each under a digest of everything that could change it."""

import contextlib
import json
import os
import platform
import shutil
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from replicheck.execute import file_use, usage
from replicheck.execute.cell_files import LOG, VALUES, Damaged, read_whole_evidence, write_outcome
from replicheck.execute.environment import inherited
from replicheck.model.cell import Cell
from replicheck.model.outcome import Outcome
from replicheck.support import digests, paths

_INPUTS = "inputs.json"
# The packages whose code decides how a cell is started and how its end is read.
_CODE = ("model", "catalog", "execute")


def kept_outcomes() -> Path:
    return paths.cache() / "outcomes"


def key_of(cell: Cell, placement: Mapping[str, object]) -> str | None:
    """The key of the cell's outcome, or None if its inputs cannot all be known.

    `placement` describes the runtime and the GPUs.
    """
    files = cell.workload.digest()
    if files is None or cell.stack.interpreter or not cell.stack.lock:
        return None
    # The folder is a part of it, since a path such as ../../src leads elsewhere from a copy.
    workload = [cell.id, os.path.realpath(cell.workload.folder), files]
    return digests.of_data([workload, cell.stack.lock.digest, placement, inherited(), this_host()])


def restore(key: str, folder: Path) -> bool:
    """Copies a kept outcome into `folder`, and says whether it did. A stale one is dropped."""
    kept = kept_outcomes() / key
    with contextlib.suppress(Damaged, OSError, ValueError):
        outcome = read_whole_evidence(kept).outcome
        if file_use.are_unchanged(json.loads((kept / _INPUTS).read_bytes())):
            _copy(kept, outcome, folder)
            return True
    shutil.rmtree(kept, ignore_errors=True)
    return False


def keep(key: str, outcome: Outcome, inputs: file_use.Inputs, folder: Path) -> None:
    """Keeps the outcome in `folder`. `inputs` are what the cell read outside its case and stack."""
    if outcome.kind not in ("returned", "raised"):
        return  # a hang or a crash may depend on the moment
    # Another run may have kept it first, and a cache that is full is no fault of this run's.
    with contextlib.suppress(OSError):
        kept_outcomes().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept_outcomes(), prefix=".draft-") as draft:
            dated = outcome.model_copy(update={"reused": datetime.now(UTC)})
            _copy(folder, dated, Path(draft) / key)
            (Path(draft) / key / _INPUTS).write_text(json.dumps(inputs), encoding="utf-8")
            (Path(draft) / key).rename(kept_outcomes() / key)


def _copy(source: Path, outcome: Outcome, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / LOG, target / LOG)
    if outcome.kind == "returned":
        shutil.copyfile(source / VALUES, target / VALUES)
    usage.keep(source, target)
    write_outcome(outcome, target)


@cache
def this_host() -> list[object]:
    """Describes the code that runs a cell, and the CPU, by which frameworks pick their kernels."""
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    cpu = {line for line in lines if line.startswith(("model name", "flags", "Features", "CPU p"))}
    code = [
        digests.of_folder(paths.PROBE),
        *(digests.of_folder(paths.PACKAGE / name) for name in _CODE),
    ]
    return [code, platform.platform(), os.cpu_count(), sorted(cpu)]
