"""Watches the gradients that reach an optimizer's update rule, after clipping and reduction.

Updates alone would not do: Adam's are the same for a gradient twice as large.
"""

import concurrent.futures
import sys
import threading
from typing import Any, Dict, Optional, Set, Tuple

import numpy as np

from replicheck_probe._check.keras import variables
from replicheck_probe._check.keras.variables import Named
from replicheck_probe._check.sketch import folded, sketch
from replicheck_probe._frameworks.private.keras import update_rules
from replicheck_probe._frameworks.private.tensorflow import VARIABLE_ID
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch


class Gradients:
    """Adds a copy of each gradient to the steps that are compiled while `is_watching`."""

    def __init__(self, is_jax: bool) -> None:
        self._is_jax = is_jax
        self.is_watching = False
        self._patched: Set[type] = set()
        self._inside = threading.local()  # an update rule may call that of its base class
        self._sums: Dict[str, Any] = {}  # on TensorFlow: an extra variable for each weight
        self._sketches: Dict[Tuple[int, object], Any] = {}  # on JAX: by weight and by call

    def watch(self, optimizer: Any) -> None:
        kind = type(variables.inner(optimizer))
        if kind not in self._patched:
            self._patched.add(kind)
            for name in update_rules(variables.inner(optimizer)):
                patch(kind, name, self._update)

    def take(self, weights: Named) -> Named:
        """Returns a sketch of each weight's gradient since the last call, where it had one."""
        found: Named = {}
        if self._is_jax:
            sys.modules["jax"].effects_barrier()
            names = {id(weight): name for name, weight in weights.items()}
            while self._sketches:
                (key, _), part = self._sketches.popitem()
                if key in names:
                    found[names[key]] = found.get(names[key], 0) + part
            return {name: found[name] for name in weights if name in found}
        for name, weight in weights.items() if self._sums else ():
            total = self._sums.get(VARIABLE_ID.of(variables.in_backend(weight)))
            if total is not None:
                found[name] = sketch(variables.read(total))
                total.assign(sys.modules["tensorflow"].zeros(total.shape, total.dtype))
        return found

    def _update(
        self, rule: Any, optimizer: Any, gradient: Any, weight: Any, *rest: Any, **more: Any
    ) -> Any:
        if not self.is_watching or getattr(self._inside, "rule", False):
            return rule(optimizer, gradient, weight, *rest, **more)
        with own_code("taking a gradient from the optimizer"):
            if self._is_jax:
                self._keep_on_jax(gradient, weight)
            else:
                rows = rest[0] if rule.__name__.endswith("sparse") else None
                self._keep_on_tensorflow(gradient, weight, rows)
        self._inside.rule = True
        try:
            return rule(optimizer, gradient, weight, *rest, **more)
        finally:
            self._inside.rule = False

    def _keep_on_tensorflow(self, gradient: Any, weight: Any, rows: Optional[Any]) -> None:
        """Adds the first replica's gradient to a variable. The rule runs once for each replica."""
        tf = sys.modules["tensorflow"]
        weight = variables.in_backend(weight)
        if "/replica_" in weight.name:
            return
        key = VARIABLE_ID.of(weight)
        if key not in self._sums:
            # A new thread is outside the function that is being traced, and outside the strategy.
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                self._sums[key] = thread.submit(_zeros_like, weight).result()
        total = self._sums[key]
        if rows is not None:
            gradient = tf.IndexedSlices(gradient, rows)
        if isinstance(gradient, tf.IndexedSlices):
            total.scatter_add(
                tf.IndexedSlices(tf.cast(gradient.values, total.dtype), gradient.indices)
            )
        else:
            total.assign_add(tf.cast(gradient, total.dtype), read_value=False)

    def _keep_on_jax(self, gradient: Any, weight: Any) -> None:
        """Has the compiled step call back, since a pure function can change no variable."""
        jax = sys.modules["jax"]
        key = (id(weight), object())
        flat = (gradient.todense() if hasattr(gradient, "todense") else gradient).ravel()
        flat = flat.astype(jax.numpy.promote_types(flat.dtype, "float32"))

        def keep(part: Any) -> None:
            self._sketches[key] = np.array(part)

        jax.debug.callback(keep, folded(flat, jax.numpy))


def _zeros_like(weight: Any) -> Any:
    tf = sys.modules["tensorflow"]
    dtype = tf.float32 if weight.dtype.size < 4 else weight.dtype
    with tf.device(weight.device):
        total = tf.Variable(tf.zeros(weight.shape, dtype), trainable=False)
    total.is_replichecks = True
    return total
