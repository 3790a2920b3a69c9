"""Compares the learning rates of two runs of a job by the examples seen, and their lengths.

A rate may be multiplied by the number of devices, so only the shape of a schedule must be the same.
"""

from dataclasses import dataclass

import numpy as np

from replicheck.check.judge.calls.findings import figure
from replicheck.check.judge.job.pair import JobConclusions, Pair, Place
from replicheck.check.judge.job.timeline import Timeline, TrainingStep
from replicheck.judge.arrays import Array
from replicheck.model.finding import Finding

_SAME_RATE = 1e-3
_NEGLIGIBLE = 1e-4  # of the highest rate, as at the end of a decay
_NEAR_RATE = 0.05  # where the steps of the two runs do not coincide
_SAME_FACTOR, _NEAR_FACTOR = 1.01, 1.5  # between the highest rates, likewise
# By so much the examples of the two runs may be out of step, as each drops a last batch.
_SLIP_IF_WHOLE, _SLIP = 0.03, 0.1


@dataclass(frozen=True)
class _Schedule:
    steps: Array
    examples: Array  # before each of those
    rates: Array
    first: TrainingStep


def differ(pair: Pair, steps: int) -> bool:
    """Whether any of the first steps has other rates."""
    rates = ((a.parts[0].rates, b.parts[0].rates) for a, b in pair.steps[:steps])
    return any(
        a and b and (len(a) != len(b) or not np.allclose(a, b, _SAME_RATE, 0)) for a, b in rates
    )


def compare(pair: Pair, steps: int | None, concluded: JobConclusions) -> None:
    """Compares up to a step, after which a rate may follow results that differ by design."""
    several, fewer = (_schedules(run, steps) for run in (pair.several, pair.fewer))
    for key, own in several.items():
        if key in fewer:
            _compare_one(pair, own, fewer[key], concluded)
        if concluded.findings:
            return


def compare_lengths(pair: Pair, concluded: JobConclusions) -> None:
    """With one global batch size, a job takes as many steps on any number of devices."""

    def steps(run: Timeline) -> int:
        return len(run.training)

    own = pair.totals(steps)
    is_other = own and all(own) and own[0] != own[1] and pair.growth == 1
    if own and is_other and pair.control("repeat").totals(steps) == own:
        text = (
            f"{pair.several.training[0].function.title}: the job takes {own[0]} training steps, "
            f"and {own[1]} {pair.there} with batches of the same size"
        )
        ratio = figure(own[0] / own[1])
        concluded.findings.append(
            pair.finding("schedule", "schedule", text, pair.first_call, ratio=ratio)
        )


def _schedules(run: Timeline, steps: int | None) -> dict[tuple[int, int], _Schedule]:
    """Returns one for each rate of each training function, by their places."""
    points: dict[tuple[int, int], list[tuple[int, int, float]]] = {}
    titles: dict[str, int] = {}
    shortened = run.processes[0].shortened_at
    if shortened:
        calls = run.processes[0].calls[:shortened]
        steps = sum(run.processes[0].functions[call.function].trains for call in calls)
    seen = 0
    for number, step in enumerate(run.training[:steps]):
        place = titles.setdefault(step.function.title, len(titles))
        for index, rate in enumerate(step.parts[0].rates):
            points.setdefault((place, index), []).append((number, seen, rate))
        seen += step.size
    return {
        key: _Schedule(*np.array(own).T, run.training[own[0][0]])  # type: ignore[call-arg]
        for key, own in points.items()
    }


def _compare_one(pair: Pair, own: _Schedule, other: _Schedule, concluded: JobConclusions) -> None:
    by_step = _first_difference(own.rates, *_at_same_steps(own, other), _SAME_RATE)
    wrong, (expected, high) = by_step, _at_same_steps(own, other)
    if pair.growth != 1:
        low, high = _at_same_examples(pair, own, other)
        wrong, expected = _first_difference(own.rates, low, high, _NEAR_RATE), (low + high) / 2
        if wrong is not None and _is_scaled_but_for_its_ends(own.rates, low, high, pair.growth):
            wrong = None
    function = own.first.function
    places: list[Place] = [("choice", function.rate_source), ("call", function.call_source)]
    if wrong is None:
        known = np.isfinite(expected)
        last = int(own.steps[known].max(initial=0))
        concluded.agreed["learning rates"] = f"the learning rate, up to step {last}"
        if highest := high[known].max(initial=0):
            concluded.caveats += _of_factor(pair, own.rates[known].max() / highest, places)
        return
    step, rate = int(own.steps[wrong]), own.rates[wrong]
    text = (
        f"{function.title}: at training step {step}, after {int(own.examples[wrong])} examples, "
        f"the learning rate is {rate:.4g}, and {pair.there} it is {expected[wrong]:.4g}"
    )
    ratio = figure(rate / expected[wrong]) if expected[wrong] else None
    finding = pair.finding("schedule", "schedule", text, *places, step=step, ratio=ratio)
    # A job whose length is in steps is as far through its schedule, and only sees more examples.
    is_whole = pair.several.is_whole and pair.fewer.is_whole
    is_in_steps = not is_whole or len(pair.several.training) == len(pair.fewer.training)
    if by_step is None and is_in_steps:
        concluded.caveats.append(finding.model_copy(update={"text": f"{text}; by step they agree"}))
        concluded.agreed["learning rates"] = "the learning rate at each step"
    else:
        concluded.findings.append(finding)


