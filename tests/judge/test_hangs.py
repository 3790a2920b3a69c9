"""A hang is told from work, and a gross fault from noise, by comparing with one device."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import KERNEL, call, cell, job, judged, side

import samples
from replicheck.check.judge import controls
from replicheck.check.judge.verdict import judge
from replicheck.judge import case_verdict, hangs
from replicheck.model.trace import Trace
from replicheck.upgrade.changes import classify
from samples import evidence


def timed_out(last_at=10, busy=True, **fields):
    marks = {"last": "import jax", "last_at": last_at}
    own = {"message": "did not end", "seconds": 600, "busy": busy, "milestones": marks} | fields
    return lambda devices: evidence("hung", devices=devices, **own)


def one_device(seconds, kind="returned", last="end", after="import jax", **fields):
    marks = {"last": last, "seconds_after": {"start": 3, after: seconds}}
    values = {"g": KERNEL}
    return lambda devices: evidence(
        kind, devices=devices, values=values, milestones=marks, **fields
    )


@pytest.mark.parametrize(
    ("several", "one", "verdict"),
    [
        (timed_out(), one_device(1), "broken"),
        (timed_out(), one_device(147), "broken"),
        (timed_out(), one_device(148), "error"),
        (timed_out(busy=False), one_device(1), "broken"),
        (timed_out(busy=False), one_device(400), "error"),  # a GPU works, and the CPU is idle
        (timed_out(last_at=450), one_device(1), "broken"),
        (timed_out(last_at=451), one_device(0.01), "error"),  # it only ran out of time
        (timed_out(queued_seconds=500), one_device(1), "error"),
        (timed_out(), one_device(1, after="another branch"), "broken"),
        (timed_out(), one_device(200, after="another branch"), "error"),
        (timed_out(), timed_out(), "error"),
    ],
)
def test_a_script_that_meets_its_deadline(several, one, verdict):
    judgement = judged(several, one)
    assert judgement.verdict == verdict
    assert ("made no progress for" in judgement.reason) == (verdict == "broken")


@pytest.mark.parametrize(("again", "verdict"), [(timed_out(), "broken"), (one_device(1), "error")])
def test_a_first_run_may_have_been_compiling_its_kernels(again, verdict):
    several, one = timed_out()(2), one_device(1)(1)
    first = judge(cell(), several, one, {})
    assert list(controls.needed(cell(), several, one, first, True))[-1] == "hangs-again"
    assert "hangs-again" not in controls.needed(cell(), several, one, first, False)
    assert judge(cell(), several, one, {"hangs-again": again(2)}).verdict == verdict


@pytest.mark.parametrize(("scout", "stops"), [(timed_out(), True), (one_device(1), False)])
def test_a_short_run_on_one_device_decides_whether_the_others_are_worth_it(scout, stops):
    asked = []
    reason = controls.reason_to_stop(
        cell(), timed_out()(2), lambda seconds: asked.append(seconds) or scout(1)
    )
    assert (bool(reason), asked) == (stops, [10 + 590 / 4])


def stalled(*lines):
    stall = lines and {"lines": lines, "recent_lines": lines[-1:]}
    return replace(evidence("returned"), trace=Trace(stall=stall or None))


def test_a_run_that_was_ended_early_is_compared_with_where_one_device_got():
    assert hangs.needs_more_time(stalled("a"), stalled())
    assert not hangs.needs_more_time(stalled("a"), stalled("b"))
    assert not hangs.needs_more_time(stalled(), stalled())
    assert "stayed at a while one device went on to b" in hangs.stalled_elsewhere(
        stalled("a"), stalled("b")
    )
    for several, one in [("a", "a"), ("a", "ab"), ("ab", "a"), ("", "a")]:
        assert hangs.stalled_elsewhere(stalled(*several), stalled(*one)) is None


@pytest.mark.parametrize(("seconds", "verdict"), [(2, "reproduced"), (31, "changed")])
def test_a_documented_hang_may_spin_if_the_reference_is_quick(seconds, verdict):
    spins = evidence("hung", blocked_in=("wait",), busy=True, seconds=120)
    reference = evidence("returned", devices=1, values={"a": 1.0}, seconds=seconds)
    documented = samples.cell('hangs = { function = "wait" }')
    assert case_verdict.judge(documented, spins, reference).verdict == verdict


def trains(gradient=1.0, logs=1.0, **recorded):
    return job(call(gradient=[gradient * KERNEL], logs=[np.array(logs)]), recorded=recorded)


@pytest.mark.parametrize(
    ("several", "again", "verdict"),
    [
        (trains(4), trains(logs=1.001), "broken"),
        (trains(4), trains(1.001), "broken"),
        (trains(1.005), trains(1.001), "error"),
        (trains(4), trains(2), "error"),
        (trains(logs=1.001), trains(logs=0.999), "error"),
    ],
)
def test_a_gross_fault_stands_beside_a_value_that_does_not_repeat(several, again, verdict):
    judgement = judged(several, trains(), controls={"again": again})
    assert judgement.verdict == verdict
    assert "does not repeat" in " ".join([judgement.reason, *judgement.result.not_reached])


@pytest.mark.parametrize(
    ("several", "again", "path"),
    [
        ({"noisy": 1.002, "g": 4 * KERNEL}, {"noisy": 1.001}, "g"),
        ({"noisy": 5.0, "g": 4 * KERNEL}, {"noisy": 3.0}, "g"),
        ({"count": 4.0}, {"noisy": 1.001}, "count"),
        ({"count": 4.0}, {"noisy": 3.0}, None),  # one number may have repeated by chance
        ({"g": 1.002 * KERNEL}, {"g": 1.001 * KERNEL}, None),
    ],
)
def test_so_does_a_recorded_one(several, again, path):
    usual = {"noisy": 1.0, "g": KERNEL, "count": 1.0}
    runs = [job(recorded=usual | own) for own in (several, {}, again)]
    judgement = judged(runs[0], runs[1], controls={"again": runs[2]})
    assert [finding.path for finding in judgement.result.findings] == ([path] if path else [])


def test_a_gate_does_not_call_noise_a_changed_symptom():
    before, after = (side(trains(ratio), trains(), cell()) for ratio in (4, 4.1))
    assert classify(before, after).kind == "regressed"
    after.record.result = after.record.result.model_copy(update={"does_not_repeat": True})
    change = classify(before, after)
    assert (change.kind, change.reason[:37]) == (
        "inconclusive",
        "it fails on both, and does not repeat",
    )


def marks(last, **seconds_after):
    return {"last": last, "seconds_after": seconds_after}


@pytest.mark.parametrize(
    ("alone", "seconds"),
    [
        (evidence("returned", seconds=7), 7),
        (evidence("hung", seconds=7), None),
        (evidence("returned", milestones=marks("end", start=2, later=9)), 2),
        (evidence("returned", milestones=marks("end", other=2, later=9)), 9),
        (evidence("hung", milestones=marks("later", start=2, other=9)), 2),
        (evidence("hung", milestones=marks("later", other=9)), None),
    ],
)
def test_how_long_one_device_needed_from_the_same_place(alone, seconds):
    assert hangs.seconds_needed(evidence("hung").outcome, alone.outcome) == seconds


def test_a_run_is_stuck_for_no_less_than_no_time():
    assert hangs.seconds_stuck(evidence("hung").outcome) == 0
    assert hangs.seconds_stuck(timed_out(last_at=700)(2).outcome) == 0


def test_one_device_may_need_just_the_time_that_is_allowed():
    assert hangs.is_far_behind(cell(), timed_out()(2).outcome, one_device(147.5)(1).outcome)


@pytest.mark.parametrize(("kind", "by_numpy"), [("raised", False), ("returned", True)])
def test_only_a_reference_that_did_the_same_work_shows_a_hang(kind, by_numpy):
    documented = samples.cell('hangs = { function = "wait" }')
    documented = replace(documented, workload=replace(documented.workload, has_reference=by_numpy))
    spins = evidence("hung", busy=True, seconds=120).outcome
    assert not hangs.case_hangs(documented, spins, evidence(kind, devices=1, seconds=1))


def two_calls(first=1.0, second=1.0):
    return job(call(gradient=[first * KERNEL]), call(number=1, gradient=[second * KERNEL]))


def test_noise_in_one_call_excuses_nothing_in_another():
    result = judged(two_calls(1.01), two_calls(), controls={"again": two_calls(1, 2)}).result
    assert ([finding.call for finding in result.findings], result.does_not_repeat) == (
        ["fit0"],
        True,
    )
    assert judged(two_calls(), two_calls()).result.does_not_repeat is None


def test_two_runs_repeat_within_the_users_tolerance():
    assert (
        judged(trains(), trains(), controls={"again": trains(1.01)}, rtol=0.1).verdict == "passed"
    )


USUAL = {"g": KERNEL, "count": 1.0}


@pytest.mark.parametrize(
    ("several", "again", "path"),
    [
        (USUAL | {"g": 2.05 * KERNEL}, USUAL | {"g": 1.1 * KERNEL}, "g"),
        (USUAL | {"g": 1.95 * KERNEL}, USUAL | {"g": 1.1 * KERNEL}, None),
        (USUAL | {"g": 12 * KERNEL}, {"count": 1.0}, "g"),  # a lost value has moved by 100%
        (USUAL | {"g": 10 * KERNEL}, {"count": 1.0}, None),
        (USUAL | {"g": 12 * KERNEL}, USUAL | {"g": np.zeros(3)}, "g"),  # and so has another shape
        (USUAL | {"g": 10 * KERNEL}, USUAL | {"g": np.zeros(3)}, None),
        ({"g": KERNEL}, USUAL | {"g": 1.1 * KERNEL}, None),
        (USUAL | {"count": 2.0}, USUAL | {"new": 1.0}, "count"),
    ],
)
def test_a_recorded_fault_must_be_ten_times_what_moved(several, again, path):
    runs = [job(recorded=values) for values in (several, USUAL, again)]
    judgement = judged(runs[0], runs[1], controls={"again": runs[2]})
    assert [finding.path for finding in judgement.result.findings] == ([path] if path else [])


def test_rounding_is_no_finding_beside_a_value_that_does_not_repeat():
    def run(tiny, noisy=1.0):
        return job(recorded={"g": 1e-9 * tiny, "noisy": noisy})

    again = {"again": run(KERNEL, 1.001)}
    assert not judged(run(KERNEL[::-1]), run(KERNEL), controls=again).result.findings


@pytest.mark.parametrize(("distinct", "verdict"), [(2, "broken"), (8, "error")])
def test_a_fault_with_only_a_ratio_is_as_large_as_that_is_off(distinct, verdict):
    def run(count, factor=1.0):
        ops = [{"name": "noise", "distinct_numbers": count}]
        return job(call(gradient=[factor * KERNEL], random_ops=ops, is_functional=True))

    judgement = judged(run(distinct), run(16), controls={"again": run(16, 1.07)})
    assert judgement.verdict == verdict
