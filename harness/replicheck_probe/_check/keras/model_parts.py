"""The Keras objects that a step may use or change, whether or not one model holds them all."""

import abc
import sys
from typing import Any, List, Tuple

from replicheck_probe._check.keras.variables import Named, by_name, is_optimizer, name_of
from replicheck_probe._frameworks.private import keras as private
from replicheck_probe._runner.values import ROUNDING


class ModelParts(abc.ABC):
    """Lists layers, weights and metrics anew each time, since a first step may make some."""

    optimizers: Named

    @abc.abstractmethod
    def layers(self) -> List[Any]:
        """Returns every layer, with those inside others."""

    @abc.abstractmethod
    def metrics(self) -> List[Any]: ...

    @abc.abstractmethod
    def _listed_weights(self) -> List[Any]: ...

    def weights(self) -> Named:
        """Returns the weights. Keras 2 also lists metrics and lookup tables, which are left out."""
        of_metrics = set(map(id, self.metric_variables().values()))
        weights = (w for w in self._listed_weights() if hasattr(w, "assign"))
        return by_name((name_of(w), w) for w in weights if id(w) not in of_metrics)

    def keras_3_variables(self) -> List[Any]:
        layers = (layer for layer in self.layers() if is_keras_3(layer))
        return [variable for layer in layers for variable in layer.variables]

    def seeds(self) -> Named:
        """Returns the states of the seed generators of Keras 3."""
        named = ((name_of(variable), variable) for variable in self.keras_3_variables())
        return by_name(pair for pair in named if "seed_generator" in pair[0])

    def metric_variables(self) -> Named:
        return by_name(
            (getattr(variable, "path", None) or f"{metric.name}/{name_of(variable)}", variable)
            for metric in self.metrics()
            for variable in metric.variables
        )

    def least_noise(self) -> float:
        """Returns the rounding to assume for its least precise layer."""
        dtypes = (str(getattr(layer, "compute_dtype", "")) for layer in self.layers())
        return max((ROUNDING.get(dtype, 0.0) for dtype in dtypes), default=0.0)


class OneModel(ModelParts):
    def __init__(self, model: Any, with_optimizers: bool = True) -> None:
        self.model = model
        self.optimizers = self._find_optimizers() if with_optimizers else {}

    def layers(self) -> List[Any]:
        return list(private.FLATTEN_LAYERS.of(self.model)())

    def metrics(self) -> List[Any]:
        return list(self.model.metrics)

    def _listed_weights(self) -> List[Any]:
        return list(self.model.weights)

    def keras_3_variables(self) -> List[Any]:
        return list(self.model.variables) if is_keras_3(self.model) else []

    def _find_optimizers(self) -> Named:
        """Finds those that it or its parts hold, and those that its `train_step` has as globals."""
        model = self.model
        candidates: List[Tuple[str, Any]] = [("optimizer", getattr(model, "optimizer", None))]
        for layer in self.layers():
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
                if is_optimizer(item) and not any(item is known for known in found.values()):
                    found[label] = item
        return found


def is_keras_3(instance: Any) -> bool:
    return private.version_of(instance)[:1] >= "3"


def keras_of(model: Any) -> Any:
    """Returns the public module of the Keras that the model is from."""
    if any(kind.__module__.startswith("tf_keras") for kind in type(model).__mro__):
        return sys.modules["tf_keras"]
    return sys.modules["keras"] if is_keras_3(model) else sys.modules["tensorflow"].keras


def optimizer_classes(keras: Any) -> List[Any]:
    """Returns the base class of its optimizers, and that of its legacy ones if it has those."""
    modules = (keras.optimizers, getattr(keras.optimizers, "legacy", None))
    classes = (getattr(module, "Optimizer", None) for module in modules)
    return [kind for kind in classes if hasattr(kind, "apply_gradients")]
