"""Compares the weights of two runs of a job: those that it starts from, and after each step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replicheck.check.judge.job.pair import JobConclusions, Pair, Place, counted
from replicheck.check.judge.job.timeline import Timeline
from replicheck.judge.arrays import Array, distance, finite, norm
from replicheck.judge.difference_text import listed
from replicheck.model.finding import Finding
from replicheck.model.trace import RealFunction

_OTHER_DRAW = 1e-3  # of a weight's norm. Two draws of it differ by about the whole norm
_RESOLUTION = 1e-6  # of the weights' norm: a distance that their last bits explain
_TOGETHER = 0.02  # of the way that the weights have come
_PARTED = 0.1  # of one step's update
_MARGIN = 10  # over the distance that a small shift of the first weights leads to


def differing(own: RealFunction | None, other: RealFunction | None) -> list[str] | None:
    """The first weights that differ, or None if the two have none in common."""
    named = [run.first_weights if run else {} for run in (own, other)]
    pairs = {n: (a, named[1][n]) for n, a in named[0].items() if a[:1] == named[1].get(n, ())[:1]}
    limit = max(_OTHER_DRAW, 10 * (own.least_noise if own else 0))

    def are_apart(a: Sequence[float], b: Sequence[float]) -> bool:
        is_one_finite = math.isfinite(a[1]) != math.isfinite(b[1])
        return is_one_finite or math.dist(a, b) > limit * max(a[1], b[1])

    return [name for name, both in pairs.items() if are_apart(*both)] if pairs else None


def compare_first(pair: Pair, concluded: JobConclusions) -> None:
    function = pair.several.first_function
    names = differing(function, pair.fewer.first_function)
    if finding := _between_processes(pair):
        concluded.findings.append(finding)
    elif function and names is None:
        concluded.open["first weights"] = f"the first weights: none were found in {function.title}"
    elif function and not names:
        concluded.agree("first weights", "the first weights")
    elif function and names:
        calls = 1 + len(pair.fewer.evaluations.get(0, ())) * bool(pair.fewer.training)
        key = pair.fewer.key._replace(control="scrambled", most_calls=calls)
        (other_seeds,) = pair.fetch([key])
        unseeded = differing(other_seeds.first_function, pair.fewer.first_function)
        if seeded := [name for name in names if unseeded is not None and name not in unseeded]:
            text = f"the first weights are not those {pair.there}: {listed(seeded)}"
            concluded.findings.append(_of_first(pair, function, text, seeded[0]))
        elif unseeded is None:
            concluded.inconclusive.append(
                f"the first weights are not those {pair.there}, and a run with other seeds did "
                "not come to them; raise --deadline"
            )
        else:
            concluded.open["first weights"] = "the first weights: the script does not seed them"


@dataclass(frozen=True)
class Trail:
    """How far two runs' weights are apart after each training step on the same rows."""

    pair: Pair

    @cached_property
    def apart(self) -> list[float]:
        steps = self.pair.steps[: self.pair.same_batches]
        known = [(a.weights, b.weights) for a, b in steps]
        is_known = (
            bool(known) and starts_alike(self.pair) and all(a.size and b.size for a, b in known)
        )
        return [distance(a, b) for a, b in known] if is_known else []

    @cached_property
    def shares(self) -> list[float]:
        """Each distance, as a share of the furthest that the weights had come by then."""
        shares, furthest = [], 0.0
        for apart, (_, step) in zip(self.apart, self.pair.steps, strict=False):
            furthest = max(furthest, distance(step.weights, np.array(step.function.start)))
            shares.append(apart and apart / max(furthest, _floor(step.weights) / _TOGETHER))
        return shares

    @cached_property
    def together(self) -> int:
        """For how many steps from the first they agree."""
        limit = max(_TOGETHER, 30 * self.pair.least_noise)
        return next((n for n, s in enumerate(self.shares) if not s <= limit), len(self.shares))

    @property
    def has_moved(self) -> bool:
        """Whether training changed the weights by enough to show a fault."""
        steps = (step for _, step in self.pair.steps[: self.together])
        return any(
            distance(step.weights, np.array(step.function.start)) > 20 * _floor(step.weights)
            for step in steps
        )

    def parted(self, noise: Sequence[float] = ()) -> int | None:
        """The first step after which they are further apart than rounding explains."""
        before: dict[str, Array] = {}
        for number, (apart, (_, step)) in enumerate(zip(self.apart, self.pair.steps, strict=False)):
            last = before.get(step.function.title, np.array(step.function.start))
            before[step.function.title] = step.weights
            share = max(_PARTED, 10 * self.pair.least_noise * math.sqrt(number + 1))
            limit = max(share * distance(step.weights, last), 10 * _floor(step.weights))
            if noise:
                limit = max(limit, _MARGIN * noise[number]) if number < len(noise) else math.inf
            if not apart <= limit and math.isfinite(limit):
                return number
        return None


