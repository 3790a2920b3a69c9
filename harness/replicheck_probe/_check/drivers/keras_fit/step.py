"""A call of fit, evaluate, predict or a `*_on_batch` method, cut down to a few batches.

Keras owns the loop, so each experiment calls the real method, and callbacks see its steps.
"""

import re
from typing import Any, Dict, List, Optional, Set

import numpy as np

from replicheck_probe._check.drivers.keras_fit import callbacks
from replicheck_probe._check.drivers.keras_fit.data import ARRAYS, Data
from replicheck_probe._check.drivers.keras_fit.method_run import MethodRun
from replicheck_probe._check.engine.experiments import COMPARED, Batch, Experiment
from replicheck_probe._check.engine.step import Observer, Step, run_experiments
from replicheck_probe._check.keras import tracking, variables
from replicheck_probe._check.keras.model_parts import OneModel, keras_of
from replicheck_probe._check.keras.watched_model import WatchedModel
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import definition
from replicheck_probe._check.tensorflow import nests
from replicheck_probe._check.trace import CheckedCall
from replicheck_probe._frameworks.private import keras as private
from replicheck_probe._hooks.errors import own_code

_MODES = {"fit": "train", "train": "train", "evaluate": "test", "test": "test"}
_DATA_ARGUMENTS = re.compile(
    r"x|y|sample_weight|batch_size|steps|steps_per_epoch|validation_\w+|initial_epoch|epochs"
    r"|workers|use_multiprocessing"
)
_warmed_up: Set[int] = set()  # the models that have taken a step to be built


