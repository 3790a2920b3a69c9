"""Why a run of a script gave no values, or not all: by its own fault, or by another's."""

import re

from replicheck.check.judge.calls.findings import CallPlace
from replicheck.judge import hangs, machine_errors
from replicheck.judge.difference_text import listed
from replicheck.judge.error_messages import describe_failure, one_line
from replicheck.model.cell import Cell
from replicheck.model.finding import Finding
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.trace import CheckedCall

_OWN_TEST = re.compile(r"(assert|raise|sys\.exit|exit)\b")
KINDS = {"raised": "raises", "hung": "hangs", "crashed": "crashes"}
_FRAMEWORKS = ("keras", "tf_keras", "tensorflow")
# The packages whose name on the index is not the one that is imported.
_PACKAGES = {
    "PIL": "pillow",
    "absl": "absl-py",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "hydra": "hydra-core",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def own_failure(cell: Cell, evidence: Evidence, reference: Evidence | None = None) -> str | None:
    """How the script failed, where neither the machine nor a deadline too short is to blame."""
    failure = _failure(cell, evidence, reference)
    return failure and failure + _what_the_sandbox_stopped(evidence.outcome)


def is_stopped_where_one_device_is_not(evidence: Evidence, reference: Evidence) -> bool:
    """Whether the sandbox refused this run something that the run on one device never asked for."""

    def stopped(run: Evidence) -> set[str]:
        report = run.outcome.sandbox
        return {*report.blocked, *report.refused} if report else set()

    return bool(stopped(evidence) - stopped(reference))


def _what_the_sandbox_stopped(outcome: Outcome) -> str:
    report, words = outcome.sandbox, ""
    if report and report.blocked:
        words += (
            f" (it has no network, and could not reach {listed(report.blocked)}: fetch the data "
            "once yourself, or pass --network)"
        )
    for path, why in list(report.refused.items())[-1:] if report else ():
        words += (
            f" (its write to {path} was refused, since {why[:1].lower()}{why[1:]}: have it write "
            "to a file in its working folder, or pass --no-sandbox)"
        )
    return words


def _failure(cell: Cell, evidence: Evidence, reference: Evidence | None) -> str | None:
    outcome = evidence.outcome
    if outcome.kind == "returned" or _machine_error(cell, evidence):
        return None
    if outcome.kind == "hung":
        return _hang(cell, outcome, reference)
    if outcome.type == "SystemExit":  # an argument parser gives its reason in the log
        printed = evidence.log.rpartition("Traceback (most recent call last)")[0].splitlines()
        return f"exited with {outcome.message}: {printed[-1] if printed else ''}"
    if module := evidence.trace.missing_module:
        return f"imports {module}, which the stack lacks; {_how_to_add(module, cell)}"
    return describe_failure(outcome)


def _hang(cell: Cell, outcome: Outcome, reference: Evidence | None) -> str | None:
    if not hangs.script_hangs(cell, outcome, reference):
        return None
    if reference is None or hangs.seconds_needed(outcome, reference.outcome) is None:
        return describe_failure(outcome)
    place = f" in {outcome.blocked_in[0]}" if outcome.blocked_in else ""
    return (
        f"{outcome.message}, and made no progress for {hangs.seconds_stuck(outcome):.0f} s{place}"
    )


def as_finding(cell: Cell, evidence: Evidence, text: str) -> Finding:
    """The failure of a run, at the step or the line where it happened."""
    call, kind = evidence.trace.open_call, KINDS[evidence.outcome.kind]
    if call is None:
        line = evidence.trace.raised_at if evidence.trace.calls else None
        return CallPlace(cell.devices).finding(kind, f"{line}: {text}" if line else text)
    phase, step = call.at or (call.method, None)
    return CallPlace(cell.devices, call, phase).finding(kind, text, step)


def raises_after_its_calls(evidence: Evidence) -> bool:
    """Whether it raised in a later line of its own, which may have wanted a trained model."""
    trace = evidence.trace
    is_own_line = not (trace.open_call or trace.missing_module or trace.runs_whole)
    return evidence.outcome.kind == "raised" and is_own_line and any(c.phases for c in trace.calls)


def fail_alike(first: Evidence, second: Evidence) -> bool:
    """Whether both raised the same class of error at the same place."""
    ends = {(r.outcome.type, r.trace.raised_at, len(r.trace.ended_calls)) for r in (first, second)}
    return len(ends) == 1 and first.outcome.kind == second.outcome.kind == "raised"


def gets_past(run: Evidence, failed: Evidence) -> bool:
    """Whether `run` got past the place at which the other one failed."""
    if run.outcome.kind == "returned" and not run.trace.was_ended:
        return True
    call, ended = failed.trace.open_call, run.trace.ended_calls
    if call is None and len(failed.trace.calls) < len(ended) + run.trace.came_to_new_call:
        return True
    own = {other.id: other for other in run.trace.calls if other.id in ended}
    if call and not call.is_loop:
        return call.id in own
    steps = [call] if call else failed.trace.calls[-1:]
    return any(
        step.is_loop and step.id in own and _goes_further(own[step.id], step) for step in steps
    )


def _goes_further(step: CheckedCall, failed: CheckedCall) -> bool:
    """Whether a loop's step replayed the batch on which it failed, or took more rows in all."""
    own, other = (next(iter(call.phases.values()), None) for call in (step, failed))
    if own and failed.at and not failed.has_ended:
        return len(own.batch_sizes) > failed.at[1]
    growth = (
        other.own_batch_size / own.own_batch_size if own and other and own.own_batch_size else 1
    )
    return step.count > (failed.count + 1) * growth


def may_be_from_skipping(evidence: Evidence) -> bool:
    """Whether it raised in a line of its own, after calls that were skipped or cut short."""
    trace = evidence.trace
    is_cut = trace.not_reached or any(not call.is_loop for call in trace.calls)
    return raises_after_its_calls(evidence) and bool(is_cut)


def is_own_test(evidence: Evidence) -> bool:
    """Whether the script raised on purpose, as it may for a model that has learned nothing."""
    source = evidence.trace.raised_source
    return bool(source and _OWN_TEST.match(source.code))


def may_be_the_strategy(evidence: Evidence) -> bool:
    """Whether the framework raised under a strategy, so that it may not without one."""
    trace = evidence.trace
    in_framework = bool(trace.open_call) or trace.raised_in in _FRAMEWORKS
    return evidence.outcome.kind == "raised" and trace.has_strategy and in_framework


def why_unusable(cell: Cell, evidence: Evidence) -> str | None:
    """Why a run that did not fail by its own fault still cannot be compared."""
    outcome, trace = evidence.outcome, evidence.trace
    if problem := why_cut_short(cell, evidence):
        return problem
    if (line := trace.unchecked_training) and not evidence.values:
        return (
            f"trains outside any step that can be checked, at {line}; put that in a "
            "function under jit, pmap or strategy.run, or record its gradients with "
            "replicheck_probe.record"
        )
    if not (evidence.has_numbers or (cell.devices > 1 and has_predicted(evidence))):
        if empty := [*trace.empty_records, *evidence.values]:
            return f"captured nothing: all that it recorded is empty ({listed(empty)})"
        if trace.framework == "tf1":
            return "trains in sessions, whose steps cannot be replayed"
        if trace.too_old:
            return f"has no step that can be replayed: that needs {trace.too_old}"
        for call in trace.calls:
            if call.not_replayed:
                return f"could not give {call.title} its batch: {one_line(call.not_replayed)}"
            if empty := [name for name, phase in call.phases.items() if not phase.batch_sizes]:
                return f"has no batch for {call.title_of(empty[0])}"
        if trace.functions:
            return (
                "captured nothing: no training step was found among its compiled functions "
                f"({listed(trace.functions)}); name one of them with --step"
            )
        nothing = (
            "captured nothing: it called no Keras method, no step and no replicheck_probe.record"
        )
        return nothing + _what_the_sandbox_stopped(outcome)
    return idle_devices(cell, evidence)


def has_predicted(evidence: Evidence) -> bool:
    """Whether it made a call whose outputs count even if they are empty."""
    return any(call.method.startswith("predict") and call.phases for call in evidence.trace.calls)


def why_cut_short(cell: Cell, evidence: Evidence) -> str | None:
    """What the machine, replicheck or the deadline did to a run."""
    outcome = evidence.outcome
    if problem := _machine_error(cell, evidence):
        return problem
    if outcome.kind == "hung":
        return f"{describe_failure(outcome)}; raise --deadline{_what_the_sandbox_stopped(outcome)}"
    return None


def idle_devices(cell: Cell, evidence: Evidence) -> str | None:
    outcome = evidence.outcome
    if outcome.devices_found is None:
        return "never used its devices: it imported neither TensorFlow nor JAX"
    idle = machine_errors.idle_devices(cell, outcome)
    if idle and (cell.devices > 1 or cell.device_kind == "gpu"):
        unused = f"never used its devices: no share of the work reached {', '.join(idle)}"
        return f"{unused}; {remedy(evidence)}"
    return None


def remedy(evidence: Evidence) -> str:
    """What to do about a script that leaves its devices idle."""
    trace = evidence.trace
    if any(not call.is_loop for call in trace.calls) and not (
        trace.has_strategy or any(c.is_distributed for c in trace.calls)
    ):
        return "it has no strategy or distribution, and --distribute runs it under the usual one"
    return "make the model under a strategy or a distribution, or shard the batch"


def _how_to_add(module: str, cell: Cell) -> str:
    top = module.partition(".")[0]
    package = _PACKAGES.get(top, top.replace("_", "-"))
    if package in cell.stack.packages:
        return f"its {package} is {cell.stack.packages[package]}, so name another with --stack"
    stack = cell.stack.alias or cell.stack.reference
    is_project = cell.stack.lock and cell.stack.lock.project
    other = "an --extra or --group that has it" if is_project else "--stack requirements.txt"
    return f"add {package} with --stack {stack}+{package}==VERSION, or with {other}"


def _machine_error(cell: Cell, evidence: Evidence) -> str | None:
    """What the machine did wrong. A script may fail before it has any device, by its own fault."""
    if problem := machine_errors.outside_error(evidence):
        return f"could not be checked: {problem}{_what_the_sandbox_stopped(evidence.outcome)}"
    if evidence.outcome.devices_found is None:
        return None
    return machine_errors.wrong_stack_or_devices(cell, evidence.outcome)
