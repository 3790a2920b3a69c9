"""Learns which imports the runs of a script can share. The probe's module of this name says how."""

import contextlib
import json
from collections import Counter
from pathlib import Path

from replicheck.model.cell import Cell

FILE, _WANTED = "shared-imports.json", "wanted-imports.json"
# A script needs one restart for each framework. After more, its imports differ from run to run.
_MOST_RESTARTS = 4


class StartAgain(Exception):
    """The run was only a trial, whose changes the sandbox has discarded. It has no outcome."""


class SharedImports:
    def __init__(self) -> None:
        self._imports: dict[tuple[str, str], str] = {}
        self._restarts = Counter[tuple[str, str]]()

    def offer(self, cell: Cell, scratch: Path) -> str | None:
        """Lets the run ask for imports. Returns those that it has asked for so far, as JSON."""
        if self._restarts[_key(cell)] > _MOST_RESTARTS:
            return None
        (scratch / FILE).touch()
        return self._imports.get(_key(cell))

    def give_up(self, cell: Cell, scratch: Path) -> None:
        """From now on, each run of this script gets a new interpreter."""
        self._restarts[_key(cell)] = _MOST_RESTARTS + 1
        (scratch / FILE).unlink()

    def after_run(self, cell: Cell, scratch: Path, is_forked: bool, status: int | None) -> None:
        """Raises StartAgain if the run asked for imports, or may have failed by their order."""
        if (scratch / _WANTED).exists():
            self._imports[_key(cell)] = (scratch / _WANTED).read_text(encoding="utf-8")
            self._restarts[_key(cell)] += 1
            raise StartAgain
        is_shared = is_forked and (scratch / FILE).exists()
        if is_shared and not (scratch / "training").exists() and _has_failed(scratch, status):
            self.give_up(cell, scratch)
            raise StartAgain


def _key(cell: Cell) -> tuple[str, str]:
    return cell.workload.name, cell.stack.name


def _has_failed(scratch: Path, status: int | None) -> bool:
    with contextlib.suppress(FileNotFoundError):
        report = json.loads((scratch / "report.json").read_bytes())
        return bool(report["kind"] != "returned" and report["type"] != "ModuleNotFoundError")
    return bool(status)
