"""The comparison of all else that a call gives: updates, slots, state, logs, metrics and outputs."""

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, findings, fit, job, judged, said

TWICE = "is 2.00x that on one device (the device count)"


def trains(steps=1, **parts):
    return fit(*[KERNEL] * steps, **parts)


def verdict(*arguments, **options):
    return judged(*arguments, **options).verdict


@pytest.mark.parametrize(
    ("kind", "subject"),
    [
        ("update", "the update of w"),
        ("slots", "the optimizer's variable w"),
        ("state", "the change in w"),
        ("logs", "the logged w"),
        ("metrics", "the metric's variable w"),
        ("outputs", "the array of w"),
    ],
)
def test_each_kind_is_compared_and_has_no_step_to_spare(kind, subject):
    def run(last):
        return trains(5, **{kind: [KERNEL] * 4 + [last * KERNEL]})

    assert findings(run(2), run(1)) == [f"step 4: {subject} {TWICE}"]
    assert (verdict(run(1.0002), run(1)), verdict(run(1.00005), run(1))) == ("broken", "passed")
    assert judged(run(2), run(1)).result.findings[0].kind == kind


@pytest.mark.parametrize(
    ("kind", "subject"), [("update", "the whole update"), ("gradient", "the whole gradient")]
)
def test_weights_that_are_all_a_little_off_are_named_together(kind, subject):
    several, one = (job(call(**{kind: [{"a": f * KERNEL, "b": f * OTHER}]})) for f in (1.05, 1))
    assert findings(several, one) == [f"step 0: {subject} is 1.05x that on one device"]


def test_a_result_lists_what_agreed_and_on_how_many_batches():
    def run(factor):
        three = [KERNEL] * 3
        parts = {"update": three, "slots": three, "state": three, "metrics": three}
        return fit(KERNEL, KERNEL, factor * KERNEL, logs=[1.0] * 4, rows=[8, 8, 5], **parts)

    assert said(run(1), run(1)) == [
        "passed",
        "agreed: fit at t.py:1: gradients, updates, optimizer state, non-trainable weights, logs, "
        "metric variables, on 3 batches, the last of 5 rows",
    ]
    assert said(run(2), run(1)) == [
        "broken",
        f"fit at t.py:1, on the last batch (5 rows): the gradient of w {TWICE}",
        "agreed: fit at t.py:1: updates, optimizer state, on 2 batches; non-trainable weights, "
        "logs, metric variables, on 3 batches, the last of 5 rows",
    ]
    assert (
        judged(run(1.00002), run(1)).reason == "agrees with one device (largest difference 2.0e-05)"
    )
    assert (
        judged(run(1), run(1), devices=1).reason == "is the run that the others are compared with"
    )


def test_a_cause_comes_before_its_effects():
    several = fit(KERNEL, 2 * KERNEL, state=[2 * KERNEL] * 2, update=[KERNEL, 2 * KERNEL])
    one = fit(KERNEL, KERNEL, state=[KERNEL] * 2, update=[KERNEL] * 2)
    assert [f.kind for f in judged(several, one).result.findings] == ["state", "gradient"]


@pytest.mark.parametrize("kind", ["update", "slots"])
@pytest.mark.parametrize(("factor", "wanted"), [(1.029, "passed"), (1.031, "broken")])
def test_an_update_may_be_off_by_the_root_of_its_gradients_error(kind, factor, wanted):
    several = fit((1 + 0.99e-4) * KERNEL, **{kind: [factor * KERNEL]})
    assert verdict(several, fit(KERNEL, **{kind: [KERNEL]})) == wanted


