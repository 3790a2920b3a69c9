"""How close two arrays must be to agree: by a case's fixed limits, or by a script's own noise."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from replicheck.judge.arrays import (
    Array,
    finite,
    is_device_count,
    is_whole_numbers,
    norm,
    relative_error,
    single_factor,
    wide,
)
from replicheck.model.difference import Difference
from replicheck.model.workload import Workload

RTOL = 1e-4
ATOL = 1e-5
# Past this relative tolerance, agreement would no longer rule out a real bug.
CAP = 0.1
# In a deep net, rounding can flip an activation and move one step's gradient by about 1%.
_FLIPPED_ACTIVATION = 0.02


@dataclass(frozen=True)
class Tolerance(ABC):
    """The limits that a `Comparison` applies."""

    rtol: float = RTOL

    # Whether a value that is tiny beside its siblings may be taken for rounding.
    excuses_tiny_values: ClassVar[bool] = False

    def agree(self, value: Array, expected: Array) -> bool:
        """Whether the arrays agree. NaN and infinity never do, and whole numbers must be equal."""
        if value.shape != expected.shape or not (finite(value) and finite(expected)):
            return False
        if is_whole_numbers(value) and is_whole_numbers(expected):
            return bool(np.array_equal(value, expected))
        return self._are_close(value, expected)

    @abstractmethod
    def _are_close(self, value: Array, expected: Array) -> bool:
        """Whether two finite arrays of one shape are within the limits."""

    @abstractmethod
    def measure(self, value: Array, expected: Array, devices: int) -> Difference:
        """How far off a finite array of the right shape is, in the terms of these limits."""


@dataclass(frozen=True)
class FixedTolerance(Tolerance):
    """A limit on each element, for a case. Its author can keep the rounding small."""

    atol: float | None = None

    @classmethod
    def of(cls, workload: Workload) -> Self:
        return cls(RTOL if workload.rtol is None else workload.rtol, atol=workload.atol)

    def atol_for(self, expected: Array) -> float:
        """The absolute limit. The default shrinks with the array, or 2e-6 would pass for 1e-6."""
        if self.atol is not None:
            return self.atol
        return ATOL * min(1.0, float(np.abs(expected).max(initial=0.0)))

    def agree_scaled(self, value: Array, expected: Array, ratio: float) -> bool:
        """Whether `value` agrees with `expected` times `ratio`."""
        with np.errstate(over="ignore"):
            return self.agree(value, wide(expected) * ratio)

    def _are_close(self, value: Array, expected: Array) -> bool:
        sizes = np.abs(wide(expected))
        with np.errstate(over="ignore"):
            allowed = self.atol_for(sizes) + self.rtol * sizes
            return bool(np.all(np.abs(wide(value) - expected) <= allowed))

    def measure(self, value: Array, expected: Array, devices: int) -> Difference:
        if devices > 1 and self.agree_scaled(value, expected, devices):
            return Difference("scaled", ratio=devices, is_device_count=True)
        error = relative_error((value, expected))
        if value.size == 1:  # any two single numbers have a ratio
            return Difference("off", error=error, numbers=(value.item(), expected.item()))
        with np.errstate(all="ignore"):
            ratio = float(np.real(np.vdot(expected, value) / np.vdot(expected, expected)))
        # A ratio near 1 says less than the error does.
        if abs(ratio - 1) > 0.01 and self.agree_scaled(value, expected, ratio):
            return Difference("scaled", ratio=ratio)
        return Difference("off", error=error, largest=float(np.abs(value - expected).max()))


@dataclass(frozen=True)
class MeasuredTolerance(Tolerance):
    """A limit on the relative L2 error, for a user's script. Its rounding has to be measured."""

    flipped_rtol: float = RTOL  # the limit for a step in which an activation may have flipped
    # How far rounding alone moved each value, as a share of all the values of its step.
    weight_noise: Mapping[str, float] = field(default_factory=dict)

    excuses_tiny_values = True

    @classmethod
    def of(
        cls, noise: Sequence[float], rtol: float | None, weight_noise: Mapping[str, float]
    ) -> Self:
        """Derives the limits from `noise`, unless the user gave `rtol`.

        `noise` is how far each step moved on one device when the last bits of the weights changed.
        """
        if rtol:
            return cls(rtol, rtol, weight_noise)
        worst = max(noise, default=0.0)
        usual = max(RTOL, 10 * statistics.median_low(noise or [0.0]), 3 * worst)
        return cls(usual, max(usual, min(CAP, max(_FLIPPED_ACTIVATION, 10 * worst))), weight_noise)

    def _are_close(self, value: Array, expected: Array) -> bool:
        return relative_error((value, expected)) <= self.rtol

    def measure(self, value: Array, expected: Array, devices: int) -> Difference:
        if not expected.any():
            return Difference("nonzero")
        error, ratio = relative_error((value, expected)), single_factor(value, expected)
        if ratio is None or error <= 0.01:
            return Difference("off", error=error, norm_ratio=norm([value]) / norm([expected]))
        return Difference("scaled", ratio=ratio, is_device_count=is_device_count(ratio, devices))
