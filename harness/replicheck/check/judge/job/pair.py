"""Two runs of a job that are compared, and what the comparison has shown so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from replicheck.check.judge.calls.findings import place_fields
from replicheck.check.judge.causes.advice import usual_fix
from replicheck.check.judge.job.timeline import JobControl, RunKey, Timeline, TrainingStep
from replicheck.model.finding import Aspect, Cause, Finding, Located
from replicheck.model.trace import SourceLine

# Returns these runs. It executes those that have not run yet, side by side.
Fetch = Callable[[Sequence[RunKey]], list[Timeline]]
Place = tuple[Located, SourceLine | None]

MOST_STEPS = 0.8  # of them must show a fault in a batch. A few may by chance, among few rows


@dataclass
class JobConclusions:
    findings: list[Finding] = field(default_factory=list)
    caveats: list[Finding] = field(default_factory=list)
    inconclusive: list[str] = field(default_factory=list)  # any such reason rules out a pass
    agreed: dict[Aspect, str] = field(default_factory=dict)  # each with a line for the user
    open: dict[Aspect, str] = field(default_factory=dict)  # not compared, or not all of it
    failed: Timeline | None = None  # the run whose failure is a finding

    def agree(self, aspect: Aspect, line: str) -> None:
        self.agreed.setdefault(aspect, line)


@dataclass(frozen=True)
class Pair:
    several: Timeline
    fewer: Timeline  # on one device, unless the script needs more
    fetch: Fetch

    @property
    def skips(self) -> bool:
        return self.several.key.mode == "skipping"

    @property
    def there(self) -> str:
        """Names the other run in a sentence."""
        count = self.fewer.devices
        return "on one device" if count == 1 else f"on {count} devices"

    @cached_property
    def steps(self) -> list[tuple[TrainingStep, TrainingStep]]:
        """The training steps that both took, in their order."""
        return list(zip(self.several.training, self.fewer.training, strict=False))

    @property
    def growth(self) -> float:
        """The size of the first batch, over that in the other run."""
        sizes = [step.size for step in self.steps[0]] if self.steps else [1, 1]
        return float(sizes[0] / sizes[1]) if all(sizes) else 1.0

    @property
    def shows_batches(self) -> bool:
        """Whether the steps take a batch. One that makes its own may have any size."""
        return any(a.size and b.size for a, b in self.steps)

    @cached_property
    def same_batches(self) -> int:
        """For how many steps from the first both had the same rows."""
        differing = (
            n for n, (a, b) in enumerate(self.steps) if (a.size, a.paired) != (b.size, b.paired)
        )
        return next(differing, len(self.steps))

    @property
    def least_noise(self) -> float:
        return max((f.least_noise for f in self.several.processes[0].functions), default=0.0)

    @property
    def first_call(self) -> Place:
        """The script's line that takes the first step, for a finding with no better place."""
        function = self.several.first_function
        return "call", function.call_source if function else None

    def totals(self, measure: Callable[[Timeline], int]) -> tuple[int, int] | None:
        """Measures both runs, if each came to its last line with every step."""
        is_whole = self.several.is_whole and self.fewer.is_whole
        return (measure(self.several), measure(self.fewer)) if is_whole else None

    def control(self, name: JobControl) -> "Pair":
        keys = [run.as_control(name) for run in (self.several, self.fewer)]
        several, fewer = self.fetch(keys)
        return Pair(several, fewer, self.fetch)

    def finding(self, kind: str, cause: Cause, text: str, *places: Place, **more: Any) -> Finding:
        """Makes a finding, which points at the first of the places that is known."""
        run = self.several
        is_jax = (run.evidence.trace.framework or "").endswith("jax")
        fields = {"phase": "job", "kind": kind, "devices": run.devices, "cause": cause}
        fields |= {"text": text, "remedy": usual_fix(cause, kind, is_jax, False), **more}
        for located, source in reversed(places):
            fields |= place_fields(source, located, run.cell.workload.folder) if source else {}
        return Finding.model_validate(fields)

    def of_batch(self, step: TrainingStep, cause: Cause, text: str, **more: Any) -> Finding:
        function = step.function
        places: list[Place] = [("operation", function.batch_source), ("call", function.call_source)]
        return self.finding("batch", cause, f"{function.title}: {text}", *places, **more)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
