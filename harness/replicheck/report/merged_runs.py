"""One or more stored runs, read as one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from replicheck.model.decision import Decision, Item, missing
from replicheck.record.decisions import decision_of
from replicheck.record.run_json import Run
from replicheck.record.store import read_run
from replicheck.report.entry import Entry
from replicheck.report.merging import merge
from replicheck.run.shards import check_each_once
from replicheck.support.errors import BadInput
from replicheck.support.grouping import grouped
from replicheck.support.paths import display_path


@dataclass(frozen=True)
class MergedRuns:
    runs: Sequence[tuple[Run, Path]]
    entries: Sequence[Entry]  # the cells, and the references that went wrong
    comparisons: Sequence[Decision] = ()  # of the gates and bisects among the runs

    @cached_property
    def decision(self) -> Decision:
        items = [entry.item for entry in self.entries if not entry.run.compares_stacks]
        items += (item for decision in self.comparisons for item in decision.items)
        # Virtual devices may stand in for some of the GPUs' cells, and not for all.
        on_gpus = {entry.cell.verdict for entry in self.entries if entry.cell.device_kind == "gpu"}
        if on_gpus == {"skipped"}:
            items.append(missing("nothing ran on a GPU"))
        return Decision.of(items)

    @property
    def gaps(self) -> list[Item]:
        """The missing evidence that belongs to no cell, such as an unfinished run."""
        return [item for item in self.decision.items if item.needs_attention and not item.cell_id]


def read_runs(places: Sequence[Path], whole: bool = True) -> MergedRuns:
    """Merges the runs in these places. With `whole`, a missing shard is bad input."""
    files = (f for p in places for f in (_runs_in(p) or [p]))
    found = {folder.resolve(): (run, folder) for run, folder in map(read_run, files)}
    runs = sorted(found.values(), key=lambda pair: pair[0].started.timestamp())
    if whole:
        _check_shards(runs)
    comparisons = {folder: decision_of(run, folder) for run, folder in runs if run.compares_stacks}
    merged = merge(
        e for run, folder in runs for e in _entries(run, folder, comparisons.get(folder))
    )
    entries = [
        e
        for e in merged
        if not e.is_reference or e.cell.verdict != "passed" or _is_worth_listing(e)
    ]
    return MergedRuns(runs, entries, list(comparisons.values()))


def _is_worth_listing(entry: Entry) -> bool:
    return entry.needs_attention or entry.is_excused


def _runs_in(place: Path) -> list[Path]:
    return [] if (place / "run.json").exists() else sorted(place.glob("*/run.json"))


def _entries(run: Run, folder: Path, comparison: Decision | None) -> Iterator[Entry]:
    """The run's cells and references. In a gate, one that fails counts as the gate decided."""
    decided = {item.cell_id: item for item in comparison.items} if comparison else {}
    for is_reference, cells in ((True, run.references), (False, run.cells)):
        for cell in cells:
            item = cell.item
            if comparison:
                own = decided.get(cell.id)
                item = own if own and own.status != "ok" else replace(item, status="skipped")
            yield Entry(cell, item, run, folder, is_reference)


def _check_shards(runs: Sequence[tuple[Run, Path]]) -> None:
    """Refuses shards that are not one whole run, which would pass for a smaller one."""
    shards = [(run.shard, run, folder) for run, folder in runs if run.shard and run.cells]
    plans = grouped(shards, lambda part: (part[0].plan, part[0].count, part[1].cells[0].runtime))
    for (_, count, _), parts in plans.items():
        here = ", ".join(display_path(folder) for _, _, folder in parts)
        others = "; the other shards given are of other cases, stacks, flags or counts"
        indices = (shard.index for shard, _, _ in parts)
        check_each_once(indices, count, here, others if len(plans) > 1 else "")
        inputs = [pair for _, run, _ in parts for pair in run.shard_inputs.items()]
        for name, pairs in grouped(inputs, lambda pair: pair[0]).items():
            if len(set(pairs)) > 1:
                raise BadInput(f"the shards {here} are not of one run: they differ in {name}")
