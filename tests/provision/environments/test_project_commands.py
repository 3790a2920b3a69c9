"""The commands, on a project's lock with a real framework."""

import json

import pytest

from samples import GUARD, RIGHT
from teams import Team, standard

pytestmark = pytest.mark.stacks

OWN_CASE = "import own\nassert own.WORD == 'right', own.WORD\n" + RIGHT


def jax_project(project):
    """Makes the folder a repository with a src/ package. Since main, `six` has been upgraded."""
    team = Team(project.folder)
    text = standard("own", "jax==0.8.0", "six==1.16.0").replace(">=3.10", ">=3.11")
    files = {"pyproject.toml": text, "src/own/__init__.py": "WORD = 'right'", ".gitignore": ""}
    team.write(files).uv("lock")
    team.commit()
    team.edit("pyproject.toml", "six==1.16.0", "six==1.17.0")
    team.uv("lock")
    project.case("sample", GUARD, fixed=OWN_CASE)
    return team


def gate(project, *flags):
    words = ("main:uv.lock", "uv.lock", "sample", "--cases", "cases", "--devices", "2", *flags)
    return project.stored("gate", *words)


def test_a_stored_outcome_does_not_outlive_the_code_that_it_imported(project):
    team = jax_project(project)
    first = gate(project)
    assert first.code == 0, first.stdout + first.stderr
    assert {s["reference"] for s in first.record["stacks"].values()} == {"main:uv.lock", "uv.lock"}
    assert "Reused" in gate(project).stdout
    team.edit("src/own/__init__.py", "right", "wrong")
    edited = gate(project)
    assert edited.code != 0
    assert "AssertionError: wrong" in json.dumps(edited.record)


@pytest.mark.slow
def test_failed_cells_run_again_on_the_lock_as_it_was_with_todays_code(project):
    team = jax_project(project)
    team.edit("src/own/__init__.py", "right", "wrong")
    failed = project.run("--stack", "uv.lock", "--devices", "2")
    assert failed.code != 0
    assert "--stack uv.lock" in failed.cell("fixed", 2)["rerun"]
    team.edit("src/own/__init__.py", "wrong", "right")
    (team.folder / "uv.lock").unlink()
    again = project.stored("run", "--failed", failed.out)
    assert again.verdicts == {("fixed", 2): "passed"}, again.stdout + again.stderr
    assert again.record["stacks"].keys() == failed.record["stacks"].keys()
