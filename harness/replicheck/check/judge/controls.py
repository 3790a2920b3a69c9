"""The controls: further runs of a script, each of which rules out another cause of a finding."""

from collections.abc import Callable, Collection, Iterable

from replicheck.check.judge import failures
from replicheck.judge import hangs
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence, Milestones
from replicheck.model.verdict import Judgement

AGAIN = "again"  # on one device, for a script that does not repeat
EXPLAIN = "explain"  # with other batches, for the cause of wrong values; `again` has those too
WITHOUT_STRATEGY = "without-strategy"  # on one device, for an error that is the script's own
UNWATCHED = "unwatched"  # without the probe's hooks in the step, for an error that is theirs
HANGS_AGAIN = "hangs-again"  # on the most devices, for a first run that had no compiled kernels yet
CRASHES_AGAIN = "crashes-again"  # for a rare race among a framework's threads
# The real runs of the job, for an error that comes only from skipping steps.
AS_WRITTEN, AS_WRITTEN_ALONE = "as-written", "as-written-alone"
SHRUNK_MESH = "shrunk-mesh"  # on one device, for a script that starts only on the most
SCOUT = "scout"  # briefly on one device, to see whether a first run that timed out may have hung
# They ask whether a run repeats, or failed through replicheck. The last two are of the whole job.
IN_A_NEW_PROCESS = (AGAIN, UNWATCHED, HANGS_AGAIN, CRASHES_AGAIN, "repeat", "bare")


def needed(
    cell: Cell, evidence: Evidence, reference: Evidence, judgement: Judgement, is_first: bool
) -> dict[str, Cell]:
    """Returns the controls that a verdict given without any needs, each with the cell to run."""
    findings, found = judgement.result.findings if judgement.result else (), {}
    # Calls that agree on other devices would agree on the same, so those need no second run.
    if reference.values or any(finding.how for finding in findings):
        found[AGAIN] = cell.reference
    if any(finding.call and finding.how for finding in findings):
        found[EXPLAIN] = cell
    elif awaits_moved_rows(judgement):
        found |= {AGAIN: cell.reference, EXPLAIN: cell}
    is_empty = failures.has_predicted(reference) and not reference.has_numbers
    if failures.may_be_the_strategy(reference) or (is_empty and reference.trace.has_strategy):
        found[WITHOUT_STRATEGY] = cell.reference
    spins = evidence.outcome.busy and failures.own_failure(cell, evidence, reference)
    if evidence.trace.open_call and (spins or evidence.outcome.kind in ("raised", "crashed")):
        found[UNWATCHED] = cell
    elif is_first and spins:
        found[HANGS_AGAIN] = cell
    return found


def awaits_moved_rows(judgement: Judgement) -> bool:
    """Whether its values differ with an excuse, which only a control on its devices can settle."""
    return bool(judgement.result and judgement.result.awaits == "moved rows")


def suspects(judgements: Collection[Judgement]) -> dict[str, list[int]] | None:
    """The steps that differ, by call. None if some differ with an excuse, and so are not named."""
    if any(map(awaits_moved_rows, judgements)):
        return None
    results = (judgement.result for judgement in judgements if judgement.result)
    found: dict[str, list[int]] = {}
    for finding in (finding for result in results for finding in result.findings):
        found.setdefault(finding.call or "", []).append(finding.step or 0)
    return found


def may_need_its_mesh(most: Evidence, fewer: Iterable[Evidence]) -> bool:
    """Whether a script trains on the most devices, and raises on all others before any step."""
    works = most.outcome.kind == "returned" or failures.raises_after_its_calls(most)
    return bool(works and most.trace.calls) and all(
        run.outcome.kind == "raised" and not run.trace.calls for run in fewer
    )


def reason_to_stop(
    cell: Cell, evidence: Evidence, scout: Callable[[float], Evidence]
) -> str | None:
    """Says why the runs after this first one would train as long for nothing.

    `scout` runs the script on one device for at most so many seconds.
    """
    outcome = evidence.outcome
    is_blank = not (evidence.values or evidence.observations or failures.has_predicted(evidence))
    is_in_vain = outcome.kind == "returned" and is_blank
    if outcome.kind == "hung" and outcome.busy:
        is_in_vain = True
        if allowed := hangs.seconds_for_one_device(cell, outcome):
            alone = scout((outcome.milestones or Milestones()).last_at + allowed).outcome
            is_in_vain = hangs.seconds_needed(outcome, alone) is None
    return f"the script {failures.why_unusable(cell, evidence)}" if is_in_vain else None
