"""Follows the Keras calls of a script, and decides which of them are checked."""

import collections
import copy
import inspect
import os
import re
import sys
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from replicheck_probe._check.drivers.keras_job import nests, pairing, step_reader, variables
from replicheck_probe._check.drivers.keras_job.checked_call import CheckedCall
from replicheck_probe._check.drivers.keras_job.distribution import Distribution
from replicheck_probe._check.drivers.keras_job.instruments import Instruments, shared_instruments
from replicheck_probe._check.drivers.keras_job.model_state import ModelState
from replicheck_probe._check.script_lines import calling_line, calling_source
from replicheck_probe._check.script_run import COMPARED, ScriptRun
from replicheck_probe._runner.hook_errors import Unsupported, own_code

# So many calls from one line are checked, for each model. `*_on_batch` has --steps instead.
_CALLS_FROM_A_LINE = 2
_BATCH_SIZES_FROM_A_LINE = 3
_MODELS_FROM_A_LINE = 3


class Job:
    def __init__(self, run: ScriptRun, distribution: Distribution) -> None:
        self.run = run
        self.notes = run.notes
        self.distribution = distribution
        self.built: Set[int] = set()  # the models that have taken a step to be built
        self._instruments: Optional[Instruments] = None
        self._counts: Dict[Any, int] = collections.Counter()
        self._results: Dict[Any, Any] = {}
        self._models: Dict[str, Dict[int, Any]] = {}  # by line, and by id
        self._sizes: Dict[Any, Dict[int, int]] = {}
        self._lines: Dict[str, List[str]] = {}  # from which each method was called
        self._saved: Set[str] = set()

    @property
    def instruments(self) -> Instruments:
        assert self._instruments
        return self._instruments

    def compute(self, method: str, real: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        """Stands for fit, evaluate, predict and the `*_on_batch` methods."""
        if self.run.is_internal:
            return real(model, *arguments, **keywords)
        given = _bound(real, model, *arguments, **keywords)
        if method == "fit" and given.get("epochs", 1) <= given.get("initial_epoch", 0):
            return real(model, *arguments, **keywords)
        with own_code(f"taking over {method}"):
            line = calling_line()
            key, is_due = self._place_in_loop(method, line, model, given)
        if not is_due and key in self._results:
            self.run.early_end.skip_call(f"further calls of {method} at {line}")
            return self._results[key] if method == "fit" else copy.deepcopy(self._results[key])
        if not is_due:
            self.run.early_end.end_here(f"what follows the first calls of {method} at {line}")

        def run(note: Dict[str, Any]) -> Any:
            with own_code(f"taking over {method}"):
                call = CheckedCall(self, note, model, real, given)
                self.run.remember(call)
            return call.run()

        self._results[key] = self._checked(method, line, key[2:], model, run)
        return self._results[key] if method == "fit" else copy.deepcopy(self._results[key])

    def save(self, real: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        """Stands for the functions that save a model. Every run saves the same state."""
        line = calling_line()
        if (
            self.run.is_internal
            or not self.notes.calls
            # As in a `finally`. On JAX, a call that raises leaves the model's variables empty.
            or "error" in self.notes.calls[-1]
            or self._counts["save", line, ()] >= self.run.steps
        ):
            return real(model, *arguments, **keywords)

        def run(note: Dict[str, Any]) -> Any:
            self._set_state(note, model)
            result = real(model, *arguments, **keywords)
            self._saved.add(_path_in(arguments, keywords))
            return result

        self._saved.discard(_path_in(arguments, keywords))
        return self._checked("save", line, (), model, run)

    def load(self, real: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        """Stands for `load_weights`, and for `load_model`, where `model` is None."""
        own = () if model is None else (model,)
        if self.run.is_internal or _path_in(arguments, keywords) not in self._saved:
            return real(*own, *arguments, **keywords)

        def run(note: Dict[str, Any]) -> Any:
            if model is not None:
                self._set_state(note, model)
            result = real(*own, *arguments, **keywords)
            loaded = result if model is None else model
            with own_code("reading a loaded model"):
                optimizers = variables.optimizers_of(loaded)
                note["is_distributed"] = True  # the file was written by a distributed model
                weights = pairing.paired_weights(loaded, self.run.recording, note["id"])
                self.run.keep(
                    note, COMPARED, ("load", 0), step_reader.read_loaded(weights, optimizers)
                )
            return result

        return self._checked("load", calling_line(), (), model, run)

    def apply(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        """Stands for the methods that apply gradients, to notice a loop of the script's own."""
        if not self.run.is_busy and not self.notes.own_loop:
            self.notes.own_loop = calling_line()
        return real(*arguments, **keywords)

    def note_used_devices(self) -> None:
        """Looks at the devices early, after which TensorFlow need not trace them any more."""
        if self.run.cell.adapter:
            self.run.cell.adapter.update_used()

    def _place_in_loop(
        self, method: str, line: str, model: Any, given: Dict[str, Any]
    ) -> Tuple[Tuple[Any, ...], bool]:
        """Returns what a call has in common with its repeats, and whether it is still checked."""
        models = self._models.setdefault(line, {})
        models.setdefault(id(model), model)  # which also keeps its id from being used again
        place = [list(models).index(id(model)), 0]
        if all(hasattr(leaf, "shape") for leaf in nests.leaves(given.get("x"))):
            sizes = self._sizes.setdefault((method, line, place[0]), {})
            place[1] = sizes.setdefault(nests.row_count(given.get("x")), len(sizes))
        key = (method, line, *place)
        most = self.run.steps if method.endswith("_on_batch") else _CALLS_FROM_A_LINE
        is_due = place[0] < _MODELS_FROM_A_LINE and place[1] < _BATCH_SIZES_FROM_A_LINE
        return key, is_due and self._counts[method, line, key[2:]] < most

    def _checked(
        self, method: str, line: str, place: Any, model: Any, run: Callable[[Any], Any]
    ) -> Any:
        """Notes a call, has `run` make it, and notes how it ended."""
        with own_code(f"taking over {method}"):
            self._begin(model)
            number = self._counts[method, line, place]
            self._counts[method, line, place] += 1
            # Not by the line's number: one device and several may each have their own branch.
            lines = self._lines.setdefault(method, [])
            lines += [] if line in lines else [line]
            call_id = "-".join(map(str, (method, lines.index(line), *place, number)))
            self.run.early_end.before_new_call(call_id)
            note = self.notes.add_call(call_id, method, line)
            note["sources"]["call"] = calling_source()
        with self.run.inside(note):
            return run(note)

    def _begin(self, model: Any) -> None:
        """Does what has to be done at the script's first call."""
        if self._instruments:
            return
        keras = variables.keras_of(model)
        backend = keras.backend.backend()
        if backend not in ("tensorflow", "jax"):
            raise Unsupported(f"Keras is checked on TensorFlow and JAX, not on {backend}")
        self.notes.framework, self.notes.backend = f"keras-{backend}", backend
        if self.run.cell.adapter:
            version = getattr(keras, "__version__", None) or sys.modules["tensorflow"].__version__
            self.notes.keras = re.sub(r"-tf$", "", version)
        self._instruments = shared_instruments(backend, self.run)
        self.notes.adjusted.add("each Keras call: cut to a few batches, and fit to one epoch")

    def _set_state(self, note: Dict[str, Any], model: Any) -> None:
        with own_code("setting the state of a model"):
            optimizers = variables.optimizers_of(model)
            ModelState(model, optimizers, self.run.recording, note["id"]).set_start()


def _bound(real: Any, *arguments: Any, **keywords: Any) -> Dict[str, Any]:
    """Returns the arguments by name, without the model."""
    given = dict(inspect.signature(real).bind(*arguments, **keywords).arguments)
    del given["self"]
    given.update(given.pop("kwargs", {}))
    return given


def _path_in(arguments: Tuple[Any, ...], keywords: Dict[str, Any]) -> str:
    path = arguments[0] if arguments else keywords.get("filepath")
    return os.path.realpath(path) if isinstance(path, (str, os.PathLike)) else repr(path)
