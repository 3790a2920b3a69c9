"""`--executor slurm`, against a real Slurm of one node. Its GPUs are stand-ins."""

import json
import os
import shutil
import signal
import subprocess
import tempfile

import pytest
from sweep.test_sweep import only, sweep

from projects import lacking
from samples import GUARD, RIGHT, ROOT, SUMMED, SUMMED_CASE, eventually, is_gone

pytestmark = pytest.mark.stacks

ON_SLURM = ("--executor", "slurm")


@pytest.fixture(scope="module")
def cluster():
    if os.getuid() or not shutil.which("slurmctld"):
        lacking("a Slurm of the tests' own needs root, slurm-wlm and munge")
    with tempfile.TemporaryDirectory() as folder:  # short, for the sockets in it
        daemons = subprocess.Popen([ROOT / "ci/one-node-slurm", folder])
        env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}

        def slurm(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()

        slurm.conf = env["SLURM_CONF"]
        try:
            eventually(lambda: os.path.exists(f"{folder}/slurmd.pid"), 60)
            eventually(lambda: slurm("sinfo", "-h", "-o", "%t") == ["idle"], 60)
            yield slurm
        finally:
            slurm("scancel", "--me")
            daemons.terminate()
            daemons.wait(30)


@pytest.fixture
def slurm(cluster, project):
    project.env["SLURM_CONF"] = cluster.conf
    return cluster


def test_cells_run_as_jobs_and_make_one_record(project, slurm):
    prints = "import os; print(os.environ['API_KEY'])"
    project.case("sample", SUMMED_CASE, repro=SUMMED, fixed=prints + RIGHT)
    result = project.run("--devices", "2", "--env", "API_KEY=s3cret-value", *ON_SLURM)
    assert result.code == 0, result.stdout
    assert result.verdicts == {("repro", 2): "reproduced", ("fixed", 2): "passed"}
    files = filter(os.path.isfile, result.out.rglob("*"))
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []
    outcomes = [cell["outcome"] for cell in (*result.record["cells"], *result.record["references"])]
    assert len({outcome["job"] for outcome in outcomes}) == 3
    assert {outcome["node"] for outcome in outcomes} == set(slurm("sinfo", "-h", "-o", "%N"))


@pytest.mark.slow
def test_a_sweep_runs_as_jobs(project, slurm):
    result = sweep(project, "jax", *only("dynamic_update_index_in_dim"), *ON_SLURM)
    assert [finding["matches"] for finding in result.findings] == [["sharded_update_dropped"]]


@pytest.mark.slow
def test_a_job_uses_just_the_gpus_that_slurm_grants(project, slurm):
    """The framework finds no real card behind them, so the cell is an error."""
    project.case("sample", GUARD, fixed=RIGHT)
    project.simulate_cards(*["9.0"] * 4)
    project.env["CUDA_VISIBLE_DEVICES"] = "0,1"  # the sender's own, which must not count
    (other,) = slurm("sbatch", "--parsable", "--gres=gpu:2", "-o", "/dev/null", "--wrap=sleep 300")
    try:
        eventually(lambda: slurm("squeue", "-h", "-o", "%t") == ["R"], 30)
        python = project.command("stacks", "build", "jax").stdout.split()[-1] + "/bin/python"
        result = project.run("--devices", "2", "--device-kind", "gpu", "--stack", python, *ON_SLURM)
    finally:
        slurm("scancel", other)
    cell = result.cell("fixed", 2)
    assert (result.code, cell["verdict"]) == (3, "error")
    assert "failed its self-test" in cell["reason"]
    (self_test,) = result.out.glob("self-tests/*/*-2/outcome.json")
    assert json.loads(self_test.read_text())["gpus"] == ["GPU-simulated-2", "GPU-simulated-3"]
    assert result.record["host"]["driver"] == "580.0"


@pytest.fixture
def stuck(project, slurm):
    """A run whose cell waits in its job, the first time only. Yields it and the cell's pid."""
    marker = project.folder / "pid"
    waits = f"""{RIGHT}
import os, pathlib, time
if probe.device_count() > 1 and not os.path.exists({str(marker)!r}):
    pathlib.Path({str(marker)!r}).write_text(str(os.getpid()))
    time.sleep(600)
"""
    project.case("sample", GUARD, fixed=waits)
    running = project.start(
        "run", "--cases", "cases", "--devices", "2", "--out", "night", *ON_SLURM
    )
    pid = int(eventually(lambda: marker.exists() and marker.read_text()))
    yield running, pid
    running.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [(), ("--signal=KILL", "--full")],
    ids=["pre-empted", "lost"],
)
def test_a_job_that_is_taken_away_is_an_error_and_can_be_resumed(project, slurm, stuck, how):
    running, _ = stuck
    (job,) = eventually(lambda: len(jobs := slurm("squeue", "-h", "-o", "%i")) == 1 and jobs)
    slurm("scancel", *how, job)
    stdout, _ = running.communicate(timeout=90)
    assert (running.returncode, "1 error" in stdout) == (3, True), stdout
    resumed = project.command("run", "--out", "night", "--resume")
    assert (resumed.code, "1 passed" in resumed.stdout) == (0, True), resumed.stdout


def test_ctrl_c_cancels_the_jobs(slurm, stuck):
    running, pid = stuck
    os.kill(running.pid, signal.SIGINT)
    running.communicate(timeout=20)
    assert running.returncode == 3
    eventually(lambda: is_gone(pid) and not slurm("squeue", "-h"), 30)


def test_a_job_that_slurm_refuses_is_an_error(project, slurm):
    project.case("sample", GUARD, fixed=RIGHT)
    project.env["SBATCH_PARTITION"] = "none"
    result = project.run("--devices", "2", *ON_SLURM)
    assert result.code == 3
    assert "invalid partition" in result.cell("fixed", 2)["reason"]
