"""Compares one phase of one call: it decides what is taken together, and within what limits."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from replicheck.judge.arrays import finite, is_whole_numbers, norm, relative_error
from replicheck.judge.job import metrics
from replicheck.judge.job.batch_growth import BatchGrowth, Growth
from replicheck.judge.job.noise import Noise
from replicheck.judge.job.series import Series, paired
from replicheck.judge.job.slots import slots
from replicheck.judge.job.values import PhaseValues, names_in
from replicheck.judge.rounding import NEGLIGIBLE
from replicheck.model.difference import Difference, Part
from replicheck.support.grouping import grouped

# Adam scales a gradient that is mostly rounding up to a full step. Above this share of rounding,
# a weight's update and slots say nothing.
_MOSTLY_ROUNDING = 1e-3
_ROUNDING_OF_A_LOG = 1e-6  # of one that is a small difference of terms near 1
_FLIPS_IN_HALF_PRECISION = 0.02  # of the rows


@dataclass(frozen=True)
class Compared:
    """Values of one kind that were judged together."""

    kind: Part | Literal["shape"]  # that of an output, where it is wrong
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
        seen, wanted = (
            tuple(side.tolist()) for side in self.series.pairs[found.step or 0][found.name]
        )
        return Difference("shape", found.name, "outputs", found.step, shapes=(seen, wanted))


@dataclass(frozen=True)
class PhaseComparison:
    seen: PhaseValues
    wanted: PhaseValues
    noise: Noise
    devices: int  # of `seen`, over those of `wanted`
    rows: tuple[int, ...] = ()
    growth: BatchGrowth | None = None
    # Releases name and scale the variables of optimizers and metrics in their own ways.
    between_stacks: bool = False

    @cached_property
    def compared(self) -> list[Compared]:
        """All that was compared. What follows from a wrong gradient or log is left out."""
        found = [self.gradient, *self._from_gradient(), *self._state(), *self._logs]
        found += [*self._metrics(), *self._outputs(), *self._loaded()]
        return [part for part in found if part.series.pairs]

    @cached_property
    def gradient(self) -> Compared:
        names = self._names("gradient")
        growth = self._growth("gradient", names)
        series = self._series("gradient", names, self._factor(growth), may_stray=True)
        return Compared("gradient", series, growth)

    @cached_property
    def rates_agree(self) -> bool:
        """Between two stacks, another rate is no excuse: it is the release that has changed it."""
        rates = self._series("rate", names_in(self.wanted.steps("rate")))
        return self.between_stacks or not rates.differences

    @cached_property
    def flipped_counts(self) -> dict[str, float]:
        most = max(2, _FLIPS_IN_HALF_PRECISION * sum(self.rows)) if self.noise.least else 1
        sides = (self.seen.steps("metrics"), self.wanted.steps("metrics"))
        return {} if self.noise.rtol else metrics.flipped_counts(*sides, most)

    @cached_property
    def rounded_weights(self) -> set[str]:
        """The weights whose gradient is mostly rounding."""
        return {name for name, error in self._weight_errors.items() if error > self._most_rounding}

    @property
    def _most_rounding(self) -> float:
        return max(_MOSTLY_ROUNDING, 10 * self.noise.least)

    @property
    def unpaired_logs(self) -> set[str]:
        return set(names_in(self.seen.steps("logs"), self.wanted.steps("logs"))) - {
            *self._names("logs")
        }

    @property
    def not_finite(self) -> list[str]:
        """The names of the wanted values that are not finite, and so were not compared."""
        kinds = ("logs", "outputs", self.gradient.kind, "state")
        steps = (named for kind in kinds for named in self.wanted.steps(kind).values())
        return list(dict.fromkeys(n for named in steps for n in named if not finite(named[n])))

    @cached_property
    def _right_steps(self) -> list[int]:
        """The steps before the first whose gradient is wrong."""
        wrong = [found.step for found in self.gradient.differences]
        return list(itertools.takewhile(lambda step: step not in wrong, range(len(self.rows))))

    @cached_property
    def _weight_errors(self) -> dict[str, float]:
        worst = self.noise.of_each(self.gradient.kind, self.gradient.names)
        for step in self._right_steps:
            for name, pair in self.gradient.series.pairs.get(step, {}).items():
                worst[name] = max(worst.get(name, 0.0), relative_error(pair))
        return worst

    @cached_property
    def _after_strays(self) -> dict[int, float]:
        """For each step, the largest error of a gradient so far that was taken for rounding."""
        errors = self.gradient.series.errors
        accepted = (
            errors.get(step, 0.0) * (step in self._right_steps)
            for step in range(len(self.rows) + 1)
        )
        return dict(enumerate(itertools.accumulate(accepted, max)))

    def _from_gradient(self) -> Iterator[Compared]:
        """The updates and the slots."""
        kept = [
            error for name, error in self._weight_errors.items() if name not in self.rounded_weights
        ]
        widened = self._widened(kept)
        are_comparable = self.rates_agree and self.gradient.growth == "none"
        steps, weights = self._right_steps, self._names("update")
        if are_comparable:
            names = [name for name in weights if name not in self.rounded_weights]
            floors = self.noise.resolution("update")
            yield Compared(
                "update", self._series("update", names, steps=steps, floors=floors, widened=widened)
            )
        if self.between_stacks or not self.rows:
            return
        useful = [
            s
            for s in slots(self._names("slots"), weights)
            if self.rounded_weights.isdisjoint(s.weights)
        ]
        for role in grouped(useful, lambda slot: slot.role).values():
            names = [slot.name for slot in role]
            if is_whole_numbers(self.wanted.first("slots").get(names[0], np.zeros(0))):
                yield Compared("slots", self._series("slots", names, steps=steps))
            elif are_comparable:
                yield Compared("slots", self._series("slots", names, steps=steps, widened=widened))

    def _widened(self, errors: list[float]) -> dict[int, float]:
        """An error of e in a gradient flips the sign of about that share of an Adam update."""
        return dict.fromkeys(range(len(self.rows)), 3 * math.sqrt(max(errors, default=0.0)))

    def _state(self) -> Iterator[Compared]:
        """How the weights that are not trained have changed. Each has a scale of its own."""
        first = (value for value in self.wanted.first("state").values() if finite(value))
        least, resolution = NEGLIGIBLE * min(1.0, norm(first)), self.noise.resolution("state")
        for name in self._names("state"):
            floors = {name: max(least, len(self.rows) * resolution.get(name, 0.0))}
            yield Compared(
                "state", self._series("state", [name], floors=floors, widened=self._after_strays)
            )

    @cached_property
    def _logs(self) -> list[Compared]:
        return [self._log(name) for name in self._names("logs")]

    def _log(self, name: str) -> Compared:
        sizes = [
            norm([named[name]]) for named in self.wanted.steps("logs").values() if name in named
        ]
        floor = min(_ROUNDING_OF_A_LOG, 0.05 * max(sizes, default=0.0))
        series = self._series("logs", [name], floors={name: floor}, widened=self._after_strays)
        if series.differences and self._follows_counts(series, name):
            series = replace(series, floors={name: math.inf})
        growth = self._growth("logs", [name])
        if series.differences and growth == "with the rows":  # a count grows too, and stays so
            series = self._series("logs", [name], self._factor(growth), floors={name: floor})
        return Compared("logs", series, growth)

    def _follows_counts(self, series: Series, name: str) -> bool:
        """Whether the log is the result of a metric in which a prediction flipped."""
        metric_names = {
            variable.split("/")[-2] for variable in self.flipped_counts if "/" in variable
        }
        is_finite = all(found.kind != "nonfinite" for found in series.differences)
        return is_finite and any(
            name == metric or name.endswith(f"_{metric}") for metric in metric_names
        )

    def _metrics(self) -> Iterator[Compared]:
        if self.between_stacks or any(log.growth != "none" for log in self._logs):
            return
        wrong = [found.step or 0 for log in self._logs for found in log.differences]
        steps = range(min(wrong, default=len(self.rows)))
        for name in self._names("metrics"):
            factor = metrics.factor(
                self.seen.steps("metrics"), self.wanted.steps("metrics"), name, self.devices
            )
            own = [step for step in steps if factor == 1 or step != self._short_step]
            floors = {name: self.flipped_counts.get(name, 0.0) if factor == 1 else 0.0}
            series = self._series(
                "metrics", [name], factor, own, floors=floors, widened=self._after_strays
            )
            yield Compared("metrics", series)

    def _outputs(self) -> Iterator[Compared]:
        for name in self._names("outputs"):
            shapes = self._series("shape", [name])
            yield (
                Compared("shape", shapes)
                if shapes.differences
                else Compared("outputs", self._series("outputs", [name]))
            )

    def _loaded(self) -> Iterator[Compared]:
        if not self.rows:
            for kind in ("weights",) if self.between_stacks else ("weights", "slots"):
                for name in self._names(kind):
                    yield Compared(kind, self._series(kind, [name]))  # type: ignore[arg-type]

    def _names(self, kind: str) -> list[str]:
        seen, wanted = self.seen.steps(kind), self.wanted.steps(kind)
        if self.between_stacks and kind in ("logs", "weights"):
            return [name for name in names_in(wanted) if name in names_in(seen)]
        return names_in(wanted, seen)

    def _growth(self, kind: str, names: Collection[str]) -> Growth:
        return self.growth.of(kind, names) if self.growth else "none"

    def _factor(self, growth: Growth) -> float:
        return self.growth.factor if self.growth and growth == "with the rows" else 1

    @property
    def _short_step(self) -> int | None:
        return len(self.rows) - 1 if self.rows and self.rows[-1] < self.rows[0] else None

    def _series(
        self,
        kind: str,
        names: Collection[str],
        factor: float = 1,
        steps: Collection[int] | None = None,
        **limits: Any,
    ) -> Series:
        """Holds these values against `factor` times the wanted ones."""
        pairs = {
            step: named if factor == 1 else {n: (a, factor * b) for n, (a, b) in named.items()}
            for step, named in paired(self.seen.steps(kind), self.wanted.steps(kind), names).items()
            if steps is None or step in steps
        }
        tolerance = self.noise.tolerance(kind, names)
        return Series(pairs, tolerance, self.devices, short_step=self._short_step, **limits)
