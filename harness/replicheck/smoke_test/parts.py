"""The parts of a smoke test. Each uses the code of the command that it stands for."""

import contextlib
import shutil
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from replicheck.catalog.case import Case
from replicheck.check.check_script import check_script
from replicheck.check.load import script_loader
from replicheck.check.script_options import ScriptOptions
from replicheck.execute import self_test
from replicheck.execute.executor import Executor
from replicheck.execute.options import RunOptions
from replicheck.model.cell import Cell
from replicheck.model.decision import Result
from replicheck.model.frameworks import FRAMEWORKS, Framework
from replicheck.model.stack import Stack
from replicheck.record.planned import UNFINISHED
from replicheck.record.run_json import Request
from replicheck.record.smoke_test_json import Part, PartResult
from replicheck.run import selection
from replicheck.run.session import open_session
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import MachineError
from replicheck.support.progress import Progress
from replicheck.sweep.plan import SweepPlan, why_not_on
from replicheck.sweep.sweep import new_sweep_folder, run_sweep

# For each back end: a suite, and a few of its names that any release has.
SWEEPS = {
    "jax": ("jax", ("numpy.cumsum", "numpy.matmul")),
    "tensorflow": ("keras-tensorflow", ("layers.Dot", "layers.ReLU")),
}
_RESULTS: dict[Result, PartResult] = {"ok": "ok", "finding": "finding", "missing": "error"}


@dataclass
class Parts:
    """Each method fills in one `Part`. It raises Stopped if it has nothing to say after a stop."""

    stack: Stack
    counts: Sequence[int]
    cases: Sequence[Case]
    options: RunOptions
    folder: Path
    stop: threading.Event
    progress: Progress
    unfit: set[str] = field(default_factory=set)  # the back ends that failed their self-test

    def self_test(self, part: Part, framework: Framework) -> None:
        test = self_test.SelfTest.of(framework)
        cell = Cell(test, test.reference_variant, self.stack, 1, self.options.device_kind)
        with contextlib.closing(Executor(self.folder, self.options, self.stop)) as executor:
            failure = executor.stack_failure(cell)
        if failure:
            self.unfit.add(framework.backend)
            raise MachineError(failure)
        part.result, part.summary = "ok", "every operation agrees with NumPy"

    def check(self, part: Part, framework: Framework, is_faulty: bool) -> None:
        most = max(self.counts)
        if self._skips(part, framework, "needs 2 devices" if is_faulty and most == 1 else None):
            return
        name = f"train_{framework.backend}.py"
        options = self._options_for(f"check-{framework.backend}{'-faulty' * is_faulty}")
        work = self.folder / "scripts"
        work.mkdir(exist_ok=True)
        shutil.copyfile(Path(__file__).with_name(f"{name}.in"), work / name)
        with contextlib.chdir(work), script_loader(ScriptOptions(), [most]) as loader:
            script = loader.load(name, False, ["--faulty"] * is_faulty)
            check = check_script(script, self.stack, options, self.progress, self.stop).check
        if self.stop.is_set():
            raise Stopped
        ratios = [found.ratio for found in check.findings if found.kind in ("gradient", "update")]
        is_found = any(ratio and abs(ratio / most - 1) < 0.01 for ratio in ratios)
        part.summary = check.runs[-1].reason.partition("\n")[0]
        if check.decision == "inconclusive":
            part.result = "error"
        elif is_faulty and not is_found:
            part.result, part.summary = "finding", f"its fault was not found: {part.summary}"
        else:
            part.result = "ok" if is_faulty or check.decision == "agrees" else "finding"
        if most == 1 and part.result == "ok":
            part.summary = "it ran on one device, so nothing was compared"

    def sweep(self, part: Part, framework: Framework) -> None:
        suite, names = SWEEPS[framework.backend]
        if self._skips(part, framework, why_not_on(suite, self.stack)):
            return
        options, most = self._options_for(f"sweep-{suite}"), max(self.counts)
        devices = most if suite == "jax" else min(most, 2)
        plan = SweepPlan(
            suite,
            self.stack,
            options,
            chosen_devices=devices,
            only=names,
            known_cases=self.cases,
            only_new=True,
        )
        swept = run_sweep(plan, new_sweep_folder(options.out), self.stop, self.progress)
        if not swept.finished:
            raise Stopped
        part.result = _RESULTS[swept.decision.result]
        part.counts = {str(status): count for status, count in swept.programs.items()}
        for finding in swept.findings:
            kind = "new finding" if finding.is_new else "known bug"
            part.counts[kind] = part.counts.get(kind, 0) + finding.programs
        part.problems = [item.reason for item in swept.decision.items if item.needs_attention]
        where = f"{devices} devices" if devices > 1 else "one device, compared only with itself"
        part.summary = f"{swept.first_pass.programs} programs ran on {where}{_tally(part)}"

    def cells(self, part: Part) -> None:
        """Runs the core cases first, since the time may not do for all."""
        fit = [case for case in self.cases if case.framework.backend not in self.unfit]
        planned = selection.plan(
            [(case, [self.stack]) for case in fit], (), self.counts, self.options.device_kind
        )
        cells, core = self.options.runnable(planned), {c.name for c in fit if "core" in c.spec.tags}
        if not cells:
            part.result, part.summary = "skipped", "no case fits a framework that works here"
            return
        request = Request(device_kind=self.options.device_kind, env=list(self.options.env))
        options = self._options_for("run")
        with open_session(
            options, self.progress, kind="run", request=request, stop=self.stop
        ) as session:
            session.add(cells)
            session.run([cell for cell in cells if cell.workload.name in core])
            session.run([cell for cell in cells if cell.workload.name not in core])
        run = session.store.read()
        ended = [cell for cell in run.cells if cell.reason != UNFINISHED]
        wrong = [i for i in run.own_decision.items if i.needs_attention and i.reason != UNFINISHED]
        part.counts = dict(Counter(cell.counted_as for cell in ended))
        part.problems = [f"{item.cell_id}: {item.label}: {item.reason}" for item in wrong]
        part.summary = f"{len(ended)} of {len(cells)} cells ran{_tally(part)}"
        part.result = _RESULTS[run.own_decision.result]
        if len(ended) < len(cells) and not wrong:
            part.result = "not finished"

    def _skips(self, part: Part, framework: Framework, reason: str | None) -> bool:
        if framework.backend in self.unfit:
            reason = f"{framework.backend} failed its self-test"
        if reason:
            part.result, part.summary = "skipped", reason
        return bool(reason)

    def _options_for(self, name: str) -> RunOptions:
        """Gives a part a folder of its own, with the self-tests that need not run again."""
        shutil.copytree(self.folder / self_test.FOLDER, self.folder / name / self_test.FOLDER)
        return replace(self.options, out=self.folder / name)


def _tally(part: Part) -> str:
    words = ", ".join(f"{word}: {count}" for word, count in part.counts.items())
    return f" ({words})" if words else ""


def frameworks_in(stack: Stack) -> list[Framework]:
    """One for each back end that the stack has. Of TensorFlow's two, it is the newer."""
    rows = {row.backend: row for row in FRAMEWORKS.values() if row.is_loaded_on_import}
    return [row for backend, row in rows.items() if backend in stack.packages]
