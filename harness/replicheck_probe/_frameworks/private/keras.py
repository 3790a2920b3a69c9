"""Keras's private names. Keras 2 is also `tf.keras` and `tf_keras`, which have the same ones."""

import contextlib
import sys
from typing import Any, List, Optional, Tuple

from replicheck_probe._frameworks.private.tensorflow import BUILT_IN_KERAS
from replicheck_probe._hooks.patching import PrivateName

FLATTEN_LAYERS = PrivateName("Layer", "_flatten_layers", "2.5")
MOMENTS = PrivateName("BatchNormalization", "_moments", "2.5")  # 3.0.0 and 3.0.1 lack it
OWN_WEIGHTS = (
    PrivateName("Layer", "_trainable_weights", "2.5", "3"),
    PrivateName("Layer", "_non_trainable_weights", "2.5", "3"),
    PrivateName("Layer", "_trainable_variables", "3"),
    PrivateName("Layer", "_non_trainable_variables", "3"),
)
UNCAST_VARIABLE = PrivateName("AutoCastVariable", "_variable", "2.5", "3")
STEPS_PER_EXECUTION = PrivateName("Model", "_steps_per_execution", "2.5", "3")
BATCH_COUNTERS = tuple(
    PrivateName("Model", f"_{mode}_counter", "2.5", "3") for mode in ("train", "test", "predict")
)
STRATEGY = PrivateName("Model", "_distribute_strategy", "3")
SYMBOLIC_BUILD = PrivateName("Model", "_maybe_symbolic_build", "3.5")
BACKEND_RANDOM = PrivateName("keras.src.backend", "random", "3")
REDUCE_LOSS = PrivateName("keras.src.losses.loss", "reduce_weighted_values", "3")

# The legacy optimizers are those of Keras 2.10 and before, and `keras.optimizers.legacy` after it.
LEGACY_SETTINGS = PrivateName("OptimizerV2", "_hyper", "2.5", "3")
LEGACY_DENSE_RULE = PrivateName("OptimizerV2", "_resource_apply_dense", "2.5", "3")
LEGACY_SPARSE_RULE = PrivateName("OptimizerV2", "_resource_apply_sparse", "2.5", "3")
LEGACY_ACCUMULATOR = PrivateName("Adagrad", "_initial_accumulator_value", "2.5", "3")
LEARNING_RATE = PrivateName("Optimizer", "_learning_rate", "2.8")
ITERATIONS = (
    PrivateName("Optimizer", "_iterations", "2.5", "3"),
    PrivateName("Optimizer", "_iterations", "3.5"),  # in between, `iterations` is the variable
)
WEIGHT_KEY = PrivateName("Optimizer", "_var_key", "2.8")
WEIGHT_INDICES = (
    PrivateName("Optimizer", "_index_dict", "2.8", "3"),
    PrivateName("Optimizer", "_trainable_variables_indices", "3"),
)
LOSS_SCALE = PrivateName("LossScaleOptimizer", "_loss_scale", "2.5", "3")
LOSS_SCALE_VARIABLE = PrivateName("_DynamicLossScaleState", "_current_loss_scale", "2.5", "3")

PACKAGES = ("keras", "tf_keras", BUILT_IN_KERAS.owner)


def package_in(imported: Any) -> Optional[Any]:
    """Returns the Keras package that an imported module brings. TensorFlow has one up to 2.5."""
    if not imported.__name__.startswith("tensorflow"):  # the bridge puts compat.v1 in its place
        return imported
    return BUILT_IN_KERAS.module() if BUILT_IN_KERAS.is_in(imported.__version__) else None


def version_of(instance: Any) -> str:
    """Returns the version of the Keras that an object is from, or "" if it is from none."""
    for kind in type(instance).__mro__:
        if f"{kind.__module__}.".startswith(tuple(f"{package}." for package in PACKAGES)):
            return str(sys.modules[kind.__module__.partition(".")[0]].__version__)
    return ""


def _values(names: Tuple[PrivateName, ...], holder: Any) -> List[Any]:
    """Reads those of the names that the object's release has."""
    return [name.of(holder) for name in names if name.is_in(version_of(holder))]


def own_weights(layer: Any) -> List[Any]:
    """Returns the weights that a layer has made itself, and not through its sublayers."""
    return [weight for weights in _values(OWN_WEIGHTS, layer) for weight in weights]