def starts_alike(pair: Pair) -> bool:
    functions = (pair.several.first_function, pair.fewer.first_function)
    return _are_same(*(np.array(function.start if function else ()) for function in functions))


def starts_where_it_was(resumed: Timeline, saver: Timeline) -> bool:
    """Whether a run begins with weights that the other had after one of its training steps."""
    start = np.array(resumed.first_function.start if resumed.first_function else ())
    return bool(start.size) and any(_are_same(start, step.weights) for step in saver.training)


def compare_trained(trail: Trail, may_differ: bool, concluded: JobConclusions) -> None:
    """`may_differ` says that the job's learning rate or its random numbers are not the same."""
    pair = trail.pair
    finding = _drift(pair) or (None if may_differ else _parting(trail))
    if finding := finding or _not_finite(pair, concluded):
        concluded.findings.append(finding)
    elif trail.has_moved:
        concluded.agree(
            "trained weights", f"the weights after each of {counted(trail.together, 'step')}"
        )
    if pair.steps and not (
        concluded.findings or (trail.has_moved and trail.together == len(pair.steps))
    ):
        which = f"from step {trail.together}" if trail.has_moved else "after real steps"
        concluded.open["trained weights"] = f"the weights {which}: {_why_apart(trail, may_differ)}"


def _why_apart(trail: Trail, may_differ: bool) -> str:
    pair = trail.pair
    if _first_not_finite(pair.fewer) in range(trail.together + 1):
        return f"they are not finite {pair.there}"
    if pair.growth != 1:
        return "the batch size depends on the devices"
    if trail.together == pair.same_batches < len(pair.steps):
        return "the runs do not have the same batches"
    if not (trail.together or pair.shows_batches):
        return "its step makes its own batch, which may depend on the devices"
    if not trail.apart:
        return "the runs do not start from the same ones"
    if any(step.function.varies_by_shard for step, _ in pair.steps):
        return "each shard has its own random numbers or statistics"
    if may_differ:
        return "the learning rate depends on the devices"
    is_still = trail.together == len(pair.steps)
    return "they hardly change" if is_still else "small differences grow too fast in this training"


def _parting(trail: Trail) -> Finding | None:
    """Rounding can flip an activation, but not at the same step from other first weights."""
    pair = trail.pair
    if trail.parted() is None:
        return None
    (again,) = pair.fetch([pair.fewer.as_control("repeat")])
    alone = Pair(again, pair.fewer, pair.fetch)
    noise = [distance(a.weights, b.weights) for a, b in alone.steps[: alone.same_batches]]
    if (step := trail.parted(noise or [math.inf])) is None:
        return None
    repeated = Trail(pair.control("repeat")).apart
    if step >= len(repeated) or repeated[step] < trail.apart[step] / 3:
        return None
    first = next(n for n in range(step + 1) if not trail.apart[n] < trail.apart[step] / 100)
    if not (first or pair.shows_batches):
        return None
    function = pair.steps[first][0].function
    how = "not those" if math.isfinite(trail.apart[step]) else "not finite, unlike those"
    text = (
        f"{function.title}: from training step {first}, the weights are {how} {pair.there}, "
        "though the first weights, the batches and the learning rates are the same"
    )
    places: list[Place] = [("function", function.step_source), ("call", function.call_source)]
    return pair.finding("trained-weights", "unknown", text, *places, step=first)