class KerasStep(Step):
    def __init__(
        self,
        script: ScriptRun,
        call: CheckedCall,
        real: Any,
        given: Dict[str, Any],
        data: Dict[str, Data],
        state_id: str,
        names_of: str = "",
    ) -> None:
        """`given` has the arguments of the real method by name, and `data` the batches by phase."""
        super().__init__(script, call)
        self.real, self.given, self.data = real, given, data
        self.model = given["self"]
        self._keras = keras_of(self.model)
        self._parts = OneModel(self.model, with_optimizers=call.trains)
        self._backend = self._keras.backend.backend()
        self._watched = WatchedModel(script, call, self._backend, self._parts, state_id, names_of)
        self._mode = _MODES.get(call.method.partition("_")[0], "predict")
        self._callbacks, dropped = callbacks.split(given.get("callbacks"))
        self._history: Any = None
        if dropped:
            names = ", ".join(sorted({type(callback).__name__ for callback in dropped}))
            script.trace.adjusted.add(f"callbacks: dropped ({names})")

    def check(self, may_warm_up: bool = True) -> Any:
        """Runs the experiments, and returns what the script should get."""
        call, trace = self.call, self.script.trace
        self._may_warm_up = may_warm_up
        with own_code(f"preparing {call.method}"):
            if self._backend == "jax" and self._parts.seeds():
                call.random_layout = "own"
            if any(variables.inner(o) is not o for o in self._parts.optimizers.values()):
                trace.traits.add("loss-scaling")
                trace.adjusted.add("the loss scale: lowered, and then run as written")
            self._watched.rates.pin_schedules()
        batches = [
            Batch(name, number, size, phase.own_batch_size)
            for name, phase in call.phases.items()
            for number, size in enumerate(phase.batch_sizes)
        ]
        strategy = getattr(self.model, "distribute_strategy", None)
        with self._watched.watching(strategy, (id(self.model), self._mode)):
            result = run_experiments(self, batches)
        with own_code(f"ending {call.method}"):
            return self._as_if_whole(result)

    def run(self, experiment: Experiment, batches: List[Batch], observer: Observer) -> Any:
        method = MethodRun(self.script, self.call, self._watched, experiment, batches, observer)
        if experiment is not COMPARED:
            return self._call_method(method, [])
        result = self._compare(method)
        with own_code("storing the model"):
            self._history = getattr(self.model, "history", None)
            if self.call.trains:
                self._watched.state.keep_end()
        return result

    def resolution(self) -> Dict[str, float]:
        return self._watched.state.resolution()

    def describe(self) -> None:
        self._watched.describe((id(self.model), self._mode))
        self.call.step_source = definition(getattr(self.model, f"{self._mode}_step"))
        self.call.compile_source = tracking.source_of(self.model)

    def finish(self) -> None:
        if self.call.method == "fit":
            self.model.history = self._history
        if self.call.trains:
            self._watched.state.set_end()
        elif self.script.devices == 1:  # the weights were nudged
            self._watched.state.set_start()

    def _compare(self, method: MethodRun) -> Any:
        """Runs the method. If Keras refuses a model that has no `call`, it notes that."""
        try:
            self._warm_up(method.batches[0])
            return self._call_method(method, self._callbacks)
        except RuntimeError as error:
            has_call = type(self.model).call is not self._keras.Model.call
            if has_call or method.has_begun or not self._builds_before_step():
                raise
            self.call.build_error = f"{type(error).__name__}: {str(error).partition('. ')[0]}"
        self.script.trace.adjusted.add(
            "a model with no call(): not built first, so that it can run"
        )
        setattr(self.model, private.SYMBOLIC_BUILD.name, lambda *arguments, **keywords: None)
        return self._compare(method)

    def _builds_before_step(self) -> bool:
        method = self.call.method
        if method.endswith("_on_batch") or private.SYMBOLIC_BUILD.name in vars(self.model):
            return False
        is_jax = self._backend == "jax"
        return is_jax or (method != "predict" and private.builds_under_its_strategy(self.model))

    def _warm_up(self, batch: Batch) -> None:
        """Takes one step if that creates the weights, which could not be set before it."""
        is_built = id(self.model) in _warmed_up or all(part.built for part in self._parts.layers())
        if self._may_warm_up and not (is_built or self._builds_before_step()):
            self._watched.state.note_existing_slots()
            unread = MethodRun(self.script, self.call, self._watched, COMPARED, [batch], None)
            self._call_method(unread, [])
            self._watched.take_gradients()
            _warmed_up.add(id(self.model))

    def _call_method(self, method: MethodRun, own_callbacks: List[Any]) -> Any:
        name = self.call.method
        with own_code(f"preparing {name}"):
            arguments = self._arguments(method.batches)
        if name.endswith("_on_batch"):
            method.before_step(name, 0)
            result = self.real(self.model, **arguments)
            method.after_step(name, _as_logs(name, result))
            return result
        watched = callbacks.around(self._keras, own_callbacks, method, name)
        result = self.real(self.model, **dict(arguments, verbose=0, callbacks=watched))
        method.after_call(result)
        return result

    def _arguments(self, batches: List[Batch]) -> Dict[str, Any]:
        """Returns the script's arguments, with these batches as the data."""
        arguments = {k: v for k, v in self.given.items() if not _DATA_ARGUMENTS.fullmatch(k)}
        del arguments["self"]
        if self.call.method == "fit":
            arguments["shuffle"] = False
        for phase, data in self.data.items():
            own = [batch for batch in batches if batch.phase == phase]
            given = data.of(own).arguments(self._keras) if own else None
            if given and phase != "validation":
                arguments.update(given)
            elif given and data.form == ARRAYS:
                arrays = (given["x"], given.get("y"), given.get("sample_weight"))
                arguments["validation_data"] = arrays if "sample_weight" in given else arrays[:2]
                arguments["validation_batch_size"] = given["batch_size"]
            elif given:
                arguments["validation_data"] = given["x"]
        return arguments

    def _as_if_whole(self, result: Any) -> Any:
        """Stretches a result to the length that the script's later lines expect."""
        method, data = self.call.method, self.data[self.call.method]
        if method == "fit":
            callbacks.fill_history(result, self.given)
        elif method.startswith("predict"):
            own_size = self.call.phases[method].own_batch_size
            expected = own_size if method == "predict_on_batch" else data.total_rows
            ratio = (expected or sum(data.sizes)) / sum(data.sizes)
            if ratio != 1:
                self.script.trace.adjusted.add("predictions: those of a few batches, repeated")
                return nests.map_leaves(lambda leaf: _stretched(leaf, ratio), result)
        return result


def _as_logs(method: str, result: Any) -> Optional[Dict[str, Any]]:
    """Returns the result of a `*_on_batch` method as the logs that a callback would get."""
    if method == "predict_on_batch":
        return {"outputs": result}
    if isinstance(result, dict):
        return result
    values = result if isinstance(result, list) else [result]
    return dict(zip(["loss", *(f"result[{i}]" for i in range(1, len(values)))], values))


def _stretched(leaf: Any, ratio: float) -> Any:
    rows = nests.row_count(leaf)
    return nests.take(leaf, np.arange(round(rows * ratio)) % rows) if rows else leaf
