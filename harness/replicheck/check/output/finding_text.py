"""A finding's cause, line and fix, as lines for a terminal or as annotations for GitHub."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from replicheck.check.judge.causes.advice import MEANINGS
from replicheck.model.finding import Finding, Located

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
    return [*lines, f"fix: {finding.remedy}"] if finding.remedy else lines


def with_causes(lines: Sequence[str], findings: Sequence[Finding]) -> list[str]:
    """Puts each finding's explanation under its line, unless it is that of the one before."""
    by_text = {finding.text: explanation(finding) for finding in findings}
    result, last = [], None
    for line in lines:
        result.append(line)
        if line in by_text and by_text[line] != last:
            last = by_text[line]
            result += (f"  {part}" for part in last)
    return result


def annotations(findings: Sequence[Finding], workspace: Path) -> Iterator[str]:
    """Workflow commands, one for each line and cause, with the finding on the most devices."""
    ordered = sorted(findings, key=lambda finding: -finding.devices)
    first = {(f.file, f.line, f.cause): f for f in reversed(ordered)}
    for finding in reversed(first.values()):
        fields = {"title": f"replicheck: {finding.cause} on {finding.devices} devices"}
        if finding.file and os.path.isfile(finding.file):  # a notebook's cell is no file
            fields |= {"file": os.path.relpath(finding.file, workspace), "line": str(finding.line)}
        yield annotation("error", fields, "\n".join([finding.text, *explanation(finding)]))


def annotation(level: str, fields: Mapping[str, str], message: str) -> str:
    properties = ",".join(f"{key}={_escaped(text, ':,')}" for key, text in fields.items())
    return f"::{level} {properties}::{_escaped(message)}"


def _escaped(text: str, more: str = "") -> str:
    return re.sub(f"[%\r\n{more}]", lambda match: f"%{ord(match[0]):02X}", text)
