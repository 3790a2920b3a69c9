"""Compares a step that is a pure function, as in JAX: all that it does is in its results.

Its gradient is not among them unless it returns it. The optimizer's first moment then stands for
the gradient, and without a moment the update does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from replicheck.check.judge.calls import rounding_rules as rules
from replicheck.check.judge.calls.phase import GroupKind, PhaseComparison, ValueGroup
from replicheck.check.judge.calls.series import Series
from replicheck.check.judge.calls.values import PhaseValues
from replicheck.judge.arrays import norm
from replicheck.support.grouping import grouped


@dataclass(frozen=True)
class FunctionalComparison(PhaseComparison):
    @cached_property
    def gradient(self) -> ValueGroup:
        return self._leading[0] if self._leading else super().gradient

    @property
    def rates_agree(self) -> bool:
        return True  # an update is held against its own learning rate

    @cached_property
    def rounded_weights(self) -> set[str]:
        noisy = {name for name, error in self._weight_errors.items() if error > self._most_rounding}
        return {weight for weight, slots in self._slots.items() if not noisy.isdisjoint(slots)}

    @cached_property
    def _slots(self) -> dict[str, list[str]]:
        """Each weight's slots, with its first moment first."""
        slots = grouped(self.expected.call.slots, lambda slot: slot.weight)
        return {w: [slot.name for slot in slots.get(w, ())] for w in self.expected.names("update")}

    @cached_property
    def _leading(self) -> list[ValueGroup]:
        """The values that stand for the gradient: itself, first moments, and plain updates."""
        of_weights = {slot for slots in self._slots.values() for slot in slots[1:]}
        groups: dict[GroupKind, list[str]] = {
            "gradient": self._names("gradient"),
            "slots": [name for name in self._names("slots") if name not in of_weights],
            "update": [name for name in self._names("update") if not self._slots.get(name)],
        }
        found = []
        for kind, names in groups.items():
            growth = self._growth(kind, names)
            # After the first step, a moment is also made of those before it.
            steps = [0] if kind == "slots" and growth != "none" else None
            series = self._series(kind, names, self._factor(growth), steps, may_flip=True)
            if kind == "update":
                series = self._resolved(self._at_its_rate(series))
            found += [ValueGroup(kind, series, growth)] if series.pairs else []
        return found

    def _from_gradient(self) -> Iterator[ValueGroup]:
        """The other slots, and the updates that are made of slots."""
        yield from self._leading[1:]
        if self.gradient.growth != "none":
            return
        kept = {w: slots for w, slots in self._slots.items() if w not in self.rounded_weights}
        errors = [self._weight_errors.get(slots[0], 0.0) for slots in kept.values() if slots]
        limits = {"steps": self._right_steps, "widened": self._update_limits(errors)}
        for rank in range(1, max(map(len, kept.values()), default=0)):
            names = [slots[rank] for slots in kept.values() if slots[rank:]]
            yield ValueGroup("slots", self._series("slots", names, **limits))  # type: ignore[arg-type]
        names = [weight for weight, slots in kept.items() if slots]
        yield ValueGroup("update", self._at_its_rate(self._series("update", names, **limits)))  # type: ignore[arg-type]

    def _at_its_rate(self, series: Series) -> Series:
        """Allows for the weights' last bit, and for a learning rate that the script has changed."""
        series = replace(series, floors=self.noise.resolution(self._names("update")))
        pairs = {
            step: {name: (a, b * self._rate(step, name)) for name, (a, b) in named.items()}
            for step, named in series.pairs.items()
        }
        floors = {name: size * max(1, self._rate(0, name)) for name, size in series.floors.items()}
        adjusted = replace(series, pairs=pairs, floors=floors)
        return adjusted if series.differences else series

    def _rate(self, step: int, weight: str) -> float:
        return rate_ratio(self.actual, self.expected, step, weight)

    @staticmethod
    def _resolved(series: Series) -> Series:
        """Leaves out the steps whose update is lost in the last bits of the weights."""
        least = rules.least_visible_update(series.floors.values())
        pairs = {
            step: named
            for step, named in series.pairs.items()
            if norm(side for pair in named.values() for side in pair) > least
        }
        return replace(series, pairs=pairs)

    def _log(self, name: str) -> ValueGroup:
        log = super()._log(name)
        if log.differences and name not in self.expected.call.counts and not self.noise.rtol:
            noise = replace(self.noise, runs=[*self.noise.runs, self.actual])
            moves = rules.own_noise_limit(noise.largest_move("logs", name, "shifted"))
            floor = max(moves, log.series.floors[name])
            return replace(log, series=replace(log.series, floors={name: floor}))
        if not (self.noise.least and name in self.expected.call.counts) or self.noise.rtol:
            return log
        is_share = all(
            abs(b).max() <= 1 for named in log.series.pairs.values() for _, b in named.values()
        )
        floor = rules.count_floor(is_share, self.batch_sizes[0])
        return replace(log, series=replace(log.series, floors={name: floor}))


def rate_ratio(several: PhaseValues, one: PhaseValues, step: int, weight: str) -> float:
    """A weight's learning rate over that on one device. A constant that shrinks is no such rate."""
    actual, expected = (run.steps("rate").get(step, {}).get(weight) for run in (several, one))
    if (
        actual is None
        or expected is None
        or actual.shape != expected.shape
        or not expected[:, 0].all()
    ):
        return 1.0
    ratios = actual[:, 0] / expected[:, 0]
    return float(np.where(actual[:, 1], ratios, np.maximum(ratios, 1)).prod())
