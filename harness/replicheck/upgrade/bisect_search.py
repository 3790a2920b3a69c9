"""Chooses the releases that a bisect tries, and names the change. It runs nothing itself."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from replicheck.record.bisect_json import Direction, UncomparedPair
from replicheck.upgrade.changes import Change


def direction(changes: Sequence[Change]) -> tuple[Direction, str] | None:
    """How behaviour differs between two releases, with the first sign of it."""
    moved = [change for change in changes if change.kind in ("fixed", "regressed")]
    if not moved:
        return None
    if all(change.kind == "fixed" for change in moved):
        return "fixed", moved[0].reason
    return "broke" if all(c.is_new_failure for c in moved) else "changed", moved[0].reason


def doubt(
    before: str, after: str, changes: Sequence[Change], has_boundary: bool = False
) -> UncomparedPair | None:
    """Why two releases that show no change may still differ.

    Once a boundary is found, it is enough that the script runs on both.
    """
    unclear = [change for change in changes if change.kind == "inconclusive"]
    reasons = [c.reason for c in unclear] or [c.uncompared for c in changes if c.uncompared]
    if direction(changes) or not reasons:
        return None
    is_open = any(not (has_boundary and change.both_only_run) for change in unclear)
    return UncomparedPair(before=before, after=after, reason=reasons[0], is_inconclusive=is_open)


def search(
    releases: Sequence[str],
    usable: Callable[[str], bool],
    differ: Callable[[str, str], bool],
    every: bool,
) -> list[tuple[str, str]]:
    """Neighbours among the usable releases that differ. `usable` tries a release, once.

    Halving finds a boundary only between ends that differ, so ends that agree prove nothing.
    """

    def first_usable(indices: Sequence[int]) -> int | None:
        return next((i for i in indices if usable(releases[i])), None)

    def halve(low: int, high: int) -> list[tuple[str, str]]:
        if not differ(releases[low], releases[high]):
            return []
        inner = sorted(range(low + 1, high), key=lambda i: abs(2 * i - low - high))
        middle = first_usable(inner)
        if middle is None:
            return [(releases[low], releases[high])]
        return halve(low, middle) + halve(middle, high)

    low = first_usable(range(len(releases)))
    high = None if low is None else first_usable(range(len(releases) - 1, low, -1))
    if low is None or high is None:
        return []
    if not every and differ(releases[low], releases[high]) and (found := halve(low, high)):
        return found
    tried = [release for release in releases[low : high + 1] if usable(release)]
    # Small moves can add up to a difference that no two neighbours show.
    ends = [(tried[0], tried[-1])]
    return [p for p in pairwise(tried) if differ(*p)] or [p for p in ends if differ(*p)]
