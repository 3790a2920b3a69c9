"""Says what became of each script's checkpoints, which its runs have loaded on both stacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from replicheck.check import checkpoint_files
from replicheck.check.checkpoint_files import Loaded, SavedCheckpoint, SaveProblems
from replicheck.check.judge.calls.comparison import CallComparison
from replicheck.execute.cell_files import read_evidence
from replicheck.judge.difference_text import ON_THE_BASELINE
from replicheck.judge.error_messages import one_line
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence
from replicheck.model.stack import Stack
from replicheck.model.verdict import Verdict
from replicheck.model.workload import CHECKPOINT
from replicheck.record.gate_json import CellChange, Class
from replicheck.run.session import Session
from replicheck.support.grouping import grouped
from replicheck.support.progress import Progress
from replicheck.upgrade import script_calls
from replicheck.upgrade.checkpoint_change import Crossed, Sides, classify, new_save_errors
from replicheck.upgrade.gate_decision import Compared

_LISTED_LEFT_OUT = 10
_VERDICTS: dict[Class, tuple[Verdict, Verdict]] = {
    "unchanged": ("passed", "passed"),
    "regressed": ("passed", "broken"),
    "fixed": ("broken", "passed"),
    "still-broken": ("broken", "broken"),
    "inconclusive": ("error", "error"),
}


def cross(
    cells: Sequence[Cell], stacks: tuple[Stack, Stack], session: Session, progress: Progress
) -> Compared:
    """Compares the two stacks' loads. `cells` are the scripts' cells on the baseline."""
    changes: list[CellChange] = []
    not_covered: dict[str, str] = {}
    for name, own in grouped(session.options.runnable(cells), lambda c: c.workload.name).items():
        progress.doing(f"comparing the checkpoints of {name}")
        script = _OnBothStacks({cell.devices: cell for cell in own}, stacks, session)
        left_out = script.left_out()
        for saved in checkpoint_files.saved_by(own[0]):
            not_compared: list[str] = []
            for devices in sorted(script.cells):
                crossed = script.crossed(saved, devices)
                changes.append(script.change(devices, crossed.kind, _reason(saved, crossed)))
                not_compared += crossed.not_compared
            if not_compared:
                left_out[f"{saved.name} ({saved.format})"] = "; ".join(dict.fromkeys(not_compared))
        changes += script.failed_saves()
        not_covered |= {f"{name}: {what}": why for what, why in left_out.items()}
    return Compared(not_covered=not_covered, checkpoints=changes)


@dataclass(frozen=True)
class _OnBothStacks:
    cells: Mapping[int, Cell]  # on the baseline, by their devices
    stacks: tuple[Stack, Stack]
    session: Session
    _read: dict[str, Evidence] = field(default_factory=dict)

    def crossed(self, saved: SavedCheckpoint, devices: int) -> Crossed:
        fewest = min(self.cells)
        alone = (self._loaded(saved, 0, fewest), self._loaded(saved, 1, fewest))
        before, after = alone
        if devices != fewest:
            before, after = self._loaded(saved, 0, devices), self._loaded(saved, 1, devices)
        if devices > saved.devices:  # there the baseline had ended before anything was saved
            before = alone[0]
        rtol, own = self.cells[devices].workload.rtol, self._evidence
        references = (own(0, fewest), own(1, fewest))
        calls = CallComparison(
            own(1, devices), own(0, devices), 1, rtol, ON_THE_BASELINE, references
        )
        return classify(Sides(before, after, alone, calls.concluded, rtol))

    def failed_saves(self) -> list[CellChange]:
        """The script's own saves that raise on the candidate alone, also if it catches that."""
        found = []
        for devices in sorted(self.cells):
            before, after = (self._saves(side, devices) for side in (0, 1))
            for line, error in new_save_errors(before, after).items():
                saved = checkpoint_files.saved_by(self.cells[devices])
                files = [f" of {s.name} ({s.format})" for s in saved if s.line == line]
                what = f"the save{files[0] if len(files) == 1 else ''} at {line}"
                reason = f"{what} raises only on the candidate: {one_line(error)}"
                found.append(self.change(devices, "regressed", reason))
        return found

    def left_out(self) -> dict[str, str]:
        """What no run of the baseline has saved, though the script may."""
        runs = [saves for devices in self.cells if (saves := self._saves(0, devices))]
        if not runs:
            return {"its checkpoints": "on the baseline, no run got as far as saving them"}
        saved = checkpoint_files.saved_by(next(iter(self.cells.values())))
        first = self._saves(0, saved[0].devices) if saved else None
        found = dict((first or runs[0]).left_out)
        for line, error in (first or runs[0]).errors.items():
            found[f"the save at {line}"] = f"on the baseline, it raises {one_line(error)}"
        names = list(found)
        if more := names[_LISTED_LEFT_OUT:]:
            found = {name: found[name] for name in names[:_LISTED_LEFT_OUT]}
            found[f"{len(more)} more saves"] = f"they were not loaded either: {', '.join(more)}"
        return found

    def change(self, devices: int, kind: Class, reason: str) -> CellChange:
        workload = self.cells[devices].workload
        before, after = _VERDICTS[kind]
        return CellChange(
            case=workload.name,
            variant=CHECKPOINT,
            devices=devices,
            kind=kind,
            reason=reason,
            before=before,
            after=after,
            rerun=script_calls.gate_command(self.cells[devices], self.stacks, self.session.options),
        )

    def _cell(self, side: int, devices: int) -> Cell:
        return replace(self.cells[devices], stack=self.stacks[side])

    def _evidence(self, side: int, devices: int) -> Evidence:
        cell = self._cell(side, devices)
        if cell.id not in self._read:
            self._read[cell.id] = read_evidence(self.session.store.cell_folder(cell))
        return self._read[cell.id]

    def _saves(self, side: int, devices: int) -> SaveProblems | None:
        return checkpoint_files.saves_of(self._cell(side, devices))

    def _loaded(self, saved: SavedCheckpoint, side: int, devices: int) -> Loaded:
        cell, outcome = self._cell(side, devices), self._evidence(side, devices).outcome
        return checkpoint_files.loaded_by(
            cell, saved, self.session.store.cell_folder(cell), outcome
        )


def _reason(saved: SavedCheckpoint, crossed: Crossed) -> str:
    on = f"{saved.devices} device{'s' * (saved.devices > 1)}"
    return f"{saved.name} ({saved.format}, saved on {on} at {saved.line}): {crossed.text}"
