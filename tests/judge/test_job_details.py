"""Small rules of the comparison of calls, each at the place where it decides."""

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, cell, findings, fit, job, judged, said, side
from test_job_gate import REDRAWN, change, wrong
from test_job_verdict import FIT, RIGHT, fails, unended

from replicheck.check.judge import failures, verdict
from replicheck.check.judge.calls import metrics
from replicheck.check.judge.calls.noise import Noise
from replicheck.check.judge.calls.series import paired
from replicheck.check.judge.calls.values import RunValues
from replicheck.judge.error_messages import one_line
from replicheck.upgrade.changes import classify


def noise(*runs, least=0.0):
    return Noise([RunValues(run(1)).of_phase("fit0", "fit") for run in runs], least)


def test_noise_is_the_worst_of_its_steps():
    own = {"a": KERNEL, "b": KERNEL}
    nudged = [{"a": 1.5 * KERNEL, "c": KERNEL}, {"a": 1.25 * KERNEL}, {"a": KERNEL}]
    measured = noise(fit(own, own, nudged={"gradient": nudged}))
    assert measured.worst("gradient", ["a", "b", "c"]) == pytest.approx(0.5)
    assert measured.of_each("gradient", ["a", "b"]) == {"a": pytest.approx(0.5)}
    assert measured.tolerance("gradient", ["a"]).weight_noise == {"a": pytest.approx(0.5)}
    assert noise(RIGHT, least=0.25).worst("gradient", ["w"]) == 0.25


def test_a_step_that_one_device_lacks_is_held_against_zeros():
    ((_, wanted),) = paired({1: {"w": KERNEL}}, {}, ["w"])[1].values()
    assert not wanted.any()


def test_counts_are_looked_at_metric_by_metric():
    wanted = {"x/mean/total": np.array(0.5), "x/hits/total": np.array([3.0, 3.0])}
    first, second = (wanted | {"x/hits/total": np.array(hits)} for hits in ([4.0, 4.0], [3.0, 4.0]))
    found = metrics.flipped_counts({0: first, 1: second}, {0: wanted, 1: wanted}, 1)
    assert found == {"x/hits/total": pytest.approx(2**0.5)}
    assert metrics.factor({0: {"n": np.array(1.0)}}, {0: {"n": np.array(0.0)}}, "n", 2) == 1


def test_a_metric_with_a_factor_has_no_prediction_to_spare():
    def run(*totals):
        return fit(KERNEL, KERNEL, metrics=[{"m/n": total} for total in totals])

    assert judged(run(2.0, 2.5), run(1.0, 1.0)).verdict == "broken"
    assert judged(run(2.0, 1.0), run(1.0, 1.0)).verdict == "broken"


@pytest.mark.parametrize(("step", "kinds"), [(0, ["logs"]), (1, ["logs", "metrics"])])
def test_metrics_are_compared_up_to_the_first_wrong_log(step, kinds):
    logs = [1.0 + (n >= step) for n in range(2)]
    several = fit(KERNEL, KERNEL, logs=logs, metrics=[1.3, 1.3])
    found = judged(several, fit(KERNEL, KERNEL, logs=[1.0] * 2, metrics=[1.1] * 2)).result.findings
    assert sorted(finding.kind for finding in found) == kinds


def test_a_counter_is_compared_up_to_the_first_wrong_gradient():
    several, one = (fit(f * KERNEL, slots=[{"n": np.array(f)}]) for f in (2, 1))
    assert [finding.kind for finding in judged(several, one).result.findings] == ["gradient"]


def test_a_slot_or_a_log_that_one_device_lacks_is_a_finding():
    assert judged(fit(KERNEL, slots=[1.5]), RIGHT).verdict == "broken"
    assert judged(fit(KERNEL, logs=[1e-7]), RIGHT).verdict == "broken"


def test_strays_do_not_add_up():
    def run(stray, log):
        steps = [stray * KERNEL] * 2 + [KERNEL] * 3
        return fit(*steps, logs=[1.0] * 4 + [log])

    assert [judged(run(1.01, log), run(1, 1.0)).verdict for log in (1.009, 1.015)] == [
        "passed",
        "broken",
    ]


