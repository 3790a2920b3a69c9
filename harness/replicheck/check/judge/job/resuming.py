"""Starts a job again among the files that it saved on several devices: on as many, and on fewer.

The script's own code does the loading, so the format does not matter. The run on as many devices
shows what resuming should give. If that run fails, or begins with weights that the job never had,
the job on fewer devices saves and resumes too, to show whether the devices are to blame.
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
    same, fewer = fresh.fetch(keys)
    own, pair = Pair(same, fresh.fewer, fresh.fetch), Pair(same, fewer, fresh.fetch)
    if finding := _fails_alone(own, fresh.several, saver, names):
        concluded.findings.append(finding)
        concluded.failed = same
        return
    if failed := endings.failure_of(same) or endings.problem_of(same):
        concluded.open["resuming"] = f"resuming: among its own files ({names}), the job {failed}"
        return
    if same.has_steps and not _has_resumed(Pair(same, fresh.several, fresh.fetch), saver):
        _add_not_loaded(pair, saver, names, concluded)
        return
    if finding := _lost_shards(own, names, process.save_source):
        concluded.findings.append(finding)
        return
    began = f"restored from the checkpoint of {saver.devices} devices ({names}) {pair.there}"
    if problem := endings.problem_of(pair.fewer, same):
        concluded.inconclusive.append(f"{began}, the job {problem}")
    elif finding := _difference(pair, fresh, began, saver):
        concluded.findings.append(finding)
        concluded.failed = pair.fewer if pair.fewer.has_failed else None
    elif (
        pair.steps
        and same.training[0].weights.size
        and not weights.starts_where_it_was(same, saver)
    ):
        _add_other_weights(own, saver, names, concluded)
    elif pair.steps:
        concluded.agree("resuming", f"resuming {pair.there} from {names}")
    else:
        concluded.open["resuming"] = f"resuming: no training step was seen after loading {names}"


def _round_trip(pair: Pair, saver: Timeline) -> tuple[Timeline, Timeline] | None:
    """Has the job on fewer devices save as `saver` did, and resume. Returns both runs."""
    key = RunKey(pair.fewer.devices, saver.key.mode, keeps_files=True)
    (first,) = pair.fetch([key])
    own, other = first.processes[0], saver.processes[0]
    if not own.saved or own.saved_midway != other.saved_midway:
        return None
    return first, pair.fetch([RunKey(key.devices, "real", "resumed", _CALLS, key)])[0]


def _fails_alone(pair: Pair, fresh: Timeline, saver: Timeline, names: str) -> Finding | None:
    """`pair.several` has resumed from its own files, and `fresh` ran with none."""
    same, failed = pair.several, endings.failure_of(pair.several)
    if not failed or endings.failure_of(fresh) == failed:
        return None
    _, again = _round_trip(pair, saver) or (None, None)
    if not again or again.has_failed or (same.training and not again.came_to_its_end):
        return None
    text = f"restored from its own checkpoint ({names}), {endings.subject_of(same)} {failed}; "
    return _of_failure(pair, same, f"{text}{pair.there} it does not", saver)


def _add_not_loaded(pair: Pair, saver: Timeline, names: str, concluded: JobConclusions) -> None:
    text = f"the job does not load what it saved ({names})"
    is_untrained = weights.starts_alike(Pair(pair.fewer, saver, pair.fetch))
    if is_untrained or not weights.starts_where_it_was(pair.fewer, saver):
        concluded.open["resuming"] = f"resuming: {text}"
    else:
        concluded.findings.append(_of_saving(pair, f"{text}; {pair.there} it does", saver))


def _add_other_weights(pair: Pair, saver: Timeline, names: str, concluded: JobConclusions) -> None:
    """A job may save averaged or rounded weights on purpose, but then on any devices."""
    text = f"restored from its own checkpoint ({names}), the job has weights that it never had"
    first, again = _round_trip(pair, saver) or (None, None)
    if not (first and again and again.training):
        line = f"resuming: {text}, and {pair.there} it did not save and resume to compare"
        concluded.open["resuming"] = line
    elif weights.starts_where_it_was(again, first):
        text += f" after a step; {pair.there} it goes on with those that it had"
        concluded.findings.append(_of_saving(pair, text, saver))
    else:
        concluded.agree("resuming", f"resuming {pair.there} from {names}")


def _of_saving(pair: Pair, text: str, saver: Timeline, cause: Cause = "checkpoint") -> Finding:
    saved_at: Place = ("operation", saver.processes[0].save_source)
    return pair.finding("resume", cause, text, saved_at, pair.first_call)


def _of_failure(pair: Pair, run: Timeline, text: str, saver: Timeline) -> Finding:
    found = endings.failure_finding(pair, run, text, ("operation", saver.processes[0].save_source))
    of_cause = _of_saving(pair, text, saver).model_dump(include={"cause", "remedy"})
    return found.model_copy(update=of_cause)


def _named(paths: list[str]) -> str:
    """Names files by the folder that has them all, if there is one."""
    return (paths and os.path.commonpath(paths)) or listed(paths)


def _has_resumed(pair: Pair, saver: Timeline) -> bool:
    """Whether a run begins otherwise than the first run on the same devices.

    Other rows show that only where the weights were never trained, since data need not repeat.
    """
    is_shorter = pair.several.is_whole and len(pair.several.training) < len(pair.fewer.training)
    has_other_rows = saver.key.mode == "skipping" and _are_apart(pair)
    if is_shorter or has_other_rows or schedules.differ(pair, 1):
        return True
    same = pair.several
    if any(weights.starts_alike(Pair(same, run, pair.fetch)) for run in (pair.fewer, saver)):
        return False
    if weights.starts_where_it_was(same, saver):
        return True
    (again,) = pair.fetch([_again(same)])  # a seed may come from the clock
    return weights.starts_alike(Pair(again, same, pair.fetch))


def _lost_shards(pair: Pair, names: str, saved_at: SourceLine | None) -> Finding | None:
    """Finds processes that had rows of their own, and have the same ones after resuming."""
    run = pair.several
    if len(run.processes) < 2 or len(pair.steps) < 2 or not batches.same_rows(pair):
        return None
    text = f"restored from their own checkpoint ({names}), the processes go on with the same rows"
    places: list[Place] = [("operation", saved_at), pair.first_call]
    return pair.finding("resume", "data-position", text, *places, remedy=_OWN_POSITION)


def _difference(pair: Pair, fresh: Pair, began: str, saver: Timeline) -> Finding | None:
    same, fewer = pair.several, pair.fewer
    function = same.first_function

    def finding(cause: Cause, text: str) -> Finding:
        return _of_saving(pair, f"{began}, {text}", saver, cause)

    failed = endings.failure_of(fewer, same)
    if failed and not (fresh.fewer.has_failed and endings.failure_of(fresh.fewer) == failed):
        text = f"{began}, {endings.subject_of(fewer)} {failed}; on {same.devices} it does not"
        return _of_failure(pair, fewer, text, saver)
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
    again = pair.fetch(list(map(_again, runs)))
    return all(Pair(a, b, pair.fetch).same_batches for a, b in zip(runs, again, strict=True))


def _again(resumed: Timeline) -> RunKey:
    """Names a second run from the same files."""
    return resumed.key._replace(most_calls=_CALLS - 1)
