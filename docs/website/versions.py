"""Answers "is my version affected?" for one bug, and says how that is known.

The browser evaluates no version range. The releases that a case names cut each package's versions
into slots, within which the answer cannot change. The page gets the answer for every slot, and
only has to find the slot of the reader's version.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from replicheck.catalog.case import Case
from replicheck.model.expectation import Expectation
from replicheck.model.versions import alternatives, unmet

Status = Literal["affected", "likely", "depends", "unknown", "unlikely", "not-seen"]
# In the order in which the page lists the bugs.
LABELS: dict[Status, str] = {
    "affected": "Affected (tested)",
    "likely": "Likely affected (inferred)",
    "depends": "Depends on another version",
    "unknown": "Unknown",
    "unlikely": "Not expected (inferred)",
    "not-seen": "Not seen (tested)",
}
Releases = Mapping[str, str]  # a version for each package


@dataclass(frozen=True)
class RecordedRun:
    """The bug's script on one stack, as reports/results.md records it."""

    packages: Releases
    fails: bool


@dataclass(frozen=True)
class Answer:
    status: Status
    reason: str


@dataclass(frozen=True)
class Bug:
    case: Case
    runs: Sequence[RecordedRun]
    newest: Releases  # of each package that the reader may enter, in any stack of the suite

    @cached_property
    def expectations(self) -> list[Expectation]:
        """Those of the bug itself, and not of its wrong fixes."""
        return [e for e in self.case.spec.expect if e.variant.startswith("repro")]

    @cached_property
    def packages(self) -> list[str]:
        """The packages of the case for which the reader may enter a version."""
        return [name for name in self.newest if name in self.case.requires]

    def describe(self, run: RecordedRun) -> str:
        return " with ".join(f"{name} {run.packages[name]}" for name in reversed(self.packages))

    def answer(self, entered: Releases) -> Answer | None:
        """Returns None if the bug is about none of the packages that were entered."""
        given = {name: entered[name] for name in self.packages if name in entered}
        if not given:
            return None
        for name in given:
            if unmet({name: self.case.requires[name]}, given):
                needs = name + self.case.requires[name]
                return Answer("unknown", f"The case cannot run there. It needs {needs}.")
        expected = {self._is_expected(whole) for whole in self._completions(given)}
        if len(expected) > 1 or self.case.framework.packages[-1] not in given:
            missing = " and ".join(name for name in self.packages if name not in given)
            return Answer("depends", f"Enter your version of {missing} too.")
        return self._from_runs(given, is_expected=expected == {True})

    def _from_runs(self, given: Releases, is_expected: bool) -> Answer:
        same = [
            run
            for run in self.runs
            if all(Version(run.packages[name]) == Version(given[name]) for name in given)
        ]
        # A run that works settles nothing where a failure is expected, as one on GPUs may be.
        if seen := [self.describe(run) for run in same if run.fails == is_expected]:
            if is_expected:
                return Answer("affected", f"The bug was reproduced on {'; '.join(seen)}.")
            return Answer("not-seen", f"Its script worked on {'; '.join(seen)}.")
        for name in self.case.deciding_packages:
            if name in given and Version(given[name]) > Version(self.newest[name]):
                then = (
                    "No release is known to fix it." if is_expected else "It is not expected there."
                )
                newest = f"{name} {self.newest[name]}"
                return Answer("unknown", f"Nothing newer than {newest} was tested. {then}")
        if is_expected:
            return Answer("likely", "This is inside the affected range, but no run is recorded.")
        return Answer("unlikely", "This is outside the affected range, but no run is recorded.")

    def _is_expected(self, releases: Releases) -> bool:
        return any(unmet(e.when, releases) is None for e in self.expectations)

    def _completions(self, given: Releases) -> Iterator[Releases]:
        """Yields `given` with each slot of the other packages on which the case can run."""
        choices = [[given[name]] if name in given else self._slots[name] for name in self.packages]
        requires = {name: self.case.requires[name] for name in self.packages}
        for versions in product(*choices):
            whole = dict(zip(self.packages, versions, strict=True))
            if unmet(requires, whole) is None:
                yield whole

    @cached_property
    def boundaries(self) -> dict[str, list[tuple[int, ...]]]:
        """For each package, the sorted releases at which the answer may change."""
        found = {}
        for name in self.packages:
            ranges = [self.case.requires[name], *(e.when.get(name, "") for e in self.expectations)]
            named = [self.newest[name], *(run.packages[name] for run in self.runs)]
            named += (bound for text in ranges for bound in _bounds(text))
            releases = {Version(Version(text).base_version) for text in named}
            found[name] = [version.release for version in sorted(releases)]
        return found

    @cached_property
    def _slots(self) -> dict[str, list[str]]:
        """A version in each slot: below all boundaries, and then at and just above each."""
        return {
            name: ["0", *(text for r in releases for text in (_text(r), _text((*r, 0, 0, 0, 1))))]
            for name, releases in self.boundaries.items()
        }

    def lookup(self) -> dict[str, object]:
        """What catalogue.js needs. A key has each package's slot, or `-` if it has no version."""
        answers: dict[Answer, int] = {}
        by_slots = {}
        for slots in product(*([None, *range(len(self._slots[name]))] for name in self.packages)):
            pairs = zip(self.packages, slots, strict=True)
            given = {name: self._slots[name][slot] for name, slot in pairs if slot is not None}
            if answer := self.answer(given):
                key = ",".join("-" if slot is None else str(slot) for slot in slots)
                by_slots[key] = answers.setdefault(answer, len(answers))
        return {
            "boundaries": list(self.boundaries.items()),
            "answers": [(answer.status, answer.reason) for answer in answers],
            "bySlots": by_slots,
        }


def _bounds(version_range: str) -> Iterator[str]:
    """Yields each release at which a range begins or ends. `3.7.*` ends at 3.8."""
    for part in alternatives(version_range):
        for specifier in SpecifierSet(part):
            release = Version(specifier.version.removesuffix(".*")).release
            yield _text(release)
            if specifier.operator == "~=":
                release = release[:-1]
            if specifier.operator == "~=" or specifier.version.endswith(".*"):
                yield _text((*release[:-1], release[-1] + 1))


def _text(release: Sequence[int]) -> str:
    return ".".join(map(str, release))
