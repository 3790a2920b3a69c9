"""One stored run, to which a command adds cells, all at once or as it learns what it needs."""

import contextlib
import dataclasses
import itertools
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from replicheck.execute import self_test
from replicheck.execute.cell_files import read_evidence
from replicheck.execute.options import RunOptions
from replicheck.judge.observed_symptom import ObservedCell
from replicheck.model.cell import Cell, references, stacks_of
from replicheck.model.stack import Stack
from replicheck.model.verdict import AS_EXPECTED
from replicheck.record import summary
from replicheck.record.run_json import CellRecord, Command, Request, Shard
from replicheck.record.store import Store, check_storable, new_run_folder
from replicheck.run.runner import Runner
from replicheck.run.schedule import Schedule
from replicheck.support import temporary
from replicheck.support.cancellation import Stopped, stop_on_signals
from replicheck.support.errors import MachineError
from replicheck.support.grouping import grouped
from replicheck.support.held_progress import HeldProgress
from replicheck.support.progress import Progress

R = TypeVar("R")
RunScript = Callable[[Sequence[Cell]], Iterator[CellRecord]]  # takes its cells on one stack


class Session:
    """Adds cells to one stored run, and runs them. `open_session` makes one."""

    def __init__(
        self,
        runner: Runner,
        progress: Progress,
        stop: threading.Event,
        record_fields: Mapping[str, object],
    ) -> None:
        self.store = runner.store
        self.stop = stop
        self.runner = runner
        self.options = runner.options
        self.progress = progress
        self._record_fields = record_fields
        self._downloads: Collection[str] = ()  # the stacks that the latest cells have to build
        self._foreground: Future[None] | None = None  # for which it leaves a core

    def run(self, cells: Sequence[Cell], run_script: RunScript | None = None) -> None:
        """Adds the cells to the record, and runs them to their end or until a stop.

        The cells of a user's script depend on each other, so `run_script` must be given for those.
        """
        self._tell_downloads(self._begin(cells))
        for stack in stacks_of(cells):
            if stack.lock and stack.lock.held_back:
                for line in stack.lock.held_back:
                    self.progress.note(f"{stack.alias or stack.name}: {line}")
        due = [cell for cell in cells if not cell.skip_reason]
        independent = [cell for cell in due if not cell.workload.access]
        of_scripts = [cell for cell in due if cell.workload.access]
        total = sum(not cell.is_reference for cell in due)
        with self.progress.steps("cells ", total, bar=not self.options.show_output) as done:
            records = itertools.chain(
                self._in_parallel(independent), self._script_by_script(of_scripts, run_script)
            )
            for record in records:
                done(f"{record.verdict:10} {record.id}", record.verdict not in AS_EXPECTED)

    def add(self, cells: Sequence[Cell]) -> None:
        """Adds cells to the record that are to run later. They count as errors until then."""
        self._begin(cells)

    def announce(self, planned: Sequence[Cell]) -> None:
        """Begins the record with the stacks of cells that may not all have to run."""
        self._begin(planned, cells=[], references=[])

    def build_for(self, planned: Sequence[Cell]) -> None:
        """Builds the stacks of cells that are yet to run."""
        self._tell_downloads(self._begin(planned, cells=[], references=[]))
        with contextlib.suppress(Stopped):
            for stack in stacks_of(self.options.runnable(planned)):
                self._build(stack)

    @contextlib.contextmanager
    def meanwhile(self, work: Callable[["Session"], R]) -> Iterator[Future[R]]:
        """Does `work` on the cores that the block, which counts as one cell, leaves free.

        Its progress is shown after the block, and it is then waited for. The stacks must be built.
        With one worker it only starts then, as it does on GPUs, which the block may all need.
        """
        progress, ended = HeldProgress(self.progress), Future[None]()
        other = Session(self.runner, progress, self.stop, self._record_fields)
        other._foreground = ended

        def begin() -> R:
            if self.options.workers == 1 or self.options.device_kind == "gpu":
                ended.result()
            return work(other)

        with ThreadPoolExecutor(1) as background:
            try:
                yield background.submit(begin)
            except BaseException:
                self.stop.set()
                raise
            finally:
                ended.set_result(None)
                progress.release()

    def _tell_downloads(self, sizes: Mapping[str, int]) -> None:
        tried = self.runner.executor.build_failures
        self._downloads = due = {name: size for name, size in sizes.items() if name not in tried}
        for line in summary.downloads(due):
            self.progress.note(line)

    def _begin(self, planned: Sequence[Cell], /, **fields: object) -> dict[str, int]:
        command = ["replicheck", *sys.argv[1:]]
        return self.runner.begin(planned, command, **self._record_fields, **fields)

    def is_built(self, stack: Stack) -> bool:
        """Builds a stack on which no cell may run, and says whether that worked."""
        with contextlib.suppress(Stopped):
            self.progress.doing(f"building {stack.name}")
            return self.runner.prepare(stack) is None
        return False

    def _in_parallel(self, cells: Sequence[Cell]) -> Iterator[CellRecord]:
        def work(cell: Cell) -> CellRecord | None:
            if cell.is_reference:
                self.runner.run_reference(cell)
                return None
            return self.runner.run(cell)

        runnable = self.options.runnable(cells)
        everything = [*references(runnable), *cells]
        schedule = Schedule[CellRecord | None](everything, self.options.workers, self.stop)
        if self._foreground and not self._foreground.done():
            schedule.leave_a_core_until(self._foreground)
        if self.options.executor == "local":
            self.runner.executor.while_idle = schedule.while_idle
            with contextlib.suppress(Stopped):
                for stack in stacks_of(runnable):
                    if stack.name not in self._downloads:
                        self._build(stack)
        results = schedule.results(work, self._build, self._downloads)
        return (record for record in results if record)

    def _script_by_script(
        self, cells: Sequence[Cell], run_script: RunScript | None
    ) -> Iterator[CellRecord]:
        for group in grouped(cells, lambda cell: cell.reference.id).values():
            assert run_script
            if due := self.options.runnable(group):
                with contextlib.suppress(Stopped):
                    self._build(due[0].stack)
                    yield from run_script(due)

    def _build(self, stack: Stack) -> None:
        was_tried = stack.name in self.runner.executor.build_failures
        failure = self.runner.prepare(stack)
        if stack.name in self._downloads and not was_tried:
            self.progress.note(summary.build_result(stack.name, failure))


