"""`run`: build the stacks, run the cells, print the grid."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from replicheck import pool
from replicheck.cli import grid, progress
from replicheck.judge.verdict import AS_EXPECTED
from replicheck.plan import Cell, references
from replicheck.record.model import CellRecord
from replicheck.record.store import Store, new_run_folder
from replicheck.runner import Runner
from replicheck.stopping import Stopped, stop_on_signals
from replicheck.venue import Venue


def run_cells(
    cells: Sequence[Cell], venue: Venue, *, repeat: int, jobs: int | None, out: Path | None
) -> int:
    store = Store(new_run_folder(out, "--out"))
    due = [cell for cell in cells if not cell.skip_reason]
    with (
        stop_on_signals() as stop,
        contextlib.closing(Runner(store, venue, stop, repeat)) as runner,
    ):
        stacks = runner.begin(cells, ["replicheck", *sys.argv[1:]])

        def work(cell: Cell) -> CellRecord | None:
            if cell.is_reference:
                runner.run_reference(cell)
                return None
            return runner.run(cell)

        with contextlib.suppress(Stopped):
            progress.build_stacks(stacks, runner.runtime, runner.prepare, stop)
        with progress.steps("cells ", len(due)) as done:
            everything = [*references(venue.runnable(due)), *due]
            for _, record in pool.each_result(work, everything, jobs or pool.default_jobs(), stop):
                if record:
                    done(f"{record.verdict:10} {record.id}", record.verdict not in AS_EXPECTED)
        run = store.finish()
    grid.print_run(run, store.folder)
    return run.exit_code
