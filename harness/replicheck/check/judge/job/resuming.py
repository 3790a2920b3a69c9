"""Starts a job again among the files that it saved on several devices: on as many, and on fewer.

The script's own code does the loading, so the format does not matter. The run on as many devices
shows what resuming should give.
"""

import os

from replicheck.check.judge.job import batches, endings, schedules, weights
from replicheck.check.judge.job.pair import JobConclusions, Pair, Place
from replicheck.check.judge.job.timeline import BLANK, RunKey, Timeline
from replicheck.judge.difference_text import listed
from replicheck.model.finding import Cause, Finding
from replicheck.model.trace import SourceLine

_CALLS = 30  # of steps, after resuming
_OWN_POSITION = (
    "save a position that is equal in all processes, such as the step, or one for each process. "
    "Of a Python or NumPy value, Orbax saves only that of process 0"
)


def compare(fresh: Pair, saver: Timeline, concluded: JobConclusions) -> None:
    """`saver` is the run whose files are resumed from, and `fresh` has the real first runs."""
    process = saver.processes[0]
    names = _named([os.path.relpath(p, saver.cell.workload.folder) for p in process.saved])
    if process.not_saved:
        concluded.open["resuming"] = f"resuming: {process.not_saved}"
    if not process.saved:
        return
    keys = [
        RunKey(run.devices, "real", "resumed", _CALLS, saver.key) for run in (saver, fresh.fewer)
    ]
    (same,) = fresh.fetch(keys[:1])
    if failed := endings.failure_of(same) or endings.problem_of(same):
        concluded.open["resuming"] = f"resuming: among its own files ({names}), the job {failed}"
        return
    if same.has_steps and not _has_resumed(Pair(same, fresh.several, fresh.fetch), saver):
        concluded.open["resuming"] = f"resuming: the job does not load what it saved ({names})"
        return
    if finding := _lost_shards(Pair(same, fresh.fewer, fresh.fetch), names, process.save_source):
        concluded.findings.append(finding)
        return
    pair = Pair(same, fresh.fetch(keys[1:])[0], fresh.fetch)
    began = f"restored from the checkpoint of {saver.devices} devices ({names}) {pair.there}"
    if problem := endings.problem_of(pair.fewer, same):
        concluded.inconclusive.append(f"{began}, the job {problem}")
    elif finding := _difference(pair, fresh, began, ("operation", process.save_source)):
        concluded.findings.append(finding)
        concluded.failed = pair.fewer if pair.fewer.has_failed else None
    elif pair.steps:
        concluded.agree("resuming", f"resuming {pair.there} from {names}")
    else:
        concluded.open["resuming"] = f"resuming: no training step was seen after loading {names}"


def _named(paths: list[str]) -> str:
    """Names files by the folder that has them all, if there is one."""
    return (paths and os.path.commonpath(paths)) or listed(paths)


def _has_resumed(pair: Pair, saver: Timeline) -> bool:
    """Whether a run begins otherwise than the first run on the same devices.

    Other rows show that only where the weights were never trained, since data need not repeat.
    """
    is_shorter = pair.several.is_whole and len(pair.several.training) < len(pair.fewer.training)
    has_other_rows = saver.key.mode == "skipping" and _are_apart(pair)
    firsts = (pair, Pair(pair.several, saver, pair.fetch))  # a seed may come from the clock
    begins_alike = any(map(weights.starts_alike, firsts)) and not schedules.differ(pair, 1)
    return is_shorter or has_other_rows or not begins_alike


def _lost_shards(pair: Pair, names: str, saved_at: SourceLine | None) -> Finding | None:
    """Finds processes that had rows of their own, and have the same ones after resuming."""
    run = pair.several
    if len(run.processes) < 2 or len(pair.steps) < 2 or not batches.same_rows(pair):
        return None
    text = f"restored from their own checkpoint ({names}), the processes go on with the same rows"
    places: list[Place] = [("operation", saved_at), pair.first_call]
    return pair.finding("resume", "data-position", text, *places, remedy=_OWN_POSITION)


def _difference(pair: Pair, fresh: Pair, began: str, saved_at: Place) -> Finding | None:
    same, fewer = pair.several, pair.fewer
    function = same.first_function

    def finding(cause: Cause, text: str) -> Finding:
        return pair.finding("resume", cause, f"{began}, {text}", saved_at, pair.first_call)

    failed = endings.failure_of(fewer, same)
    if failed and not (fresh.fewer.has_failed and endings.failure_of(fresh.fewer) == failed):
        text = f"{began}, {endings.subject_of(fewer)} {failed}; on {same.devices} it does not"
        found = endings.failure_finding(pair, fewer, text, saved_at)
        return found.model_copy(
            update=finding("checkpoint", "").model_dump(include={"cause", "remedy"})
        )
    if not pair.steps:
        if same.training and fresh.steps and fewer.came_to_its_end and fresh.growth == 1:
            return finding("checkpoint", "the job has no step left to take")
        return None
    if names := weights.differing(function, fewer.first_function):
        return finding(
            "checkpoint", f"it has other weights than on {same.devices}: {listed(names)}"
        )
    if _shared_rows(fresh) == 1 and _are_apart(pair) and _begin_alike_again(pair):
        return finding("data-position", f"it goes on with other rows than on {same.devices}")
    if weights.Trail(fresh).together == len(fresh.steps) > 0:
        if schedules.differ(pair, 1):
            return finding("checkpoint", f"it has another learning rate than on {same.devices}")
        if weights.Trail(pair).parted() == 0:
            return finding("checkpoint", f"its first update is not that on {same.devices}")
    return None


def _shared_rows(pair: Pair) -> float | None:
    """The share of the smaller first batch that is in the larger, if that is known."""
    own, other = (step.rows for step in pair.steps[0]) if pair.steps else (None, None)
    if own is None or other is None:
        return None
    smaller, larger = sorted((set(rows.tolist()) - {BLANK} for rows in (own, other)), key=len)
    return len(smaller & larger) / len(smaller) if smaller else None


def _are_apart(pair: Pair) -> bool:
    shared = _shared_rows(pair)
    return shared is not None and shared <= 0.5


def _begin_alike_again(pair: Pair) -> bool:
    """Threads that augment the data may give it other random numbers in each run."""
    runs = (pair.several, pair.fewer)
    again = pair.fetch([run.key._replace(most_calls=_CALLS - 1) for run in runs])
    return all(Pair(a, b, pair.fetch).same_batches for a, b in zip(runs, again, strict=True))
