"""Compares two runs of a script on one device, and says which findings that leaves standing.

Some GPU kernels add up in another order each time. That cannot explain a gradient that is four
times too large, so a finding stands if it is far larger than what moved between the two runs.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from replicheck.check.judge import recorded_values
from replicheck.check.judge.calls.comparison import CallComparison
from replicheck.judge.comparison import Comparison
from replicheck.judge.difference_text import IN_ANOTHER_RUN, describe
from replicheck.model.cell import Cell
from replicheck.model.difference import Difference
from replicheck.model.finding import Finding
from replicheck.model.outcome import Evidence

_MARGIN = 10  # two runs give only a rough idea of how far a third may move


@dataclass(frozen=True)
class Repeatability:
    reference_cell: Cell
    reference: Evidence
    again: Evidence

    @cached_property
    def problem(self) -> str | None:
        """The first way in which the two runs differ."""
        if difference := self._recorded.difference():
            return describe(difference, IN_ANOTHER_RUN)
        return next((finding.text for finding in self._in_calls), None)

    def leaves_standing(self, finding: Finding) -> bool:
        """Whether a finding in a call is far larger than all that moved in that call."""
        moved = (_size(other) for other in self._in_calls if other.call == finding.call)
        return _size(finding) > _MARGIN * max(moved, default=0.0)

    def without_moving_values(self, comparison: Comparison) -> Comparison:
        """Leaves out each recorded value whose difference the two runs may explain.

        A single number may repeat by chance, so it has to exceed what any value moved.
        """
        recorded = self._recorded
        moved = {
            name: _size(recorded.difference_in(name)) if name in recorded.values else 1.0
            for name in recorded.wrong & recorded.expected.keys()
        }

        def is_kept(name: str) -> bool:
            if name not in comparison.values:
                return False
            is_single = comparison.expected[name].size == 1
            limit = max(moved.values(), default=0.0) if is_single else moved.get(name, 0.0)
            return (
                comparison.agrees(name) or _size(comparison.difference_in(name)) > _MARGIN * limit
            )

        kept = list(filter(is_kept, comparison.expected))
        return replace(
            comparison,
            values={name: comparison.values[name] for name in kept},
            expected={name: comparison.expected[name] for name in kept},
        )

    @cached_property
    def _recorded(self) -> Comparison:
        return recorded_values.compare(self.reference_cell, self.again, self.reference)

    @cached_property
    def _in_calls(self) -> list[Finding]:
        rtol = self.reference_cell.workload.rtol
        return CallComparison(
            self.again, self.reference, 1, rtol, IN_ANOTHER_RUN
        ).concluded.findings


def _size(difference: Difference | Finding) -> float:
    """The relative error. A NaN, another shape or any other fault without a size counts as 100%."""
    if difference.error is not None:
        return difference.error
    return 1.0 if difference.ratio is None else abs(difference.ratio - 1)
