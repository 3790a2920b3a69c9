"""Compares one phase of one call: it decides what is taken together, and within what limits."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from replicheck.check.judge.calls import metrics
from replicheck.check.judge.calls import rounding_rules as rules
from replicheck.check.judge.calls.batch_growth import BatchGrowth, Growth
from replicheck.check.judge.calls.noise import Noise
from replicheck.check.judge.calls.series import Series, paired
from replicheck.check.judge.calls.values import PhaseValues, names_in
from replicheck.judge.arrays import finite, is_whole_numbers, norm, relative_error
from replicheck.model.difference import Difference
from replicheck.model.trace import ValueKind
from replicheck.support.grouping import grouped

GroupKind = Literal[
    "gradient", "update", "slots", "state", "logs", "metrics", "outputs", "shape", "weights"
]


@dataclass(frozen=True)
class ValueGroup:
    """Values of one kind that were judged together."""

    kind: GroupKind
    series: Series
    growth: Growth = "none"

    @property
    def differences(self) -> list[Difference]:
        return [self._as_kind(found) for found in self.series.differences]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for pairs in self.series.pairs.values() for name in pairs))

    def _as_kind(self, found: Difference) -> Difference:
        if self.kind != "shape":
            return replace(found, part=self.kind)
        actual, expected = (
            tuple(side.tolist()) for side in self.series.pairs[found.step or 0][found.name]
        )
        return Difference("shape", found.name, "outputs", found.step, shapes=(actual, expected))


@dataclass(frozen=True)
class PhaseComparison:
    actual: PhaseValues
    expected: PhaseValues
    noise: Noise
    devices: int  # of `actual`, over those of `expected`
    batch_sizes: tuple[int, ...] = ()
    growth: BatchGrowth | None = None
    # Releases name and scale the variables of optimizers and metrics in their own ways.
    between_stacks: bool = False

    @cached_property
    def compared(self) -> list[ValueGroup]:
        """All that was compared. What follows from a wrong gradient or log is left out."""
        found = [self.gradient, *self._from_gradient(), *self._state(), *self._logs]
        found += [*self._metrics(), *self._outputs(), *self._loaded()]
        return [part for part in found if part.series.pairs]

    @cached_property
    def gradient(self) -> ValueGroup:
        names = self._names("gradient")
        growth = self._growth("gradient", names)
        series = self._series("gradient", names, self._factor(growth), may_flip=True)
        return ValueGroup("gradient", series, growth)

    @cached_property
    def rates_agree(self) -> bool:
        """Whether the learning rates agree. A rate that a release has changed excuses nothing."""
        rates = self._series("rate", names_in(self.expected.steps("rate")))
        return self.between_stacks or not rates.differences

    @cached_property
    def flipped_counts(self) -> dict[str, float]:
        most = rules.flipped_predictions(self.noise.least, sum(self.batch_sizes))
        sides = (self.actual.steps("metrics"), self.expected.steps("metrics"))
        return {} if self.noise.rtol else metrics.flipped_counts(*sides, most)

    @cached_property
    def rounded_weights(self) -> set[str]:
        """The weights whose gradient is mostly rounding."""
        return {name for name, error in self._weight_errors.items() if error > self._most_rounding}

    @property
    def _most_rounding(self) -> float:
        return rules.mostly_rounding(self.noise.least)

    @property
    def unpaired_logs(self) -> set[str]:
        return set(names_in(self.actual.steps("logs"), self.expected.steps("logs"))) - {
            *self._names("logs")
        }

    @property
    def not_finite(self) -> list[str]:
        """The names of the expected values that are not finite, and so were not compared."""
        kinds: tuple[ValueKind, ...] = ("logs", "outputs", self.gradient.kind, "state")
        steps = (named for kind in kinds for named in self.expected.steps(kind).values())
        return list(dict.fromkeys(n for named in steps for n in named if not finite(named[n])))

    @cached_property
    def _right_steps(self) -> list[int]:
        """The steps before the first whose gradient is wrong."""
        wrong = [found.step for found in self.gradient.differences]
        return list(
            itertools.takewhile(lambda step: step not in wrong, range(len(self.batch_sizes)))
        )

    @cached_property
    def _weight_errors(self) -> dict[str, float]:
        worst = self.noise.of_each(self.gradient.kind, self.gradient.names)
        for step in self._right_steps:
            for name, pair in self.gradient.series.pairs.get(step, {}).items():
                worst[name] = max(worst.get(name, 0.0), relative_error(pair))
        return worst

    @cached_property
    def _accepted_errors(self) -> dict[int, float]:
        """For each step, the largest error so far of a gradient that was taken for rounding."""
        errors = self.gradient.series.errors
        accepted = (
            errors.get(step, 0.0) * (step in self._right_steps)
            for step in range(len(self.batch_sizes) + 1)
        )
        return dict(enumerate(itertools.accumulate(accepted, max)))

    def _from_gradient(self) -> Iterator[ValueGroup]:
        """The updates and the slots."""
        kept = [
            error for name, error in self._weight_errors.items() if name not in self.rounded_weights
        ]
        widened = self._update_limits(kept)
        are_comparable = self.rates_agree and self.gradient.growth == "none"
        steps, weights = self._right_steps, self._names("update")
        if are_comparable:
            names = [name for name in weights if name not in self.rounded_weights]
            floors = self.noise.resolution(weights)
            yield ValueGroup(
                "update", self._series("update", names, steps=steps, floors=floors, widened=widened)
            )
        if self.between_stacks or not self.batch_sizes:
            return
        for names in self._slots_by_role():
            if is_whole_numbers(self.expected.first("slots").get(names[0], np.zeros(0))):
                yield ValueGroup("slots", self._series("slots", names, steps=steps))
            elif are_comparable:
                yield ValueGroup(
                    "slots", self._series("slots", names, steps=steps, widened=widened)
                )

    def _update_limits(self, errors: list[float]) -> dict[int, float]:
        return dict.fromkeys(range(len(self.batch_sizes)), rules.update_limit(errors))

    def _slots_by_role(self) -> list[list[str]]:
        """Groups the slots, without those of rounded weights. A counter is a group of its own."""
        slots = {slot.name: slot for slot in self.expected.call.slots}
        rounded = {slot.name for slot in slots.values() if slot.weight in self.rounded_weights}
        names = (name for name in self._names("slots") if name not in rounded)
        return list(grouped(names, lambda n: slots[n].role if n in slots else n).values())

    def _state(self) -> Iterator[ValueGroup]:
        """How the weights that are not trained have changed. Each has a scale of its own."""
        first = (value for value in self.expected.first("state").values() if finite(value))
        size = norm(first)
        for name, resolution in self.noise.resolution(self._names("state")).items():
            floors = {name: rules.state_floor(size, len(self.batch_sizes), resolution)}
            yield ValueGroup(
                "state", self._series("state", [name], floors=floors, widened=self._accepted_errors)
            )

    @cached_property
    def _logs(self) -> list[ValueGroup]:
        return [self._log(name) for name in self._names("logs")]

    def _log(self, name: str) -> ValueGroup:
        sizes = [
            norm([named[name]]) for named in self.expected.steps("logs").values() if name in named
        ]
        floor = rules.log_floor(sizes, self.noise.largest_move("logs", name, "nudged"))
        series = self._series("logs", [name], floors={name: floor}, widened=self._accepted_errors)
        if series.differences and self._follows_counts(series, name):
            series = replace(series, floors={name: math.inf})
        growth = self._growth("logs", [name])
        if series.differences and growth == "with the rows":  # a count grows too, and stays so
            series = self._series("logs", [name], self._factor(growth), floors={name: floor})
        return ValueGroup("logs", series, growth)

    def _follows_counts(self, series: Series, name: str) -> bool:
        """Whether the log is the result of a metric in which a prediction flipped."""
        metric_names = {
            variable.split("/")[-2] for variable in self.flipped_counts if "/" in variable
        }
        is_finite = all(found.kind != "nonfinite" for found in series.differences)
        return is_finite and any(
            name == metric or name.endswith(f"_{metric}") for metric in metric_names
        )

    def _metrics(self) -> Iterator[ValueGroup]:
        if self.between_stacks or any(log.growth != "none" for log in self._logs):
            return
        wrong = [found.step or 0 for log in self._logs for found in log.differences]
        steps = range(min(wrong, default=len(self.batch_sizes)))
        for name in self._names("metrics"):
            factor = metrics.factor(
                self.actual.steps("metrics"), self.expected.steps("metrics"), name, self.devices
            )
            own = [step for step in steps if factor == 1 or step != self._short_step]
            floors = {name: self.flipped_counts.get(name, 0.0) if factor == 1 else 0.0}
            series = self._series(
                "metrics", [name], factor, own, floors=floors, widened=self._accepted_errors
            )
            yield ValueGroup("metrics", series)

    def _outputs(self) -> Iterator[ValueGroup]:
        for name in self._names("outputs"):
            shapes = self._series("shape", [name])
            yield (
                ValueGroup("shape", shapes)
                if shapes.differences
                else ValueGroup("outputs", self._series("outputs", [name]))
            )

    def _loaded(self) -> Iterator[ValueGroup]:
        if not self.batch_sizes:
            kinds: tuple[GroupKind, ...] = ("weights", "slots")
            for kind in kinds[:1] if self.between_stacks else kinds:
                for name in self._names(kind):
                    yield ValueGroup(kind, self._series(kind, [name]))

    def _names(self, kind: ValueKind) -> list[str]:
        actual, expected = self.actual.steps(kind), self.expected.steps(kind)
        if self.between_stacks and kind in ("logs", "weights"):
            return [name for name in names_in(expected) if name in names_in(actual)]
        return names_in(expected, actual)

    def _growth(self, kind: ValueKind, names: Collection[str]) -> Growth:
        return self.growth.of(kind, names) if self.growth else "none"

    def _factor(self, growth: Growth) -> float:
        return self.growth.factor if self.growth and growth == "with the rows" else 1

    @property
    def _short_step(self) -> int | None:
        return (
            len(self.batch_sizes) - 1
            if self.batch_sizes and self.batch_sizes[-1] < self.batch_sizes[0]
            else None
        )

    def _series(
        self,
        kind: ValueKind,
        names: Collection[str],
        factor: float = 1,
        steps: Collection[int] | None = None,
        **limits: Any,
    ) -> Series:
        """Holds these values against `factor` times the expected ones."""
        pairs = {
            step: named if factor == 1 else {n: (a, factor * b) for n, (a, b) in named.items()}
            for step, named in paired(
                self.actual.steps(kind), self.expected.steps(kind), names
            ).items()
            if steps is None or step in steps
        }
        tolerance = self.noise.tolerance(kind, names)
        return Series(pairs, tolerance, self.devices, short_step=self._short_step, **limits)
