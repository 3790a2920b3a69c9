"""The format of `run.json`. `python -m replicheck.record.run_json` prints its JSON Schema."""

import json
from datetime import date, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field, PlainSerializer

from replicheck.execute.runtimes.table import ExecutorName, RuntimeName
from replicheck.gpus.inventory import Card
from replicheck.model.case_record import CaseRecord
from replicheck.model.decision import Decision, Item, missing, status_of
from replicheck.model.expectation import MAX_DEVICES, DeviceKind
from replicheck.model.finding import ScriptResult
from replicheck.model.outcome import Outcome
from replicheck.model.verdict import Verdict
from replicheck.support import secrets

Command = Literal["run", "check", "gate", "bisect"]
UNCOUNTED = ("quarantined", "not established")


class Execution(BaseModel):
    """One execution of a cell. Paths are relative to the folder of run.json."""

    verdict: Verdict
    reason: str = Field(description="Why the verdict is what it is, in a sentence.")
    outcome: Outcome
    log: str | None = None
    values: str | None = Field(None, description="An .npz file, readable without pickle.")


class Quarantined(BaseModel):
    reason: str
    expires: date


class CellRecord(Execution):
    """A cell. With --repeat, its verdict is that of all the repeats together."""

    id: str = Field(description="case/variant/stack/devices-kind; stable between runs.")
    case: str
    variant: str
    stack: str = Field(description="A key of the run's stacks; never an alias.")
    devices: int = Field(ge=1, le=MAX_DEVICES)
    device_kind: DeviceKind = Field(description="cpu stands for virtual devices.")
    runtime: RuntimeName
    packages: dict[str, str] = Field(description="The versions of what the case requires.")
    expected: str | None = Field(None, description="The documented failure, if there is one.")
    rerun: str = Field(description="A shell command that runs this cell again.")
    repeats: list[Execution] | None = None
    attempts: list[Execution] | None = Field(None, description="Errors that were retried.")
    quarantine: Quarantined | None = None
    not_established: str | None = Field(
        None, description="Why its expectation may not hold on GPUs. Its result does not count."
    )
    divergence: dict[str, float | None] | None = Field(
        None, description="The worst relative error by step; null where it has no size."
    )
    matches: list[str] | None = Field(None, description="Cases with a script's symptom.")
    result: ScriptResult | None = Field(None, description="All that a script's check showed.")

    @property
    def item(self) -> Item:
        """The cell as a part of its run's decision."""
        status = status_of(self.verdict, self.quarantine is not None, not self.not_established)
        excuse = None
        if status == "quarantined" and self.quarantine:
            excuse = f"until {self.quarantine.expires} ({self.quarantine.reason})"
        elif status == "not established":
            excuse = f"on GPUs ({self.not_established})"
        return Item(
            subject=self.case,
            name=self.id.removeprefix(f"{self.case}/"),
            status=status,
            label=self.verdict,
            reason=self.reason,
            rerun=self.rerun,
            cell_id=self.id,
            seconds=(self.outcome.startup_seconds or 0) + (self.outcome.seconds or 0),
            excuse=excuse,
        )

    @property
    def is_excused(self) -> bool:
        return self.item.status == "quarantined"

    @property
    def counted_as(self) -> str:
        """The word under which a tally counts it: its verdict, unless that does not count."""
        return self.item.status if self.item.status in UNCOUNTED else self.verdict


class StackRecord(BaseModel):
    """A stack as it was resolved for this run."""

    alias: str | None = None
    reference: str | None = Field(None, description="What --stack takes to name it again.")
    python: str | None = Field(None, description="The --python that goes with that.")
    gpu: dict[str, Any] | None = Field(None, description="Its [gpu] table.")
    lock: str | None = Field(None, description="SHA-256 over the lock's files and hashes.")
    lock_file: str | None = Field(None, description="The lock, if it was solved for this run.")
    interpreter: str | None = Field(None, description="Set for an interpreter used as it is.")
    download: int | None = Field(None, description="Bytes at most, if the run had to build it.")
    image: str | None = Field(None, description="The image's name, a hash of its inputs.")
    image_id: str | None = None
    base_image: str | None = None
    base_digest: str | None = None
    base_verified: bool | None = Field(
        None, description="False if the digest is only the first one that this host saw."
    )
    packages: dict[str, str]


