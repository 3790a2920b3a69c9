"""Reads what a script's runs left of its checkpoints. See the probe's checkpoints/records.py."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from replicheck.execute.cell_files import read_evidence
from replicheck.execute.trace_files import read_arrays, read_observations, read_without_secrets
from replicheck.judge.error_messages import describe_failure
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence, Outcome, Values
from replicheck.model.trace import CheckedCall, Record, Trace

# Beside a cell's files: those of an execution that crashed or hung after the script's own end.
EXTRAS = "extras"

Stage = Literal["load", "predict", "step"]


class SavedCheckpoint(Record, frozen=True):
    """A checkpoint of the first run, which in a gate is on the baseline."""

    id: str
    name: str
    format: str
    line: str  # that saves it
    devices: int  # of the run that saved it
    # Only the probe's later runs need the rest.
    was_reached: bool = True
    makes_a_model: bool = False
    details: dict[str, object] = {}
    reader: str = ""


class SaveProblems(Record, frozen=True):
    """What went wrong with the script's own saves in one run."""

    errors: dict[str, str] = {}  # by line
    left_out: dict[str, str] = {}  # why, by the name of the file or the call


class LoadRecord(Record, frozen=True):
    """How far one run came with one checkpoint."""

    problem: str | None = None  # why it says nothing about the checkpoint
    errors: dict[Stage, str] = {}
    ended_in: Stage | None = None  # where the process crashed or hung
    options: tuple[str, ...] = ()  # that the load needed, such as `safe_mode=False`
    unrestored: tuple[str, ...] = ()
    forms: dict[str, str] = {}  # of the arrays of a tree: the type and the shape
    calls: tuple[CheckedCall, ...] = ()


@dataclass(frozen=True)
class Loaded:
    """A load, with its calls and values in the form that the judge takes."""

    record: LoadRecord
    evidence: Evidence
    failures: Mapping[Stage, str]  # in words

    @property
    def has_loaded(self) -> bool:
        return not self.record.problem and "load" not in self.failures

    @property
    def state(self) -> Values:
        """What the load gave, as `weights/NAME` and `slots/NAME`."""
        return self.evidence.values


def saved_by(cell: Cell) -> list[SavedCheckpoint]:
    file = _shared(cell) / "checkpoints.json"
    return (
        TypeAdapter(list[SavedCheckpoint]).validate_python(read_without_secrets(file))
        if file.exists()
        else []
    )


def saves_of(cell: Cell) -> SaveProblems | None:
    """Reads a run's problems with saves. A run that never came to the script's end has None."""
    file = _results(cell) / "saves.json"
    return SaveProblems.model_validate(read_without_secrets(file)) if file.exists() else None


def loaded_by(cell: Cell, saved: SavedCheckpoint, folder: Path, outcome: Outcome) -> Loaded:
    """Reads how a cell loaded a checkpoint, given the cell's folder and its script's outcome."""
    file = _results(cell) / f"{saved.id}.json"
    record = LoadRecord(problem="the run did not get as far as loading it")
    if file.exists():
        record = LoadRecord.model_validate(read_without_secrets(file))
    failures = {stage: f"raised {error}" for stage, error in record.errors.items()}
    if record.ended_in:
        end = read_evidence(folder / EXTRAS).outcome
        is_its_fault = end.kind == "crashed" or (end.kind == "hung" and not end.busy)
        if record.ended_in == "load" and is_its_fault:
            failures["load"] = describe_failure(end)
        else:
            record = LoadRecord(
                problem=f"the run ended in its {record.ended_in}: {describe_failure(end)}"
            )
    state, observations = map(file.with_suffix, (".state.npz", ".observations.npz"))
    evidence = Evidence(
        Outcome(kind="returned", draws=outcome.draws),
        read_arrays(state) if state.exists() else {},
        trace=Trace(calls=record.calls),
        observations=read_observations(observations) if observations.exists() else {},
    )
    return Loaded(record, evidence, failures)


def _shared(cell: Cell) -> Path:
    assert cell.workload.shared_folder
    return cell.workload.shared_folder


def _results(cell: Cell) -> Path:
    return _shared(cell) / "checkpoints" / cell.stack.name / str(cell.devices)
