"""A batch of programs as a workload, so that it runs wherever a case can."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from replicheck.judge import machine_errors
from replicheck.judge.error_messages import describe_failure
from replicheck.model.cell import Cell
from replicheck.model.frameworks import Framework
from replicheck.model.outcome import Evidence
from replicheck.model.verdict import Judgement
from replicheck.model.workload import Workload

# A run that takes longer is stopped. It counts as a hang only if one device needed a tenth of it.
HANG_SECONDS = 60
_SPARE_SECONDS = 600  # for the listing of a release, or for a worker to start


@dataclass(frozen=True)
class SweepBatch(Workload):
    """One of three jobs for the probe's `_sweep/`: tasks, a listing, or a stand-alone script."""

    swept: Framework
    tasks: Sequence[Mapping[str, object]] = field(default_factory=tuple)
    ranks: int = 1  # the processes that run each task together
    fresh: bool = False  # each task gets a process of its own
    until: float | None = None  # the time after which no task starts
    lister: str | None = None
    script: str | None = None

    @property
    def name(self) -> str:
        return "sweep"

    @property
    def reference_variant(self) -> str:
        return self.variants[0]

    @property
    def deadline(self) -> float:
        return _SPARE_SECONDS + HANG_SECONDS * len(self.tasks)

    def probe_request(self, variant: str, folder: PurePath) -> dict[str, object]:
        fields = ("tasks", "ranks", "fresh", "until", "lister", "script")
        job = {name: getattr(self, name) for name in fields}
        return {"script": None, "check": None, "sweep": job | {"hang_seconds": HANG_SECONDS}}

    @property
    def framework(self) -> Framework:
        return self.swept

    @property
    def read_only_folder(self) -> Path:
        return self.folder

    def error_in(self, cell: Cell, evidence: Evidence) -> str | None:
        if problem := machine_errors.outside_error(evidence):
            return problem
        if evidence.outcome.kind != "returned":
            return describe_failure(evidence.outcome)
        return (
            None if self.script else machine_errors.wrong_stack_or_devices(cell, evidence.outcome)
        )

    def judge_reference(self, cell: Cell, evidence: Evidence) -> Judgement:
        if problem := self.error_in(cell, evidence):
            return Judgement("error", problem)
        return Judgement("passed", "its programs have run")

    def judge(self, cell: Cell, evidence: Evidence, reference: Evidence) -> Judgement:
        return self.judge_reference(cell, evidence)

    def rerun_command(self, cell: Cell, flags: Sequence[str], repeat: int) -> list[str]:
        return ["replicheck", "sweep", "--suite", self.swept.name, *cell.stack.flags, *flags]
