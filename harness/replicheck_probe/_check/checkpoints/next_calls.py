"""Has a loaded model of Keras or TensorFlow predict and take a step, on a batch of the script's."""

from typing import Any, Callable, Dict, List, Optional

import numpy as np

from replicheck_probe._check.checkpoints import loaded_state
from replicheck_probe._check.checkpoints.trial import PREDICT, STEP, Trial
from replicheck_probe._check.drivers.keras_job import step_reader, variables
from replicheck_probe._check.drivers.keras_job.checked_call import CheckedCall
from replicheck_probe._check.drivers.keras_job.data import ARRAYS, ONE_BATCH, Data
from replicheck_probe._check.drivers.keras_job.learning_rate import LearningRates
from replicheck_probe._check.drivers.keras_job.model_state import ModelState
from replicheck_probe._check.drivers.keras_job.one_pass import TRAINING, Pass
from replicheck_probe._check.drivers.tf_loop.checked_step import CheckedStep
from replicheck_probe._check.script_run import COMPARED, ScriptRun
from replicheck_probe._runner.values import ROUNDING

_MADE_UP_ROWS, _MADE_UP_LENGTH = 4, 32


class _OneBatch(CheckedCall):
    """A call on the first batch of one of the script's, from the state that the model has now."""

    def __init__(self, trial: Trial, source: CheckedCall, model: Any, trains: bool) -> None:
        method = source.method if trains else "predict"
        note = _note(method, source.note["line"])
        real = source.real if trains else source.keras.Model.predict
        given = dict(source.given, callbacks=None) if trains else {}
        super().__init__(source.job, note, model, real, given)
        own, recording = trial.own_id(), trial.run.recording
        self.state = ModelState(model, self.optimizers, recording, own, f"{trial.id}.called")
        self.rates = LearningRates(self.optimizers, trial.run, own)
        data = source.data[source.method]
        data = data if data.form == ONE_BATCH else data.only([0])
        if not trains and data.form in (ARRAYS, ONE_BATCH):
            data = Data(ARRAYS, [(data.content[0][0], None, None)], data.sizes)
        self._batch = data._replace(total_rows=None, last_batch="run")

    def _read_data(self) -> None:
        self.own_rows[self.method] = self._batch.sizes[0]
        self.data[self.method] = self._for_this_run(self.method, self._batch)

    def _build_if_needed(self) -> None:
        """A step to build it would change what was loaded."""

    def _further_passes(self, compared: Pass) -> None:
        if self._devices == 1:
            self._measure_noise(compared)


def calls_of(run: ScriptRun, model: Any) -> List[CheckedCall]:
    """Returns the script's calls of this model that ended, with the last one to train last."""
    calls = (c for c in run.checked if isinstance(c, CheckedCall) and c.model is model)
    ended = (call for call in calls if call.note["has_ended"] and call.data[call.method].sizes)
    return sorted(ended, key=lambda call: call.method in TRAINING)


def with_new_model(trial: Trial, loaded: Any, saved: Optional[Any]) -> None:
    """`saved` is this run's model in the place of the one that the baseline saved."""
    calls = _as_in_first_run(trial, calls_of(trial.run, saved))
    if calls:
        _call_keras(trial, calls[-1], loaded, bool(variables.optimizers_of(loaded)))
    else:
        _predict_made_up(trial, loaded)


