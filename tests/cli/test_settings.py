"""`[tool.replicheck]`: what it refuses, and how flags override it."""

import json

import pytest

from replicheck.catalog.settings import find_project
from samples import GUARD, RIGHT, SUMMED
from teams import Team, write

stacks = pytest.mark.stacks


def settings(project, text, **files):
    write(project.folder, {"pyproject.toml": f"[tool.replicheck]\n{text}\n"} | files)


@pytest.mark.parametrize("command", ["gate", "check"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'scirpts = ["a.py"]',
            'replicheck.scirpts: unknown key "scirpts"; the nearest is "scripts"',
        ),
        ('block_on = "used"', 'the nearest is "block-on"'),
        ('block-on = "use"', 'the nearest is "used"'),
        ('scripts = "a.py"', "scripts: must be a list in square brackets"),
        ("devices = [0]", "tool.replicheck.devices"),
        ("python = 3.10", "python: should be a valid string"),
        ('baseline = "main:uv.lock"', "is not a git revision"),
        ('strict = "no"', "strict: should be a valid boolean"),
        ("steps =", "is not valid TOML"),
    ],
)
def test_a_faulty_setting_is_refused(project, refusal, command, text, words):
    settings(project, text)
    assert words in refusal(command)


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        ('environment = "uv.lok"', (), "tool.replicheck.environment: uv.lok does not exist"),
        ('cases = "ours"', (), "tool.replicheck.cases: ours does not exist"),
        ('waivers = "w.toml"', (), "tool.replicheck.waivers: w.toml does not exist"),
        ('scripts = ["gone.py"]', (), "tool.replicheck.scripts: gone.py: no such script"),
        ('block-on = "used"', (), '"used" needs a script'),
        ('environment = "jax"', (), "jax is no file"),
        ("", ("jax", "--base", "main"), "--base: jax is the baseline already"),
    ],
)
def test_a_setting_that_names_nothing_is_refused(project, refusal, text, arguments, words):
    settings(project, text)
    Team(project.folder).commit()
    assert words in refusal("gate", *arguments)


def test_outside_git_the_baseline_has_to_be_named(project, refusal):
    settings(project, "")
    assert "tool.replicheck.baseline: is not set" in refusal("gate")


def test_a_private_case_cannot_hide_a_built_in_one(project, refusal):
    project.case("guard_adam", GUARD, fixed=RIGHT)
    settings(project, 'cases = "cases"')
    assert "a built-in case has its name" in refusal("gate", "jax", "jax")


@pytest.mark.parametrize("command", [["gate"], ["gate", "jax"], ["check"]])
def test_without_settings_nothing_is_guessed(refusal, command):
    assert "under [tool.replicheck]" in refusal(*command)


def test_settings_are_found_above_but_not_outside_the_repository(tmp_path):
    text = '[tool.replicheck]\r\nscripts = ["a.py"]\r\n'
    (tmp_path / "pyproject.toml").write_text(text, encoding="utf-8-sig")
    write(tmp_path, {"member/pyproject.toml": '[project]\ndependencies = ["replicheck"]'})
    write(tmp_path, {"broken/pyproject.toml": "[project", "clone/.git": ""})
    for name in ("member", "broken"):
        assert find_project(tmp_path / name).settings.scripts == ("a.py",)
    assert find_project(tmp_path / "clone") is None


@stacks
def test_a_bare_check_runs_every_script_and_flags_override_it(project):
    sources = {"right.py": "import sys; assert sys.argv[1:] == ['a b']\n" + RIGHT}
    sources |= {"jobs/summed.py": SUMMED}
    scripts = """scripts = ["right.py 'a b'", "jobs/summed.py"]"""
    settings(project, f'environment = "jax0.8.0"\ndevices = [2]\nsteps = 3\n{scripts}', **sources)
    top, project.folder = project.folder, project.folder / "jobs"

    result = project.command("check", "--out", "all")
    assert result.code == 1
    assert result.stdout.endswith("Not shown to agree: summed.py\n")
    first = json.loads((top / "jobs/all/right.py/run.json").read_text())
    assert {(c["stack"], c["devices"], c["verdict"]) for c in first["cells"]} == {
        ("jax0.8.0", 1, "passed"),
        ("jax0.8.0", 2, "passed"),
    }

    flags = ("--stack", "jax0.8.1", "--devices", "4", "--steps", "5")
    result = project.stored("check", "../right.py", *flags, "--", "a b")
    assert result.code == 0
    assert (result.cell("script", 4)["stack"], len(result.verdicts)) == ("jax0.8.1", 2)
    assert "--steps 3" in first["cells"][0]["rerun"]
    assert "--steps" not in result.cell("script", 4)["rerun"]
