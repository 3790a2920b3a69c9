"""For a gate: keeps only the failures that the baseline does not have."""

from collections.abc import Iterable, Iterator

from replicheck.sweep.judging import Result
from replicheck.sweep.program import Program
from replicheck.sweep.workers import Workers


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
        yield program, since(before, failures[program])


def since(before: Result, after: Result) -> Result:
    """Returns the candidate's result if it fails in a new way, or else `not new` or `lost`."""
    if before.status == "lost":
        return Result("lost", f"on the baseline: {before.details}")
    if before.status in ("agrees", "blank"):
        return after
    if before.symptom == "differs":
        is_worse = after.symptom != "differs" or not after.parts <= before.parts
    else:
        # It could not be used before. An error that turns into wrong values is worse all the same.
        is_worse = before.status != "invalid" and after.symptom == "differs"
    return after if is_worse else Result("not new")
