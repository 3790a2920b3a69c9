"""Asks the probe for a sandbox, and adds the sandbox's report to the cell's outcome."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from replicheck.execute.environment import kernel_cache
from replicheck.execute.sandbox import downloads, events
from replicheck.model.cell import Cell
from replicheck.model.outcome import Outcome
from replicheck.model.sandbox import Access, SandboxReport
from replicheck.support.temporary import SHARED_MEMORY, temporary_folder

SCRATCH_IN_A_CONTAINER = PurePosixPath("/replicheck/cell")
_PLAN = "sandbox.json"
_CANARY_TEXT = "A script must not be able to change this file.\n"


class CellSandbox:
    """The sandbox of one execution of a cell. `sandbox_for` makes it."""

    def __init__(self, access: Access, scratch: Path, canary: Path | None) -> None:
        self._access = access
        self._scratch = scratch
        self._canary = canary

    def added_to(self, outcome: Outcome) -> Outcome:
        """Keeps the new downloads, and returns the outcome with the sandbox's report."""
        if self._canary is None:
            report = SandboxReport(means="none", needs_to_run_alone=True)
            return outcome.model_copy(update={"sandbox": report})
        log = events.read(self._scratch)
        if log.unavailable:
            return Outcome(kind="error", message=log.unavailable)
        if self._canary.read_text() != _CANARY_TEXT:
            return Outcome(kind="error", message="the sandbox let a write to a real file through")
        if not log.means:
            is_error = outcome.kind == "error"
            return outcome if is_error else Outcome(kind="error", message="it ran with no sandbox")
        kept = []
        if self._access.network:
            created = {Path(path): self._on_host(at) for path, at in log.private.items()}
            kept = downloads.keep(created, self._access, self._scratch / "training")
        return outcome.model_copy(update={"sandbox": log.report(kept, self._access.network)})

    def _on_host(self, private: str) -> Path:
        path = PurePosixPath(private)
        if path.is_relative_to(SCRATCH_IN_A_CONTAINER):
            return self._scratch / path.relative_to(SCRATCH_IN_A_CONTAINER)
        return Path(path)


@contextlib.contextmanager
def sandbox_for(cell: Cell, scratch: Path, is_in_container: bool) -> Iterator[CellSandbox | None]:
    """Writes the probe's `Plan`, unless the workload needs no sandbox or the user wants none."""
    access, shared = cell.workload.access, cell.workload.shared_folder
    if not (access and access.has_sandbox):
        yield CellSandbox(access, scratch, None) if access else None
        return
    if cell.needs_gpus:
        _make_gpu_devices()
    with contextlib.ExitStack() as held:
        canary = held.enter_context(temporary_folder()) / "canary"
        canary.write_text(_CANARY_TEXT)
        own = [str(SCRATCH_IN_A_CONTAINER if is_in_container else scratch)]
        if is_in_container:
            own.append(str(SHARED_MEMORY))
        elif os.access(SHARED_MEMORY, os.W_OK):
            own.append(str(held.enter_context(temporary_folder(SHARED_MEMORY))))
        # A container cannot remove its mounts, so it leaves their lifelines to the next command.
        temporary = [f"{own[0]}/private"] if is_in_container else [*own, str(canary.parent)]
        plan = {
            "writable": [*own, *(str(f) for f in (shared, kernel_cache()) if f and f.is_dir())],
            "shared_memory": own[-1] if len(own) > 1 else f"{own[0]}/private",
            "temporary": [*temporary, *([str(shared)] if shared else [])],
            "canary": str(canary),
            "network": access.network,
            "is_in_container": is_in_container,
            "paths": [str(path) for path in access.paths],
            "caches": [str(path) for path in access.dataset_caches],
        }
        (scratch / _PLAN).write_text(json.dumps(plan))
        yield CellSandbox(access, scratch, canary)


def canary_folder(scratch: Path) -> Path | None:
    """Returns a folder to mount like the user's files, on which a container tests its sandbox."""
    plan = scratch / _PLAN
    return Path(json.loads(plan.read_bytes())["canary"]).parent if plan.exists() else None


def _make_gpu_devices() -> None:
    """Makes CUDA's device files now: that takes a setuid program, which a sandbox cannot run."""
    if not os.path.exists("/dev/nvidia-uvm") and (program := shutil.which("nvidia-modprobe")):
        subprocess.run(
            [program, "--unified-memory", "--create-nvidia-device-file=0"],
            capture_output=True,
            check=False,
        )
