"""Each layer's difference from one device, step by step, beside its rounding noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from replicheck.check.judge.calls.comparison import CallComparison
from replicheck.check.judge.calls.phase import PhaseComparison, ValueGroup
from replicheck.judge.arrays import Array, relative_error
from replicheck.support.grouping import grouped

MOST_PLOTS = 150  # in one group
_HEADINGS = {
    "gradient": "gradients",
    "update": "updates",
    "slots": "optimizer state",
    "state": "non-trainable weights",
    "logs": "logs",
    "outputs": "outputs",
}
_TOGETHER = "all weights together"


@dataclass
class Plot:
    title: str
    noise: float = 0.0
    limit: float | None = None  # only where these values alone have one
    is_wrong: bool = False
    errors: dict[int, dict[int, float]] = field(default_factory=dict)  # by devices, and by step

    @property
    def worst(self) -> float:
        return max(error for steps in self.errors.values() for error in steps.values())


@dataclass
class Group:
    """The plots of one kind of value in one phase of a call."""

    title: str
    plots: dict[str, Plot] = field(default_factory=dict)

    @property
    def is_wrong(self) -> bool:
        return any(plot.is_wrong for plot in self.plots.values())

    @property
    def shown(self) -> list[Plot]:
        """The plots in the model's order. Of too many, those that differ most."""
        ranked = sorted(self.plots.values(), key=lambda p: (not p.limit, not p.is_wrong, -p.worst))
        kept = {plot.title for plot in ranked[:MOST_PLOTS]}
        return [plot for plot in self.plots.values() if plot.title in kept]


def of_job(comparisons: Sequence[CallComparison]) -> list[Group]:
    groups: dict[tuple[str, ...], Group] = {}
    for comparison in comparisons:
        for phase in comparison.phases:
            assert phase.place.call
            for part in phase.comparison.compared:
                is_leading = part.kind != "slots" or part is phase.comparison.gradient
                if is_leading and (heading := _HEADINGS.get(part.kind)):
                    key = (phase.place.call.id, phase.place.phase, part.kind)
                    group = groups.setdefault(key, Group(f"{phase.place.title}: {heading}"))
                    for new in _plots(phase.comparison, part):
                        plot = group.plots.setdefault(new.title, new)
                        plot.errors |= new.errors
                        plot.is_wrong |= new.is_wrong
    return list(groups.values())


def _plots(comparison: PhaseComparison, part: ValueGroup) -> Iterator[Plot]:
    series, names, wrong = part.series, part.names, {found.name for found in part.differences}
    is_by_layer = part.kind in ("gradient", "update", "slots")
    limit = min(map(series.limit, series.pairs))
    yield Plot(
        _TOGETHER if is_by_layer else names[0],
        comparison.noise.worst(part.kind, names),
        limit,
        bool(wrong),
        {comparison.devices: series.errors},
    )
    layers = grouped(names if is_by_layer else (), lambda name: name.rpartition("/")[0] or name)
    for layer, own in layers.items():
        errors = {
            step: _error([pairs[name] for name in own if name in pairs])
            for step, pairs in series.pairs.items()
        }
        noise = comparison.noise.worst(part.kind, own)
        yield Plot(layer, noise, None, not wrong.isdisjoint(own), {comparison.devices: errors})


def _error(pairs: Sequence[tuple[Array, Array]]) -> float:
    return relative_error(*pairs) if all(a.shape == b.shape for a, b in pairs) else math.inf
