"""The verdicts that a cell can get."""

from dataclasses import dataclass
from typing import Literal

from replicheck.model.finding import ScriptResult

Verdict = Literal[
    "passed", "reproduced", "vanished", "changed", "broken", "flaky", "error", "skipped"
]
AS_EXPECTED: tuple[Verdict, ...] = ("passed", "reproduced")
FINDINGS: tuple[Verdict, ...] = ("vanished", "changed", "broken", "flaky")

# What a cell was seen to do, whatever was expected of it. Any other verdict leaves that unknown.
State = Literal["works", "fails", "unknown"]
STATES: dict[Verdict, State] = {
    "passed": "works",
    "vanished": "works",
    "reproduced": "fails",
    "changed": "fails",
    "broken": "fails",
}


@dataclass(frozen=True)
class Judgement:
    """A verdict, and its reason in words. The reason is for people: code reads the other fields."""

    verdict: Verdict
    reason: str
    result: ScriptResult | None = None  # all that the check of a script showed
    matches: tuple[str, ...] = ()  # the known cases that explain a finding in a script