@pytest.mark.parametrize("kind", ["logs", "outputs", "state"])
def test_what_is_not_finite_on_one_device_is_listed(kind):
    run = fit(KERNEL, **{kind: [{"lost": np.nan}]})
    assert "open: in fit at t.py:1, what is not finite on one device: lost" in said(run, run)


def test_noisy_logs_are_named():
    several, one = fit(KERNEL, logs=[1.5]), fit(KERNEL, logs=[1.0], nudged={"logs": [2.0]})
    assert said(several, one)[-1].startswith("open: the logs of fit at t.py:1 (w): a change")


def test_a_kind_agrees_on_the_batches_on_which_all_its_values_do():
    run = fit(
        KERNEL,
        KERNEL,
        logs=[
            {"a": 1.0},
            {"a": 1.0, "b": 1.0},
        ],
    )
    other = fit(KERNEL, KERNEL, logs=[{"a": 1.0, "b": 1.0}, {"b": 1.0}])
    for own in (run, other):
        assert said(own, own)[1].endswith("gradients, on 2 batches; logs, on 1 batch")


def test_a_last_batch_of_two_rows():
    several, one = (fit(KERNEL, KERNEL, f * KERNEL, rows=[8, 1, 2]) for f in (2, 1))
    assert findings(several, one)[0].startswith("on the last batch (2 rows)")
    assert said(one, one)[1].endswith("the last of 2 rows")


def test_the_run_with_fewer_batches_sets_the_end():
    several, one = fit(KERNEL, rows=[8]), fit(KERNEL, OTHER, rows=[7, 3])
    assert said(several, one) == ["passed", "agreed: fit at t.py:1: gradients, on 1 batch"]


def test_a_wrong_shape_in_a_later_batch():
    def run(length):
        return job(call("predict", outputs=[KERNEL] * 2, shape=[np.array([8]), np.array([length])]))

    (finding,) = judged(run(4), run(8)).result.findings
    assert (finding.how, finding.text.partition(": ")[2]) == (
        "shape",
        "the array of w has the shape [4], and [8] on one device",
    )


def test_a_nan_that_one_device_has_too_is_not_from_how_it_is_written():
    own = {"gradient": [KERNEL], "logs": [np.nan]}
    assert (
        judged(job(call(as_written={"logs": [np.nan]}, **own)), job(call(**own))).verdict
        == "passed"
    )


def test_one_device_has_no_caveats():
    run = job(call(gradient=[KERNEL], random_ops=[{"name": "a", "is_keras": True}]))
    assert judged(run, run, devices=1).result.caveats == ()


def test_a_caught_error_is_placed_in_its_phase():
    long = "ValueError: " + "Traceback (most recent call last):\n" * 20 + "a: b\nc"
    caught = unended(ends_script=False, at=("validation", 0), error=long)
    later = call("evaluate", number=1, logs=[1.0])
    (finding,) = judged(job(caught, later), job(FIT, later)).result.findings
    assert (finding.phase, finding.text.partition("raised ")[2][:19]) == (
        "validation",
        "ValueError: a: b c;",
    )
    assert one_line("Traceback\n" + "x" * 390) == "Traceback " + "x" * 390


def test_each_call_that_was_not_reached_is_listed():
    later = [call("evaluate", number=n, logs=[1.0]) for n in (1, 2)]
    assert sum("a run failed before it" in line for line in said(fails(FIT), job(FIT, *later))) == 2


def test_a_validation_whose_last_batch_was_not_reached_is_named():
    run = job(FIT, call(number=1, phase="validation", logs=[1.0], last_batch="not reached"))
    assert said(run, run)[-1].startswith("open: the last batch of the validation of fit at t.py:2")


def test_an_error_that_ends_the_script_on_one_device_is_said_once():
    assert not any("raised on one device:" in line for line in said(RIGHT, fails(unended())))


def test_a_problem_on_one_device_or_in_the_hooks_comes_first():
    second = call(number=1, gradient=[KERNEL], random_layout="unmatched")
    other = call(number=1, gradient=[OTHER], random_layout="unmatched")
    assert said(job(other, FIT), fails(second, unended()))[1].startswith(
        "on one device, the script"
    )
    lines = said(
        fails(other, unended()), job(second, FIT), controls={"unwatched": job(second, FIT)}
    )
    assert lines[1].startswith("replicheck's hooks break the script")


