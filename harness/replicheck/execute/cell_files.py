"""The files in which a cell's outcome, values and log are stored."""

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from replicheck.model.outcome import Evidence, Outcome, Values
from replicheck.support import secrets
from replicheck.support.paths import display_path, write_atomically

OUTCOME = "outcome.json"
VALUES = "values.npz"
LOG = "log.txt"
# The fields by which an outcome is judged. No script can put a value in one, though a variable
# that is passed on, such as KERAS_BACKEND, may have the same.
NOT_TEXT = frozenset(
    {"kind", "type", "module", "bases", "versions", "framework", "keras", "raised_in", "traits"}
    | {"id", "method", "at", "phases", "replayed", "milestones", "file", "ended_in", "draws"}
)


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
    values: Values = {}
    if outcome.has_values:
        with (folder / VALUES).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            # By member name: for the key "a.npy", NumPy would return the value named "a".
            values = {name: archive[f"{name}.npy"] for name in archive.files}
    return Evidence(outcome, values, (folder / LOG).read_text(encoding="utf-8", errors="replace"))


def write_outcome(outcome: Outcome, folder: Path) -> None:
    fields = secrets.hide_in_data(outcome.model_dump(mode="json", exclude_none=True), NOT_TEXT)
    write_atomically(folder / OUTCOME, json.dumps(fields, indent=1))


def write_error(reason: str, folder: Path) -> None:
    """Stores that the cell could not be executed, and why."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LOG).write_text(f"{secrets.hide(reason)}\n", encoding="utf-8")
    write_outcome(Outcome(kind="error", message=reason), folder)
