"""Joins what the job as written showed with the verdict on the script's steps."""

from dataclasses import replace

from replicheck.check.judge import failures
from replicheck.check.judge.job import endings
from replicheck.check.judge.job.comparison import JobComparison
from replicheck.check.judge.job.timeline import Timeline
from replicheck.check.judge.verdict import IS_REFERENCE, reason_of
from replicheck.model.cell import Cell
from replicheck.model.finding import Aspect, ScriptResult
from replicheck.model.outcome import Evidence
from replicheck.model.verdict import Judgement

_OF_ANY_JOB: tuple[Aspect, ...] = (
    "first weights",
    "batches",
    "trained weights",
    "reported results",
)
_ASPECTS: dict[str, Aspect] = {
    "first-weights": "first weights",
    "batch": "batches",
    "schedule": "learning rates",
    "trained-weights": "trained weights",
    "result": "reported results",
    "resume": "resuming",
    "processes": "several processes",
}


def has_no_step(evidence: Evidence) -> bool:
    """Whether a run that was to check steps ended well, and found none."""
    is_blank = not (evidence.trace.calls or evidence.values or evidence.trace.empty_records)
    return evidence.outcome.kind == "returned" and is_blank


def needs_job(cell: Cell, steps: Judgement, evidence: Evidence, reference: Evidence) -> bool:
    """Whether the job could add anything. A fault in a step would only show there again."""
    if steps.verdict != "error":
        return steps.verdict == "passed"
    has_run = evidence.outcome.kind == reference.outcome.kind == "returned"
    return has_run and not failures.idle_devices(cell, evidence)


def without_job(steps: Judgement, why: str | None = None) -> Judgement:
    if not steps.result:
        return steps
    lines = (*steps.result.not_reached, f"the job as it is written: {why}") if why else None
    update = {"not_compared": _OF_ANY_JOB, "not_reached": lines or steps.result.not_reached}
    return replace(steps, result=steps.result.model_copy(update=update))


def with_job(steps: Judgement, job: JobComparison, strict: bool) -> Judgement:
    concluded, before = job.concluded, steps.result or ScriptResult()
    findings, caveats = concluded.findings, concluded.caveats
    if strict:
        findings, caveats = [*findings, *caveats], []
    is_stopped = bool(concluded.findings or concluded.inconclusive)
    agreed = [f"as written: {'; '.join(concluded.agreed.values())}"] if concluded.agreed else []
    reasons = [steps.reason] * (steps.verdict == "error") + concluded.inconclusive
    is_settled = before.awaits == "job" and not is_stopped and job.shows_the_same_training
    if is_settled:
        before = before.model_copy(update={"not_reached": (steps.reason, *before.not_reached)})
        steps, reasons = Judgement("passed", f"agrees with the job {job.real.there}"), []
    left_out = (*concluded.open, *(_OF_ANY_JOB if is_stopped else ()))
    if is_settled:
        before, left_out = before.model_copy(update={"compared": ()}), ("the steps", *left_out)
    compared = [*concluded.agreed, *(_ASPECTS[f.kind] for f in findings if f.kind in _ASPECTS)]
    result = ScriptResult(
        findings=tuple(findings),
        caveats=(*before.caveats, *caveats),
        agreed=(*before.agreed, *agreed),
        not_reached=(*before.not_reached, *reasons[not findings :], *concluded.open.values()),
        compared=(*before.compared, *dict.fromkeys(compared)),
        not_compared=tuple(a for a in dict.fromkeys(left_out) if a not in compared),
        does_not_repeat=before.does_not_repeat,
    )
    if findings:
        return Judgement("broken", reason_of(findings), result)
    return Judgement("error", reasons[0], result) if reasons else replace(steps, result=result)


def settled(judgement: Judgement) -> Judgement:
    """Passes a run on one device whose steps were left to the job, once that has agreed."""
    if judgement.result and judgement.result.awaits == "job":
        return Judgement("passed", IS_REFERENCE)
    return judgement


def of_job_alone(job: JobComparison, why: str, needs_results: bool, strict: bool) -> Judgement:
    """The verdict where no step was checked. `why` is what the script did instead."""
    steps = Judgement("passed", f"agrees with the job {job.real.there}, as it is written")
    judgement = with_job(steps, job, strict)
    assert judgement.result
    result = judgement.result.model_copy(
        update={"not_compared": ("the steps", *judgement.result.not_compared)}
    )
    if judgement.verdict == "passed" and (lacking := job.why_no_pass(needs_results)):
        is_broken = job.real.fewer.has_failed and not job.real.fewer.has_steps
        return Judgement("error", lacking if is_broken else f"{why}. As written, {lacking}", result)
    return replace(judgement, result=result)


def of_reference(run: Timeline, fewest: int) -> Judgement:
    """The verdict on a run that is compared with no other. `fewest` devices are the reference."""
    failed = endings.failure_of(run)
    if run.devices < fewest:
        return Judgement(
            "skipped", f"needs {fewest} devices; on {run.devices}, the script {failed}"
        )
    if problem := endings.problem_of(run) or (None if run.has_steps else failed):
        return Judgement("error", f"the script {problem}")
    return Judgement("passed", IS_REFERENCE)
