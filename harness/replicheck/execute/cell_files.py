"""The files in which a cell's outcome, values and log are stored."""

import json
import zipfile
import zlib
from pathlib import Path

from replicheck.execute.trace_files import (
    NOT_TEXT,
    OBSERVATIONS,
    TRACE,
    read_arrays,
    read_observations,
    read_trace,
)
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.trace import Trace
from replicheck.support import secrets
from replicheck.support.paths import display_path, write_atomically

OUTCOME = "outcome.json"
VALUES = "values.npz"
LOG = "log.txt"


class Damaged(Exception):
    """A cell's stored files cannot be read."""


def read_evidence(folder: Path) -> Evidence:
    """Reads a cell's folder. Damaged files are no evidence, and so read as an `error`."""
    try:
        return read_whole_evidence(folder)
    except Damaged as error:
        return Evidence(Outcome(kind="error", message=str(error)))


def read_whole_evidence(folder: Path) -> Evidence:
    """Reads a cell's folder, or raises Damaged."""
    try:
        return _read(folder)
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).partition("\n")[0]
        raise Damaged(f"the files in {display_path(folder)} are damaged ({cause})") from None


def _read(folder: Path) -> Evidence:
    outcome = Outcome.model_validate_json((folder / OUTCOME).read_bytes())
    return Evidence(
        outcome,
        read_arrays(folder / VALUES) if outcome.has_values else {},
        (folder / LOG).read_text(encoding="utf-8", errors="replace"),
        read_trace(folder / TRACE) if outcome.script else Trace(),
        read_observations(folder / OBSERVATIONS) if outcome.script else {},
    )


def write_outcome(outcome: Outcome, folder: Path) -> None:
    fields = secrets.hide_in_data(outcome.model_dump(mode="json", exclude_none=True), NOT_TEXT)
    write_atomically(folder / OUTCOME, json.dumps(fields, indent=1))


def write_error(reason: str, folder: Path) -> None:
    """Stores that the cell could not be executed, and why."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LOG).write_text(f"{secrets.hide(reason)}\n", encoding="utf-8")
    write_outcome(Outcome(kind="error", message=reason), folder)
