"""Finds a model's variables by name, in Keras 2 and 3, and reads them."""

import contextlib
import re
import sys
from typing import Any, Dict, Iterable, List, Tuple

import numpy as np

Named = Dict[str, Any]


def keras_of(model: Any) -> Any:
    """Returns the public module of the Keras that the model is from."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "tf_keras" in packages:
        return sys.modules["tf_keras"]
    if "keras" in packages and not sys.modules["keras"].__version__.startswith("2."):
        return sys.modules["keras"]
    return sys.modules["tensorflow"].keras


def weights_of(model: Any) -> Named:
    """Its weights. Keras 2 lists metrics and lookup tables among them, which are left out."""
    of_metrics = {id(variable) for variable in metric_variables_of(model).values()}
    weights = (w for w in model.weights if hasattr(w, "assign") and id(w) not in of_metrics)
    return by_name((name_of(weight), weight) for weight in weights)


def seeds_of(model: Any) -> Named:
    """The states of the seed generators of Keras 3."""
    return by_name((name_of(v), v) for v in model.variables if "seed_generator" in name_of(v))


def metric_variables_of(model: Any) -> Named:
    return by_name(
        (getattr(variable, "path", None) or f"{metric.name}/{name_of(variable)}", variable)
        for metric in model.metrics
        for variable in metric.variables
    )


def optimizers_of(model: Any) -> Named:
    """The optimizers that it or its parts hold, and those that its `train_step` has as globals."""
    candidates: List[Tuple[str, Any]] = [("optimizer", getattr(model, "optimizer", None))]
    for layer in model._flatten_layers():
        if hasattr(layer, "train_step"):
            prefix = "" if layer is model else f"{layer.name}."
            candidates += [(prefix + name, value) for name, value in vars(layer).items()]
    step = model.train_step
    if hasattr(step, "__code__"):
        candidates += [(name, step.__globals__.get(name)) for name in step.__code__.co_names]
    found: Named = {}
    for name, value in candidates:
        items = [(name, value)]
        if isinstance(value, (dict, list, tuple)) and not name.startswith("_"):
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            items = [(f"{name}.{key}", item) for key, item in pairs]
        for label, item in items:
            is_optimizer = hasattr(type(item), "apply_gradients") and hasattr(item, "variables")
            if is_optimizer and not any(item is known for known in found.values()):
                found[label] = item
    return found


def inner(optimizer: Any) -> Any:
    """The optimizer that has the update rule: a `LossScaleOptimizer` only wraps it."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def loss_scales(optimizers: Named) -> List[Any]:
    """The variables that hold a dynamic loss scale, in Keras 3 and Keras 2."""
    found = []
    for optimizer in optimizers.values():
        with contextlib.suppress(AttributeError):
            found.append(optimizer.dynamic_scale)
        with contextlib.suppress(AttributeError):
            found.append(optimizer._loss_scale._current_loss_scale)
    return found


def variables_of(owner: Any) -> List[Any]:
    """The older optimizers of Keras 2 have a method, where all else has a property."""
    return list(owner.variables() if callable(owner.variables) else owner.variables)


def slots_of(optimizers: Named) -> Named:
    """The variables of these optimizers, but for their learning rates."""
    found = []
    for label, optimizer in optimizers.items():
        for variable in variables_of(optimizer):
            name = name_of(variable)
            if not name.endswith("learning_rate"):
                found.append((f"{label}/{name.partition('/')[2] or name}", variable))
    return by_name(found)


def read(variable: Any) -> Any:
    """Returns its value as Keras would report it. The array must not be written to."""
    stored = in_backend(variable)
    if hasattr(stored, "read_value"):
        stored = stored.read_value() if _is_aggregated(stored) else _copies(stored)[0].value()
    return _as_array(stored)


def assign(variable: Any, value: Any) -> None:
    dtype = getattr(variable.dtype, "as_numpy_dtype", None)
    variable.assign(value.astype(dtype, copy=False) if dtype else value)


def read_first_and_last(variable: Any) -> List[Any]:
    """Returns its copies on the first and the last replica, which may have drifted apart."""
    stored = in_backend(variable)
    if hasattr(stored, "read_value") and not _is_aggregated(stored):
        return [_as_array(_copies(stored)[index].value()) for index in (0, -1)]
    return [read(variable)] * 2


def in_backend(variable: Any) -> Any:
    """Returns the TensorFlow variable or the JAX array that a Keras 3 variable wraps."""
    # Asking a mirrored variable for an attribute that it lacks enters its strategy.
    is_of_keras = hasattr(type(variable), "path") or "path" in getattr(variable, "__dict__", ())
    return variable.value if is_of_keras else variable


def _copies(stored: Any) -> Any:
    return getattr(stored, "values", None) or [stored]


def _is_aggregated(stored: Any) -> bool:
    """Whether each replica keeps a part, and reading adds those up or averages them."""
    return bool(stored.synchronization.name == "ON_READ")


def _as_array(tensor: Any) -> Any:
    array = np.asarray(tensor)
    is_narrow = array.dtype.name.startswith(("bfloat", "float8", "float16"))
    return array.astype(np.float32) if is_narrow else array


def name_of(variable: Any) -> str:
    return re.sub(r":\d+$", "", getattr(variable, "path", None) or variable.name)


def by_name(pairs: Iterable[Tuple[str, Any]]) -> Named:
    """Numbers the names that occur again, and drops a variable that does."""
    named: Named = {}
    seen = set()
    for name, variable in pairs:
        if id(variable) not in seen:
            seen.add(id(variable))
            named[f"{name}#{len(named)}" if name in named else name] = variable
    return named
