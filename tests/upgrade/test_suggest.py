"""The order in which `gate --suggest` tries releases, and what it says if none passes."""

import json

import pytest

from replicheck.upgrade.suggest import by_distance
from samples import GUARD, RIGHT

RELEASES = ["1.0", "1.1", "1.2", "1.3", "1.4", "1.10"]


@pytest.mark.parametrize(
    ("baseline", "candidate", "order"),
    [
        ("1.0", "1.3", ["1.4", "1.2", "1.10", "1.1"]),
        ("1.2", "1.3", ["1.4", "1.10"]),
        ("1.4", "1.10", []),
        ("1.4", "1.2", ["1.1", "1.3", "1.0"]),
        ("1.2", "1.4rc1", ["1.4", "1.3", "1.10"]),
        ("1.2+cpu", "1.3+cpu", ["1.4", "1.10"]),
    ],
)
def test_the_nearest_release_comes_first(baseline, candidate, order):
    assert by_distance(RELEASES, baseline, candidate) == order


def suggested(project, *stacks):
    result = project.stored("gate", *stacks, "--cases", "cases", "--devices", "2", "--suggest")
    assert (result.code, result.stdout) == (1, (result.out / "gate.md").read_text())
    return result, json.loads((result.out / "gate.json").read_text())["suggestion"]


def failing_on(condition):
    return f"{RIGHT}import mdurl\nv = mdurl.__version__\nassert not ({condition})"


@pytest.mark.stacks
def test_a_release_that_mends_one_case_and_breaks_another_is_not_suggested(project):
    project.case("first", GUARD, fixed=failing_on("v == '0.1.1'"))
    project.case("second", GUARD, fixed=failing_on("v == '0.1.2'"))
    result, found = suggested(project, "jax0.8.0+mdurl==0.0.1", "jax0.8.0+mdurl==0.1.1")
    assert [(trial["release"], trial["decision"], trial["reason"]) for trial in found["tried"]] == [
        ("0.1.2", "block", "second"),
        ("0.1.0", "approve", ""),
    ]
    assert "`mdurl==0.1.0` is approved in the candidate's place" in result.stdout


@pytest.mark.stacks
@pytest.mark.slow
def test_it_says_that_none_passes(project):
    project.case("first", GUARD, fixed=failing_on("v != '0.1.0'"))
    result, found = suggested(project, "jax0.8.0+mdurl==0.1.0", "jax0.8.0+mdurl==0.1.1")
    assert {trial.get("decision") for trial in found["tried"]} == {"block"}
    assert "None of these releases passes" in result.stdout