class Host(BaseModel):
    """The machine that ran the cells."""

    platform: str
    system: str
    cpus: int
    driver: str | None = Field(None, description="NVIDIA's, in a run on GPUs.")
    gpus: list[Card] | None = Field(None, description="The cards that the run could lease.")


class Request(BaseModel):
    """The flags of `replicheck run` that decide which cells it has, and where they run."""

    names: list[str] = []
    tags: list[str] = []
    variants: list[str] = []
    stacks: list[str] = []
    python: str | None = None
    devices: list[str] = []
    shard: str | None = None
    failed: str | None = None
    skipped: str | None = None
    cases: str | None = None
    with_built_in: bool | None = Field(None, description="True if `cases` adds to those.")
    runtime: RuntimeName = "local"
    device_kind: DeviceKind = "cpu"
    base_image: str | None = None
    memory: str | None = None
    executor: ExecutorName = "local"
    env: list[Annotated[str, PlainSerializer(secrets.hide_in_variable)]] = []
    repeat: int = Field(1, ge=1)


class Shard(BaseModel):
    index: int = Field(description="From 1.")
    count: int = Field(lt=1_000_000)
    plan: str = Field(description="A digest of all the shards' cells, cases and locks.")
    inputs: dict[str, str] | None = Field(None, description="What else they must all share.")


class FileChanges(BaseModel):
    """What a user's script did to files while it was checked."""

    files: dict[str, str] = Field(description="The changes that stay, such as new downloads.")
    complete: bool = Field(description="False if the script ran with no sandbox.")
    discarded: dict[str, str] | None = Field(
        None, description="Changes that only the script saw: created, changed or deleted."
    )
    refused: dict[str, str] | None = Field(None, description="Why a change was refused.")
    unattributed: dict[str, str] | None = Field(None, description="Only in records of 0.1.0.")
    put_back: dict[str, str] | None = Field(None, description="Only in records of 0.1.0.")
    not_put_back: dict[str, str] | None = Field(None, description="Only in records of 0.1.0.")


class Run(BaseModel):
    """A run of replicheck. Readers ignore fields that they do not know."""

    format: Literal[1]
    replicheck: str = Field(description="The release that wrote the record.")
    command: str
    kind: Command | None = Field(None, description="A gate or a bisect has its decision beside it.")
    started: datetime
    finished: datetime | None = Field(None, description="Absent while running or after a kill.")
    host: Host
    stacks: dict[str, StackRecord]
    references: list[CellRecord] = Field(description="The executions that cells are held against.")
    cells: list[CellRecord]
    cases: dict[str, CaseRecord] | None = None
    scripts: dict[str, str] | None = Field(None, description="Each one's path and arguments.")
    request: Request | None = None
    shard: Shard | None = None
    changed_files: dict[str, FileChanges] | None = Field(None, description="By script.")

    @property
    def made_by(self) -> Command:
        """The command that made the run. The first release's records have no `kind`."""
        if self.kind:
            return self.kind
        commands: tuple[Command, ...] = get_args(Command)
        for command in commands:
            if self.command.startswith(f"replicheck {command} "):
                return command
        return "run"

    @property
    def compares_stacks(self) -> bool:
        return self.made_by in ("gate", "bisect")

    @property
    def own_decision(self) -> Decision:
        """What this file alone decides. A reference that passed has been compared with nothing."""
        if self.compares_stacks:
            unended = f"the {self.made_by} has not ended, or its {self.made_by}.json is gone"
            return Decision.of([missing(unended, self.command)])
        wrong = (reference for reference in self.references if reference.verdict != "passed")
        return Decision.of([record.item for record in (*self.cells, *wrong)])

    @property
    def shard_inputs(self) -> dict[str, str]:
        """By name, what the shards of one run must have in common besides their plan."""
        inputs = {}
        if self.request:
            flags = self.request.model_dump(include={"repeat", "base_image", "memory"})
            inputs = {f"--{name.replace('_', '-')}": str(value) for name, value in flags.items()}
        if self.shard and self.shard.inputs:
            inputs |= self.shard.inputs
        return inputs


def schema_of(model: type[BaseModel]) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | model.model_json_schema(), indent=1)


if __name__ == "__main__":
    print(schema_of(Run))
