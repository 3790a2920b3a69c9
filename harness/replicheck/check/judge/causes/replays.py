"""Tells the cause of wrong values from two replays of the batch.

In `same`, every replica has the first shard's rows. Anything that is computed on a shard then
equals what the global batch gives, so only a factor can differ from one device. In `rotated`, the
shards move round by one replica, which changes nothing if the replicas' results are combined.
"""

from dataclasses import dataclass
from typing import cast

from replicheck.check.judge.calls.rounding_rules import mostly_rounding
from replicheck.check.judge.calls.values import PhaseValues
from replicheck.judge.arrays import (
    Array,
    finite,
    is_device_count,
    is_multiple,
    relative_error,
    single_factor,
)
from replicheck.model.finding import Cause, Finding
from replicheck.model.trace import Experiment, ValueKind

# A replay explains a finding if it takes away all but this share of its error.
_SHARE = 0.05


@dataclass(frozen=True)
class Replays:
    several: PhaseValues
    one: PhaseValues
    devices: int
    factor: float = 1  # by which one device differs because the batch grows with the devices
    # The compiler splits a program that is written for the global batch, so it has no replicas.
    is_partitioned: bool = False

    def needs_random_numbers(self, finding: Finding) -> bool:
        """Whether the difference is gone once a fixed number stands for all random ones."""
        pairs = self._pairs(
            finding, self.several, "fixed-random", self.one, "fixed-random", self.factor
        )
        return bool(pairs) and relative_error(*pairs) <= _SHARE * min(finding.error or 0, 1)

    def change_across_shards(self, finding: Finding) -> float | None:
        """How far the values move when rows change their shard, unless their order explains it."""
        across, within = (
            self._pairs(finding, self.several, experiment, self.several, "whole")
            for experiment in ("across-shards", "within-shards")
        )
        if not (across and within) or finding.kind == "outputs":
            return None
        change = relative_error(*across)
        least = mostly_rounding(self.several.call.least_noise)
        return change if change > max(least, relative_error(*within) / _SHARE) else None

    def cause_of_change(self, finding: Finding) -> Cause:
        """For values that change across the shards: they stay when whole shards move, or not."""
        rotated = self._pairs(finding, self.several, "rotated", self.several, "whole")
        least = mostly_rounding(self.several.call.least_noise)
        return "not-reduced" if rotated and relative_error(*rotated) > least else "per-shard"

    def cause(self, finding: Finding, suspected: Cause) -> Cause:
        """Returns the cause. `suspected` is what the step's operations suggest.

        The replays alone can mislead. If one term of a loss is scaled, identical shards differ
        from one device by no single factor. If each shard is clipped, they differ by a factor.
        """
        same = self._pairs(finding, self.several, "same", self.one, "same", self.factor)
        if not same or finding.error is None:
            return "unknown"
        small = _SHARE * min(finding.error, 1)
        is_same = relative_error(*same) <= small
        is_factor = not is_same and all(self._is_factor(*pair) for pair in same if pair[1].any())
        if self.is_partitioned:
            return "scale" if is_factor else "unknown"
        rotated = self._pairs(finding, self.several, "rotated", self.several, "whole")
        # Outputs have a row for each row of the batch, and those move with their shard.
        if finding.kind == "outputs" or relative_error(*rotated) <= small:
            if is_same:  # a factor may be hidden there, as by clipping
                own = self.several
                across = self._pairs(finding, own, "across-shards", own, "whole")
                moved = self._pairs(finding, own, "out-of-line", own, own.in_line)
                change = max(relative_error(*across), relative_error(*moved))
                matters = not across or change > _SHARE * small
                return "per-shard" if matters else suspected
            if suspected != "unknown":
                return suspected
            if is_factor:
                return "scale"
        elif is_same or is_factor:
            return "not-reduced"
        return self.cause_of_change(finding) if self.change_across_shards(finding) else "unknown"

    def _is_factor(self, value: Array, expected: Array) -> bool:
        """Whether one is a multiple of the other. Of single numbers, only a device count counts."""
        ratio = single_factor(value, expected) or 0
        is_count = ratio and any(is_device_count(r, self.devices) for r in (ratio, 1 / ratio))
        return bool(is_count) or is_multiple(value, expected)

    @staticmethod
    def _pairs(
        finding: Finding,
        actual: PhaseValues,
        actual_in: Experiment,
        expected: PhaseValues,
        expected_in: Experiment,
        factor: float = 1,
    ) -> list[tuple[Array, Array]]:
        """Pairs the values of the finding's step. A Keras call replays only its first step."""
        kind = cast(ValueKind, finding.kind)
        first, second = actual.steps(kind, actual_in), expected.steps(kind, expected_in)
        step = finding.step or 0
        values, rights = first.get(step, {}), second.get(step, {})
        return [
            (values[name], factor * right)
            for name, right in rights.items()
            if finding.path in (None, name)
            and name in values
            and values[name].shape == right.shape
            and finite(right)
        ]
