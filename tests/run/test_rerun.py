"""Running cells again: `--resume`, `--failed` and `--retries`."""

import os
import signal
import subprocess

import pytest

from projects import lacking
from replicheck.record.store import read_run
from samples import GUARD, RIGHT, eventually

stacks = pytest.mark.stacks


def counted(project, name, first_time=""):
    """A script that leaves a line in a file at each execution on several devices."""
    return f"""{RIGHT}
import os, time
if probe.device_count() > 1:
    with open({str(project.folder / name)!r}, "a") as tally:
        tally.write("x")
    if os.path.getsize(tally.name) == 1:
        {first_time or "pass"}
"""


def executions(project, name):
    path = project.folder / name
    return len(path.read_text()) if path.exists() else 0


@stacks
@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_a_killed_run_opens_and_is_resumed_without_repeating_a_cell(project, number):
    stuck = counted(project, "second", "time.sleep(600)")
    project.case("sample", GUARD, fixed=counted(project, "first"), fixed_stuck=stuck)
    flags = ("--cases", "cases", "--devices", "2", "--jobs", "1", "--out", "night", "--resume")
    running = project.start("run", *flags)
    eventually(lambda: executions(project, "second"))
    live = project.command("run", *flags)
    assert (live.code, "is still running" in live.stderr) == (2, True)
    os.kill(running.pid, number)
    running.communicate(timeout=20)
    assert project.command("report", "night").code == 3

    other = project.command("run", "--devices", "4", "--out", "night", "--resume")
    assert (other.code, "began with devices ['2'], not ['4']" in other.stderr) == (2, True)
    (project.cases / "sample/fixed_stuck.py").write_text(RIGHT)
    assert "the case sample has changed" in project.command("run", *flags).stderr
    (project.cases / "sample/fixed_stuck.py").write_text(stuck)

    for arguments in (("--out", "night", "--resume"), flags):
        assert project.command("run", *arguments).code == 0
    assert (executions(project, "first"), executions(project, "second")) == (1, 2)


@stacks
def test_only_errors_are_retried_and_only_failures_rerun(project):
    scripts = {
        "fixed": counted(project, "steady"),
        "fixed_killed": counted(project, "killed", "os.kill(os.getpid(), 9)"),
        "fixed_raises": counted(project, "raises", "{}['once']"),
    }
    project.case("sample", GUARD, **scripts)
    first = project.run("--devices", "2", "--retries", "2")
    assert [first.verdicts[name, 2] for name in scripts] == ["passed", "passed", "broken"]
    (attempt,) = first.cell("fixed_killed", 2)["attempts"]
    assert "SIGKILL" in attempt["reason"]
    assert (first.out / attempt["log"]).exists()
    assert "retried: 1" in first.stdout

    second = project.stored("run", "--failed", first.out)
    assert (second.code, second.verdicts) == (0, {("fixed_raises", 2): "passed"})
    assert [executions(project, name) for name in ("steady", "killed", "raises")] == [1, 2, 2]
    both = project.command("report", first.out, second.out)
    assert (both.code, "1 flaky" in both.stdout) == (1, True), "a rerun cannot undo a finding"
    assert "Nothing to run again" in project.stored("run", "--failed", second.out).stdout


@stacks
@pytest.mark.slow
def test_resuming_runs_a_lost_reference_and_leaves_a_finding_alone(project):
    once = project.folder / "once"
    lost = f"import os\nif not os.path.exists({str(once)!r}): os.kill(os.getpid(), 9)\n{RIGHT}"
    project.case("sample", GUARD, fixed=lost, fixed_raises=counted(project, "raises", "{}['once']"))
    first = project.run("--devices", "2", "--variant", "fixed_raises")
    once.touch()
    assert project.command("run", "--out", first.out, "--resume").code == 1
    assert (first.record["references"][0]["verdict"], executions(project, "raises")) == (
        "passed",
        1,
    )


@stacks
def test_a_full_disk_leaves_a_record_that_opens_and_resumes(project):
    disk = project.folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]).returncode:
        lacking("mounting a small disk needs root")
    try:
        fill = f"os.system('cat /dev/zero > {disk}/filler')"
        project.case("sample", GUARD, fixed=RIGHT, fixed_fills=counted(project, "fills", fill))
        flags = ("--cases", "cases", "--devices", "2", "--jobs", "1", "--out", disk / "run")
        full = project.command("run", *flags)
        assert (full.code, "No space left on device" in full.stderr) == (3, True)
        assert [cell.verdict for cell in read_run(disk / "run")[0].cells] == ["passed", "error"]
        assert project.command("report", disk / "run").code == 3
        (disk / "filler").unlink()
        assert project.command("run", *flags, "--resume").code == 0
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--resume", "name the run with --out"),
        ("--shard 0/2", "is not I/N"),
        ("--shard 3/2", "is not I/N"),
        ("yolo_loss_concat --shard 1/3", "has 2 pairs of case and stack"),
        ("--failed nowhere", "nowhere: cannot be read"),
        ("--failed cases --tag core", "picks the cells by itself"),
        ("--quarantine none.toml", "none.toml: cannot be read"),
    ],
)
def test_bad_flags_are_refused(project, flags, words):
    result = project.command("run", *flags.split())
    assert (result.code, words in result.stderr) == (2, True), result.stderr
    assert not (project.folder / "reports").exists()