@pytest.mark.parametrize(
    ("error", "least", "by_nudge", "is_compared"),
    [(0.9e-3, 0, False, True), (1.1e-3, 0, False, False), (1.1e-3, 0, True, False),
     (0.019, 2e-3, False, True), (0.021, 2e-3, False, False)],
)  # fmt: skip
def test_the_update_of_a_gradient_that_is_mostly_rounding_is_left_out(
    error, least, by_nudge, is_compared
):
    def run(off, factor, **more):
        own = {
            "update": [{"w": KERNEL, "b/c": factor * OTHER}],
            "slots": [{"m": factor * OTHER}],
            "slots_of": [("m", "b/c", "first")],
        }
        return fit({"w": KERNEL, "b/c": 1e-4 * (1 + off) * OTHER}, least_noise=least, **own, **more)

    nudged = {"gradient": [{"w": KERNEL, "b/c": 1e-4 * (1 + error * by_nudge) * OTHER}]}
    lines = said(run(error * (not by_nudge), 3), run(0, 1, nudged=nudged))
    left_out = "open: in fit at t.py:1, the updates of gradients that are mostly rounding: b/c"
    assert (lines[0], left_out in lines) == ("broken" if is_compared else "passed", not is_compared)
    assert sum("3.00x" in line for line in lines) == 2 * is_compared


@pytest.mark.parametrize("rtol", [None, 0.01])
def test_an_update_within_its_noise_and_above_the_limit_is_not_said_to_agree(rtol):
    factor = 1.02 if rtol else 1.2
    several = fit(1.009 * KERNEL, update=[factor * KERNEL], least_noise=2e-3)
    assert said(several, trains(update=[KERNEL]), rtol=rtol) == [
        "passed",
        "agreed: fit at t.py:1: gradients, on 1 batch",
        "open: the updates of fit at t.py:1 (w): a change in the weights' last bit moves them too "
        "far for a comparison",
    ]


@pytest.mark.parametrize(("kind", "steps"), [("update", 1), ("state", 3)])
@pytest.mark.parametrize(("share", "wanted"), [(0.9, "passed"), (1.1, "broken")])
def test_a_change_is_as_coarse_as_its_weight(kind, steps, share, wanted):
    one = trains(3, resolution={"w": 1e-3}, **{kind: [1.0]})
    assert verdict(trains(3, **{kind: [1 + share * steps * 1e-3]}), one) == wanted


@pytest.mark.parametrize(
    ("beside", "seen", "wanted"),
    [(0.1, 0.9e-6, "passed"), (0.1, 1.1e-6, "broken"), (1e3, 0.9e-5, "passed"), (1e3, 1.1e-5, "broken"),
     (np.nan, 1e-9, "broken")],
)  # fmt: skip
def test_a_weight_that_hardly_changes_is_rounding(beside, seen, wanted):
    several = trains(state=[{"other": beside, "mean": seen}])
    assert verdict(several, trains(state=[{"other": beside}])) == wanted


@pytest.mark.parametrize("kind", ["state", "logs", "metrics"])
def test_what_follows_a_stray_gradient_may_stray_as_far(kind):
    def run(stray, *factors):
        return fit(KERNEL, stray * KERNEL, KERNEL, **{kind: [f * KERNEL for f in factors]})

    assert verdict(run(1.01, 1, 1.009, 1.009), run(1, 1, 1, 1)) == "passed"
    for factors in ((1.009, 1, 1), (1, 1, 1.011)):
        assert verdict(run(1.01, *factors), run(1, 1, 1, 1)) == "broken"
    assert len(findings(run(2, 1, 1.009, 1), run(1, 1, 1, 1))) == 2


def test_slots_are_judged_by_role_and_a_counter_is_exact():
    def run(velocity=1.0, count=100000, **more):
        named = {"o/a_m": KERNEL, "o/b_m": OTHER, "o/iteration": count}
        named |= {"o/a_v": velocity * 1e-6 * KERNEL, "o/b_v": velocity * 1e-6 * OTHER}
        slots = [(f"o/{weight}_{role}", weight, role) for weight in "ab" for role in "mv"]
        return trains(slots=[named], slots_of=slots, update=[{"a": KERNEL, "b": OTHER}], **more)

    assert findings(run(1.05), run()) == [
        "step 0: the optimizer's state is 1.05x that on one device"
    ]
    assert (
        "variable o/iteration is 100001, that on one device 100000"
        in findings(run(count=100001), run())[0]
    )
    assert said(run(3, rate=[2.0]), run(rate=[1.0]))[::2] == [
        "passed",
        "open: the updates and the optimizer state of fit at t.py:1: its learning rate differs "
        "between the runs",
    ]
    assert verdict(run(count=7, rate=[2.0]), run(rate=[1.0])) == "broken"


