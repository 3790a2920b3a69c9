"""The verdict on steps whose replicas each hold, return or draw a part of something."""

from pathlib import Path

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, job, judged, said
from test_job_loops import TITLE, sgd, step

from replicheck.check.judge.calls.comparison import CallComparison
from replicheck.check.judge.calls.findings import place_fields
from replicheck.check.judge.calls.replica_parts import combined
from replicheck.check.judge.calls.values import RunValues
from replicheck.model.trace import SourceLine


def values_of(run):
    return RunValues(run(1)).of_phase("train_step0", "train_step")


def parts(several, one, devices=2):
    return combined(values_of(several), values_of(one), devices)


def accumulates(mean, **more):
    return step(update=[KERNEL], state=[{"s": OTHER}], replica_mean=[{"s": mean}], **more)


ADDS_UP, WHOLE = accumulates(KERNEL / 2), step(update=[KERNEL], state=[{"s": KERNEL}])


def test_a_variable_to_which_each_replica_adds_its_part_is_left_to_the_job():
    judgement = judged(job(ADDS_UP), job(WHOLE))
    assert judgement.reason == f"in {TITLE}, each replica keeps a part of s"
    assert judgement.result.awaits == "job"
    assert judged(job(accumulates(KERNEL)), job(WHOLE)).verdict == "broken"


@pytest.mark.parametrize(("touched", "expected"), [("s", "error"), ("other", "broken")])
def test_so_is_a_later_step_that_uses_it(touched, expected):
    def applies(factor):
        return step(number=1, update=[factor * KERNEL], state=[{touched: KERNEL}])

    lines = said(job(ADDS_UP, applies(3)), job(WHOLE, applies(1)))
    reason = "open: step() at t.py:2 cannot be replayed: each replica has its own part of a sum"
    assert (lines[0], reason in lines) == (expected, expected == "error")


def test_one_result_that_is_no_mean_leaves_the_later_ones_to_be_combined():
    means = {"drifted": KERNEL, "unknown": 1.0, "rows": OTHER, "r": 7.0}
    several = sgd(state=[{"drifted": OTHER}], outputs=[{"rows": KERNEL}], replica_mean=[means])
    one = sgd(state=[{"drifted": KERNEL}], outputs=[{"rows": KERNEL}], logs=[{"r": 1.0}])
    assert parts(several, one).left_out == ["r"]


@pytest.mark.parametrize("factor", [1, 2], ids=["their mean", "their sum"])
@pytest.mark.parametrize("alike", [0, 1])
def test_a_result_that_the_replicas_share_in_one_step_by_chance_is_combined(alike, factor):
    def run(**more):
        return sgd(update=[KERNEL] * 2, result_sizes={"r": 1}, **more)

    values = [{"r": 0.5}, {"r": 0.75}]
    logs, means = (
        [v if (n == alike) == side else {} for n, v in enumerate(values)] for side in (1, 0)
    )
    one = run(logs=[{"r": factor * value["r"]} for value in values])
    judgement = judged(run(logs=logs, replica_mean=means), one)
    assert (judgement.verdict, "logs" in judgement.result.agreed[0]) == ("passed", True), judgement


def test_each_result_that_fits_no_factor_is_left_out():
    several, one = sgd(replica_mean=[{"a": 7.0, "b": 7.0}]), sgd(logs=[{"a": 1.0, "b": 1.0}])
    assert parts(several, one).left_out == ["a", "b"]


@pytest.mark.parametrize(
    ("more", "devices", "left_out"),
    [
        ({"drift": [{"s": 1.0}], "result_sizes": {"s": 6}}, 2, ["s"]),
        ({"state": [{"s": KERNEL}], "result_sizes": {"s": 6}}, 2, ["s"]),
        ({"state": [{"s": KERNEL}], "result_sizes": {"s": 6}}, 1, []),
        ({"state": [{"t": KERNEL}], "result_sizes": {"t": 6}}, 2, []),
        ({"copied_sizes": {"s": 6}}, 2, ["s"]),
        ({"copied_sizes": {"s": 12}}, 2, []),
        ({"copied_sizes": {"s": 12}}, 1, []),
    ],
)
def test_state_that_is_split_among_the_replicas_is_left_out(more, devices, left_out):
    assert parts(sgd(**more), sgd(result_sizes={"s": 12}), devices).left_out == left_out


