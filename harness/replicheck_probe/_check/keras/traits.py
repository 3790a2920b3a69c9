"""Notes the features that a Keras script uses. They decide which known cases can explain it."""

import sys
from typing import Any, Dict

import numpy as np

from replicheck_probe._check.keras import variables
from replicheck_probe._check.keras.variables import Named
from replicheck_probe._check.sketch import SIZE, norm
from replicheck_probe._check.trace import Trace
from replicheck_probe._frameworks.private.keras import REDUCE_LOSS
from replicheck_probe._hooks.patching import patch

# A sketch's norm is only this close to that of its gradient.
_SKETCH_ERROR = 0.15


def watch_losses(trace: Trace) -> None:
    """Notes whether a loss of Keras 3 gives one number, or one for each example."""

    def reduce(real: Any, values: Any, *arguments: Any, **keywords: Any) -> Any:
        if getattr(values, "ndim", None) == 0:
            trace.traits.add("scalar-loss")
        elif keywords.get("reduction") not in ("sum", "none", None):
            trace.traits.add("averaged-loss")
        return real(values, *arguments, **keywords)

    if "keras" in sys.modules and REDUCE_LOSS.is_in(sys.modules["keras"].__version__):
        patch(REDUCE_LOSS.module(), REDUCE_LOSS.name, reduce)


def clipping(optimizers: Named, gradients: Named) -> Dict[str, bool]:
    """Says for each limit on the gradients whether their sketches reach it."""
    sketches = list(gradients.values())
    is_exact = all(part.size < SIZE for part in sketches)
    sizes = {
        "global_clipnorm": norm([norm(part) for part in sketches]),
        "clipnorm": max(map(norm, sketches), default=0.0),
        "clipvalue": max((np.abs(part).max(initial=0) for part in sketches), default=0.0),
    }
    reached: Dict[str, bool] = {}
    for optimizer in optimizers.values():
        for name, size in sizes.items():
            limit = getattr(variables.inner(optimizer), name, None)
            if limit:
                margin = 0.001 if is_exact else _SKETCH_ERROR
                reached[name] = reached.get(name, False) or bool(size >= (1 - margin) * limit)
    return reached
