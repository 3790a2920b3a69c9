"""Makes one value of a result that each replica returns for itself, such as its own loss.

Unless the script was seen to combine them, their mean or their sum may be meant. If neither is the
value on one device, the result is left out: a shard's own norm is no fault until it is used.
"""

from dataclasses import dataclass
from typing import get_args

from replicheck.check.judge.calls.values import PhaseValues, Steps
from replicheck.judge.arrays import Array, relative_error
from replicheck.judge.tolerance import RTOL
from replicheck.model.trace import Experiment, ValueKind

_KINDS: tuple[ValueKind, ...] = ("logs", "outputs", "gradient", "state")

ByStep = dict[int, Array]


@dataclass(frozen=True)
class Combined:
    actual: PhaseValues
    expected: PhaseValues
    left_out: list[str]
    has_gradients: bool  # that leave the step uncombined
    partial_sums: list[str]  # variables to which each replica adds its own part, as for gradients


def combined(
    actual: PhaseValues, expected: PhaseValues, devices: int, rtol: float = RTOL
) -> Combined:
    sizes, own_sizes = expected.call.result_sizes, actual.call.result_sizes
    left_out, has_gradients, partial_sums = [], False, []
    for name in actual.names("replica-mean"):
        kind = next((kind for kind in _KINDS if name in expected.names(kind)), None)
        if not kind:
            continue
        means = {e: _means(actual, kind, e, name) for e in get_args(Experiment)}
        wanted = _of(expected.steps(kind), name)
        is_joined = _of(actual.steps(kind), name).keys() == means["compared"].keys()
        if kind == "state" and name in actual.names(kind):
            if not _fits(means["compared"], wanted, devices, rtol):
                continue  # the replicas have drifted apart, which the comparison will say
            partial_sums.append(name)
        elif is_joined and own_sizes.get(name) == sizes.get(name):
            continue  # its parts are rows, which the probe has joined
        has_gradients |= kind == "gradient"
        factors = {"SUM": [devices], "MEAN": [1]}.get(actual.call.reductions.get(name, "")) or [
            f for f in (1, devices) if _fits(means["compared"], wanted, f, rtol)
        ]
        actual = actual.without({name})
        for experiment, steps in means.items() if factors else ():
            values = {n: factors[0] * mean for n, mean in steps.items()}
            actual = actual.adding(experiment, kind, name, values)
        left_out += [] if factors else [name]
    # What the replicas each hold a part of has no place on one device.
    carried = dict.fromkeys([*actual.names("drift"), *actual.names("state") * (devices > 1)])
    left_out += [name for name in carried if _differ(own_sizes, sizes, name)]
    copied = actual.call.copied_sizes.items() if devices > 1 else ()  # shares may be all zeros
    left_out += [name for name, size in copied if size * devices == sizes.get(name)]
    actual, expected = actual.without(left_out), expected.without(left_out)
    return Combined(actual, expected, left_out, has_gradients, partial_sums)


def _differ(first: dict[str, int], second: dict[str, int], name: str) -> bool:
    return name in first and name in second and first[name] != second[name]


def _means(actual: PhaseValues, kind: ValueKind, experiment: Experiment, name: str) -> ByStep:
    """In a step where the replicas agree by chance, the probe gives their one value and no mean."""
    plain, means = (_of(actual.steps(own, experiment), name) for own in (kind, "replica-mean"))
    return plain | means


def _of(steps: Steps, name: str) -> ByStep:
    return {step: named[name] for step, named in steps.items() if name in named}


def _fits(means: ByStep, expected: ByStep, factor: int, rtol: float) -> bool:
    pairs = [(factor * means[step], expected[step]) for step in means if step in expected]
    return all(a.shape == b.shape and relative_error((a, b)) <= rtol for a, b in pairs)
