"""Notes what a load has put in the variables of Keras or TensorFlow, and what it has left out."""

from typing import Any, Callable, Dict, List

import numpy as np

from replicheck_probe._check.checkpoints.attempt import LOAD, LoadAttempt
from replicheck_probe._check.keras import pairing, readers, variables
from replicheck_probe._check.keras.model_parts import ModelParts
from replicheck_probe._check.keras.variables import Named
from replicheck_probe._check.script.shared_store import digest
from replicheck_probe._frameworks.private.keras import learning_rate_holder

State = Dict[str, Named]  # `weights` and `slots`

_MARK = 77.125  # which no trained variable has in every place


def state_of(attempt: LoadAttempt, part: str, parts: ModelParts) -> State:
    """Returns the variables by names that every run shares. `part` tells one model from another."""
    weights = pairing.paired_weights(parts, attempt.script.shared, f"{attempt.id}.{part}")
    return {"weights": weights, "slots": _with_rates(parts.optimizers, weights)}


def pin(attempt: LoadAttempt, part: str, state: State) -> None:
    """Gives the variables the values that they had in the first run, where the script ended."""
    shared, named = attempt.script.shared, _flat(state)
    stored = shared.once(
        f"{attempt.id}.{part}.values",
        lambda: {name: shared.store(variables.read(v)) for name, v in named.items()},
    )
    for name, variable in named.items():
        if name in stored and stored[name]["shape"] == list(variable.shape):
            variables.assign(variable, shared.load(stored[name]))


def load_in_place(attempt: LoadAttempt, state: State, load: Callable[[], Any]) -> None:
    """Marks every variable, and loads. One that still has the mark gets its value back.

    If the load fails, all do: they are then as the baseline saved them.
    """
    pin(attempt, "saved", state)
    named = _flat(state)
    before = {name: np.array(variables.read(variable)) for name, variable in named.items()}
    marks = {}
    for name, variable in named.items():
        if before[name].dtype.kind in "fiu" and before[name].size:
            variables.assign(variable, np.full_like(before[name], _MARK))
            marks[name] = variables.read(variable).flat[0]
    with attempt.stage(LOAD):
        load()
    if not attempt.has_loaded:  # Keras prints the variable, whose marks would only confuse
        attempt.record.errors[LOAD] = attempt.record.errors[LOAD].partition(", value=[")[0]
    for name, variable in named.items():
        is_marked = name in marks and (variables.read(variable) == marks[name]).all()
        if is_marked and attempt.has_loaded:
            attempt.record.unrestored.append(name)
        if is_marked or not attempt.has_loaded:
            variables.assign(variable, before[name])
    _keep(attempt, state)


def note_new_model(attempt: LoadAttempt, state: State) -> None:
    """Keeps a new model's state. A slot counts as restored if the saved model had its values."""
    saved = set(attempt.saved.details["digests"])
    for name, variable in state["slots"].items():
        if _digest(variable) not in saved:
            attempt.record.unrestored.append(f"slots/{name}")
    _keep(attempt, state)


def digests_of(optimizers: Named) -> List[str]:
    return sorted(set(map(_digest, _with_rates(optimizers, {}).values())))


def _keep(attempt: LoadAttempt, state: State) -> None:
    for kind, named in state.items():
        for name, variable in named.items():
            attempt.keep(kind, name, readers.read_copies(variable))


def _with_rates(optimizers: Named, weights: Named) -> Named:
    found = pairing.paired_slots(optimizers, weights)
    for label, optimizer in optimizers.items():
        rate = learning_rate_holder(variables.inner(optimizer))
        if hasattr(rate, "assign"):
            found[f"{label}/learning_rate"] = rate
    return found


def _flat(state: State) -> Named:
    return {f"{kind}/{name}": v for kind, named in state.items() for name, v in named.items()}


def _digest(variable: Any) -> str:
    value = variables.read(variable).astype(np.float32)
    return f"{value.shape}{digest(value.tobytes())}"
