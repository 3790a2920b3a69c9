"""A run's folder. Threads and processes may share one: each change is made under a lock.

Rewriting run.json after every cell would take quadratic time. So a finished cell is appended to a
journal, which is folded into run.json as often as a small share of the run's time allows.
"""

import contextlib
import re
import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock
from pydantic import ValidationError

from replicheck.execute.cell_files import OUTCOME
from replicheck.gpus.inventory import Inventory
from replicheck.model.cell import Cell
from replicheck.model.decision import Decision
from replicheck.model.lock import write_lock
from replicheck.model.stack import Stack
from replicheck.record.junit import junit_xml
from replicheck.record.planned import UNFINISHED, lock_file
from replicheck.record.run_json import CellRecord, FileChanges, Run
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path, write_atomically
from replicheck.support.text import is_utf8
from replicheck.support.tomlfile import first_problem

_JOURNAL = "journal.jsonl"
_CELL_ID = re.compile(r"(\w[\w.-]*/){3}[1-9][0-9]?-(cpu|gpu)")
_FOLDING_SECONDS = 0.5  # and this share of the time since the run began:
_FOLDING_SHARE = 0.005


def new_run_folder(wanted: Path | None, flag: str, resume: bool = False) -> Path:
    """Claims a folder for a run. One that holds a run already is refused, never overwritten."""
    stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}"
    folder = (wanted or Path("reports/runs") / stamp).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not resume:
            check_unclaimed(folder, flag)
        (folder / "cells").mkdir(exist_ok=resume)
        if not wanted:  # it may lie in a working tree, which has to stay clean
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise BadInput(
            f"{flag}: cannot write to {display_path(folder)}: {error.strerror}"
        ) from None
    return folder


def check_storable(words: Iterable[str]) -> None:
    """Refuses arguments that are not UTF-8, since the record holds the command line."""
    for word in words:
        if not is_utf8(word):
            raise BadInput(f"{word}: is not valid UTF-8, so a record cannot hold it")


def check_unclaimed(folder: Path, flag: str) -> None:
    """Refuses a folder that already holds a run's files."""
    for name in ("run.json", "junit.xml", "cells"):
        if (folder / name).exists():
            raise BadInput(f"{flag}: {display_path(folder)} already has {name}; name a new folder")


def read_run(place: Path) -> tuple[Run, Path]:
    """Reads a run from its folder or its run.json. Returns the run and the folder."""
    file = place / "run.json" if place.is_dir() else place
    try:
        run = _with_journal(file)
    except OSError as error:
        raise BadInput(f"{display_path(file)}: cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise BadInput(
            f"{display_path(file)}: is not a run's record: {first_problem(error):.300}"
        ) from None
    for cell in (*run.cells, *run.references):
        if cell.stack not in run.stacks:
            raise BadInput(
                f"{display_path(file)}: is not a run's record: it lacks the stack {cell.stack}"
            )
        if not _CELL_ID.fullmatch(cell.id):
            raise BadInput(
                f"{display_path(file)}: is not a run's record: {cell.id!r:.80} is no cell's id"
            )
    return run, file.parent


def _with_journal(file: Path) -> Run:
    """Reads run.json, and applies the newer records in the journal."""
    lines: list[bytes] = []
    if file.name == "run.json":
        # Before run.json, which a live run may be folding it into.
        with contextlib.suppress(FileNotFoundError):
            lines = file.with_name(_JOURNAL).read_bytes().split(b"\n")
    run = Run.model_validate_json(file.read_bytes())
    later = {}
    for line in lines:
        # A kill or a full disk may cut a line short. Its cell then stays an error.
        with contextlib.suppress(ValidationError):
            record = CellRecord.model_validate_json(line)
            later[record.id] = record
    run.cells = [later.get(record.id, record) for record in run.cells]
    run.references = [later.get(record.id, record) for record in run.references]
    return run


