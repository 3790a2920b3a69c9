"""A run's observations, arranged by call, phase, experiment and step."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from replicheck.judge.arrays import Array
from replicheck.model.outcome import Evidence
from replicheck.model.trace import CheckedCall, Experiment, ValueKind

Named = Mapping[str, Array]
Steps = Mapping[int, Named]


@dataclass(frozen=True)
class PhaseValues:
    """The values of one phase of one call."""

    call: CheckedCall
    _steps: Mapping[tuple[Experiment, ValueKind], Steps]

    def steps(self, kind: ValueKind, experiment: Experiment = "compared") -> Steps:
        return self._steps.get((experiment, kind), {})

    def first(self, kind: ValueKind, experiment: Experiment = "compared") -> Named:
        return self.steps(kind, experiment).get(0, {})

    def names(self, kind: ValueKind) -> list[str]:
        return names_in(self.steps(kind))

    @property
    def in_line(self) -> Experiment:
        """The experiment with the rows in their order, and the random numbers of `out-of-line`."""
        return "fixed-random" if self.call.has_matched_random_numbers else "whole"

    def before(self, end: int) -> "PhaseValues":
        """Returns the steps before this one."""
        kept = {k: {n: v for n, v in steps.items() if n < end} for k, steps in self._steps.items()}
        return replace(self, _steps=kept)

    def comparing(self, experiment: Experiment) -> "PhaseValues | None":
        """Returns these values with another experiment as `compared`, if the run has made it."""
        others = {key: steps for key, steps in self._steps.items() if key[0] != "compared"}
        kinds = [kind for made, kind in others if made == experiment]
        others |= {("compared", kind): others[experiment, kind] for kind in kinds}
        return replace(self, _steps=others) if kinds else None

    def with_only(self, compared: Mapping[ValueKind, Steps]) -> "PhaseValues":
        """Returns other values as `compared`, with this run's learning rates."""
        kinds = {**compared, "rate": self.steps("rate")}
        return replace(self, _steps={("compared", kind): kinds[kind] for kind in kinds})

    def without(self, names: Collection[str]) -> "PhaseValues":
        def kept(named: Named) -> Named:
            return {name: value for name, value in named.items() if name not in names}

        rest = {key: {n: kept(v) for n, v in steps.items()} for key, steps in self._steps.items()}
        return replace(self, _steps=rest)

    def adding(
        self, experiment: Experiment, kind: ValueKind, name: str, values: Mapping[int, Array]
    ) -> "PhaseValues":
        steps = dict(self.steps(kind, experiment))
        steps |= {step: {**steps.get(step, {}), name: value} for step, value in values.items()}
        return replace(self, _steps={**self._steps, (experiment, kind): steps})


class RunValues:
    def __init__(self, evidence: Evidence) -> None:
        self._trace = evidence.trace
        self._phases: dict[
            tuple[str, str], dict[tuple[Experiment, ValueKind], dict[int, dict[str, Array]]]
        ] = {}
        for key, value in evidence.observations.items():
            phase = self._phases.setdefault((key.call, key.phase), {})
            steps = phase.setdefault((key.experiment, key.kind), {})
            steps.setdefault(key.step, {})[key.name] = value

    def of_phase(self, call_id: str, phase: str) -> PhaseValues:
        """Returns no values for a call that this run has not made."""
        call = self._trace.call(call_id) or CheckedCall(id=call_id, method=phase, line="")
        return PhaseValues(call, self._phases.get((call_id, phase), {}))


def names_in(*sides: Steps) -> list[str]:
    return list(
        dict.fromkeys(name for steps in sides for named in steps.values() for name in named)
    )
