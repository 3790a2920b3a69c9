"""Runs a Keras method once over recorded batches, and reads what each step does."""

import re
from typing import TYPE_CHECKING, Any, Dict, Iterable, List, Optional, Tuple

from replicheck_probe._check.drivers.keras_job import step_reader, steps, traits
from replicheck_probe._check.drivers.keras_job.data import ARRAYS, Data
from replicheck_probe._check.drivers.keras_job.step_reader import Reading
from replicheck_probe._check.script_run import AS_WRITTEN, COMPARED, NUDGED, OWN_STATISTICS, WARM_UP
from replicheck_probe._runner.hook_errors import own_code

if TYPE_CHECKING:
    from replicheck_probe._check.drivers.keras_job.checked_call import CheckedCall

TRAINING = ("fit", "train_on_batch")
# On one device a gradient is N times that of a replica, so it overflows at a lower scale.
SAFE_LOSS_SCALE = 16.0
_DATA_ARGUMENTS = re.compile(
    r"x|y|sample_weight|batch_size|steps|steps_per_epoch|validation_\w+|initial_epoch|epochs"
    r"|workers|use_multiprocessing"
)


class Pass(steps.StepObserver):
    def __init__(
        self,
        call: "CheckedCall",
        name: str,
        data: Dict[str, Data],
        numbers: Optional[Dict[str, List[int]]] = None,
    ) -> None:
        """`numbers` says which of the recorded batches `data` has, if not the first ones."""
        self._call = call
        self.name = name
        self._data = data
        self._numbers = numbers or {}
        self._step: Optional[Tuple[str, int]] = None
        self._rates: Dict[str, float] = {}
        self.readings: Dict[Tuple[str, int], Reading] = {}  # by phase and step

    @property
    def has_begun(self) -> bool:
        return self._step is not None

    def run(self, callbacks: Iterable[Any] = ()) -> Any:
        """Returns what the method returns. An exception is the script's own."""
        call = self._call
        with own_code(f"preparing {call.method}"):
            arguments = self._arguments(list(callbacks))
        if "callbacks" in arguments:
            result = call.real(call.model, **arguments)
        else:
            result = self._run_one_batch(arguments)
        if self.name in (COMPARED, OWN_STATISTICS):
            with own_code(f"reading the result of {call.method}"):
                self._read_result(result)
        return result

    def _arguments(self, callbacks: List[Any]) -> Dict[str, Any]:
        call = self._call
        arguments = {k: v for k, v in call.given.items() if not _DATA_ARGUMENTS.fullmatch(k)}
        arguments.update(self._data[call.method].arguments(call.keras))
        if call.method.endswith("_on_batch"):
            return arguments
        arguments.update(
            verbose=0, callbacks=steps.around(call.keras, callbacks, self, call.method)
        )
        if call.method == "fit":
            arguments["shuffle"] = False
        if "validation" in self._data:
            given = self._data["validation"].arguments(call.keras)
            arguments["validation_data"] = given["x"]
            if self._data["validation"].form == ARRAYS:
                arrays = (given["x"], given.get("y"), given.get("sample_weight"))
                arguments["validation_data"] = arrays if "sample_weight" in given else arrays[:2]
                arguments["validation_batch_size"] = given["batch_size"]
        return arguments

    def _run_one_batch(self, arguments: Dict[str, Any]) -> Any:
        call = self._call
        self.before_step(call.method, 0)
        result = call.real(call.model, **arguments)
        if call.method == "predict_on_batch":
            logs = {"outputs": result}
        elif isinstance(result, dict):
            logs = result
        else:
            values = result if isinstance(result, list) else [result]
            logs = dict(zip(["loss", *(f"result[{i}]" for i in range(1, len(values)))], values))
        self.after_step(call.method, logs)
        return result

    def before_step(self, phase: str, batch: int) -> None:
        call = self._call
        with own_code(f"preparing a step of {phase}"):
            step = self._numbers[phase][batch] if phase in self._numbers else batch
            is_first, self._step = not self.has_begun, (phase, step)
            rows = self._data[phase].sizes[batch]
            call.job.run.note_step(call.note, phase, step)
            if call.instruments.replicas:
                distinct = call.job.run.distinct_rows(self.name, rows, call.own_rows[phase])
                is_adjusted = self.name not in (AS_WRITTEN, OWN_STATISTICS)
                call.instruments.replicas.set_step(rows, distinct, is_adjusted)
            if self.name == WARM_UP:
                return
            if is_first:
                call.state.set_start()
            if phase in TRAINING:
                call.state.set_weights_for(step, self.name == NUDGED)
                self._rates = call.rates.pin(step)
                if self.name != AS_WRITTEN:
                    for scale in call.loss_scales():
                        scale.assign(min(float(scale.numpy()), SAFE_LOSS_SCALE))
            elif batch == 0:
                after = len(call.data["fit"].sizes) if phase == "validation" else 0
                call.state.set_weights_for(after, self.name == NUDGED)

    def after_step(self, phase: str, logs: Optional[Dict[str, Any]]) -> None:
        call = self._call
        with own_code(f"reading a step of {phase}"):
            assert self._step
            if self.name == WARM_UP:
                return
            if phase.startswith("predict"):
                # Keras 3 may flatten a dict of outputs into the logs.
                is_nested = list(logs or ()) == ["outputs"]
                reading = step_reader.read_outputs(logs["outputs"] if logs and is_nested else logs)
            else:
                reading = step_reader.read_logs(call.model, logs)
            if phase in TRAINING:
                reading["gradient"] = call.instruments.gradients.take(call.state.weights)
                reading.update(step_reader.read_training(call.model, call.optimizers, call.state))
                reading.update(step_reader.read_state(call.state))
                reading["rate"] = step_reader.read_values(self._rates)
            self._keep(self._step, reading)
            if self.name == COMPARED:
                call.note_reading(
                    *self._step, traits.clipping(call.optimizers, reading.get("gradient", {}))
                )

    def before_epoch_callbacks(self) -> None:
        if self.name == COMPARED:
            self._call.let_callbacks_call(True)

    def after_epoch_callbacks(self) -> None:
        self._call.let_callbacks_call(False)

    def _read_result(self, result: Any) -> None:
        """Keeps what the script gets back, as a step after the last."""
        call = self._call
        after_last = (call.method, len(self._data[call.method].sizes))
        if call.method == "predict":
            self._keep(after_last, step_reader.read_outputs(result))
        elif call.method == "fit":
            logs = {name: values[-1] for name, values in result.history.items()}
            known = {name for reading in self.readings.values() for name in reading.get("logs", ())}
            for phase, prefix in (("fit", ""), ("validation", "val_")):
                own = {name: logs[prefix + name] for name in known if prefix + name in logs}
                if phase in self._data:
                    step = (phase, len(self._data[phase].sizes))
                    self._keep(step, {"logs": step_reader.read_values(own)})

    def _keep(self, step: Tuple[str, int], reading: Reading) -> None:
        self.readings.setdefault(step, {}).update(reading)
        self._call.job.run.keep(self._call.note, self.name, step, reading)
