"""Classes one checkpoint on one number of devices, by what each stack does with the same file."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from replicheck.check.checkpoint_files import Loaded, SaveProblems, Stage
from replicheck.check.judge import loaded_state
from replicheck.check.judge.calls.comparison import CallComparison
from replicheck.check.judge.calls.conclusions import Conclusions
from replicheck.judge.difference_text import ON_THE_BASELINE
from replicheck.judge.error_messages import one_line
from replicheck.model.finding import Finding
from replicheck.model.trace import TRAINING
from replicheck.record.gate_json import Class
from replicheck.upgrade.script_calls import FROM_THE_GRADIENT

_STAGES: dict[Stage, str] = {"predict": "the predictions", "step": "the next step"}


@dataclass(frozen=True)
class Crossed:
    kind: Class
    text: str
    not_compared: Sequence[str] = ()  # what could not be compared, and why


@dataclass(frozen=True)
class Sides:
    """The loads of one checkpoint."""

    before: Loaded
    after: Loaded
    alone: tuple[Loaded, Loaded]  # the same on one device, where the noise is measured
    of_script: (
        Conclusions  # how the script's own calls differ between the stacks, with no checkpoint
    )
    rtol: float | None = None


@dataclass
class _Calls:
    harm: list[str] = field(default_factory=list)
    agreed: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)


def classify(sides: Sides) -> Crossed:
    before, after = sides.before, sides.after
    for name, side in (("baseline", before), ("candidate", after)):
        if side.record.problem:
            return Crossed("inconclusive", f"on the {name}, {one_line(side.record.problem)}")
    if not before.has_loaded:
        return _without_a_control(sides)
    options = f" with {' and '.join(before.record.options)}" if before.record.options else ""
    if not after.has_loaded:
        failure = one_line(after.failures["load"])
        return Crossed("regressed", f"loads{options} only on the baseline; the candidate {failure}")
    state = loaded_state.compare(before, after)
    if state.harm:
        return Crossed("regressed", f"loads wrong: the candidate {', and '.join(state.harm)}")
    calls = _Calls()
    for stage in _STAGES:
        _compare(stage, sides, bool(state.gained), calls)
    if calls.harm:
        return Crossed("regressed", f"loads wrong: {calls.harm[0]}")
    if not state.agreeing:
        return Crossed("inconclusive", "the baseline's load restores nothing to compare with")
    parts = ", ".join(state.agreement + calls.agreed)
    agreed = f"loads{options}, and agrees with the baseline in {parts}"
    return Crossed("unchanged", "; ".join([agreed, *state.remarks]), calls.not_compared)


def new_save_errors(before: SaveProblems | None, after: SaveProblems | None) -> dict[str, str]:
    """The saves that raise only on the candidate, by line, in two runs on as many devices."""
    if not (before and after):
        return {}
    return {line: error for line, error in after.errors.items() if line not in before.errors}


def _without_a_control(sides: Sides) -> Crossed:
    """The baseline cannot load its own file. It may still have the state that it saved."""
    before, after = sides.before, sides.after
    failure = f"the baseline {one_line(before.failures['load'])}"
    if not after.has_loaded:
        gap = "neither stack loads it, so nothing was compared"
        return Crossed("still-broken", f"neither stack loads it; {failure}", [gap])
    if not before.state:
        gap = "the baseline cannot load it, so the candidate's load had nothing to agree with"
        return Crossed("fixed", f"only the candidate loads it; {failure}", [gap])
    state, calls = loaded_state.compare(before, after), _Calls()
    state.allow_for_unsaved_slots()
    for stage in _STAGES:
        _compare(stage, sides, False, calls)
    if harm := [*(f"the candidate {text}" for text in state.harm), *calls.harm]:
        return Crossed("regressed", f"loads wrong, with no error: {harm[0]}; {failure}")
    agreed = f"it agrees with what was saved in {', '.join(state.agreement + calls.agreed)}"
    text = "; ".join([f"only the candidate loads it, and {agreed}", *state.remarks, failure])
    return Crossed("fixed", text, calls.not_compared)


def _compare(stage: Stage, sides: Sides, has_gained: bool, calls: _Calls) -> None:
    before, after, what = sides.before, sides.after, _STAGES[stage]
    if stage in before.failures:
        calls.not_compared.append(
            f"{what}: on the baseline too, that {one_line(before.failures[stage])}"
        )
        return
    if not _has(before, stage):
        return
    if stage in after.failures:
        calls.harm.append(f"on the candidate, {what} {one_line(after.failures[stage])}")
        return
    if not _has(after, stage):
        calls.not_compared.append(
            f"{what}: on the candidate, the script did not get through that call"
        )
        return
    concluded = _shown(stage, after, before, sides)
    if concluded.findings:
        # Where the two differ, one device shows which of them is right.
        against_one = _shown(stage, after, sides.alone[0], sides)
        concluded = against_one if against_one.agreed and not against_one.findings else concluded
    own = [found for found in concluded.findings if not _differs_anyway(found, sides.of_script)]
    if own and stage == "step" and has_gained:
        calls.not_compared.append(f"{what}: the candidate restores more, and so takes another")
    elif own:
        calls.harm.append(f"in {what}, {own[0].text}")
    elif concluded.findings:
        calls.not_compared.append(
            f"{what}: that call differs between the stacks with no checkpoint too"
        )
    elif concluded.inconclusive or not concluded.agreed:
        calls.not_compared.append(
            f"{what}: {next(iter(concluded.inconclusive), 'it gave nothing that could differ')}"
        )
    else:
        calls.agreed.append(f"{what} ({'; '.join(concluded.agreed)})")


def _shown(stage: Stage, actual: Loaded, expected: Loaded, sides: Sides) -> Conclusions:
    noise = [side.evidence for side in sides.alone]
    comparison = CallComparison(
        actual.evidence, expected.evidence, 1, sides.rtol, ON_THE_BASELINE, noise
    )
    concluded = Conclusions()
    for phase in comparison.phases:
        if _stage_of(phase.place.phase) == stage:
            phase.add_to(concluded)
    return concluded


def _has(side: Loaded, stage: Stage) -> bool:
    return any(_stage_of(call.method) == stage for call in side.record.calls)


def _stage_of(method: str) -> Stage:
    return "step" if method in TRAINING else "predict"


def _differs_anyway(finding: Finding, of_script: Conclusions) -> bool:
    """Whether the script's own calls show a difference that would cause this one."""
    alike = (f for f in of_script.findings if _stage_of(f.phase) == _stage_of(finding.phase))
    kinds = {other.kind for other in alike}
    follows = finding.kind in FROM_THE_GRADIENT and not kinds.isdisjoint(FROM_THE_GRADIENT)
    return follows or finding.kind in kinds
