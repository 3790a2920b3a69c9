"""A function under `strategy.run` in the job as written: the script's own, or a step of Keras."""

import sys
from typing import Any, Dict, List, Optional

import numpy as np

from replicheck_probe._check.drivers.tf_loop.call import StrategyCall
from replicheck_probe._check.drivers.tf_loop.objects import ScriptObjects
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.job.real_step import NEARLY_ZERO
from replicheck_probe._check.job.variable_step import VariableStep
from replicheck_probe._check.keras import tracking, variables
from replicheck_probe._check.keras.learning_rate import current_rates
from replicheck_probe._check.script.user_code import own_names
from replicheck_probe._check.tensorflow import nests
from replicheck_probe._check.trace import SourceLine
from replicheck_probe._frameworks.private.keras import MOMENTS
from replicheck_probe._hooks.errors import own_code


class TensorFlowRealStep(VariableStep[StrategyCall]):
    def __init__(
        self, job: JobRun, name: str, source: Optional[SourceLine], objects: ScriptObjects
    ) -> None:
        super().__init__(job, name, source)
        self._tf = sys.modules["tensorflow"]
        self._objects = objects
        self._strategy: Any = None
        self._trainable: Dict[str, Any] = {}
        self._optimizers: Dict[str, Any] = {}
        self._slices_by_hand = "replica_id_in_sync_group" in own_names(job.script.request)

    def prepare(self, arguments: StrategyCall) -> None:
        """Traces the step. One that is eager is run, and undone, to see what it does."""
        objects, function, self._strategy = self._objects, self.function, arguments.strategy
        objects.has_gradient = objects.has_drawn = False
        if not arguments.trace():
            self._run_and_undo(arguments)
        with own_code("looking at a step"):
            objects.collect(arguments.strategy)
            # Without a strategy, no variable is a distributed one.
            of_layers = (w for layer in objects.layers() for w in layer.trainable_weights)
            named = variables.by_name((variables.name_of(w), w) for w in of_layers)
            self._trainable = {n: w for n, w in (objects.weights() or named).items() if w.trainable}
            self._optimizers = dict(objects.optimizers)
            is_named = function.name in self.job.script.request.step_names
            function.trains = objects.has_gradient or is_named
            function.varies_by_shard = objects.has_drawn or (function.trains and self._has_norm)
            function.least_noise = objects.least_noise()
            function.batch_source = objects.dataset_source
            made = (tracking.source_of(variables.inner(o)) for o in self._optimizers.values())
            function.rate_source = next(made, None)

    def batch(self, arguments: StrategyCall) -> List[Any]:
        """Joins the replicas' parts. If nothing is split, each replica has all of the rows."""
        tf = self._tf
        dense = [leaf for leaf in arguments.leaves if _has_rows(arguments.parts(leaf)[0], tf)]
        split = [leaf for leaf in dense if isinstance(leaf, tf.distribute.DistributedValues)]
        replicas = max(1, arguments.strategy.num_replicas_in_sync // self.job.script.processes)
        copies = 1 if split or self._slices_by_hand else replicas
        arrays = []
        for leaf in split or dense:
            parts = [np.asarray(part) for part in arguments.parts(leaf)]
            parts = [part for part in parts if len(part)] * copies
            if len({part.shape[1:] for part in parts}) == 1:
                arrays.append(np.concatenate(parts))
        return arrays

    def run(self, arguments: StrategyCall) -> Any:
        return arguments.with_leaves(arguments.leaves)

    def skip(self, arguments: StrategyCall) -> Any:
        return nests.unshared(super().skip(arguments))

    def try_out(self, arguments: StrategyCall) -> Any:
        return nests.unshared(super().try_out(arguments))

    def learning_rates(self, arguments: StrategyCall) -> List[float]:
        return list(current_rates(self._optimizers).values()) if self.function.trains else []

    def first_device(self, result: Any) -> Dict[str, float]:
        found = {}
        for number, leaf in enumerate(self._tf.nest.flatten(result)):
            parts = self._strategy.experimental_local_results(leaf)
            if isinstance(parts[0], self._tf.Tensor) and _is_one_float(parts[0]):
                values = [float(part) for part in parts]
                if len(set(values)) > 1 or self.job.script.processes > 1:
                    found[str(number)] = values[0]
        return found

    def trainable(self) -> Dict[str, Any]:
        return self._trainable

    def variables(self) -> List[Any]:
        objects = self._objects
        objects.collect(self._strategy)
        slots = variables.slots_of(objects.optimizers)
        groups = (self._trainable, objects.weights(), slots, objects.metric_variables())
        return list({id(v): v for group in groups for v in group.values()}.values())

    def read(self, chosen: List[Any]) -> List[Any]:
        return list(map(variables.read, chosen))

    def assign(self, variable: Any, value: Any) -> None:
        variables.assign(variable, value)

    def as_constants(self, result: Any) -> Any:
        tf = self._tf

        def constant(leaf: Any) -> Any:
            if not (isinstance(leaf, tf.Tensor) and leaf.dtype.is_floating):
                return leaf
            with tf.device(leaf.device):
                return tf.ones_like(leaf) * NEARLY_ZERO

        def of_value(value: Any) -> Any:
            if isinstance(value, tf.Variable) or value is None:
                return value
            return tf.nest.map_structure(constant, value, expand_composites=True)

        return tf.nest.map_structure(of_value, result)

    @property
    def _has_norm(self) -> bool:
        """Whether a layer takes its statistics from each replica's rows."""
        return any(
            MOMENTS.owner in (kind.__name__ for kind in type(layer).__mro__)
            for layer in self._objects.layers()
            if layer.trainable and not getattr(layer, "synchronized", False)
        )

    def _run_and_undo(self, arguments: StrategyCall) -> None:
        with own_code("reading the script's variables"):
            self._objects.collect(arguments.strategy)
            before = {id(v): np.array(variables.read(v)) for v in self.variables()}
        self.run(arguments)
        with own_code("undoing a step"):
            weights = set(map(id, self._objects.weights().values()))
            for variable in self.variables():
                now = variables.read(variable)
                self.has_first_weights &= id(variable) in before or id(variable) not in weights
                if id(variable) in before and not np.array_equal(before[id(variable)], now):
                    self._objects.has_gradient |= id(variable) in weights and variable.trainable
                    variables.assign(variable, before[id(variable)])


def _has_rows(part: Any, tf: Any) -> bool:
    return bool(isinstance(part, tf.Tensor) and part.shape.rank and part.dtype.name != "variant")


def _is_one_float(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating and not tensor.shape.rank)
