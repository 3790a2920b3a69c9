"""How far rounding alone moves a phase's values, as the runs on one device measured it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from replicheck.check.judge.calls.series import Pairs
from replicheck.check.judge.calls.values import PhaseValues
from replicheck.judge.arrays import distance, finite, norm, relative_error
from replicheck.judge.tolerance import MeasuredTolerance
from replicheck.model.trace import Experiment, ValueKind


@dataclass(frozen=True)
class Noise:
    runs: Sequence[PhaseValues]  # on one device: a check has one, and a gate one for each stack
    least: float = 0.0  # to assume, in half precision
    rtol: float | None = None  # the user's

    def tolerance(self, kind: ValueKind, names: Collection[str]) -> MeasuredTolerance:
        """The limits for these values, taken together."""
        found = [MeasuredTolerance.of([self.least], self.rtol, {})]
        for run in self.runs:
            moves, shares = [], dict[str, float]()
            for pairs in _nudged(run, kind, names):
                moves.append(max(self.least, relative_error(*pairs.values())))
                whole = norm(expected for _, expected in pairs.values())
                for name, pair in pairs.items():
                    shares[name] = max(shares.get(name, 0.0), whole and distance(*pair) / whole)
            found.insert(0, MeasuredTolerance.of(moves, self.rtol, shares))
        return max(found, key=lambda tolerance: tolerance.rtol)

    def worst(self, kind: ValueKind, names: Collection[str]) -> float:
        """The largest move of these values, taken together."""
        steps = (pairs for run in self.runs for pairs in _nudged(run, kind, names))
        return max([self.least, *(relative_error(*pairs.values()) for pairs in steps)])

    def of_each(self, kind: ValueKind, names: Collection[str]) -> dict[str, float]:
        """Each value's worst move, relative to itself."""
        worst: dict[str, float] = {}
        for run in self.runs:
            for pairs in _nudged(run, kind, names):
                for name, pair in pairs.items():
                    worst[name] = max(worst.get(name, 0.0), relative_error(pair))
        return worst

    def largest_move(self, kind: ValueKind, name: str, experiment: Experiment) -> float:
        """The furthest that a value moves with the weights' last bit, in full or half precision."""
        steps = (pairs for run in self.runs for pairs in _nudged(run, kind, [name], experiment))
        return max((distance(*pairs[name]) for pairs in steps), default=0.0)

    def resolution(self, names: Collection[str]) -> dict[str, float]:
        """The least change that each of these weights can show."""
        return {name: self.runs[0].call.resolution.get(name, 0.0) for name in names}


def _nudged(
    run: PhaseValues, kind: ValueKind, names: Collection[str], experiment: Experiment = "nudged"
) -> list[Pairs]:
    found: list[Pairs] = []
    for step, nudged in run.steps(kind, experiment).items():
        own = run.steps(kind).get(step, {})
        pairs = {
            name: (nudged[name], own[name]) for name in names if name in nudged and name in own
        }
        if pairs and all(a.shape == b.shape and finite(a) and finite(b) for a, b in pairs.values()):
            found.append(pairs)
    return found
