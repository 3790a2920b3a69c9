"""Reads what a script's runs left of its checkpoints. The probe's _check/checkpoints/ writes it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, TypeAdapter

from replicheck.execute.cell_files import NOT_TEXT, read_evidence
from replicheck.judge.error_messages import describe_failure
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence, Outcome, Values
from replicheck.model.script_notes import Call, ScriptNotes
from replicheck.run.script_runs import EXTRAS
from replicheck.support import secrets

Stage = Literal["load", "predict", "step"]


class Saved(BaseModel, frozen=True):
    """A checkpoint of the baseline's."""

    id: str
    name: str
    format: str
    line: str  # that saves it
    devices: int  # of the run that saved it


class Saves(BaseModel, frozen=True):
    """What one run noted of the script's own saves."""

    errors: dict[str, str] = {}  # by line
    left_out: dict[str, str] = {}  # why, by the name of the file or the call


class Trial(BaseModel, frozen=True):
    """How far one run came with one checkpoint."""

    problem: str | None = None  # why it says nothing about the checkpoint
    errors: dict[Stage, str] = {}
    ended_in: Stage | None = None  # where the process crashed or hung
    way: tuple[str, ...] = ()  # what the load needed, such as `safe_mode=False`
    unrestored: tuple[str, ...] = ()
    forms: dict[str, str] = {}  # of the arrays of a tree: the type and the shape
    calls: tuple[Call, ...] = ()
    replayed: str | None = None


@dataclass(frozen=True)
class Loaded:
    """A trial, with its calls and values in the form that the judge takes."""

    trial: Trial
    evidence: Evidence
    failures: Mapping[Stage, str]  # in words

    @property
    def has_loaded(self) -> bool:
        return not self.trial.problem and "load" not in self.failures

    @property
    def state(self) -> Values:
        """What the load gave, as `weights/NAME` and `slots/NAME`."""
        return self.evidence.recorded


def saved_by(cell: Cell) -> list[Saved]:
    file = _shared(cell) / "checkpoints.json"
    return TypeAdapter(list[Saved]).validate_python(_read(file)) if file.exists() else []


def saves_of(cell: Cell) -> Saves | None:
    """None if the run crashed, hung or could not be checked before the script's end."""
    file = _results(cell) / "saves.json"
    return Saves.model_validate(_read(file)) if file.exists() else None


def loaded_by(cell: Cell, saved: Saved, folder: Path, outcome: Outcome) -> Loaded:
    """`folder` is the cell's in the record, and `outcome` that of its script."""
    file, values = _results(cell) / f"{saved.id}.json", {}
    trial = Trial(problem="the run did not get as far as loading it")
    if file.exists():
        trial = Trial.model_validate(_read(file))
    if file.with_suffix(".npz").exists():
        with np.load(file.with_suffix(".npz")) as archive:
            values = {name: archive[f"{name}.npy"] for name in archive.files}
    failures = {stage: f"raised {error}" for stage, error in trial.errors.items()}
    if trial.ended_in:
        end = read_evidence(folder / EXTRAS).outcome
        is_its_fault = end.kind == "crashed" or (end.kind == "hung" and not end.busy)
        if trial.ended_in == "load" and is_its_fault:
            failures["load"] = describe_failure(end)
        else:
            trial = Trial(problem=f"the run ended in its {trial.ended_in}: {describe_failure(end)}")
    notes = ScriptNotes(calls=trial.calls, replayed=trial.replayed)
    own = Outcome(kind="returned", draws=outcome.draws, script=notes)
    return Loaded(trial, Evidence(own, values), failures)


def _read(file: Path) -> object:
    return secrets.hide_in_data(json.loads(file.read_bytes()), NOT_TEXT)


def _shared(cell: Cell) -> Path:
    assert cell.workload.shared_folder
    return cell.workload.shared_folder


def _results(cell: Cell) -> Path:
    return _shared(cell) / "checkpoints" / cell.stack.name / str(cell.devices)