def test_a_step_that_draws_its_own_batch_is_no_pass():
    assert said(sgd(has_alike_shards=True), sgd())[1].startswith(f"{TITLE} draws its batch itself")


def test_an_operation_with_no_count_of_its_numbers_has_none():
    several = sgd(random_ops=[{"name": "noise"}])
    one = sgd(random_ops=[{"name": "noise", "distinct_numbers": 4}])
    assert [finding.ratio for finding in judged(several, one).result.findings] == [0]


FIXED = (
    "its shapes are fixed to a batch that grows with the devices, and its results are not those of "
    "one device on one shard; give it one global batch size"
)


@pytest.mark.parametrize(("method", "kind"), [("train_step", "update"), ("eval_step", "logs")])
def test_a_step_with_fixed_shapes_is_excused_in_its_first_step(method, kind):
    def run(**more):
        return job(call(method, function="step", is_functional=True, update=[KERNEL], **more))

    excused = CallComparison(run()(2), run(rows_taken=4)(1), 2).concluded.excused
    assert {text: found.kind for text, found in excused.items()} == {
        f"{TITLE}, step 0: {FIXED}": kind
    }


def test_a_mesh_that_cannot_shrink_excuses_a_factor_once_and_no_nan():
    one = sgd(update=[KERNEL] * 2, miscounts_devices=True)
    assert said(sgd(update=[2 * KERNEL] * 2), one) == [
        "error",
        f"{TITLE}, step 0: the update of w is 2.00x that on one device (the device count), but it "
        "starts only on several devices, and a constant such as a division by their number does "
        "not follow the run on one; let it take the devices that it finds",
        f"open: nothing in {TITLE} could be compared",
    ]
    assert said(sgd(update=[np.nan * KERNEL] * 2), one)[0] == "broken"


def test_differences_of_one_kind_share_an_excuse():
    def run(value, **more):
        return sgd(logs=[{"a": value, "b": value}], random_layout="unmatched", **more)

    assert len(CallComparison(run(2.0)(2), run(1.0)(1), 2).concluded.inconclusive) == 1


def test_weights_that_do_not_move_in_a_step_with_side_effects_are_no_small_update():
    run = job(call(update=[0 * KERNEL]))
    assert said(run, run)[1].endswith("no gradient reached an optimizer, and no weight changed")


@pytest.mark.parametrize(
    ("experiment", "rtol", "expected"),
    [("shifted", None, "passed"), ("shifted", 1e-3, "broken"), ("same", None, "broken")],
)
@pytest.mark.parametrize("side", ["several", "one"])
def test_a_log_may_be_off_by_what_the_last_bits_move_it(side, experiment, rtol, expected):
    def run(name, value):
        moved = {experiment: {"logs": [value + 0.002]}} if name == side else {}
        return sgd(logs=[value], **moved)

    assert judged(run("several", 1.01), run("one", 1.0), rtol=rtol).verdict == expected


@pytest.mark.parametrize(("off", "expected"), [(9e-4, "passed"), (11e-4, "broken")])
def test_a_small_log_has_the_noise_of_its_larger_steps(off, expected):
    def run(last, **more):
        return job(call(gradient=[KERNEL] * 2, logs=[1.0, last], **more))

    one = run(0.01, nudged={"logs": [1.0001]})
    assert judged(run(0.01 + off), one).verdict == expected


def test_a_replay_keeps_the_learning_rates_and_the_matching_random_numbers():
    values = values_of(sgd(rate=[[0.1, 0]], has_matched_random_numbers=True))
    assert values.with_only({}).first("rate")["w"].tolist() == [[0.1, 0]]
    assert (values.in_line, values_of(sgd()).in_line) == ("fixed-random", "whole")


@pytest.mark.parametrize(("callers", "kept"), [((), None), (("t.py:1",), ("t.py:1",))])
def test_a_line_outside_the_folder_keeps_its_whole_path(callers, kept):
    source = SourceLine(file="/lib/t.py", line=1, function="f", code="x", callers=callers)
    fields = place_fields(source, "operation", Path("/scratch"))
    assert (fields["file"], fields["callers"]) == ("/lib/t.py", kept)