@contextlib.contextmanager
def open_session(
    options: RunOptions,
    progress: Progress,
    *,
    kind: Command | None = None,
    request: Request | None = None,
    shard: Shard | None = None,
    lost_references: Collection[str] = (),
    stop: threading.Event | None = None,
) -> Iterator[Session]:
    """Claims the run's folder, and finishes its record when the block ends.

    `kind`, `request` and `shard` go into a new record. A resumed one repeats `lost_references`.
    """
    check_storable(sys.argv[1:])
    temporary.remove_abandoned()
    store = Store(new_run_folder(options.out, "--out", options.resume))
    with (
        store.owned(),
        stop_on_signals(stop) as stop,
        contextlib.closing(Runner(store, options, stop)) as runner,
    ):
        if store.has_begun:
            store.reopen(lost_references)
            # The host may have been mended, or changed, since.
            shutil.rmtree(store.folder / self_test.FOLDER, ignore_errors=True)
            if options.inventory.cards:  # perhaps not the ones that it began on
                store.update_host(options.inventory)
        yield Session(runner, progress, stop, {"kind": kind, "request": request, "shard": shard})
        store.finish()


def observe(cells: Sequence[Cell], options: RunOptions, progress: Progress) -> list[ObservedCell]:
    """Runs each cell once, in a run that is not kept, and returns what it did."""
    with tempfile.TemporaryDirectory(prefix="replicheck-observed-") as folder:
        once = dataclasses.replace(options, out=Path(folder), repeat=1)
        with open_session(once, progress) as session:
            session.run(cells)
        if session.stop.is_set():
            raise MachineError("stopped before every cell had run; nothing was written")
        place = session.store.cell_folder
        return [
            ObservedCell(cell, read_evidence(place(cell)), read_evidence(place(cell.reference)))
            for cell in options.runnable(cells)
        ]