def test_caveats_are_findings_only_on_request():
    run = job(call(gradient=[KERNEL], random_ops=[{"name": "a", "is_keras": True}]))
    assert verdict.judge(cell(), run(2), run(1), {}).verdict == "passed"
    assert verdict.judge_reference(cell().reference, run(1)).reason.endswith("calls: 1)")


def test_rtol_holds_for_recorded_values_and_between_stacks():
    several, one = (job(recorded={"g": f * KERNEL}) for f in (1.01, 1))
    assert [judged(several, one, rtol=r).verdict for r in (None, 0.05)] == ["broken", "passed"]
    of = cell(rtol=0.05).reference
    assert (
        classify(*(side(run, run, of) for run in (RIGHT, fit(1.01 * KERNEL)))).kind == "unchanged"
    )


def test_a_factor_between_stacks_is_not_the_device_count():
    found = classify(*(side(run, run, cell().reference) for run in (RIGHT, fit(2 * KERNEL))))
    assert found.reason.endswith("2.00x that on the baseline")


def test_a_fault_that_comes_a_step_earlier_is_worse():
    assert change(wrong(1, 2), wrong(2, 2, **REDRAWN)).kind == "still-broken"
    assert change(wrong(1, np.nan), wrong(1, np.nan, **REDRAWN)).kind == "still-broken"
    assert change(wrong(1, 0), wrong(1, 0, **REDRAWN)).kind == "still-broken"
    assert change(wrong(1, 1, np.nan), wrong(1, np.nan, 1, **REDRAWN)).kind == "regressed"


def test_other_draws_in_one_call_count_for_the_whole_script():
    def run(kernel, draws):
        return job(
            call(gradient=[kernel], random_layout="own"),
            call(number=1, gradient=[np.nan * KERNEL]),
            draws=draws,
        )

    found = classify(*(side(r, r, cell().reference) for r in (run(KERNEL, "a"), run(OTHER, "b"))))
    assert "other random numbers" in found.uncompared


@pytest.mark.parametrize(
    "pair",
    "PIL:pillow absl:absl-py bs4:beautifulsoup4 dateutil:python-dateutil dotenv:python-dotenv hydra:hydra-core skimage:scikit-image sklearn:scikit-learn yaml:pyyaml".split(),  # noqa: SIM905
)
def test_a_missing_module_names_its_package(pair):
    module, package = pair.split(":")
    assert f"add {package} with" in failures.own_failure(cell(), fails(missing_module=module)(2))


def test_an_error_only_on_several_devices_is_the_scripts_own_beside_a_late_one():
    assert side(fails(FIT, line="t.py:7"), fails(FIT), cell()).has_own_failure
    assert side(fails(unended()), fails(unended()), cell()).has_own_failure


@pytest.mark.parametrize(("old", "new", "kind"), [(1, 1, "still-broken"), (1, 0, "regressed"), (0, 1, "still-broken")])  # fmt: skip
def test_with_other_draws_a_wrong_value_must_not_come_earlier(old, new, kind):
    def off_at(step, kernel, draws):
        def run(steps):
            return job(call(gradient=steps, random_layout="own"), draws=draws)

        return run([kernel[::-1] if n == step else kernel for n in range(2)]), run([kernel] * 2)

    assert change(off_at(old, KERNEL, "a"), off_at(new, OTHER, "b")).kind == kind


def test_a_metric_that_each_of_two_replicas_updates_agrees():
    assert judged(fit(KERNEL, metrics=[3.0]), fit(KERNEL, metrics=[1.5])).verdict == "passed"


def test_recorded_values_with_other_draws_are_wrong_alike_to_two_decimals():
    def runs(factor, kernel, draws):
        return [job(recorded={"g": f * kernel}, draws=draws) for f in (factor, 1)]

    assert change(runs(2, KERNEL, "a"), runs(2.001, OTHER, "b")).kind == "still-broken"
