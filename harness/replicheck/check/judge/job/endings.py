"""Compares how two runs of a job ended, and the processes of one with each other."""

import linecache
import os
import re

from replicheck.check.judge import failures
from replicheck.check.judge.job.pair import JobConclusions, Pair, Place, counted
from replicheck.check.judge.job.timeline import Timeline, training_calls
from replicheck.judge.difference_text import listed
from replicheck.model.finding import Finding
from replicheck.model.trace import SourceLine

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.+)$', re.MULTILINE)


def failure_of(run: Timeline, other: Timeline | None = None) -> str | None:
    """How the run failed by its own fault."""
    return failures.own_failure(run.cell, run.evidence, other.evidence if other else None)


def problem_of(run: Timeline, other: Timeline | None = None) -> str | None:
    """Why a run is no evidence, though the script is not at fault."""
    if failure_of(run, other):
        return None
    return failures.why_cut_short(run.cell, run.evidence)


def compare(pair: Pair, concluded: JobConclusions) -> bool:
    """Adds what the endings show. Returns whether the runs can be compared any further."""
    several, fewer = pair.several, pair.fewer
    for run, other, where in ((fewer, None, f" {pair.there}"), (several, fewer, "")):
        if problem := problem_of(run, other):
            concluded.inconclusive.append(f"as it is written, the job{where} {problem}")
            return False
    if finding := _uneven_stop(pair) or _collision(pair):
        concluded.findings.append(finding)
    elif failed := failure_of(several, fewer):
        _add_failure(pair, failed, concluded)
    elif failed := failure_of(fewer):
        concluded.open["the end of the job"] = f"the end of the job, which {pair.there} {failed}"
    return not (concluded.findings or concluded.inconclusive)


def has_stalled_alone(several: Timeline, fewer: Timeline) -> bool:
    """Whether it was ended for long work where the other went on. That may be a hang."""
    return _has_stalled(several) and not _has_stalled(fewer) and gets_past(fewer, several)


def gets_past(run: Timeline, failed: Timeline) -> bool:
    """Whether `run` got past the place at which the other one ended."""
    if run.came_to_its_end:
        return True
    if not failed.training:
        return len(run.processes[0].calls) > len(failed.processes[0].calls) + 1
    return run.examples > 1.1 * failed.examples + 2 * failed.training[0].size and (
        len(run.training) > len(failed.training) + 1
    )


def failure_finding(pair: Pair, run: Timeline, text: str, *first: Place) -> Finding:
    """The failure of a run, at the line that raised or at which it was last seen."""
    trace, kind = run.evidence.trace, failures.KINDS[run.evidence.outcome.kind]
    process = run.processes[_failed_rank(run)]
    inside = None if process.open_function is None else process.functions[process.open_function]
    places: list[Place] = [*first, ("operation", trace.raised_source or _crashed_at(run))]
    if inside:
        places += [("function", inside.step_source), ("call", inside.call_source)]
    places.append(("call", process.position))
    return pair.finding(kind, "hangs" if kind == "hangs" else "raises", text, *places)


def subject_of(run: Timeline) -> str:
    """Names the job, or its process that failed."""
    count = len(run.processes)
    return f"process {_failed_rank(run)} of {count}" if count > 1 else "the job"


def compare_processes(pair: Pair, concluded: JobConclusions) -> None:
    """Adds a file that several processes write anew."""
    processes = pair.several.processes
    if len(processes) > 1:
        concluded.agree("several processes", f"{len(processes)} processes")
    if finding := _shared_file(pair):
        concluded.findings.append(finding)


def _collision(pair: Pair) -> Finding | None:
    """Processes that write one file raise in some runs, at the line that writes it."""
    finding, raised = _shared_file(pair), pair.several.evidence.trace.raised_source
    is_there = finding and raised and (finding.line, finding.code) == (raised.line, raised.code)
    return finding if is_there else None


