"""Corrects for a step that divides by a constant batch size, where that grows with the devices.

Every run gets the same rows, so one device then divides by too little. Its own rows, and copies
of them, tell such a step from one that takes a mean.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from replicheck.check.judge.calls.values import PhaseValues
from replicheck.judge.arrays import relative_error
from replicheck.model.trace import Phase, ValueKind

Growth = Literal["none", "with the rows", "unclear"]
_CLOSE = 0.02


@dataclass(frozen=True)
class BatchGrowth:
    one_device: PhaseValues
    actual: Phase
    expected: Phase

    @property
    def factor(self) -> float:
        """What one device's values are to be multiplied by, if they grow with the rows."""
        return self.expected.own_batch_size / self.actual.own_batch_size

    def of(self, kind: ValueKind, names: Collection[str]) -> Growth:
        own, tiled = (
            self.one_device.first(kind, "own-rows"),
            self.one_device.first(kind, "tiled-rows"),
        )
        names = [n for n in names if n in own and n in tiled and own[n].shape == tiled[n].shape]
        if not names or self.actual.own_batch_size == self.expected.own_batch_size:
            return "none"
        copies = self.expected.batch_sizes[0] / self.expected.own_batch_size
        if relative_error(*((tiled[name], own[name]) for name in names)) <= _CLOSE:
            return "none"
        if relative_error(*((tiled[name], copies * own[name]) for name in names)) <= _CLOSE:
            return "with the rows"
        return "unclear"