class Store:
    """Reads and updates the record in one run's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "run.json"
        self._records: dict[str, CellRecord] = {}  # each is changed by one process only
        self._inventories: list[Inventory] = []
        self._stack_changes: dict[str, Mapping[str, Any]] = {}
        self._opened = time.monotonic()
        self._spent_folding = 0.0

    def cell_folder(self, cell: Cell) -> Path:
        return self.folder / "cells" / cell.id

    def begin(self, planned: Run) -> None:
        """Writes the plan, or adds what is new in it. Each worker of a run brings the same plan."""
        with self._lock():
            run = self.read() if self.has_begun else planned
            known = {record.id for record in (*run.cells, *run.references)}
            run.cells += (record for record in planned.cells if record.id not in known)
            run.references += (record for record in planned.references if record.id not in known)
            run.stacks = planned.stacks | run.stacks
            run.cases = (planned.cases or {}) | (run.cases or {})
            self._write(run)
            self._records = {record.id: record for record in (*run.cells, *run.references)}
            self.write_junit(run.own_decision)

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        """Locks the run for this command. Two commands would undo each other's cells."""
        lock = filelock.FileLock(self.folder / "cells" / ".owner")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise BadInput(f"--resume: {display_path(self.folder)} is still running") from None
        try:
            yield
        finally:
            lock.release()

    def reopen(self, lost: Collection[str]) -> None:
        """Marks a resumed run as unfinished, and the `lost` references as yet to run."""
        with self._editing() as run:
            run.finished = None
            for reference in run.references:
                if reference.id in lost:
                    reference.verdict, reference.reason = "error", UNFINISHED
                    (self.folder / "cells" / reference.id / OUTCOME).unlink(missing_ok=True)

    def update_host(self, inventory: Inventory) -> None:
        """Adds cards and a driver: those of a Slurm job, or of a resumed run."""
        if inventory in self._inventories:
            return
        self._inventories.append(inventory)
        with self._editing() as run:
            cards = {card.uuid: card for card in (*(run.host.gpus or ()), *inventory.cards)}
            drivers = {*(run.host.driver or "").split(", "), inventory.driver or ""} - {""}
            run.host.gpus, run.host.driver = list(cards.values()), ", ".join(sorted(drivers))

    def keep_lock(self, stack: Stack) -> None:
        """Copies a lock that no stack folder holds into the run, so that it outlives the cache."""
        if stack.lock and (place := lock_file(stack)):
            with self._lock():
                (self.folder / place).parent.mkdir(exist_ok=True)
                write_lock(self.folder / place, stack.lock)

    @property
    def has_begun(self) -> bool:
        return self._file.exists()

    def read(self) -> Run:
        return _with_journal(self._file)

    def update(self, cell: Cell, changes: dict[str, Any]) -> CellRecord:
        """Changes these fields of the cell's record, and returns the new record."""
        with self._lock():
            record = self._records[cell.id] = self._records[cell.id].model_copy(update=changes)
            with (self.folder / _JOURNAL).open("a", encoding="utf-8") as journal:
                journal.write("\n" + record.model_dump_json(exclude_none=True))
            now = time.monotonic()
            if self._spent_folding < _FOLDING_SECONDS + _FOLDING_SHARE * (now - self._opened):
                self._write(self.read())
                self._spent_folding += time.monotonic() - now
        return record

    def update_stack(self, name: str, changes: Mapping[str, Any]) -> None:
        """Adds these fields to a stack's record, unless they are the ones last added."""
        if self._stack_changes.get(name) == changes:
            return
        self._stack_changes[name] = changes
        with self._editing() as run:
            run.stacks[name] = run.stacks[name].model_copy(update=changes)

    def update_files(self, script: str, changes: FileChanges) -> None:
        with self._editing() as run:
            run.changed_files = {**(run.changed_files or {}), script: changes}

    def finish(self) -> Run:
        """Marks the run as finished, writes junit.xml, and returns the run."""
        with self._editing() as run:
            run.finished = datetime.now(UTC)
        self.write_junit(run.own_decision)
        return run

    def write_junit(self, decision: Decision) -> None:
        write_atomically(self.folder / "junit.xml", junit_xml(decision))

    def _lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder / "cells" / ".lock")

    @contextlib.contextmanager
    def _editing(self) -> Iterator[Run]:
        with self._lock():
            run = self.read()
            yield run
            self._write(run)

    def _write(self, run: Run) -> None:
        write_atomically(self._file, run.model_dump_json(indent=1, exclude_none=True) + "\n")
        (self.folder / _JOURNAL).unlink(missing_ok=True)
