"""What Keras saves: .keras, .weights.h5, and the .h5, SavedModel and weights of Keras 2.

A save is only noted when the script makes it. It is repeated at the script's end, into the shared
folder. So its path does not matter, and a `ModelCheckpoint` counts though it never fired.
"""

import contextlib
import functools
import importlib
import inspect
import itertools
import os
import re
import sys
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from replicheck_probe._check.checkpoints import loaded_state, next_calls
from replicheck_probe._check.checkpoints.attempt import LOAD, LoadAttempt
from replicheck_probe._check.checkpoints.format import (
    MOST_FROM_A_LINE,
    Format,
    Saves,
    name_of,
)
from replicheck_probe._check.checkpoints.records import SavedCheckpoint
from replicheck_probe._check.drivers.keras_fit import callbacks
from replicheck_probe._check.drivers.keras_fit.step import KerasStep
from replicheck_probe._check.keras import tracking
from replicheck_probe._check.keras.model_parts import OneModel, keras_of
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import is_library, own_frames
from replicheck_probe._frameworks.private.keras import package_in
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import (
    arguments_by_name,
    loaded_modules,
    patch,
    patch_everywhere,
)

_SUFFIX = re.compile(r"(\.weights)?\.(h5|hdf5|keras|json)$")
_PATH_AND_MANNER = ("self", "model", "filepath", "overwrite", "options")
_UNSAFE, _UNCOMPILED, _NO_STRATEGY = "safe_mode=False", "compile=False", "no strategy"


class _Save(NamedTuple):
    model: Any
    method: str  # save or save_weights
    name: str
    options: Dict[str, Any]
    line: str
    was_reached: bool = True

    @property
    def form(self) -> Tuple[Any, ...]:
        """What the saves have in common that write the same."""
        options = sorted((name, repr(value)) for name, value in self.options.items())
        return (id(self.model), self.method, _suffix(self.name), *options)


