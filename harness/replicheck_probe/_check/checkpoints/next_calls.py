"""Has a loaded model of Keras or TensorFlow predict and take a step, on a batch of the script's."""

from typing import Any, Callable, List, Optional

import numpy as np

from replicheck_probe._check.checkpoints import loaded_state
from replicheck_probe._check.checkpoints.attempt import PREDICT, STEP, LoadAttempt
from replicheck_probe._check.drivers.keras_fit.data import ARRAYS, ONE_BATCH, Data
from replicheck_probe._check.drivers.keras_fit.step import KerasStep
from replicheck_probe._check.drivers.tf_loop.step import TensorFlowStep
from replicheck_probe._check.engine.experiments import COMPARED
from replicheck_probe._check.engine.step import Observer
from replicheck_probe._check.keras import readers, variables
from replicheck_probe._check.keras.model_parts import ModelParts, OneModel, keras_of
from replicheck_probe._check.trace import CheckedCall, Kind, Phase

_MADE_UP_BATCH_SIZE, _MADE_UP_LENGTH = 4, 32


def with_new_model(attempt: LoadAttempt, loaded: Any, saved: Optional[Any]) -> None:
    """Tries a newly loaded model. `saved` is this run's twin of the one that was saved."""
    source = _call_to_repeat(attempt, lambda model: model is saved)
    if source:
        _call_keras(attempt, source, loaded, bool(OneModel(loaded).optimizers))
    else:
        _predict_made_up(attempt, loaded)


def load_in_place(
    attempt: LoadAttempt, parts: ModelParts, models: List[Any], load: Callable[[], Any]
) -> None:
    """Loads into the variables of `parts`, and repeats the script's calls that use them.

    Then it undoes their steps, since the next checkpoint was saved from the same state.
    """
    state = loaded_state.state_of(attempt, "saved", parts)
    own = {id(variables.in_backend(weight)) for weight in state["weights"].values()}

    def uses_them(other: ModelParts) -> bool:
        return any(id(variables.in_backend(weight)) in own for weight in other.weights().values())

    source = _call_to_repeat(attempt, lambda model: uses_them(OneModel(model, False)))
    steps = [s for s in attempt.script.steps if isinstance(s, TensorFlowStep) and s.can_repeat]
    steps = [] if source else [step for step in steps if uses_them(step.objects)]
    called = [OneModel(source.model)] if source else [step.objects for step in steps[:1]]
    called_states = [loaded_state.state_of(attempt, "called", other) for other in called]
    for of_calls in called_states:
        loaded_state.pin(attempt, "called", of_calls)
    loaded_state.load_in_place(attempt, state, load)
    if source:
        _call_keras(attempt, source, source.model, True)
    elif models and all(step.call.trains for step in steps):
        _predict_made_up(attempt, models[0])
    for step in steps:
        with attempt.stage(STEP if step.call.trains else PREDICT):
            attempt.add_call(step.repeat(attempt.own_id(), f"{attempt.id}.called"))
    for of_calls in called_states:
        loaded_state.pin(attempt, "called", of_calls)
    loaded_state.pin(attempt, "saved", state)


def _call_to_repeat(attempt: LoadAttempt, fits: Callable[[Any], bool]) -> Optional[KerasStep]:
    """Returns the last call to train a model that fits, or else the last to use one.

    That is decided by the first run, since another may have ended before or after it.
    """
    steps = (s for s in attempt.script.steps if isinstance(s, KerasStep) and s.call.has_ended)
    found = sorted((step for step in steps if fits(step.model)), key=lambda step: step.call.trains)
    first = attempt.script.shared.once(f"{attempt.id}.call", lambda: found and found[-1].call.id)
    return next((step for step in found if step.call.id == first), None)


def _call_keras(attempt: LoadAttempt, source: KerasStep, model: Any, has_optimizer: bool) -> None:
    """Predicts and trains on the first batch of a call, from the state that the model has now."""
    for number, seed in enumerate(OneModel(model, False).seeds().values()):
        variables.assign(seed, np.array([number, 0], variables.read(seed).dtype))
    batch = source.data[source.call.method].only([0])._replace(total_rows=None)
    inputs = batch
    if batch.form in (ARRAYS, ONE_BATCH):
        inputs = Data(ARRAYS, [(batch.content[0][0], None, None)], batch.sizes)
    stages = [(PREDICT, "predict", keras_of(model).Model.predict, {"self": model}, inputs)]
    if has_optimizer and source.call.trains:
        given = dict(source.given, self=model, callbacks=None)
        stages.append((STEP, source.call.method, source.real, given, batch))
    for stage, method, real, given, data in stages:
        call = _one_batch(method, source.call.line, data.sizes[0])
        ids = (attempt.own_id(), f"{attempt.id}.called")
        step = KerasStep(attempt.script, call, real, given, {method: data}, *ids)
        with attempt.stage(stage):
            step.check(may_warm_up=False)  # a step to build it would change what was loaded
            attempt.add_call(call)


def _predict_made_up(attempt: LoadAttempt, model: Any) -> None:
    """Predicts with a model that no Keras method was called on. Its inputs say what it takes."""
    forms = attempt.script.shared.once(f"{attempt.id}.inputs", lambda: _input_forms(model))
    if not forms:
        return
    random = np.random.RandomState(0)
    inputs = [(2 * random.rand(*shape)).astype(dtype) for shape, dtype in forms]
    with attempt.stage(PREDICT):
        given = inputs[0] if len(inputs) == 1 else inputs
        first, second = (readers.read_outputs(model(given, training=False)) for _ in range(2))
        call = _one_batch("predict", "made-up inputs", len(inputs[0]))
        call.least_noise = OneModel(model, False).least_noise()
        if not all(map(np.array_equal, *(r[Kind.OUTPUTS].values() for r in (first, second)))):
            call.random_layout = "unmatched"
        Observer(attempt.script, call, COMPARED).keep("predict", 0, first)
        attempt.add_call(call)


def _input_forms(model: Any) -> List[Any]:
    forms = []
    for tensor in getattr(model, "inputs", None) or ():
        shape, dtype = list(tensor.shape), getattr(tensor.dtype, "name", tensor.dtype)
        if not (shape and dtype.startswith(("float", "int", "uint"))):
            return []
        rest = [size or _MADE_UP_LENGTH for size in shape[1:]]
        forms.append([[shape[0] or _MADE_UP_BATCH_SIZE, *rest], dtype])
    return forms


def _one_batch(method: str, line: str, size: int) -> CheckedCall:
    call = CheckedCall(method, method, line)
    call.phases[method] = Phase([size], size)
    return call
