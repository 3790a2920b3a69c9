"""A digest of what a script drew from the frameworks' random streams.

Two stacks' values can be compared only if both drew the same. Numbers drawn inside a compiled
function cannot be seen, so there the framework's version stands for them.
"""

import hashlib
import sys
from typing import Any, Callable, Optional, Set

import numpy as np

from replicheck_probe._frameworks.private.keras import BACKEND_RANDOM
from replicheck_probe._frameworks.private.tensorflow import GET_SEED
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.import_hooks import after_import
from replicheck_probe._hooks.patching import patch

_KERAS_FUNCTIONS = ("normal", "truncated_normal", "uniform", "randint", "dropout", "shuffle")
_SAMPLE_SIZE = 64


class RandomDigest:
    """Watches the random functions of each of these frameworks, once it is imported."""

    def __init__(self) -> None:
        self._marks: Set[bytes] = set()
        self._made_jax_key = False
        after_import("tensorflow", self._watch_tensorflow)
        after_import("jax", self._watch_jax)
        after_import("keras", self._watch_keras)

    def digest(self) -> Optional[str]:
        """Returns the digest of all draws so far, or None if there were none."""
        if self._made_jax_key:  # its functions are pure, so a sample of each tells the stream
            jax, random = sys.modules["jax"], sys.modules["jax"].random
            if hasattr(jax, "transfer_guard"):  # the script has ended, and may have set one
                jax.config.update("jax_transfer_guard", "allow")
            key = random.split(random.PRNGKey(0))[1]
            for draw in (random.normal, random.uniform):
                self._mark_numbers(draw(key, (_SAMPLE_SIZE,)))
            self._mark_numbers(random.permutation(key, _SAMPLE_SIZE))
        marks = b"".join(sorted(self._marks))
        return hashlib.sha256(marks).hexdigest()[:16] if marks else None

    def _mark_versions(self, *names: str) -> None:
        modules = (sys.modules[name] for name in names if name in sys.modules)
        self._marks.update(f"{m.__name__} {m.__version__}".encode() for m in modules)

    def _mark_numbers(self, drawn: Any) -> None:
        # In half precision, so that another rounding is not another stream.
        with np.errstate(over="ignore"):
            self._marks.add(np.asarray(drawn).ravel()[:_SAMPLE_SIZE].astype(np.float16).tobytes())

    def _watch_tensorflow(self, _: Any) -> None:
        """Patches the private function from which every random op gets its seed."""
        _after_each_call(
            GET_SEED.module(), GET_SEED.name, lambda _: self._mark_versions("tensorflow", "keras")
        )

    def _watch_jax(self, jax: Any) -> None:
        """Patches the public functions that make a key. Old releases have only `PRNGKey`."""
        for name in ("PRNGKey", "key"):
            if hasattr(jax.random, name):
                _after_each_call(jax.random, name, self._note_jax_key)

    def _note_jax_key(self, _: Any) -> None:
        self._made_jax_key = True

    def _watch_keras(self, keras: Any) -> None:
        """Patches the random functions of Keras 3's back end. Keras 2 uses TensorFlow's."""
        if not BACKEND_RANDOM.is_in(keras.__version__):
            return

        def mark(drawn: Any) -> None:
            try:
                self._mark_numbers(drawn)
            except Exception:  # being traced; each framework has its own way to say so
                self._mark_versions("keras", keras.backend.backend())

        for name in _KERAS_FUNCTIONS:
            _after_each_call(BACKEND_RANDOM.load(), name, mark)
        _after_each_call(np.random, "permutation", mark)  # how `fit` shuffles arrays


def _after_each_call(module: Any, name: str, callback: Callable[[Any], None]) -> None:
    def call(real: Any, *arguments: Any, **keywords: Any) -> Any:
        result = real(*arguments, **keywords)
        with own_code("noting a random number"):
            callback(result)
        return result

    patch(module, name, call)
