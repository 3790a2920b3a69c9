"""Follows the Keras calls of a script, and decides which of them are checked."""

import collections
import contextlib
import copy
import os
from typing import Any, Dict, Iterator, List, Set, Tuple

from replicheck_probe._check.drivers.keras_fit.distribution import Distribution
from replicheck_probe._check.drivers.keras_fit.real_calls import note_keras
from replicheck_probe._check.drivers.keras_fit.step import KerasStep
from replicheck_probe._check.drivers.keras_fit.stored_batches import stored_batches
from replicheck_probe._check.engine.experiments import COMPARED
from replicheck_probe._check.engine.step import Observer
from replicheck_probe._check.keras import pairing, readers, variables
from replicheck_probe._check.keras.model_parts import OneModel, keras_of
from replicheck_probe._check.keras.model_state import ModelState
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_line
from replicheck_probe._check.tensorflow import nests
from replicheck_probe._check.trace import CheckedCall, Kind
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import arguments_by_name

# So many calls from one line are checked, for each model. `*_on_batch` has --steps instead.
_CALLS_FROM_A_LINE = 2
_BATCH_SIZES_FROM_A_LINE = 3
_MODELS_FROM_A_LINE = 3


class KerasCalls:
    def __init__(self, script: ScriptRun, distribution: Distribution) -> None:
        self._script = script
        self._trace = script.trace
        self._distribution = distribution
        self._counts: Dict[Any, int] = collections.Counter()
        self._results: Dict[Any, Any] = {}
        self._models: Dict[str, Dict[int, Any]] = {}  # by line, and by id
        self._sizes: Dict[Any, Dict[int, int]] = {}
        self._lines: Dict[str, List[str]] = {}  # from which each method was called
        self._saved: Set[str] = set()

    def compute(self, method: str, real: Any, *arguments: Any, **keywords: Any) -> Any:
        """Replaces fit, evaluate, predict and the `*_on_batch` methods."""
        script = self._script
        if script.is_internal:
            return real(*arguments, **keywords)
        given = arguments_by_name(real, arguments, keywords)
        if method == "fit" and given.get("epochs", 1) <= given.get("initial_epoch", 0):
            return real(*arguments, **keywords)
        with own_code(f"taking over {method}"):
            line, model = calling_line(), given["self"]
            place, is_due = self._place_in_loop(method, line, given)
        key = (method, line, place)
        if is_due:
            with self._checked(method, place, model) as call:
                self._results[key] = self._check(call, real, given)
        elif key in self._results:
            script.early_end.skip_call(f"further calls of {method} at {line}")
        else:
            script.early_end.end_here(f"what follows the first calls of {method} at {line}")
        return self._results[key] if method == "fit" else copy.deepcopy(self._results[key])

    def save(self, real: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        """Replaces the functions that save a model. Every run saves the same state."""
        if (
            self._script.is_internal
            or not self._trace.calls
            # As in a `finally`. On JAX, a call that raises leaves the model's variables empty.
            or self._trace.calls[-1].error
            or self._counts["save", calling_line(), ()] >= self._script.request.steps
        ):
            return real(model, *arguments, **keywords)
        self._saved.discard(_path_in(arguments, keywords))
        with self._checked("save", (), model) as call:
            self._set_state(call, model)
            result = real(model, *arguments, **keywords)
            self._saved.add(_path_in(arguments, keywords))
        return result

    def load_model(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        return self.load_weights(lambda _, *a, **k: real(*a, **k), None, *arguments, **keywords)

    def load_weights(self, real: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        """Compares what a load gives, if it reads a file that the script has saved."""
        script = self._script
        if script.is_internal or _path_in(arguments, keywords) not in self._saved:
            return real(model, *arguments, **keywords)
        with self._checked("load", (), model) as call:
            if model is not None:
                self._set_state(call, model)
            result = real(model, *arguments, **keywords)
            with own_code("reading a loaded model"):
                parts = OneModel(result if model is None else model)
                call.is_distributed = True  # the file was written by a distributed model
                weights = pairing.paired_weights(parts, script.shared, call.id)
                reading = {
                    Kind.WEIGHTS: {name: readers.read_copies(w) for name, w in weights.items()},
                    Kind.SLOTS: readers.sketches(variables.slots_of(parts.optimizers)),
                }
                Observer(script, call, COMPARED).keep("load", 0, reading)
        return result

    def apply(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        """Replaces the methods that apply gradients, to notice a loop of the script's own."""
        if not self._script.is_busy and not self._trace.unchecked_update:
            self._trace.unchecked_update = calling_line()
        return real(*arguments, **keywords)

    def _check(self, call: CheckedCall, real: Any, given: Dict[str, Any]) -> Any:
        if call.method == "fit" and type(given.get("x")).__name__.startswith("DistributedDataset"):
            # The steps run on a plain dataset, which Keras may take where it refuses this one.
            own = {name: given.get(name) for name in ("x", "steps_per_epoch", "class_weight")}
            real(given["self"], epochs=0, verbose=0, **own)
        data = stored_batches(self._script, call, given)
        with own_code(f"taking over {call.method}"):
            call.is_distributed = self._distribution.covers(given["self"])
        if not all(batches.sizes for batches in data.values()):
            rest = {name: value for name, value in given.items() if name != "self"}
            return real(given["self"], **rest)  # Keras says what is wrong with no data
        with own_code(f"taking over {call.method}"):
            step = KerasStep(self._script, call, real, given, data, call.id)
            self._script.remember(step)
        return step.check()

    def _place_in_loop(
        self, method: str, line: str, given: Dict[str, Any]
    ) -> Tuple[Tuple[int, int], bool]:
        """Numbers a call's model and batch size among its line's, and says if it is checked."""
        models = self._models.setdefault(line, {})
        models.setdefault(id(given["self"]), given["self"])  # so that its id is not used again
        model, size = list(models).index(id(given["self"])), 0
        if all(hasattr(leaf, "shape") for leaf in nests.leaves(given.get("x"))):
            sizes = self._sizes.setdefault((method, line, model), {})
            size = sizes.setdefault(nests.row_count(given.get("x")), len(sizes))
        most = self._script.request.steps if method.endswith("_on_batch") else _CALLS_FROM_A_LINE
        is_due = model < _MODELS_FROM_A_LINE and size < _BATCH_SIZES_FROM_A_LINE
        return (model, size), is_due and self._counts[method, line, (model, size)] < most

    @contextlib.contextmanager
    def _checked(self, method: str, place: Tuple[int, ...], model: Any) -> Iterator[CheckedCall]:
        """Adds a call to the trace, and notes how the block that makes it ends."""
        with own_code(f"taking over {method}"):
            if not self._trace.keras:
                note_keras(self._script, keras_of(model))
                self._trace.adjusted.add(
                    "each Keras call: cut to a few batches, to check its steps"
                )
            line = calling_line()
            number = self._counts[method, line, place]
            self._counts[method, line, place] += 1
            # Not by the line's number: one device and several may each have their own branch.
            lines = self._lines.setdefault(method, [])
            lines += [] if line in lines else [line]
            call_id = "-".join(map(str, (method, lines.index(line), *place, number)))
            call = self._script.add_call(call_id, method)
        with self._script.inside(call):
            yield call

    def _set_state(self, call: CheckedCall, model: Any) -> None:
        with own_code("setting the state of a model"):
            ModelState(OneModel(model), self._script.shared, call.id).set_start()


def _path_in(arguments: Tuple[Any, ...], keywords: Dict[str, Any]) -> str:
    path = arguments[0] if arguments else keywords.get("filepath")
    return os.path.realpath(path) if isinstance(path, (str, os.PathLike)) else repr(path)
