"""`tf.train.Checkpoint`, with or without a manager. Each is written once, at the script's end."""

import os
import sys
from typing import Any, Dict, List

from replicheck_probe._check.checkpoints import next_calls
from replicheck_probe._check.checkpoints.attempt import LoadAttempt
from replicheck_probe._check.checkpoints.format import (
    MOST_FROM_A_LINE,
    Format,
    Saves,
    name_of,
)
from replicheck_probe._check.checkpoints.records import SavedCheckpoint
from replicheck_probe._check.keras import variables
from replicheck_probe._check.keras.model_parts import ModelParts, OneModel
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_line, is_library
from replicheck_probe._frameworks.private.keras import version_of
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch


class _Made:
    """A checkpoint object of the script's."""

    def __init__(self, checkpoint: Any, line: str, root: Any, parts: List[Any]) -> None:
        self.parts = parts
        self.checkpoint = checkpoint
        self.root = root
        self.line = line  # that saves it, or else that made it
        self.name = ""  # of its files, once those are known
        self.was_saved = False


class _Contents(ModelParts):
    """What a checkpoint object holds."""

    def __init__(self, made: _Made) -> None:
        self.models: List[Any] = []
        self.optimizers = {}
        self._metrics: List[Any] = []
        self._weights: List[Any] = []
        self._seen = {id(made.checkpoint)}
        self._add("root", made.root)
        self._add_attributes("", made.checkpoint)
        for number, model in enumerate(self.models):
            if hasattr(model, "train_step"):
                for label, optimizer in OneModel(model).optimizers.items():
                    self._add(f"{label}{number or ''}'", optimizer)

    def layers(self) -> List[Any]:
        return [layer for model in self.models for layer in OneModel(model, False).layers()]

    def metrics(self) -> List[Any]:
        return self._metrics

    def _listed_weights(self) -> List[Any]:
        return self._weights

    def _add(self, label: str, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        tf = sys.modules["tensorflow"]
        if variables.is_optimizer(value):
            label = label.rstrip("'") if label.rstrip("'") not in self.optimizers else label
            self.optimizers[label] = value
        elif hasattr(type(value), "update_state"):
            return  # a metric starts anew with each epoch
        elif version_of(value) and hasattr(type(value), "compute_output_shape"):
            self.models.append(value)
            self._weights += value.weights if value.built else []
            self._metrics += value.metrics
        elif hasattr(type(value), "assign") and hasattr(value, "shape"):
            if getattr(value.dtype, "name", value.dtype) != "string":
                self._weights.append(value)
        elif isinstance(value, (dict, list, tuple)):
            pairs = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
            for key, item in pairs:
                self._add(f"{label}.{key}", item)
        elif isinstance(value, (tf.Module, tf.train.Checkpoint)):
            self._add_attributes(f"{label}.", value)

    def _add_attributes(self, prefix: str, owner: Any) -> None:
        is_module = isinstance(owner, sys.modules["tensorflow"].Module)
        for name, value in sorted(vars(owner).items()):
            if not name.startswith(("_self_", "_tf_") if is_module else ("_", "root")):
                self._add(prefix + name, value)


class TensorFlowCheckpoints(Format):
    def __init__(self, script: ScriptRun, saves: Saves) -> None:
        super().__init__(script, saves)
        self._made: Dict[str, _Made] = {}  # by its line, and its number there

    def install(self) -> None:
        after_import("tensorflow", self._watch)

    def _watch(self, tf: Any) -> None:
        checkpoint, manager = tf.train.Checkpoint, tf.train.CheckpointManager
        patch(checkpoint, "__init__", self._make)
        patch(checkpoint, "save", self._save)
        patch(checkpoint, "write", self._save)
        patch(manager, "__init__", self._manage)
        patch(manager, "save", self._save)

    def _make(self, real: Any, checkpoint: Any, *arguments: Any, **keywords: Any) -> None:
        real(checkpoint, *arguments, **keywords)
        maker = sys._getframe(2)
        is_of_framework = maker.f_globals.get("__name__", "").startswith(
            ("tensorflow.", "keras.", "tf_keras.")
        )
        if self.script.is_over or (is_of_framework and is_library(maker.f_code.co_filename)):
            return
        line = calling_line()
        parts = [*arguments, *keywords.values()]
        here = [made for key, made in self._made.items() if key.startswith(f"{line} ")]
        for made in here:
            if list(map(id, made.parts)) == list(map(id, parts)):
                made.checkpoint = checkpoint  # a script may make one anew for each save
                return
        if len(here) < MOST_FROM_A_LINE:
            root = arguments[0] if arguments else keywords.get("root")
            self._made[f"{line} {len(here)}"] = _Made(checkpoint, line, root, parts)
        else:
            self.saves.left_out[f"further checkpoints at {line}"] = (
                "they are more than a gate loads"
            )

    def _manage(self, real: Any, manager: Any, *arguments: Any, **keywords: Any) -> None:
        real(manager, *arguments, **keywords)
        for made in self._of(manager):
            made.name = made.name or name_of(manager.directory)

    def _save(self, real: Any, owner: Any, *arguments: Any, **keywords: Any) -> Any:
        if self.saves.is_saving or self.script.is_over or not self._of(owner):
            return real(owner, *arguments, **keywords)
        with self.saves.saving() as line:
            path = real(owner, *arguments, **keywords)
        for made in self._of(owner):
            if not made.was_saved:
                made.line, made.was_saved = line, True
                made.name = made.name or (name_of(path) if isinstance(path, str) else "")
        return path

    def _of(self, owner: Any) -> List[_Made]:
        checkpoint = owner.checkpoint if hasattr(type(owner), "latest_checkpoint") else owner
        return [made for made in self._made.values() if made.checkpoint is checkpoint]

    def write(self, has_unseen_saves: bool) -> List[SavedCheckpoint]:
        entries, written = [], []
        for number, (key, made) in enumerate(self._made.items()):
            name = made.name or f"the checkpoint of {made.line}"
            if not (made.was_saved or has_unseen_saves):
                continue  # it is only read
            with self.saves.keeping(name):
                contents = _Contents(made)
                held = {
                    id(part)
                    for part in (*contents.weights().values(), *contents.optimizers.values())
                }
                if held in written:
                    continue
                written.append(held)
                saved_id = f"tf{number}"
                made.checkpoint.write(os.path.join(self.saves.new_folder(saved_id), "ckpt"))
                where = (made.line, self.script.devices, made.was_saved, False, {"key": key})
                entries.append(SavedCheckpoint(saved_id, name, "tf.train.Checkpoint", *where))
        return entries

    def load(self, attempt: LoadAttempt) -> None:
        made = self._made.get(attempt.saved.details["key"])
        if made is None:
            attempt.give_up(
                "the script did not come to the line that makes its tf.train.Checkpoint"
            )
            return
        contents, read = _Contents(made), made.checkpoint.read

        def load() -> None:
            read(os.path.join(attempt.folder, "ckpt")).expect_partial()

        next_calls.load_in_place(attempt, contents, contents.models, load)
