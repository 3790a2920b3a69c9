"""Calls back when a script has imported a framework.

The probe does not import it beforehand, since the script may first set KERAS_BACKEND.
"""

import importlib.machinery
import random
import sys
from typing import Any, Callable, List, Set, Tuple

import numpy as np

from replicheck_probe._hooks.errors import own_code

Importer = Callable[[str, Callable[[], None]], None]  # takes a name, and what would import it


class _Finder:
    """An entry of `sys.meta_path` that runs the callbacks when a watched import ends."""

    def __init__(self) -> None:
        self.waiting: List[Tuple[str, Callable[[Any], None]]] = []
        self.watched: Set[str] = set()  # every module that a callback ever waited for
        self.importer: Importer = lambda _, execute: execute()
        self._importing: Set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.watched:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_and_call_back(module: Any) -> None:
            self._importing.add(name)
            # JAX draws from NumPy as it loads, which a run that shares its import would not see.
            of_python, of_numpy = random.getstate(), np.random.get_state()
            try:
                self.importer(name, lambda: execute(module))
            finally:
                self._importing.discard(name)
            random.setstate(of_python)
            np.random.set_state(of_numpy)
            self.run_callbacks()

        spec.loader.exec_module = execute_and_call_back  # type: ignore[method-assign]
        return spec

    def run_callbacks(self) -> None:
        if any("." not in name for name in self._importing):
            return  # one framework is importing another, and is itself only half loaded
        imported = sys.modules.keys() - self._importing
        due = [entry for entry in self.waiting if entry[0] in imported]
        self.waiting = [entry for entry in self.waiting if entry not in due]
        for name, callback in due:
            with own_code(f"adding its hooks to {name}"):
                callback(sys.modules[name])


_finder = _Finder()


def after_import(name: str, callback: Callable[[Any], None]) -> None:
    """Calls `callback` with this module once it is imported, which may be now.

    The callback runs inside `own_code`.
    """
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.watched.add(name)
    _finder.waiting.append((name, callback))
    _finder.run_callbacks()


def import_with(importer: Importer) -> None:
    """Has `importer` make each watched import. It may put another module in `sys.modules`."""
    _finder.importer = importer


def is_watched(name: str) -> bool:
    """Whether `after_import` was called for this package."""
    return name in _finder.watched