def _shared_file(pair: Pair) -> Finding | None:
    processes = pair.several.processes
    for path, source in processes[0].overwritten.items():
        writers = [str(n) for n, process in enumerate(processes) if path in process.overwritten]
        if len(writers) > 1:
            name = os.path.relpath(path, pair.several.cell.workload.folder)
            text = f"processes {listed(writers)} all write {name}, and so overwrite each other"
            return pair.finding("processes", "shared-file", text, ("operation", source), path=name)
    return None


def _add_failure(pair: Pair, failed: str, concluded: JobConclusions) -> None:
    several, fewer = pair.several, pair.fewer
    when = f"after {counted(len(several.training), 'training step')}, " * bool(several.training)
    said = f"{when}{subject_of(several)} {failed}"
    if failures.is_stopped_where_one_device_is_not(several.evidence, fewer.evidence):
        concluded.inconclusive.append(said)
    elif failures.fail_alike(several.evidence, fewer.evidence):
        where = several.evidence.trace.raised_at
        line = f"what follows {where}, where the job {pair.there} also {failed}"
        concluded.open["the end of the job"] = line
    elif several.processes[0].shortened_at and several.evidence.outcome.kind == "raised":
        # The cut may be to blame, but so may a later epoch, which no other run has reached.
        concluded.inconclusive.append(f"{said}, but a fit was cut short; give it fewer epochs")
    elif not gets_past(fewer, several):
        concluded.inconclusive.append(f"{said}, and {pair.there} it did not get past that place")
    elif pair.skips and failures.is_own_test(several.evidence):
        concluded.inconclusive.append(f"{said}, but its steps were skipped; give it fewer of them")
    elif excuse := _excuse(pair):
        concluded.inconclusive.append(f"{said}, {excuse}")
    else:
        concluded.findings.append(
            failure_finding(pair, several, f"{said}; {pair.there} it does not")
        )
        concluded.failed = several


def _excuse(pair: Pair) -> str | None:
    """Runs the job again without hooks in its steps. A hang would cost a second deadline."""
    run = pair.several
    if run.evidence.outcome.kind == "hung":
        return None
    (again,) = pair.fetch([run.as_control("repeat" if pair.skips else "bare")])
    if failure_of(again):
        return None
    return "but not in a second run" if pair.skips else "but not without replicheck's hooks"


def _uneven_stop(pair: Pair) -> Finding | None:
    run = pair.several
    counts = [len(training_calls(process)) for process in run.processes]
    is_waiting = any(process.ending == "left-behind" for process in run.processes)
    if not (is_waiting or (run.came_to_its_end and len(set(counts)) > 1)):
        return None
    ended = [rank for rank, process in enumerate(run.processes) if not process.ending]
    first = min(ended or range(len(counts)), key=counts.__getitem__)
    last = max(range(len(counts)), key=lambda n: (bool(run.processes[n].ending), counts[n]))
    other = run.processes[last]
    text = f"process {first} came to its last line after {counted(counts[first], 'training step')}"
    text += f", while process {last} " + (
        "still waits for it" if is_waiting else f"took {counts[last]}"
    )
    return pair.finding("processes", "uneven-stop", text, ("call", other.position), pair.first_call)


def _crashed_at(run: Timeline) -> SourceLine | None:
    """The script's innermost line in the stack that Python prints on a fatal signal."""
    stack = run.evidence.log.partition("\nCurrent thread 0x")[2].partition("\n\n")[0]
    for file, line, function in _FRAME.findall(stack):
        if file.startswith(f"{run.cell.workload.folder}/") and "/site-packages/" not in file:
            code = linecache.getline(file, int(line)).strip()
            return SourceLine(file=file, line=int(line), function=function, code=code)
    return None


def _failed_rank(run: Timeline) -> int:
    """In a hang, it is the process that has come the least far, for which the others wait."""
    if (rank := run.evidence.trace.failed_process) is not None:
        return rank
    progress = [(len(p.calls), p.open_function is not None) for p in run.processes]
    return progress.index(min(progress))


def _has_stalled(run: Timeline) -> bool:
    return any(process.ending == "stalled" for process in run.processes)