def _of_factor(pair: Pair, factor: float, places: list[Place]) -> list[Finding]:
    """Returns a caveat for a rate that is scaled further than the batch, or the other way."""
    is_same = pair.growth == 1
    slack = _SAME_FACTOR if is_same else _NEAR_FACTOR
    is_usual = min(1, pair.growth) / slack <= factor <= max(1, pair.growth) * slack
    if is_usual or (is_same and pair.skips):  # the real runs have reported that one
        return []
    size = "the same batch size" if is_same else f"{pair.growth:.3g}x the batch size"
    text = f"the learning rate is {factor:.3g}x that {pair.there}, with {size}"
    more = {"ratio": figure(factor), "remedy": "scale the rate only as far as the batch grows"}
    return [pair.finding("schedule", "schedule", text, *places, **more)]


def _at_same_steps(own: _Schedule, other: _Schedule) -> tuple[Array, Array]:
    """The other run's rate at each step, as the lowest and the highest. It is NaN if unknown."""
    known = dict(zip(other.steps.tolist(), other.rates.tolist(), strict=True))
    rates = np.array([known.get(step, np.nan) for step in own.steps.tolist()])
    return rates, rates


def _at_same_examples(pair: Pair, own: _Schedule, other: _Schedule) -> tuple[Array, Array]:
    """The lowest and the highest rate that the other run has near each number of examples."""
    several, fewer = pair.several, pair.fewer
    stretch, slip = 1.0, _SLIP
    if several.is_whole and fewer.is_whole and 0.75 < fewer.examples / several.examples < 1.34:
        stretch, slip = fewer.examples / several.examples, _SLIP_IF_WHOLE
    at = own.examples * stretch
    reach = max(own.first.size, other.first.size) + slip * at
    starts = np.maximum(np.searchsorted(other.examples, at - reach, "right") - 1, 0)
    ends = np.searchsorted(other.examples, at + reach, "left") + 1
    is_known = (at + reach <= other.examples[-1]) | (fewer.is_whole & (at <= other.examples[-1]))
    parts = [other.rates[start:end] for start, end in zip(starts, ends, strict=True)]
    low, high = (np.array([pick(part) for part in parts]) for pick in (np.min, np.max))
    return np.where(is_known, low, np.nan), np.where(is_known, high, np.nan)


def _first_difference(rates: Array, low: Array, high: Array, rtol: float) -> int | None:
    """The first place at which no one factor above 0 keeps all rates so far within the limits."""
    floors = [_NEGLIGIBLE * side[np.isfinite(side)].max(initial=0) for side in (rates, high)]
    least, most = 0.0, np.inf
    for place, (rate, lowest, highest) in enumerate(zip(rates, low, high, strict=True)):
        if np.isfinite(highest):
            upper, lower = highest * (1 + rtol) + floors[1], lowest * (1 - rtol) - floors[1]
            least = max(least, (rate - floors[0]) / upper if upper else np.inf if rate else 0.0)
            most = min(most, (rate + floors[0]) / lower if lower > 0 else np.inf)
            if least > most or least == np.inf or not (most and np.isfinite(rate)):
                return place
    return None


def _is_scaled_but_for_its_ends(rates: Array, low: Array, high: Array, growth: float) -> bool:
    """Whether it is one device's, with a larger peak but the same first rate or the same floor."""
    peak, change = int(np.argmax(rates)), int(np.argmax(rates != rates[0]))
    is_alike = ~((rates < low * (1 - _NEAR_RATE)) | (rates > high * (1 + _NEAR_RATE)))
    is_rising = (np.diff(rates[: peak + 1]) >= 0).all()
    is_within = not (rates[: peak + 1] > growth * (1 + _NEAR_RATE) * high[: peak + 1]).any()
    starts = [0]  # of the part that is scaled
    if is_alike[0] and low[0] == high[0] and is_rising and is_within:
        starts.append(peak)
    if is_alike[:change].all() and not rates[change] < low[change] * (1 - _NEAR_RATE):
        starts.append(change)
    return any(_is_scaled_above_a_floor(rates[n:], low[n:], high[n:]) for n in starts)


def _is_scaled_above_a_floor(rates: Array, low: Array, high: Array) -> bool:
    """The floor is 0, or the rate at which both runs have come to rest."""
    is_shared = rates[-1] == rates.min() and abs(rates[-1] - low[-1]) <= _NEAR_RATE * rates[-1]
    is_higher = rates[0] > high[0] * (1 + _NEAR_RATE)
    floors = [0.0, min(rates[-1], low[-1])] if is_shared and is_higher else [0.0]
    return any(
        _first_difference(rates - floor, np.maximum(low - floor, 0), high - floor, _NEAR_RATE)
        is None
        for floor in floors
    )
