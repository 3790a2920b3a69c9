"""Faults that show among the replicas of a JAX step: they drift apart, or repeat each other."""

from collections.abc import Iterator

from replicheck.check.judge.calls.findings import CallPlace
from replicheck.check.judge.calls.phase import PhaseComparison
from replicheck.check.judge.calls.rounding_rules import drift_limit
from replicheck.judge.difference_text import listed
from replicheck.model.finding import Finding


def drift(place: CallPlace, comparison: PhaseComparison) -> Iterator[Finding]:
    """The first step after which the devices hold different copies of a value."""
    most = comparison.noise.rtol or drift_limit(comparison.noise.least)
    for step, named in sorted(comparison.actual.steps("drift").items()):
        apart = {name: float(share) for name, share in named.items() if not share <= most}
        if apart:
            text = f"the replicas' copies of {listed(list(apart))} have drifted apart"
            yield place.finding("drift", text, step, path=next(iter(apart)))
            return


def repeated_draws(place: CallPlace, comparison: PhaseComparison) -> Iterator[Finding]:
    """The first random op that gave the batch fewer different numbers than on one device."""
    alone = comparison.expected.call
    share = comparison.devices if alone.rows_taken else 1  # it had the rows of one shard
    on_one = {op.name: share * (op.distinct_numbers or 0) for op in alone.random_ops}
    for op in comparison.actual.call.random_ops:
        count, expected = op.distinct_numbers or 0, on_one.get(op.name, 0)
        if op.repeats and count < expected:
            text = (
                f"the shards draw the same random numbers: {count} different ones, where one "
                f"device draws {expected}"
            )
            yield place.finding("repeated-draws", text, path=op.name, ratio=count / expected)
            return
