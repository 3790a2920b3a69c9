"""The one way to run a cell: start it, watch it, and store the outcome."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from replicheck.execute import file_use, live_output, undo_journals, usage
from replicheck.execute.cell_files import LOG, VALUES, write_outcome
from replicheck.execute.log import CappedLog
from replicheck.execute.options import RunOptions
from replicheck.execute.runtimes.base import Runtime
from replicheck.execute.runtimes.fork_server import ServerLost
from replicheck.execute.watch import Watch, WhileIdle, stack_text
from replicheck.gpus import leases
from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell
from replicheck.model.outcome import Outcome
from replicheck.model.workload import Workload
from replicheck.support.errors import MachineError


@dataclass(frozen=True)
class Supervisor:
    """Executes single cells in a runtime, each with its GPUs, its scratch folder and its log."""

    runtime: Runtime
    options: RunOptions
    stop: threading.Event

    def execute(
        self,
        cell: Cell,
        folder: Path,
        *,
        may_fork: bool = False,
        while_idle: WhileIdle | None = None,
        lists_inputs: bool = False,
    ) -> file_use.Inputs | None:
        """Leaves the cell's outcome, log and values in `folder`, or raises Stopped.

        The wait for its GPUs comes before any clock starts. With `lists_inputs`, returns what the
        cell read outside its workload and its stack, if that is known.
        """
        folder.mkdir(parents=True, exist_ok=True)
        for name in (file_use.WRITTEN, undo_journals.UNDONE):
            (folder / name).unlink(missing_ok=True)
        lease, inputs = Lease(), None
        try:
            with contextlib.ExitStack() as held:
                log = held.enter_context(self._log(cell, folder))
                if cell.needs_gpus:
                    gpus = self.options.gpus_for(cell)
                    lease = held.enter_context(leases.lease(gpus, cell.devices, self.stop))
                scratch = held.enter_context(scratch_folder())
                held.enter_context(_with_shared_folder(cell.workload, scratch))
                forward_keys = None
                if self.options.debug:
                    forward_keys = held.enter_context(live_output.keyboard(scratch))
                self._ask_for_file_use(cell, scratch, lists_inputs)
                if self.options.may_reuse:  # as in a gate, which reads them
                    usage.ask_for(scratch)
                began = (scratch / "lifeline").stat().st_ctime_ns  # by the clock that dates files
                try:
                    with (
                        _with_journal(cell.workload, scratch, folder),
                        self.runtime.start(cell, scratch, log, lease, may_fork) as running,
                    ):
                        watch = Watch(running, scratch, self.stop, forward_keys, while_idle)
                        outcome = watch.until_end(cell.workload.deadline)
                finally:
                    if stack := stack_text(scratch):
                        log.write(f"\n[replicheck: stopped the cell here]\n{stack}".encode())
                    file_use.keep_written(scratch, folder)
                    usage.keep(scratch, folder)
                inputs = self._inputs(cell, scratch, began)
                if outcome.has_values:
                    shutil.move(scratch / VALUES, folder / VALUES)
        except ServerLost:
            return self.execute(cell, folder, while_idle=while_idle, lists_inputs=lists_inputs)
        except (OSError, MachineError) as error:
            outcome = Outcome(kind="error", message=str(error))
        if lease.uuids:
            leased = {"gpus": lease.uuids, "waited_seconds": round(lease.waited, 3)}
            outcome = outcome.model_copy(update=leased)
        write_outcome(outcome, folder)
        return inputs

    def _log(self, cell: Cell, folder: Path) -> contextlib.closing[CappedLog]:
        if not self.options.show_output:
            return contextlib.closing(CappedLog(folder / LOG))
        live_output.show(f"\n==== {cell.id}\n".encode())
        return contextlib.closing(CappedLog(folder / LOG, live_output.show))

    def _ask_for_file_use(self, cell: Cell, scratch: Path, lists_inputs: bool) -> None:
        if cell.workload.writable_paths:
            file_use.ask_for(scratch / file_use.WRITES_LIST, cell.device_kind)
        elif lists_inputs and self.runtime.own_folders(cell) is not None:
            file_use.ask_for(scratch / file_use.READS_LIST, cell.device_kind)

    def _inputs(self, cell: Cell, scratch: Path, began: int) -> file_use.Inputs | None:
        of_runtime = self.runtime.own_folders(cell)
        if of_runtime is None:
            return {}  # it could see nothing else
        if used := file_use.entries(scratch / file_use.READS_LIST):
            own = [cell.workload.folder, scratch, *of_runtime]
            return file_use.outside_inputs(used, own, began)
        return None


def _with_journal(
    workload: Workload, scratch: Path, folder: Path
) -> contextlib.AbstractContextManager[None]:
    """Has the originals kept of the files that the cell changes, if its writes are watched."""
    if (scratch / file_use.WRITES_LIST).exists():
        return undo_journals.journalled(workload.folder, scratch, folder)
    return contextlib.nullcontext()


@contextlib.contextmanager
def _with_shared_folder(workload: Workload, scratch: Path) -> Iterator[None]:
    """Lends the cell the folder in which the workload's cells leave files for each other."""
    kept = workload.shared_folder
    if kept:
        kept.mkdir(exist_ok=True)
        kept.rename(scratch / "shared")  # both are in the temporary folder
    try:
        yield
    finally:
        if kept:
            (scratch / "shared").rename(kept)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Makes the folder that is shared with the probe. Its `lifeline` closes if the host dies."""
    with tempfile.TemporaryDirectory(prefix="replicheck-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        for part in ("home", "tmp", "work"):
            (scratch / part).mkdir()
        os.mkfifo(scratch / "lifeline")
        with (scratch / "lifeline").open("r+b", buffering=0):
            yield scratch
