"""Names, reads and sets variables, in Keras 2 and 3."""

import re
from typing import Any, Dict, Iterable, List, Tuple

import numpy as np

from replicheck_probe._frameworks.private.keras import loss_scale_variable

Named = Dict[str, Any]


def is_optimizer(value: Any) -> bool:
    return hasattr(type(value), "apply_gradients") and hasattr(value, "variables")


def inner(optimizer: Any) -> Any:
    """Returns the optimizer that has the update rule: a `LossScaleOptimizer` only wraps it."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def loss_scales(optimizers: Named) -> List[Any]:
    """Returns the variables that hold a dynamic loss scale."""
    return [v for v in map(loss_scale_variable, optimizers.values()) if v is not None]


def variables_of(owner: Any) -> List[Any]:
    """Returns the variables of a metric or an optimizer. A legacy optimizer has a method."""
    return list(owner.variables() if callable(owner.variables) else owner.variables)


def slots_of(optimizers: Named) -> Named:
    """Returns the variables of these optimizers, but for their learning rates."""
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
    if _is_each_replicas_own(stored):
        return np.sum([_as_array(copy.value()) for copy in _copies(stored)], 0)
    if hasattr(stored, "read_value"):
        stored = stored.read_value() if _is_aggregated(stored) else _copies(stored)[0].value()
    return _as_array(stored)


def assign(variable: Any, value: Any) -> None:
    dtype = getattr(variable.dtype, "as_numpy_dtype", None)
    stored = in_backend(variable)
    targets = _copies(stored) if _is_each_replicas_own(stored) else [variable]
    share = value / len(targets) if targets[1:] else value
    for target in targets:
        target.assign(share.astype(dtype, copy=False) if dtype else share)


def read_first_and_last(variable: Any) -> List[Any]:
    """Returns its copies on the first and the last replica, which may have drifted apart."""
    stored = in_backend(variable)
    if hasattr(stored, "read_value") and not _is_aggregated(stored):
        return [_as_array(_copies(stored)[index].value()) for index in (0, -1)]
    return [read(variable)] * 2


def read_mean(variable: Any) -> Any:
    """Returns the mean of a mirrored variable's copies."""
    return np.mean([_as_array(copy.value()) for copy in _copies(in_backend(variable))], 0)


def in_backend(variable: Any) -> Any:
    """Returns the TensorFlow variable or the JAX array that a Keras 3 variable wraps."""
    return variable.value if _is_of_keras_3(variable) else variable


def _is_of_keras_3(variable: Any) -> bool:
    """Asking a mirrored variable for an attribute that it lacks would read it."""
    return hasattr(type(variable), "path") or "path" in getattr(variable, "__dict__", ())


def _is_each_replicas_own(stored: Any) -> bool:
    """Whether TensorFlow cannot combine its copies. They are taken for parts of a running total."""
    is_spread = hasattr(type(stored), "values") and hasattr(type(stored), "read_value")
    return is_spread and _is_aggregated(stored) and stored.aggregation.name == "NONE"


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
    return re.sub(r":\d+$", "", (_is_of_keras_3(variable) and variable.path) or variable.name)


def by_name(pairs: Iterable[Tuple[str, Any]]) -> Named:
    """Numbers the names that occur again, and drops a variable that does."""
    named: Named = {}
    seen = set()
    for name, variable in pairs:
        if id(variable) not in seen:
            seen.add(id(variable))
            named[f"{name}#{len(named)}" if name in named else name] = variable
    return named
