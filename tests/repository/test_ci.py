"""The entry points in ci/, and the workflows that call them."""

import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from replicheck.cli.app import make_app
from replicheck.model.stack import host_platform
from replicheck.provision import installers, locking, prefix
from samples import GUARD, RIGHT, ROOT, SUMMED
from teams import Team

stacks = pytest.mark.stacks
WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))


def entry_point(project, name, *arguments):
    summary = project.folder / "summary.md"
    summary.write_text("")
    replicheck = str(Path(sys.executable).with_name("replicheck"))
    env = project.env | {"REPLICHECK": replicheck, "GITHUB_STEP_SUMMARY": str(summary)}
    command = [ROOT / "ci" / name, *arguments]
    return subprocess.run(command, cwd=project.folder, env=env).returncode, summary.read_text()


def nightly(project, *flags):
    return entry_point(
        project, "nightly", "--runtime=local", "--cases=cases", "--devices=2", *flags
    )


@stacks
def test_a_night_runs_on_virtual_devices_what_its_cards_skip(project):
    project.case("sample", GUARD, fixed=f"import os; assert os.environ['GIVEN'] == '1'{RIGHT}")
    project.simulate_cards("5.0", "5.0")  # too old for this JAX
    flags = ("--since", "none", "--no-latest", "--env", "GIVEN=1")
    code, summary = nightly(project, "--out", "first", *flags)
    assert "On GPUs: 1 skipped." in summary
    assert "On virtual CPU devices, for cells that the cards skipped: 1 passed." in summary
    assert (code, summary.splitlines()[0]) == (3, "# Evidence is missing"), "no GPU ran a cell"
    assert {"report.html", "junit.xml"} <= {
        path.name for path in (project.folder / "first").iterdir()
    }


@stacks
@pytest.mark.slow
def test_a_night_is_compared_with_the_one_before(project):
    project.case("sample", GUARD, fixed=RIGHT)
    code, summary = nightly(project, "--out", "first", "--device-kind=cpu")
    assert (code, "2 passed" in summary) == (0, True)
    project.case("sample", GUARD, fixed=SUMMED)
    code, summary = nightly(project, "--out", "second", "--since", "first", "--device-kind=cpu")
    assert code == 1
    assert "`sample/fixed on latest, 2 virtual`: passed to broken; what changed: case" in summary


@stacks
@pytest.mark.slow
def test_a_step_that_leaves_no_record_is_no_green_night(project):
    project.case("sample", GUARD, fixed=RIGHT)
    assert project.command("stacks", "build", "jax").code == 0
    project.env["UV_DEFAULT_INDEX"] = (project.folder / "no-index").as_uri()
    code, summary = nightly(project, "--out", "night", "--device-kind=cpu")
    assert code == 3
    assert summary.startswith("# Evidence is missing\n\nThese steps left no record: latest.")


@pytest.mark.medium
def test_a_night_without_gpus_does_not_fall_back(project):
    project.case("sample", GUARD, fixed=RIGHT)
    project.simulate_cards()
    code, summary = nightly(project, "--out", "night", "--no-latest")
    assert (code, "On GPUs: 1 error." in summary, "virtual" in summary) == (3, True, False)


def night_with_a_stand_in(folder, *flags):
    """Runs ci/nightly on a replicheck that does nothing. Returns its commands and the summary."""
    program, log = folder / "replicheck", folder / "commands"
    program.write_text(f'#!/bin/sh\necho "$*" >> "{log}"\n')
    program.chmod(0o755)
    command = [sys.executable, "-S", ROOT / "ci/nightly", "--out=night", "--device-kind=cpu"]
    subprocess.run([*command, *flags], cwd=folder, env={"REPLICHECK": str(program)})
    return log.read_text().splitlines(), (folder / "night/report.md").read_text()


def suites_swept(commands):
    return [command.split()[2] for command in commands if command.startswith("sweep ")]


@pytest.mark.parametrize(
    "flags", ["", "--repeat 3", "--repeat=3 --fresh", "--python 3.11 --resume -s --pdb"]
)
def test_a_flag_that_chooses_no_cells_keeps_the_sweeps(tmp_path, flags):
    commands, summary = night_with_a_stand_in(tmp_path, *flags.split())
    assert commands[0].startswith(f"run {flags}")
    assert suites_swept(commands) == ["jax", "keras-tensorflow", "keras-jax"]
    assert "Sweeps left out" not in summary


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--repeat 3 yolo_loss_concat", "the night was narrowed by `yolo_loss_concat`"),
        ("--fresh --tag core --shard=1/2", "the night was narrowed by `--tag core --shard=1/2`"),
        ("--devices 1", "`--devices` has only one device"),
        ("--no-sweep", "`--no-sweep` was given"),
        ("--no-latest", "`--no-latest` was given"),
    ],
)
def test_the_summary_says_why_a_night_has_no_sweeps(tmp_path, flags, reason):
    commands, summary = night_with_a_stand_in(tmp_path, *flags.split())
    assert suites_swept(commands) == []
    assert f"No sweep ran for jax, keras-tensorflow, keras-jax, because {reason}" in summary


