"""`smoke-test` with an existing interpreter, on virtual devices and on cards that do not work."""

import json
import runpy
import socket

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.record.smoke_test_json import SmokeTest
from replicheck.smoke_test.parts import frameworks_in
from samples import GUARD, RIGHT, ROOT, SUMMED, SUMMED_CASE, python_of


def smoke_test(project, *flags, stack="jax"):
    project.env["REPLICHECK_CACHE"] = str(project.folder / "cache")
    result = project.stored("smoke-test", "--stack", python_of(stack), "--cases", "cases", *flags)
    result.text = (result.out / "smoke-test.json").read_text()
    result.parts = {(p["kind"], p["subject"]): p for p in json.loads(result.text)["parts"]}
    result.results = [part["result"] for part in result.parts.values()]
    assert not (project.folder / "cache/downloads").exists()
    return result


@pytest.mark.stacks
def test_every_part_runs_and_a_wrong_cell_is_a_finding(project):
    project.case("summed", SUMMED_CASE, repro=SUMMED, fixed=RIGHT)
    project.case("wrong", GUARD, fixed=SUMMED)
    result = smoke_test(project, "--device-kind", "cpu", "--devices", "2", "--env", "A=private")
    assert (result.code, result.results) == (1, ["ok", "ok", "ok", "ok", "finding"]), result.stdout
    assert "2.00x" in result.parts["check", "jax, faulty"]["summary"]
    assert result.parts["sweep", "jax"]["counts"]["agrees"] > 10
    cells = result.parts["cells", "all cases"]
    assert cells["counts"] == {"reproduced": 1, "passed": 1, "broken": 1}
    assert cells["problems"][0].startswith("wrong/fixed/")
    assert "on 2 virtual CPU devices" in result.stdout
    assert len(result.text) < 4000
    assert "private" not in result.text


def test_each_back_end_has_its_parts_once():
    """A second check or sweep of TensorFlow would find the folder of the first."""
    assert [row.name for row in frameworks_in(Catalog().stack("current", "cpu"))] == ["tf2", "jax"]


@pytest.mark.stacks
@pytest.mark.slow
@pytest.mark.parametrize(("stack", "devices"), [("current", "1,2"), ("current", "1")])
def test_both_frameworks_and_a_single_device(project, stack, devices):
    project.case("summed", SUMMED_CASE, repro=SUMMED, fixed=RIGHT)
    flags = ("--device-kind", "cpu", "--devices", devices, "--time-limit", "1h")
    result = smoke_test(project, *flags, stack=stack)
    assert (result.code, len(result.results)) == (0, 9), result.stdout
    assert result.results.count("skipped") == (2 if devices == "1" else 0)
    assert ("nothing was compared" in result.text) == (devices == "1")


@pytest.mark.stacks
def test_the_time_limit_leaves_a_file_that_says_what_did_not_run(project):
    project.case("summed", SUMMED_CASE, repro=SUMMED, fixed=RIGHT)
    result = smoke_test(project, "--device-kind", "cpu", "--time-limit", "0.2s")
    assert (result.code, set(result.results)) == (3, {"not finished"})


@pytest.mark.stacks
def test_cards_that_do_not_compute_give_no_green_and_no_private_names(project):
    project.case("summed", SUMMED_CASE, repro=SUMMED, fixed=RIGHT)
    project.simulate_cards("9.0", "9.0")
    result = smoke_test(project)
    assert (result.code, result.results) == (3, ["error", *["skipped"] * 4]), result.stdout
    record = json.loads(result.text)
    assert (record["device_counts"], record["driver"], len(record["gpus"])) == ([1, 2], "580.0", 2)
    for private in (f" {socket.gethostname()},", str(project.folder), "GPU-simulated"):
        assert private not in result.text


def test_an_interpreter_without_a_framework_is_refused(refusal):
    assert "has neither TensorFlow nor JAX" in refusal("smoke-test", "--device-kind", "cpu")
    assert "--time-limit" in refusal("smoke-test", "--time-limit", "soon")


def test_the_table_of_real_gpus_is_made_from_the_files_and_refuses_virtual_devices(tmp_path):
    table = runpy.run_path(str(ROOT / "docs/make_gpu_table.py"))["real_gpus"]
    assert table(tmp_path).startswith("**Nothing has.**")
    made_up = SmokeTest(
        replicheck="0",
        started="2000-01-01T00:00:00Z",
        time_limit=600,
        device_kind="gpu",
        device_counts=[1, 2],
        gpus=["Made | up"] * 2,
        driver="1.0",
        system="Linux",
        packages={"jax": "9", "python": "3"},
        variables=[],
        parts=[{"kind": "cells", "subject": "all", "result": "finding", "counts": {"broken": 2}}],
    )
    (tmp_path / "a.json").write_text(made_up.model_dump_json())
    row = table(tmp_path).splitlines()[-1]
    assert "| 2 x Made \\| up | 1\\.0 | jax 9 |" in row
    assert row.endswith("| finding \\(2 broken\\) |")
    (tmp_path / "a.json").write_text(
        made_up.model_copy(update={"device_kind": "cpu"}).model_dump_json()
    )
    with pytest.raises(SystemExit, match="virtual devices"):
        table(tmp_path)
