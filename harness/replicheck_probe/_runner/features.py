"""Lists the features that a user's script is seen to use, by the names in a case's `uses`.

Those are the names in its own code, and what libraries do for it: the Keras classes that are made,
with their options, and the JAX primitives that are traced.
"""

import ast
import contextlib
import functools
import inspect
import linecache
import os
import sys
from typing import Any, Dict, List, Optional, Set

from replicheck_probe._check.script_lines import is_library
from replicheck_probe._runner.import_hooks import after_import

FILE = "features.json"

# The module, the class and the method.
_IN_KERAS = (
    ("layers", "Layer", "__init__"),
    ("metrics", "Metric", "__init__"),
    ("optimizers", "Optimizer", "__init__"),
    ("models", "Model", "compile"),
)


class Features:
    def __init__(self, check: Dict[str, Any]) -> None:
        self._check = check
        self._seen: Set[str] = set()
        self._is_complete = True
        after_import("keras", self._watch_keras)
        after_import("tf_keras", self._watch_keras)
        after_import("jax", self._watch_jax)

    def names(self) -> Optional[List[str]]:
        """Returns None if a framework could not be watched, so that anything may be in use."""
        if not self._is_complete:
            return None
        texts = ["".join(linecache.getlines(file)) for file in self._own_files()]
        texts += (cell["source"] for cell in self._check["notebook"])
        return sorted(self._seen.union(*map(names_in, texts)))

    def _own_files(self) -> Set[str]:
        """The script, and the loaded modules that are no library's."""
        check, modules = self._check, dict(sys.modules)
        files = [getattr(module, "__dict__", {}).get("__file__") for module in modules.values()]
        own = {f for f in files if isinstance(f, str) and f.endswith(".py") and not is_library(f)}
        if check["is_module"]:  # it ran as __main__, and has left sys.modules since
            stem = check["target"].replace(".", os.sep)
            roots = [os.path.join(check["folder"], root) for root in sys.path]
            own.update(os.path.join(r, stem + e) for r in roots for e in (".py", "/__main__.py"))
        elif not check["notebook"]:
            own.add(os.path.join(check["folder"], check["target"]))
        return own

    def _watch_keras(self, keras: Any) -> None:
        for module, name, method in _IN_KERAS:
            base = getattr(getattr(keras, module, None), name, None)
            if base is None:
                self._is_complete = False
            else:
                self._watch_method(next(c for c in base.__mro__ if method in vars(c)), method)

    def _watch_method(self, owner: Any, name: str) -> None:
        real = getattr(owner, name)

        @functools.wraps(real)
        def watched(made: Any, *arguments: Any, **keywords: Any) -> Any:
            self._seen.update(["keras"], (kind.__name__ for kind in type(made).__mro__))
            self._seen.update(key for key, value in keywords.items() if _is_set(value))
            return real(made, *arguments, **keywords)

        watched.__signature__ = inspect.signature(real)  # type: ignore[attr-defined]  # Keras reads it
        watched.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph leaves it alone
        setattr(owner, name, watched)

    def _watch_jax(self, jax: Any) -> None:
        """Every traced operation becomes an equation, which was a named tuple in old releases."""
        equation: Any = getattr(sys.modules.get("jax._src.core"), "JaxprEqn", None)
        if equation is None:
            self._is_complete = False
            return
        real = vars(equation).get("__init__")

        def watched(made: Any, *arguments: Any, **keywords: Any) -> None:
            if real:
                real(made, *arguments, **keywords)
            self._seen.add(made.primitive.name)

        try:
            equation.__init__ = watched
        except TypeError:  # a release may compile the class
            self._is_complete = False


def names_in(source: str) -> Set[str]:
    """The names of variables, attributes, arguments and modules. A string may be a secret."""
    names: Set[str] = set()
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            for field in ("id", "attr", "arg", "name", "module"):
                value = getattr(node, field, None)
                if isinstance(value, str):
                    names.update(value.split("."))
    return names


def _is_set(value: Any) -> bool:
    """Whether an option is switched on. A count of 1, as of steps for each execution, is not."""
    return not (value is None or value is False or (type(value) is int and value == 1))
