"""What a team has accepted, for a reason and until a date: regressions, and flaky cells."""

import re
from collections.abc import Collection, Sequence
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, StringConstraints

from replicheck.model.expectation import DeviceCounts
from replicheck.model.stack import Stack
from replicheck.model.workload import CHECKPOINT, REFERENCE, SCRIPT, Workload
from replicheck.support import tomlfile
from replicheck.support.errors import BadInput, unknown_name
from replicheck.support.paths import display_path
from replicheck.support.tomlfile import Format, Table


def _day(value: object) -> object:
    if not isinstance(value, date | str):  # a number would be read as seconds since 1970
        raise ValueError(f"must be a date such as 2027-03-31, not {value!r}")
    return value


class Waiver(Table):
    """Regressions that do not block a gate, until the waiver expires."""

    case: str
    variant: str | None = None
    devices: DeviceCounts | None = None
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    expires: Annotated[date, BeforeValidator(_day)]

    def covers(self, case: str, variant: str, devices: int) -> bool:
        return (
            case == self.case
            and self.variant in (None, variant)
            and (self.devices is None or devices in self.devices)
        )


class Quarantine(Waiver):
    """Flaky cells that do not fail a run, until the entry expires."""

    stack: str | None = None

    def covers_cell(self, case: str, variant: str, devices: int, stack: Stack) -> bool:
        return self.covers(case, variant, devices) and self.stack in (None, stack.name, stack.alias)


class QuarantineFile(Table):
    format: Format
    quarantine: tuple[Quarantine, ...] = ()


class WaiverFile(Table):
    format: Format
    waive: tuple[Waiver, ...] = ()


def read_waivers(path: Path, cases: Collection[Workload]) -> Sequence[Waiver]:
    waivers = tomlfile.read(path, WaiverFile).waive
    _check_names(waivers, cases, f"{display_path(path)}: waive")
    return waivers


def read_quarantine(
    path: Path, cases: Collection[Workload], stacks: Collection[str]
) -> Sequence[Quarantine]:
    entries = tomlfile.read(path, QuarantineFile).quarantine
    _check_names(entries, cases, f"{display_path(path)}: quarantine")
    for i, entry in enumerate(entries):
        if entry.stack is not None and not _names_a_stack(entry.stack, stacks):
            problem = unknown_name("stack", entry.stack, stacks)
            raise BadInput(f"{display_path(path)}: quarantine[{i}].stack: {problem}")
    return entries


def _names_a_stack(name: str, stacks: Collection[str]) -> bool:
    """Whether the name is that of a known stack, or has the form of a resolved one.

    One file may serve several runs, and so name a stack that only another of them resolves.
    """
    kinds = "requirements|uv|poetry|pylock|pyproject|conda|python"
    resolved = rf"({kinds})-[0-9a-f]{{8}}|latest(-[a-z]+\d[\w.]*)+"
    bases = "|".join([resolved, *map(re.escape, stacks)])
    return bool(re.fullmatch(rf"({bases})(_[a-z][\w.-]*\d[\w.]*)?", name))


def _check_names(waivers: Sequence[Waiver], cases: Collection[Workload], table: str) -> None:
    """Refuses an unknown case or variant, since a misspelt name would cover nothing."""
    variants = {case.name: (*case.variants, REFERENCE) for case in cases}
    variants |= {name: (*own, CHECKPOINT) for name, own in variants.items() if SCRIPT in own}
    for i, waiver in enumerate(waivers):
        where = f"{table}[{i}]"
        if waiver.case not in variants:
            if waiver.case.endswith(".py"):
                continue  # a script that another gate is given
            raise BadInput(f"{where}.case: {unknown_name('case or script', waiver.case, variants)}")
        if waiver.variant not in (None, *variants[waiver.case]):
            problem = unknown_name("variant", waiver.variant, variants[waiver.case])
            raise BadInput(f"{where}.variant: {problem}")