def _not_finite(pair: Pair, concluded: JobConclusions) -> Finding | None:
    """Other batches, rates or random numbers excuse other weights, but not NaN."""

    def alone(runs: Pair) -> int | None:
        return _first_not_finite(runs.several) if _first_not_finite(runs.fewer) is None else None

    if (step := alone(pair)) is None or alone(pair.control("repeat")) is None:
        return None
    steps, fewer = pair.several.training[: step + 1], pair.fewer
    function = steps[-1].function
    text = f"{function.title}: from training step {step}, the weights are not finite"
    is_as_far = len(fewer.training) > step and fewer.examples >= sum(s.size for s in steps)
    if not (is_as_far or fewer.is_whole):
        concluded.inconclusive.append(
            f"{text}, and {pair.there} the job did not get that far; raise --deadline"
        )
        return None
    places: list[Place] = [("function", function.step_source), ("call", function.call_source)]
    text += f", unlike those {pair.there}"
    if not finite(np.array(steps[-1].parts[0].rates)):
        text, places[0] = f"{text}; nor is the learning rate", ("choice", function.rate_source)
        return pair.finding("schedule", "schedule", text, *places, step=step)
    return pair.finding("trained-weights", "unknown", text, *places, step=step)


def _first_not_finite(run: Timeline) -> int | None:
    return next((n for n, step in enumerate(run.training) if not finite(step.weights)), None)


def _between_processes(pair: Pair) -> Finding | None:
    """A weight of the size that it has in one process is a copy, and must be the same in all."""
    firsts = [_first_trained(process.functions) for process in pair.several.processes]
    whole = _sizes(pair.fewer.first_function)
    for rank, function in enumerate(firsts):
        names = differing(function, firsts[0]) or ()
        if function and (copies := [n for n in names if whole.get(n) == _sizes(function)[n]]):
            text = f"process {rank} starts from other weights than process 0: {listed(copies)}"
            return _of_first(pair, function, text, copies[0])
    return None


def _drift(pair: Pair) -> Finding | None:
    processes = pair.several.processes
    starts = [np.array(f.start) for p in processes if (f := _first_trained(p.functions))]
    if len(starts) < 2 or any(distance(start, starts[0]) > _floor(start) for start in starts):
        return None
    for number, step in enumerate(pair.several.training):
        limit = max(
            1e-3 * distance(step.weights, np.array(step.function.start)), _floor(step.weights)
        )
        for rank, part in enumerate(step.parts):
            if part.weights and limit < distance(np.array(part.weights), step.weights):
                text = f"{step.function.title}, step {number}: the weights of process {rank} have "
                text += "drifted apart from those of process 0"
                place: Place = ("function", step.function.step_source)
                return pair.finding(
                    "drift",
                    "not-reduced",
                    text,
                    place,
                    ("call", step.function.call_source),
                    step=number,
                )
    return None


def _of_first(pair: Pair, function: RealFunction, text: str, path: str) -> Finding:
    places: list[Place] = [("function", function.weights_source), ("call", function.call_source)]
    return pair.finding("first-weights", "initialization", text, *places, path=path)


def _first_trained(functions: Sequence[RealFunction]) -> RealFunction | None:
    return next((function for function in functions if function.trains), None)


def _sizes(function: RealFunction | None) -> Mapping[str, float]:
    return {name: sums[0] for name, sums in function.first_weights.items()} if function else {}


def _are_same(own: Array, other: Array) -> bool:
    return own.shape == other.shape and distance(own, other) <= 10 * _floor(other) < math.inf


def _floor(weights: Array) -> float:
    return _RESOLUTION * norm([weights])
