"""Compares what two runs of a job print, log or write as summaries, by the line that reports it.

A number that differs counts only if it is a result: it repeats when the clocks run wrong, and it
moves when the weights are ruined. So a time or a count of devices never raises an alarm.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from replicheck.check.judge.calls.findings import figure
from replicheck.check.judge.job import evaluation, unseen_rows
from replicheck.check.judge.job.evaluation import RowChanges
from replicheck.check.judge.job.pair import JobConclusions, Pair, Place
from replicheck.check.judge.job.reported_numbers import Numbers, Reported, Slot, moves, numbers_of
from replicheck.check.judge.job.timeline import RunKey, TimedReport, Timeline, TrainingStep
from replicheck.check.judge.job.weights import Trail
from replicheck.judge.arrays import Array, distance, is_device_count, norm
from replicheck.judge.difference_text import listed
from replicheck.model.finding import Cause, Finding

_RTOL = 1e-3
_RTOL_WITH_OTHER_ROWS = 1e-4
_PER_WEIGHT_ERROR = 30  # a result may be off by so many times the weights' own relative error
_NEGLIGIBLE = 1e-6  # of the largest value that the line has had
_SKIPPED_LOSS = 1e-6  # the most to which the nearly zero results of skipped steps add up
_MARGIN = 10  # over what a number moves between two runs on the same devices
_CANDIDATES = 50  # looking at a report's rows is slow, so only some of a slot's are judged
_NO_BATCH = "check that the evaluation gets a batch: its data may be smaller than the global one"


@dataclass(frozen=True)
class _Difference:
    slot: Slot
    number: int  # of the line's reports, from 0
    own: Reported
    other: Reported
    rows: RowChanges
    is_of_no_rows: bool = False

    @property
    def size(self) -> float:
        return self.own.apart(self.other)

    @property
    def ratio(self) -> float | None:
        own, other = (norm([np.array(r.values[:1])]) for r in (self.own, self.other))
        return own / other if other else None


@dataclass(frozen=True)
class Results:
    pair: Pair
    trail: Trail
    same_steps: int  # in real runs: after so many training steps, all must still be the same

    def add_to(self, concluded: JobConclusions) -> None:
        for difference in self._that_are_results(concluded):
            if self._is_first_devices_own(difference):
                caveat = self._finding(difference, is_first_device=True)
                concluded.caveats += [] if self._has(concluded.caveats, caveat) else [caveat]
            elif not self._is_established(difference):
                concluded.inconclusive.append(
                    f"{self._text(difference)}, but a batch that grows or random numbers may "
                    "explain that; give it one global batch size, or record what must agree"
                )
            elif not concluded.findings:
                concluded.findings.append(self._finding(difference))

    def has_agreeing_result(self) -> bool:
        """Whether any of the numbers that agree is a result. That takes a control."""
        return any(agrees and self._moves(slot) for slot, agrees in self.slots.items())

    @cached_property
    def _own(self) -> Numbers:
        return self._after_steps(self.pair.several)

    @cached_property
    def _other(self) -> Numbers:
        return self._after_steps(self.pair.fewer)

    @staticmethod
    def _after_steps(run: Timeline) -> Numbers:
        """What comes before any step is the job's settings."""
        numbers = numbers_of(run).items()
        return {s: r for s, r in numbers if r[-1].at.report.calls or not run.has_steps}

    @cached_property
    def _unequal(self) -> dict[Slot, list[int]]:
        """For each slot that both have: the reports in which they are not the same."""
        found = {}
        for slot in (slot for slot in self._own if slot in self._other):
            own, other = self._own[slot], self._other[slot]
            floor = max(_NEGLIGIBLE * max(r.size for r in other), _SKIPPED_LOSS * self.pair.skips)
            found[slot] = [
                number
                for number, (a, b) in enumerate(zip(own, other, strict=False))
                if a.apart(b) > max(a.rounding(b), floor, self._least * b.size)
            ]
        return found

    @cached_property
    def slots(self) -> dict[Slot, bool]:
        """The slots with fractions that both runs have, and whether each was seen to agree."""

        def agrees(slot: Slot) -> bool:
            pairs = zip(self._own[slot], self._other[slot], strict=False)
            # What a skipped step returns is the same in every run, and so shows nothing.
            due = (p for p in pairs if not self.pair.skips or p[0].at.evaluations)
            is_close = all(verdict is True for verdict in self._verdicts[slot])
            return is_close and any(self._weight_error(a.at, b.at) is not None for a, b in due)

        return {slot: agrees(slot) for slot in self._unequal if not self._other[slot][0].is_whole}

    @cached_property
    def _never_finite(self) -> set[Slot]:
        """Those that are always finite in the other run. No other weights or rows explain that."""
        return {
            slot
            for slot in self._unequal
            if not any(own.is_finite for own in self._own[slot])
            and all(other.is_finite for other in self._other[slot])
        }

    @property
    def _least(self) -> float:
        own = self.pair.several.cell.workload.rtol
        return own or max(_RTOL_WITH_OTHER_ROWS, 10 * self.pair.least_noise)

    @cached_property
    def _verdicts(self) -> dict[Slot, list[_Difference | bool | None]]:
        return {
            slot: [self._judged(slot, number) for number in self._candidates(slot)]
            for slot in self._unequal
        }

    def _candidates(self, slot: Slot) -> list[int]:
        """The first reports that are not the same, and those that are furthest apart."""
        own, other, unequal = self._own[slot], self._other[slot], self._unequal[slot]
        closest_first = sorted(unequal, key=lambda n: own[n].apart(other[n]) / (other[n].size or 1))
        return sorted({*unequal[:_CANDIDATES], *closest_first[-_CANDIDATES:]})

    @property
    def _differences(self) -> list[_Difference]:
        """The first in each slot that should have none."""
        found = ([v for v in own if isinstance(v, _Difference)] for own in self._verdicts.values())
        return [own[0] for own in found if own]

    @property
    def open_slots(self) -> list[Slot]:
        """Those that differ where they may."""
        return [slot for slot in self.slots if None in self._verdicts[slot]]

    @property
    def unmatched_slots(self) -> list[Slot]:
        """Those with fractions that a run on several devices ended without."""
        others = self._other.items() if self.pair.several.came_to_its_end else ()
        return [slot for slot, other in others if not (slot in self._own or other[0].is_whole)]

    def _judged(self, slot: Slot, number: int) -> _Difference | bool | None:
        """Returns True if the two are close enough, and None if they need not be."""
        pair, own, other = self.pair, self._own[slot][number], self._other[slot][number]
        if slot in self._never_finite and not own.at.report.follows_own_draws:
            return _Difference(slot, number, own, other, RowChanges())
        error = self._weight_error(own.at, other.at)
        if error is None or not own.is_like(other):
            return None
        calls = pair.several.evaluated_before(own.at)
        rows = evaluation.changes(calls, pair.fewer.evaluated_before(other.at))
        found = _Difference(slot, number, own, other, rows)
        # Without a step that shows its rows, it may be computed from a batch that differs.
        is_blind = pair.same_batches < len(pair.steps) or (pair.skips and not pair.shows_batches)
        has_unknown_rows = is_blind and own.at.steps and not calls
        is_unlike = rows.are_others or any(call.function.varies_by_shard for call in calls)
        is_unlike |= own.at.report.follows_own_draws
        if (is_unlike or has_unknown_rows) and not self._is_factor(found):
            is_empty = not calls and unseen_rows.are_none(pair, slot, self._own[slot], other)
            return replace(found, is_of_no_rows=True) if is_empty else None
        is_strict = rows.extra or rows.dropped or pair.several.cell.workload.rtol
        rtol = self._least if is_strict else _RTOL
        is_close = found.size <= max(rtol, self._least, _PER_WEIGHT_ERROR * error) * other.size
        return is_close or found

    def _weight_error(self, own: TimedReport, other: TimedReport) -> float | None:
        """How far the weights were apart at the two reports, or None if they were not the same."""
        if not self.pair.several.has_steps:
            return 0.0
        if self.pair.skips or not (own.steps or other.steps):
            runs = ((self.pair.several, own), (self.pair.fewer, other))
            first, second = (_weights_at(run, report.steps) for run, report in runs)
            is_same = first.shape == second.shape and distance(first, second) <= 1e-5 * norm(
                [second]
            )
            return 0.0 if is_same else None
        if own.steps == other.steps <= self.same_steps:
            return max(self.trail.shares[: own.steps])
        return None

    def _that_are_results(self, concluded: JobConclusions) -> list[_Difference]:
        found, several = self._differences, self.pair.several
        if found := self._repeating(found, self.pair.fewer, self._other, concluded):
            self.pair.fetch([several.as_control("repeat"), self._scrambled_key])  # side by side
            moving = [difference for difference in found if self._moves(difference.slot)]
            found = self._repeating(moving, several, self._own, concluded)
        return sorted(found, key=lambda d: (d.own.at.report.calls, d.own.is_whole))

    def _repeating(
        self, found: list[_Difference], run: Timeline, first: Numbers, concluded: JobConclusions
    ) -> list[_Difference]:
        """Keeps those that a run with other clocks gives again. One that it lacks is in doubt."""
        again = numbers_of(*self.pair.fetch([run.as_control("repeat")])) if found else {}
        unknown = [d for d in found if len(again.get(d.slot, ())) <= d.number]
        if doubtful := next((d for d in unknown if self._moves(d.slot)), None):
            concluded.inconclusive.append(
                f"{self._text(doubtful)}, unless that is a time. A run with faster clocks did "
                "not come to that line to tell; lift the script's time limit, or use --ignore"
            )
        return [d for d in found if d not in unknown and _repeats(d, first, again)]

    @property
    def _scrambled_key(self) -> RunKey:
        fewer = self.pair.fewer
        return fewer.as_control("scrambled" if fewer.has_steps else "scrambled-values")

    @cached_property
    def _scrambled(self) -> Numbers:
        return numbers_of(*self.pair.fetch([self._scrambled_key]))

    def _moves(self, slot: Slot) -> bool:
        """A line that a ruined model never comes to, such as a new best score, moves too."""
        if slot not in self._scrambled:
            return not self._other[slot][0].is_whole
        return moves(self._other[slot], self._scrambled[slot])

    def _is_factor(self, difference: _Difference) -> bool:
        """Whether it is off by the number of devices, in too many digits for chance."""
        ratio, devices = difference.ratio or 0, self.pair.several.devices / self.pair.fewer.devices
        slack = (
            2 * devices * difference.own.rounding(difference.other) / (difference.other.size or 1)
        )
        is_exact = any(
            abs(r / devices - 1) <= max(slack, 1e-5) for r in (ratio, ratio and 1 / ratio)
        )
        return is_exact and slack < 2e-3 and not difference.other.is_whole

    def _is_established(self, difference: _Difference) -> bool:
        """With no step, nothing shows the batches. They are the same if all results begin alike."""
        if self.pair.several.has_steps or self._is_factor(difference):
            return True
        results = [slot for slot in self._unequal if not self._other[slot][0].is_whole]
        return not any(0 in self._unequal[slot] and self._moves(slot) for slot in results) and (
            len(self._own[difference.slot]) == len(self._other[difference.slot])
        )

    def _is_first_devices_own(self, difference: _Difference) -> bool:
        """Whether it is what the training batch gave on the first device, or the mean of that."""
        own, devices = difference.own, self.pair.several.devices
        earlier = self._own[difference.slot][: difference.number]
        steps = self.pair.several.training[: own.at.steps]
        since = (len(steps) - 1, earlier[-1].at.steps if earlier else 0, 0)
        series = [values for start in since for values in _first_device_values(steps[start:])]
        for call in self.pair.several.evaluated_before(own.at)[-1:]:
            if steps and call.call.paired == steps[-1].parts[0].paired:  # on the training batch
                series += [[value] for value in call.call.first_device.values()]
        for values in series:
            for value in (np.mean(values), np.sum(values), devices * np.mean(values)):
                if abs(value - own.values[0]) <= max(own.last_digit, 1e-4 * abs(value)):
                    return True
        return False

    def _text(self, difference: _Difference) -> str:
        own, other, ratio = difference.own, difference.other, difference.ratio or 0
        devices = self.pair.several.devices // self.pair.fewer.devices
        is_count = ratio and any(is_device_count(r, devices) for r in (ratio, 1 / ratio))
        text = f"{own.at.report.where} reports {own.label or 'the number'} {own.text[:60]}, and "
        text += f"{other.text[:60]} {self.pair.there}"
        text += f" ({ratio:.2f}x, by the device count)" if is_count else ""
        return text + " (with the training steps skipped)" * self.pair.skips

    def _finding(self, difference: _Difference, is_first_device: bool = False) -> Finding:
        report, text = difference.own.at.report, self._text(difference)
        places: list[Place] = [("operation", report.source)]
        calls = self.pair.several.evaluated_before(difference.own.at)
        more: dict[str, object] = {
            "path": difference.own.label or None,
            "ratio": figure(difference.ratio),
        }
        more["error"] = figure(difference.size / (difference.other.size or math.nan))
        if function := calls[-1].function if calls else self.pair.several.first_function:
            places.append(("call", function.call_source))
        if is_first_device:
            text += "; that is one device's own value"
            return self.pair.finding("result", "first-device", text, *places, **more)
        if difference.is_of_no_rows:
            text += f"; on {self.pair.several.devices} devices, it does not follow the weights"
            return self.pair.finding("result", "reporting", text, *places, remedy=_NO_BATCH, **more)
        if difference.rows.extra and function and not self._is_factor(difference):
            text = f"{function.title} scores {difference.rows.extra}, so {text}"
            places, more["phase"] = evaluation.places_of(function), "evaluation"
            return self.pair.finding("result", "extra-rows", text, *places, **more)
        cause: Cause = "reporting" if self.pair.several.has_steps else "unknown"
        return self.pair.finding("result", cause, text, *places, **more)

    @staticmethod
    def _has(caveats: Sequence[Finding], new: Finding) -> bool:
        return any(
            (old.file, old.line, old.cause) == (new.file, new.line, new.cause) for old in caveats
        )


