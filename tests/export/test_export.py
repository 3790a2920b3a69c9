"""`export`: what it writes fails as the case does, with nothing of replicheck's at hand."""

import re
import subprocess
import threading

import pytest
from uv import find_uv_bin

from replicheck.catalog.catalog import Catalog
from replicheck.provision import prefix
from samples import GUARD, RIGHT, SUMMED, SUMMED_CASE

pytestmark = pytest.mark.stacks


def bare(python, script, folder, **variables):
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "NO_GCE_CHECK": "true", **variables}
    return subprocess.run([python, script], cwd=folder, env=env, capture_output=True, text=True)


def test_an_export_fails_alike_in_an_environment_made_from_its_requirements(project):
    project.case("sample", SUMMED_CASE, repro=SUMMED, fixed=RIGHT)
    assert project.command("export", "sample", "--out", "sent", "--cases", "cases").code == 0
    sent, env, uv = project.folder / "sent", project.folder / "env", find_uv_bin()
    with prefix.use_prefix(Catalog().stack("jax", "cpu"), threading.Event()) as built:
        subprocess.run([uv, "venv", "--python", built / "bin/python", env], check=True)
        install = ["pip", "install", "--python", env, "--no-deps", "-r", sent / "requirements.txt"]
        subprocess.run([uv, *install], check=True)
        python = env / "bin/python"
        repro = bare(python, "repro.py", sent)
        assert repro.returncode == 1
        assert re.search(r"^AssertionError.*gradient/step0", repro.stderr, re.M | re.S)
        assert bare(python, "repro.py", sent, DEVICES="1").returncode == 0
        assert bare(python, "fixed.py", sent).returncode == 0
    assert not any(re.search("import.* replicheck", f.read_text()) for f in sent.glob("*.py"))
    report = (sent / "REPORT.md").read_text()
    assert re.search("## Expected.*one device.*## Observed.*AssertionError", report, re.S)
    assert "2 virtual CPU devices" in report
    assert str(project.folder) not in report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "failure"),
    [
        ("seq2seq_initial_state", "Incompatible shapes: [16,128] vs. [32,128]"),
        ("yolo_loss_concat", "ValueError: Can't concatenate scalars"),
    ],
)
def test_an_old_keras_installs_beside_a_new_tensorflow_as_the_report_says(project, case, failure):
    assert project.command("export", case, "--out", "sent").code == 0
    sent, env, uv = project.folder / "sent", project.folder / "env", find_uv_bin()
    report = (sent / "REPORT.md").read_text()
    assert "tensorflow 2.22.0, keras 2." in report
    assert "pip install --no-deps -r requirements.txt" in report
    assert failure in report.partition("## Observed")[2].partition("## Cause")[0]
    with prefix.use_prefix(Catalog().stack("jax", "cpu"), threading.Event()) as built:
        subprocess.run([uv, "venv", "--python", built / "bin/python", env], check=True)
        install = ["pip", "install", "--python", env, "--no-deps", "-r", sent / "requirements.txt"]
        subprocess.run([uv, *install], check=True)
        repro, fixed = (bare(env / "bin/python", name, sent) for name in ("repro.py", "fixed.py"))
    assert (repro.returncode, failure in repro.stderr) == (1, True)
    assert fixed.returncode == 0, fixed.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "stack", "failure"),
    [
        ("yolo_loss_concat", "tf1.8-keras2.2.0", "ValueError: Can't concatenate scalars"),
        ("uneven_last_batch_jax", "current", "IndivisibleError: One of device_put args"),
        ("multi_worker_fit", "current", "ValueError: "),
        ("ordered_callback_abort", "jax0.4.38", "Check failed"),
        ("empty_window_division", "jax", "Floating-point exception"),
    ],
)
def test_built_in_cases_raise_the_frameworks_error(project, case, stack, failure):
    result = project.command("export", case, "--out", "sent", "--stack", stack)
    assert result.code == 0, result.stdout + result.stderr
    with prefix.use_prefix(Catalog().stack(stack, "cpu"), threading.Event()) as built:
        repro = bare(built / "bin/python", "repro.py", project.folder / "sent")
    assert repro.returncode
    assert failure in repro.stderr
    assert failure in (project.folder / "sent/REPORT.md").read_text()


def test_nothing_is_written_without_a_failure_or_over_a_users_files(project):
    project.case("sample", GUARD, fixed=RIGHT)
    flags = ("export", "sample", "--out", "sent", "--cases", "cases")
    assert project.command(*flags).code == 1
    assert not (project.folder / "sent").exists()
    (project.folder / "sent").mkdir()
    (project.folder / "sent/repro.py").write_text("mine")
    assert project.command(*flags).code == 2
    assert (project.folder / "sent/repro.py").read_text() == "mine"
