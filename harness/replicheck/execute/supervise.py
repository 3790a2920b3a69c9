"""The one way to run a cell: start it, watch it, and store the outcome."""

import contextlib
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from replicheck.execute import file_use, live_output, trace_files, usage
from replicheck.execute.cell_files import LOG, VALUES, write_outcome
from replicheck.execute.log import CappedLog
from replicheck.execute.options import RunOptions
from replicheck.execute.runtimes.base import Runtime
from replicheck.execute.runtimes.fork_server import ServerLost
from replicheck.execute.runtimes.shared_imports import StartAgain
from replicheck.execute.sandbox.session import sandbox_for
from replicheck.execute.watch import Watch, WhileIdle, stack_text
from replicheck.gpus import leases
from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell
from replicheck.model.outcome import Outcome
from replicheck.support.errors import MachineError
from replicheck.support.temporary import temporary_folder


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
        lease, inputs = Lease(), None
        try:
            with contextlib.ExitStack() as held:
                log = held.enter_context(self._log(cell, folder))
                if cell.needs_gpus:
                    gpus = self.options.gpus_for(cell)
                    lease = held.enter_context(leases.lease(gpus, cell.devices, self.stop))
                scratch = held.enter_context(scratch_folder())
                if shared := cell.workload.shared_folder:
                    shared.mkdir(exist_ok=True)
                    (scratch / "shared").symlink_to(shared)
                sandbox = held.enter_context(
                    sandbox_for(cell, scratch, self.options.uses_containers)
                )
                forward_keys = None
                if self.options.debug:
                    forward_keys = held.enter_context(live_output.keyboard(scratch))
                if lists_inputs and self.runtime.own_folders(cell) is not None:
                    file_use.ask_for(scratch / file_use.READS_LIST, cell.device_kind)
                if self.options.may_reuse:  # as in a gate, which reads them
                    usage.ask_for(scratch)
                began = (scratch / "lifeline").stat().st_ctime_ns  # by the clock that dates files
                try:
                    with self.runtime.start(cell, scratch, log, lease, may_fork) as running:
                        watch = Watch(running, scratch, self.stop, forward_keys, while_idle)
                        outcome = watch.until_end(cell.workload.deadline)
                finally:
                    if stack := stack_text(scratch):
                        log.write(f"\n[replicheck: stopped the cell here]\n{stack}".encode())
                    usage.keep(scratch, folder)
                outcome = sandbox.added_to(outcome) if sandbox else outcome
                outcome = trace_files.keep(scratch, folder, outcome)
                inputs = self._inputs(cell, scratch, began)
                if outcome.has_values:
                    shutil.move(scratch / VALUES, folder / VALUES)
        except (ServerLost, StartAgain) as why:
            may_fork = isinstance(why, StartAgain)
            return self.execute(
                cell, folder, may_fork=may_fork, while_idle=while_idle, lists_inputs=lists_inputs
            )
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

    def _inputs(self, cell: Cell, scratch: Path, began: int) -> file_use.Inputs | None:
        of_runtime = self.runtime.own_folders(cell)
        if of_runtime is None:
            return {}  # it could see nothing else
        if used := file_use.entries(scratch / file_use.READS_LIST):
            own = [cell.workload.folder, scratch, *of_runtime]
            return file_use.outside_inputs(used, own, began)
        return None


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Makes the folder that is shared with the probe. Its `lifeline` closes if the host dies."""
    with temporary_folder() as scratch:
        for part in ("home", "tmp", "work"):
            (scratch / part).mkdir()
        yield scratch
