"""A gate skips a case only where no package that it loads has changed."""

import json

import pytest

from samples import GUARD, RIGHT

pytestmark = pytest.mark.stacks

# Each of these computes something else where the package has changed or has come.
MINOR = "__import__('tabulate').__version__[2]"
IN_A_CHILD = f'python -c "assert {MINOR} == str(8)"'
USES = {
    "imports": f"probe.record('minor', float({MINOR}))",
    "imports_on_two": f"assert probe.device_count() == 1 or {MINOR} == '8'",
    "looks_for": "import importlib.util; assert not importlib.util.find_spec('iniconfig')",
    "starts": f"import os; assert not os.system({IN_A_CHILD!r})",
    "crashes_after": f"import os; probe.device_count() == 1 or {MINOR} == '9' or os.abort()",
}


def gate(project, *arguments):
    result = project.stored("gate", *arguments, "--cases", "cases", "--devices", "2")
    result.gate = json.loads((result.out / "gate.json").read_text())
    assert project.command("report", result.out).code == result.code
    return result


def test_only_a_case_that_loads_nothing_new_is_skipped(project):
    project.case("apart", GUARD, fixed=RIGHT)
    for name, source in USES.items():
        project.case(name, GUARD, fixed=RIGHT + source)
    old, new = "jax0.8.0+tabulate==0.8.10", "jax0.8.0+tabulate==0.9.0+iniconfig==2.0.0"
    result = gate(project, old, new)
    assert result.gate["skipped"] == {"apart": "no package that it loads has changed"}
    moved = {c["case"]: c["class"] for c in result.gate["changes"] if c["class"] != "unchanged"}
    assert moved == dict.fromkeys(USES, "regressed") | {"crashes_after": "fixed"}
    assert len([cell for cell in result.record["cells"] if cell["case"] == "apart"]) == 1

    result = gate(project, old, new, "apart")
    assert (result.code, "Reused 2 of 2 outcomes" in result.stdout) == (0, True)
    assert "## Skipped\n\n- `apart`: `no package that it loads has changed`" in result.stdout
    assert len(result.record["stacks"]) == 2
    assert "skipped" not in gate(project, old, new, "apart", "--fresh").gate


def test_identical_environments_approve_and_run_no_case(project):
    project.case("sample", GUARD, fixed=RIGHT)
    result = gate(project, "jax0.8.0", "jax0.8.0+jax==0.8.0")
    assert (result.code, result.record["cells"]) == (0, [])
    assert result.gate["skipped"] == {"sample": "the two environments are identical"}


@pytest.mark.slow
def test_a_package_that_only_the_framework_loads_counts(project):
    project.case("sample", GUARD, fixed=RIGHT)
    result = gate(project, "jax0.8.0", "jax0.8.0+opt-einsum==3.3.0")
    assert (result.code, "skipped" in result.gate) == (0, False)


@pytest.mark.slow
def test_another_python_skips_nothing(project):
    project.case("sample", GUARD, fixed=RIGHT)
    for name, python in (("old", "3.11"), ("new", "3.12")):
        text = f"dependencies:\n- python={python}\n- pip:\n  - jax==0.8.0\n  - numpy==2.2.6\n"
        (project.folder / name).mkdir()
        (project.folder / name / "environment.yml").write_text(text)
    result = gate(project, "old/environment.yml", "new/environment.yml")
    assert (result.code, "skipped" in result.gate) == (0, False)


def test_a_case_with_no_evidence_on_the_baseline_is_not_covered_by_a_skip(project):
    project.case("killed", GUARD, fixed=RIGHT + "import os; os.kill(os.getpid(), 9)")
    result = gate(project, "jax0.8.0+tabulate==0.8.10", "jax0.8.0+tabulate==0.9.0+iniconfig==2.0.0")
    assert (result.code, "skipped" in result.gate) == (3, False)
