"""`export`: writes a cell as a stand-alone script, if that script fails as the cell does."""

import contextlib
import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from replicheck.catalog.case import Case
from replicheck.execute.options import RunOptions
from replicheck.export import bug_report, standalone_script, trial_run
from replicheck.export.trial_run import BareRun
from replicheck.judge.observed_symptom import symptom_of
from replicheck.model.cell import Cell
from replicheck.model.expectation import Symptom
from replicheck.provision import prefix
from replicheck.run.session import observe
from replicheck.support.cancellation import Stopped, stop_on_signals
from replicheck.support.errors import BadInput, MachineError
from replicheck.support.paths import display_path
from replicheck.support.progress import Progress


@dataclass(frozen=True)
class Exported:
    """The files were written."""

    files: Sequence[str]
    reason: str  # how the cell fails


@dataclass(frozen=True)
class NoFailure:
    """Nothing was written, since the cell does not fail."""

    reason: str


@dataclass(frozen=True)
class OtherFailure:
    """Nothing was written, since the script by itself does not fail as the cell does."""

    symptom: Symptom
    trial: BareRun


def export_case(
    case: Case, cell: Cell, folder: Path, progress: Progress
) -> Exported | NoFailure | OtherFailure:
    """Runs the cell, tries its stand-alone script, and writes the files if both fail alike."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"--out: {display_path(folder)} is not empty; name a new folder")
    if cell.variant.startswith("fixed") and case.spec.kind != "guard":
        raise BadInput(f"--variant: {cell.variant} is the fix; name a script that fails")
    on_one_device = [dataclasses.replace(cell, devices=1)] if cell.devices > 1 else []
    failing, *controls = observe([cell, *on_one_device], RunOptions(), progress)
    judgement = failing.judgement
    if judgement.verdict == "error":
        raise MachineError(f"{cell.id}: {judgement.reason}")
    if not (symptom := symptom_of(failing)):
        return NoFailure(judgement.reason)

    files = standalone_script.standalone(case, failing, symptom)
    has_fix = cell.variant != "fixed"  # a guard that breaks has none
    trials = _run_trials(cell, files, ["repro.py", "fixed.py"] if has_fix else ["repro.py"])
    if not trials["repro.py"].shows(symptom):
        return OtherFailure(symptom, trials["repro.py"])
    if not has_fix:
        del files["fixed.py"]
    elif trials["fixed.py"].status:
        del files["fixed.py"]
        failure = trials["fixed.py"].failure
        progress.note(f"fixed.py is left out, since it fails by itself:\n{failure}")

    files["requirements.txt"] = bug_report.requirements(cell.stack).encode()
    output = re.sub(r"\x1b\[[\d;]*m", "", trials["repro.py"].failure)
    control = controls[0] if controls else None
    files["REPORT.md"] = bug_report.bug_report(case, failing, control, output, files).encode()
    trial_run.write_files(folder, files)
    return Exported(sorted(files), judgement.reason)


def _run_trials(cell: Cell, files: Mapping[str, bytes], names: Sequence[str]) -> dict[str, BareRun]:
    """Runs each of the named files on the cell's stack, without replicheck."""
    stack, deadline = cell.stack, cell.workload.deadline
    with stop_on_signals() as stop, contextlib.ExitStack() as held:
        try:
            python = stack.interpreter
            if python is None:
                python = held.enter_context(prefix.use_prefix(stack, stop)) / "bin/python"
            return {name: trial_run.run_bare(python, files, name, deadline, stop) for name in names}
        except Stopped:
            raise MachineError("stopped; nothing was written") from None
