"""The format of `gate.json`, and the decision that it stands for."""

from typing import Literal

from pydantic import BaseModel, Field

from replicheck.catalog.settings import BlockOn
from replicheck.catalog.waivers import Waiver
from replicheck.model.decision import Decision, Item, Status, missing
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
    notes: list[str] | None = None  # on how a project's file was read
    import_error: str | None = None  # of a framework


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


class KnownBug(BaseModel):
    """A case that reproduces on the candidate. It blocks only through a regression."""

    case: str
    title: str
    devices: list[int]
    on_baseline: Literal["reproduces", "absent", "unknown"]
    workaround: str | None = None  # absent if it does not work on the candidate
    concerns: str | None = None  # why it concerns the scripts


class Trial(BaseModel):
    """A release that `--suggest` gated in the candidate's place."""

    package: str
    release: str
    reference: str | None = None  # of its stack
    decision: Answer | None = None  # absent if it could not be resolved
    reason: str  # why not; or the cases and scripts that blocked it, or that lack evidence
    folder: str | None = None  # of its own gate, inside this one's


class Suggestion(BaseModel):
    tried: list[Trial]  # the nearest first; only the last can be approved
    untried: list[str]
    problem: str | None = None  # why the releases could not be listed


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
    skipped: dict[str, str] | None = None  # the cases that did not run on the candidate, and why
    concerns: dict[str, str] | None = None  # with scripts: why each case or script concerns them
    known_bugs: list[KnownBug] | None = None  # first those that concern the scripts
    on_candidate_alone: list[str] | None = None  # the cases that the baseline cannot run
    untried: list[str] | None = None  # changed frameworks that nothing compared has used
    block_on: BlockOn | None = None
    suggestion: Suggestion | None = None

    def counts(self, change: CellChange) -> bool:
        """Whether it can keep the upgrade from being approved."""
        return self.block_on != "used" or change.case in (self.concerns or ())


def decision_of(gate: Gate) -> Decision:
    items = [_item(change, gate) for change in gate.changes]
    for case, reason in gate.not_covered.items():
        items.append(Item(case, "coverage", "skipped", "not covered", reason))
    compared = {change.case for change in gate.changes}
    for case, reason in (gate.skipped or {}).items():
        if case not in compared:
            items.append(Item(case, "coverage", "ok", "unchanged", f"skipped: {reason}"))
    items += (missing(f"nothing that uses {name} was compared") for name in gate.untried or ())
    for sweep in gate.sweeps or ():
        items += sweep.decision.items
    return Decision.of(items)


def _item(change: CellChange, gate: Gate) -> Item:
    stack, waiver = change.stack or gate.candidate.stack, change.waiver
    name = f"{change.variant}/{stack}/{change.devices}-{gate.device_kind}"
    status = _STATUSES.get(change.kind, "ok")
    excuse = f"until {waiver.expires} ({waiver.reason})" if waiver else None
    if waiver:
        status = "waived"
    elif status != "ok" and not gate.counts(change):
        status = "waived" if status == "finding" else "skipped"
        excuse = "by block-on (no script was seen to use its feature)"
    return Item(
        subject=change.case,
        name=name,
        status=status,
        label=change.kind,
        reason=change.reason,
        rerun=change.rerun,
        cell_id=f"{change.case}/{name}",
        excuse=excuse,
    )
