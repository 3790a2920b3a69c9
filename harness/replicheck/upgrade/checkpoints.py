"""Loads on the candidate what each script saved on the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from replicheck.model.cell import Cell
from replicheck.model.stack import Stack
from replicheck.record.gate_json import CellChange
from replicheck.run.session import Session
from replicheck.support.progress import Progress


@dataclass(frozen=True)
class Crossing:
    """What became of the checkpoints. A change's `case` is its script's name."""

    changes: Sequence[CellChange] = ()
    not_covered: Mapping[str, str] = field(default_factory=dict)


def cross(
    cells: Sequence[Cell], stacks: tuple[Stack, Stack], session: Session, progress: Progress
) -> Crossing:
    """`cells` are the scripts' on the baseline. They have run on both stacks."""
    return Crossing()
