"""The verdict on a user's script, and its class in a gate, from evidence that is fed in."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import cell, judged, side

from replicheck.check.judge import controls, verdict
from replicheck.model.trace import Trace
from replicheck.model.verdict import Judgement
from replicheck.upgrade.changes import Change, classify
from samples import evidence

G = np.array([1.0, -2.0, 3.0, 0.5])
SHUFFLED = G[::-1]


def records(values=None, notes=None, **fields):
    """What a script does, as a function from the number of its devices to the evidence."""
    run = does("returned", values=values, **fields)
    return lambda devices: replace(run(devices), trace=Trace(**notes or {}))


def does(kind, **fields):
    return lambda devices: evidence(kind, devices=devices, **fields)


def raises(message="no", **fields):
    return does("raised", **{"type": "ValueError", "message": message} | fields)


RIGHT, DOUBLED = records({"g": G}), records({"g": 2 * G})
BUSY = does("hung", busy=True, message="did not end")
BLOCKED = does("hung", busy=False, message="did not end")
KILLED = does("crashed", signal="SIGKILL")
ON_EIGHT = {"devices_found": tuple(f"cpu:{i}" for i in range(8))}


@pytest.mark.parametrize(
    ("several", "verdict", "reason"),
    [
        (RIGHT, "passed", "agrees with one device in all values (1; allowed 1.0e-04)"),
        (DOUBLED, "broken", "g is 2.00x that on one device (the device count)"),
        (records({"h": G}), "broken", "did not record g"),
        (raises(), "broken", "raised ValueError: no; on one device it does not"),
        (raises(devices_found=None), "broken", "raised ValueError: no"),
        (BLOCKED, "broken", "did not end, blocked"),
        (does("crashed", signal="SIGSEGV", message="was killed"), "broken", "was killed"),
        (BUSY, "error", "did not end, still computing; raise --deadline"),
        (KILLED, "error", "could not be checked: was killed from outside"),
        (raises(type="MemoryError"), "error", "could not be checked: the machine ran out"),
        (records(), "error", "captured nothing: it called no Keras"),
        (records({"g": []}), "error", "captured nothing: all that it recorded is empty (g)"),
        (
            records({}, {"empty_records": ["d"]}),
            "error",
            "captured nothing: all that it recorded is em",
        ),
        (records({"g": G}, devices_found=None), "error", "never used its devices: it imported"),
        (records({"g": G}, **ON_EIGHT), "error", "needs 2 cpu devices"),
        (records({"g": G}, versions={"jax": "9"}), "error", "imported jax 9"),
        (raises(**ON_EIGHT), "error", "needs 2 cpu devices"),
        (raises(versions={"jax": "9"}), "error", "imported jax 9"),
        (
            records({"g": G}, devices_used=()),
            "error",
            "never used its devices: no share of the work reached cpu:0, cpu:1; make the model",
        ),
    ],
)
def test_a_run_on_several_devices(several, verdict, reason):
    judgement = judged(several, RIGHT)
    assert (judgement.verdict, judgement.reason[: len(reason)]) == (verdict, reason)


@pytest.mark.parametrize(
    ("one", "problem"),
    [
        (raises(), "raised ValueError: no"),
        (raises(**ON_EIGHT), "needs 1 cpu devices"),
        (BUSY, "did not end, still computing"),
        (records(), "captured nothing"),
        (records({"g": G * np.nan, "h": np.inf}), "recorded g, which is not finite"),
    ],
)
def test_a_script_that_does_not_work_on_one_device_says_nothing_of_several(one, problem):
    for reference, control in ((one, RIGHT), (RIGHT, one)):
        judgement = judged(DOUBLED, reference, controls={"again": control})
        assert judgement.verdict == "error"
        assert judgement.reason.startswith(f"on one device, the script {problem}")


def test_a_reference_passes_or_is_an_error_and_never_a_finding():
    expected = Judgement("passed", "recorded finite values (1)")
    assert verdict.judge_reference(cell().reference, RIGHT(1)) == expected
    assert verdict.judge_reference(cell().reference, raises()(1)).verdict == "error"


def test_an_exit_is_explained_by_the_last_line_before_its_traceback():
    trace = "Traceback (most recent call last):\n  File x\n"
    log = f"{trace}usage: train\ntrain: error: --lr is required\n{trace}SystemExit: 2\n"
    reason = judged(raises("2", type="SystemExit", log=log), RIGHT).reason
    assert reason.startswith("exited with 2: train: error: --lr is required;")


def test_a_script_that_does_not_repeat_is_inconclusive():
    judgement = judged(DOUBLED, RIGHT, controls={"again": DOUBLED})
    reason = "the script does not repeat on one device: g is 2.00x that in another run"
    assert (judgement.verdict, judgement.reason) == ("error", reason)
    assert judged(raises(), RIGHT, controls={"again": DOUBLED}).verdict == "broken"


@pytest.mark.parametrize(("kind", "verdict"), [("cpu", "passed"), ("gpu", "error")])
def test_one_device_must_be_seen_to_work_only_if_it_is_a_gpu(kind, verdict):
    idle = records({"g": G}, devices_found=(f"{kind}:0",), devices_used=())
    assert judged(idle, idle, devices=1, kind=kind).verdict == verdict


@pytest.mark.parametrize(
    ("values", "empty", "verdict"),
    [
        ({"g": 0 * G}, [], "error"),
        ({"step": 3}, [], "error"),
        ({"g": 0 * G, "step": 3.0}, [], "error"),
        ({"step": 3.0}, ["gradients"], "error"),
        ({"loss": 3.0}, [], "passed"),
        ({"g": 0 * G, "loss": 0.7}, [], "passed"),
        ({"step": 3, "tokens": [4, 7]}, [], "passed"),
    ],
)
def test_a_pass_needs_a_value_that_could_have_differed(values, empty, verdict):
    same = records(values, {"empty_records": empty})
    judgement = judged(same, same)
    assert judgement.verdict == verdict
    assert judgement.reason.startswith("recorded nothing that could") == (verdict == "error")


def test_a_difference_that_may_be_rounding_is_inconclusive_and_a_finding_keeps_its_kind():
    unclear = judged(records({"n": 1.0, "g": 1e-9 * SHUFFLED}), records({"n": 1.0, "g": 1e-9 * G}))
    assert unclear.verdict == "error"
    assert unclear.reason.endswith("that it may be only rounding")
    assert judged(DOUBLED, RIGHT).result.findings[0].ratio == 2


def tiny(gradient):
    return records({"a/kernel": G, "a/other": G, "a/bias": 1e-9 * gradient})


def blanks(names):
    return records({"g": G} | dict.fromkeys(names, 0.0))


AGREES = "agrees with one device in"
BLANK = "empty or all zeros, so that no factor would show:"


@pytest.mark.parametrize(
    ("several", "one", "lines"),
    [
        (
            tiny(SHUFFLED),
            tiny(G),
            [
                f"{AGREES} the other values (2; allowed 1.0e-04)",
                "taken for rounding, being tiny beside their siblings: a/bias",
            ],
        ),
        (blanks("abc"), None, [f"{AGREES} all values (4; allowed 1.0e-04)", f"{BLANK} a, b, c"]),
        (
            blanks("abcd"),
            None,
            [f"{AGREES} all values (5; allowed 1.0e-04)", f"{BLANK} a, b, c and 1 more"],
        ),
    ],
)
def test_a_pass_says_what_it_allowed_and_what_it_does_not_cover(several, one, lines):
    judgement = judged(several, one or several)
    assert (judgement.verdict, judgement.reason.splitlines()) == ("passed", lines)


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (BUSY, "the script did not end, still computing; raise --deadline"),
        (records(), "the script captured nothing: it called no Keras method"),
        *((worth_it, None) for worth_it in (RIGHT, raises(), BLOCKED)),
    ],
)
def test_the_other_runs_are_spared_only_if_they_could_show_nothing(first, reason):
    found = controls.reason_to_stop(cell(), first(2), None)
    assert (found and found[: len(reason)]) == reason


def pair(g, h=1, draws=None):
    """Two values, each so many times the right one: on several devices, and on one."""
    return records({"g": g * G, "h": h * G}), records({"g": G, "h": G}, draws=draws)


def redrawn(g, h=1):
    return records({"g": g * SHUFFLED, "h": h * G}), records({"g": SHUFFLED, "h": G}, draws="b")


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (pair(1), pair(1), "unchanged"),
        (pair(1), pair(2), "regressed"),
        (pair(2), pair(1), "fixed"),
        (pair(1), (raises(), raises()), "regressed"),
        ((raises(), raises()), pair(1), "fixed"),
        ((raises(), raises()), (raises(), raises()), "inconclusive"),
        ((raises(), RIGHT), (raises(), RIGHT), "still-broken"),
        (pair(1), (RIGHT, raises()), "inconclusive"),
        (pair(1), (BUSY, BUSY), "inconclusive"),
        (pair(1), (KILLED, KILLED), "inconclusive"),
        (pair(1), (raises(**ON_EIGHT), raises(**ON_EIGHT)), "inconclusive"),
        (pair(2), pair(2), "still-broken"),
        (pair(2), pair(3), "regressed"),
        (pair(2), pair(2, 2), "regressed"),
        (pair(2, 2), pair(2, 3), "regressed"),
        (pair(np.nan), pair(np.nan), "still-broken"),
        (pair(np.nan), pair(2), "regressed"),
        (pair(np.nan), pair(np.nan, 2), "regressed"),
        (pair(np.nan, 2), pair(np.nan), "still-broken"),
        (pair(np.nan, 2), pair(np.nan, 2), "still-broken"),
        (pair(np.nan, 2), pair(np.nan, 3), "regressed"),
        (pair(2), redrawn(2), "still-broken"),
        (pair(2), redrawn(3), "regressed"),
        (pair(2), redrawn(2, 2), "regressed"),
        ((records({"h": G}), pair(1)[1]), (records({"h": G}), pair(1)[1]), "still-broken"),
        ((records({"h": G}), pair(1)[1]), (records({"h": G[1:]}), redrawn(1)[1]), "regressed"),
    ],
)
def test_the_class_of_a_script(before, after, kind):
    assert classify(side(*before, cell()), side(*after, cell())).kind == kind


def test_a_value_that_is_only_rounding_is_not_newly_wrong():
    def run(loss, bias):
        return records({"loss": loss, "a/kernel": G, "a/bias": 1e-9 * bias})

    before, after = (side(run(np.nan, bias), run(0.7, G), cell()) for bias in (G, SHUFFLED))
    assert classify(before, after).kind == "still-broken"


def test_a_script_that_stops_working_is_reported_by_its_own_failure():
    works, fails = side(RIGHT, RIGHT, cell()), side(raises(), raises("alone"), cell())
    assert classify(works, fails) == Change("regressed", "raised ValueError: no", True)
    both = "fails on one device on both stacks: raised ValueError: no"
    assert classify(fails, fails) == Change("inconclusive", both)


@pytest.mark.parametrize(
    ("before", "after", "kind", "words"),
    [
        (RIGHT, RIGHT, "unchanged", "gives the same values"),
        (RIGHT, DOUBLED, "regressed", "g is 2.00x that on the baseline"),
        (tiny(G), tiny(SHUFFLED), "unchanged", "gives the same values"),
        (tiny(G), tiny(0 * G), "inconclusive", "may be only rounding"),
        (RIGHT, records({"g": SHUFFLED}, draws="b"), "unchanged", "draws other random numbers"),
    ],
)
def test_a_script_on_one_device_is_compared_between_the_stacks(before, after, kind, words):
    change = classify(*(side(one, one, cell().reference) for one in (before, after)))
    assert change.kind == kind
    assert words in (change.uncompared or change.reason)


def test_a_script_that_exits_without_a_word_is_still_a_finding():
    silent = raises("2", type="SystemExit")
    assert judged(silent, RIGHT).reason == "exited with 2: ; on one device it does not"