def evaluates(**parts):
    return job(call("evaluate", **parts))


@pytest.mark.parametrize(
    ("seen", "wanted", "answer"),
    [(1.009e-4, 1e-4, "passed"), (1.011e-4, 1e-4, "broken"), (1.04e-8, 1e-8, "passed"), (1.06e-8, 1e-8, "broken")],
)  # fmt: skip
def test_a_small_log_may_be_a_difference_of_large_terms(seen, wanted, answer):
    assert verdict(evaluates(logs=[seen]), evaluates(logs=[wanted])) == answer


def test_a_log_is_shown_with_its_numbers_and_its_place():
    def run(factor, **more):
        return job(
            call(gradient=[KERNEL], logs=[{"loss": 1.5}, {"loss": factor * 1.2345678}], **more)
        )

    words = f"the logged loss {TWICE}: 2.46914 for 1.23457"
    assert said(run(2, rows=[8]), run(1, rows=[8]))[1] == f"fit at t.py:1, in its result: {words}"
    several, one = (run(f, phase="validation", rows=[8, 1]) for f in (2, 1))
    assert (
        said(several, one)[1]
        == f"the validation of fit at t.py:1, on the last batch (1 row): {words}"
    )
    several, one = (job(call("test_on_batch", logs=[f])) for f in (np.nan, 1.0))
    assert said(several, one)[1] == "test_on_batch at t.py:1: the logged w is not finite"


@pytest.mark.parametrize(
    ("factors", "last", "step"),
    [
        ([4, 4, 4], 8, None),
        ([0.25, 0.25, 0.25], 8, None),
        ([2, 2, 2], 8, 1),
        ([4, 16, 64], 8, 2),  # it compounds, and the logs do not show that yet
        ([4, 4, 3], 8, 3),
        ([4, 4, 3], 3, None),  # a replica has no row, and counts nothing
        ([1, 1, 3], 3, 3),
    ],
)
def test_a_metric_may_count_each_replica(factors, last, step):
    def run(factors):
        totals = [{"m/total": f * 1.7} for f in (0, *factors)]
        return evaluates(logs=[1.0] * 4, metrics=totals, rows=[8, 8, 8, last])

    result = judged(run(factors), run([1, 1, 1]), devices=4).result
    assert [finding.step for finding in result.findings] == [step] * bool(step)


def test_the_variables_behind_a_wrong_log_are_no_second_finding():
    several = evaluates(logs=[1.0, 3.0], metrics=[0.7, 2.1])
    assert len(findings(several, evaluates(logs=[1.0, 1.0], metrics=[0.7, 0.7]))) == 1


def counting(right, log="accuracy", rows=100, **more):
    variables = {"accuracy/total": right, "accuracy/count": rows, "loss/total": 0.7}
    return evaluates(
        logs=[{"loss": 0.7, log: right / rows}], metrics=[variables], rows=[rows], **more
    )


@pytest.mark.parametrize(
    ("right", "more", "rtol", "wanted"),
    [
        (51, {}, None, "passed"),
        (51, {"log": "head_accuracy"}, None, "passed"),
        (51, {"log": "inaccuracy"}, None, "broken"),
        (51, {}, 1e-3, "broken"),
        (52, {}, None, "broken"),
        (50.5, {}, None, "broken"),
        (np.inf, {}, None, "broken"),
        (52, {"least_noise": 2e-4, "rows": 60}, None, "passed"),
        (53, {"least_noise": 2e-4, "rows": 60}, None, "broken"),
        (54, {"least_noise": 2e-4, "rows": 200}, None, "passed"),
        (55, {"least_noise": 2e-4, "rows": 200}, None, "broken"),
    ],
)
def test_rounding_may_move_a_prediction_across_a_threshold(right, more, rtol, wanted):
    lines = said(counting(right, **more), counting(50, **more), rtol=rtol)
    assert lines[0] == wanted
    told = "open: in evaluate at t.py:1, counts that rounding moved by a prediction: accuracy/total"
    assert wanted == "broken" or told in lines