class KerasFiles(Format):
    def __init__(self, script: ScriptRun, saves: Saves) -> None:
        super().__init__(script, saves)
        self._keras: Any = None
        self._saves: Dict[Any, _Save] = {}
        self._models: Dict[str, List[Any]] = {}  # by the line that saves them
        self._loads: Dict[Tuple[str, str], Dict[str, Any]] = {}  # the options of the script's own
        self._names: Dict[str, Any] = {}  # the script's own classes and functions

    def install(self) -> None:
        for name in ("tensorflow", "keras", "tf_keras"):
            after_import(name, self._watch)

    def _watch(self, imported: Any) -> None:
        keras = package_in(imported)
        if keras is None:
            return
        self._keras = keras
        models = importlib.import_module(f"{keras.__name__}.models")
        for name in ("save", "save_weights"):
            patch(keras.Model, name, functools.partial(self._save, name))
        patch(keras.Model, "load_weights", functools.partial(self._load, "load_weights"))
        patch_everywhere(models, "save_model", functools.partial(self._save, "save"))
        patch_everywhere(models, "load_model", functools.partial(self._load, "load"))

    def _save(self, method: str, real: Any, *arguments: Any, **keywords: Any) -> Any:
        given = _bound(real, arguments, keywords)
        if self.saves.is_saving or self.script.is_over or not given:
            return real(*arguments, **keywords)
        model, path = given.get("self", given.get("model")), given.get("filepath")
        with self.saves.saving() as line:
            self._note_names()
            models = self._models.setdefault(line, [])
            if len(models) < MOST_FROM_A_LINE and not any(model is known for known in models):
                models.append(model)
            result = real(*arguments, **keywords)
        if not isinstance(path, (str, os.PathLike)):
            self.saves.left_out[f"the save at {line}"] = "it writes to an open file, not to a path"
        elif any(model is known for known in models):
            save = _Save(model, method, name_of(path), _options(given), line)
            self._saves.setdefault(save.form, save)
        else:
            self.saves.left_out[f"further models at {line}"] = "they are more than a gate loads"
        return result

    def _load(self, method: str, real: Any, *arguments: Any, **keywords: Any) -> Any:
        given = _bound(real, arguments, keywords)
        if given and not (self.script.is_over or self.script.is_internal):
            self._loads[method, _suffix(str(given.get("filepath")))] = _options(given)
        return real(*arguments, **keywords)

    def write(self, has_unseen_saves: bool) -> List[SavedCheckpoint]:
        for save in self._of_callbacks():
            if not any(save.form[:3] == form[:3] for form in self._saves):
                self._saves[save.form] = save
        entries = []
        for number, save in enumerate(self._saves.values()):
            with self.saves.keeping(save.name):
                entries.append(self._write(f"keras{number}", save))
        return entries

    def _of_callbacks(self) -> Iterator[_Save]:
        for step in self._steps():
            for callback in itertools.chain(*callbacks.split(step.given.get("callbacks"))):
                kinds = {kind.__name__ for kind in type(callback).__mro__}
                line = step.call.line
                if "ModelCheckpoint" in kinds and step.call.has_ended:
                    method = "save_weights" if callback.save_weights_only else "save"
                    yield _Save(step.model, method, name_of(callback.filepath), {}, line, False)
                elif not kinds.isdisjoint(("BackupAndRestore", "OrbaxCheckpoint")):
                    name = f"{type(callback).__name__} at {line}"
                    self.saves.left_out[name] = "the gate does not load this callback's files"

    def _write(self, saved_id: str, save: _Save) -> SavedCheckpoint:
        model, file = save.model, re.sub(r"[^\w.-]", "_", save.name)
        path = os.path.join(self.saves.new_folder(saved_id), file)
        getattr(keras_of(model).Model, save.method)(model, path, **save.options)
        models = self._models.get(save.line, [])
        details = {
            "file": file,
            "calls": [step.call.id for step in self._steps() if step.model is model],
            "number": next((n for n, known in enumerate(models) if known is model), None),
            "shapes": _shapes(model),
            "digests": loaded_state.digests_of(OneModel(model).optimizers),
        }
        return SavedCheckpoint(
            id=saved_id,
            name=save.name,
            format=_format_of(path, save.method),
            line=save.line,
            devices=self.script.devices,
            was_reached=save.was_reached,
            makes_a_model=save.method == "save",
            details=details,
        )

    def load(self, attempt: LoadAttempt) -> None:
        path = os.path.join(attempt.folder, attempt.saved.details["file"])
        model = self._model_for(attempt.saved)
        if attempt.saved.makes_a_model and self._keras:
            self._load_model(attempt, path, model)
        elif model is None:
            attempt.give_up("the script did not come to the model that it belongs to")
        else:
            options = self._loads.get(("load_weights", _suffix(path)), {})
            load = functools.partial(keras_of(model).Model.load_weights, model, path, **options)
            next_calls.load_in_place(attempt, OneModel(model), [model], load)

    def _model_for(self, saved: SavedCheckpoint) -> Optional[Any]:
        """Finds the saved model in this run: by its calls, by its save, or by its shapes."""
        for step in self._steps():
            if step.call.id in saved.details["calls"]:
                return step.model
        models, number = self._models.get(saved.line, []), saved.details["number"]
        if number is not None and number < len(models):
            return models[number]
        models = [layer for layer in tracking.created("layer") if hasattr(layer, "load_weights")]
        alike = [m for m in models if m.built and _shapes(m) == saved.details["shapes"]]
        return alike[0] if len(alike) == 1 else None

    def _load_model(self, attempt: LoadAttempt, path: str, saved: Optional[Any]) -> None:
        """Loads it in the plainest way that works on the baseline."""
        keras = self._keras if saved is None else keras_of(saved)
        load_model = importlib.import_module(f"{self._keras.__name__}.models").load_model
        load_model = getattr(getattr(keras, "models", None), "load_model", load_model)
        own = dict(self._loads.get(("load", _suffix(path)), {}))
        own["custom_objects"] = {**self._own_objects(saved), **(own.get("custom_objects") or {})}
        has_safe_mode = "safe_mode" in inspect.signature(load_model).parameters
        name, shared = f"{attempt.id}.way{self.script.devices}", self.script.shared
        ways = [shared.get(name)] if shared.has(name) else _ways()
        first_error = ""
        for way in ways:
            options = dict(own, **({"compile": False} if _UNCOMPILED in way else {}))
            options.update({"safe_mode": False} if _UNSAFE in way and has_safe_mode else {})
            attempt.record.errors.clear()
            with self._distributed(saved, _NO_STRATEGY not in way), attempt.stage(LOAD):
                loaded = load_model(path, **options)
            if attempt.has_loaded:
                break
            first_error = first_error or attempt.record.errors[LOAD]
        else:
            attempt.record.errors[LOAD] = first_error
            return
        if self.saves.is_baseline:
            shared.once(name, lambda: way)
        attempt.record.options = way
        loaded_state.note_new_model(
            attempt, loaded_state.state_of(attempt, "new", OneModel(loaded))
        )
        next_calls.with_new_model(attempt, loaded, saved)

    def _distributed(self, saved: Optional[Any], is_wanted: bool) -> Any:
        """Returns the scope of the saved model's strategy. On JAX a distribution is global."""
        strategy = getattr(saved, "distribute_strategy", None) if is_wanted else None
        has_scope = strategy is not None and not sys.modules["tensorflow"].distribute.has_strategy()
        return strategy.scope() if strategy and has_scope else contextlib.ExitStack()

    def _steps(self) -> List[KerasStep]:
        return [step for step in self.script.steps if isinstance(step, KerasStep)]

    def _note_names(self) -> None:
        for frame, _ in own_frames():
            self._names.update(_own_among([*frame.f_globals.values(), *frame.f_locals.values()]))

    def _own_objects(self, saved: Optional[Any]) -> Dict[str, Any]:
        """Returns what a script that loads the model would give as `custom_objects`."""
        found: List[Any] = [*self.script.script_globals.values()]
        for names in loaded_modules().values():
            if isinstance(names.get("__file__"), str) and not is_library(names["__file__"]):
                found += names.values()
        found += self._names.values()
        parts = [
            *tracking.created("metric"),
            *tracking.created("optimizer"),
            *tracking.created("layer"),
        ]
        found += map(type, parts)
        for part in [*parts, saved]:  # such as an activation, or the loss
            values = list(getattr(part, "__dict__", {}).values())
            found += [*values, *map(type, values)]
        return _own_among(found)


