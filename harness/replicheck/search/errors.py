"""Finds a case's errors in a paste, whatever its paths, shapes and node names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replicheck.catalog.case import Case, PastedError
from replicheck.catalog.patterns import GAP, spelled
from replicheck.search.paste import Paste, letters

# What differs from one model to the next: quoted names, shapes, paths, and words with a digit.
_VOLATILE = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|\[[^\]]*\]|\S*[/\d%]\S*""")
_MAX_GAP = 400  # letters, so that the parts of a message are not collected from all over a log
_ENOUGH_LETTERS = 24


@dataclass(frozen=True)
class ErrorMatch:
    is_verbatim: bool
    letters: int
    variant: str | None = None


def best_match(case: Case, paste: Paste) -> ErrorMatch | None:
    return max(_matches(case, paste), key=lambda m: (m.is_verbatim, m.letters), default=None)


def red_herrings(case: Case, paste: Paste) -> list[PastedError]:
    return [e for e in case.spec.search.errors if e.red_herring and _holds_error(paste, e)]


def patterns(case: Case) -> Iterator[tuple[str, str]]:
    """Each documented message, with the variant that gives it."""
    for expectation in case.spec.expect:
        if symptom := expectation.raises or expectation.crashes:
            yield expectation.variant, symptom.match


def _matches(case: Case, paste: Paste) -> Iterator[ErrorMatch]:
    """A case that describes its error knows better than a pattern with the names cut out."""
    described = [error for error in case.spec.search.errors if not error.red_herring]
    found = [len(letters(error.text)) for error in described if _holds_error(paste, error)]
    yield from (ErrorMatch(False, size) for size in found)
    for variant, pattern in patterns(case):
        for form in spelled(pattern):
            phrases = _VOLATILE.sub(GAP, form).split(GAP)
            size = len(letters("".join(phrases)))
            if _holds(paste, phrases):
                unanchored = re.sub(r"^(\(\?\w+\))?\^|(?<!\\)\$$", r"\1", pattern)
                is_verbatim = bool(re.search(unanchored, paste.line))
                if is_verbatim or (size >= _ENOUGH_LETTERS and not described):
                    yield ErrorMatch(is_verbatim, size, variant)


def _holds_error(paste: Paste, error: PastedError) -> bool:
    return _holds(paste, error.text.split("...")) and bool(
        error.context is None or re.search(error.context, paste.line)
    )


def _holds(paste: Paste, phrases: Sequence[str]) -> bool:
    first, *rest = [part for part in map(letters, phrases) if part] or [b""]
    if not all(part in paste.letters for part in rest):
        return False
    near = b"".join(b"(?>.{0,%d}?%s)" % (_MAX_GAP, part) for part in rest)
    return bool(re.search(first + near, paste.letters))
