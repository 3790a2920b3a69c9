"""The format of `sweep.json`, and the decision that it stands for."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from replicheck.catalog.waivers import Waiver
from replicheck.model import decision
from replicheck.model.decision import Decision, Item, missing
from replicheck.model.expectation import DeviceKind
from replicheck.record.run_json import schema_of
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path
from replicheck.support.tomlfile import first_problem

FILE = "sweep.json"

Symptom = Literal["differs", "raises", "crashes", "hangs"]
# What became of a program that is part of no finding.
Status = Literal["agrees", "invalid", "refused", "blank", "unclear", "lost", "not new"]
STATUS_WORDS: dict[Status, str] = {
    "agrees": "agree",
    "invalid": "fail on one device",
    "refused": "are refused as documented",
    "blank": "have no value that could differ",
    "unclear": "could not be confirmed",
    "lost": "gave no evidence",
    "not new": "fail on the baseline too",
}


class Finding(BaseModel):
    """A group of programs that go wrong on several devices for one cause."""

    id: str = Field(description="A digest of the signature; also the name of the script.")
    signature: str = Field(description="Names the cause, in the same words in each sweep.")
    symptom: Symptom
    features: list[str] = Field(description="What the shrunk programs of the group use.")
    title: str = Field(description="The simplest of them, in a line.")
    details: str = Field(description="How that one goes wrong.")
    script: str = Field(description="Its stand-alone script, from the folder of this file.")
    program: str = Field(description="Its `run(devices, random)`, as in the script.")
    workaround: str | None = Field(None, description="The same with nothing split, for JAX.")
    members: list[str] = Field(description="Each shrunk program of the group, in a line.")
    programs: int = Field(description="How many programs failed for this cause.")
    matches: list[str] = Field(description="The known cases that explain it.")
    is_new: bool = Field(description="No case explains it, and no earlier sweep had it.")
    waiver: Waiver | None = Field(None, description="In a gate: that of a case that explains it.")


class Coverage(BaseModel):
    """The release's operations or classes. With --only or --shard, those that were chosen."""

    covered: list[str] = Field(description="Compared in at least one program.")
    not_covered: dict[str, str] = Field(description="Why each other one was not.")
    left_out: dict[str, str] = Field(description="Those that do not compute on arrays, and why.")
    not_compared: list[str] = Field(description="Values that differ by design.")

    @property
    def share(self) -> float:
        return len(self.covered) / max(1, len(self.covered) + len(self.not_covered))


class Stage(BaseModel):
    programs: int = 0
    seconds: float = 0.0


class Unsettled(BaseModel):
    """Programs that failed or were lost, and of which nothing is known."""

    status: Literal["unclear", "lost"]
    reason: str
    programs: list[str] = Field(description="The first few, each in a line.")
    count: int


class Sweep(BaseModel):
    """A sweep. Readers ignore fields that they do not know."""

    format: Literal[1] = 1
    command: str = Field(description="A shell command that runs the same programs again.")
    suite: str
    stack: str
    reference: str = Field(description="What --stack takes to name the stack again.")
    python: str | None = Field(None, description="The --python that goes with that.")
    packages: dict[str, str]
    baseline: str | None = Field(None, description="In a gate: the stack that it is held against.")
    devices: int
    device_kind: DeviceKind
    seed: int
    started: datetime
    finished: datetime | None = Field(None, description="Absent while running or after a stop.")
    first_pass: Stage = Stage()
    combinations: Stage = Stage()
    examining_seconds: float = Field(0.0, description="Spent on shrinking and confirming.")
    programs: dict[Status, int] = Field({}, description="Those that are part of no finding.")
    coverage: Coverage | None = None
    findings: list[Finding] = []
    unsettled: list[Unsettled] = []
    only_new: bool = Field(False, description="With --since: only a new finding counts.")
    seen_before: list[str] = Field([], description="Earlier signatures that are not fixed.")

    @property
    def decision(self) -> Decision:
        items = [self._item(finding) for finding in self.findings]
        if count := self.programs.get("agrees", 0) + self.programs.get("not new", 0):
            items.append(Item(self.subject, "programs", "ok", "passed", f"{count} programs"))
        if self.coverage and len(self.coverage.not_covered) > len(self.coverage.covered):
            name, reason = next(iter(self.coverage.not_covered.items()))
            items.append(missing(f"most were not compared, such as {name}: {reason}", self.command))
        for lost in self.unsettled:
            if lost.status == "lost":
                items.append(missing(f"{lost.count} programs: {lost.reason}", self.command))
        if not self.finished:
            items.append(missing("the sweep has not ended", self.command))
        return Decision.of(items)

    @property
    def subject(self) -> str:
        return f"sweep-{self.suite}"

    def _item(self, finding: Finding) -> Item:
        reason, rerun = f"{finding.title}: {finding.details}", f"python {finding.script}"
        excuse = "as it is not new" if self.only_new and not finding.is_new else None
        if finding.waiver:
            excuse = f"until {finding.waiver.expires} ({finding.waiver.reason})"
        status: decision.Status = "waived" if excuse else "finding"
        return Item(self.subject, finding.id, status, finding.symptom, reason, rerun, excuse=excuse)


def read_sweep(place: Path) -> Sweep:
    """Reads a sweep from its folder or its sweep.json."""
    file = place / FILE if place.is_dir() else place
    try:
        return Sweep.model_validate_json(file.read_bytes())
    except OSError as error:
        raise BadInput(f"{display_path(file)}: cannot be read: {error.strerror}") from None
    except ValidationError as error:
        problem = f"is not a sweep's record: {first_problem(error):.300}"
        raise BadInput(f"{display_path(file)}: {problem}") from None


if __name__ == "__main__":
    print(schema_of(Sweep))
