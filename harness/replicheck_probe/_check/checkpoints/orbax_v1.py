"""What the functions and the training checkpointer of `orbax.checkpoint.experimental.v1` save."""

import functools
import os
import sys
from typing import Any, Dict

from replicheck_probe._check.checkpoints.orbax_trees import ONLY, OrbaxItem, OrbaxTrees, has_arrays
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch

_PACKAGE = "orbax.checkpoint.experimental.v1"
# Each has a twin that ends in `_async`. A release has `save`, or `save_pytree`, or both.
_SAVES = ("save", "save_pytree", "save_checkpointables")


class OrbaxV1Trees(OrbaxTrees):
    def install(self) -> None:
        after_import(_PACKAGE, self._watch_v1)

    def _watch_v1(self, v1: Any) -> None:
        checkpointer = getattr(getattr(v1, "training", None), "Checkpointer", None)
        for name in (save + ending for save in _SAVES for ending in ("", "_async")):
            if hasattr(v1, name):
                patch(v1, name, functools.partial(self._save_v1, name, False))
            if hasattr(checkpointer, name):
                patch(checkpointer, name, functools.partial(self._save_v1, name, True))

    def _save_v1(self, name: str, is_method: bool, real: Any, *given: Any, **keywords: Any) -> Any:
        manager, arguments = (given[0], given[1:]) if is_method else (None, given)
        named = ("step", "path", "state", "pytree", "checkpointables")
        place_and_tree = (*arguments, *(keywords[key] for key in named if key in keywords))

        def items() -> Dict[str, OrbaxItem]:
            place, saved = place_and_tree[:2]
            self.directory = os.path.join(str(manager.directory), str(place)) if manager else place
            if "checkpointables" not in name:
                return {keywords.get("checkpointable_name", ONLY): OrbaxItem("Standard", saved)}
            return {key: OrbaxItem(_kind(value), value) for key, value in saved.items()}

        def wait(response: Any) -> None:
            if name.endswith("_async"):
                response.result()

        return self.noting(lambda: real(*given, **keywords), items, manager, wait)

    def restore(self, folder: str, is_managed: bool, targets: Dict[str, OrbaxItem]) -> Any:
        v1, path = sys.modules[_PACKAGE], os.path.join(folder, "0")
        if ONLY in targets:
            return {ONLY: (getattr(v1, "load", None) or v1.load_pytree)(path, targets[ONLY].tree)}
        trees = {name: item.tree for name, item in targets.items() if item.kind == "Standard"}
        return v1.load_checkpointables(path, trees)


def _kind(value: Any) -> str:
    return "Standard" if has_arrays(value) else type(value).__name__
