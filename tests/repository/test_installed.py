"""The package as a user installs it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from uv import find_uv_bin

from manual import tutorial_steps
from samples import GUARD, RIGHT, ROOT

pytestmark = pytest.mark.stacks

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def call(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def repository(folder):
    """A git repository of the working tree as it is now."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    call("git", "init", cwd=folder)
    call("git", "add", ".", cwd=folder)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    call("git", *identity, "commit", "-m", "Snapshot", cwd=folder)
    return folder


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def package_from(source, checkout, folder):
    """What a user would give to an installer."""
    if source == "git":
        return f"git+{checkout.as_uri()}"
    call(find_uv_bin(), "build", "--out-dir", folder, checkout)  # the wheel is built from the sdist
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["uv-tool", "pip"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_tutorial_works_with_each_kind_of_installation(tmp_path_factory, source, installer):
    folder = tmp_path_factory.mktemp("installed")
    checkout = repository(tmp_path_factory.mktemp("checkout"))
    package = package_from(source, checkout, folder)
    pinned = ("--constraint", ROOT / "constraints.txt")
    if installer == "pip":
        call(sys.executable, "-m", "venv", folder / "venv")
        call(folder / "venv/bin/pip", "install", *pinned, package)
        programs = folder / "venv/bin"
    else:
        programs = folder / "bin"
        env = os.environ | {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(programs)}
        call(
            find_uv_bin(), "tool", "install", "--python", sys.executable, *pinned, package, env=env
        )
    shutil.rmtree(checkout)
    assert (programs / "replicheck").exists(), "or the checkout's own program would run"

    work = tmp_path_factory.mktemp("tutorial")
    for step in tutorial_steps():
        step.follow(work, programs)
    records = work.glob("reports/runs/*/run.json")
    assert {json.loads(path.read_text())["replicheck"] for path in records} == {VERSION}


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_it_runs_from_any_folder(project, tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("with a space")
    checkout = repository(tmp_path_factory.mktemp("checkout"))
    uv = find_uv_bin()
    package = package_from(source, checkout, folder)
    call(uv, "venv", "--python", sys.executable, folder / "venv")
    constraints = ("--constraint", ROOT / "constraints.txt")
    call(uv, "pip", "install", "--python", folder / "venv", *constraints, package)
    shutil.rmtree(checkout)
    replicheck = folder / "venv/bin/replicheck"
    (site,) = folder.glob("venv/lib/*/site-packages")
    assert not (site / "cases").exists()
    assert not (site / "docker/bases.toml").exists()
    assert (site / "replicheck/bundled/docker/bases.toml").exists()
    before = files(site / "replicheck/bundled")

    one_cell = ("--devices", "2", "--variant", "repro", "--stack", "tf1.8-keras2.2.0")
    narrowed = () if source == "git" else one_cell
    assert "reproduced" in call(
        replicheck, "run", "yolo_loss_concat", *narrowed, cwd=project.folder
    )
    (record,) = project.folder.glob("reports/runs/*/run.json")
    assert "--cases" not in json.loads(record.read_text())["cells"][0]["rerun"]

    # The probe now lies beside the host's packages, and a cell must still see none of them.
    apart = "import importlib.util\nassert not importlib.util.find_spec('pydantic')\n"
    project.case("sample", GUARD, fixed=apart + RIGHT)
    call(replicheck, "run", "--cases", "cases", "--devices", "2", cwd=project.folder)

    call(replicheck, "new", "fresh", "--framework", "jax", "--cases", "cases", cwd=project.folder)
    assert "mesh" in (project.cases / "fresh/repro.py").read_text()
    assert subprocess.run([replicheck, "new", "fresh"], capture_output=True).returncode == 2

    relock = subprocess.run([replicheck, "stacks", "lock", "jax"], capture_output=True, text=True)
    assert relock.returncode == 2
    assert files(site / "replicheck/bundled") == before
