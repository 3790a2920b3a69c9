"""One stored run, to which a command adds cells, all at once or as it learns what it needs."""

import contextlib
import dataclasses
import itertools
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from replicheck import paths, pool
from replicheck.catalog.case import Case
from replicheck.catalog.script import Script
from replicheck.check.files import Snapshot
from replicheck.check.matches import matching_cases
from replicheck.cli import progress
from replicheck.grouping import grouped
from replicheck.judge.verdict import AS_EXPECTED
from replicheck.plan import Cell, references
from replicheck.record.model import CellRecord
from replicheck.record.store import Store, new_run_folder
from replicheck.runner import Policy, Runner
from replicheck.stopping import Stopped, stop_on_signals
from replicheck.venue import Venue

_JOBS_IN_SLURM = 64


@dataclasses.dataclass(frozen=True)
class Settings:
    venue: Venue
    jobs: int | None = None
    out: Path | None = None
    policy: Policy = dataclasses.field(default_factory=Policy)
    resume: bool = False
    origin: Mapping[str, object] = dataclasses.field(default_factory=dict)  # fields of the record
    known_cases: Sequence[Case] = ()  # to which a finding in a script may point


class Session:
    def __init__(self, settings: Settings, runner: Runner, stop: threading.Event) -> None:
        self._settings = settings
        self._runner = runner
        self._snapshots: dict[str, Snapshot] = {}
        self.store = runner.store
        self.stop = stop

    def run(self, cells: Sequence[Cell]) -> None:
        runner = self._runner
        stacks = runner.begin(cells, ["replicheck", *sys.argv[1:]], **self._settings.origin)
        with contextlib.suppress(Stopped):
            progress.build_stacks(stacks, runner.runtime, runner.prepare, self.stop)
        due = [cell for cell in cells if not cell.skip_reason]
        of_cases = [cell for cell in due if not isinstance(cell.case, Script)]
        of_scripts = [cell for cell in due if isinstance(cell.case, Script)]
        bar = not self._settings.policy.attendance.streams
        with progress.steps("cells ", sum(not cell.is_reference for cell in due), bar) as done:
            for record in itertools.chain(self._cases(of_cases), self._scripts(of_scripts)):
                done(f"{record.verdict:10} {record.id}", record.verdict not in AS_EXPECTED)

    def _cases(self, cells: Sequence[Cell]) -> Iterator[CellRecord]:
        def work(cell: Cell) -> CellRecord | None:
            if cell.is_reference:
                self._runner.run_reference(cell)
                return None
            return self._runner.run(cell)

        venue = self._settings.venue
        everything = [*references(venue.runnable(cells)), *cells]
        jobs = self._settings.jobs or (
            _JOBS_IN_SLURM if venue.executor == "slurm" else pool.default_jobs()
        )
        return (r for _, r in pool.each_result(work, everything, jobs, self.stop) if r)

    def _scripts(self, cells: Sequence[Cell]) -> Iterator[CellRecord]:
        """One process at a time, since they all work in the user's folder."""
        for group in grouped(cells, lambda cell: cell.reference.id).values():
            script = group[0].case
            assert isinstance(script, Script)
            if script.name not in self._snapshots:
                ours = (self.store.folder, script.replay.parent, paths.cache())
                self._snapshots[script.name] = Snapshot(script.places, ours)
            try:
                with contextlib.suppress(Stopped):
                    for cell, record in self._runner.run_script(group):
                        if record.verdict == "broken":
                            found = matching_cases(cell, record, self._settings.known_cases)
                            self.store.update(cell, {"matches": found or None})
                        yield record
            finally:
                self._list_changed_files(script.name)

    def _list_changed_files(self, script: str) -> None:
        run = self.store.read()
        notes = (
            cell.outcome.script for cell in (*run.cells, *run.references) if cell.case == script
        )
        written = {path for note in notes if note for path in note.written}
        self.store.update_files(script, self._snapshots[script].changes(written))


@contextlib.contextmanager
def session(settings: Settings) -> Iterator[Session]:
    store = Store(new_run_folder(settings.out, "--out", settings.resume))
    with (
        store.owned(),
        stop_on_signals() as stop,
        contextlib.closing(Runner(store, settings.venue, stop, settings.policy)) as runner,
    ):
        if store.has_begun:
            store.reopen()
            if settings.venue.inventory.cards:  # perhaps not the ones that it began on
                store.update_host(settings.venue.inventory)
        yield Session(settings, runner, stop)
        store.finish()


@contextlib.contextmanager
def replays() -> Iterator[Path]:
    """For a script's weights and batches: not the record, which gets passed around."""
    with tempfile.TemporaryDirectory(prefix="replicheck-replay-") as folder:
        yield Path(folder).resolve()
