"""What every command has in common: its start, odd arguments and closed pipes."""

import os
import shlex
import subprocess
import sys
from importlib import metadata

import pytest

from replicheck.cli.app import COMMANDS
from samples import GUARD, RIGHT, SUMMED

stacks = pytest.mark.stacks
NOT_UTF8 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--cases", "cases", "--out", NOT_UTF8],
        ["check", "cases/a/fixed.py", "--env", f"A={NOT_UTF8}"],
        ["check", "cases/a/fixed.py", "--", NOT_UTF8],
        ["gate", "jax", "jax", "--cases", "cases", "--out", NOT_UTF8],
    ],
)
def test_an_argument_that_is_not_utf8_is_refused_before_anything_is_written(project, arguments):
    project.case("a", GUARD, fixed=RIGHT)
    result = project.command(*arguments)
    assert (result.code, "is not valid UTF-8" in result.stderr) == (2, True), result.stderr
    assert os.listdir(project.folder) == ["cases"]


@stacks
@pytest.mark.parametrize(("source", "code"), [(RIGHT, 0), (SUMMED, 1)], ids=["passes", "differs"])
def test_a_reader_that_leaves_early_changes_no_exit_code(project, source, code):
    project.case("a", GUARD, fixed=source)
    run = f"{shlex.quote(sys.executable)} -m replicheck run --cases cases --devices 1,2 --out out"
    piped = subprocess.run(
        ["bash", "-c", f"{run} 2>&1 | head -c1; exit ${{PIPESTATUS[0]}}"], cwd=project.folder
    )
    assert piped.returncode == code
    assert project.command("report", "out").code == code


@pytest.mark.medium
@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_starts_in_a_new_interpreter(project, command):
    """Most tests use a fork that has imported all the commands, which could hide a bad import."""
    project.may_fork = False
    result = project.command(command, "--help")
    assert (result.code, f"replicheck {command}" in result.stdout) == (0, True), result.stderr


def test_version_prints_the_release_that_is_installed(project):
    result = project.command("--version")
    assert (result.code, result.stdout) == (0, f"replicheck {metadata.version('replicheck')}\n")


def test_the_metadata_is_not_imported_unless_the_version_is_asked_for():
    command = [sys.executable, "-X", "importtime", "-m", "replicheck", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--version" in done.stdout
    assert ("typer" in done.stderr, "importlib.metadata" in done.stderr) == (True, False)
