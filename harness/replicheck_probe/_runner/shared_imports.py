"""Lets the runs of a user's script share one import of each framework, which is slow.

A script may set variables before it imports a framework, so none is imported for it beforehand.
Its first run ends at that import, and says under which conditions it was to be made. A fork server
then makes it under those. In the server's children the framework is hidden until the script imports
it, and it is handed over only if the conditions are the same.
"""

import contextlib
import importlib
import importlib.machinery
import os
import sys
import time
from typing import Any, Callable, Dict, List, NamedTuple, NoReturn, Optional

from replicheck_probe._system.exchange import Exchange

# The host makes the first where a run may ask, and the run writes the second.
FILE, WANTED = "shared-imports.json", "wanted-imports.json"

FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "jax")
_READ_LATER = ("XLA_FLAGS", "CUDA_VISIBLE_DEVICES")  # when the devices start, after the fork
_WORTH_REPEATING = 4.0  # CPU seconds of the script before an import

Variables = Dict[str, Optional[str]]  # None stands for one that is removed


class Import(NamedTuple):
    """An import of a framework, with all that a script may have done to change what it gives."""

    name: str
    variables: Variables
    folders: List[str]  # that it has added to sys.path
    keras_settings: Optional[str]


class _Hidden(NamedTuple):
    asked: Import
    modules: Dict[str, Any]
    variables: Variables  # that the import itself has set


_hidden: List[_Hidden] = []


def make(imports: List[Any]) -> None:
    """Makes the imports in a fork server, and hides them. Raises if the script's would differ."""
    start = dict(os.environ)
    for asked in (Import(*fields) for fields in imports):
        _change(asked.variables)
        before, known = dict(os.environ), set(sys.modules)
        # Keras would take /tmp for its folder, since the server cannot write to the home folder.
        os.environ.setdefault("KERAS_HOME", _keras_home())
        importlib.import_module(asked.name)
        _change({"KERAS_HOME": before.get("KERAS_HOME")})
        new = {name: sys.modules[name] for name in set(sys.modules) - known}
        for name in (name for name in new if "." not in name):
            own = importlib.machinery.PathFinder.find_spec(name, asked.folders)
            if own and own.has_location:
                raise ImportError(f"the script has a module {name} of its own")
        if _keras_settings() != asked.keras_settings:
            raise ImportError("the script has changed keras.json")
        modules = {name: new[name] for name in new if name.partition(".")[0] in FRAMEWORKS}
        _hidden.append(_Hidden(asked, modules, _changes_since(before)))
    for name in (name for hidden in _hidden for name in hidden.modules):
        del sys.modules[name]
    _change({name: start.get(name) for name in _changes_since(start)})


class SharedImports:
    """Stands between a script and its imports. Make it before the script's first line."""

    def __init__(self, host: Exchange) -> None:
        self._host = host
        self._pid, self._variables, self._folders = os.getpid(), dict(os.environ), sys.path[1:]
        self._made: List[Import] = []
        self._is_importing = False

    def __call__(self, name: str, execute: Callable[[], None]) -> None:
        """Takes the place of `execute`, which would import the module."""
        if name not in FRAMEWORKS or self._is_importing:
            return execute()
        folders = [os.path.abspath(path) for path in sys.path if path not in self._folders]
        asked = Import(name, _changes_since(self._variables), folders, _keras_settings())
        self._made.append(asked)
        is_child = os.getpid() != self._pid  # of the script, such as a data loader
        while _hidden and (is_child or asked == _hidden[0].asked):
            _, modules, variables = _hidden.pop(0)
            sys.modules.update(modules)
            _change(variables)
            if name in modules:
                return None
        is_early = time.process_time() < _WORTH_REPEATING and not self._host.has("training")
        is_slow = name == "tensorflow" or "tensorflow" not in sys.modules
        if _hidden or (is_early and is_slow and not is_child):
            self._ask()
        self._is_importing = True
        try:
            return execute()
        finally:
            self._is_importing = False

    def _ask(self) -> NoReturn:
        self._host.write(WANTED, self._made)
        os._exit(1)


def _keras_home() -> str:
    return os.environ.get("KERAS_HOME") or os.path.expanduser("~/.keras")


def _keras_settings() -> Optional[str]:
    path = os.path.join(_keras_home(), "keras.json")
    with contextlib.suppress(OSError), open(path, encoding="latin-1") as file:
        return file.read()
    return None


def _changes_since(before: Dict[str, str]) -> Variables:
    names = {*before, *os.environ}.difference(_READ_LATER)
    return {n: os.environ.get(n) for n in sorted(names) if os.environ.get(n) != before.get(n)}


def _change(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
