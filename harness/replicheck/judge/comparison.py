"""The comparison of the values that two runs recorded, for a case or a script."""

from dataclasses import dataclass, replace
from functools import cached_property

from replicheck.judge.arrays import finite, wide
from replicheck.judge.rounding import Cause, RoundingTest
from replicheck.judge.tolerance import Tolerance
from replicheck.model.difference import Difference
from replicheck.model.outcome import Values


@dataclass(frozen=True)
class Comparison:
    values: Values
    expected: Values
    tolerance: Tolerance
    devices: int = 1  # of the run that gave `values`

    def difference(self) -> Difference | None:
        """The first difference: in the names, and then in a value."""
        for name in self.expected:
            if name not in self.values:
                return Difference("missing", name)
        for name in self.values:
            if name not in self.expected:
                return Difference("extra", name)
        return self._value_difference()

    def difference_in(self, name: str) -> Difference:
        """How one value that does not agree differs."""
        value, expected = self.values[name], self.expected[name]
        if value.shape != expected.shape:
            return Difference("shape", name, shapes=(value.shape, expected.shape))
        if not finite(value):
            return Difference("nonfinite", name)
        found = self.tolerance.measure(wide(value).ravel(), wide(expected).ravel(), self.devices)
        return replace(found, name=name)

    def agrees(self, name: str) -> bool:
        return self.tolerance.agree(self.values[name], self.expected[name])

    @property
    def taken_for_rounding(self) -> list[str]:
        """The recorded values that do not agree, though the comparison found no difference."""
        return [name for name in self.expected if not self.agrees(name)]

    @property
    def wrong(self) -> set[str]:
        """The names of all recorded values that are a finding. `difference` has only the first."""
        wrong = self.values.keys() ^ self.expected.keys()
        for name in self.expected.keys() - wrong:
            if not self.agrees(name) and self._cause(name) == "fault":
                wrong.add(name)
        return wrong

    @property
    def unclear(self) -> set[str]:
        """The names of those that differ, but are so small that it may be rounding."""
        paired = (name for name in self.expected if name in self.values)
        return {name for name in paired if not self.agrees(name) and self._cause(name) == "unclear"}

    def _value_difference(self) -> Difference | None:
        """The first value that is a fault, or else the first that may be one."""
        unclear = None
        for name in self.expected:
            if self.agrees(name):
                continue
            cause = self._cause(name)
            if cause == "fault":
                return self.difference_in(name)
            if cause == "unclear" and not unclear:
                unclear = replace(self.difference_in(name), may_be_rounding=True)
        return unclear

    def _cause(self, name: str) -> Cause:
        has_its_shape = self.values[name].shape == self.expected[name].shape
        if has_its_shape and self.tolerance.excuses_tiny_values:
            return self._rounding.cause(name, self.values[name])
        return "fault"

    @cached_property
    def _rounding(self) -> RoundingTest:
        return RoundingTest(self.expected, self.tolerance.rtol, self.devices)
