"""What a sweep's programs add up to, alone and against a baseline. Nothing is run."""

from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest
from test_judging import PROGRAM, RAISES, X, call, ended, gave, judge, off_by, several

from replicheck.catalog.waivers import Waiver
from replicheck.model.decision import Item, missing
from replicheck.model.outcome import Evidence, Outcome
from replicheck.record.sweep_json import Coverage, Finding, Sweep, Unsettled
from replicheck.sweep import baseline
from replicheck.sweep.jax_program import JaxProgram
from replicheck.sweep.judging import Result


def items(**fields):
    usual = {"suite": "jax", "command": "again", "finished": True, "programs": {"agrees": 2}}
    return list(Sweep.model_construct(**usual | fields).decision.items)


def coverage(covered):
    lacking = {"a": "no call", "b": "blank"}
    return Coverage(covered=list(covered), not_covered=lacking, left_out={}, not_compared=[])


def unsettled(status):
    return [Unsettled(status=status, reason="why", programs=[], count=3)]


PASSED = Item("sweep-jax", "programs", "ok", "passed", "2 programs")


@pytest.mark.parametrize(
    ("fields", "lacks"),
    [
        ({}, None),
        ({"programs": {"agrees": 1, "not new": 1, "blank": 5}}, None),
        ({"coverage": coverage("cd")}, None),
        ({"coverage": coverage("c")}, "most were not compared, such as a: no call"),
        ({"unsettled": unsettled("unclear")}, None),
        ({"unsettled": unsettled("lost")}, "3 programs: why"),
        ({"finished": None}, "the sweep has not ended"),
    ],
)
def test_a_sweep_passes_only_with_its_evidence(fields, lacks):
    assert items(**fields) == [PASSED, *([missing(lacks, "again")] if lacks else [])]


@pytest.mark.parametrize(
    ("only_new", "is_new", "waiver", "excuse"),
    [
        (False, False, None, None),
        (True, True, None, None),
        (True, False, None, "as it is not new"),
        (False, True, Waiver(case="c", reason="x", expires=date.max), "until 9999-12-31 (x)"),
    ],
)
def test_a_finding_counts_unless_it_is_old_or_waived(only_new, is_new, waiver, excuse):
    words = {"id": "1", "title": "t", "details": "d", "script": "s.py", "symptom": "differs"}
    found = Finding.model_construct(**words, is_new=is_new, waiver=waiver)
    status = "waived" if excuse else "finding"
    said = Item("sweep-jax", "1", status, "differs", "t: d", "python s.py", excuse=excuse)
    assert items(findings=[found], only_new=only_new)[0] == said


@pytest.mark.parametrize(("draws", "status"), [(False, "fails"), (True, "not new")])
def test_only_what_fails_is_run_on_the_baseline(draws, status):
    class Program:
        uses_framework_rng = draws

    fails, works = Program(), Program()
    workers = SimpleNamespace(screen=lambda programs: [(p, off_by(1.01)) for p in programs])
    results = baseline.only_new([(fails, off_by(1.05)), (works, Result("agrees"))], workers)
    assert [(p, result.status) for p, result in results] == [(works, "agrees"), (fails, status)]


def test_a_program_that_timed_out_on_the_baseline_settles_nothing():
    slow = judge(ended("hung"), ended("hung"))
    said = "on one device it did not end within 60 s"
    assert (slow.status, slow.details) == ("invalid", said)
    assert baseline.since(slow, RAISES) == Result("lost", f"on the baseline: {said}")
    assert baseline.since(Result("agrees"), RAISES) == RAISES


@pytest.mark.parametrize(("error", "status"), [(0.5, "not new"), (0.7, "fails")])
def test_a_renamed_value_is_held_against_the_largest_error(error, status):
    before = off_by(1.5, 1)
    assert baseline.since(before, replace(before, errors={"new": error})).status == status


@pytest.mark.parametrize(("factor", "status"), [(1.095, "not new"), (1.105, "fails")])
def test_an_error_may_grow_tenfold_with_other_numbers(factor, status):
    assert baseline.since(off_by(1.01), off_by(factor), True).status == status


