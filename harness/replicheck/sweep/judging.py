"""Says what the runs of one program showed, by the comparison that `check` uses."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from replicheck.judge import machine_errors
from replicheck.judge.arrays import finite, is_whole_numbers, relative_error
from replicheck.judge.comparison import Comparison
from replicheck.judge.difference_text import ON_ONE_DEVICE, describe, listed
from replicheck.judge.error_messages import crash_line, describe_failure, error_lines, one_line
from replicheck.judge.tolerance import CAP, MeasuredTolerance
from replicheck.model.outcome import Evidence, Values
from replicheck.record.sweep_json import Status, Symptom
from replicheck.sweep.batch import HANG_SECONDS
from replicheck.sweep.program import Program

_NUDGES = ("nudged1", "nudged2", "nudged3")
_EAGER = "eager"  # the probe knows this name. It is the last run, and need not return
_SYMPTOMS: dict[str, Symptom] = {"raised": "raises", "crashed": "crashes", "hung": "hangs"}
_KEY_WORDS = 9
# What two reports of one error do not share: names, shapes, numbers and places. Nor do they
# share the HLO that a message may end on, from its first `%`.
_PARTICULARS = re.compile(
    r"""'[^']*'|"[^"]*"|<[^>]*>|\[[^]]*\]|\{[^}]*\}|\S*[/\\%]\S*"""
    r"|\b([a-z]{1,2}|u?int|b?float|complex)\d+\b|_?\d+\b"
)
_NAN_PLACES = " (where it is not finite)"

Runs = Mapping[str, Evidence]


@dataclass(frozen=True)
class Result:
    status: Status | Literal["fails"]
    details: str = ""
    symptom: Symptom | None = None
    key: str = ""  # what went wrong: the gist of the error, or the first part whose values differ
    parts: frozenset[str] = frozenset()  # all those whose values differ
    is_scaled: bool = False  # the first value is about the device count times too large
    limits: Mapping[str, float] = field(default_factory=dict)  # for each value that differs
    errors: Mapping[str, float] = field(default_factory=dict)  # the relative error of each value
    failed_run: Evidence | None = None  # if it did not return

    def shows(self, other: "Result") -> bool:
        """Whether this result has the other's failure. It may have further ones."""
        if self.symptom is None or self.symptom != other.symptom:
            return False
        return other.key in self.parts if self.symptom == "differs" else self.key == other.key


def runs_for(program: Program, with_controls: bool) -> list[dict[str, object]]:
    """The runs that the probe is to make, in order. It stops at the first that does not return.

    The controls are the program on one device with the last bits of its numbers changed, which
    shows how far rounding moves each value, and both runs again on other numbers. JAX also runs
    it on one device without `jit`, since that may already give another result.
    """

    def run(name: str, devices: int, data: int = 0, nudge: int = 0) -> dict[str, object]:
        changed = (program.rounding, nudge) if nudge else None
        seed = nudge if program.uses_framework_rng else 0
        return {"name": name, "devices": devices, "data": data, "nudge": changed, "draws": seed}

    runs = [run("one", 1), run("several", program.devices)]
    if with_controls:
        runs += (run(name, 1, nudge=number) for number, name in enumerate(_NUDGES, 1))
        runs += [run("other-one", 1, data=1), run("other-several", program.devices, data=1)]
        runs += [run(_EAGER, 1)] if program.can_run_eagerly else []
    return runs


def judge(program: Program, runs: Runs, refusals: re.Pattern[str]) -> Result:
    for run in runs.values():
        if problem := machine_errors.outside_error(run):
            return Result("lost", problem)
    one = runs["one"]
    if one.outcome.kind == "hung":
        details = f"on one device it did not end within {HANG_SECONDS} s"
        return Result("invalid", details, failed_run=one)
    if one.outcome.kind != "returned":
        return Result("invalid", f"on one device it {describe_failure(one.outcome)}")
    if runs["several"].outcome.kind != "returned":
        return _failure(runs["several"], one, refusals)
    values, expected = _comparable(program, runs["several"].values, one.values)
    floor = MeasuredTolerance.of([program.rounding], None, {})
    comparison = Comparison(values, expected, floor, program.devices)
    order = [*expected, *values].index
    # Only the controls can tell whether a value that is small beside its siblings is rounding.
    wrong = [*sorted(comparison.wrong, key=order), *sorted(comparison.unclear, key=order)]
    if not wrong:
        used = runs["several"].outcome.devices_used
        watched = program.devices // program.processes  # those of the first process
        if used is not None and len(used) < watched:
            return Result("blank", f"only {len(used)} of its {watched} devices got work")
        if any(value.any() or (value.dtype == bool and value.size) for value in expected.values()):
            return Result("agrees")
        return Result("blank", "its results are empty, all zeros or not finite")
    if len(runs) == 2:
        return _difference(comparison, dict.fromkeys(wrong, floor.rtol))
    return _with_controls(program, runs, comparison, wrong)


