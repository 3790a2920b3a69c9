"""Finds the outcomes that are the machine's fault, and so say nothing about a bug."""

import re

from packaging.version import InvalidVersion, Version

from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence, Outcome

_EXHAUSTED_TYPES = {"MemoryError", "ResourceExhaustedError"}
_EXHAUSTED_TEXT = re.compile(
    r"RESOURCE_EXHAUSTED|[Oo]ut of memory|OUT_OF_MEMORY|std::bad_alloc|Cannot allocate memory"
    r"|No space left on device|Disk quota exceeded|Too many open files|can't start new thread"
)
# Sent from outside: by the kernel when memory runs out, by a person, or by a scheduler.
_OUTSIDE_SIGNALS = {"SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGXCPU"}
# The frameworks' own timeouts go by the wall clock: XLA's collectives, and those between ranks.
_TIMED_OUT_TEXT = re.compile(r"DEADLINE_EXCEEDED|Deadline Exceeded|Termination timeout")
_LOG_END = 4000


def exception_classes(outcome: Outcome) -> set[str | None]:
    return {outcome.type, *(outcome.bases or ())}


def machine_error(cell: Cell, evidence: Evidence) -> str | None:
    """What the machine did wrong in this execution, or None."""
    if problem := outside_error(evidence):
        return problem
    return wrong_stack_or_devices(cell, evidence.outcome) if cell.uses_framework else None


def outside_error(evidence: Evidence) -> str | None:
    """What ended the cell from outside: a failed start, a kill, or a lack of some resource."""
    outcome = evidence.outcome
    if outcome.kind == "error" and outcome.failed_import:
        return outcome.import_error
    if outcome.kind in ("error", "not-run"):
        return outcome.message or "the cell did not run"
    if outcome.signal in _OUTSIDE_SIGNALS:
        hint = ", as when the machine runs out of memory" if outcome.signal == "SIGKILL" else ""
        return f"was killed from outside by {outcome.signal}{hint}"
    said_last = evidence.log[-_LOG_END:] if outcome.kind == "crashed" else outcome.message
    if exception_classes(outcome) & _EXHAUSTED_TYPES:
        return f"the machine ran out of memory ({outcome.type})"
    if exhausted := _EXHAUSTED_TEXT.search(said_last):
        return f"the machine ran out of a resource ({exhausted.group()})"
    if is_starved(evidence):
        return "the machine starved it until the framework's own timeout; run it with less load"
    return None


def is_starved(evidence: Evidence) -> bool:
    """Whether it ended for want of a core: at the harness's limit, or at the framework's."""
    outcome = evidence.outcome
    mostly_queued = (outcome.queued_seconds or 0) > (outcome.seconds or 0) / 2
    said = evidence.log if outcome.kind == "crashed" else outcome.message
    return bool(outcome.starved or (mostly_queued and _TIMED_OUT_TEXT.search(said)))


def wrong_stack_or_devices(cell: Cell, outcome: Outcome) -> str | None:
    """How the versions or the devices that the cell saw differ from those that it was given."""
    for name, imported in (outcome.versions or {}).items():
        locked = cell.stack.packages.get(name, "none")
        if not _same_release(imported, locked):
            return f"imported {name} {imported}, but the stack has {locked}"
    if outcome.devices_found is None and outcome.kind in ("hung", "crashed"):
        return None  # it failed before the framework started any device
    if sorted(outcome.devices_found or ()) != sorted(wanted_devices(cell)):
        found = ", ".join(outcome.devices_found or ()) or "none"
        return f"needs {cell.devices} {cell.device_kind} devices, but the framework found {found}"
    return None


def wanted_devices(cell: Cell) -> list[str]:
    return [f"{cell.device_kind}:{i}" for i in range(cell.devices)]


def idle_devices(cell: Cell, outcome: Outcome) -> list[str]:
    return [name for name in wanted_devices(cell) if name not in (outcome.devices_used or ())]


def _same_release(first: str, second: str) -> bool:
    """Compares to the third number, since a module's own version may lack a rebuild's suffix."""
    try:
        return Version(first).release[:3] == Version(second).release[:3]
    except InvalidVersion:
        return False