def uncast(weight: Any) -> Any:
    """Returns the variable that Keras 2 wraps in a casting one under mixed precision."""
    is_wrapped = any(kind.__name__ == UNCAST_VARIABLE.owner for kind in type(weight).__mro__)
    return UNCAST_VARIABLE.of(weight) if is_wrapped else weight


def bookkeeping_variables(model: Any) -> List[Any]:
    """Returns the variables with which a Keras 2 model counts its batches."""
    return _values((STEPS_PER_EXECUTION, *BATCH_COUNTERS), model)


def steps_per_execution(model: Any) -> int:
    if STEPS_PER_EXECUTION.is_in(version_of(model)):
        variable = STEPS_PER_EXECUTION.of(model)
        return 1 if variable is None else int(variable.numpy())
    return int(getattr(model, "steps_per_execution", None) or 1)


def builds_under_its_strategy(model: Any) -> bool:
    """Whether Keras 3 on TensorFlow calls the model once, to build it, before the first step."""
    return SYMBOLIC_BUILD.is_in(version_of(model)) and STRATEGY.of(model) is not None


def is_legacy(optimizer: Any) -> bool:
    return hasattr(optimizer, "get_slot_names")


def update_rules(optimizer: Any) -> List[str]:
    """Names the optimizer's methods that take a gradient and its weight, and apply it."""
    if is_legacy(optimizer):
        return [LEGACY_DENSE_RULE.name, LEGACY_SPARSE_RULE.name]
    return ["update_step"] if version_of(optimizer) else []


def learning_rate_holder(optimizer: Any) -> Any:
    """Returns the variable, the number or the schedule from which the optimizer has its rate."""
    if not version_of(optimizer):
        return None
    if is_legacy(optimizer):
        return LEGACY_SETTINGS.of(optimizer).get("learning_rate")
    return LEARNING_RATE.of(optimizer)


def settings_of(optimizer: Any) -> List[Any]:
    """Returns what holds the optimizer's learning rate, and a legacy one's other settings."""
    if version_of(optimizer) and is_legacy(optimizer):
        return list(LEGACY_SETTINGS.of(optimizer).values())
    return [learning_rate_holder(optimizer)]


def first_accumulator(optimizer: Any) -> float:
    """Returns the value at which the accumulators of Adagrad and Ftrl start."""
    kinds = {kind.__name__ for kind in type(optimizer).__mro__}
    if version_of(optimizer) and is_legacy(optimizer) and kinds & {"Adagrad", "Ftrl"}:
        return float(LEGACY_ACCUMULATOR.of(optimizer))
    return float(getattr(optimizer, "initial_accumulator_value", 0.0))


def step_counter(optimizer: Any) -> Any:
    """Returns the variable that counts the optimizer's steps. A legacy one makes it on use."""
    found = _values(ITERATIONS, optimizer)
    return found[0] if found else getattr(optimizer, "iterations", None)


def slots_for(optimizer: Any, weight: Any) -> List[Any]:
    """Returns what a built optimizer keeps for one weight. Its slots are among that."""
    found = []
    if is_legacy(optimizer):
        for kind in optimizer.get_slot_names():
            with contextlib.suppress(KeyError):  # another optimizer trains this weight
                found.append(optimizer.get_slot(weight, kind))
    elif version_of(optimizer):
        (indices,), key = _values(WEIGHT_INDICES, optimizer), WEIGHT_KEY.of(optimizer)(weight)
        # A subclass keeps each kind of slot in a list by the weights' order, or in a dict.
        for slots in vars(optimizer).values() if key in indices else ():
            if isinstance(slots, dict):
                found += [slots.get(key), slots.get(getattr(weight, "path", None))]
            elif isinstance(slots, list) and len(slots) == len(indices):
                is_all_variables = slots[0] is step_counter(optimizer)
                found += [] if is_all_variables else [slots[indices[key]]]
    return found


def loss_scale_variable(optimizer: Any) -> Optional[Any]:
    """Returns the variable that holds a dynamic loss scale. Keras 3 makes it on first use."""
    if getattr(optimizer, "dynamic", False) and LOSS_SCALE.is_in(version_of(optimizer)):
        return LOSS_SCALE_VARIABLE.of(LOSS_SCALE.of(optimizer))
    return getattr(optimizer, "dynamic_scale", None)
