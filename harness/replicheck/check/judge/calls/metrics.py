"""Two harmless ways in which the variables of a metric differ on several devices."""

import numpy as np

from replicheck.check.judge.calls.series import paired
from replicheck.check.judge.calls.values import Steps, names_in
from replicheck.judge.arrays import Array, finite, relative_error, wide
from replicheck.support.grouping import grouped


def factor(actual: Steps, expected: Steps, name: str, devices: int) -> float:
    """The factor that a variable has from its first step: 1, the device count, or its inverse.

    A mean that each replica updates once has N times the total and N times the count.
    """
    for pairs in paired(actual, expected, [name]).values():
        value, right = pairs[name]
        if right.any() and value.shape == right.shape:
            return min((1, devices, 1 / devices), key=lambda f: relative_error((value, f * right)))
    return 1


def flipped_counts(actual: Steps, expected: Steps, most: float) -> dict[str, float]:
    """The variables that only count predictions, and are off by no more than `most` of those.

    Rounding can move a prediction across a threshold. Returns the largest distance of each.
    """
    found: dict[str, float] = {}
    for names in grouped(names_in(expected), lambda name: name.rpartition("/")[0]).values():
        steps = paired(actual, expected, names)
        pairs = [(name, *pair) for named in steps.values() for name, pair in named.items()]
        if not all(a.shape == b.shape and _are_counts(a) and _are_counts(b) for _, a, b in pairs):
            continue
        apart = [(name, np.abs(wide(a) - b)) for name, a, b in pairs if (a != b).any()]
        if all(part.max() <= most for _, part in apart):
            for name, part in apart:
                found[name] = max(found.get(name, 0.0), float(np.linalg.norm(part)))
    return found


def _are_counts(array: Array) -> bool:
    return finite(array) and bool((wide(array) == np.round(wide(array))).all())
