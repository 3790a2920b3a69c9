"""Tells a hang from slow work, by the progress of the run on one device.

The use of the CPU cannot tell: a wait for a GPU polls or spins, and work on a GPU may leave the CPU
idle. So a run hangs if it stays far longer at some place than one device does.
"""

from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence, Milestones, Outcome

# Each replica may be traced, compiled and run in turn, and the machine's speed may halve.
_SLOWDOWN_PER_DEVICE = 2
# A run that made progress so shortly before its deadline has only run out of time.
_LEAST_SHARE_OF_DEADLINE = 1 / 4


def seconds_stuck(outcome: Outcome) -> float:
    """For how long a run that met its deadline had made no progress. A case never reports any."""
    own = (outcome.seconds or 0) - (outcome.queued_seconds or 0)
    return max(0.0, own - (outcome.milestones or Milestones()).last_at)


def seconds_for_one_device(cell: Cell, outcome: Outcome) -> float | None:
    """How soon one device must get past that place to show a hang; None if nothing could."""
    stuck = seconds_stuck(outcome)
    if stuck < _LEAST_SHARE_OF_DEADLINE * cell.workload.deadline:
        return None
    return stuck / (_SLOWDOWN_PER_DEVICE * cell.devices)


def seconds_needed(outcome: Outcome, alone: Outcome) -> float | None:
    """How long one device took from the hung run's last milestone; None if it came no further."""
    place, other = (outcome.milestones or Milestones()).last, alone.milestones
    if other is None:
        return None if alone.kind == "hung" else alone.seconds
    if other.last == place:
        return None
    if alone.kind == "hung":
        return other.seconds_after.get(place)
    return other.seconds_after.get(place, max(other.seconds_after.values()))


def is_far_behind(cell: Cell, outcome: Outcome, alone: Outcome) -> bool:
    """Whether a run that met its deadline was stuck where one device soon went on."""
    needed, allowed = seconds_needed(outcome, alone), seconds_for_one_device(cell, outcome)
    return needed is not None and allowed is not None and needed <= allowed


def case_hangs(cell: Cell, outcome: Outcome, reference: Evidence | None) -> bool:
    """Whether a case's cell that met its deadline was waiting, and was not merely slow."""
    if outcome.busy is False:
        return True
    is_like_it = (
        reference and reference.outcome.kind == "returned" and cell.reference.uses_framework
    )
    return bool(reference and is_like_it and is_far_behind(cell, outcome, reference.outcome))


def script_hangs(cell: Cell, outcome: Outcome, reference: Evidence | None) -> bool:
    """The same for a script. Where one device came no further, only an idle CPU shows a wait."""
    if reference is None or seconds_needed(outcome, reference.outcome) is None:
        return not outcome.busy
    return is_far_behind(cell, outcome, reference.outcome)


def needs_more_time(evidence: Evidence, reference: Evidence) -> bool:
    """Whether a run was ended for computing long at a place that one device got past."""
    return bool(evidence.trace.stall and not reference.trace.stall)


def stalled_elsewhere(evidence: Evidence, reference: Evidence) -> str | None:
    """Says so if both runs were ended for computing long, and neither was seen where the other was.

    One of them may be waiting at a line that the other passed in no time.
    """
    own, other = evidence.trace.stall, reference.trace.stall
    if not (own and other):
        return None
    if {*own.recent_lines} & {*other.lines} or {*other.recent_lines} & {*own.lines}:
        return None
    return (
        f"the script stayed at {own.recent_lines[0]} while one device went on to "
        f"{other.recent_lines[0]}, so it may hang there; raise --deadline"
    )
