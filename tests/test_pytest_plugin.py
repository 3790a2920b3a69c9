import subprocess
import sys
from xml.etree import ElementTree

import pytest

from projects import Result
from samples import GUARD, HEADER, RIGHT, ROOT, SUMMED, SUMMED_CASE

pytestmark = pytest.mark.stacks

PLUGIN = ("-p", "replicheck.pytest_plugin", "cases")


def run_pytest(project, *arguments, cwd=None):
    out = project.new_out()
    command = [sys.executable, "-m", "pytest", *arguments, f"--replicheck-out={out}"]
    done = subprocess.run(command, cwd=cwd or project.folder, capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr, out)


def judged(result):
    return {c["id"]: c["verdict"] for c in result.record["cells"] + result.record["references"]}


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["yolo", "core"])
def test_xdist_gives_the_verdicts_of_the_command(
    project, core_run, core_devices, core_variants, selection
):
    devices = f"--replicheck-devices={core_devices}"
    variants = " and (repro or fixed) and not repro_" if core_variants else ""
    result = run_pytest(project, "cases", "-n", "2", "-k", selection + variants, devices, cwd=ROOT)
    assert result.code == 0, result.stdout
    wanted = {id: v for id, v in judged(core_run).items() if selection == "core" or selection in id}
    # As always in pytest, `-k core` also selects a case whose name has it, such as `*_scored`.
    assert {id: v for id, v in judged(result).items() if "core" not in id} == wanted


@pytest.mark.parametrize("workers", [pytest.param("0", marks=pytest.mark.slow), "2"])
def test_findings_fail_and_the_reference_runs_once(project, workers):
    tally = project.folder / "tally"
    counted = f"{RIGHT}\nif probe.device_count() == 1:\n    open({str(tally)!r}, 'a').write('x')"
    project.case("sample", SUMMED_CASE, repro=RIGHT, fixed=counted, fixed_wrongly=SUMMED)
    options = ("-n", workers, "-v", "--replicheck-devices=2,4", "--junitxml=pytest.xml")
    result = run_pytest(project, *PLUGIN, *options)
    assert result.code == 1
    assert tally.read_text() == "x"
    assert "4 failed, 2 passed" in result.stdout
    assert "VANISHED" in result.stdout
    assert "broken: gradient/step0 is 2.00x the reference" in result.stdout
    assert len(ElementTree.parse(project.folder / "pytest.xml").findall(".//failure")) == 4
    assert "finished" in result.record
    assert judged(result) == judged(project.run("--devices", "2,4"))


def test_a_broken_reference_fails_the_session(project):
    expect = '[[expect]]\nvariant = "repro"\nraises = { type = "TypeError", match = "shapes" }'
    repro = "import jax.numpy as jnp\njnp.ones(2) + jnp.ones(3)"
    project.case("sample", HEADER + expect, repro=repro, fixed="")
    result = run_pytest(project, *PLUGIN, "-k", "repro and 2-cpu")
    assert (result.code, result.verdicts) == (1, {("repro", 2): "reproduced"})
    assert "recorded nothing" in result.stdout


def test_skips_alone_are_not_green(project):
    project.case("sample", GUARD, fixed=RIGHT)
    result = run_pytest(project, *PLUGIN, "--replicheck-stack=tf1.2")
    assert result.code == 1
    assert "Nothing ran: 3 skipped" in result.stdout


def test_a_bad_case_stops_collection_with_the_same_message(project):
    project.case("sample", GUARD + "dedline = 1", fixed=RIGHT)
    result = run_pytest(project, *PLUGIN)
    assert result.code == 2
    assert 'case.toml: dedline: unknown key "dedline"; the nearest is "deadline"' in result.stdout
    assert not result.out.exists()


def test_the_plugin_never_loads_by_itself(project):
    project.case("sample", GUARD, fixed=RIGHT)
    done = subprocess.run([sys.executable, "-m", "pytest", "cases"], cwd=project.folder)
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED
