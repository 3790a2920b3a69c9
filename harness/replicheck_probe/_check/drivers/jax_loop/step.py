"""One step function of a JAX loop."""

import contextlib
import sys
from typing import Any, Callable, Dict, Hashable, List, Optional, Tuple

import numpy as np

from replicheck_probe._check.drivers.jax_loop import graph
from replicheck_probe._check.drivers.jax_loop.arguments import (
    Placement,
    Replayer,
    on_the_host,
    store_arguments,
)
from replicheck_probe._check.drivers.jax_loop.call import JaxCall, result_names
from replicheck_probe._check.drivers.jax_loop.counters import Counters
from replicheck_probe._check.drivers.jax_loop.program import Program
from replicheck_probe._check.drivers.jax_loop.random_numbers import (
    FIXED,
    MATCHED,
    REAL,
    MatchedRandomNumbers,
    can_be_matched,
    replaceable,
)
from replicheck_probe._check.drivers.jax_loop.reader import Reader
from replicheck_probe._check.drivers.jax_loop.roles import Roles
from replicheck_probe._check.engine.experiments import COMPARED, Batch, Experiment
from replicheck_probe._check.engine.loop import CannotReplay, LoopStep
from replicheck_probe._check.engine.step import Observer
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.sketch import nudged, shifted
from replicheck_probe._check.trace import CheckedCall, Kind, Reading, SourceLine
from replicheck_probe._frameworks.private.jax import meshes_in_force
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._runner.values import ROUNDING


class Traced:
    """What one trace of a function shows."""

    def __init__(self, arguments: JaxCall, program: Program, results: Any) -> None:
        self.program = program
        self.results = results
        self.placement = Placement(arguments, program)
        self.roles = Roles(program, self.placement.per_device)
        self.names = arguments.names()
        self.row_axes = self.placement.row_axes(arguments, self.roles, self.names)
        has_split_key = bool(self.roles.keys & set(self.placement.axes))
        self.draws_apart = program.is_manual or has_split_key  # each device has its own numbers

    def row_ranks(self, arguments: JaxCall) -> Dict[int, int]:
        """Returns the arguments that are the batch, each with the number of axes of one row."""
        stacked = self.placement.stacked
        return {
            index: np.ndim(arguments.leaves[index]) - (index in stacked) - axis - 1
            for index, axis in self.row_axes.items()
        }


