"""Scores cases by the words of a query: rare words count most, and most of all in a title."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set

from replicheck.catalog.case import Case
from replicheck.catalog.patterns import literal_texts
from replicheck.model.expectation import Diverges
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.search.error_matching import patterns
from replicheck.search.vocabulary import COMMON, terms

_GUARD_WEIGHT = 0.8  # someone who searches has a bug, and a guard is none
_COMMON_WEIGHT = 0.5

# The share of a query that a case must answer.
_WITH_ALL_NEEDS = 0.45
_WITH_NO_NEEDS = 0.7
_WITH_ITS_SUBJECT = 0.9  # the first of its needs alone, or a query of one word
_NEAR_THE_BEST = 0.9

_ANY_FRAMEWORK = {"pytorch"}.union(*(row.search_terms for row in FRAMEWORKS.values()))
_DISTINCT_SYMPTOMS = {"crash", "hang", "nan", "oom"}


class Index:
    """The terms of every case, each weighted by the field in which it occurs."""

    def __init__(self, cases: Sequence[Case], readmes: Mapping[str, Mapping[str, str]]) -> None:
        self._cases = cases
        self._strength: dict[str, dict[str, float]] = {}
        for case in cases:
            strength = self._strength[case.name] = {}
            for weight, text in sorted(_fields(case, readmes[case.name])):
                factor = _GUARD_WEIGHT if case.spec.kind == "guard" else 1
                strength |= dict.fromkeys(terms(text), weight * factor)
        self._case_counts = Counter[str]()
        for strength in self._strength.values():
            for term, weight in strength.items():
                self._case_counts[term] += weight > 0.5

    def shares(self, query: str) -> dict[str, float]:
        """Returns how much of the query each case matches, from 0 to 1."""
        weights = {term: self._weight(term) for term in terms(query)}
        total = sum(weights.values())
        return {
            name: sum(weight * strength.get(term, 0) for term, weight in weights.items()) / total
            for name, strength in self._strength.items()
            if any(strength.get(term, 0) > 0.5 for term in weights.keys() - COMMON)
        }

    def described_by(self, query: str) -> list[Case]:
        """The cases that the query describes well enough to name, the best first."""
        query_terms, shares = set(terms(query)), self.shares(query)
        fitting = [
            case
            for case in self._cases
            if shares.get(case.name, 0) >= _required_share(case, query_terms)
            and not self._rules_out(case, query_terms)
        ]
        fitting.sort(key=lambda case: -shares[case.name])
        return [c for c in fitting if shares[c.name] >= _NEAR_THE_BEST * shares[fitting[0].name]]

    def _rules_out(self, case: Case, query_terms: Set[str]) -> bool:
        """Whether the query names another framework, or a symptom that the case lacks."""
        own = {term for term, weight in self._strength[case.name].items() if weight > 0.5}
        named_frameworks = query_terms & _ANY_FRAMEWORK
        if not named_frameworks <= own.union(case.framework.search_terms):
            return True
        # People also call a silent bug a failure, but then they describe it.
        if "error" in query_terms - own and (
            case.spec.kind == "guard" or not all(_needs_met(case, query_terms))
        ):
            return True
        named_symptoms = query_terms & _DISTINCT_SYMPTOMS
        return not named_symptoms <= own

    def _weight(self, term: str) -> float:
        if term in COMMON:
            return _COMMON_WEIGHT
        return math.log(2 + len(self._strength) / (1 + self._case_counts[term]))


def _required_share(case: Case, query_terms: Set[str]) -> float:
    """Returns how much of the query the case must match: less if it has all of `search.needs`."""
    met = _needs_met(case, query_terms)
    if not met:
        return _WITH_NO_NEEDS
    if all(met):
        return _WITH_ALL_NEEDS
    return _WITH_ITS_SUBJECT if met[0] or len(query_terms) == 1 else math.inf


def _needs_met(case: Case, query_terms: Set[str]) -> list[bool]:
    return [_has_one_of(phrases, query_terms) for phrases in case.spec.search.needs]


def _has_one_of(phrases: str, query_terms: Set[str]) -> bool:
    wanted = (set(terms(phrase)) for phrase in phrases.split(","))
    return any(phrase and phrase <= query_terms for phrase in wanted)


def _fields(case: Case, readme: Mapping[str, str]) -> Iterator[tuple[float, str]]:
    """Yields each text that describes the case, with its weight."""
    spec = case.spec
    yield 1.0, f"{case.name} {spec.title} {' '.join(spec.tags)} {spec.framework} gpu"
    yield 0.95, spec.search.words
    yield 0.8, ", ".join(spec.search.needs)
    yield 0.5, readme.get("Symptom", "")
    yield 0.35, f"{readme.get('Cause', '')} {readme.get('Fix', '')}"
    for _, pattern in patterns(case):
        yield 0.7, literal_texts(pattern)[0]
    for expectation in spec.expect:
        weight = 0.9 if expectation.variant.startswith("repro") else 0.4
        if wrong := expectation.diverges:
            yield weight, f"silent wrong {_how_it_is_wrong(wrong)}"
        elif expectation.raises:
            yield weight, f"error crash {expectation.raises.type}"
        else:
            yield weight, "hang" if expectation.hangs else "crash error"


def _how_it_is_wrong(symptom: Diverges) -> str:
    if symptom.nonfinite:
        return "nan"
    if symptom.shape:
        return "shape"
    return "double" if symptom.ratio in ("devices", 2) else ""
