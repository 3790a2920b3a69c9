"""Merges what several runs say of one cell.

Only a later pass of the same files clears an error, and nothing clears a finding.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from replicheck.model.decision import Status
from replicheck.report.entry import Entry
from replicheck.support.grouping import grouped

_WEIGHTS: dict[Status, int] = {"finding": 3, "missing": 2, "quarantined": 1}


def merge(entries: Iterable[Entry]) -> list[Entry]:
    """One entry for each cell. `entries` are in the order in which their runs began."""
    return [_of_one_cell(history) for history in grouped(entries, _identity).values()]


def _identity(entry: Entry) -> object:
    """Returns a key that is equal for the entries to merge.

    Entries of scripts and gates are never merged: nothing shows that two runs of a script had the
    same files, and each gate has its own decision.
    """
    cell = entry.cell
    if entry.case is None or entry.run.compares_stacks:
        return entry.folder, cell.id
    return cell.id, cell.runtime, entry.stack.lock, frozenset(entry.stack.packages.items())


def _of_one_cell(history: Sequence[Entry]) -> Entry:
    """Merges the runs that had the same files of the case, and takes the worst of the results."""
    versions: list[list[Entry]] = []
    for entry in history:
        alike = (own for own in versions if all(_have_same_files(entry, e) for e in own))
        version = next(alike, [])
        versions = [*(own for own in versions if own is not version), [*version, entry]]
    results = [_of_one_version(version) for version in versions]
    worst = _worst(results)
    if worst is results[-1]:
        return worst
    return _reworded(worst, reason=f"{worst.cell.reason} (a later run had other files of the case)")


def _have_same_files(first: Entry, second: Entry) -> bool:
    return bool(first.case and second.case and first.case.has_same_files(second.case))


def _of_one_version(history: Sequence[Entry]) -> Entry:
    """Merges runs of the same files. Where their verdicts disagree, the cell is flaky."""
    uncleared: list[Entry] = []
    for entry in history:
        if entry.item.status == "ok":
            uncleared = [e for e in uncleared if e.item.status != "missing"]
        if entry.item.status != "skipped":
            uncleared.append(entry)
    worst = _worst(uncleared or history)
    judged = {e.cell.verdict: e.cell.reason for e in uncleared if e.item.status != "missing"}
    if len(judged) < 2 or worst.item.status == "missing":
        return worst
    listed = "; ".join(f"{verdict} ({reason})" for verdict, reason in judged.items())
    return _reworded(worst, verdict="flaky", reason=f"runs disagree: {listed}")


def _worst(entries: Sequence[Entry]) -> Entry:
    """Returns the entry with the worst status. If several have it, the latest."""
    return max(reversed(entries), key=lambda entry: _WEIGHTS.get(entry.item.status, 0))


def _reworded(entry: Entry, **changes: str) -> Entry:
    cell = entry.cell.model_copy(update=changes)
    return replace(entry, cell=cell, item=cell.item)