class JaxStep(LoopStep[JaxCall]):
    def __init__(
        self,
        script: ScriptRun,
        call_id: str,
        name: str,
        source: Optional[SourceLine],
        arguments: JaxCall,
        traced: Traced,
    ) -> None:
        trains = traced.roles.trains or name in script.request.step_names
        super().__init__(script, call_id, trains, name, source)
        self._traced, placement = traced, traced.placement
        stacked = [len(arguments.leaves[index]) for index in placement.stacked]
        self._devices = stacked[0] if stacked else script.devices
        # The first run's names and roles count: one device cannot tell its batch from its weights.
        names, per_device, draws_apart = script.shared.once(
            f"{call_id}.roles",
            lambda: [traced.names, sorted(placement.per_device), traced.draws_apart],
        )
        is_alike = len(names) == len(traced.names)
        self._roles = Roles(traced.program, set(per_device)) if is_alike else traced.roles
        self._reader = Reader(
            self.call,
            self._roles,
            names if is_alike else traced.names,
            result_names(traced.results),
            self._devices,
            arguments.function.is_pmap,
        )
        self._counters = Counters(self._roles)
        self._random = MatchedRandomNumbers()
        self._traces: Dict[Hashable, Tuple[Program, Any]] = {
            arguments.shapes: (traced.program, traced.results)
        }
        self._compiled: Dict[Hashable, Callable[..., Any]] = {}
        self._replayer: Optional[Replayer] = None
        # The loaded call: the script's arguments, and the stored arrays where they are needed.
        self._arguments, self._is_own = arguments, False
        self._arrays: List[Any] = []
        self._first: Any = None  # the first step's call, its stored arguments and its meshes
        self.last_results: List[Any] = []
        self._note_program(draws_apart)

    def _note_program(self, draws_apart: bool) -> None:
        program, call, random_ops = self._traced.program, self.call, self._roles.program.random_ops
        call.is_functional = True
        call.miscounts_devices &= program.is_manual  # the compiler itself needs no count
        is_split = bool(self._traced.placement.axes) or program.is_manual
        call.is_distributed = self.script.devices == 1 or is_split
        call.least_noise = max(ROUNDING.get(node.dtype, 0.0) for node in program.nodes)
        if draws_apart and random_ops and self.script.has_hooks_in_steps:
            call.has_matched_random_numbers = True
            self.script.trace.adjusted.add(
                "random numbers: each shard's are the same, for the comparison"
            )
        elif random_ops:
            is_portable = all("fry" in op.inputs[0].dtype for op in random_ops)
            call.random_layout = "own" if is_portable else "unmatched"

    def batch_size(self, arguments: JaxCall) -> int:
        if self._replayer:
            return self._replayer.batch_size_of(arguments.leaves)
        for index, axis in sorted(self._traced.row_axes.items())[-1:]:
            shape: Tuple[int, ...] = np.shape(arguments.leaves[index])
            is_stacked = index in self._traced.placement.stacked
            return shape[0] * shape[axis + 1] if is_stacked else shape[axis]
        return 0

    def store(self, arguments: JaxCall) -> Any:
        traced, shared, call = self._traced, self.script.shared, self.call
        if call.has_alike_shards or not self.batch_sizes:
            call.has_alike_shards = (
                call.has_matched_random_numbers
                and self._roles.has_alike_shards(Placement(arguments, traced.program).per_device)
            )
        return store_arguments(arguments, traced.placement, self._roles, traced.row_axes, shared)

    def load(self, arguments: JaxCall, stored: Any, is_own: bool) -> Tuple[int, int]:
        if self.script.request.tries_checkpoints and not self._first:
            self._first = (arguments, stored, meshes_in_force())
        self._arguments, self._is_own = arguments, is_own
        # On several devices only half precision has an experiment with other arguments.
        if is_own and self.script.devices > 1 and not self.call.least_noise:
            return self.batch_size(arguments), self.batch_size(arguments)
        if len(stored) != len(arguments.leaves):
            raise CannotReplay("it has other arguments there")
        if not self._replayer:
            self._replayer = Replayer(arguments, self._traced.placement, stored, self.script.shared)
        with own_code("loading the arguments of a step"):
            self._arrays = self._replayer.load(stored)
        return self._replayer.stored_size(self._arrays), self._replayer.own_size

    def run(self, experiment: Experiment, batches: List[Batch], observer: Observer) -> Any:
        (batch,), call = batches, self.call
        is_own = self._is_own and experiment is COMPARED
        leaves = self._arguments.leaves if is_own else self._placed(experiment, batch)
        if is_own and call.has_matched_random_numbers:  # it runs twice, and may donate them
            leaves = [leaf.copy() if hasattr(leaf, "copy") else leaf for leaf in leaves]
        with own_code("reading the learning rate"):
            rates = self._reader.learning_rates(leaves) if experiment is COMPARED else {}
        self._random.take()
        mode = FIXED if experiment.fixes_random_numbers else MATCHED
        result, reading = self._read(leaves, mode, batch.stored_size)
        observer.keep(batch.phase, batch.number, {**reading, **rates})
        if experiment is not COMPARED:
            return result
        self.last_results = _leaves_of(result)
        if batch.number == 0:
            with own_code("reading a step"):
                self._reader.describe(self.last_results)
                call.random_ops = self._random.take() if call.random_layout != "unmatched" else []
        if is_own and call.has_matched_random_numbers and not self.script.trace.runs_whole:
            return self._run_as_written(batch.number, batch.size)
        return result

    def resolution(self) -> Dict[str, float]:
        return self._reader.resolution(self._arrays)

    def describe(self) -> None:
        assert self._replayer
        program, _ = self._trace(self._replayer.placed(self._arrays))
        self.call.graph = graph.describe(program, self._roles.batch, self._reader.names)

    def run_unchecked(self, arguments: JaxCall) -> Any:
        self._arguments, sizes = arguments, self.batch_sizes
        if self.call.count == 1 and sizes:
            return self._run_as_written(0, sizes[0])
        is_usual = sizes and arguments.shapes == next(iter(self._traces))
        size = sizes[0] if is_usual else self.batch_size(arguments) or (sizes or [0])[-1]
        result = self._execute(arguments.leaves, self._own_mode, size)
        self.last_results = _leaves_of(result)
        return result

    def advance(self, arguments: JaxCall, result: Any) -> Any:
        trees = sys.modules["jax"].tree_util
        results, tree = trees.tree_flatten(result)
        return trees.tree_unflatten(tree, self._counters.advanced(arguments.leaves, results))

    def unshared(self, result: Any) -> Any:
        return sys.modules["jax"].tree_util.tree_map(lambda leaf: leaf, result)

    def can_return(self, result: Any) -> bool:
        """The script may have donated it to another function."""
        arrays = (leaf for leaf in _leaves_of(result) if hasattr(leaf, "is_deleted"))
        return not any(array.is_deleted() for array in arrays)

    @property
    def can_repeat(self) -> bool:
        return bool(self._first and self.batch_sizes)

    def carried_results(self) -> Dict[int, Any]:
        """Returns the last call's results that replace an argument, by that one's position."""
        carried = self._roles.carried.items() if self.last_results else ()
        results = {argument: self.last_results[index] for index, argument in carried}
        return {index: result for index, result in results.items() if self.can_return(result)}

    def repeat(self, state: Dict[int, Any]) -> CheckedCall:
        """Checks the first step again, with these arguments in place of the stored ones."""
        arguments, stored, meshes = self._first
        self.load(arguments, stored, is_own=False)
        for index, array in state.items():
            if self._arrays[index] is not None:
                self._arrays[index] = array[0] if array.ndim > self._arrays[index].ndim else array
        with contextlib.ExitStack() as entered:
            for mesh in meshes:
                entered.enter_context(mesh())
            return self.repeat_first()

    def _placed(self, experiment: Experiment, batch: Batch) -> List[Any]:
        """Returns the stored arguments as the experiment wants them, on this run's devices."""
        assert self._replayer
        arrays, kept = self._arrays, self._replayer.batch
        if experiment.nudges_weights:
            arrays = [a if a is None or i in kept else nudged(a) for i, a in enumerate(arrays)]
        elif experiment.shifts_weights:
            by = 2 * self.call.least_noise
            arrays = [a if a is None or i in kept else shifted(a, by) for i, a in enumerate(arrays)]
        if batch.rows is not None:
            arrays = self._replayer.with_rows(arrays, batch.rows)
        return self._replayer.placed(arrays)

    @property
    def _own_mode(self) -> int:
        """A script that records has its values compared, so every run needs the same numbers."""
        return MATCHED if self.script.trace.runs_whole else REAL

    def _run_as_written(self, step: int, size: int) -> Any:
        """Makes the script's own call, in which its replicas may drift where a replay's do not."""
        result, reading = self._read(self._arguments.leaves, self._own_mode, size)
        observer = Observer(self.script, self.call, COMPARED)
        observer.keep(self.call.method, step, {Kind.DRIFT: reading[Kind.DRIFT]})
        self.last_results = _leaves_of(result)
        return result

    def _read(self, leaves: List[Any], mode: int, size: int) -> Tuple[Any, Reading]:
        with own_code("reading the arguments of a step"):
            before, counters = self._reader.before(leaves), self._counters.read(leaves)
        result = self._execute(leaves, mode, size)
        with own_code("reading a step"):
            self._counters.learn(counters, _leaves_of(result))
            results, replayer = _leaves_of(result), self._replayer
            for index, leaf in enumerate(results):
                if replayer and self._roles.kind(index) is Kind.OUTPUTS:
                    results[index] = replayer.in_first_order(leaf, size)
            return result, self._reader.read(results, before, size // self._devices)

    def _execute(self, leaves: List[Any], mode: int, size: int) -> Any:
        """Runs the step to its end, so that an error or a hang in it shows here."""
        jax = sys.modules["jax"]
        if mode == REAL or not self.call.has_matched_random_numbers:
            return jax.block_until_ready(self._arguments.with_leaves(*leaves))
        compiled = self._matched(leaves, size)
        self._random.mode = FIXED if self.call.random_layout == "unmatched" else mode
        tree = jax.tree_util.tree_structure(self._trace(leaves)[1])
        given = map(on_the_host, leaves) if self._arguments.function.is_pmap else leaves
        return jax.block_until_ready(jax.tree_util.tree_unflatten(tree, compiled(*given)))

    def _matched(self, leaves: List[Any], size: int) -> Callable[..., Any]:
        """Returns the step with the first run's random numbers for that size, or with none."""
        key = (size, *map(np.shape, leaves))
        if key not in self._compiled:
            program, _ = self._trace(leaves)
            with own_code("matching the random numbers"):
                own = [list(op.shape) for op in replaceable(program)]
                shapes = self.script.shared.once(f"{self.call.id}.random{size}", lambda: own)
                if not can_be_matched(program, shapes):
                    self.call.random_layout, shapes = "unmatched", own
                    self.script.trace.adjusted.add(
                        "random numbers that cannot be matched: a constant, for the comparison"
                    )
                self._compiled[key] = self._random.compile(program, shapes)
        return self._compiled[key]

    def _trace(self, leaves: List[Any]) -> Tuple[Program, Any]:
        shapes = tuple(map(np.shape, leaves))
        if shapes not in self._traces:
            self._traces[shapes] = self._arguments.trace(leaves)
        return self._traces[shapes]


def _leaves_of(result: Any) -> List[Any]:
    return list(sys.modules["jax"].tree_util.tree_leaves(result))
