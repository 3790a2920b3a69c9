"""One step function of a TensorFlow loop, watched as the steps of Keras's `fit` are."""

import sys
from typing import Any, Dict, List, Optional

import numpy as np

from replicheck_probe._check.drivers.keras_job import made, nests, step_reader, traits, variables
from replicheck_probe._check.drivers.keras_job.instruments import Instruments
from replicheck_probe._check.drivers.keras_job.learning_rate import LearningRates
from replicheck_probe._check.drivers.keras_job.model_state import ModelState
from replicheck_probe._check.drivers.keras_job.one_pass import SAFE_LOSS_SCALE
from replicheck_probe._check.drivers.loop_step import NOISE_STEPS, CannotReplay, LoopStep
from replicheck_probe._check.drivers.tf_loop.call import Call
from replicheck_probe._check.drivers.tf_loop.objects import Objects
from replicheck_probe._check.script_lines import Source
from replicheck_probe._check.script_run import (
    AS_WRITTEN,
    COMPARED,
    NUDGED,
    OWN_ROWS,
    OWN_STATISTICS,
    TILED_ROWS,
    ScriptRun,
)
from replicheck_probe._check.sketch import sketch
from replicheck_probe._runner.hook_errors import own_code
from replicheck_probe._runner.values import ROUNDING

Reading = Dict[str, Dict[str, Any]]


