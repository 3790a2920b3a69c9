"""The verdict on a script from its calls: failures, caveats, and what was not shown."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, cell, fit, job, judged, said

from replicheck.check.judge import controls, failures
from replicheck.check.judge.job.verdict import settled
from replicheck.model.finding import ScriptResult
from replicheck.model.lock import Lock, Project
from replicheck.model.stack import Stack
from replicheck.model.verdict import Judgement

G = {"gradient": [KERNEL]}
FIT, EVALUATE = call(**G), call("evaluate", number=1, logs=[1.0])
RIGHT, BOTH = job(FIT), job(FIT, EVALUATE)
FIT_AGREED = "agreed: fit at t.py:1: gradients, on 1 batch"
SYNCHRONISE = (
    "use BatchNormalization(synchronized=True), or LayerNormalization or GroupNormalization"
)


def fails(*calls, kind="raised", line="t.py:9", type="ValueError", **notes):
    return job(*calls, kind=kind, type=type, message="no", notes={"raised_at": line, **notes})


def unended(method="fit", ends_script=True, **more):
    error = {"error": "ValueError: no", "ends_script": ends_script}
    return call(method, has_ended=False, **{"at": (method, 1), "rows": [8, 3], **error, **more})


def with_batch_norm(**written):
    own = {"logs": [1.0], "state": [OTHER], **G}
    return job(call(as_written=own | written, has_batch_norm=True, **own))


def test_batch_norm_is_measured_as_written():
    several = with_batch_norm(gradient=[1.23456789 * KERNEL], logs=[2.0], state=[0.5 * OTHER])
    first, second = judged(several, with_batch_norm()).result.caveats
    assert first.text == (
        "fit at t.py:1: BatchNormalization takes its statistics from each replica's rows alone, "
        "which changes the gradient by 23.5%"
    )
    assert second.text == (
        "fit at t.py:1: BatchNormalization's moving statistics follow each replica's rows, and the "
        "first replica's are saved; their change in one step is off by 50%"
    )
    assert [(c.kind, c.ratio, c.error, c.case, c.remedy) for c in (first, second)] == [
        ("batch-norm", 1.234568, 0.234568, None, SYNCHRONISE),
        ("moving-statistics", 0.5, 0.5, "moving_mean_first_replica", SYNCHRONISE),
    ]
    strict = judged(several, with_batch_norm(), strict=True)
    assert (strict.verdict, strict.result.findings, strict.result.caveats) == (
        "broken",
        (first, second),
        (),
    )


def test_batch_norm_is_a_caveat_only_where_it_shows():
    assert judged(with_batch_norm(state=[1.00001 * OTHER]), with_batch_norm()).result.caveats == ()
    assert judged(fit(KERNEL, as_written={"gradient": [OTHER]}), RIGHT).result.caveats == ()
    for skipped in ([], [0 * KERNEL], [np.inf * KERNEL]):  # as after an overflow
        lines = said(with_batch_norm(gradient=skipped, logs=[1.5]), with_batch_norm())
        assert (lines[0], lines[1][-23:]) == ("passed", "changes the logs by 50%")


@pytest.mark.parametrize("kind", ["update", "state", "slots", "logs"])
def test_a_nan_as_written_is_a_finding(kind):
    own = {"gradient": [KERNEL] * 3, kind: [1.0] * 3}
    several = job(call(as_written={kind: [2.0, np.nan, np.nan]}, **own))
    (finding,) = judged(several, job(call(**own))).result.findings
    assert (finding.kind, finding.path, finding.how, finding.step) == (kind, "w", "nonfinite", 1)


def test_draws_that_repeat_are_a_caveat_in_keras_and_a_finding_in_the_script():
    def run(**repeating):
        ops = [{"name": name, "is_keras": is_keras} for name, is_keras in repeating.items()]
        return job(*(call(number=n, random_ops=ops, **G) for n in (0, 1)))

    result = judged(run(a=True, b=True, c=False), run(), devices=4).result
    same = "the same random numbers on every replica, so a batch gets 1/4 as many different ones"
    assert [(f.text, f.kind, f.path, f.ratio, f.case) for f in (*result.caveats, *result.findings)] == [
        (f"fit at t.py:1: a and others draw {same}", "repeated-draws", "a", 0.25, "dropout_masks_repeat"),
        (f"fit at t.py:1: c draws {same}", "repeated-draws", "c", 0.25, None),
    ]  # fmt: skip
    assert result.caveats[0].remedy == (
        "draw with tf.random and no seed, as in tf.nn.dropout(x, rate), which gives each replica "
        "its own numbers"
    )


@pytest.mark.parametrize(
    ("own", "other", "verdict"),
    [("11", "11", "broken"), ("own", "own", "broken"), ("1", "11", "error"), ("unmatched", "unmatched", "error")],
)  # fmt: skip
def test_a_difference_counts_only_with_the_same_random_numbers(own, other, verdict):
    lines = said(fit(OTHER, random_layout=own), fit(KERNEL, random_layout=other))
    excuse = ", but the runs could not be given the same random numbers"
    assert (lines[0], lines[1].endswith(excuse)) == (verdict, verdict == "error")
    assert (
        judged(fit(KERNEL, random_layout=own), fit(KERNEL, random_layout=other)).verdict == "passed"
    )
    assert (
        judged(fit(KERNEL[:3], random_layout=own), fit(KERNEL, random_layout=other)).verdict
        == "broken"
    )


ALONE = "raised ValueError: no; on one device it does not"
IN_FIT = "fit at t.py:1, on the last batch (3 rows)"
BEFORE = "open: evaluate at t.py:2: a run failed before it"
LATE = "what follows t.py:9, where one device also raised ValueError: no"
UNPASSED = "the script raised ValueError: no, and one device did not get past that place"
ENDED = {"notes": {"was_ended": True}}


@pytest.mark.parametrize(
    ("several", "one", "lines"),
    [
        (fails(unended()), BOTH, ["broken", f"{IN_FIT}: {ALONE}", BEFORE]),
        (fails(unended()), fails(FIT), ["broken", f"{IN_FIT}: {ALONE}"]),
        (fails(unended(at=None)), RIGHT, ["broken", f"fit at t.py:1: {ALONE}"]),
        (fails(FIT), RIGHT, ["broken", f"t.py:9: {ALONE}", FIT_AGREED]),
        (fails(FIT), fails(FIT, EVALUATE), ["broken", f"t.py:9: {ALONE}", FIT_AGREED, BEFORE]),
        (fails(FIT), fails(FIT), ["passed", FIT_AGREED, f"open: {LATE}"]),
        (fails(FIT), fails(FIT, line="t.py:10"), ["error", UNPASSED, FIT_AGREED]),
        (fails(FIT), fails(FIT, type="KeyError"), ["error", UNPASSED, FIT_AGREED]),
        (fails(FIT), job(FIT, **ENDED), ["error", UNPASSED, FIT_AGREED]),
        (RIGHT, fails(FIT), ["error", "on one device alone, the script raised ValueError: no", FIT_AGREED]),
        (job(call(phases={"validation": {"batch_sizes": [], "own_batch_size": 0, "last_batch": "run"}})), RIGHT, ["error", "has no batch for the validation of fit at t.py:1"]),
        (job(unended(ends_script=False)), RIGHT, ["error", "captured nothing: it called no Keras method, no step and no replicheck_probe.record"]),
        (
            job(unended(ends_script=False), EVALUATE),
            BOTH,
            ["broken", f"{IN_FIT}: {ALONE}", "agreed: evaluate at t.py:2: logs, on 1 batch"],
        ),
    ],
)  # fmt: skip
def test_a_failure_is_a_finding_where_one_device_gets_past_it(several, one, lines):
    assert said(several, one) == lines


@pytest.mark.parametrize(
    ("kind", "word"), [("raised", "raises"), ("hung", "hangs"), ("crashed", "crashes")]
)
def test_a_failure_has_its_phase(kind, word):
    stopped = unended(at=("validation", 0), phase="validation", error=None, ends_script=False)
    (finding,) = judged(fails(stopped, kind=kind), RIGHT).result.findings
    assert (finding.phase, finding.kind, finding.step, finding.devices) == (
        "validation",
        word,
        0,
        2,
    )
    (finding,) = judged(fails(FIT, kind=kind), RIGHT).result.findings
    assert (finding.phase, finding.kind, finding.text[:6], finding.devices) == (
        "script",
        word,
        "t.py:9",
        2,
    )


def test_a_call_that_fails_on_one_device_is_no_pass_and_hides_no_earlier_finding():
    broken = unended("evaluate", number=1)
    problem = "on one device, the script failed in evaluate at t.py:2: raised ValueError: no"
    assert said(fails(FIT, broken), fails(FIT, broken))[:2] == ["error", problem]
    lines = said(fails(call(gradient=[2 * KERNEL]), broken), fails(FIT, broken))
    assert (lines[0], lines[2]) == ("broken", f"open: {problem}")


@pytest.mark.parametrize(("method", "verdict"), [("fit", "error"), ("predict", "passed")])
def test_an_error_that_the_script_catches_on_one_device_too(method, verdict):
    same = job(FIT, unended(method, ends_script=False, number=1))
    lines = said(same, same)
    assert lines[0] == verdict
    assert any(
        line.endswith(f"{method} at t.py:2 raised on one device: ValueError: no") for line in lines
    )


def test_an_error_under_any_strategy_is_a_finding_if_it_is_the_strategys():
    broken = fails(unended(), has_strategy=True)
    text = (
        "raised ValueError: no; under a strategy one device does too, and without one it does not"
    )
    for without in (RIGHT, fails(FIT)):
        assert said(broken, broken, controls={"without-strategy": without})[:2] == [
            "broken",
            f"{IN_FIT}: {text}",
        ]
    assert judged(broken, broken, controls={"without-strategy": broken}).verdict == "error"
    assert judged(RIGHT, broken, controls={"without-strategy": RIGHT}).verdict == "error"
    assert said(fails(), fails(), controls={"without-strategy": job()})[:2] == ["broken", text]


def test_an_error_that_the_hooks_cause_is_no_finding():
    assert said(fails(unended()), RIGHT, controls={"unwatched": RIGHT})[:2] == [
        "error",
        "replicheck's hooks break the script, which with them raised ValueError: no",
    ]
    assert (
        judged(fails(unended()), RIGHT, controls={"unwatched": fails(unended())}).verdict
        == "broken"
    )


def test_calls_that_do_not_repeat_on_one_device_are_inconclusive():
    twice = fit(2 * KERNEL)
    assert said(twice, RIGHT, controls={"again": twice}) == [
        "error",
        "the script does not repeat on one device: fit at t.py:1, step 0: the gradient of w is "
        "2.00x that in another run",
    ]
    assert judged(twice, RIGHT, controls={"again": RIGHT}).verdict == "broken"
    assert (
        judged(twice, RIGHT, controls={"again": fit(1.005 * KERNEL)}, rtol=0.01).verdict == "broken"
    )


RECORDS = job(FIT, recorded={"g": KERNEL})


@pytest.mark.parametrize(
    ("several", "one", "needed"),
    [
        (RIGHT, RIGHT, {}),
        (fit(OTHER), RIGHT, {"again": 1, "explain": 2}),
        (RECORDS, RECORDS, {"again": 1}),
        (fails(FIT), RIGHT, {}),
        (job(), RIGHT, {}),
        (fails(unended()), RIGHT, {"unwatched": 2}),
        (fails(unended(), kind="crashed"), RIGHT, {"unwatched": 2}),
        (fails(unended(), kind="hung"), RIGHT, {}),
        (fails(), fails(unended(), has_strategy=True), {"without-strategy": 1}),
        (fails(), fails(unended(), has_strategy=True, kind="hung"), {}),
        (fails(), fails(has_strategy=True, raised_in="numpy"), {}),
        (fails(), fails(raised_in="keras"), {}),
        *((fails(), fails(has_strategy=True, raised_in=name), {"without-strategy": 1}) for name in ("keras", "tf_keras", "tensorflow")),
    ],
)  # fmt: skip
def test_a_further_run_is_made_only_where_it_could_change_the_verdict(several, one, needed):
    found = controls.needed(cell(), several(2), one(1), judged(several, one), True)
    assert {name: control.devices for name, control in found.items()} == needed


def test_a_model_that_keras_refuses_is_a_finding_once_and_comes_first():
    several = job(
        *(call(number=n, build_error="RuntimeError: no", gradient=[OTHER]) for n in (0, 1))
    )
    first, *others = judged(several, job(FIT, call(number=1, **G))).result.findings
    text = "fit at t.py:1: under a strategy, Keras first calls the model, which raises RuntimeError: no"
    assert (first.text, first.kind, first.remedy) == (text, "raises", "give the model a call()")
    assert [finding.kind for finding in others] == ["gradient"] * 2
    assert judged(several, several, devices=1).verdict == "passed"


SECOND = call(number=1, **G)
ONLY_ONE = "only one of the two runs came to it"
IDLE = call(is_distributed=False, **G)
FLAG = "it has no strategy or distribution, and --distribute runs it under the usual one"
BY_HAND = "make the model under a strategy or a distribution, or shard the batch"


@pytest.mark.parametrize(
    ("several", "one", "verdict", "line"),
    [
        (RIGHT, BOTH, "passed", f"open: evaluate at t.py:2: {ONLY_ONE}"),
        (job(FIT, SECOND), RIGHT, "error", f"fit at t.py:2: {ONLY_ONE}"),
        (job(FIT, SECOND), job(FIT, **ENDED), "passed", f"open: fit at t.py:2: {ONLY_ONE}"),
        (job(FIT, **ENDED), job(FIT, SECOND), "passed", f"open: fit at t.py:2: {ONLY_ONE}"),
        (job(EVALUATE, **ENDED), job(EVALUATE, FIT), "error", f"fit at t.py:1: {ONLY_ONE}"),
        (job(IDLE), RIGHT, "error", f"never used its devices in fit at t.py:1; {FLAG}"),
        (job(IDLE, notes={"has_strategy": True}), RIGHT, "error", f"never used its devices in fit at t.py:1; {BY_HAND}"),
        (job(IDLE, EVALUATE), BOTH, "error", f"never used its devices in fit at t.py:1; {BY_HAND}"),
        (job(IDLE, SECOND), job(FIT, SECOND), "passed", "open: fit at t.py:1 on several devices: its model is not distributed"),
        (job(EVALUATE, EVALUATE), job(EVALUATE), "passed", "agreed: evaluate at t.py:2: logs, on 1 batch (2 calls)"),
        (job(call("evaluate", logs=[0.0])), None, "error", "nothing in evaluate at t.py:1 could be compared"),
        (job(call("load", rows=[], weights=[KERNEL])), None, "error", f"never used its devices in load at t.py:1; {BY_HAND}"),
        (job(FIT, notes={"unchecked_update": "t.py:5"}), None, "error", "on one device, the script trains outside any step that can be checked, at t.py:5; put that in a function under jit, pmap or strategy.run, or record its gradients with replicheck_probe.record"),
        (job(FIT, notes={"unchecked_update": "t.py:5"}, recorded={"g": KERNEL}), None, "passed", "agreed: recorded by the script: all values (1; allowed 1.0e-04)"),
        (job(FIT, recorded={"a": 1.5, "b": 2.5}), job(FIT, recorded={"a": 1.5}, **ENDED), "passed", FIT_AGREED),
        (job(FIT, recorded={"a": 1.5}, **ENDED), job(FIT, recorded={"a": 1.5, "b": 2.5}), "passed", FIT_AGREED),
        (fit(KERNEL, last_batch="not reached"), None, "passed", "open: the last batch of fit at t.py:1: the data is too long to read to its end, and its length is not known"),
        (fit(KERNEL, last_batch="left out", logs=[1.0, 1.0], rows=[8]), fit(KERNEL, OTHER, logs=[1.0, 2.0], rows=[8, 3]), "passed", "open: the last batch of fit at t.py:1: its size depends on the number of devices"),
        (fit(KERNEL, clipping={"clipnorm": []}), None, "passed", "open: clipnorm: it never fired in fit at t.py:1"),
    ],
)  # fmt: skip
def test_what_was_not_shown_is_said(several, one, verdict, line):
    lines = said(several, one or several)
    assert (lines[0], line in lines) == (verdict, True), lines


@pytest.mark.parametrize(("several", "one"), [([0], []), ([], [0])])
def test_clipping_that_fired_in_either_run_is_not_listed(several, one):
    runs = (fit(KERNEL, clipping={"clipnorm": steps}) for steps in (several, one))
    assert said(*runs) == ["passed", FIT_AGREED]


@pytest.mark.parametrize(
    ("count", "last"),
    [(8, "fit at t.py:1, step 0: the logged m7"), (9, "and 1 more, listed in the record")],
)
def test_a_reason_lists_the_first_findings(count, last):
    several, one = (fit(KERNEL, logs=[{f"m{i}": f for i in range(count)}]) for f in (2.0, 1.0))
    judgement = judged(several, one)
    assert judgement.reason.splitlines()[-1].startswith(last)
    assert len(judgement.result.findings) == count


@pytest.mark.parametrize(
    ("module", "advice"),
    [
        ("tf_keras.src", "add tf-keras with --stack s+tf-keras==VERSION, or with --stack requirements.txt"),
        ("cv2", "add opencv-python-headless with --stack s+opencv-python-headless==VERSION, or with --stack requirements.txt"),
        ("jax.old.name", "its jax is 0.5.0, so name another with --stack"),
    ],
)  # fmt: skip
def test_a_missing_import_is_never_a_later_line_to_pass_over(module, advice):
    same = fails(FIT, missing_module=module)
    reason = f"on one device, the script imports {module}, which the stack lacks; {advice}"
    assert said(same, same)[:2] == ["error", reason]


def test_a_project_may_have_the_missing_import_in_an_extra():
    lock = Lock.model_construct(project=Project())
    stack = Stack("s", "uv.lock", packages={"jax": "0.5.0"}, lock=lock)
    failure = failures.own_failure(
        replace(cell(), stack=stack), fails(FIT, missing_module="six")(2)
    )
    assert failure.endswith("uv.lock+six==VERSION, or with an --extra or --group that has it")


@pytest.mark.parametrize(
    ("awaits", "verdict"), [("job", "passed"), ("moved rows", "error"), (None, "error")]
)
def test_an_agreeing_job_settles_only_steps_that_were_left_to_it(awaits, verdict):
    unsettled = Judgement("error", "its steps cannot be replayed", ScriptResult(awaits=awaits))
    assert settled(unsettled).verdict == verdict
