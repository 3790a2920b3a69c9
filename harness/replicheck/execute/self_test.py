"""Tests a stack on this host's GPUs, before any of its cells is executed there.

A missing kernel or a broken all-reduce would otherwise show as hundreds of findings.
"""

import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from replicheck.execute.cell_files import LOG, OUTCOME, read_evidence, write_outcome
from replicheck.execute.supervise import Supervisor
from replicheck.judge import machine_errors
from replicheck.judge.error_messages import describe_failure
from replicheck.model.cell import Cell
from replicheck.model.frameworks import FRAMEWORKS, Framework
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.verdict import Judgement
from replicheck.model.workload import Workload
from replicheck.support import paths
from replicheck.support.cancellation import file_lock

FOLDER = "self-tests"  # in the run's folder
_SCRIPTS = paths.PROBE / "_self_test"
_VIRTUAL_DEVICES = 2


@dataclass(frozen=True)
class SelfTest(Workload):
    """The probe's script for one adapter. It compares its results with NumPy by itself."""

    tested: Framework
    of_script: Mapping[str, str] = field(default_factory=dict)  # the variables that a script gets

    @classmethod
    def of(cls, framework: Framework, variables: Mapping[str, str] | None = None) -> "SelfTest":
        backend_alone = replace(framework, packages=(framework.backend,))
        return cls(_SCRIPTS, (f"on_{framework.adapter}",), backend_alone, variables or {})

    @property
    def name(self) -> str:
        return "self-test"

    @property
    def reference_variant(self) -> str:
        return self.variants[0]

    @property
    def deadline(self) -> float:
        return 600  # the driver may first have to compile the kernels from PTX

    def probe_request(self, variant: str, folder: PurePath) -> dict[str, object]:
        return {"script": str(folder / f"{variant}.py"), "check": None}

    @property
    def framework(self) -> Framework:
        return self.tested

    @property
    def variables(self) -> Mapping[str, str]:
        return self.of_script

    @property
    def read_only_folder(self) -> Path:
        return self.folder

    def error_in(self, cell: Cell, evidence: Evidence) -> str | None:
        if problem := machine_errors.machine_error(cell, evidence):
            return problem
        if evidence.outcome.kind != "returned":
            return describe_failure(evidence.outcome)
        if idle := machine_errors.idle_devices(cell, evidence.outcome):
            return f"no work reached {', '.join(idle)}"
        return None

    def judge_reference(self, cell: Cell, evidence: Evidence) -> Judgement:
        if problem := self.error_in(cell, evidence):
            return Judgement("error", problem)
        return Judgement("passed", f"agrees with NumPy in {len(evidence.values)} operations")

    def judge(self, cell: Cell, evidence: Evidence, reference: Evidence) -> Judgement:
        return self.judge_reference(cell, evidence)

    def rerun_command(self, cell: Cell, flags: Sequence[str], repeat: int) -> list[str]:
        return ["replicheck", "run", *cell.stack.flags, *flags]  # any run of the stack starts on it


class SelfTests:
    """Runs each self-test once for a run and a host. Threads and processes share it by a lock."""

    def __init__(self, run_folder: Path, supervisor: Supervisor) -> None:
        self._folder = run_folder / FOLDER
        self._supervisor = supervisor
        self._trained_with: dict[tuple[str, str], Framework] = {}  # by script and stack

    def failure_before(self, cell: Cell) -> str | None:
        """Why the cell's framework, in its prepared stack, cannot be trusted on this host's GPUs.

        A stack may hold a framework that has no CUDA, or that a script does not train with. So a
        script's framework is tested only once a run of it has shown which one that is.
        """
        options = self._supervisor.options
        known = self._trained_with.get((cell.workload.name, cell.stack.name))
        framework = cell.workload.framework or known
        if not (framework and cell.uses_framework and options.cell_settings.are_gpu_like(cell)):
            return None
        test = SelfTest.of(framework, cell.workload.variables)
        if not (_SCRIPTS / f"{test.reference_variant}.py").exists():
            return None  # every case still starts with its adapter's matrix product
        count = len(options.gpus_for(cell)) if cell.needs_gpus else _VIRTUAL_DEVICES
        return self.run(Cell(test, test.reference_variant, cell.stack, count, cell.device_kind))

    def judge_after(self, cell: Cell, folder: Path) -> None:
        """Makes a script's run an error if the framework that it trained with fails its test."""
        if cell.workload.framework or not self._supervisor.options.cell_settings.are_gpu_like(cell):
            return
        if name := read_evidence(folder).trace.framework:
            self._trained_with[cell.workload.name, cell.stack.name] = FRAMEWORKS[name]
            if failure := self.failure_before(cell):
                write_outcome(Outcome(kind="error", message=failure), folder)

    def run(self, test: Cell) -> str | None:
        """Executes a self-test, unless this run has done so on this host. Returns its failure."""
        host = socket.gethostname()
        folder = self._folder / test.stack.name / f"{host}-{test.variant}-{test.devices}"
        folder.mkdir(parents=True, exist_ok=True)
        with file_lock(folder / ".lock", self._supervisor.stop):
            if not (folder / OUTCOME).exists():
                for _ in range(1 + self._supervisor.options.retries):
                    self._supervisor.execute(test, folder)
                    if not test.workload.error_in(test, read_evidence(folder)):
                        break
            judgement = test.workload.judge_reference(test, read_evidence(folder))
        if judgement.verdict == "passed":
            return None
        log = (folder / LOG).relative_to(self._folder.parent)
        return (
            f"{test.stack.name} failed its self-test on {host}, so its cells give no evidence: "
            f"{judgement.reason} (the log is {log} in the run's folder)"
        )
