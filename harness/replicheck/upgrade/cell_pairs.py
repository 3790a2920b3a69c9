"""Pairs the stored cells of two stacks, and classes each pair."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replicheck.execute.cell_files import OUTCOME, read_evidence
from replicheck.model.cell import Cell, references
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.stack import Stack
from replicheck.record.gate_json import Class
from replicheck.record.run_json import CellRecord
from replicheck.record.store import Store
from replicheck.upgrade.changes import Change, classify
from replicheck.upgrade.side import Side


@dataclass(frozen=True)
class CellPair:
    cell: Cell  # on the later stack
    before: CellRecord
    after: CellRecord
    change: Change
    fails_alone_too: bool = False  # on the later stack
    rerun: str | None = None  # where that of neither record would show the change

    @property
    def kind(self) -> Class:
        """The class in a gate, which needs a comparison where a bisect needs only a behaviour."""
        return "inconclusive" if self.change.gap else self.change.kind


def shows_something(pairs: Sequence[CellPair]) -> bool:
    """Whether the framework worked, or failed as documented, in any of them on either stack."""
    return any(
        record.verdict in ("passed", "vanished", "reproduced")
        for pair in pairs
        for record in (pair.before, pair.after)
        if pair.cell.uses_framework
    )


def read_pairs(
    store: Store, cells: Sequence[Cell], before: Stack, after: Stack
) -> Iterator[CellPair]:
    """Classes the cells, which may be given on either stack, and their references."""
    run = store.read()
    records = {record.id: record for record in (*run.cells, *run.references)}

    def evidence(cell: Cell) -> Evidence:
        folder = store.cell_folder(cell)
        ran = (folder / OUTCOME).exists()
        return read_evidence(folder) if ran else Evidence(Outcome(kind="not-run"))

    def side(cell: Cell) -> Side:
        return Side(cell, records[cell.id], evidence(cell), evidence(cell.reference))

    for cell in (*cells, *references(cells)):
        old, new = (dataclasses.replace(cell, stack=stack) for stack in (before, after))
        # A reference is not planned where the host can run none of its cells.
        if old.id in records and new.id in records:
            earlier, later = side(old), side(new)
            change = classify(earlier, later)
            yield CellPair(new, earlier.record, later.record, change, later.fails_alone_too)
