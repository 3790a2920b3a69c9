"""Which further runs a verdict asks for, and what each of them then decides."""

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, cell, fit, job, judged, said

from replicheck.check.judge import controls, failures, verdict
from replicheck.model.finding import Finding, ScriptResult
from replicheck.model.sandbox import SandboxReport
from replicheck.model.verdict import Judgement
from replicheck_probe._check.job import controls as job_controls

FIT = call(gradient=[KERNEL])
STEP = call("train_step", function="step", is_functional=True, update=[KERNEL])
WORKS = job(FIT)
EXCUSED = call(gradient=[OTHER], random_layout="unmatched")  # another reason for no pass
FAILED = "raised ValueError: no"
SKIPPED = "open: the steps after t.py:9, where the script raises only if steps are skipped"


def raises(*calls, code="model.save()", notes=None, **fields):
    source = {"file": "t.py", "line": 9, "function": "main", "code": code}
    notes = {"raised_at": "t.py:9", "raised_source": source, **(notes or {})}
    return job(*calls, kind="raised", type="ValueError", message="no", notes=notes, **fields)


def needed(several, one, is_first=False):
    found = controls.needed(cell(), several(2), one(1), judged(several, one), is_first)
    return {name: own.devices for name, own in found.items()}


@pytest.mark.parametrize(
    ("as_written", "expected"),
    [
        (WORKS, "passed"),
        (job(FIT, notes={"was_ended": True}), "broken"),
        (raises(FIT), "broken"),
    ],
)
def test_an_error_is_excused_only_if_the_whole_job_gets_past_it(as_written, expected):
    lines = said(raises(FIT), WORKS, controls={"as-written": as_written})
    assert (lines[0], lines[-1] == SKIPPED) == (expected, expected == "passed")


def test_so_is_one_on_one_device():
    assert said(WORKS, raises(FIT), controls={"as-written-alone": WORKS})[::2] == [
        "passed",
        SKIPPED,
    ]
    assert said(WORKS, raises(FIT))[:2] == ["error", f"on one device alone, the script {FAILED}"]


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (raises(FIT), True),
        (raises(STEP), False),
        (raises(STEP, notes={"not_reached": ["later steps"]}), True),
        (WORKS, False),
    ],
)
def test_skipping_can_be_to_blame_only_where_something_was_skipped(run, expected):
    assert failures.may_be_from_skipping(run(2)) is expected


@pytest.mark.parametrize(
    ("code", "as_written", "expected"),
    [
        ("assert accuracy > 0.9", job(FIT, notes={"was_ended": True}), "error"),
        ("assert accuracy > 0.9", raises(FIT), "broken"),
        ("asserted()", job(FIT, notes={"was_ended": True}), "broken"),
    ],
)
def test_an_assertion_that_real_steps_do_not_reach_is_inconclusive(code, as_written, expected):
    lines = said(raises(FIT, code=code), WORKS, controls={"as-written": as_written})
    reason = f"the script {FAILED}, but its steps were skipped; give it fewer of them"
    assert (lines[0], lines[1] == reason) == (expected, expected == "error")
    assert not failures.is_own_test(WORKS(2))


def sandbox(*blocked, **refused):
    return SandboxReport(means="mounts", blocked=blocked, refused=refused)


def test_an_error_is_no_finding_if_the_sandbox_stopped_only_that_run():
    report = sandbox("data.example", a="It is old", b="It is a pipe")
    assert said(raises(EXCUSED, sandbox=report), WORKS)[:2] == [
        "error",
        f"the script {FAILED} (it has no network, and could not reach data.example: fetch the data "
        "once yourself, or pass --network) (its write to b was refused, since it is a pipe: have "
        "it write to a file in its working folder, or pass --no-sandbox)",
    ]
    assert said(raises(FIT, sandbox=report), job(FIT, sandbox=report))[0] == "broken"
    three = sandbox(a="It is old", b="It is new", c="It is a pipe")
    assert failures.own_failure(cell(), raises(sandbox=three)(2)).count("its write to") == 1


def spins(*calls, **fields):
    own = {"message": "did not end", "seconds": 600, "busy": True, "milestones": {}} | fields
    return job(*calls, kind="hung", **own)


QUICK = job(FIT, milestones={"last": "end", "seconds_after": {"start": 1}})


def test_a_hang_says_where_it_waits():
    stuck = "did not end, and made no progress for 600 s"
    assert said(spins(FIT), QUICK)[1] == f"{stuck}; on one device it does not"
    assert said(spins(FIT, blocked_in=["wait", "fit"]), QUICK)[1].startswith(f"{stuck} in wait;")


def test_a_hang_that_does_not_come_again_is_the_first_reason():
    several = spins(EXCUSED)
    assert needed(spins(FIT), QUICK, is_first=True) == {"hangs-again": 2}
    judgement = verdict.judge(cell(), several(2), QUICK(1), {"hangs-again": QUICK(2)})
    assert judgement.reason.endswith("600 s, but not in a second run; check it again")


def test_runs_that_were_ended_at_other_lines_are_no_pass():
    def stalled(line):
        return job(FIT, notes={"stall": {"lines": [line], "recent_lines": [line]}})

    assert said(stalled("a"), stalled("b"))[1].startswith("the script stayed at a while one device")