def _own_among(values: List[Any]) -> Dict[str, Any]:
    """Returns the user's own classes and functions, by their names."""
    found = {}
    for value in values:
        if type(value) is type(_own_among):
            is_own = not is_library(inspect.unwrap(value).__code__.co_filename)
        elif issubclass(type(value), type):
            module = sys.modules.get(value.__module__)
            file = getattr(module, "__dict__", {}).get("__file__")
            is_own = value.__module__ == "__main__" or bool(file and not is_library(file))
        else:
            continue
        if is_own:
            found[value.__name__] = value
    return found


def _ways() -> List[List[str]]:
    """What a load may need, with the least loss first."""
    choices = itertools.product(([], [_UNCOMPILED]), ([], [_NO_STRATEGY]), ([], [_UNSAFE]))
    return [list(itertools.chain(*choice)) for choice in choices]


def _bound(real: Any, arguments: Any, keywords: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the arguments by name, or nothing where the real function will refuse them."""
    try:
        return arguments_by_name(real, arguments, keywords)
    except TypeError:
        return {}


def _options(given: Dict[str, Any]) -> Dict[str, Any]:
    return {name: value for name, value in given.items() if name not in _PATH_AND_MANNER}


def _suffix(name: str) -> str:
    found = _SUFFIX.search(name)
    return found.group() if found else ""


def _shapes(model: Any) -> List[List[int]]:
    return sorted(list(weight.shape) for weight in OneModel(model, False).weights().values())


def _format_of(path: str, method: str) -> str:
    if os.path.exists(os.path.join(path, "saved_model.pb")):
        return "SavedModel"
    if os.path.exists(path + ".index"):
        return "TensorFlow-format weights"
    if _suffix(path) in (".keras", ".weights.h5", ".weights.json"):
        return _suffix(path)
    if os.path.isdir(path):
        return "unzipped .keras"
    return "legacy .h5 model" if method == "save" else "legacy .h5 weights"
