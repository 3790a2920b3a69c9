"""All that a script has made and a step may change, in the shape of one Keras model."""

import functools
import importlib
import weakref
from typing import Any, List

from replicheck_probe._check.drivers.keras_job import made, variables
from replicheck_probe._check.drivers.keras_job.variables import Named

# A model of Keras 2 has these variables for its own methods, and one of Keras 3 does not.
_COUNTERS = ("_train_counter", "_test_counter", "_predict_counter", "_steps_per_execution")


class Objects:
    """It has the attributes of a model that the Keras driver's parts read."""

    def __init__(self) -> None:
        self._variables: Any = weakref.WeakValueDictionary()
        self.distribute_strategy: Any = None
        self.has_gradient = False  # whether a tape has given one since this was last reset
        self.optimizers: Named = {}
        self.metrics: List[Any] = []
        self.weights: List[Any] = []
        self.variables: List[Any] = []  # those of Keras 3, with the states of seed generators

    def watch_variables(self) -> None:
        """Notes each variable that is made under a strategy, since a layer need not own it."""
        owner = importlib.import_module("tensorflow.python.distribute.values").DistributedVariable
        real = owner.__init__

        @functools.wraps(real)
        def init(variable: Any, *arguments: Any, **keywords: Any) -> None:
            real(variable, *arguments, **keywords)
            self._variables[id(variable)] = variable

        owner.__init__ = init

    def collect(self, strategy: Any) -> None:
        """Looks for what the script has made by now, for this strategy."""
        self.distribute_strategy = strategy
        optimizers = [o for o in made.so_far("optimizer") if self._may_use(o)]
        wrapped = [variables.inner(o) for o in optimizers if variables.inner(o) is not o]
        outer = [o for o in optimizers if not any(o is other for other in wrapped)]
        self.optimizers = {f"optimizer{n or ''}": o for n, o in enumerate(outer)}
        self.metrics = [metric for metric in made.so_far("metric") if self._may_use(metric)]
        of_keras_3 = (
            layer for layer in self._flatten_layers() if hasattr(layer, "_seed_generators")
        )
        self.variables = [variable for layer in of_keras_3 for variable in layer.variables]
        taken = [v for owner in (*optimizers, *self.metrics) for v in variables.variables_of(owner)]
        taken += [vars(o).get("_learning_rate") for o in optimizers]
        taken += [v for o in optimizers for v in vars(o).get("_hyper", {}).values()]
        taken += [*variables.seeds_of(self).values(), *variables.loss_scales(self.optimizers)]
        taken += [
            vars(layer)[name]
            for layer in self._flatten_layers()
            for name in _COUNTERS
            if hasattr(vars(layer).get(name), "assign")
        ]
        known = {id(variables.in_backend(variable)) for variable in taken}
        of_keras = {id(variables.in_backend(v)): v for v in self.variables}
        self.weights = [
            of_keras.get(key, variable)
            for key, variable in list(self._variables.items())
            if key not in known and "is_replichecks" not in vars(variable)
            if variable.distribute_strategy is strategy
        ]

    def _may_use(self, owner: Any) -> bool:
        """A step cannot use what was made under another strategy."""
        own = (variables.in_backend(variable) for variable in variables.variables_of(owner))
        found = (vars(variable).get("_distribute_strategy") for variable in own)
        return all(strategy in (None, self.distribute_strategy) for strategy in found)

    def _flatten_layers(self) -> List[Any]:
        metrics = {id(metric) for metric in made.so_far("metric")}  # in Keras 2 they are layers
        return [layer for layer in made.so_far("layer") if id(layer) not in metrics]
