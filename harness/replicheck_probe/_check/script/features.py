"""Lists the features that a user's script is seen to use, by the names in a case's `uses`.

Those are the names in its own code, and what libraries do for it: the Keras classes that are made,
with their options, and the JAX primitives that are traced.
"""

from typing import Any, List, Optional, Set

from replicheck_probe._check.script.request import ScriptRequest
from replicheck_probe._check.script.user_code import own_names
from replicheck_probe._frameworks.private import jax as private
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch_inherited

FILE = "features.json"

# The module, the class and the method.
_IN_KERAS = (
    ("layers", "Layer", "__init__"),
    ("metrics", "Metric", "__init__"),
    ("optimizers", "Optimizer", "__init__"),
    ("models", "Model", "compile"),
)


class Features:
    def __init__(self, request: ScriptRequest) -> None:
        self._request = request
        self._seen: Set[str] = set()
        self._is_complete = True
        after_import("keras", self._watch_keras)
        after_import("tf_keras", self._watch_keras)
        after_import("jax", self._watch_jax)

    def names(self) -> Optional[List[str]]:
        """Returns None if a framework could not be watched, so that anything may be in use."""
        return sorted(self._seen | own_names(self._request)) if self._is_complete else None

    def _watch_keras(self, keras: Any) -> None:
        for module, name, method in _IN_KERAS:
            base = getattr(getattr(keras, module, None), name, None)
            if base is None:  # some releases of Keras 2 export it only as a part of tf.keras
                self._is_complete = False
            else:
                patch_inherited(base, method, self._on_keras_call)

    def _on_keras_call(self, real: Any, owner: Any, *arguments: Any, **keywords: Any) -> Any:
        self._seen.update(["keras"], (kind.__name__ for kind in type(owner).__mro__))
        self._seen.update(key for key, value in keywords.items() if _is_set(value))
        return real(owner, *arguments, **keywords)

    def _watch_jax(self, jax: Any) -> None:
        if private.has(private.EQUATION):
            private.watch_equations(lambda equation: self._seen.add(equation.primitive.name))
        else:
            self._is_complete = False


def _is_set(value: Any) -> bool:
    """Whether an option is switched on. A count of 1, as of steps for each execution, is not."""
    return not (value is None or value is False or (type(value) is int and value == 1))
