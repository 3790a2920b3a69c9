"""A step function of a JAX loop, or of Keras on JAX, in the job as written."""

import importlib
import sys
from typing import Any, Callable, Dict, List, Optional

import numpy as np

from replicheck_probe._check.drivers.jax_loop.arguments import are_alike, as_array, shards_of
from replicheck_probe._check.drivers.jax_loop.call import JaxCall, result_names
from replicheck_probe._check.drivers.jax_loop.counters import Counters
from replicheck_probe._check.drivers.jax_loop.learning_rate import Rates
from replicheck_probe._check.drivers.jax_loop.origins import Origins
from replicheck_probe._check.drivers.jax_loop.roles import Roles, unwrapped
from replicheck_probe._check.drivers.jax_loop.step import Traced
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.job.real_step import NEARLY_ZERO, RealStep
from replicheck_probe._check.trace import Kind, SourceLine
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._runner.values import ROUNDING

_MOST_OWN_NUMBERS = 16


class JaxRealStep(RealStep[JaxCall]):
    def __init__(
        self,
        job: JobRun,
        name: str,
        source: Optional[SourceLine],
        traced: Traced,
        row_ranks: Dict[int, int],
        origins: Origins,
    ) -> None:
        """`row_ranks` has the arguments that are the batch, each with the rank of one row."""
        super().__init__(job, name, source)
        self._jax = sys.modules["jax"]
        self._traced, self._row_ranks, self._origins = traced, row_ranks, origins
        self._stacked = traced.placement.stacked
        self._roles = roles = Roles(traced.program, set(row_ranks))
        self._counters = Counters(roles)
        self._result_of = {argument: index for index, argument in roles.carried.items()}
        self._updated = [a for i, a in roles.carried.items() if roles.kind(i) is Kind.UPDATE]
        self._weights = self._updated or self._constant_weights()
        self._copied: List[int] = []  # the stacked weights of which each device has the same
        self._constants: List[Any] = []
        self._tree: Any = None

    def prepare(self, arguments: JaxCall) -> None:
        function, program, leaves = self.function, self._traced.program, arguments.leaves
        with own_code("looking at a step"):
            is_named = function.name in self.job.script.request.step_names
            function.trains = self._roles.trains or is_named
            function.least_noise = max(ROUNDING.get(node.dtype, 0.0) for node in program.nodes)
            function.varies_by_shard = bool(program.random_ops) and (
                self._traced.draws_apart
                or not self._jax.config.jax_threefry_partitionable
                or not all("fry" in op.inputs[0].dtype for op in program.random_ops)
            )
            function.batch_source = self._origins.of(leaves[i] for i in self._row_ranks)
            function.weights_source = self._origins.of(leaves[i] for i in self._weights)
            stacked = (index for index in self._weights if index in self._stacked)
            self._copied = [index for index in stacked if are_alike(self._whole(leaves[index]))]

    def batch(self, arguments: JaxCall) -> List[Any]:
        return [self._rows(index, arguments.leaves[index]) for index in sorted(self._row_ranks)]

    def weights(self, arguments: JaxCall, result: Any = None) -> Dict[str, Any]:
        leaves = dict(enumerate(arguments.leaves))
        if result is not None:
            results = self._jax.tree_util.tree_leaves(result)
            leaves.update((argument, results[i]) for argument, i in self._result_of.items())
        alive = (i for i in self._weights if not getattr(leaves[i], "is_deleted", bool)())
        arrays = ((index, self._whole(leaves[index])) for index in alive)
        return {self._traced.names[i]: a[0] if i in self._copied else a for i, a in arrays}

    def with_weights(self, arguments: JaxCall, change: Callable[[Any], Any]) -> JaxCall:
        """A function that encloses its weights has its batch changed instead."""
        of_batch = (i for i in self._row_ranks if "float" in self._traced.program.inputs[i].dtype)
        for index in self._weights or list(of_batch):
            arguments.leaves[index] = self._changed(arguments.leaves[index], change)
        return arguments

    def run(self, arguments: JaxCall) -> Any:
        with self._jax.transfer_guard_device_to_device(arguments.transfer_guard or "allow"):
            return self._jax.block_until_ready(arguments.with_leaves(*arguments.leaves))

    def try_out(self, arguments: JaxCall) -> Any:
        leaves = arguments.leaves
        with own_code("reading the arguments of a step"):
            before = self._counters.read(leaves)
            copies = [leaf.copy() if hasattr(leaf, "is_deleted") else leaf for leaf in leaves]
        result = self._jax.block_until_ready(arguments.with_leaves(*copies))  # it may donate them
        with own_code("undoing a step"):
            results, self._tree = self._jax.tree_util.tree_flatten(result)
            self._counters.learn(before, results)
            self._constants = [self._constant(*pair) for pair in enumerate(results)]
        return self.skip(arguments)

    def skip(self, arguments: JaxCall) -> Any:
        with own_code("skipping a step"):
            leaves, results = list(arguments.leaves), []
            for index, constant in enumerate(self._constants):
                place = self._roles.carried.get(index)
                if place is None:  # the script may donate it to another function
                    results.append(constant.copy())
                    continue
                if not isinstance(leaves[place], self._jax.Array):
                    leaves[place] = self._jax.numpy.asarray(leaves[place])
                results.append(leaves[place])
            advanced = self._counters.advanced(leaves, results)
            return self._jax.tree_util.tree_unflatten(self._tree, advanced)

    def learning_rates(self, arguments: JaxCall) -> List[float]:
        if not self._updated:
            return []
        rates = Rates(self._roles, arguments.leaves)
        factors = rates.of_result(self._result_of[self._updated[0]])
        self.function.rate_source = self.function.rate_source or rates.source
        return [float(factors[:, 0].prod())] if len(factors) else []

    def first_device(self, result: Any) -> Dict[str, float]:
        found: Dict[str, float] = {}
        leaves, script = self._jax.tree_util.tree_leaves(result), self.job.script
        for index, (name, leaf) in enumerate(zip(result_names(result), leaves)):
            is_number = leaf.size in (script.devices, script.devices // script.processes)
            if index not in self._roles.carried and is_number and "float" in str(leaf.dtype):
                parts = np.concatenate([as_array(s.data).ravel() for s in shards_of(leaf)])
                is_own = script.processes > 1 or not are_alike(parts)
                found.update({name: float(parts[0])} if is_own else {})
            if len(found) == _MOST_OWN_NUMBERS:
                break
        return found

    def _constant_weights(self) -> List[int]:
        """The arrays that the step only reads, as an evaluation does with the model."""
        roles, inputs = self._roles, self._traced.program.inputs
        return [
            index
            for index, node in enumerate(inputs)
            if "float" in node.dtype and len(node.shape) > (index in self._stacked)
            if index not in self._row_ranks
            if index not in self._result_of or roles.kind(self._result_of[index]) is None
        ]

    def _constant(self, index: int, result: Any) -> Any:
        if index in self._roles.carried or "float" not in str(result.dtype):
            return result
        value = 0 if self._roles.kind(index) is Kind.GRADIENT else NEARLY_ZERO
        return self._changed(result, lambda array: np.full_like(array, value))

    def _changed(self, leaf: Any, change: Callable[[Any], Any]) -> Any:
        jax = self._jax
        if not isinstance(leaf, jax.Array):
            return change(np.asarray(leaf))
        shards = shards_of(leaf)
        if len(leaf.sharding.device_set) == 1:
            return jax.numpy.asarray(change(np.asarray(leaf)))
        parts = [jax.device_put(change(np.asarray(s.data)), s.device) for s in shards]
        return jax.make_array_from_single_device_arrays(leaf.shape, leaf.sharding, parts)

    def _whole(self, leaf: Any) -> Any:
        if getattr(leaf, "is_fully_addressable", True) or leaf.is_fully_replicated:
            return as_array(leaf)
        hosts = importlib.import_module("jax.experimental.multihost_utils")
        return as_array(hosts.process_allgather(leaf, tiled=True))

    def _rows(self, index: int, leaf: Any) -> Any:
        """Returns the rows that this process gives, and each copy of a row that is not split."""
        if not getattr(leaf, "is_fully_addressable", True):
            parts = [as_array(s.data) for s in shards_of(leaf) if not s.replica_id]
        elif index in self._stacked:
            parts = [as_array(leaf)[: 1 if self._may_be_copied(index) else None]]
        else:  # JAX takes it for the same in every process
            parts = [] if self.job.script.rank else [as_array(leaf)]
        rank = self._row_ranks[index]
        tables = [part.reshape(-1, *part.shape[part.ndim - rank :]) for part in parts if part.size]
        return np.concatenate(tables) if tables else np.zeros(0)

    def _may_be_copied(self, index: int) -> bool:
        """Whether each device is meant to have the whole batch: it has other weights, or slices."""
        program = self._traced.program
        if any(i in self._stacked and i not in self._copied for i in self._weights):
            return index not in self._traced.placement.per_device
        if index in self._traced.placement.per_device:
            return False
        by_device = program.after(node for node in program.nodes if node.op == "axis_index")
        picks = (node for node in by_device if node.op in ("dynamic_slice", "gather"))
        return any(unwrapped(node.inputs[0]) is program.inputs[index] for node in picks)


def guess_row_ranks(arguments: JaxCall, traced: Traced) -> Dict[int, int]:
    """Finds the batch where no run has shown it split: in the last parameters with one length."""
    by_parameter: Dict[Any, Dict[int, int]] = {}
    ranks, places = {}, arguments.places()
    for index, leaf in enumerate(arguments.leaves):
        shape = np.shape(leaf)[index in traced.placement.stacked :]
        if shape and index not in traced.roles.keys:
            is_state = index in traced.roles.carried.values()
            parameter = by_parameter.setdefault(places[index], {})
            parameter[index], ranks[index] = 0 if is_state else shape[0], len(shape) - 1
    even = [sizes for sizes in by_parameter.values() if len(set(sizes.values()) - {0}) == 1]
    even = [sizes for sizes in even if all(sizes.values())]
    length = next(iter(even[-1].values())) if even else None
    return {index: ranks[index] for sizes in even for index in sizes if sizes[index] == length}
