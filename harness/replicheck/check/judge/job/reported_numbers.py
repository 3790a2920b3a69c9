"""Finds the numbers in what a job reported, and names each so that two runs can be paired."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from replicheck.check.judge.job.timeline import TimedReport, Timeline

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)"
_ONE_OR_A_LIST = re.compile(
    rf"\[[\s\[]*{_NUMBER}(?:[\s,\[\]]+{_NUMBER})*[\s\]]*\]|(?<![\w.]){_NUMBER}(?!\.?\d)", re.I
)
# A time of day, a date or an address, but not `top1:76.3`.
_CLOCK = re.compile(
    r"(?<![\w@])\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?!\.?\d)|\d{4}-\d\d-\d\d(?:T[\d:.]+)?|0x[0-9a-f]+"
)


class Slot(NamedTuple):
    """A place in a line that has a number each time that the line is reported."""

    where: str
    wording: str  # of the line, without its numbers
    place: int


@dataclass(frozen=True)
class Reported:
    text: str  # of the number, or of a list of numbers
    label: str  # the words before it
    at: TimedReport

    @property
    def values(self) -> list[float]:
        return [float(number) for number in re.findall(_NUMBER, self.text, re.I)]

    @property
    def last_digit(self) -> float:
        """What one unit of its finest last digit is worth."""
        parts = re.findall(r"(?:\d*\.(\d*)|\d+)(?:e([-+]?\d{1,3}))?", self.text, re.I)
        powers = (min(int(power or 0) - len(digits), 300) for digits, power in parts)
        return 10.0 ** min(powers, default=0)

    @property
    def is_whole(self) -> bool:
        return not re.search(r"[.e]", self.text, re.I)

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self.values))

    @property
    def size(self) -> float:
        return max((abs(value) for value in self.values if math.isfinite(value)), default=0.0)

    def is_like(self, other: "Reported") -> bool:
        """Whether it has as many numbers, or one number for each device, as `pmap` returns it."""
        first, second = self.values, other.values
        return len(first) == len(second) or len(set(first)) == len(set(second)) == 1

    def apart(self, other: "Reported") -> float:
        """The largest distance of their numbers. What is not finite equals only its like."""
        if not self.is_like(other):
            return math.inf
        pairs = zip(self.values, other.values, strict=False)
        apart = (0.0 if str(a) == str(b) else abs(a - b) for a, b in pairs)
        return max(math.inf if math.isnan(size) else size for size in apart)

    def rounding(self, other: "Reported") -> float:
        """The distance that rounding to their last digits explains."""
        return 1.01 * min(self.last_digit, other.last_digit)


Numbers = dict[Slot, list[Reported]]


def moves(plain: Sequence[Reported], control: Sequence[Reported]) -> bool:
    """Whether a slot has another number in a control."""
    pairs = zip(control, plain, strict=False)
    return any(a.apart(b) > max(a.rounding(b) / 2, 1e-6 * b.size) for a, b in pairs)


def numbers_of(run: Timeline) -> Numbers:
    found: Numbers = {}
    ignored = run.cell.workload.ignored
    globs = [form for glob in ignored for form in (glob, f"*/{glob}")]
    for timed in run.reports:
        text = _CLOCK.sub("#", timed.report.text)
        wording = re.sub(r"s\b|\s", "", _ONE_OR_A_LIST.sub("#", text))  # "1 device", "2 devices"
        for place, (label, match) in enumerate(_labelled(text)):
            names = (timed.report.where, *_last_words(label).split()[-1:])
            if not any(fnmatchcase(n, glob) for n in names for glob in globs):
                slot = Slot(timed.report.where, wording, place)
                found.setdefault(slot, []).append(Reported(match[0], _last_words(label), timed))
    return found


def _labelled(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    start = 0
    for match in _ONE_OR_A_LIST.finditer(text):
        yield text[start : match.start()], match
        start = match.end()


def _last_words(label: str) -> str:
    return " ".join(re.findall(r"[A-Za-z][\w/'@-]*", label)[-3:])