def named(**values):
    return Evidence(Outcome(kind="returned"), {k.replace("_", "/"): v for k, v in values.items()})


def test_a_difference_names_its_parts_and_its_errors():
    one = named(z_a_1=X, b_1=X, c_1=X, d_1=X)
    found = judge(one, named(z_a_1=4 * X, b_1=X, c_1=X[:2], d_1=2 * X))
    assert (found.key, found.parts, found.is_scaled) == ("z", {"z", "c", "d"}, True)
    assert found.errors == {"z/a/1": 3, "b/1": 0, "c/1": np.inf, "d/1": 1}
    assert found.limits == dict.fromkeys(["z/a/1", "c/1", "d/1"], 1e-4)
    assert found.details == (
        "z/a/1 is 4.00x that on one device (the device count); c/1, d/1 differ too"
    )
    assert off_by(2, 2).details.endswith("; result/1 differs too")
    assert not off_by(2).is_scaled


@pytest.mark.parametrize("order", [1, -1])
def test_a_value_that_one_run_lacks_differs(order):
    one, other = (several(X), several(X, X))[::order]
    controls = {f"nudged{n}": one for n in (1, 2, 3)} | {"other-one": one, "other-several": other}
    for found in (judge(one, other), judge(one, other, **controls)):
        assert (found.details, found.is_scaled) == ("only one of the two runs has result/1", False)
        assert found.errors["result/1"] == np.inf


def test_a_failure_is_shown_by_its_part_or_by_its_error():
    both, first = judge(named(a=X, b=X), named(a=-X, b=-X)), judge(named(b=X), named(b=-X))
    assert (both.shows(first), first.shows(both), both.shows(RAISES)) == (True, False, False)
    assert (RAISES.shows(RAISES), RAISES.shows(replace(RAISES, key="other"))) == (True, False)
    assert not Result("agrees").shows(Result("agrees"))


def test_a_failed_run_is_kept_with_its_words():
    crash = ended("crashed", "was killed", "F x.cc:1] Check failed: layout\n", signal="SIGABRT")
    found = judge(gave(X), crash, PROGRAM)
    assert (found.failed_run, found.details.startswith("was killed: ")) == (crash, True)
    assert judge(gave(X), ended("crashed", "was killed", signal="SIGSEGV")).key == "SIGSEGV"


def controlled(noise=1e-7, other=1.5, **changes):
    runs = {f"nudged{n}": gave(X * (1 + noise)) for n in (1, 2, 3)}
    runs |= {"other-one": gave(X), "other-several": gave(X * other)}
    return judge(gave(X), gave(X * 1.01), **runs | changes)


@pytest.mark.parametrize(
    ("changes", "status", "details"),
    [
        ({"noise": 2e-3}, "agrees", "within what rounding does to it"),
        ({"other": 1}, "unclear", "they agree on other numbers"),
        ({"noise": 0.2}, "unclear", "rounding alone moves them too far to tell"),
        ({"nudged2": gave(X[:2])}, "unclear", "rounding alone moves them too far to tell"),
        ({"other-one": ended("raised", "no")}, "unclear", "it fails on other numbers"),
    ],
)
def test_the_controls_say_why_a_difference_is_no_finding(changes, status, details):
    said = details if status == "agrees" else f"its values differ, but {details}"
    assert controlled(**changes) == Result(status, said)
    assert controlled().limits == {"result/0": 1e-4}


def used(*names):
    return several(X, devices_used=names)


KILLED = "was killed from outside"


