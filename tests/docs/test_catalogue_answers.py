"""The catalogue says "tested" only of what was run, and never clears a release that was not."""

import pytest

import results
from replicheck.catalog import filters
from replicheck.catalog.case import load_case
from website.catalogue import built_in_bugs
from website.versions import Bug, RecordedRun

CASE = """
format = 1
title = "a sample"
kind = "bug"
framework = "keras-tensorflow"
requires = {{ keras = ">=2.13,<3 || >=3.4", tensorflow = ">=2.13" }}
stacks = ["current"]

[[expect]]
variant = "repro"
{cells}
diverges = {{ value = "update", ratio = "devices" }}

[[expect]]
variant = "wrong_fix"
diverges = {{ value = "update", ratio = "devices" }}
"""
RUNS = [
    RecordedRun({"keras": "3.6.0", "tensorflow": "2.19.1"}, fails=True),
    RecordedRun({"keras": "3.16.0", "tensorflow": "2.22.0"}, fails=False),
]
NEWEST = {"tensorflow": "2.22.0", "keras": "3.16.0", "jax": "0.12.1"}


def bug_with(project, cells):
    folder = project.case("sample", CASE.format(cells=cells), repro="", fixed="", wrong_fix="")
    return Bug(load_case(folder), RUNS, NEWEST)


@pytest.mark.parametrize(
    ("entered", "status"),
    [
        ({"keras": "3.6"}, "affected"),
        ({"keras": "3.6.0", "tensorflow": "2.19.1"}, "affected"),
        ({"keras": "3.6.0", "tensorflow": "2.18.0"}, "likely"),
        ({"keras": "3.6.1"}, "likely"),
        ({"keras": "3.16.0"}, "not-seen"),
        ({"keras": "3.16.0", "tensorflow": "2.19.1"}, "unlikely"),
        ({"keras": "3.10.0"}, "unlikely"),
        ({"keras": "3.17.0"}, "unknown"),
        ({"keras": "3.2.0"}, "unknown"),
        ({"keras": "3.6.0", "tensorflow": "2.12.0"}, "unknown"),
        ({"tensorflow": "2.22.0"}, "depends"),
        ({"jax": "0.12.1"}, None),
    ],
)
def test_the_answer_for_a_release(project, entered, status):
    answer = bug_with(project, 'when = { keras = ">=3.5,<3.8" }').answer(entered)
    assert (answer and answer.status) == status


def test_a_second_package_that_decides_is_asked_for(project):
    bug = bug_with(project, 'when = { tensorflow = "<2.20" }')
    assert bug.answer({"keras": "3.16.0"}).reason == "Enter your version of tensorflow too."


def test_a_run_on_virtual_devices_does_not_clear_a_bug_of_gpus(project):
    assert bug_with(project, 'device_kind = "gpu"').answer({"keras": "3.16.0"}).status == "likely"


@pytest.mark.parametrize(("when", "end"), [("==3.7.*", (3, 8)), ("~=3.7.1", (3, 8))])
def test_a_range_with_no_written_end_still_has_that_boundary(project, when, end):
    assert end in bug_with(project, f'when = {{ keras = "{when}" }}').boundaries["keras"]


@pytest.mark.medium
def test_a_case_that_was_edited_after_its_run_counts_as_never_tested(monkeypatch):
    monkeypatch.setattr(results, "changed_cases", lambda: {"sharded_slice_clamp"})
    bugs = {bug.case.name: bug for bug in built_in_bugs()}
    assert bugs["sharded_slice_clamp"].answer({"jax": "0.8.0"}).status == "likely"
    assert bugs["vmap_shard_map_psum"].answer({"jax": "0.8.1"}).status == "affected"


@pytest.mark.medium
@pytest.mark.parametrize(
    "entered",
    [{"jax": "0.8.1"}, {"jax": "0.4.30"}, {"keras": "3.7.0", "tensorflow": "2.19.1"}],
)
def test_it_agrees_with_the_command_that_lists_the_bugs_of_a_release(entered):
    bugs = [bug for bug in built_in_bugs() if bug.packages and set(bug.packages) <= set(entered)]
    pins = [f"{name}=={version}" for name, version in entered.items()]
    listed = filters.matching([bug.case for bug in bugs], None, None, pins)
    assert listed
    assert [b.case for b in bugs if b.answer(entered).status in ("affected", "likely")] == listed