def _with_controls(
    program: Program, runs: Runs, comparison: Comparison, wrong: list[str]
) -> Result:
    failed = {name for name, run in runs.items() if run.outcome.kind != "returned"}
    if failed - {_EAGER}:
        return Result("unclear", "its values differ, but it fails on other numbers")
    moved = (runs[name] for name in (*_NUDGES, _EAGER) if name in runs.keys() - failed)
    nudged = [_comparable(program, run.values, runs["one"].values)[0] for run in moved]
    again = _comparable(program, runs["other-several"].values, runs["other-one"].values)
    limits, reasons_unclear = {}, set()
    for name in wrong:
        tolerance = _tolerance(program, name, comparison.expected, nudged)
        if tolerance is None:
            reasons_unclear.add("rounding alone moves them too far to tell")
        elif _differs(name, comparison.values, comparison.expected, tolerance):
            if _differs(name, *again, tolerance):
                limits[name] = tolerance.rtol
            else:
                reasons_unclear.add("they agree on other numbers")
    if limits:
        return _difference(comparison, limits)
    if reasons_unclear:
        return Result("unclear", f"its values differ, but {' and '.join(sorted(reasons_unclear))}")
    return Result("agrees", "within what rounding does to it")


def _tolerance(
    program: Program, name: str, expected: Values, nudged: list[Values]
) -> MeasuredTolerance | None:
    """Returns one value's tolerance from its rounding noise, or None if it is too noisy."""
    if name not in expected:
        return MeasuredTolerance()
    if any(name not in run or run[name].shape != expected[name].shape for run in nudged):
        return None
    noise = [relative_error((run[name], expected[name])) for run in nudged]
    tolerance = MeasuredTolerance.of([max(n, program.rounding) for n in noise], None, {})
    is_noisy = tolerance.rtol > CAP or (is_whole_numbers(expected[name]) and any(noise))
    return None if is_noisy else tolerance


def _differs(name: str, values: Values, expected: Values, tolerance: MeasuredTolerance) -> bool:
    if name not in values or name not in expected:
        return name in values or name in expected
    return not tolerance.agree(values[name], expected[name])


def _comparable(program: Program, values: Values, expected: Values) -> tuple[Values, Values]:
    """Returns both sets of values, with zeros where those of one device are NaN or infinite.

    If the program is meant to give such values, a mask of their positions is compared too.
    """
    values, expected = dict(values), dict(expected)
    for name in [name for name in expected if name in values]:
        is_number = np.isfinite(expected[name])
        if values[name].shape == is_number.shape and not is_number.all():
            if program.expects_nan:
                values[name + _NAN_PLACES] = ~np.isfinite(values[name])
                expected[name + _NAN_PLACES] = ~is_number
            values[name] = np.where(is_number, values[name], 0)
            expected[name] = np.where(is_number, expected[name], 0)
    return values, expected


def _difference(comparison: Comparison, limits: Mapping[str, float]) -> Result:
    first, *others = limits
    if first in comparison.values and first in comparison.expected:
        difference = comparison.difference_in(first)
        details = describe(difference, ON_ONE_DEVICE)
        factor = difference.ratio or difference.norm_ratio or 0
        is_scaled = abs(factor / comparison.devices - 1) < 0.1
    else:
        details, is_scaled = f"only one of the two runs has {first}", False
    if others:
        details += f"; {listed(others)} {'differ' if others[1:] else 'differs'} too"
    parts = [name.partition("/")[0] for name in limits]
    of_values = {name.removesuffix(_NAN_PLACES): limit for name, limit in limits.items()}
    errors = dict.fromkeys(comparison.expected, 0.0)
    errors |= {name: _error(name, comparison) for name in limits}
    return Result(
        "fails", details, "differs", parts[0], frozenset(parts), is_scaled, of_values, errors
    )


def _error(name: str, comparison: Comparison) -> float:
    value, expected = comparison.values.get(name), comparison.expected.get(name)
    if value is None or expected is None or value.shape != expected.shape or not finite(value):
        return math.inf
    return relative_error((value, expected))


def _failure(several: Evidence, one: Evidence, refusals: re.Pattern[str]) -> Result:
    outcome = several.outcome
    if outcome.kind == "raised":
        details, gist = describe_failure(outcome), next(iter(error_lines(outcome.message)), "")
        if refusals.search(f"{outcome.type}: {outcome.message}"):
            return Result("refused", details)
    elif outcome.kind == "hung":
        if (one.outcome.seconds or 0) > HANG_SECONDS / 10:
            return Result("lost", f"it was stopped after {HANG_SECONDS} s, on a slow machine")
        details, gist = f"did not end within {HANG_SECONDS} s", ""
    else:
        gist = crash_line(several.log) or ""
        details = f"{outcome.message}: {one_line(gist)}" if gist else outcome.message
    words = re.findall(r"[A-Za-z_]\w*", _PARTICULARS.sub(" ", gist.partition(" %")[0]))
    key = " ".join(words[:_KEY_WORDS]) or outcome.type or outcome.signal or "hangs"
    return Result("fails", details, _SYMPTOMS[outcome.kind], key, failed_run=several)
