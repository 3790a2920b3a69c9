"""Finds the first step at which some values, such as the gradients, are wrong.

A step is judged by its values together, on which the noise was measured too. They are then looked
at one by one, but some are only rounding, so one must be clearly wrong.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from replicheck.check.judge.calls import rounding_rules as rules
from replicheck.check.judge.calls.values import Steps
from replicheck.judge.arrays import (
    Array,
    distance,
    finite,
    is_multiple,
    is_whole_numbers,
    norm,
    relative_error,
    wide,
)
from replicheck.judge.rounding import NEGLIGIBLE
from replicheck.judge.tolerance import CAP, MeasuredTolerance
from replicheck.model.difference import Difference

Pairs = Mapping[str, tuple[Array, Array]]  # by name: the actual value, and the expected one


def paired(actual: Steps, expected: Steps, names: Iterable[str]) -> dict[int, Pairs]:
    """Pairs these values, up to the step at which an expected one is not finite.

    A value that one side lacks counts as zeros there.
    """
    names, pairs = list(names), dict[int, Pairs]()
    for step in sorted({*actual, *expected}):
        named = {}
        for name in names:
            value, right = actual.get(step, {}).get(name), expected.get(step, {}).get(name)
            if value is not None:
                named[name] = (value, np.zeros_like(value) if right is None else right)
            elif right is not None:
                named[name] = (np.zeros_like(right), right)
        if not all(finite(right) for _, right in named.values()):
            break
        if named:
            pairs[step] = named
    return pairs


@dataclass(frozen=True)
class Series:
    pairs: Mapping[int, Pairs]
    tolerance: MeasuredTolerance
    devices: int = 1
    floors: Mapping[str, float] = field(default_factory=dict)  # distances that count as none
    widened: Mapping[int, float] = field(default_factory=dict)  # a higher limit for some steps
    may_flip: bool = False  # a flipped activation moves it, as it does a gradient
    short_step: int | None = None

    @cached_property
    def errors(self) -> dict[int, float]:
        """Each step's relative error."""
        return {step: self._error(pairs) for step, pairs in self.pairs.items()}

    def limit(self, step: int) -> float:
        usual = self._usual_limit(step)
        return max(usual, self.tolerance.flipped_rtol) if step in self._flipped_steps else usual

    @cached_property
    def differences(self) -> list[Difference]:
        """The first wrong step, and the first that is not finite if that is a later one."""
        wrong = list(filter(None, map(self._difference_at, self.pairs)))
        lost = [difference for difference in wrong if difference.kind == "nonfinite"]
        return list(dict.fromkeys([*wrong[:1], *lost[:1]]))

    def _usual_limit(self, step: int) -> float:
        return max(self.tolerance.rtol, self.widened.get(step, 0.0))

    @cached_property
    def _flipped_steps(self) -> set[int]:
        """The steps that are off in a way that a flipped activation explains."""
        outliers = {step for step, error in self.errors.items() if error > self._usual_limit(step)}
        if not self.may_flip or len(outliers) == len(self.errors):
            return set()
        are_few = rules.is_rare(len(outliers), len(self.errors))
        return {
            step
            for step in outliers
            if (are_few and step != self.short_step) or self._is_partly_right(step)
        }

    def _is_partly_right(self, step: int) -> bool:
        pairs = self.pairs[step]
        whole = norm(expected for _, expected in pairs.values())
        return any(
            rules.is_substantial(norm([pair[1]]), whole)
            and self._error({name: pair}) <= self._usual_limit(step)
            for name, pair in pairs.items()
        )

    def _difference_at(self, step: int) -> Difference | None:
        pairs, allowed = self.pairs[step], self.limit(step)
        name = self._clearly_wrong(pairs, allowed)
        if name is None and self.errors[step] <= allowed:
            return None
        if name is None and len(pairs) == 1:
            (name,) = pairs
        found = self._measure(pairs.values() if name is None else [pairs[name]])
        return replace(found, name=name or "", step=step)

    def _clearly_wrong(self, pairs: Pairs, allowed: float) -> str | None:
        """The first value that is off by more than the cap, and than its rounding can explain."""
        whole = norm(expected for _, expected in pairs.values())
        for name, (value, expected) in pairs.items():
            apart = self._apart(name, value, expected)
            if math.isinf(apart) or (
                apart and is_whole_numbers(value) and is_whole_numbers(expected)
            ):
                return name
            if apart <= max(CAP, allowed) * norm([expected]):
                continue
            own_noise = rules.own_noise_limit(self.tolerance.weight_noise.get(name, 0.0)) * whole
            fair_share = rules.fair_share(allowed, len(pairs)) * whole
            is_vanished = not value.any() and apart > NEGLIGIBLE * whole
            if apart > own_noise and (
                apart > fair_share or is_vanished or is_multiple(value, expected)
            ):
                return name
        return None

    def _apart(self, name: str, value: Array, expected: Array) -> float:
        if value.shape != expected.shape:
            return math.inf
        apart = distance(value, expected)
        return 0.0 if apart <= self.floors.get(name, 0.0) else apart

    def _error(self, pairs: Pairs) -> float:
        apart = math.hypot(*(self._apart(name, *pair) for name, pair in pairs.items()))
        size = norm(expected for _, expected in pairs.values())
        return apart and (apart / size if size else math.inf)

    def _measure(self, pairs: Iterable[tuple[Array, Array]]) -> Difference:
        """How these values, taken as one array, differ."""
        values, expected_values = zip(*pairs, strict=True)
        if values[0].shape != expected_values[0].shape:
            return Difference("shape", shapes=(values[0].shape, expected_values[0].shape))
        value, expected = (
            np.concatenate([wide(a).ravel() for a in side]) for side in (values, expected_values)
        )
        if not finite(value):
            return Difference("nonfinite")
        found = self.tolerance.measure(value, expected, self.devices)
        numbers = (value.item(), expected.item()) if value.size == 1 else None
        return replace(found, error=relative_error((value, expected)), numbers=numbers)
