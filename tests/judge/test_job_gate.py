"""The class of a script in a gate, from its calls on the two stacks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, cell, fit, job, side
from test_job_verdict import BOTH, EVALUATE, FIT, RIGHT, fails, unended

from replicheck.check.judge.calls.values import PhaseValues
from replicheck.check.load import ScriptLoader
from replicheck.check.script_options import ScriptOptions
from replicheck.execute.options import RunOptions
from replicheck.model.finding import Finding, ScriptResult
from replicheck.model.stack import Stack
from replicheck.upgrade import script_calls
from replicheck.upgrade.changes import Change, classify


def wrong(*factors, kernel=KERNEL, logs=1.0, draws=None, **more):
    """A script whose gradients on several devices are so many times those on one."""

    def run(factors, log):
        steps = [f * kernel for f in factors]
        return job(call(gradient=steps, logs=[log], random_layout="own", **more), draws=draws)

    return run(factors, logs), run([1] * len(factors), 1.0)


def change(before, after):
    return classify(side(*before, cell()), side(*after, cell()))


REDRAWN = {"kernel": OTHER, "draws": "b"}
RAISES, LATE = (fails(unended()), RIGHT), (fails(FIT), fails(FIT))
WRONG_AND_LATE = (fails(call(gradient=[2 * KERNEL])), fails(FIT))


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (wrong(1), wrong(1), "unchanged"),
        (wrong(2), wrong(1), "fixed"),
        (wrong(1), wrong(2), "regressed"),
        (wrong(2), wrong(2), "still-broken"),
        (wrong(2), wrong(3), "regressed"),
        (wrong(2, 1), wrong(2, 2), "regressed"),
        (wrong(2), wrong(1, logs=2.0), "regressed"),  # the gradient is mended, and the logs break
        (wrong(2), wrong(2, logs=2.0), "regressed"),
        (wrong(np.nan), wrong(np.nan), "still-broken"),
        (wrong(np.nan), wrong(2), "regressed"),
        (wrong(2), wrong(2.03, **REDRAWN), "still-broken"),
        (wrong(2), wrong(2.05, **REDRAWN), "regressed"),
        (wrong(1, np.nan), wrong(np.nan, 1, **REDRAWN), "regressed"),
        (wrong(np.nan, 1), wrong(1, np.nan, **REDRAWN), "still-broken"),
        (RAISES, RAISES, "still-broken"),
        (RAISES, (fit(2 * KERNEL), RIGHT), "regressed"),
        ((fit(2 * KERNEL), RIGHT), RAISES, "regressed"),
        ((fit(2 * KERNEL), RIGHT), (fails(call(gradient=[2 * KERNEL])), RIGHT), "regressed"),
        ((fails(FIT), RIGHT), (fails(call(gradient=[2 * KERNEL])), RIGHT), "regressed"),
        (LATE, LATE, "unchanged"),
        (LATE, (RIGHT, RIGHT), "unchanged"),
        (LATE, (fails(FIT, line="t.py:7"),) * 2, "regressed"),
        (LATE, (fails(FIT, EVALUATE, line="t.py:11"),) * 2, "unchanged"),
        ((BOTH, BOTH), LATE, "regressed"),
        ((fit(2 * KERNEL), RIGHT), LATE, "regressed"),
        (WRONG_AND_LATE, WRONG_AND_LATE, "still-broken"),
        (WRONG_AND_LATE, (fit(2 * KERNEL), RIGHT), "still-broken"),
        ((fit(2 * KERNEL), RIGHT), WRONG_AND_LATE, "regressed"),
    ],
)
def test_the_class_of_a_script(before, after, kind):
    assert change(before, after).kind == kind


def test_a_later_line_that_newly_raises_is_named():
    assert change((RIGHT, RIGHT), LATE) == Change(
        "regressed", "t.py:9: raised ValueError: no", True
    )
    assert not change((fit(2 * KERNEL), RIGHT), LATE).is_new_failure


def noisy(factor):
    return fit(factor * KERNEL, nudged={"gradient": [1.001 * factor * KERNEL]})


def loads(**parts):
    return job(FIT, call("load", rows=[], **parts))


SAME, MOVED = "gives the same values", "its values moved between the stacks: fit at t.py:1, step 0:"
OTHER_DRAWS = "its values differ, but it draws other random numbers on the two stacks"


@pytest.mark.parametrize(
    ("before", "after", "kind", "words"),
    [
        (RIGHT, fit(2 * KERNEL), "regressed", f"{MOVED} the gradient of w is 2.00x that on the baseline"),
        (RIGHT, job(call(gradient=[OTHER]), draws="b"), "regressed", MOVED),
        (wrong(1)[1], wrong(1, **REDRAWN)[1], "unchanged", OTHER_DRAWS),
        (wrong(1)[1], wrong(1, kernel=OTHER)[1], "regressed", MOVED),
        (RIGHT, fit(1.005 * KERNEL), "regressed", MOVED),
        (noisy(1), fit(1.005 * KERNEL), "unchanged", SAME),
        (RIGHT, noisy(1.005), "unchanged", SAME),
        (fit(KERNEL, logs=[{"a": 1.0, "b": 1.0}]), fit(KERNEL, logs=[{"a": 1.0, "c": 1.0}]), "unchanged", SAME),
        (fit(KERNEL, logs=[1.0]), fit(KERNEL, logs=[2.0]), "regressed", MOVED),
        (fit(KERNEL, state=[1.0]), RIGHT, "regressed", MOVED),
        (fit(KERNEL, slots=[1.5], metrics=[1.5]), fit(KERNEL, slots=[2.5], metrics=[2.5]), "unchanged", SAME),
        (loads(weights=[{"a": 1.0, "b": 1.0}], slots=[1.0]), loads(weights=[{"a": 1.0}], slots=[2.0]), "unchanged", SAME),
        (loads(weights=[1.0]), loads(weights=[2.0]), "regressed", "its values moved"),
        (job(FIT, call(number=1, gradient=[KERNEL])), RIGHT, "inconclusive", "between the stacks: fit at t.py:2: only one"),
        (BOTH, job(FIT, unended("evaluate", False, number=1)), "regressed", "its values moved between the stacks: evaluate at t.py:2, on the last batch (3 rows): raised ValueError: no; on the baseline it does not"),
    ],
)  # fmt: skip
def test_the_calls_on_one_device_are_compared_between_the_stacks(before, after, kind, words):
    found = classify(*(side(one, one, cell().reference) for one in (before, after)))
    assert (found.kind, (found.uncompared or found.reason)[: len(words)]) == (kind, words)


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (wrong(2, logs=2.0), wrong(2), "still-broken"),
        (wrong(2, logs=2.0), wrong(1, logs=2.0), "still-broken"),
        (wrong(2, logs=2.0), wrong(3), "regressed"),
        (wrong(2, logs=2.0), wrong(1, logs=3.0), "regressed"),
    ],
)
def test_a_script_may_lose_one_of_its_faults(before, after, kind):
    assert change(before, after).kind == kind


@pytest.mark.parametrize("effect", ["update", "slots"])
def test_what_a_wrong_gradient_hides_is_not_taken_for_mended(effect):
    gradient, hidden = (
        Finding(phase="fit", kind=kind, devices=2, text="") for kind in ("gradient", effect)
    )
    assert script_calls._part_of(hidden) == script_calls._part_of(gradient)
    assert script_calls._part_of(gradient) == (None, "fit", "gradient")


def test_only_findings_are_joined():
    lines = fails(unended()), RIGHT
    one = side(*lines, cell())
    plain = replace(one, record=one.record.model_copy(update={"reason": "a\nb", "result": None}))
    assert plain.reason == "a\nb"


@pytest.mark.parametrize(
    ("script", "python", "end"),
    [
        ("-m train", None, "'-m train' --devices 1,2 --runtime docker"),
        ("-m t -- --devices", "3.11", "'-m t -- --devices' --devices 1,2 --runtime docker --python 3.11"),
    ],
)  # fmt: skip
def test_the_command_that_compares_a_script_again(script, python, end):
    loaded = ScriptLoader(ScriptOptions(), (2,), Path("/scratch")).load_command(script)
    stacks = Stack("a", "main:uv.lock"), Stack("b", "uv.lock", python_flag=python)
    options = RunOptions(runtime="docker")
    command = script_calls.gate_command(replace(cell(), workload=loaded), stacks, options)
    assert command == f"replicheck gate main:uv.lock uv.lock --script {end}"


def test_a_change_has_the_findings_on_one_line():
    assert change(wrong(1), wrong(2, logs=2.0)).reason == (
        "fit at t.py:1, step 0: the gradient of w is 2.00x that on one device (the device count); "
        "fit at t.py:1, step 0: the logged w is 2.00x that on one device (the device count): 2 for 1"
    )


def between(before, after):
    return classify(*(side(one, one, cell().reference) for one in (before, after)))


def test_an_agreement_says_what_was_compared():
    def run(*names):
        logs = [dict.fromkeys(names, 1.0)]
        return job(call(gradient=[KERNEL], logs=logs), call(number=1, gradient=[KERNEL], logs=logs))

    both = "fit at t.py:1: gradients, logs, on 1 batch. fit at t.py:2: gradients, logs, on 1 batch"
    assert between(run("a"), run("a")).reason == f"{SAME} ({both})"
    assert between(run("a", "b"), run("a", "c")).reason == (
        f"{SAME} ({both}); not compared, as only one stack logs them: b, c"
    )


def test_a_script_that_runs_on_one_stack_alone_is_not_compared():
    found = between(fails(), RIGHT)
    why = "it does not run on the baseline, so the two stacks were not compared"
    failure = "raised ValueError: no"
    assert found == Change("fixed", failure, is_about_baseline=True, gap=f"{why}: {failure}")
    assert change(wrong(2), wrong(1)).gap is None


RECORDS = job(recorded={"a": [1.0, 2.0]})
RECORDS_AND_RAISES = job(recorded={"a": [1.0, 2.0]}, kind="raised", type="ValueError", message="no")


@pytest.mark.parametrize(
    ("several", "one", "has_gap"),
    [
        (fails(), RIGHT, True),
        (fails(), RECORDS, True),
        (fails(), job(EVALUATE), True),
        (fails(EVALUATE), BOTH, True),
        (fails(FIT), BOTH, False),
        (fails(EVALUATE), job(EVALUATE), False),
        (RECORDS_AND_RAISES, RECORDS, False),
        (*wrong(2), False),
    ],
)
def test_a_script_that_fails_on_both_stacks_must_first_have_trained(several, one, has_gap):
    found = change((several, one), (several, one))
    gap = f"on both stacks it fails before any step could be compared: {found.reason}"
    assert (found.kind, found.gap) == ("still-broken", gap if has_gap else None)


def idle(**more):
    return job(FIT, devices_used=("cpu:0",), **more), RIGHT


UNUSED = side(*idle(), cell()).reason


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        (idle(), RAISES, Change("regressed", side(*RAISES, cell()).reason, is_new_failure=True)),
        (RAISES, idle(), Change("fixed", side(*RAISES, cell()).reason, uncompared=f"its error is gone, but on the candidate {UNUSED}")),
        (idle(), idle(), Change("inconclusive", f"on the candidate: {UNUSED}", both_only_run=True)),
        (wrong(1), idle(), Change("inconclusive", f"on the candidate: {UNUSED}")),
        (wrong(2), idle(), Change("inconclusive", f"on the candidate: {UNUSED}")),
        (idle(), wrong(2), Change("inconclusive", f"on the baseline: {UNUSED}", is_about_baseline=True)),
        (RAISES, idle(notes={"was_ended": True}), Change("inconclusive", f"on the candidate: {UNUSED}")),
    ],
)  # fmt: skip
def test_where_an_error_begins_or_ends_is_evidence_by_itself(before, after, found):
    assert change(before, after) == found


def test_a_run_on_other_devices_does_not_show_that_an_error_is_gone():
    assert change(RAISES, idle(devices_found=("cpu:0",))).kind == "inconclusive"


def test_another_learning_rate_on_another_stack_is_no_excuse():
    before, after = (fit(KERNEL, update=[n * OTHER], rate=[n * 0.1]) for n in (1, 2))
    assert "the update of w is 2.00x" in between(before, after).reason


def with_constants(own=None):
    """A run whose BatchNormalization was given constants, and perhaps a pass without them."""
    more = {} if own is None else {"own_statistics": {"gradient": [own]}}
    return fit(OTHER, has_fixed_statistics=True, **more)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("fixed", "kind", "uncompared"),
    [
        (with_constants(KERNEL), "unchanged", None),
        (with_constants(2 * KERNEL), "regressed", None),
        (with_constants(), "unchanged", OTHER_DRAWS),
    ],
)
def test_constants_on_one_stack_alone_are_taken_out(fixed, kind, uncompared, order):
    found = between(*(RIGHT, fixed)[::order])
    assert (found.kind, found.uncompared) == (kind, uncompared)


def test_without_a_pass_on_its_own_statistics_the_reason_is_given():
    (doubt,) = script_calls.between_stacks(
        *(side(one, one, cell().reference) for one in (RIGHT, with_constants()))
    ).inconclusive
    assert doubt.endswith(
        ", but BatchNormalization could be synchronised on only one of the stacks"
    )


def test_a_pass_takes_the_place_of_the_compared_one_and_of_no_other():
    steps = {("compared", "logs"): {0: {"w": 1}}, ("nudged", "gradient"): {0: {"w": 2}}}
    values = PhaseValues(None, steps | {("own-statistics", "gradient"): {0: {"w": 3}}})
    plain = values.comparing("own-statistics")
    assert (plain.steps("gradient"), plain.steps("logs")) == ({0: {"w": 3}}, {})
    assert plain.steps("gradient", "nudged") == {0: {"w": 2}}


def test_constants_on_both_stacks_stay():
    assert between(with_constants(KERNEL), with_constants(2 * KERNEL)).kind == "unchanged"


def with_job(*lines, one=RIGHT, several=RIGHT):
    """A script whose steps agree, and whose job has a fault at each of these lines."""
    found = (Finding(phase="job", kind="batch", devices=2, text="rows", line=n) for n in lines)
    own = side(several, one, cell())
    fields = {"verdict": "broken", "reason": "rows", "result": ScriptResult(findings=tuple(found))}
    return replace(own, record=own.record.model_copy(update=fields))


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (with_job(1), with_job(1), "still-broken"),
        (with_job(1, 2), with_job(1), "still-broken"),
        (with_job(1), with_job(2), "regressed"),
        (with_job(1), side(*wrong(2), cell()), "regressed"),
        (side(*wrong(1), cell()), with_job(1), "regressed"),
    ],
)
def test_a_fault_of_the_job_is_old_only_at_the_same_line(before, after, kind):
    assert classify(before, after).kind == kind


def test_a_fault_of_the_job_that_a_wrong_step_hid_is_not_called_new():
    found = classify(side(*wrong(2), cell()), with_job(1))
    assert found == Change("inconclusive", "the baseline's job could not be compared: rows")


@pytest.mark.parametrize("order", [1, -1])
def test_a_script_with_no_step_is_not_compared_between_the_stacks(order):
    plain = side(RIGHT, RIGHT, cell().reference)
    trace = plain.evidence.trace.model_copy(update={"processes": ("one",)})
    of_job = replace(plain, evidence=replace(plain.evidence, trace=trace))
    why = "it has no step that both stacks could be given, so their values were not compared"
    assert classify(*(plain, of_job)[::order]) == Change("unchanged", "works", uncompared=why)


def test_a_wrong_step_is_not_the_same_as_a_fault_of_the_job_beside_it():
    stepwise = side(*wrong(2), cell())
    both = with_job(1, several=wrong(2)[0], one=wrong(2)[1])
    findings = (*both.record.result.findings, *stepwise.findings)
    both.record.result = ScriptResult(findings=findings)
    assert classify(both, stepwise).kind == "regressed"
    assert (side(*wrong(1), cell()).has_compared_job, stepwise.has_compared_job) == (True, False)
