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
    assert classify(before, after).kind == "inconclusive"
