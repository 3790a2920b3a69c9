"""A finding's cause, line and fix, as lines for a terminal or as annotations for GitHub."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from replicheck.check.judge.causes.advice import MEANINGS
from replicheck.model.finding import Finding, Located
from replicheck.support.grouping import grouped

_LISTED_FAULTS, _LISTED_EFFECTS = 8, 3
_OF_TRAINING = ("gradient", "update", "slots", "drift")
_PLACES: dict[Located, str] = {
    "operation": "the operation",
    "function": "somewhere in this function",
    "choice": "the line that chose the feature",
    "call": "somewhere in this call",
}


def explanation(finding: Finding) -> list[str]:
    lines = [f"cause: {finding.cause} ({MEANINGS[finding.cause]})"]
    if finding.located:
        lines.append(f"{finding.file}:{finding.line}  {finding.code}  ({_PLACES[finding.located]})")
    if finding.callers:
        lines.append(f"called from {', from '.join(finding.callers)}")
    return [*lines, f"fix: {finding.remedy}"] if finding.remedy else lines


@dataclass
class Fault:
    """A finding, with those that follow from it."""

    first: Finding
    effects: list[Finding] = field(default_factory=list)

    def explains(self, other: Finding) -> bool:
        first = self.first
        if other.devices != first.devices or other.cause not in (first.cause, "unknown"):
            return False
        if first.located and _place(first) == _place(other):
            return True
        has_own_line = other.located == "operation" and other.kind != "drift"
        return first.call == other.call and first.kind in _OF_TRAINING and not has_own_line

    @property
    def details(self) -> list[str]:
        """The lines under the finding's own."""
        effects = [f"also: {effect.text}" for effect in self.effects[:_LISTED_EFFECTS]]
        if more := self.effects[_LISTED_EFFECTS:]:
            effects.append(f"and {len(more)} more follow, which check.json lists")
        return [*explanation(self.first), *effects]


def faults_of(findings: Sequence[Finding]) -> list[Fault]:
    """Groups findings, which are in the order in which they arose."""
    faults: list[Fault] = []
    for finding in findings:
        if known := next((fault for fault in faults if fault.explains(finding)), None):
            known.effects.append(finding)
        else:
            faults.append(Fault(finding))
    return faults


def terminal_lines(findings: Sequence[Finding]) -> Iterator[str]:
    faults = faults_of(findings)
    for fault in faults[:_LISTED_FAULTS]:
        yield fault.first.text
        yield from (f"  {line}" for line in fault.details)
    if more := faults[_LISTED_FAULTS:]:
        yield f"and {len(more)} more, which check.json lists"


def annotations(findings: Sequence[Finding], workspace: Path) -> Iterator[str]:
    """Workflow commands, one for each line and cause, with the fault on the most devices."""
    ordered = sorted(faults_of(findings), key=lambda fault: -fault.first.devices)
    for fault, *_ in grouped(ordered, lambda fault: _place(fault.first)).values():
        finding = fault.first
        fields = {"title": f"replicheck: {finding.cause} on {finding.devices} devices"}
        if finding.file and os.path.isfile(finding.file):  # a notebook's cell is no file
            fields |= {"file": os.path.relpath(finding.file, workspace), "line": str(finding.line)}
        yield annotation("error", fields, "\n".join([finding.text, *fault.details]))


def annotation(level: str, fields: Mapping[str, str], message: str) -> str:
    properties = ",".join(f"{key}={_escaped(text, ':,')}" for key, text in fields.items())
    return f"::{level} {properties}::{_escaped(message)}"


def _place(finding: Finding) -> tuple[object, ...]:
    return finding.file, finding.line, finding.cause


def _escaped(text: str, more: str = "") -> str:
    return re.sub(f"[%\r\n{more}]", lambda match: f"%{ord(match[0]):02X}", text)
