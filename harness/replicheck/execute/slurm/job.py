"""Executes one cell on a Slurm node. The host that submitted the job judges it."""

import contextlib
import dataclasses
import os
from dataclasses import dataclass, field
from pathlib import Path

from replicheck.execute.cell_files import LOG, OUTCOME, VALUES, write_error
from replicheck.execute.options import RunOptions
from replicheck.execute.runtimes.base import ImageDetails
from replicheck.execute.self_test import SelfTests
from replicheck.execute.slurm.survey import use_granted_gpus
from replicheck.execute.supervise import Supervisor
from replicheck.gpus import compatibility
from replicheck.gpus.inventory import Inventory
from replicheck.model.cell import Cell
from replicheck.support.cancellation import Stopped, stop_on_signals
from replicheck.support.errors import BadInput, MachineError


@dataclass
class JobResult:
    """What the node adds to the record."""

    node: str
    image: ImageDetails = field(default_factory=ImageDetails)
    inventory: Inventory = field(default_factory=Inventory)
    files: tuple[str, ...] = ()  # what it left in the cell's folder


def execute(cell: Cell, submitted_options: RunOptions, folder: Path, run_folder: Path) -> JobResult:
    """Executes the cell on this node, and leaves its outcome in `folder`."""
    options = dataclasses.replace(submitted_options, executor="local")
    result = JobResult(os.environ["SLURMD_NODENAME"])
    try:
        with stop_on_signals() as stop, contextlib.closing(options.open_runtime(stop)) as runtime:
            if cell.needs_gpus:
                result.inventory = _granted_gpus(cell, options)
            result.image = runtime.prepare(cell.stack)
            supervisor = Supervisor(runtime, options, stop)
            if failure := SelfTests(run_folder, supervisor).failure_before(cell):
                write_error(failure, folder)
            else:
                supervisor.execute(cell, folder)
    except (BadInput, MachineError) as error:
        write_error(f"on {result.node}: {error}", folder)
    except Stopped:
        write_error("its Slurm job was cancelled, pre-empted or out of time", folder)
    result.files = tuple(name for name in (OUTCOME, LOG, VALUES) if (folder / name).exists())
    return result


def _granted_gpus(cell: Cell, options: RunOptions) -> Inventory:
    """The GPUs that Slurm gave the job. Raises MachineError if the cell cannot run on them."""
    use_granted_gpus()
    stack = compatibility.mark_if_unsupported(cell.stack, options.inventory)
    if problem := stack.unavailable or options.gpu_shortage(cell):
        raise MachineError(problem)
    return options.inventory
