"""Decides a gate: what the changes of its cells add up to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from replicheck.catalog.settings import BlockOn
from replicheck.catalog.waivers import Waiver
from replicheck.model.decision import Result
from replicheck.model.expectation import DeviceKind
from replicheck.model.stack import Stack
from replicheck.model.versions import package_name
from replicheck.model.workload import REFERENCE
from replicheck.record.gate_json import (
    Answer,
    CellChange,
    Class,
    Gate,
    KnownBug,
    PackageChange,
    StackEntry,
    decision_of,
)
from replicheck.record.run_json import CellRecord
from replicheck.record.sweep_json import Sweep
from replicheck.support.grouping import grouped
from replicheck.upgrade.cell_pairs import CellPair, shows_something

_ANSWERS: dict[Result, Answer] = {"ok": "approve", "finding": "block", "missing": "inconclusive"}


@dataclass(frozen=True)
class Compared:
    """What a gate has found, before waivers and settings are applied."""

    pairs: Sequence[CellPair] = ()
    not_covered: Mapping[str, str] = field(default_factory=dict)
    checkpoints: Sequence[CellChange] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    sweeps: Sequence[Sweep] = ()
    concerns: Mapping[str, str] | None = None
    known_bugs: Sequence[KnownBug] = ()
    on_candidate_alone: Sequence[str] = ()
    frameworks: Mapping[str, Collection[str]] = field(default_factory=dict)  # of each workload


def decide(
    stacks: tuple[Stack, Stack],
    kind: DeviceKind,
    compared: Compared,
    waivers: Sequence[Waiver],
    today: date,
    block_on: BlockOn = "all",
) -> Gate:
    valid = [waiver for waiver in waivers if today <= waiver.expires]
    pairs = compared.pairs
    never_working = _working_on_neither_side(pairs)
    changes = [change_of(pair) for pair in pairs if pair.cell.workload.name not in never_working]
    changes = [_with_waiver(change, valid) for change in (*changes, *compared.checkpoints)]
    uncompared = {r.cell.workload.name: r.change.uncompared for r in pairs if r.change.uncompared}
    sweeps = [_with_waivers(sweep, valid) for sweep in compared.sweeps]
    skipped = {name: why for name, why in compared.skipped.items() if name not in never_working}
    used = [change.waiver for change in changes]
    used += (finding.waiver for sweep in sweeps for finding in sweep.findings)
    before, after = map(_versions, stacks)
    packages = [
        PackageChange(name=name, before=before.get(name), after=after.get(name))
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]
    untried = _untried(packages, changes, compared) if block_on == "all" else []
    gate = Gate(
        decision="inconclusive",
        device_kind=kind,
        baseline=_entry(stacks[0], [pair.before for pair in pairs]),
        candidate=_entry(stacks[1], [pair.after for pair in pairs]),
        packages=packages,
        changes=changes,
        workarounds_to_drop=_no_longer_needed(changes),
        not_covered={**compared.not_covered, **uncompared, **never_working},
        expired_waivers=[waiver for waiver in waivers if waiver not in valid],
        unused_waivers=[waiver for waiver in valid if waiver not in used],
        sweeps=sweeps or None,
        skipped=skipped or None,
        concerns=None if compared.concerns is None else dict(compared.concerns),
        known_bugs=list(compared.known_bugs),
        on_candidate_alone=list(compared.on_candidate_alone) or None,
        untried=untried or None,
        block_on=block_on,
    )
    gate.decision = _ANSWERS[decision_of(gate).result]
    return gate


def _untried(
    packages: Sequence[PackageChange], changes: Sequence[CellChange], compared: Compared
) -> list[str]:
    """The changed frameworks whose cases and scripts were all left out. Others prove nothing."""
    uses = compared.frameworks
    asked = {package for own in uses.values() for package in own}
    tried = {package for change in changes for package in uses.get(change.case, ())}
    return [p.name for p in packages if p.before and p.after and p.name in asked - tried]


def _working_on_neither_side(pairs: Sequence[CellPair]) -> dict[str, str]:
    """The cases that say nothing of the upgrade, each with how it fails.

    One that only lacks evidence is not among them, since it might have shown a regression.
    """
    never_working = {}
    for name, own in grouped(pairs, lambda pair: pair.cell.workload.name).items():
        failing = [pair for pair in own if pair.change.kind in ("still-broken", "regressed")]
        has_no_reference = any(
            pair.cell.is_reference and pair.before.verdict == pair.after.verdict == "broken"
            for pair in own
        )
        lacks_evidence = any(pair.kind == "inconclusive" for pair in own)
        if failing and not shows_something(own) and (has_no_reference or not lacks_evidence):
            never_working[name] = f"works on neither side: {failing[0].after.reason}"
    return never_working


def _with_waivers(sweep: Sweep, waivers: Sequence[Waiver]) -> Sweep:
    """A waiver of a case's repro also accepts the findings that this case explains."""
    findings = []
    for finding in sweep.findings:
        own = (w for w in waivers for c in finding.matches if w.covers(c, "repro", sweep.devices))
        findings.append(finding.model_copy(update={"waiver": next(own, None)}))
    return sweep.model_copy(update={"findings": findings})


def _versions(stack: Stack) -> dict[str, str]:
    """A package from git may keep its version from one commit to the next."""
    from_git = stack.lock.git if stack.lock else ()
    return {
        **stack.packages,
        **{
            package_name(r.name): f"{r.version.partition('+')[0]}+{r.commit[:12]}" for r in from_git
        },
    }


def _entry(stack: Stack, records: Sequence[CellRecord]) -> StackEntry:
    return StackEntry(
        reference=stack.reference,
        stack=stack.name,
        forced=stack.lock.forced if stack.lock else None,
        notes=list(stack.notes) or None,
        import_error=next(filter(None, (record.outcome.import_error for record in records)), None),
    )


def _with_waiver(change: CellChange, waivers: Sequence[Waiver]) -> CellChange:
    """A waiver accepts a known harm. It cannot stand in for evidence that is missing."""
    covering = (w for w in waivers if w.covers(change.case, change.variant, change.devices))
    waiver = next(covering, None) if change.kind == "regressed" else None
    return change.model_copy(update={"waiver": waiver})


def change_of(pair: CellPair) -> CellChange:
    cell, kind = pair.cell, pair.kind
    variant = REFERENCE if cell.is_reference else cell.variant
    blamed = pair.before if pair.change.is_about_baseline else pair.after
    return CellChange(
        case=cell.workload.name,
        variant=variant,
        devices=cell.devices,
        kind=kind,
        reason=pair.change.gap or pair.change.reason,
        before=pair.before.verdict,
        after=pair.after.verdict,
        rerun=pair.rerun or blamed.rerun,
        stack=blamed.stack,
        matches=pair.after.matches,
    )


def _no_longer_needed(changes: Sequence[CellChange]) -> list[str]:
    """Cases whose repro failed before, and now works on every count that was run."""
    repros: dict[str, set[Class]] = {}
    for change in changes:
        if change.variant.startswith("repro"):
            repros.setdefault(change.case, set()).add(change.kind)
    return [case for case, kinds in repros.items() if kinds - {"unchanged"} == {"fixed"}]
