"""The symptom that cells were seen to have, in the terms of `case.toml`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from replicheck.judge import case_verdict, error_messages, hangs
from replicheck.judge.arrays import finite, relative_error, wide
from replicheck.judge.tolerance import FixedTolerance
from replicheck.model.cell import Cell
from replicheck.model.expectation import Crashes, Diverges, Hangs, Raises, Symptom
from replicheck.model.outcome import Evidence, Values
from replicheck.model.verdict import STATES, Judgement, Verdict

_QUOTED_CHARACTERS = 200
_BAND = 0.005  # on either side of an error's size: other CPUs round otherwise
# Addresses, temporary paths, the framework's own source lines and TensorFlow's function ids.
_UNSTABLE = re.compile(
    r"0x[0-9a-f]+|(?<![\w/.])/(?:[\w.+-]+/)+[\w.+-]+|\w+\.cc:\d+|__inference_\w+"
)


@dataclass(frozen=True)
class ObservedCell:
    """A cell that has run, with its evidence and that of its reference."""

    cell: Cell
    evidence: Evidence
    reference: Evidence

    @property
    def judgement(self) -> Judgement:
        return case_verdict.judge(self.cell, self.evidence, self.reference)

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @property
    def expected(self) -> Values:
        return self.reference.values_for(self.cell.ranks)


def symptom_of(observed: ObservedCell) -> Symptom | None:
    """The symptom that the cell showed.

    None if the cell worked, gave no evidence, or failed in a way that no symptom names.
    """
    outcome = observed.evidence.outcome
    if STATES.get(observed.verdict) != "fails":
        return None
    if outcome.kind == "raised" and outcome.type:
        pattern = _pattern(first_error_line(outcome.message))
        return Raises.model_construct(type=outcome.type, match=pattern) if pattern else None
    if outcome.kind == "crashed" and outcome.signal:
        line = error_messages.crash_line(observed.evidence.log)
        match = _pattern(line) if line else None
        return Crashes.model_construct(signal=outcome.signal, match=match) if match else None
    if outcome.kind == "hung" and hangs.case_hangs(observed.cell, outcome, observed.reference):
        return _hang(observed)
    if case_verdict.without_values(observed.cell, observed.evidence):
        return None
    return _divergence(observed)


def first_error_line(message: str) -> str:
    return next(iter(error_messages.error_lines(message)), "")


def _pattern(line: str) -> str:
    """Makes a regular expression for the line, which allows for the parts that vary by run."""
    if len(line) > _QUOTED_CHARACTERS:
        line = line[:_QUOTED_CHARACTERS].rsplit(" ", 1)[0]
    stable = (re.sub(r"[][(){}.*+?^$|\\]", r"\\\g<0>", part) for part in _UNSTABLE.split(line))
    return re.sub(r"\s{2,}|[^\S ]", r"\\s+", r"\S+".join(stable))


def _hang(observed: ObservedCell) -> Hangs | None:
    """Names the function in which the cell hung.

    It prefers the case's own function to a framework's, which a release may rename.
    """
    stack = [name for name in observed.evidence.outcome.blocked_in or () if name.isidentifier()]
    sources = b"".join(path.read_bytes() for path in observed.cell.workload.folder.glob("*.py"))
    own = [name for name in stack if f"def {name}(".encode() in sources]
    return Hangs(function=(own or stack)[0]) if stack else None


def first_wrong(observed: ObservedCell) -> str | None:
    """The name of the first value that differs from the reference, if both have the same names."""
    values, expected = observed.evidence.values, observed.expected
    tolerance = FixedTolerance.of(observed.cell.workload)
    if values.keys() != expected.keys():
        return None
    for name in expected:
        if not tolerance.agree(values[name], expected[name]):
            return name
    return None


def _divergence(observed: ObservedCell) -> Diverges | None:
    if not (name := first_wrong(observed)):
        return None
    value, expected = observed.evidence.values[name], observed.expected[name]
    tolerance = FixedTolerance.of(observed.cell.workload)
    if value.shape != expected.shape:
        return Diverges.model_validate({"value": name, "shape": list(value.shape)})
    if not finite(value):
        return Diverges(value=name, nonfinite=True)
    if observed.cell.devices > 1 and tolerance.agree_scaled(value, expected, observed.cell.devices):
        return Diverges(value=name, ratio="devices")
    error = relative_error((value, expected))
    if not 0 < error < math.inf:
        return None
    ratio = round(float(np.linalg.norm(wide(value)) / np.linalg.norm(expected)), 3)
    if ratio != 1 and tolerance.agree_scaled(value, expected, ratio):
        return Diverges(value=name, ratio=ratio)
    low, high = (float(f"{error * (1 + side * _BAND):.4g}") for side in (-1, 1))
    return Diverges(value=name, by=(low, high))


def without_numbers(symptom: Symptom | None) -> object:
    """The symptom with its message's numbers as 0, so that those that differ only so are equal."""
    if isinstance(symptom, Raises | Crashes):
        return symptom.model_copy(update={"match": re.sub(r"\d+", "0", symptom.match)})
    return symptom


def in_common(alike: Sequence[Symptom]) -> Symptom:
    """Merges symptoms whose messages differ only in numbers into one that matches them all."""
    if not isinstance(alike[0], Raises | Crashes):
        return alike[0]
    split = [re.split(r"(\d+)", s.match) for s in alike if isinstance(s, Raises | Crashes)]
    parts = (forms[0] if len(set(forms)) == 1 else r"\d+" for forms in zip(*split, strict=True))
    return alike[0].model_copy(update={"match": "".join(parts)})