def test_a_narrowed_night_sweeps_the_suites_that_it_is_asked_to(tmp_path):
    commands, summary = night_with_a_stand_in(tmp_path, "--tag=core", "--sweep=jax")
    assert suites_swept(commands) == ["jax"]
    assert "No sweep ran for keras-tensorflow, keras-jax, because `--sweep`" in summary


def test_only_the_flags_of_run_that_choose_cells_narrow_a_night():
    """A new flag of `run` fails here, until someone decides whether it narrows a night."""
    narrowing_words = runpy.run_path(str(ROOT / "ci/nightly"))["narrowing_words"]
    own = subprocess.check_output([sys.executable, ROOT / "ci/nightly", "--help"], text=True)
    run = get_command(make_app(["run"])).commands["run"]
    flags = {flag for parameter in run.params for flag in parameter.opts}
    passed_on = {flag for flag in flags if flag.startswith("-") and flag not in own.split()}
    assert {flag for flag in passed_on if narrowing_words([flag])} == {
        *("--tag", "--variant", "--stack", "--cases"),
        *("--shard", "--failed", "--skipped"),
    }


@stacks
def test_the_gate_compares_the_working_tree_with_a_commit(project):
    (project.folder / "requirements.txt").write_text("-r pins.txt\n")
    (project.folder / "pins.txt").write_text("jax==0.8.0\n")
    Team(project.folder).commit()
    (project.folder / "pins.txt").write_text("jax==0.8.1\n")
    flags = ("requirements.txt", "gate", "vmap_shard_map_psum", "--devices", "2")
    assert entry_point(project, "gate", "no-such-branch", *flags) == (2, "")
    code, summary = entry_point(project, "gate", "HEAD", *flags)
    assert (code, summary.splitlines()[0]) == (1, "# Upgrade blocked")


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_no_event_from_a_fork_reaches_the_gpu_runners(path):
    workflow = yaml.safe_load(path.read_text())
    events = set(workflow[True])  # YAML reads the key `on` so
    assert workflow["permissions"] == {"contents": "read"}
    assert events <= {"push", "pull_request", "schedule", "workflow_dispatch"}
    for job in workflow["jobs"].values():
        if job["runs-on"] != "ubuntu-latest" and "pull_request" in events:
            assert job["if"] == "github.event_name == 'push'"


def test_each_test_file_is_in_exactly_one_part_of_the_weekly_run():
    workflow = yaml.safe_load((ROOT / ".github/workflows/all-tests.yml").read_text())
    files = [path.relative_to(ROOT) for path in ROOT.glob("tests/**/test_*.py")]
    selected = []
    for part in workflow["jobs"]["tests"]["strategy"]["matrix"]["include"]:
        words = part["tests"].split()
        folders = [word for word in words if not word.startswith("--ignore=")]
        ignored = [word.removeprefix("--ignore=") for word in words if word not in folders]
        assert all((ROOT / folder).is_dir() for folder in folders)
        selected += [
            file
            for file in files
            if any(map(file.is_relative_to, folders)) and not any(map(file.is_relative_to, ignored))
        ]
    assert sorted(selected) == sorted(files)


@stacks
def test_actionlint_passes(tmp_path):
    stop = threading.Event()
    files = locking.solve_conda(["actionlint"], host_platform(), stop)
    with prefix.in_use(installers.downloads()):
        installers.install_conda(files, tmp_path / "tool", tmp_path / "tool", stop)
    config = ("-config-file", ROOT / ".github/actionlint.yaml")
    actionlint = tmp_path / "tool/bin/actionlint"
    subprocess.run([actionlint, *config, *WORKFLOWS], cwd=ROOT, check=True)

    # It checks an action's metadata where a workflow uses it, and its steps only as a workflow's.
    guide = (ROOT / "docs/gate.md").read_text().split("```yaml\n")[1].split("```")[0]
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    called = {"inputs": {name: {"type": "string"} for name in action["inputs"]}}
    job = {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}
    files = {
        "action.yml": (ROOT / "action.yml").read_text(),
        ".github/workflows/guide.yml": guide.replace("OWNER/replicheck@COMMIT", "./"),
        ".github/workflows/steps.yml": yaml.dump(
            {"on": {"workflow_call": called}, "jobs": {"a": job}}
        ),
    }
    Team(tmp_path / "user").write(files)
    subprocess.run([actionlint], cwd=tmp_path / "user", check=True)
