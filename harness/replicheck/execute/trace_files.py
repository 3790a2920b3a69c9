"""Reads and stores the trace of a user's script. Its files are private, unlike outcome.json."""

import json
import shutil
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from replicheck.model.outcome import Observations, Outcome, ScriptSummary, Values
from replicheck.model.trace import Observation, Trace
from replicheck.support import secrets
from replicheck.support.paths import write_atomically
from replicheck.support.tomlfile import first_problem

TRACE, OBSERVATIONS = "trace.json", "observations.npz"
# The fields by which a run is judged. No script can put a secret in one, though a variable that is
# passed on, such as KERAS_BACKEND, may have the same value.
NOT_TEXT = frozenset(
    {"kind", "type", "module", "bases", "versions", "milestones", "draws"}
    | {"framework", "keras", "raised_in", "traits", "id", "method", "at", "phases", "file"}
    | {"random_layout", "reductions", "slots", "counts", "ended_in", "rows", "ending"}
)


def keep(scratch: Path, folder: Path, outcome: Outcome) -> Outcome:
    """Moves a trace into the cell's folder, and returns the outcome with its summary."""
    for name in (TRACE, OBSERVATIONS):
        (folder / name).unlink(missing_ok=True)  # those of an earlier execution
    if not (scratch / TRACE).exists():
        return outcome
    fields = read_without_secrets(scratch / TRACE)
    try:
        trace = Trace.model_validate(fields)
    except ValidationError as error:
        problem = f"replicheck cannot read its own trace ({first_problem(error)}); please report it"
        return Outcome(kind="error", message=problem)
    write_atomically(folder / TRACE, json.dumps(fields))
    shutil.move(scratch / OBSERVATIONS, folder / OBSERVATIONS)
    summary = ScriptSummary(**trace.model_dump(include=set(ScriptSummary.model_fields)))
    return outcome.model_copy(update={"script": summary})


def read_without_secrets(file: Path) -> object:
    return secrets.hide_in_data(json.loads(file.read_bytes()), NOT_TEXT)


def read_trace(file: Path) -> Trace:
    return Trace.model_validate(json.loads(file.read_bytes()))


def read_observations(file: Path) -> Observations:
    arrays = read_arrays(file)
    index = TypeAdapter(list[Observation]).validate_json(arrays["index"].tobytes())
    return {observation: arrays[str(number)] for number, observation in enumerate(index)}


def read_arrays(file: Path) -> Values:
    with file.open("rb") as opened, np.lib.npyio.NpzFile(opened) as archive:
        # By member name: for the key "a.npy", NumPy would return the value named "a".
        return {name: archive[f"{name}.npy"] for name in archive.files}