def test_one_device_that_comes_to_a_new_call_has_got_past_an_error():
    def alone(came):
        return job(FIT, notes={"was_ended": True, "came_to_new_call": came})

    assert [said(raises(FIT), alone(came))[0] for came in (True, False)] == ["broken", "error"]


def predicts(outputs, **notes):
    return job(call("predict", outputs=[outputs]), notes={"has_strategy": True} | notes)


def test_a_prediction_that_is_empty_under_a_strategy_is_held_against_one_without():
    empty, right = predicts(np.zeros(0)), predicts(KERNEL, has_strategy=False)
    assert needed(empty, empty) == {"without-strategy": 1}
    assert needed(predicts(KERNEL), predicts(KERNEL)) == {}
    assert said(empty, empty, controls={"without-strategy": right})[0] == "broken"
    assert said(empty, empty, controls={"without-strategy": right}, devices=1)[0] == "error"
    assert failures.why_unusable(cell(), empty(2)) is None
    assert failures.why_unusable(cell(1), empty(1)).startswith("captured nothing")
    assert controls.reason_to_stop(cell(), job(call("predict", rows=[8]))(2), None) is None
    assert controls.reason_to_stop(cell(), WORKS(2), None) is None


def test_the_run_without_a_strategy_is_no_reference_for_one_device():
    one, without = fit(KERNEL), {"without-strategy": fit(2 * KERNEL)}
    assert said(one, one, controls=without, devices=1)[0] == "passed"


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (job(notes={"framework": "tf1"}), "trains in sessions, whose steps cannot be replayed"),
        (job(call(rows=[], not_replayed="no")), "could not give fit at t.py:1 its batch: no"),
    ],
)
def test_a_run_without_values_says_why(run, reason):
    assert failures.why_unusable(cell(), run(2)) == reason


@pytest.mark.parametrize(
    ("most", "fewer", "expected"),
    [
        (WORKS, [raises(), raises()], True),
        (raises(FIT), [raises()], True),
        (raises(FIT, notes={"runs_whole": True}), [raises()], False),
        (job(), [raises()], False),
        (WORKS, [raises(), job()], False),
        (WORKS, [raises(FIT)], False),
    ],
)
def test_a_script_needs_its_mesh_if_it_starts_only_on_the_most_devices(most, fewer, expected):
    assert controls.may_need_its_mesh(most(4), [run(1) for run in fewer]) is expected


def test_the_controls_of_a_job_that_need_a_new_process_have_the_probes_names():
    assert {job_controls.REPEAT, job_controls.BARE} <= set(controls.IN_A_NEW_PROCESS)


def test_the_suspects_are_the_steps_that_differ_unless_one_has_an_excuse():
    def finding(**place):
        return Finding(phase="fit", kind="gradient", devices=2, text="", **place)

    found = (finding(call="a", step=2), finding(call="a"), finding(step=3))
    judgements = [Judgement("broken", "", ScriptResult(findings=found)), Judgement("error", "")]
    assert controls.suspects(judgements) == {"a": [2, 0], "": [3]}
    excused = Judgement("error", "", ScriptResult(awaits="moved rows"))
    assert controls.suspects([*judgements, excused]) is None


def with_other_numbers(gradient, **more):
    return job(call(gradient=[gradient], random_layout="unmatched", **more))


def test_a_difference_with_an_excuse_awaits_moved_rows_once():
    several, one = with_other_numbers(OTHER), with_other_numbers(KERNEL)
    assert judged(several, one).result.awaits == "moved rows"
    assert needed(several, one) == {"again": 1, "explain": 2}
    explained = verdict.judge(cell(), several(2), one(1), {"explain": several(2)})
    assert (explained.verdict, explained.result.awaits) == ("error", None)


def test_a_replay_settles_a_difference_only_on_the_devices_that_it_ran_on():
    several, one = with_other_numbers(OTHER), with_other_numbers(KERNEL)
    replay = with_other_numbers(OTHER, dealt={"gradient": [KERNEL]})
    verdicts = [
        verdict.judge(cell(), several(2), one(1), {"explain": replay(devices)}).verdict
        for devices in (2, 4)
    ]
    assert verdicts == ["passed", "error"]
    assert verdict.judge(cell(), several(2), one(1), {"explain": job()(2)}).verdict == "error"


def test_the_steps_count_as_compared_if_they_agree_or_differ():
    assert judged(WORKS, WORKS).result.compared == ("the steps",)
    assert judged(fit(2 * KERNEL), WORKS).result.compared == ("the steps",)
    assert judged(raises(call(has_ended=False, rows=[])), WORKS).result.compared == ()
    assert judged(WORKS, WORKS).result.awaits is None


def test_a_step_that_cannot_be_replayed_awaits_the_job_only_if_it_is_distributed():
    def awaited(is_distributed):
        own = {"function": "step", "is_distributed": is_distributed}
        refused = call("train_step", number=1, rows=[], not_replayed="no", **own)
        run = job(call("eval_step", logs=[1.0], **own), refused)
        return judged(run, run).result.awaits

    assert (awaited(True), awaited(False)) == ("job", None)
    refused = call("train_step", number=1, function="step", rows=[], not_replayed="no")
    assert judged(job(call(gradient=[OTHER]), refused), job(FIT, refused)).result.awaits is None
