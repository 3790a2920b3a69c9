"""The format of `check.json`. `python -m replicheck.record.check_json` prints its JSON Schema."""

from typing import Literal

from pydantic import BaseModel, Field

from replicheck.model.expectation import DeviceKind
from replicheck.model.finding import Aspect, Finding
from replicheck.model.verdict import Verdict
from replicheck.record.run_json import schema_of

FILE = "check.json"

Answer = Literal["agrees", "differs", "inconclusive"]


class DeviceCount(BaseModel):
    """The run on one number of devices."""

    devices: int
    verdict: Verdict = Field(
        description="passed, broken (a finding), error (inconclusive) or skipped (too few)."
    )
    reason: str
    agreed: tuple[str, ...] = Field(description="What was compared with one device, and agreed.")
    matches: tuple[str, ...] = Field(description="Cases of the suite with the same symptom.")
    log: str | None = Field(description="Relative to this file's folder.")


class Check(BaseModel):
    """What `replicheck check` showed. Readers ignore fields that they do not know."""

    format: Literal[1]
    decision: Answer
    script: str = Field(description="Its path and arguments.")
    stack: str = Field(description="What --stack takes to name it again.")
    versions: dict[str, str] = Field(description="Of the frameworks that it imported.")
    device_kind: DeviceKind = Field(description="cpu stands for virtual devices.")
    findings: list[Finding]
    caveats: list[Finding] = Field(description="Differences that correct Keras code has too.")
    runs: list[DeviceCount]
    reference_devices: int = Field(1, description="The count that the others were compared with.")
    compared: list[Aspect] = Field([], description="What was compared, in whole or in part.")
    not_compared: list[Aspect] = Field([], description="What else the script has.")
    not_reached: list[str] = Field(description="What was not run, or not compared.")
    adjusted: list[str] = Field(description="What the check changed in the script's behaviour.")


if __name__ == "__main__":
    print(schema_of(Check))