def load_in_place(
    trial: Trial, holder: Any, optimizers: Any, models: List[Any], load: Callable[[], Any]
) -> None:
    """Loads into the variables of `holder`, and repeats the script's calls that use them.

    Then it undoes their steps, since the next checkpoint was saved from the same state.
    """
    run = trial.run
    state = loaded_state.state_of(trial, "saved", holder, optimizers)
    own = {id(variables.in_backend(weight)) for weight in state["weights"].values()}

    def uses_them(model: Any) -> bool:
        return any(id(variables.in_backend(weight)) in own for weight in model.weights)

    called = {id(c.model): c.model for c in run.checked if isinstance(c, CheckedCall)}
    calls = [c for model in called.values() if uses_them(model) for c in calls_of(run, model)]
    calls = _as_in_first_run(trial, sorted(calls, key=lambda call: call.method in TRAINING))[-1:]
    steps = [s for s in run.checked if isinstance(s, CheckedStep) and s.can_repeat]
    steps = [] if calls else [step for step in steps if uses_them(step.objects)]
    around = [(call.model, variables.optimizers_of(call.model)) for call in calls]
    around += [(step.objects, step.objects.optimizers) for step in steps[:1]]
    called_states = [loaded_state.state_of(trial, "called", *parts) for parts in around]
    for of_calls in called_states:
        loaded_state.pin(trial, "called", of_calls)
    loaded_state.load_in_place(trial, state, load)
    for call in calls:
        _call_keras(trial, call, call.model, True)
    if not (calls or any(not step.trains for step in steps)) and models:
        _predict_made_up(trial, models[0])
    for step in steps:
        with trial.stage(STEP if step.trains else PREDICT):
            trial.add_call(step.repeat(trial.own_id(), f"{trial.id}.called"))
    for of_calls in called_states:
        loaded_state.pin(trial, "called", of_calls)
    loaded_state.pin(trial, "saved", state)


def _as_in_first_run(trial: Trial, calls: List[CheckedCall]) -> List[CheckedCall]:
    """A run may have ended before or after the first run did."""
    ids = trial.run.recording.once(f"{trial.id}.calls", lambda: [c.note["id"] for c in calls[-1:]])
    return [call for call in calls if call.note["id"] in ids]


def _call_keras(trial: Trial, source: CheckedCall, model: Any, has_optimizer: bool) -> None:
    for number, seed in enumerate(variables.seeds_of(model).values()):
        variables.assign(seed, np.array([number, 0], variables.read(seed).dtype))
    for stage in (PREDICT, STEP) if has_optimizer and source.method in TRAINING else (PREDICT,):
        call = _OneBatch(trial, source, model, stage == STEP)
        with trial.stage(stage):
            call.run()
            trial.add_call(call.note)


def _predict_made_up(trial: Trial, model: Any) -> None:
    """For a model that no Keras method was called on: its inputs say what it takes."""
    forms = trial.run.recording.once(f"{trial.id}.inputs", lambda: _input_forms(model))
    if not forms:
        return
    random = np.random.RandomState(0)
    inputs = [(2 * random.rand(*shape)).astype(dtype) for shape, dtype in forms]
    with trial.stage(PREDICT):
        given = inputs[0] if len(inputs) == 1 else inputs
        first, second = (step_reader.read_outputs(model(given, training=False)) for _ in range(2))
        note = _note("predict", "made-up inputs")
        phase = {"rows": [forms[0][0][0]], "own_rows": forms[0][0][0], "last_batch": "run"}
        dtypes = (str(getattr(layer, "compute_dtype", "")) for layer in model._flatten_layers())
        note.update(phases={"predict": phase}, least_noise=max(ROUNDING.get(d, 0) for d in dtypes))
        if not all(map(np.array_equal, first["outputs"].values(), second["outputs"].values())):
            note["draws"] = "unmatched"
        trial.run.keep(note, COMPARED, ("predict", 0), first)
        trial.add_call(note)


def _input_forms(model: Any) -> List[Any]:
    forms = []
    for tensor in getattr(model, "inputs", None) or ():
        shape, dtype = list(tensor.shape), getattr(tensor.dtype, "name", tensor.dtype)
        if not (shape and dtype.startswith(("float", "int", "uint"))):
            return []
        rest = [size or _MADE_UP_LENGTH for size in shape[1:]]
        forms.append([[shape[0] or _MADE_UP_ROWS, *rest], dtype])
    return forms


def _note(method: str, line: str) -> Dict[str, Any]:
    note: Dict[str, Any] = {"id": method, "method": method, "line": line}
    note.update(phases={}, clipping={}, repeating={}, sources={})
    return note
