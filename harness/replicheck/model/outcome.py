"""What a cell did, before it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import BaseModel, Field

from replicheck.model.sandbox import SandboxReport
from replicheck.model.trace import Observation, Trace

Values = Mapping[str, NDArray[Any]]
Observations = Mapping[Observation, NDArray[Any]]


class ScriptSummary(BaseModel, frozen=True, extra="allow"):
    """What a user's script used, and what its check changed or left out."""

    framework: str | None = Field(None, description="As in case.toml: the one that did the work.")
    keras: str | None = Field(None, description="The version of the Keras that it called.")
    adjusted: tuple[str, ...] = Field((), description="Mapped, switched off or synchronised.")
    not_reached: tuple[str, ...] = ()


class Milestones(BaseModel, frozen=True):
    """How far a user's script came, by its imports, checked calls, steps and recorded values."""

    last: str = "start"
    last_at: float = Field(0.0, description="In seconds from the script's first line.")
    seconds_after: dict[str, float] = Field({}, description="The longest time to the next one.")


class Outcome(BaseModel, frozen=True):
    """What a cell did, before any verdict."""

    kind: Literal["returned", "raised", "crashed", "hung", "error", "not-run"]
    message: str = Field("", description="The exception's text, or what went wrong.")
    type: str | None = Field(None, description="The class of the outermost exception.")
    module: str | None = Field(None, description="The module of that class.")
    bases: tuple[str, ...] | None = Field(None, description="The classes that it derives from.")
    failed_import: str | None = Field(None, description="The framework whose import raised it.")
    signal: str | None = Field(None, description="The signal that ended a crashed cell.")
    exit_status: int | None = Field(None, description="Of one that exited without a report.")
    blocked_in: tuple[str, ...] | None = Field(
        None, description="The functions on a hung cell's main thread, innermost first."
    )
    blocked_at: str | None = Field(None, description="The innermost of them that is no library's.")
    starved: bool | None = Field(None, description="True if it got too little of a core to end.")
    busy: bool | None = Field(None, description="Whether a hung cell was still using the CPU.")
    versions: dict[str, str] | None = Field(None, description="Frameworks, as imported.")
    devices_found: tuple[str, ...] | None = Field(None, description="Listed by the framework.")
    devices_used: tuple[str, ...] | None = Field(None, description="Seen to get work or data.")
    draws: str | None = Field(None, description="A digest of a reference's random numbers.")
    script: ScriptSummary | None = None
    milestones: Milestones | None = None
    sandbox: SandboxReport | None = None
    peak_megabytes: int | None = Field(None, description="The most memory that it held.")
    forked: bool | None = Field(None, description="True if it came from a fork server.")
    self_contained: bool | None = Field(None, description="Only in records of earlier releases.")
    reused: datetime | None = Field(None, description="When it ran, if in an earlier run.")
    gpus: tuple[str, ...] | None = Field(None, description="The UUIDs leased to the cell.")
    job: str | None = Field(None, description="The Slurm job that ran it.")
    node: str | None = None
    waited_seconds: float | None = Field(None, description="For that lease.")
    startup_seconds: float | None = Field(None, description="Until the script's first line.")
    seconds: float | None = Field(None, description="From the script's first line to its end.")
    queued_seconds: float | None = Field(None, description="Of those, spent waiting for a core.")

    @property
    def import_error(self) -> str | None:
        reason = " ".join(self.message.split())
        return self.failed_import and f"{self.failed_import} does not import: {self.type}: {reason}"

    @property
    def has_values(self) -> bool:
        """Whether it left values. A script that fails has those that it had recorded by then."""
        return self.kind == "returned" or self.script is not None


@dataclass(frozen=True)
class Evidence:
    """All that the judge gets of one execution."""

    outcome: Outcome
    values: Values = field(default_factory=dict)  # that it gave to `replicheck_probe.record`
    log: str = ""
    # Only of a user's script:
    trace: Trace = field(default_factory=Trace)
    observations: Observations = field(default_factory=dict)

    @property
    def has_numbers(self) -> bool:
        return any(value.size for value in (*self.values.values(), *self.observations.values()))

    @property
    def recorded_nothing(self) -> bool:
        """Whether it ran to its end without giving a single number."""
        return self.outcome.kind == "returned" and not self.has_numbers

    def values_for(self, ranks: int | None) -> Values:
        """A reference's values as a cell of so many ranks must have them: once for each rank."""
        if ranks is None:
            return self.values
        return {
            f"rank{rank}/{name.removeprefix('rank0/')}": value
            for rank in range(ranks)
            for name, value in self.values.items()
        }
