"""Turns the programs that failed into a few confirmed ones, each as simple as it can be.

Every round of candidates is one set of batches, so that it can run in containers or on Slurm.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from replicheck.sweep.judging import Result
from replicheck.sweep.program import Program

Screen = Callable[[Sequence[Program]], Iterable[tuple[Program, Result]]]
Confirm = Callable[[dict[Program, Result]], Iterable[tuple[Program, Result]]]


@dataclass
class ShrunkFailure:
    """A minimal program that fails, and the programs that failed because they contain it."""

    program: Program
    result: Result
    stands_for: list[Program] = field(default_factory=list)


@dataclass
class Shrinker:
    screen: Screen
    confirm: Confirm
    # The ingredients of the first pass's programs that worked: no part of another one of them.
    harmless: Collection[frozenset[str]] = ()
    of_first_pass: Collection[Program] = ()

    confirmed: list[ShrunkFailure] = field(default_factory=list)
    dismissed: dict[Program, Result] = field(default_factory=dict)  # with their new results
    _tried: dict[Program, Result] = field(default_factory=dict)

    def examine(self, suspects: Mapping[Program, Result]) -> None:
        """Shrinks each failing program, and adds it to `confirmed` or `dismissed`.

        The simplest go first. A program that contains one of them waits for its result.
        """
        self._tried |= suspects
        waiting = sorted(suspects, key=_simplicity)
        while waiting := [program for program in waiting if not self._attribute(program)]:
            leading: list[Program] = []
            for program in waiting:
                if not any(self._contains(program, other, self._tried[other]) for other in leading):
                    leading.append(program)
            self._examine_now(leading)
            examined = set(leading)
            waiting = [program for program in waiting if program not in examined]

    def _examine_now(self, suspects: Sequence[Program]) -> None:
        shrunk = self._shrink(suspects)
        results = self._confirm_new(
            program for program in shrunk.values() if not self._known(program)
        )
        # A simpler program may have failed by chance, and its original for a reason.
        lost = [p for p in suspects if not self._known(shrunk[p]) and p not in results]
        results |= self._confirm_new(lost)
        for program in suspects:
            if known := self._known(shrunk[program]) or self._known(program):
                known.stands_for.append(program)
            else:
                self.dismissed[program] = results[program]

    def _confirm_new(self, programs: Iterable[Program]) -> dict[Program, Result]:
        first = {program: self._tried[program] for program in programs}
        results = dict(self.confirm(first))
        for program in sorted(results, key=_simplicity):
            if results[program].symptom:
                self._tried[program] = results[program]
                if not self._known(program):
                    self.confirmed.append(ShrunkFailure(program, results[program]))
            elif results[program] == Result("agrees"):  # with no rounding to explain the first run
                results[program] = Result("unclear", f"only once: {first[program].details}")
        return results

    def _shrink(self, suspects: Sequence[Program]) -> dict[Program, Program]:
        """Returns the simplest failing form of each program. Each round tries one step for each."""
        best = {program: program for program in suspects}
        while True:
            untried: dict[Program, None] = {}
            for original in suspects:
                best[original], candidate = self._descend(original, best[original])
                if candidate:
                    untried[candidate] = None
            if not untried:
                return best
            self._tried.update(self.screen(list(untried)))

    def _descend(self, original: Program, program: Program) -> tuple[Program, Program | None]:
        """Simplifies a program as far as known results allow. Returns it, and the next to try."""
        if self._known(program):
            return program, None
        for candidate in program.simpler():
            if original in self.of_first_pass and candidate.ingredients in self.harmless:
                continue
            if candidate not in self._tried:
                return program, candidate
            if self._tried[candidate].shows(self._tried[original]):
                return self._descend(original, candidate)
        return program, None

    def _attribute(self, program: Program) -> bool:
        if known := self._known(program):
            known.stands_for.append(program)
        return bool(known)

    def _known(self, program: Program) -> ShrunkFailure | None:
        """Returns a confirmed program that this one contains and fails like, if there is one."""
        return next(
            (s for s in self.confirmed if self._contains(program, s.program, s.result)), None
        )

    def _contains(self, program: Program, part: Program, result: Result) -> bool:
        return result.shows(self._tried[program]) and part.ingredients <= program.ingredients


def _simplicity(program: Program) -> tuple[int, int, str]:
    """Returns a sort key, simplest first, that does not depend on which worker ended first."""
    source = program.source()
    return len(program.ingredients), len(source), source