class CheckedStep(LoopStep):
    def __init__(
        self,
        run: ScriptRun,
        call_id: str,
        name: str,
        function: Optional[Source],
        objects: Objects,
        instruments: Instruments,
    ) -> None:
        super().__init__(run, call_id, True, name, function)  # its first step tells if it trains
        self.objects = objects
        self._instruments = instruments
        self._result: Any = None
        self._metrics: List[Any] = []  # those that the step updates
        self._own_rows = 0
        self._first: Any = None  # the call and the values of the first step, once it has ended

    @property
    def can_repeat(self) -> bool:
        return self._first is not None

    def repeat(self, state_id: str, names_of: str) -> Dict[str, Any]:
        """Takes the first step again from the present state, and keeps that. Returns its note."""
        (call, values), run, objects = self._first, self.run, self.objects
        state = ModelState(objects, objects.optimizers, run.recording, state_id, names_of)
        rates = LearningRates(objects.optimizers, run, state_id)
        with self._instruments.watching(objects, objects.optimizers, self.note["id"]):
            reading = self._pass(call, COMPARED, 0, values, None, state, rates)
            if run.devices == 1:
                self._pass(call, NUDGED, 0, values, None, state, rates)
                self.keep("resolution", 0, state.resolution(reading))
            if self._needs_own_statistics:
                self._pass(call, OWN_STATISTICS, 0, values, None, state, rates)
        state.set_start()
        return self.note_of_first_step

    def store(self, call: Call) -> Any:
        tf, entries = sys.modules["tensorflow"], []
        for leaf in call.leaves:
            part = call.parts(leaf)[0]
            is_spread = isinstance(leaf, tf.distribute.DistributedValues)
            is_batch = bool(part.shape.rank) and (is_spread or self.run.devices == 1)
            value = call.joined(leaf) if is_batch else None if is_spread else leaf
            entries.append([is_batch, nests.encode(value, self.run.recording)])
        return entries

    def check_own(self, call: Call, step: int, stored: Any) -> Any:
        return self._check(call, step, stored)

    def replay(self, call: Call, step: int, stored: Any) -> None:
        if len(stored) != len(call.leaves):
            raise CannotReplay("it has other arguments there")
        self._check(call, step, stored)

    def run_own(self, call: Call) -> Any:
        """Where the replay's result has the right shapes, it saves a trace."""
        parts = (part for leaf in nests.leaves(self._result) for part in call.parts(leaf))
        is_numbers = not any(np.ndim(part) for part in parts if hasattr(part, "shape"))
        if self.note["count"] == 1 and self.rows and is_numbers:
            return self._result
        with self._watching(call):
            rows = self.rows_in(call)
            self._set_step(rows, rows, True)
            result = call.with_leaves(call.leaves)
        self._instruments.gradients.take(variables.weights_of(self.objects))  # not a later step's
        return result

    def rows_in(self, call: Call) -> int:
        firsts = (call.parts(leaf) for leaf in call.leaves if call.parts(leaf)[0].shape.rank)
        return sum(map(nests.row_count, next(firsts, ())))

    def note_reduction(self, how: str, value: Any) -> None:
        """Notes how the script combines what the replicas returned."""
        reduced = {id(leaf) for leaf in sys.modules["tensorflow"].nest.flatten(value)}
        for name, leaf in _named(self._result).items():
            if id(leaf) in reduced:
                self.note.setdefault("reductions", {})[name] = how

    def _check(self, call: Call, step: int, stored: Any) -> Any:
        run, objects = self.run, self.objects
        with own_code("loading the arguments of a step"):
            values = [(is_batch, nests.decode(value, run.recording)) for is_batch, value in stored]
            rows = nests.row_count([value for is_batch, value in values if is_batch])
            if step == 0:
                own = [call.joined(leaf) for leaf, value in zip(call.leaves, values) if value[0]]
                self._own_rows = nests.row_count(own)
            if self._own_rows < rows and rows % run.devices and not self._own_rows % run.devices:
                raise CannotReplay("its batch depends on the number of devices")
            self.begin(step, rows, self._own_rows)
        with self._watching(call):
            with own_code("preparing a step"):
                name = f"{self.note['id']}.{step}"
                state = ModelState(objects, objects.optimizers, run.recording, name)
                rates = LearningRates(objects.optimizers, run, name)
            if step == 0:
                self._build(call, values, state, rates)

            def run_pass(of_pass: str, order: Any = None) -> Reading:
                return self._pass(call, of_pass, step, values, order, state, rates)

            reading = run_pass(COMPARED)
            result = self._result
            with own_code("storing the model"):
                self._note_step(step, reading)
                state.keep_end()
            self._further_passes(step, rows, run_pass)
        with own_code("ending a step"):
            if step == 0 and run.devices == 1:
                self.keep("resolution", 0, state.resolution(reading))
            state.set_end()
            if rates.were_changed:
                run.notes.adjusted.add("the learning rate: that of the most devices in all runs")
        self._result, self._first = result, self._first or (call, values)
        return result

    def _watching(self, call: Call) -> Any:
        with own_code("listing the script's variables"):
            self.objects.collect(call.strategy)
        self.note["is_distributed"] = call.strategy.num_replicas_in_sync == self.run.devices
        return self._instruments.watching(self.objects, self.objects.optimizers, self.note["id"])

    def _build(self, call: Call, values: Any, state: ModelState, rates: LearningRates) -> None:
        """Takes a step, which creates what is made on first use, and shows what the step does."""
        objects, gradients = self.objects, self._instruments.gradients
        with own_code("preparing a step"):
            objects.has_gradient = False
            state.note_existing_slots()
            rates.pin_schedules()
            before = {
                id(v): variables.read(v)
                for v in (*objects.weights, *variables.metric_variables_of(objects).values())
            }
            rows = self.rows[0]
            self._set_step(rows, rows, True)
            leaves = self._leaves(call, values, None)
        call.with_leaves(leaves)
        with own_code("looking at a step"):
            objects.collect(call.strategy)

            def has_changed(variable: Any) -> bool:
                return not np.array_equal(before.get(id(variable), ()), variables.read(variable))

            self._metrics = [m for m in objects.metrics if any(map(has_changed, m.variables))]
            weights = variables.weights_of(objects)
            old = (w for w in weights.values() if w.trainable and id(w) in before)
            has_gradient = any(part.any() for part in gradients.take(weights).values())
            self.set_trains(has_gradient or objects.has_gradient or any(map(has_changed, old)))
            for variable in (*objects.weights, *variables.metric_variables_of(objects).values()):
                if id(variable) in before and has_changed(variable):
                    variable.assign(before[id(variable)])

    def _further_passes(self, step: int, rows: int, run_pass: Any) -> None:
        run, own = self.run, self._own_rows
        if self._needs_own_statistics:
            run_pass(OWN_STATISTICS)
        if run.explains:
            for name, order in run.replays(rows).items():
                run_pass(name, order)
            self.note["graph"] = self._instruments.graph()
        elif run.devices > 1:
            is_scaled = variables.loss_scales(self.objects.optimizers)
            if self.trains and (is_scaled or (self.note["has_batch_norm"] and step == 0)):
                run_pass(AS_WRITTEN)
        elif step < NOISE_STEPS:
            run_pass(NUDGED)
            if step == 0 and 0 < own < rows and not rows % own:
                run_pass(OWN_ROWS, np.arange(own))
                run_pass(TILED_ROWS, np.arange(rows) % own)

    @property
    def _needs_own_statistics(self) -> bool:
        return self.run.devices == 1 and "has_fixed_statistics" in self.note

    def _pass(
        self,
        call: Call,
        name: str,
        step: int,
        values: Any,
        order: Any,
        state: ModelState,
        rates: LearningRates,
    ) -> Reading:
        objects = self.objects
        with own_code("preparing a step"):
            state.set_start()
            state.set_weights_for(0, name == NUDGED)
            for metric in self._metrics:
                for variable in metric.variables:
                    variable.assign(
                        np.zeros(
                            variable.shape,
                            np.dtype(getattr(variable.dtype, "name", variable.dtype)),
                        )
                    )
            pinned = rates.pin(0) if self.trains else {}
            for scale in variables.loss_scales(objects.optimizers) if name != AS_WRITTEN else ():
                scale.assign(min(float(scale.numpy()), SAFE_LOSS_SCALE))
            rows = self.rows[step] if order is None else len(order)
            self._set_step(
                rows,
                self.run.distinct_rows(name, rows, self._own_rows),
                name not in (AS_WRITTEN, OWN_STATISTICS),
            )
            leaves = self._leaves(call, values, order)
        self._result = call.with_leaves(leaves)
        with own_code("reading a step"):
            reading = self._read_result(call)
            results = variables.by_name((m.name, m) for m in self._metrics)
            reading["logs"].update(
                step_reader.read_values({n: m.result() for n, m in results.items()})
            )
            reading.update(step_reader.read_state(state))
            if self.trains:
                reading["gradient"] = self._instruments.gradients.take(state.weights)
                reading.update(step_reader.read_training(objects, objects.optimizers, state))
                reading["rate"] = step_reader.read_values(pinned)
            self.keep(name, step, reading)
        return reading

    def _read_result(self, call: Call) -> Reading:
        reading: Reading = {"logs": {}, "outputs": {}, "parts": {}, "size": {}}
        for name, leaf in _named(self._result).items():
            parts = [nests.dense(part) for part in call.parts(leaf) if hasattr(part, "shape")]
            if not parts or (
                parts[0].dtype.kind not in "biuf" and "float" not in parts[0].dtype.name
            ):
                continue
            if len(parts) > 1 and len({part.shape for part in parts}) == 1:
                reading["parts"][name] = sketch(np.mean(np.array(parts, np.float64), 0))
            if parts[0].ndim or len(parts) == 1:
                whole = np.concatenate([part.ravel() for part in parts])
                reading["outputs" if parts[0].ndim else "logs"][name] = sketch(whole)
                reading["size"][name] = whole.size
        return reading

    def _leaves(self, call: Call, values: Any, order: Any) -> List[Any]:
        tf, leaves = sys.modules["tensorflow"], []
        for own, (is_batch, value) in zip(call.leaves, values):
            if is_batch:
                value = value if order is None else nests.take(value, order)
                is_plain = isinstance(value, np.ndarray)
                leaves.append(
                    call.split(tf.constant(value, call.parts(own)[0].dtype) if is_plain else value)
                )
            elif (
                isinstance(value, np.ndarray)
                and isinstance(own, tf.Tensor)
                and own.shape == value.shape
            ):
                leaves.append(tf.constant(value, own.dtype))
            else:
                leaves.append(own)
        return leaves

    def _set_step(self, rows: int, distinct_rows: int, synchronise: bool) -> None:
        if self._instruments.replicas:
            self._instruments.replicas.set_step(rows, max(1, distinct_rows), synchronise)

    def _note_step(self, step: int, reading: Reading) -> None:
        note, objects, run = self.note, self.objects, self.run
        for limit, is_reached in traits.clipping(
            objects.optimizers, reading.get("gradient", {})
        ).items():
            if self.trains:
                note["clipping"].setdefault(limit, []).extend([step] if is_reached else [])
        if step:
            return
        if run.cell.adapter:
            run.cell.adapter.update_used()
        dtypes = {str(getattr(layer, "compute_dtype", "")) for layer in objects._flatten_layers()}
        note["least_noise"] = max((ROUNDING.get(dtype, 0.0) for dtype in dtypes), default=0.0)
        note["has_batch_norm"] = self.trains and self._instruments.trains_batch_norm(objects)
        if self.trains and self._instruments.fixes_statistics(objects):
            note["has_fixed_statistics"] = True
        note["sources"]["optimizer"] = made.choices(None, objects.optimizers, "")["optimizer"]
        self._instruments.note_draws(note, run.devices)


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
