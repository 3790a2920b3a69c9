"""Reads what one step did to a model, as sketches by kind and by name."""

from typing import Any, Dict, Optional

import numpy as np

from replicheck_probe._check.drivers.keras_job import nests, variables
from replicheck_probe._check.drivers.keras_job.model_state import ModelState
from replicheck_probe._check.drivers.keras_job.variables import Named
from replicheck_probe._check.sketch import sketch, sketch_of_change

Reading = Dict[str, Named]  # by kind


def read_training(model: Any, optimizers: Named, state: ModelState) -> Reading:
    updates = {
        name: sketch_of_change(variables.read(weight), state.load(state.before_step[name]))
        for name, weight in state.weights.items()
        if weight.trainable
    }
    return {"update": updates, "slots": _sketches(variables.slots_of(optimizers))}


def read_state(state: ModelState) -> Reading:
    """Reads how far the other weights have moved since the start, on the first and last replica."""
    moved = {}
    for name, weight in state.weights.items():
        if not weight.trainable:
            start, copies = state.at_start(name), variables.read_first_and_last(weight)
            if not all(np.array_equal(copy, start) for copy in copies):
                moved[name] = np.concatenate([sketch_of_change(copy, start) for copy in copies])
    return {"state": moved}


def read_loaded(weights: Named, optimizers: Named) -> Reading:
    copies = {
        name: np.concatenate([sketch(copy) for copy in variables.read_first_and_last(weight)])
        for name, weight in weights.items()
    }
    return {"weights": copies, "slots": _sketches(variables.slots_of(optimizers))}


def read_logs(model: Any, logs: Optional[Dict[str, Any]]) -> Reading:
    """Reads the logs that Keras would report if the epoch ended here, and the metrics' variables.

    Those are the metrics' results where they have the same names. What a step itself returns is
    then only an estimate for the progress bar.
    """
    logs = dict(logs or {})
    if hasattr(model, "get_metrics_result"):
        results = model.get_metrics_result()
        logs = results if set(results) == set(logs) else logs
    return {"logs": read_values(logs), "metrics": _sketches(variables.metric_variables_of(model))}


def read_outputs(outputs: Any) -> Reading:
    leaves = nests.leaves(outputs)
    names = ["outputs"] if len(leaves) == 1 else [f"outputs[{i}]" for i in range(len(leaves))]
    if isinstance(outputs, dict) and len(outputs) == len(leaves):
        names = [f"outputs[{key}]" for key in outputs]
    arrays = {name: nests.dense(leaf) for name, leaf in zip(names, leaves)}
    return {
        "outputs": {name: sketch(array) for name, array in arrays.items()},
        "shape": {name: np.array(array.shape, np.int64) for name, array in arrays.items()},
    }


def read_values(named: Dict[str, Any]) -> Named:
    return {
        str(name): np.concatenate([sketch(nests.dense(leaf)) for leaf in nests.leaves(value)])
        for name, value in named.items()
        if nests.leaves(value)
    }


def _sketches(named: Named) -> Named:
    return {name: sketch(variables.read(variable)) for name, variable in named.items()}
