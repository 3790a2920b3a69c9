"""All that a script has made under a strategy, and that a step may therefore change."""

import sys
import weakref
from typing import Any, Callable, List, Optional, Set

from replicheck_probe._check.job.variable_step import is_counter
from replicheck_probe._check.keras import tracking, variables
from replicheck_probe._check.keras.model_parts import ModelParts
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._frameworks.private import keras as private
from replicheck_probe._frameworks.private.tensorflow import DISTRIBUTED_VARIABLE
from replicheck_probe._hooks.patching import patch


class ScriptObjects(ModelParts):
    def __init__(self) -> None:
        self._variables: Any = weakref.WeakValueDictionary()
        self._plain: Any = weakref.WeakValueDictionary()  # made under no strategy
        self._metrics: List[Any] = []
        self._weights: List[Any] = []
        self.strategy: Any = None
        self.has_gradient = False  # whether a tape has given one since this was last reset
        self.has_drawn = False  # and the same for a random number, in the job as written
        self.dataset_source: Optional[SourceLine] = None  # of the first that was distributed
        self.optimizers = {}

    def watch_variables(self) -> None:
        """Notes each variable that is made under a strategy, since a layer need not own it."""

        def init(real: Any, variable: Any, *arguments: Any, **keywords: Any) -> None:
            real(variable, *arguments, **keywords)
            self._variables[id(variable)] = variable

        patch(DISTRIBUTED_VARIABLE.load(), "__init__", init)

    def watch_plain_variables(self, may_be_state: Callable[[Any], bool]) -> None:
        """Notes those that are made under no strategy, for a script that has none."""

        def make(real: Any, *arguments: Any, **keywords: Any) -> Any:
            variable = real(*arguments, **keywords)
            if not tf.distribute.has_strategy() and may_be_state(variable):
                self._plain[id(variable)] = variable
            return variable

        tf = sys.modules["tensorflow"]
        patch(type(tf.Variable), "__call__", make)

    def names(self) -> List[str]:
        """Returns the names of the variables that were made under a strategy."""
        return sorted(set(map(variables.name_of, self._variables.values())))

    def layers(self) -> List[Any]:
        metrics = set(map(id, tracking.created("metric")))  # in Keras 2 they are layers
        return [layer for layer in tracking.created("layer") if id(layer) not in metrics]

    def metrics(self) -> List[Any]:
        return self._metrics

    def _listed_weights(self) -> List[Any]:
        return self._weights

    def variable_ids(self) -> Set[int]:
        return {*self._variables, *self._plain}

    def collect(self, strategy: Any, among: Optional[Set[int]] = None) -> None:
        """Looks for what the script has made by now, for this strategy. `among` limits weights."""
        self.strategy = strategy
        optimizers = list(filter(self._may_use, tracking.created("optimizer")))
        wrapped = [variables.inner(o) for o in optimizers if variables.inner(o) is not o]
        outer = [o for o in optimizers if not any(o is other for other in wrapped)]
        self.optimizers = {f"optimizer{n or ''}": o for n, o in enumerate(outer)}
        self._metrics = list(filter(self._may_use, tracking.created("metric")))
        others = [v for owner in optimizers + self._metrics for v in variables.variables_of(owner)]
        others += [v for optimizer in optimizers for v in private.settings_of(optimizer)]
        others += [*self.seeds().values(), *variables.loss_scales(self.optimizers)]
        for model in (layer for layer in self.layers() if hasattr(layer, "load_weights")):
            others += private.bookkeeping_variables(model)
        no_weights = {id(variables.in_backend(variable)) for variable in others}
        of_keras = {id(variables.in_backend(v)): v for v in self.keras_3_variables()}
        own = [item for item in self._variables.items() if item[1].distribute_strategy is strategy]
        self._weights = [
            of_keras.get(key, variable)
            for key, variable in (own if self._variables else list(self._plain.items()))
            if key not in no_weights and "is_replichecks" not in vars(variable)
            if among is None or key in among
        ]

    def counters(self) -> List[Any]:
        """Returns the variables that hold one whole number, such as an optimizer's steps."""
        own = [*self.weights().values(), *variables.slots_of(self.optimizers).values()]
        return [v for v in own if not len(v.shape) and is_counter(variables.read(v))]

    def _may_use(self, owner: Any) -> bool:
        """A step cannot use what was made under another strategy."""
        own = (id(variables.in_backend(variable)) for variable in variables.variables_of(owner))
        distributed = (self._variables[key] for key in own if key in self._variables)
        return all(variable.distribute_strategy is self.strategy for variable in distributed)
