"""Settles a difference that has an excuse, from a control that ran the step with other batches."""

from dataclasses import replace

from replicheck.check.judge.calls.conclusions import ComparedPhase
from replicheck.check.judge.calls.values import PhaseValues, Steps
from replicheck.judge.arrays import is_device_count
from replicheck.model.trace import TRAINING, Experiment, ValueKind

_Side = tuple[PhaseValues, Experiment]
_ByKind = dict[ValueKind, Steps]


def settled(phase: ComparedPhase, again: PhaseValues) -> ComparedPhase:
    """Returns a comparison that needs no excuse, or else the same one."""
    found = [d for part in phase.comparison.compared for d in part.differences]
    if any(difference.kind == "nonfinite" for difference in found):
        return phase
    if phase.has_other_rows:
        return _on_the_first_shard(phase, again)
    # Only the first step is run again, so its agreement says nothing unless it differed.
    has_differed = any(d.step == 0 and d.part in _kinds(phase) for d in found)
    if not has_differed or any(difference.kind == "shape" for difference in found):
        return phase
    if phase.has_unclear_growth:
        return _on_the_first_shard(phase, again)
    dealt = _between(phase, (again, "dealt"), (phase.comparison.expected, "compared"))
    return dealt if phase.other_random_numbers and dealt.agrees else phase


def _on_the_first_shard(phase: ComparedPhase, again: PhaseValues) -> ComparedPhase:
    """Holds one device with its own batch against replicas that all have that batch.

    Neither then has a batch of another size than the script's. That shows a wrong factor, and any
    other fault shows when the shards or their rows change places.
    """
    own: Experiment = "compared" if phase.has_other_rows else "own-rows"
    same = _between(phase, (again, "same"), (phase.comparison.expected, own))
    rotated = _between(phase, (again, "rotated"), (again, "whole"))
    across = _between(phase, (again, "across-shards"), (again, "whole"))
    first = again.before(1)  # later, a row may have state of its own that is not moved with it
    out_of_line = _between(phase, (first, "out-of-line"), (first, again.in_line))
    if rotated.differs or across.differs or out_of_line.differs:
        return phase
    if phase.place.phase not in TRAINING:  # a total over the rows is right to grow with them
        return same if same.agrees and across.agrees else _with_values(phase, {}, {})
    ratios = (found.ratio for found in same.comparison.gradient.differences if found.ratio)
    is_scaled = any(is_device_count(max(r, 1 / r), phase.comparison.devices) for r in ratios)
    is_shown = all(made.agrees for made in (same, rotated, across, out_of_line))
    return same if is_scaled or is_shown else phase


def _kinds(phase: ComparedPhase) -> tuple[ValueKind, ...]:
    """What the step trains, or else its logs. Its other results follow their rows."""
    return ("gradient", "update", "slots") if phase.place.phase in TRAINING else ("logs",)


def _between(phase: ComparedPhase, actual: _Side, expected: _Side) -> ComparedPhase:
    kinds = _kinds(phase)
    own, other = ({k: run.steps(k, made) for k in kinds} for run, made in (actual, expected))
    return _with_values(phase, _also_in(own, other), _also_in(other, own))


def _also_in(values: _ByKind, others: _ByKind) -> _ByKind:
    return {
        kind: {
            step: {name: named[name] for name in named if name in others[kind][step]}
            for step, named in steps.items()
            if step in others[kind]
        }
        for kind, steps in values.items()
    }


def _with_values(phase: ComparedPhase, actual: _ByKind, expected: _ByKind) -> ComparedPhase:
    old = phase.comparison
    sides = old.actual.with_only(actual), old.expected.with_only(expected)
    new = replace(old, actual=sides[0], expected=sides[1], growth=None)
    return replace(
        phase, comparison=new, other_random_numbers=None, has_other_rows=False, is_in_part=True
    )
