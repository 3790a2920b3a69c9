"""The format of `gate.json`, and the decision that it stands for."""

from typing import Literal

from pydantic import BaseModel, Field

from replicheck.catalog.waivers import Waiver
from replicheck.model.decision import Decision, Item, Status
from replicheck.model.expectation import DeviceKind
from replicheck.model.verdict import Verdict
from replicheck.record.sweep_json import Sweep

FILE = "gate.json"

Answer = Literal["approve", "block", "inconclusive"]
Class = Literal["regressed", "fixed", "still-broken", "unchanged", "inconclusive"]
_STATUSES: dict[Class, Status] = {"regressed": "finding", "inconclusive": "missing"}


class StackEntry(BaseModel):
    reference: str
    stack: str
    forced: str | None = None


class PackageChange(BaseModel):
    name: str
    before: str | None = None
    after: str | None = None


class CellChange(BaseModel, validate_by_name=True):
    """How one cell differs between the baseline and the candidate."""

    case: str
    variant: str
    devices: int
    kind: Class = Field(validation_alias="class", serialization_alias="class")
    reason: str
    before: Verdict
    after: Verdict
    rerun: str
    stack: str | None = None  # the one that `rerun` names; the candidate if it is absent
    matches: list[str] | None = None
    waiver: Waiver | None = None


class Gate(BaseModel):
    """All that a gate found: the content of the file."""

    format: Literal[1] = 1
    decision: Answer
    device_kind: DeviceKind
    baseline: StackEntry
    candidate: StackEntry
    packages: list[PackageChange]
    changes: list[CellChange]
    workarounds_to_drop: list[str]
    not_covered: dict[str, str]
    expired_waivers: list[Waiver]
    unused_waivers: list[Waiver]
    sweeps: list[Sweep] | None = None  # with --sweep; each has only what the baseline lacks


def decision_of(gate: Gate) -> Decision:
    items = [_item(change, gate) for change in gate.changes]
    for case, reason in gate.not_covered.items():
        items.append(Item(case, "coverage", "skipped", "not covered", reason))
    for sweep in gate.sweeps or ():
        items += sweep.decision.items
    return Decision.of(items)


def _item(change: CellChange, gate: Gate) -> Item:
    stack, waiver = change.stack or gate.candidate.stack, change.waiver
    name = f"{change.variant}/{stack}/{change.devices}-{gate.device_kind}"
    return Item(
        subject=change.case,
        name=name,
        status="waived" if waiver else _STATUSES.get(change.kind, "ok"),
        label=change.kind,
        reason=change.reason,
        rerun=change.rerun,
        cell_id=f"{change.case}/{name}",
        excuse=f"until {waiver.expires} ({waiver.reason})" if waiver else None,
    )
