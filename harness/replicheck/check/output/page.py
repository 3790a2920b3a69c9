"""Renders a check as one HTML page, whose plots are SVG and need no script."""

import math
from collections.abc import Sequence
from pathlib import Path

from replicheck.check.output.finding_text import faults_of
from replicheck.check.output.notes import caveat_lines
from replicheck.check.output.plots import Group, Plot
from replicheck.check.output.source import lines_around
from replicheck.check.script import Script
from replicheck.model.finding import JOB_PHASES, Finding
from replicheck.record.check_json import Check
from replicheck.record.summary import devices_in_words
from replicheck.support.html import templates_in

FILE = "check.html"

# The area of a plot, in its SVG's units, and the powers of ten at its bottom and its top.
_LEFT, _RIGHT, _TOP, _BOTTOM = 34, 212, 6, 96
_LOWEST, _HIGHEST = -9, 1


def render(check: Check, groups: Sequence[Group], script: Script) -> str:
    template = templates_in(Path(__file__).parent).get_template("page.html")
    return template.render(
        check=check,
        answer=_answer(check),
        scope=_scope(check),
        caveats=caveat_lines(check.caveats),
        faults=faults_of(check.findings),
        source_of=lambda finding: lines_around(finding, script),
        groups=groups,
        counts=[run.devices for run in check.runs if run.devices > 1],
        left=_LEFT,
        right=_RIGHT,
        bottom=_BOTTOM,
        x=_x,
        y=_y,
        steps_of=_steps_of,
    )


def conclusion(check: Check) -> str:
    return f"{_answer(check)} {_scope(check)}".strip()


def _scope(check: Check) -> str:
    """What was compared and what was not, and the size of the largest caveat."""
    sentences = []
    if check.compared:
        sentences.append(f"Compared: {', '.join(check.compared)}.")
    others = ["what is listed as not reached"] if check.not_reached else []
    if left_out := [*check.not_compared, *others]:
        sentences.append(f"Not compared: {', '.join(left_out)}.")
    if check.caveats:
        caveat = max(check.caveats, key=_size)
        name = caveat.cause if caveat.phase in JOB_PHASES else caveat.kind
        sentences.append(f"The largest caveat is {_size(caveat) * 100:.3g}% ({name}).")
    return " ".join(sentences)


def _answer(check: Check) -> str:
    where, fewest = devices_in_words(check.device_kind), check.reference_devices
    if check.decision == "inconclusive":
        return f"Inconclusive on {where}: this is no pass."
    if check.decision == "differs":
        counts = ", ".join(str(run.devices) for run in check.runs if run.verdict == "broken")
        reference = "one device" if fewest == 1 else f"{fewest} devices"
        return f"{check.script} differs from {reference} on {counts} {where}."
    counts = ", ".join(str(run.devices) for run in check.runs if run.verdict == "passed")
    return f"{check.script} gives the same answer on {counts} {where}."


def _size(caveat: Finding) -> float:
    return abs((caveat.ratio or 1) - 1) if caveat.error is None else caveat.error


def _steps_of(plot: Plot) -> list[int]:
    return sorted({step for errors in plot.errors.values() for step in errors})


def _x(step: int, steps: Sequence[int]) -> float:
    return round(_LEFT + (_RIGHT - _LEFT) * (step + 0.5) / (steps[-1] + 1), 1)


def _y(error: float) -> float:
    power = min(_HIGHEST, math.log10(max(error, 10.0**_LOWEST)))
    return round(_BOTTOM - (_BOTTOM - _TOP) * (power - _LOWEST) / (_HIGHEST - _LOWEST), 1)
