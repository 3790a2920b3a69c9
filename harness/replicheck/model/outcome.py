"""What a cell did, before it is judged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from numpy.typing import NDArray
from pydantic import BaseModel, Field

from replicheck.model.sandbox import SandboxReport
from replicheck.model.script_notes import ScriptNotes

Values = Mapping[str, NDArray[Any]]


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
    script: ScriptNotes | None = None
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
    def has_values(self) -> bool:
        """Whether it left values. A script that fails has those of the calls that it completed."""
        return self.kind == "returned" or bool(self.script and self.script.calls)


@dataclass(frozen=True)
class Evidence:
    """All that the judge gets of one execution."""

    outcome: Outcome
    values: Values = field(default_factory=dict)
    log: str = ""

    @property
    def notes(self) -> ScriptNotes:
        return self.outcome.script or ScriptNotes()

    @property
    def recorded(self) -> Values:
        """The values that the script recorded itself, without those of its calls."""
        prefix = self.notes.replayed
        return {n: v for n, v in self.values.items() if not (prefix and n.startswith(prefix))}

    @property
    def recorded_nothing(self) -> bool:
        """Whether it ran to its end without recording a single number."""
        has_numbers = any(value.size for value in self.values.values())
        return self.outcome.kind == "returned" and not has_numbers

    def values_for(self, ranks: int | None) -> Values:
        """A reference's values as a cell of so many ranks must have them: once for each rank."""
        if ranks is None:
            return self.values
        return {
            f"rank{rank}/{name.removeprefix('rank0/')}": value
            for rank in range(ranks)
            for name, value in self.values.items()
        }