@pytest.mark.parametrize(
    ("one", "other", "status", "details"),
    [
        (gave(X), ended("crashed", signal="SIGKILL"), "lost", KILLED),
        (ended("raised", "no", type="E"), gave(X), "invalid", "on one device it raised E: no"),
        (gave(X), used("cpu:0"), "blank", "only 1 of its 4 devices got work"),
        (gave(0 * X), gave(0 * X), "blank", "its results are empty, all zeros or not finite"),
        (
            gave(X),
            ended("raised", "evenly divisible", type="E"),
            "refused",
            "raised E: evenly divisible",
        ),
        (
            ended("returned", seconds=6.1),
            ended("hung"),
            "lost",
            "it was stopped after 60 s, on a slow machine",
        ),
        (ended("returned", seconds=6), ended("hung"), "fails", "did not end within 60 s"),
        (gave(X), ended("crashed", "was killed", signal="SIGSEGV"), "fails", "was killed"),
    ],
)
def test_each_result_says_why(one, other, status, details):
    found = judge(one, other)
    said = found.details[: len(KILLED)] if details == KILLED else found.details
    assert (found.status, said) == (status, details)


@pytest.mark.parametrize(
    ("failed", "key"),
    [
        (ended("raised", "", type="KeyError"), "KeyError"),
        (ended("hung"), "hangs"),
        (ended("raised", "no 'name' in float32", type="E"), "no in"),
        (ended("raised", "a b c d e f g h i j", type="E"), "a b c d e f g h i"),
    ],
)
def test_the_key_of_an_error_is_its_first_words_or_else_its_kind(failed, key):
    assert judge(gave(X), failed).key == key


def test_values_that_may_be_rounding_come_in_their_order():
    names = [f"z{letter}" for letter in "hgfedcba"]
    one, other = ({"large": X, **dict.fromkeys(names, 1e-9 * x)} for x in (X, X[::-1]))
    assert list(judge(named(**one), named(**other)).limits) == names


def test_a_tiny_value_that_agrees_is_not_among_those_that_differ():
    one, other = (named(large=factor * X, tiny=1e-9 * X) for factor in (1, 2))
    assert list(judge(one, other).limits) == ["large"]


def test_a_difference_without_a_size_is_not_scaled():
    assert not judge(gave(X), gave(X[:2]), JaxProgram(1, PROGRAM.calls)).is_scaled


WITH_NAN = JaxProgram(4, (call("max", inputs=("RC:nan",)),))


def test_a_lost_nan_is_confirmed_under_the_name_of_its_value():
    one, other = gave([np.nan, 1]), gave([2.0, 1])
    runs = {f"nudged{n}": one for n in (1, 2, 3)} | {"other-one": one, "other-several": other}
    found = judge(one, other, WITH_NAN, **runs)
    assert found.details.startswith("result/0 (where it is not finite) is")
    assert list(found.limits) == ["result/0"]
    assert list(judge(gave(X), gave(2 * X), WITH_NAN).errors) == ["result/0"]


def test_whole_numbers_that_rounding_moves_are_unclear():
    def confirmed(nudged):
        one, other = gave([10**7, 1]), gave([2 * 10**7, 1])
        runs = {f"nudged{n}": gave([10**7, nudged]) for n in (1, 2, 3)}
        return judge(one, other, **runs, **{"other-one": one, "other-several": other}).status

    assert (confirmed(1), confirmed(2)) == ("fails", "unclear")


@pytest.mark.parametrize(
    ("eager", "status"),
    [(gave(X), "fails"), (gave(2 * X), "unclear"), (ended("raised", "no"), "fails")],
)
def test_a_program_whose_result_depends_on_jit_on_one_device_is_unclear(eager, status):
    assert controlled(eager=eager).status == status


def test_an_operation_that_returns_half_precision_has_its_rounding():
    half = JaxProgram(4, (call("dot").model_copy(update={"traits": ("bfloat16",)}),))
    assert [judge(gave(X), gave(1.004 * X), p).status for p in (half, PROGRAM)] == [
        "agrees",
        "fails",
    ]


def test_two_reasons_for_doubt_are_both_given():
    runs = {f"nudged{n}": several(X, 1.2 * X) for n in (1, 2, 3)}
    runs |= {"other-one": several(X, X), "other-several": several(X, X)}
    assert judge(several(X, X), several(2 * X, 2 * X), **runs).details.endswith(
        "too far to tell and they agree on other numbers"
    )


def test_any_error_has_grown_where_the_baseline_measured_none():
    assert baseline.since(replace(off_by(1.5), errors={}), off_by(1.5)).status == "fails"
