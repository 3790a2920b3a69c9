"""The format of `smoke-test.json`, which is small and is meant to be published."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from replicheck.model.decision import Decision, Item, Status
from replicheck.model.expectation import DeviceKind

FILE = "smoke-test.json"

Kind = Literal["self-test", "check", "sweep", "cells"]
PartResult = Literal["ok", "finding", "error", "not finished", "skipped"]
_STATUS: dict[PartResult, Status] = {"ok": "ok", "finding": "finding", "skipped": "skipped"}


class Part(BaseModel):
    """One thing that was tried."""

    kind: Kind
    subject: str = Field(description="The framework, the script or the suite.")
    result: PartResult = "not finished"
    summary: str = "it was not reached"
    seconds: float = 0.0
    counts: dict[str, int] = Field({}, description="Of the cells or the programs, by verdict.")
    problems: list[str] = Field([], description="The first few that went wrong, each in a line.")


class SmokeTest(BaseModel):
    """What ran, and on what. Readers ignore fields that they do not know."""

    format: Literal[1] = 1
    replicheck: str
    started: datetime
    time_limit: float = Field(description="In seconds.")
    device_kind: DeviceKind = Field(description="cpu stands for virtual devices.")
    device_counts: list[int]
    gpus: list[str] = Field(description="Each one's model and compute capability.")
    driver: str | None
    system: str
    packages: dict[str, str] = Field(description="Python, the frameworks and NVIDIA's wheels.")
    variables: list[str] = Field(description="The names of those of --env, and of NCCL's.")
    parts: list[Part]

    @property
    def decision(self) -> Decision:
        return Decision.of(
            [
                Item(p.kind, p.subject, _STATUS.get(p.result, "missing"), p.result, p.summary)
                for p in self.parts
            ]
        )
