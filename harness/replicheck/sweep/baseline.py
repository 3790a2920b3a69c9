"""For a gate: keeps only the failures that the baseline does not have."""

from collections.abc import Iterable, Iterator

from replicheck.sweep.judging import Result
from replicheck.sweep.program import Program
from replicheck.sweep.workers import Workers

# An error that is so many times the baseline's has grown.
_GROWTH, _GROWTH_WITH_OTHER_NUMBERS = 1.25, 10.0


def only_new(
    results: Iterable[tuple[Program, Result]], baseline: Workers
) -> Iterator[tuple[Program, Result]]:
    """Runs on the baseline each program that failed. One that agrees here cannot have regressed."""
    failures = {}
    for program, result in results:
        if result.symptom:
            failures[program] = result
        else:
            yield program, result
    for program, before in baseline.screen(list(failures)):
        yield program, since(before, failures[program], program.uses_framework_rng)


def since(before: Result, after: Result, has_other_numbers: bool = False) -> Result:
    """Returns the candidate's result unless the baseline was seen to fail as badly.

    `has_other_numbers` says that the program draws from the framework, which a release may change.
    """
    if before.status == "lost" or (before.status == "invalid" and before.failed_run):
        return Result("lost", f"on the baseline: {before.details}")
    if before.status in ("agrees", "blank", "invalid"):
        return after
    if before.symptom == "differs":
        growth = _GROWTH_WITH_OTHER_NUMBERS if has_other_numbers else _GROWTH
        is_worse = after.symptom != "differs" or _has_grown(before, after, growth)
    else:
        # It could not be used before. An error that turns into wrong values is worse all the same.
        is_worse = after.symptom == "differs"
    return after if is_worse else Result("not new")


def _has_grown(before: Result, after: Result, growth: float) -> bool:
    """A value that the baseline names otherwise is held against the largest error there."""
    largest = max(before.errors.values(), default=0.0)
    return not after.parts <= before.parts or any(
        error > growth * before.errors.get(name, largest) for name, error in after.errors.items()
    )
