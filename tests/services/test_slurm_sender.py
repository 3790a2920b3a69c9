"""What the sender asks of Slurm and learns from it, on a real Slurm of five nodes on loopback.

The nodes' cards are simulated: `old` has compute capability 3.5, and the others have 9.0.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from projects import lacking
from samples import GUARD, RIGHT, ROOT, eventually

pytestmark = [pytest.mark.stacks, pytest.mark.xdist_group("test_slurm")]

ON_SLURM = ("--executor", "slurm", "--devices", "1")
ON_GPUS = (*ON_SLURM, "--device-kind", "gpu")
NODES = {
    "old": "Gres=gpu:2 Features=old RealMemory=64000",
    "new1": "Gres=gpu:h100:2 Features=new RealMemory=64000",
    "new2": "Gres=gpu:h100:2 Features=new RealMemory=64000",
    "small": "RealMemory=10000",
    "uncounted": "",
}
PARTITIONS = {"new": "new1,new2", "mixed": "old,new1,new2", "small": "small", "plain": "uncounted"}
# The sender has no driver. In a job, the node's name decides which cards it has.
DRIVER = f"""
import os
node = os.environ.get("SLURMD_NODENAME")
os.environ["SIMULATED_CARDS"] = {{None: "", "old": "3.5 3.5"}}.get(node, "9.0 9.0")
exec(open({str(ROOT / "tests/simulated/pynvml.py")!r}).read())
"""


def configure(folder):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(1 + len(NODES))]
    controller, *ports = (listening.getsockname()[1] for listening in sockets)
    for listening in sockets:
        listening.close()
    host = socket.gethostname().split(".")[0]
    lines = [
        f"ClusterName=sender\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={controller}",
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny",
        f"AuthInfo=socket={folder}/munge.socket\nStateSaveLocation={folder}",
        f"SlurmdSpoolDir={folder}/%n\nSlurmdPidFile={folder}/%n.pid",
        f"SlurmctldPidFile={folder}/slurmctld.pid",
        "ProctrackType=proctrack/linuxproc\nMpiDefault=none\nGresTypes=gpu\nKillWait=5",
        "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=1",
        "SchedulerParameters=batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters=config_overrides\nReturnToService=2",
    ]
    for (name, keys), port in zip(NODES.items(), ports, strict=True):
        (folder / name).mkdir()
        lines.append(
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=2 {keys}"
        )
    for name, members in PARTITIONS.items():
        default = "YES" if name == "new" else "NO"
        lines.append(f"PartitionName={name} Nodes={members} Default={default}")
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
    for index in range(2):  # copies of /dev/null
        subprocess.run(["mknod", folder / f"gpu{index}", "c", "1", "3"], check=True)
    files = f"File={folder}/gpu[0-1] Flags=nvidia_gpu_env"
    (folder / "gres.conf").write_text(
        f"NodeName=old Name=gpu {files}\nNodeName=new[1-2] Name=gpu Type=h100 {files}\n"
    )
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)


@pytest.fixture(scope="module")
def cluster():
    if os.getuid() or not shutil.which("slurmctld"):
        lacking("a Slurm of the tests' own needs root, slurm-wlm and munge")
    with tempfile.TemporaryDirectory() as name:  # short, for the sockets in it
        folder, daemons = Path(name), []
        configure(folder)
        env = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}

        def slurm(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.split()

        slurm.conf = env["SLURM_CONF"]
        munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        try:
            munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
            daemons.append(subprocess.Popen([*munged, *munge]))
            eventually((folder / "munge.socket").exists, 30)
            daemons.append(subprocess.Popen(["slurmctld", "-D"], env=env))
            daemons += [subprocess.Popen(["slurmd", "-D", "-N", node], env=env) for node in NODES]
            eventually(lambda: set(slurm("sinfo", "-h", "-o", "%t")) == {"idle"}, 60)
            yield slurm
        finally:
            slurm("scancel", "--me")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


@pytest.fixture
def slurm(cluster, project):
    """The project has one case. Its jobs end at once, since they find no cache to build in."""
    project.case("sample", GUARD, fixed=RIGHT)
    project.simulate_cards()
    (project.folder / "driver").mkdir()
    (project.folder / "driver/pynvml.py").write_text(DRIVER)
    (project.folder / "no-cache").touch()
    project.env |= {
        "SLURM_CONF": cluster.conf,
        "PYTHONPATH": str(project.folder / "driver"),
        "REPLICHECK_CACHE": str(project.folder / "no-cache"),
    }
    return cluster


def with_cache(project):
    del project.env["REPLICHECK_CACHE"]
    if "REPLICHECK_CACHE" in os.environ:
        project.env["REPLICHECK_CACHE"] = os.environ["REPLICHECK_CACHE"]


def job_of(result, slurm):
    """Returns Slurm's own fields for the job of the run's one cell."""
    (cell,) = result.record["cells"]
    words = slurm("scontrol", "show", "job", cell["outcome"]["job"])
    return dict(word.split("=", 1) for word in words if "=" in word)


def test_a_cell_that_no_node_can_run_is_skipped(project, slurm):
    project.env["SBATCH_PARTITION"] = "mixed"
    project.env["SBATCH_CONSTRAINT"] = "old"
    result = project.run("--stack", "jax", *ON_GPUS)
    cell = result.cell("fixed", 1)
    assert (cell["verdict"], "3.5" in cell["reason"]) == ("skipped", True)
    assert [card["compute_capability"] for card in result.record["host"]["gpus"]] == ["3.5"]
    assert not list(project.folder.glob(".replicheck-*"))


@pytest.mark.slow
def test_the_virtual_step_of_a_night_gets_those_cells(project, slurm):
    with_cache(project)
    project.env |= {"SBATCH_PARTITION": "mixed", "SBATCH_CONSTRAINT": "old"}
    env = project.env | {"REPLICHECK": str(Path(sys.executable).with_name("replicheck"))}
    flags = ("--out=night", "--runtime=local", "--cases=cases", "--no-latest", *ON_SLURM)
    subprocess.run([ROOT / "ci/nightly", *flags], cwd=project.folder, env=env)
    (cell,) = json.loads((project.folder / "night/pinned-virtual/run.json").read_text())["cells"]
    assert (cell["verdict"], cell["outcome"]["node"]) == ("passed", "old")


@pytest.mark.slow
def test_a_job_stays_away_from_nodes_that_cannot_run_its_stack(project, slurm):
    project.env["SBATCH_PARTITION"] = "mixed"
    result = project.run("--stack", "jax", *ON_GPUS)
    job = job_of(result, slurm)
    assert (job["ExcNodeList"], job["NodeList"][:3]) == ("old", "new")


@pytest.mark.slow
def test_ctrl_c_ends_a_survey_that_waits_in_the_queue(project, slurm):
    busy = ("--nodes=2", "--gres=gpu:2", "-o", "/dev/null", "--wrap=sleep 300")
    (other,) = slurm("sbatch", "--parsable", *busy)
    try:
        eventually(lambda: slurm("squeue", "-h", "-o", "%t") == ["R"], 30)
        running = project.start("run", "--cases", "cases", *ON_GPUS)
        eventually(lambda: "PD" in slurm("squeue", "-h", "-o", "%t"), 30)
        running.send_signal(signal.SIGINT)
        _, stderr = running.communicate(timeout=20)
        assert (running.returncode, "stopped while Slurm's nodes" in stderr) == (3, True)
        assert slurm("squeue", "-h", "-o", "%i") == [other]
    finally:
        slurm("scancel", other)


@pytest.mark.slow
def test_nodes_that_stay_busy_do_not_hold_up_the_run(project, slurm):
    project.env["SBATCH_PARTITION"] = "mixed"
    impatient = "import replicheck.execute.slurm.survey as s; s._PATIENCE_SECONDS = 1"
    project.program = ["-c", f"{impatient}; from replicheck.cli.app import main; main()"]
    busy = ("-p", "mixed", "-w", "old", "--gres=gpu:2", "-o", "/dev/null", "--wrap=sleep 300")
    (other,) = slurm("sbatch", "--parsable", *busy)
    try:
        eventually(lambda: slurm("squeue", "-h", "-o", "%t") == ["R"], 30)
        result = project.run("--stack", "jax", *ON_GPUS)
        eventually(lambda: slurm("squeue", "-h", "-o", "%i") == [other], 30)
    finally:
        slurm("scancel", other)
    assert job_of(result, slurm)["NodeList"].startswith("new")


def test_a_job_asks_for_memory_and_names_no_wckey(project, slurm):
    result = project.run(*ON_SLURM)
    assert job_of(result, slurm)["MinMemoryNode"] == "16G"
    scripts = [path.read_text() for path in (result.out / "slurm").glob("*_submission.sh")]
    assert scripts
    assert not any("--wckey" in script for script in scripts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "field", "size"),
    [
        ({"SBATCH_PARTITION": "small"}, "MinMemoryNode", "8G"),
        ({"SBATCH_PARTITION": "plain"}, "MinMemoryCPU", "1M"),
        ({"SBATCH_MEM_PER_CPU": "3G"}, "MinMemoryCPU", "3G"),
    ],
    ids=["small nodes", "nodes without RealMemory", "the user's own"],
)
def test_the_memory_gives_way_to_the_site_and_the_user(project, slurm, variables, field, size):
    project.env |= variables
    assert job_of(project.run(*ON_SLURM), slurm)[field] == size


@pytest.mark.slow
def test_a_result_that_a_cache_hides_is_waited_for(project, slurm):
    """The sender alone sees `shared` through a mount that remembers missing files, as NFS does."""
    if not shutil.which("bindfs"):
        lacking("a file system with a negative cache needs bindfs")
    with_cache(project)
    (project.folder / "shared").mkdir()
    script = (
        'bindfs -o negative_timeout=30 shared shared && { "$@"; s=$?; umount shared; exit $s; }'
    )
    run = ("run", "--cases", "cases", "--out", "shared/run", *ON_SLURM)
    command = ["unshare", "--mount", "sh", "-c", script, "-", sys.executable, "-m", "replicheck"]
    done = subprocess.run(
        [*command, *run], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr
