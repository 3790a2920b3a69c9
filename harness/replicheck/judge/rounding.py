"""Tells a fault from rounding, in a recorded value that is far off in relative terms.

Some values are nothing but rounding, such as the gradient of a bias before BatchNorm. Such a value
is tiny in itself and beside its siblings, which are the values whose names begin alike.
"""

import math
from typing import Literal

import numpy as np

from replicheck.judge.arrays import (
    ENOUGH_NUMBERS,
    Array,
    is_device_count,
    is_multiple,
    is_whole_numbers,
    norm,
    single_factor,
)
from replicheck.model.outcome import Values

Cause = Literal["rounding", "fault", "unclear"]

# A value this far below its siblings may be only rounding.
NEGLIGIBLE = 1e-5


class RoundingTest:
    def __init__(self, expected: Values, rtol: float, devices: int) -> None:
        self._expected = expected
        self._share = min(NEGLIGIBLE, rtol)
        self._devices = devices
        self._group_sizes: dict[str, float] = {}
        for name, value in expected.items():
            if not is_whole_numbers(value):
                size = self._group_sizes.get(_group(name), 0.0)
                self._group_sizes[_group(name)] = math.hypot(size, norm([value]))

    def cause(self, name: str, value: Array) -> Cause:
        """Why `value` does not agree with the expected value of that name."""
        expected = self._expected[name]
        if is_whole_numbers(expected) or is_multiple(value, expected):
            return "fault"
        size = norm([value, expected])
        is_tiny = size <= NEGLIGIBLE * math.sqrt(expected.size)
        if size <= self._share * self._group_sizes[_group(name)]:
            return (
                "rounding" if is_tiny and not self._looks_like_a_bug(value, expected) else "unclear"
            )
        if is_tiny and size <= self._share * math.hypot(*self._group_sizes.values()):
            return "unclear"
        return "fault"

    def _looks_like_a_bug(self, value: Array, expected: Array) -> bool:
        """Whether the value has vanished, or is multiplied or divided by the device count."""
        ratio = single_factor(value, expected)
        if ratio is None:
            return False
        if ratio == 0:
            return bool(np.count_nonzero(expected) >= ENOUGH_NUMBERS)
        return is_device_count(ratio, self._devices) or is_device_count(1 / ratio, self._devices)


def _group(name: str) -> str:
    return name.partition("/")[0]
