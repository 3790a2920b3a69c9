"""Reads what one step did to a model, as sketches by name."""

from typing import Any, Dict, Optional

import numpy as np

from replicheck_probe._check.keras import variables
from replicheck_probe._check.keras.model_parts import OneModel
from replicheck_probe._check.keras.model_state import ModelState
from replicheck_probe._check.keras.variables import Named
from replicheck_probe._check.sketch import sketch, sketch_of_change
from replicheck_probe._check.tensorflow import nests
from replicheck_probe._check.trace import Kind, Reading


def read_updates(state: ModelState) -> Named:
    return {
        name: sketch_of_change(variables.read(weight), state.before_step(name))
        for name, weight in state.weights.items()
        if weight.trainable
    }


def read_state(state: ModelState) -> Reading:
    """Reads how far the other weights have moved since the start, on the first and last replica."""
    moved, means = {}, {}
    for name, weight in state.weights.items():
        if not weight.trainable:
            start, copies = state.at_start(name), variables.read_first_and_last(weight)
            if not all(np.array_equal(copy, start) for copy in copies):
                moved[name] = np.concatenate([sketch_of_change(copy, start) for copy in copies])
            if not np.array_equal(*copies):
                means[name] = np.tile(sketch_of_change(variables.read_mean(weight), start), 2)
    return {Kind.STATE: moved, Kind.REPLICA_MEAN: means}


def read_copies(variable: Any) -> Any:
    """Reads a variable on the first and the last replica."""
    return np.concatenate([sketch(copy) for copy in variables.read_first_and_last(variable)])


def read_logs(parts: OneModel, logs: Optional[Dict[str, Any]]) -> Reading:
    """Reads the logs that Keras would report if the epoch ended here, and the metrics' variables.

    Those are the metrics' results where they have the same names. What a step itself returns is
    then only an estimate for the progress bar.
    """
    logs = dict(logs or {})
    if hasattr(parts.model, "get_metrics_result"):  # from Keras 2.11
        results = parts.model.get_metrics_result()
        logs = results if set(results) == set(logs) else logs
    return {Kind.LOGS: read_values(logs), Kind.METRICS: sketches(parts.metric_variables())}


def read_outputs(outputs: Any) -> Reading:
    leaves = nests.leaves(outputs)
    names = ["outputs"] if len(leaves) == 1 else [f"outputs[{i}]" for i in range(len(leaves))]
    if isinstance(outputs, dict) and len(outputs) == len(leaves):
        names = [f"outputs[{key}]" for key in outputs]
    arrays = {name: nests.dense(leaf) for name, leaf in zip(names, leaves)}
    return {
        Kind.OUTPUTS: {name: sketch(array) for name, array in arrays.items()},
        Kind.SHAPE: {name: np.array(array.shape, np.int64) for name, array in arrays.items()},
    }


def read_values(named: Dict[str, Any]) -> Named:
    return {
        str(name): np.concatenate([sketch(nests.dense(leaf)) for leaf in nests.leaves(value)])
        for name, value in named.items()
        if nests.leaves(value)
    }


def sketches(named: Named) -> Named:
    return {name: sketch(variables.read(variable)) for name, variable in named.items()}
