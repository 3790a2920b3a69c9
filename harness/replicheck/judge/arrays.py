"""Arithmetic on recorded arrays that is safe for any dtype and any scale."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Rounding does not multiply this many numbers by one factor.
ENOUGH_NUMBERS = 4


def finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())


def is_whole_numbers(array: Array) -> bool:
    return array.dtype.kind in "biu"


def wide(array: Array) -> Array:
    """The array in double precision."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def norm(arrays: Iterable[Array]) -> float:
    """The L2 norm of the arrays together, or infinity if one is not finite.

    Each is scaled first, or the squares of 1e160 and of 1e-170 would leave the range of a float.
    """
    parts = []
    for array in arrays:
        sizes = np.abs(wide(np.asarray(array)))
        largest = float(sizes.max(initial=0.0))
        if not math.isfinite(largest):
            return math.inf
        if largest:
            parts.append(largest * math.sqrt(np.square(sizes / largest).sum()))
    return math.hypot(*parts)


def distance(value: Array, expected: Array) -> float:
    """The L2 norm of the difference."""
    with np.errstate(all="ignore"):
        return norm([wide(value) - expected])


def relative_error(*pairs: tuple[Array, Array]) -> float:
    """The distance of the values from those wanted, over the norm of those wanted.

    The pairs are taken together. Where the error has no size it is infinite, and never NaN.
    """
    apart = math.hypot(*(distance(value, expected) for value, expected in pairs))
    size = norm(expected for _, expected in pairs)
    if not apart:
        return 0.0
    return apart / size if size and math.isfinite(size) else math.inf


def single_factor(value: Array, expected: Array) -> float | None:
    """The factor by which `value` is `expected`, if one factor explains their difference."""
    with np.errstate(all="ignore"):
        size = norm([expected])
        value, expected = wide(value) / size, wide(expected) / size
        ratio = float(np.real(np.vdot(expected, value)))
        is_explained = norm([value - ratio * expected]) <= 0.05 * norm([value - expected])
    return ratio if is_explained and math.isfinite(ratio) else None


def is_multiple(value: Array, expected: Array) -> bool:
    """Whether `value` is `expected` times a nonzero factor, in too many numbers for chance."""
    return bool(np.count_nonzero(expected) >= ENOUGH_NUMBERS and single_factor(value, expected))


def is_device_count(ratio: float, devices: int) -> bool:
    return devices > 1 and abs(ratio / devices - 1) < 0.01
