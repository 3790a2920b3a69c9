"""One run of a job, with the steps of all its processes put together."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from replicheck.judge.arrays import Array
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence
from replicheck.model.trace import Process, RealCall, RealFunction, Report

# The probe's job/real_step.py says what the modes are, and its job/controls.py the controls.
JobMode = Literal["real", "skipping"]
JobControl = Literal[
    "repeat",
    "scrambled",
    "scrambled-training",
    "scrambled-evaluation",
    "scrambled-values",
    "resumed",
    "bare",
]

BLANK = 0  # the hash of a row whose numbers are all the same


class RunKey(NamedTuple):
    """Names a run of the job."""

    devices: int
    mode: JobMode = "real"
    control: JobControl | None = None
    most_calls: int | None = None  # of steps, in place of the usual budget
    saved_by: "RunKey | None" = None  # the run whose files it resumes from
    is_patient: bool = False  # it may compute until its deadline with no step
    keeps_files: bool = False  # to resume from. A run on the most devices always does


@dataclass(frozen=True)
class TrainingStep:
    function: RealFunction
    parts: Sequence[RealCall]  # by rank

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def rows(self) -> Array | None:
        return rows_of(self.parts)

    @property
    def paired(self) -> int:
        return sum(part.paired for part in self.parts) % 2**64

    @cached_property
    def arrays(self) -> list[Array]:
        """The hashes of each array's rows, if they were all hashed."""
        of_processes = zip(*(part.arrays for part in self.parts), strict=False)
        return [_hashes(texts) for texts in of_processes]

    @property
    def weights(self) -> Array:
        return np.array(self.parts[0].weights)


@dataclass(frozen=True)
class EvalCall:
    function: RealFunction
    call: RealCall
    steps: int  # the training steps before it
    number: int  # among its process's calls since the last of those


@dataclass(frozen=True)
class TimedReport:
    report: Report
    steps: int  # the training steps before it
    evaluations: int  # the first process's other calls since the last of those


@dataclass(frozen=True)
class Timeline:
    key: RunKey
    cell: Cell
    evidence: Evidence

    @property
    def devices(self) -> int:
        return self.key.devices

    @property
    def processes(self) -> Sequence[Process]:
        return self.evidence.trace.processes or (Process(),)

    @property
    def has_failed(self) -> bool:
        return self.evidence.outcome.kind != "returned"

    @property
    def came_to_its_end(self) -> bool:
        return not (self.has_failed or any(process.ending for process in self.processes))

    @property
    def is_whole(self) -> bool:
        """Whether it came to its last line with every step that it has."""
        return self.came_to_its_end and not self.processes[0].shortened_at

    @property
    def has_steps(self) -> bool:
        return bool(self.processes[0].calls)

    @cached_property
    def training(self) -> list[TrainingStep]:
        """The training steps that all processes have taken."""
        first = self.processes[0]
        by_rank = zip(*map(training_calls, self.processes), strict=False)
        return [TrainingStep(first.functions[parts[0].function], parts) for parts in by_rank]

    @property
    def examples(self) -> int:
        return sum(step.size for step in self.training)

    @cached_property
    def evaluations(self) -> dict[int, list[EvalCall]]:
        """The other calls of all processes, by the number of training steps before them."""
        found: dict[int, list[EvalCall]] = {}
        for process in self.processes:
            for call, (steps, number) in zip(process.calls, _positions(process), strict=False):
                function = process.functions[call.function]
                if not function.trains:
                    found.setdefault(steps, []).append(EvalCall(function, call, steps, number))
        return found

    @cached_property
    def reports(self) -> list[TimedReport]:
        """What the first process reported."""
        first = self.processes[0]
        positions = list(_positions(first))
        return [TimedReport(r, *positions[min(r.calls, len(first.calls))]) for r in first.reports]

    def evaluated_before(self, report: TimedReport) -> list[EvalCall]:
        """The calls between the last training step and the report."""
        calls = self.evaluations.get(report.steps, [])
        return [call for call in calls if call.number < report.evaluations]

    @property
    def first_function(self) -> RealFunction | None:
        """The first that trains, or else the first of all."""
        functions = self.processes[0].functions
        return next((f for f in functions if f.trains), next(iter(functions), None))

    def as_control(self, control: JobControl) -> RunKey:
        """The key of a control that comes as far as this run did."""
        calls = max(len(process.calls) for process in self.processes)
        return self.key._replace(control=control, most_calls=calls + 1 if calls else None)


def training_calls(process: Process) -> list[RealCall]:
    return [call for call in process.calls if process.functions[call.function].trains]


def rows_of(calls: Sequence[RealCall]) -> Array | None:
    """The hashes of the rows of these calls, or None if not all were hashed."""
    rows = _hashes([call.rows for call in calls])
    return rows if len(rows) == sum(call.size for call in calls) else None


def _hashes(texts: Sequence[str]) -> Array:
    return np.frombuffer(b"".join(map(base64.b64decode, texts)), "<u4")


def _positions(process: Process) -> Iterator[tuple[int, int]]:
    """Before each call, and after the last: the training steps so far, and the calls since."""
    steps = since = 0
    for call in process.calls:
        yield steps, since
        steps, since = (
            (steps + 1, 0) if process.functions[call.function].trains else (steps, since + 1)
        )
    yield steps, since
