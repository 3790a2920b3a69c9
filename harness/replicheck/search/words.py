"""Scores cases by the words of a query: rare words count most, and most of all in a title."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from replicheck.catalog.case import Case
from replicheck.catalog.patterns import spelled
from replicheck.search.errors import patterns
from replicheck.search.vocabulary import COMMON, terms

_GUARD_WEIGHT = 0.8  # someone who searches has a bug, and a guard is none
_COMMON_WEIGHT = 0.5


class Index:
    def __init__(self, cases: Sequence[Case], stories: Mapping[str, Mapping[str, str]]) -> None:
        self._strength: dict[str, dict[str, float]] = {}
        for case in cases:
            strength = self._strength[case.name] = {}
            for weight, text in sorted(_fields(case, stories[case.name])):
                factor = _GUARD_WEIGHT if case.spec.kind == "guard" else 1
                strength |= dict.fromkeys(terms(text), weight * factor)
        self._spread = Counter[str]()
        for strength in self._strength.values():
            for term, weight in strength.items():
                self._spread[term] += weight > 0.5

    def shares(self, query: str) -> dict[str, float]:
        """For each case, how much of the query it answers, from 0 to 1."""
        weights = {term: self._weight(term) for term in terms(query)}
        total = sum(weights.values())
        return {
            name: sum(weight * strength.get(term, 0) for term, weight in weights.items()) / total
            for name, strength in self._strength.items()
            if any(strength.get(term, 0) > 0.5 for term in weights.keys() - COMMON)
        }

    def _weight(self, term: str) -> float:
        if term in COMMON:
            return _COMMON_WEIGHT
        return math.log(2 + len(self._strength) / (1 + self._spread[term]))


def _fields(case: Case, story: Mapping[str, str]) -> Iterator[tuple[float, str]]:
    spec = case.spec
    yield 1.0, f"{case.name} {spec.title} {' '.join(spec.tags)} {spec.framework} gpu"
    yield 0.95, spec.search.words
    yield 0.5, story.get("Symptom", "")
    yield 0.35, f"{story.get('Cause', '')} {story.get('Fix', '')}"
    for _, pattern in patterns(case):
        yield 0.7, spelled(pattern)[0]
    for expectation in spec.expect:
        weight = 0.9 if expectation.variant.startswith("repro") else 0.4
        if wrong := expectation.diverges:
            how = "nan" if wrong.nonfinite else "shape" if wrong.shape else ""
            yield weight, f"silent wrong {how} {'double' * (wrong.ratio in ('devices', 2))}"
        elif expectation.raises:
            yield weight, f"error crash {expectation.raises.type}"
        else:
            yield weight, "hang" if expectation.hangs else "crash error"
