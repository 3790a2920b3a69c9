"""Gets one execution of a cell into a folder: here, through Slurm, or from the outcome cache."""

import os
import threading
from pathlib import Path

from replicheck.execute import outcome_cache
from replicheck.execute.cell_files import read_evidence, write_error
from replicheck.execute.options import RunOptions
from replicheck.execute.runtimes.base import ImageDetails
from replicheck.execute.self_test import SelfTests
from replicheck.execute.supervise import Supervisor
from replicheck.execute.watch import WhileIdle
from replicheck.gpus.inventory import Inventory
from replicheck.model.cell import Cell
from replicheck.model.expectation import Hangs
from replicheck.model.stack import Stack
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import MachineError


class Executor:
    """Executes the cells of one run. `images` and `inventories` say on what, for the record."""

    def __init__(self, run_folder: Path, options: RunOptions, stop: threading.Event) -> None:
        self.runtime = options.open_runtime(stop)
        self.while_idle: WhileIdle | None = None  # for the wait in an expected hang
        self.build_failures: dict[str, str | None] = {}  # of each stack that was prepared
        self.images: dict[str, ImageDetails] = {}  # by stack
        self.inventories: set[Inventory] = set()  # of Slurm's nodes
        self._options = options
        self._stop = stop
        self._supervisor = Supervisor(self.runtime, options, stop)
        self._self_tests = SelfTests(run_folder, self._supervisor)
        self._slurm = None
        if options.executor == "slurm":
            from replicheck.execute.slurm.submit import SlurmQueue  # needs an extra

            self._slurm = SlurmQueue(run_folder, options, stop)

    def prepare(self, stack: Stack) -> str | None:
        """Builds the stack if it is missing, once per run. Returns why, if all tries failed."""
        if stack.name in self.build_failures:
            return self.build_failures[stack.name]
        for _ in range(1 + self._options.retries):
            try:
                self.images[stack.name] = self.runtime.prepare(stack)
                self.build_failures[stack.name] = None
                break
            except MachineError as error:
                self.build_failures[stack.name] = str(error)
        return self.build_failures[stack.name]

    def stack_failure(self, cell: Cell) -> str | None:
        """Why the cell's stack cannot be used here: it was not built, or failed its self-test.

        Each of those has had its retries. Under Slurm, only the cell's node can tell.
        """
        if self._slurm:
            return None
        return self.prepare(cell.stack) or self._self_tests.failure_before(cell)

    def execute(self, cell: Cell, folder: Path, is_first: bool = True) -> None:
        """Leaves the cell's outcome, log and values in `folder`, or raises Stopped.

        Only a first execution may be forked or reused. Forks share their server's memory layout,
        and so the order of a set of objects: repeats could agree where new processes do not.
        """
        if self._stop.is_set():
            raise Stopped
        if self._slurm:
            if result := self._slurm.execute(cell, folder):
                self.images[cell.stack.name] = result.image or self.images.get(cell.stack.name, {})
                self.inventories.add(result.inventory)
        elif failure := self.stack_failure(cell):
            write_error(failure, folder)
        else:
            self._execute_here(cell, folder, is_first and not self._options.fresh)
            self._self_tests.judge_after(cell, folder)

    def close(self) -> None:
        if self._slurm:
            self._slurm.cancel()
        self.runtime.close()

    def _execute_here(self, cell: Cell, folder: Path, may_fork_or_reuse: bool) -> None:
        key = self._cache_key(cell) if may_fork_or_reuse and self._options.may_reuse else None
        if key and outcome_cache.restore(key, folder):
            return
        inputs = self._supervisor.execute(
            cell,
            folder,
            may_fork=may_fork_or_reuse,
            while_idle=self.while_idle if isinstance(cell.symptom, Hangs) else None,
            lists_inputs=bool(key),
        )
        # The key has changed if the case was edited while the cell ran.
        if key and inputs is not None and key == self._cache_key(cell):
            evidence = read_evidence(folder)
            if not cell.workload.error_in(cell, evidence):
                outcome_cache.keep(key, evidence.outcome, inputs, folder)

    def _cache_key(self, cell: Cell) -> str | None:
        inventory = self._options.inventory
        placement = {
            "runtime": self._options.runtime,
            "memory": self._options.memory_bytes,
            "image": self.images[cell.stack.name].get("image_id"),
            "own code": self.runtime.own_code(cell),
            "driver": inventory.driver,
            "cards": [card.uuid for card in inventory.cards],
            "libraries": os.environ.get("LD_LIBRARY_PATH") if inventory.cards else None,
            "variables": self._options.cell_settings.variables,
        }
        return outcome_cache.key_of(cell, placement)
