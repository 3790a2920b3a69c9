"""The answer to a search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from replicheck.catalog.case import Case, PastedError
from replicheck.catalog.story import read_story, sections
from replicheck.search import errors
from replicheck.search.paste import Paste
from replicheck.search.words import Index

_MOST_HITS = 5
_ENOUGH = 0.55  # of the query's words
_NEAR_THE_BEST = 0.8
_TELLING_CHARACTERS = 4000  # of a log's end, to choose among cases that share an error


@dataclass(frozen=True)
class Hit:
    case: Case
    why: str
    story: Mapping[str, str]


@dataclass(frozen=True)
class Answer:
    hits: list[Hit]
    red_herrings: list[tuple[Case, PastedError]]


def search(text: str, cases: Sequence[Case]) -> Answer:
    paste = Paste(text)
    herrings = [(case, error) for case in cases for error in errors.red_herrings(case, paste)]
    hits = _by_error(paste, cases)
    if not (hits or herrings) and paste.is_plain_words:
        hits = _by_words(paste, cases)
    return Answer(hits[:_MOST_HITS], herrings)


def _stories(cases: Sequence[Case]) -> dict[str, dict[str, str]]:
    return {case.name: sections(read_story(case)) for case in cases}


def _by_error(paste: Paste, cases: Sequence[Case]) -> list[Hit]:
    found = {case.name: match for case in cases if (match := errors.best_match(case, paste))}
    matching = [case for case in cases if case.name in found]
    stories = _stories(matching)
    shares = Index(matching, stories).shares(paste.line[-_TELLING_CHARACTERS:])

    def rank(case: Case) -> tuple[bool, int, float]:
        return found[case.name].is_verbatim, found[case.name].letters, shares.get(case.name, 0)

    def why(match: errors.ErrorMatch) -> str:
        same = "the same error" + ", but for names and numbers" * (not match.is_verbatim)
        if match.variant and not match.variant.startswith("repro"):
            return f"{same}, from the wrong fix in {match.variant}.py"
        return same

    ranked = sorted(matching, key=rank, reverse=True)
    return [Hit(case, why(found[case.name]), stories[case.name]) for case in ranked]


def _by_words(paste: Paste, cases: Sequence[Case]) -> list[Hit]:
    stories = _stories(cases)
    shares = Index(cases, stories).shares(paste.line)
    least = max(_ENOUGH, _NEAR_THE_BEST * max(shares.values(), default=0))
    near = [case for case in cases if shares.get(case.name, 0) >= least]
    near.sort(key=lambda case: -shares[case.name])
    return [Hit(case, "your words describe it", stories[case.name]) for case in near]
