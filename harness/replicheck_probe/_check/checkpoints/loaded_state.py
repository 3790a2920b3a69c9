"""Notes what a load has put in the variables of Keras or TensorFlow, and what it has left out."""

import zlib
from typing import Any, Callable, Dict, List

import numpy as np

from replicheck_probe._check.checkpoints.trial import LOAD, Trial
from replicheck_probe._check.drivers.keras_job import pairing, variables
from replicheck_probe._check.drivers.keras_job.variables import Named
from replicheck_probe._check.sketch import sketch

State = Dict[str, Named]  # `weights` and `slots`

_MARK = 77.125  # which no trained variable has in every place


def state_of(trial: Trial, part: str, model: Any, optimizers: Named) -> State:
    """Returns the variables by names that every run shares. `part` tells one model from another."""
    weights = pairing.paired_weights(model, trial.run.recording, f"{trial.id}.{part}")
    return {"weights": weights, "slots": _with_rates(optimizers, weights)}


def pin(trial: Trial, part: str, state: State) -> None:
    """Gives the variables the values that they had in the first run, where the script ended."""
    recording, named = trial.run.recording, _flat(state)
    stored = recording.once(
        f"{trial.id}.{part}.values",
        lambda: {name: recording.store(variables.read(v)) for name, v in named.items()},
    )
    for name, variable in named.items():
        if name in stored and stored[name]["shape"] == list(variable.shape):
            variables.assign(variable, recording.load(stored[name]))


def load_in_place(trial: Trial, state: State, load: Callable[[], Any]) -> None:
    """Marks every variable, and loads. One that still has the mark gets its value back.

    If the load fails, all do: they are then as the baseline saved them.
    """
    pin(trial, "saved", state)
    named = _flat(state)
    before = {name: np.array(variables.read(variable)) for name, variable in named.items()}
    marks = {}
    for name, variable in named.items():
        if before[name].dtype.kind in "fiu" and before[name].size:
            variables.assign(variable, np.full_like(before[name], _MARK))
            marks[name] = variables.read(variable).flat[0]
    with trial.stage(LOAD):
        load()
    if not trial.has_loaded:  # Keras prints the variable, whose marks would only confuse
        trial.notes["errors"][LOAD] = trial.notes["errors"][LOAD].partition(", value=[")[0]
    for name, variable in named.items():
        is_marked = name in marks and (variables.read(variable) == marks[name]).all()
        if is_marked and trial.has_loaded:
            trial.notes["unrestored"].append(name)
        if is_marked or not trial.has_loaded:
            variables.assign(variable, before[name])
    _keep(trial, state)


def note_new_model(trial: Trial, state: State) -> None:
    """Its optimizer's variable was restored if the saved model had one with those values."""
    saved = set(trial.entry["digests"])
    for name, variable in state["slots"].items():
        if _digest(variable) not in saved:
            trial.notes["unrestored"].append(f"slots/{name}")
    _keep(trial, state)


def digests_of(optimizers: Named) -> List[str]:
    return sorted(set(map(_digest, _with_rates(optimizers, {}).values())))


def _keep(trial: Trial, state: State) -> None:
    for kind, named in state.items():
        for name, variable in named.items():
            copies = variables.read_first_and_last(variable)
            trial.keep(kind, name, np.concatenate([sketch(copy) for copy in copies]))


def _with_rates(optimizers: Named, weights: Named) -> Named:
    found = pairing.paired_slots(optimizers, weights)
    for label, optimizer in optimizers.items():
        own = vars(variables.inner(optimizer))
        rate = own.get("_learning_rate", own.get("_hyper", {}).get("learning_rate"))
        if hasattr(rate, "assign"):
            found[f"{label}/learning_rate"] = rate
    return found


def _flat(state: State) -> Named:
    return {f"{kind}/{name}": v for kind, named in state.items() for name, v in named.items()}


def _digest(variable: Any) -> str:
    value = variables.read(variable).astype(np.float32)
    return f"{value.shape}{zlib.crc32(value.tobytes()):x}"