def sum_up(compared: Sequence[Results], concluded: JobConclusions) -> None:
    """Says which lines agreed in any kind of run, and which could be compared in none."""
    agreeing = [slot for results in compared for slot, agrees in results.slots.items() if agrees]
    if lines := _lines(agreeing):
        concluded.agree("reported results", f"the numbers reported at {listed(lines)}")
    matched = {slot.where for results in compared for slot in results.slots}
    left_out = {
        "which follow steps on other rows or weights": [
            s for results in compared for s in results.open_slots if s not in agreeing
        ],
        f"which have this form only {compared[0].pair.there}": [
            s for results in compared for s in results.unmatched_slots if s.where not in matched
        ],
    }
    if parts := [f"at {listed(_lines(slots))}, {why}" for why, slots in left_out.items() if slots]:
        concluded.open["reported results"] = f"the results {', and '.join(parts)}"


def _repeats(difference: _Difference, first: Numbers, again: Numbers) -> bool:
    """Looks at the next reports too, since a number that is only rounding may stay by chance."""
    start, slot = difference.number, difference.slot
    pairs = list(zip(first[slot], again[slot], strict=False))[start : start + 5]
    apart = [a.apart(b) for a, b in pairs]
    moved = max(apart[0], float(np.median(apart)))
    size = difference.size if math.isfinite(difference.size) else first[slot][start].size
    return moved == 0 or moved * _MARGIN < size


def _first_device_values(steps: Sequence[TrainingStep]) -> Iterator[list[float]]:
    owns = [step.parts[0].first_device for step in steps]
    for name in owns[-1] if owns else ():
        yield [own[name] for own in owns if name in own]


def _weights_at(run: Timeline, steps: int) -> Array:
    """The last weights that were read by then."""
    read = (step.weights for step in reversed(run.training[:steps]) if step.weights.size)
    return next(read, np.array(run.first_function.start if run.first_function else ()))


def _lines(slots: Sequence[Slot]) -> list[str]:
    return list(dict.fromkeys(slot.where for slot in slots))
