"""Counts what became of a sweep's programs. Of those that agree, it keeps only the names."""

from collections import Counter
from collections.abc import Sequence

from replicheck.record.sweep_json import Coverage, Status, Unsettled
from replicheck.sweep.judging import Result
from replicheck.sweep.program import Program

_LISTED_PROGRAMS = 5


class Tally:
    def __init__(self) -> None:
        self.suspects: dict[Program, Result] = {}
        self.counts: Counter[Status] = Counter()
        self._covered: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._unsettled: dict[tuple[str, str], Unsettled] = {}

    def add(self, program: Program, result: Result) -> None:
        """Counts a program, or keeps it as a suspect to be counted once it has been examined."""
        if result.status == "fails":
            self.suspects[program] = result
            return
        self.counts[result.status] += 1
        if result.status in ("agrees", "not new"):
            self.cover(program)
        for name in program.features:
            self._reasons.setdefault(name, result.details)
        if result.status == "unclear" or result.status == "lost":
            alike = self._unsettled.setdefault(
                (result.status, result.details),
                Unsettled(status=result.status, reason=result.details, programs=[], count=0),
            )
            alike.count += 1
            alike.programs = [*alike.programs, program.title][:_LISTED_PROGRAMS]

    def cover(self, program: Program) -> None:
        self._covered.update(program.features)

    @property
    def unsettled(self) -> list[Unsettled]:
        return list(self._unsettled.values())

    def coverage(
        self,
        names: Sequence[str],
        settings: Sequence[str],
        left_out: dict[str, str],
        not_compared: Sequence[str],
    ) -> Coverage:
        """Returns what the sweep compared, and why it did not compare the rest.

        A setting is listed only if it was tried and never compared.
        """
        lacking = [*names, *(name for name in settings if name in self._reasons)]
        unknown = "no call of it was found that the release accepts"
        return Coverage(
            covered=[name for name in names if name in self._covered],
            not_covered={
                n: self._reasons.get(n, unknown) for n in lacking if n not in self._covered
            },
            left_out=left_out,
            not_compared=list(not_compared),
        )
