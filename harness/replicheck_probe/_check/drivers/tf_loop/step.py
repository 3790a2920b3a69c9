"""One step function of a TensorFlow loop."""

import sys
from typing import Any, Dict, List, Optional, Set, Tuple

import numpy as np

from replicheck_probe._check.drivers.tf_loop.call import StrategyCall
from replicheck_probe._check.drivers.tf_loop.objects import ScriptObjects
from replicheck_probe._check.engine.experiments import COMPARED, Batch, Experiment
from replicheck_probe._check.engine.loop import CannotReplay, LoopStep
from replicheck_probe._check.engine.step import Observer
from replicheck_probe._check.keras import readers, variables
from replicheck_probe._check.keras.watched_model import WatchedModel
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.sketch import sketch
from replicheck_probe._check.tensorflow import nests
from replicheck_probe._check.trace import CheckedCall, Kind, Reading, SourceLine
from replicheck_probe._hooks.errors import own_code

_Values = List[
    Tuple[bool, Any]
]  # for each tensor of a call: whether it is the batch, and its value


class TensorFlowStep(LoopStep[StrategyCall]):
    def __init__(
        self,
        script: ScriptRun,
        call_id: str,
        name: str,
        source: Optional[SourceLine],
        objects: ScriptObjects,
    ) -> None:
        super().__init__(script, call_id, True, name, source)  # `warm_up` tells if it trains
        self.objects = objects
        self.is_written_apart = False  # for one device, beside another function for several
        self._watch(call_id)
        self._result: Any = None
        self._metrics: List[Any] = []  # those that the step updates
        self._own_size = 0
        self._feeds_optimizer = False  # whether its first step gave a gradient to an update rule
        self._amounts: List[Tuple[Any, int]] = []  # what one step adds to each counter
        self._at_first_call: Dict[int, Any] = {}  # the counters' values
        # Those that exist after its first call. A replay comes before the script makes any others.
        self._variable_ids: Optional[Set[int]] = None
        self._loaded: Tuple[StrategyCall, _Values]
        self._first: Optional[Tuple[StrategyCall, _Values]] = None  # once that step has ended

    def batch_size(self, arguments: StrategyCall) -> int:
        parts = map(arguments.parts, arguments.leaves)
        return sum(map(nests.row_count, next((p for p in parts if p[0].shape.rank), ())))

    def store(self, arguments: StrategyCall) -> Any:
        tf, entries = sys.modules["tensorflow"], []
        for leaf in arguments.leaves:
            part = arguments.parts(leaf)[0]
            is_spread = isinstance(leaf, tf.distribute.DistributedValues)
            is_batch = bool(part.shape.rank) and (is_spread or self.script.devices == 1)
            value = nests.joined(leaf) if is_batch else None if is_spread else leaf
            parts = filter(nests.row_count, arguments.parts(leaf) if is_batch else ())
            if len({tuple(part.shape[1:]) for part in parts}) > 1:
                self.script.trace.adjusted.add("the replicas' batches: padded to one length")
            entries.append([is_batch, nests.encode(value, self.script.shared)])
        return entries

    def load(self, arguments: StrategyCall, stored: Any, is_own: bool) -> Tuple[int, int]:
        if len(stored) != len(arguments.leaves):
            raise CannotReplay("it has other arguments there")
        script, number = self.script, len(self.batch_sizes)
        with own_code("loading the arguments of a step"):
            values = [(is_batch, nests.decode(value, script.shared)) for is_batch, value in stored]
            size = nests.row_count([value for is_batch, value in values if is_batch])
            if number == 0:
                own = (leaf for leaf, (is_batch, _) in zip(arguments.leaves, values) if is_batch)
                self._own_size = nests.row_count(list(map(nests.joined, own)))
            self._loaded = (arguments, values)
            has_arrays = any(arguments.parts(leaf)[0].shape.rank for leaf in arguments.leaves)
            self.call.has_unsplit_batch = has_arrays and not any(flag for flag, _ in values)
            self._collect(arguments)
            self._watch(f"{self.call.id}.{number}")
        if self._own_size < size and size % script.devices and not self._own_size % script.devices:
            raise CannotReplay("its batch depends on the number of devices")
        return size, self._own_size

    def warm_up(self, batch: Batch) -> None:
        """Takes a step, which creates what is made on first use, and shows what the step does."""
        objects, watched = self.objects, self._watched

        def changing() -> List[Any]:
            return [*objects.weights().values(), *objects.metric_variables().values()]

        with self._watching():
            with own_code("preparing a step"):
                objects.has_gradient = False
                watched.state.note_existing_slots()
                watched.rates.pin_schedules()
                before = {id(variable): variables.read(variable) for variable in changing()}
                counts = {id(counter): variables.read(counter) for counter in objects.counters()}
                watched.set_batch(batch)
                leaves = self._leaves(batch)
            self._loaded[0].with_leaves(leaves)

        def has_changed(variable: Any) -> bool:
            return not np.array_equal(before.get(id(variable), ()), variables.read(variable))

        with own_code("looking at a step"):
            self._variable_ids = objects.variable_ids()
            self._collect(self._loaded[0])
            self._metrics = [m for m in objects.metrics() if any(map(has_changed, m.variables))]
            known = (w for w in objects.weights().values() if w.trainable and id(w) in before)
            self._feeds_optimizer = any(part.any() for part in watched.take_gradients().values())
            has_gradient = self._feeds_optimizer or objects.has_gradient
            self.set_trains(has_gradient or any(map(has_changed, known)))
            self._at_first_call = {id(c): counts.get(id(c), 0) for c in objects.counters()}
            for counter in objects.counters():
                old = self._at_first_call[id(counter)]
                if variables.read(counter) != old:
                    self._amounts.append((counter, int(variables.read(counter) - old)))
                    counter.assign(old)
            for variable in changing():
                if id(variable) in before and has_changed(variable):
                    variables.assign(variable, before[id(variable)])

    def run(self, experiment: Experiment, batches: List[Batch], observer: Observer) -> Any:
        (batch,), watched = batches, self._watched
        with self._watching():
            with own_code("preparing a step"):
                watched.state.set_start()
                watched.state.set_weights_for(0, experiment.nudges_weights)
                for variable in (v for metric in self._metrics for v in metric.variables):
                    dtype = getattr(variable.dtype, "name", variable.dtype)
                    variable.assign(np.zeros(variable.shape, dtype))
                if self.call.trains:
                    watched.set_optimizers(experiment, 0)
                watched.set_batch(batch, experiment)
                leaves = self._leaves(batch)
                may_be_idle = self.call.trains and not self._feeds_optimizer
                slots_before = watched.read_slots() if may_be_idle else {}
            result = self._loaded[0].with_leaves(leaves)
            with own_code("reading a step"):
                reading = self._read(result)
                if may_be_idle:
                    reading[Kind.SLOTS] = _of_changed_optimizers(reading[Kind.SLOTS], slots_before)
                observer.keep(batch.phase, batch.number, reading)
                if experiment is COMPARED:
                    watched.note_compared(batch, reading)
                    watched.state.keep_end()
                    self._result = result
        return result

    def resolution(self) -> Dict[str, float]:
        return self._watched.state.resolution()

    def describe(self) -> None:
        self._watched.describe(self.call.id)

    def finish(self) -> None:
        self._watched.state.set_end()
        self._first = self._first or self._loaded

    def run_unchecked(self, arguments: StrategyCall) -> Any:
        """Makes the call, unless the last replay's result will do, which saves tracing it."""
        parts = (part for leaf in nests.leaves(self._result) for part in arguments.parts(leaf))
        is_numbers = not any(np.ndim(part) for part in parts if hasattr(part, "shape"))
        if self.call.count == 1 and self.batch_sizes:
            for counter, _ in self._amounts:  # the replays have taken them further
                counter.assign(self._at_first_call[id(counter)])
            if is_numbers:
                return self.advance(arguments, self._result)
        with own_code("listing the script's variables"):
            self._collect(arguments)
            size = self.batch_size(arguments)
        with self._watching():
            self._watched.set_batch(Batch(self.call.method, 0, size, size))
            result = arguments.with_leaves(arguments.leaves)
        self._watched.take_gradients()
        return result

    def advance(self, arguments: StrategyCall, result: Any) -> Any:
        for counter, amount in self._amounts:
            counter.assign(variables.read(counter) + amount)
        return self.unshared(result)

    def unshared(self, result: Any) -> Any:
        return nests.unshared(result)

    @property
    def can_repeat(self) -> bool:
        return self._first is not None

    def repeat(self, state_id: str, names_of: str) -> CheckedCall:
        """Checks the first step again from the present state, and then puts that state back."""
        assert self._first
        self._loaded = self._first
        self._watch(state_id, names_of)
        call = self.repeat_first()
        self._watched.state.set_start()
        return call

    def note_reduction(self, how: str, value: Any) -> None:
        """Notes how the script combines what the replicas returned."""
        reduced = {id(leaf) for leaf in sys.modules["tensorflow"].nest.flatten(value)}
        for name, leaf in _named(self._result).items():
            if id(leaf) in reduced:
                self.call.reductions[name] = how

    def _collect(self, arguments: StrategyCall) -> None:
        self.objects.collect(arguments.strategy, self._variable_ids)
        self.call.is_distributed = arguments.strategy.num_replicas_in_sync == self.script.devices

    def _watch(self, *state_ids: str) -> None:
        self._watched = WatchedModel(self.script, self.call, "tensorflow", self.objects, *state_ids)

    def _watching(self) -> Any:
        return self._watched.watching(self.objects.strategy, self.call.id)

    def _read(self, result: Any) -> Reading:
        reading: Reading = {Kind.LOGS: {}, Kind.OUTPUTS: {}, Kind.REPLICA_MEAN: {}}
        for name, leaf in _named(result).items():
            parts = [nests.dense(p) for p in self._loaded[0].parts(leaf) if hasattr(p, "shape")]
            if not (parts and (parts[0].dtype.kind in "biuf" or "float" in parts[0].dtype.name)):
                continue
            if len(parts) > 1 and len({part.shape for part in parts}) == 1:
                reading[Kind.REPLICA_MEAN][name] = sketch(np.mean(np.array(parts, np.float64), 0))
            if parts[0].ndim or len(parts) == 1:
                whole = np.concatenate([part.ravel() for part in parts])
                reading[Kind.OUTPUTS if parts[0].ndim else Kind.LOGS][name] = sketch(whole)
                self.call.result_sizes.setdefault(name, whole.size)
        metrics = variables.by_name((metric.name, metric) for metric in self._metrics)
        reading[Kind.LOGS].update(readers.read_values({n: m.result() for n, m in metrics.items()}))
        logged = self.script.shared.once(f"{self.call.id}.metrics", lambda: list(metrics))
        if self.is_written_apart:  # the step for several devices may leave a metric to its caller
            reading[Kind.LOGS] = {n: v for n, v in reading[Kind.LOGS].items() if n in logged}
        watched = self._watched
        changes = watched.read_training() if self.call.trains else readers.read_state(watched.state)
        reading[Kind.REPLICA_MEAN].update(changes[Kind.REPLICA_MEAN])
        return {**changes, **reading}

    def _leaves(self, batch: Batch) -> List[Any]:
        """Returns the stored tensors, with the batch split among this run's replicas."""
        tf, (arguments, values), leaves = sys.modules["tensorflow"], self._loaded, []
        for own, (is_batch, value) in zip(arguments.leaves, values):
            if is_batch and batch.rows is not None:
                value = nests.take(value, batch.rows)
            is_array = isinstance(value, np.ndarray)
            if is_batch:
                dtype = arguments.parts(own)[0].dtype
                leaves.append(arguments.split(tf.constant(value, dtype) if is_array else value))
            elif is_array and isinstance(own, tf.Tensor) and own.shape == value.shape:
                leaves.append(tf.constant(value, own.dtype))
            else:
                leaves.append(own)
        return leaves


def _of_changed_optimizers(slots: Dict[str, Any], before: Dict[str, Any]) -> Dict[str, Any]:
    """Leaves out each optimizer that a step has left alone.

    Another step builds that one, and in some runs only later.
    """
    changed = {
        n.partition("/")[0] for n in slots if not np.array_equal(slots[n], before.get(n, ()))
    }
    return {name: slot for name, slot in slots.items() if name.partition("/")[0] in changed}


def _named(result: Any) -> Dict[str, Any]:
    """Names what a step returned."""
    if isinstance(result, dict):
        items: Any = result.items()
    elif isinstance(result, (list, tuple)):
        items = enumerate(result)
    else:
        return {} if result is None else {"result": result}
    return {
        name.replace("result", f"result/{key}", 1): leaf
        for key, item in items
        for name, leaf in _named(item).items()
    }
