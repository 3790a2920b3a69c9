"""Groups shrunk programs by their cause, and matches each with the cases of the suite."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from replicheck.catalog.case import Case
from replicheck.model.expectation import Crashes, DeviceKind, Raises
from replicheck.model.frameworks import Framework
from replicheck.model.stack import Stack
from replicheck.model.versions import unmet
from replicheck.support.grouping import grouped
from replicheck.sweep.shrinking import ShrunkFailure


@dataclass(frozen=True)
class FailureGroup:
    signature: str  # names the cause, in the same words in every sweep that finds it
    members: Sequence[ShrunkFailure]  # the simplest first
    matches: Sequence[str]


@dataclass(frozen=True)
class KnownCases:
    """The suite's cases, with the framework, stack and device kind that the sweep ran on."""

    cases: Sequence[Case]
    framework: Framework
    stack: Stack
    device_kind: DeviceKind

    def matching(self, member: ShrunkFailure, signature: str) -> tuple[str, ...]:
        return tuple(case.name for case in self.cases if self._explains(case, member, signature))

    def _explains(self, case: Case, member: ShrunkFailure, signature: str) -> bool:
        """Whether the case is expected to fail here, and has this error or names this signature."""
        packages, devices = self.stack.packages, member.program.devices
        is_beneath = set(case.framework.packages) <= set(self.framework.packages)
        if not is_beneath or unmet(case.requires, packages):
            return False
        if case.processes > member.program.processes:
            return False
        symptoms = [
            expectation.symptom
            for expectation in case.spec.expect
            if expectation.variant.startswith("repro")
            and expectation.covers(expectation.variant, devices, self.device_kind, packages)
        ]
        if symptoms and any(re.fullmatch(pattern, signature) for pattern in case.spec.sweep):
            return True
        if run := member.result.failed_run:
            kind = Raises if run.outcome.kind == "raised" else Crashes
            said = run.outcome.message if kind is Raises else run.log
            return any(isinstance(s, kind) and re.search(s.match, said) for s in symptoms)
        return False


def groups(members: Sequence[ShrunkFailure], known: KnownCases) -> list[FailureGroup]:
    """Groups failures by cause. Those that a known case explains stay apart from the others."""
    ordered = sorted(members, key=lambda m: (len(_trigger(m)), len(m.program.source())))
    keys = {}
    for member in ordered:
        signature = _signature(member, ordered)
        keys[member.program] = signature, known.matching(member, signature)
    by_cause = grouped(ordered, lambda member: keys[member.program])
    return [
        FailureGroup(signature, own, matches)
        for (signature, matches), own in sorted(by_cause.items())
    ]


def _signature(member: ShrunkFailure, members: Sequence[ShrunkFailure]) -> str:
    """Names a failure's cause: an error by its message, wrong values by their smallest trigger."""
    result = member.result
    if result.symptom == "raises" or (result.symptom == "crashes" and "Check" in result.key):
        return f"{result.symptom}: {result.key}"
    alike = (m for m in members if (m.result.symptom, m.result.key) == (result.symptom, result.key))
    trigger = next(_trigger(other) for other in alike if _trigger(other) <= _trigger(member))
    return f"{result.symptom}: {', '.join(sorted(trigger)) or f'any program, in {result.key}'}"


def _trigger(member: ShrunkFailure) -> frozenset[str]:
    return member.program.trigger(member.result.is_scaled)