def test_a_flipped_count_excuses_no_nan():
    several = evaluates(logs=[{"auc": np.nan}], metrics=[{"auc/true": [4, 2]}])
    assert (
        verdict(several, evaluates(logs=[{"auc": 0.5}], metrics=[{"auc/true": [4, 3]}])) == "broken"
    )


def test_outputs_of_another_shape_are_named_by_that():
    several, one = (job(call("predict", outputs=[KERNEL], shape=[[rows, 3]])) for rows in (16, 8))
    (finding,) = judged(several, one).result.findings
    assert (finding.kind, finding.path, finding.step) == ("outputs", "w", 0)
    assert finding.text.endswith("the array of w has the shape [16, 3], and [8, 3] on one device")


@pytest.mark.parametrize(
    ("kind", "subject"), [("weights", "the loaded w"), ("slots", "the optimizer's variable w")]
)
def test_what_is_loaded_is_compared(kind, subject):
    def run(factor):
        loaded = {"weights": [KERNEL], "slots": [KERNEL]} | {kind: [factor * KERNEL]}
        return job(call(gradient=[KERNEL]), call("load", rows=[], **loaded))

    assert said(run(1), run(1))[-1] == "agreed: load at t.py:1: weights, optimizer state"
    assert said(run(2), run(1))[1:-2] == [f"load at t.py:1: {subject} {TWICE}"]


GROWS = (
    "open: the updates and the optimizer state of fit at t.py:1: its loss depends on a batch size "
    "that grows with the devices"
)


@pytest.mark.parametrize(
    ("tiled", "seen", "wanted"),
    [
        (1.019, 1, "passed"),
        (1.019, 0.5, "broken"),
        (4.07, 0.5, "passed"),
        (4.07, 1, "broken"),
        (1.021, 0.5, "error"),
        (4.09, 0.5, "error"),
        (2, 1, "passed"),
        (2, np.nan, "broken"),
    ],
)
def test_a_batch_that_grows_with_the_devices(tiled, seen, wanted):
    """The runs get 8 rows, where the script has 4 on two devices and 2 on one."""
    growth = {"own_rows": {"gradient": [KERNEL]}, "tiled_rows": {"gradient": [tiled * KERNEL]}}
    one = trains(batch=2, update=[KERNEL], **growth)
    lines = said(fit(seen * KERNEL, batch=4, update=[seen * KERNEL]), one)
    assert (lines[0], GROWS in lines) == (wanted, tiled > 1.02)
    if wanted == "error":
        assert lines[1].endswith(
            ", but its batch grows with the devices, and its loss is neither a mean nor a sum over "
            "the rows; give it one global batch size"
        )
    assert said(one, one, devices=1) == [
        "passed",
        "agreed: fit at t.py:1: gradients, updates, on 1 batch",
    ]


@pytest.mark.parametrize(
    ("tiled", "seen", "wanted"),
    [(4, 0.5, "passed"), (4, 1, "passed"), (4, 0.25, "broken"), (3, 0.5, "error")],
)
def test_a_log_that_grows_with_the_rows_may_be_a_count(tiled, seen, wanted):
    one = evaluates(
        logs=[1.5], metrics=[1.5], batch=2, own_rows={"logs": [1.0]}, tiled_rows={"logs": [tiled]}
    )
    assert verdict(evaluates(logs=[seen * 1.5], metrics=[0.1], batch=4), one) == wanted
