"""How far a cell's values are from the reference's, step by step, for a plot."""

import math
import re

from replicheck.judge.arrays import relative_error
from replicheck.model.outcome import Values

MAX_POINTS = 40


def by_step(values: Values, reference: Values) -> dict[str, float | None]:
    """The worst relative error in each step; None where there is no such number.

    Values whose names have no `stepN` stand for themselves.
    """
    worst: dict[str, float] = {}
    for name, expected in reference.items():
        step = re.search(r"step_?(\d+)", name)
        label = f"step {int(step[1])}" if step else name
        error = math.inf
        if name in values and values[name].shape == expected.shape:
            error = (
                0.0
                if (values[name] == expected).all()
                else relative_error((values[name], expected))
            )
        worst[label] = max(worst.get(label, 0.0), error)
    # Of many, the worst are kept, in their order.
    kept = set(sorted(worst, key=lambda label: -worst[label])[:MAX_POINTS])
    return {
        label: float(f"{error:.3g}") if math.isfinite(error) else None
        for label, error in worst.items()
        if label in kept
    }
