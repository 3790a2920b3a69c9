"""Sets the state before each step of one run of a Keras method, and reads what the step did."""

from typing import Any, Dict, List, Optional, Set

from replicheck_probe._check.drivers.keras_fit.callbacks import StepListener
from replicheck_probe._check.engine.experiments import COMPARED, Batch, Experiment
from replicheck_probe._check.engine.step import Observer
from replicheck_probe._check.keras import readers
from replicheck_probe._check.keras.model_parts import OneModel
from replicheck_probe._check.keras.watched_model import WatchedModel
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.trace import TRAINING, CheckedCall, Kind
from replicheck_probe._hooks.errors import own_code


class MethodRun(StepListener):
    def __init__(
        self,
        script: ScriptRun,
        call: CheckedCall,
        watched: WatchedModel,
        experiment: Experiment,
        batches: List[Batch],
        observer: Optional[Observer],
    ) -> None:
        """Without an observer the run only builds the model, so it sets and reads nothing."""
        self._script, self._call, self._watched = script, call, watched
        self._experiment, self.batches, self._observer = experiment, batches, observer
        self._batch: Optional[Batch] = None
        self._log_names: Set[str] = set()

    @property
    def has_begun(self) -> bool:
        return self._batch is not None

    def before_step(self, phase: str, index: int) -> None:
        watched, nudges = self._watched, self._experiment.nudges_weights
        with own_code(f"preparing a step of {phase}"):
            is_first = not self.has_begun
            self._batch = batch = [b for b in self.batches if b.phase == phase][index]
            self._script.note_step(self._call, phase, batch.number)
            watched.set_batch(batch, self._experiment)
            if not self._observer:
                return
            if is_first:
                watched.state.set_start()
            if phase in TRAINING:
                watched.state.set_weights_for(batch.number, nudges)
                watched.set_optimizers(self._experiment, batch.number)
            elif index == 0:
                trained = self._call.phases["fit"].batch_sizes if phase == "validation" else ()
                watched.state.set_weights_for(len(trained), nudges)

    def after_step(self, phase: str, logs: Optional[Dict[str, Any]]) -> None:
        if not self._observer:
            return
        with own_code(f"reading a step of {phase}"):
            parts = self._watched.parts
            assert self._batch and isinstance(parts, OneModel)
            if phase.startswith("predict"):
                # Keras 3 may flatten a dict of outputs into the logs.
                is_nested = list(logs or ()) == ["outputs"]
                reading = readers.read_outputs(logs["outputs"] if logs and is_nested else logs)
            else:
                reading = readers.read_logs(parts, logs)
                self._log_names.update(reading[Kind.LOGS])
            if phase in TRAINING:
                reading.update(self._watched.read_training())
            self._observer.keep(phase, self._batch.number, reading)
            if self._experiment is COMPARED:
                self._watched.note_compared(self._batch, reading)

    def around_epoch_callbacks(self, is_before: bool) -> None:
        """Has the Keras calls of the script's callbacks checked, and not run on all their data."""
        self._script.is_busy = not is_before

    def after_call(self, result: Any) -> None:
        """Keeps what the script gets back, as a step after the last, if all batches have run."""
        counts = {name: len(phase.batch_sizes) for name, phase in self._call.phases.items()}
        is_whole = len(self.batches) == sum(counts.values()) and self.batches[0].rows is None
        if not (self._observer and is_whole) or self._experiment.nudges_weights:
            return
        with own_code(f"reading the result of {self._call.method}"):
            if self._call.method == "predict":
                self._observer.keep("predict", counts["predict"], readers.read_outputs(result))
            elif self._call.method == "fit":
                for phase, count in counts.items():
                    prefix = "val_" if phase == "validation" else ""
                    found = (n for n in self._log_names if prefix + n in result.history)
                    logs = {name: result.history[prefix + name][-1] for name in found}
                    self._observer.keep(phase, count, {Kind.LOGS: readers.read_values(logs)})
