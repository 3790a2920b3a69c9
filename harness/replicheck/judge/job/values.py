"""The values that a driver records. This is the only module that knows how they are named.

A name is `PREFIX PASS/CALL/PHASE/STEP/KIND/NAME`. A step that follows the last batch holds what
the call returned.
"""

from collections.abc import Collection, Mapping
from typing import Literal

from replicheck.judge.arrays import Array
from replicheck.model.outcome import Evidence

Pass = Literal[
    "compared",  # the run that is held against the other devices'
    "as-written",  # on several devices: with BatchNorm and the loss scale left alone
    "own-statistics",  # on one device: without the constants that BatchNorm was given
    "nudged",  # on one device: from weights that differ in their last bit
    "resolution",  # on one device: the least change that each weight can show
    "own-rows",  # on one device: a batch of the size that the script has there
    "tiled-rows",  # and copies of those rows, to the size that was compared
    "whole",  # after a finding, on several devices: the batch itself
    "rotated",  # and with its shards moved round by one replica
    "undrawn",  # after a finding: with one fixed number for all random ones
    "same",  # after a finding: copies of its first shard
]
Named = Mapping[str, Array]
Steps = Mapping[int, Named]


class JobValues:
    def __init__(self, evidence: Evidence) -> None:
        self._steps: dict[tuple[str, ...], dict[int, dict[str, Array]]] = {}
        prefix = evidence.notes.replayed
        for key, value in evidence.values.items():
            if prefix and key.startswith(prefix):
                of_pass, call, phase, step, kind, name = key.removeprefix(prefix).split("/", 5)
                steps = self._steps.setdefault((of_pass, call, phase, kind), {})
                steps.setdefault(int(step), {})[name] = value

    def of_phase(self, call: str, phase: str) -> "PhaseValues":
        return PhaseValues(
            {
                (key[0], key[3]): steps
                for key, steps in self._steps.items()
                if key[1:3] == (call, phase)
            }
        )


class PhaseValues:
    """The values of one phase of one call."""

    def __init__(self, steps: Mapping[tuple[str, str], Steps]) -> None:
        self._steps = steps

    def steps(self, kind: str, of_pass: Pass = "compared") -> Steps:
        return self._steps.get((of_pass, kind), {})

    def before(self, end: int) -> "PhaseValues":
        return PhaseValues(
            {key: {n: v for n, v in steps.items() if n < end} for key, steps in self._steps.items()}
        )

    def by_pass(self, of_pass: Pass) -> "PhaseValues | None":
        """These values with another pass as the one to compare, if the run has made it."""
        own = {("compared", key[1]): s for key, s in self._steps.items() if key[0] == of_pass}
        others = {key: steps for key, steps in self._steps.items() if key[0] != "compared"}
        return PhaseValues({**others, **own}) if own else None

    def without(self, names: Collection[str]) -> "PhaseValues":
        def kept(named: Named) -> Named:
            return {name: value for name, value in named.items() if name not in names}

        return PhaseValues(
            {key: {n: kept(v) for n, v in steps.items()} for key, steps in self._steps.items()}
        )

    def adding(
        self, of_pass: Pass, kind: str, name: str, values: Mapping[int, Array]
    ) -> "PhaseValues":
        steps = dict(self.steps(kind, of_pass))
        steps |= {step: {**steps.get(step, {}), name: value} for step, value in values.items()}
        return PhaseValues({**self._steps, (of_pass, kind): steps})

    def anywhere(self, kind: str) -> Named:
        """Each value as the first step that has it has it."""
        steps = sorted(self.steps(kind).items(), reverse=True)
        return {name: value for _, named in steps for name, value in named.items()}

    def first(self, kind: str, of_pass: Pass = "compared") -> Named:
        return self.steps(kind, of_pass).get(0, {})


def names_in(*sides: Steps) -> list[str]:
    return list(
        dict.fromkeys(name for steps in sides for named in steps.values() for name in named)
    )
