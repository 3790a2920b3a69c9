"""The docker runtime, against the real engine."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.execute.runtimes.docker import DockerRuntime
from replicheck.gpus.leases import lease
from replicheck.model.cell import Cell
from replicheck.provision.containers.orphans import OWNER_LABEL, Owner
from samples import GUARD, HEADER, RIGHT, ROOT, assert_same_values, eventually

pytestmark = [pytest.mark.stacks, pytest.mark.containers]


@pytest.fixture
def leftovers(engine):
    """The containers that have appeared since the test began."""

    def listed():
        return {c["Id"] for c in engine.api.containers(all=True, filters={"label": OWNER_LABEL})}

    before = listed()
    yield lambda: listed() - before
    for name in listed() - before:
        engine.api.remove_container(name, force=True)


@pytest.mark.parametrize(
    ("case", "stack", "variants"),
    [
        pytest.param("seq2seq_initial_state", "tf1.4-keras2.1.4", (), marks=pytest.mark.slow),
        pytest.param("yolo_loss_concat", "tf1.8-keras2.2.0", (), marks=pytest.mark.slow),
        ("bidaf_ema_scope", "tf1.2", ()),
        pytest.param("wavenet_while_loop", "tf1.10", (), marks=pytest.mark.slow),
        pytest.param("wavenet_while_loop", "tf1.4-keras2.1.4", ("repro",), marks=pytest.mark.slow),
        pytest.param("xmcgan_batch_dims", "tf2.5-jax0.2.25", (), marks=pytest.mark.slow),
    ],
)
def test_verdicts_and_values_are_those_of_a_local_run(
    project, core_run, core_devices, core_variants, in_docker, leftovers, case, stack, variants
):
    narrowed = ("--devices", core_devices, *(f"--variant={v}" for v in variants or core_variants))
    result = project.run(case, "--stack", stack, *narrowed, *in_docker, cases=ROOT / "cases")
    assert result.code == 0, result.stdout
    local = {cell["id"]: cell for cell in core_run.record["cells"]}
    assert "reproduced" in result.verdicts.values()
    for cell in result.record["cells"]:
        twin = local[cell["id"]]
        assert (cell["runtime"], cell["verdict"]) == ("docker", twin["verdict"])
        for field in ("kind", "type", "blocked_in", "busy", "devices_found"):
            assert cell["outcome"].get(field) == twin["outcome"].get(field)
        if "values" in twin:
            assert_same_values(result.out, core_run.out, cell)
    assert leftovers() == set()


def test_an_image_is_built_once_and_recorded(project, engine, base, in_docker):
    project.case("sample", GUARD, fixed=RIGHT)
    name = project.command("stacks", "build", "jax", *in_docker).stdout.split()[1]
    built = engine.images.get(name).id
    project.env["REPLICHECK_CACHE"] = str(project.folder / "cache")
    result = project.run("--devices", "2", *in_docker)
    assert result.code == 0
    assert "Stacks to build" not in result.stderr
    assert not (project.folder / "cache/stacks").exists()
    (stack,) = result.record["stacks"].values()
    assert (stack["image"], stack["image_id"]) == (name, built)
    (layer,) = engine.images.get(base).attrs["RootFS"]["Layers"]
    assert (stack["base_image"], stack["base_digest"]) == ("replicheck-base", layer)
    assert stack["base_verified"] is True
    assert " ".join(in_docker) in result.cell("fixed", 2)["rerun"]


CONFINED = """
import errno, os, socket
import replicheck_probe

assert os.getuid() == UID
assert [name for _, name in socket.if_nameindex()] == ["lo"]
for folder in (os.path.dirname(__file__), replicheck_probe.__path__[0]):
    assert os.statvfs(folder).f_flag & os.ST_RDONLY
open("written", "w").close()
"""


def test_a_cell_is_confined(project, in_docker):
    project.case("sample", GUARD, fixed=CONFINED.replace("UID", str(os.getuid())) + RIGHT)
    result = project.run("--devices", "2", *in_docker)
    assert result.code == 0, result.stdout


def test_the_device_request_holds_just_the_leased_cards(project, base, leftovers, monkeypatch):
    monkeypatch.setenv("REPLICHECK_LEASES", str(project.folder / "leases"))
    project.case("sample", GUARD, fixed=RIGHT)
    catalog, stop = Catalog(project.cases), threading.Event()
    cell = Cell(catalog.cases()[0], "fixed", catalog.stack("jax", "cpu"), 2, "gpu")
    cards = [f"GPU-simulated-{i}" for i in range(4)]
    with (
        contextlib.closing(DockerRuntime(stop, None, 2**30)) as runtime,
        lease(cards, 1, stop),
        lease(cards, 2, stop) as held,
    ):
        runtime.prepare(cell.stack)
        container = runtime.create(cell, project.folder, held)
        config, host = container.attrs["Config"], container.attrs["HostConfig"]
        container.remove()
    (request,) = host["DeviceRequests"]
    assert (request["DeviceIDs"], request["Count"]) == (cards[1:3], 0)
    assert f"NVIDIA_VISIBLE_DEVICES={cards[1]},{cards[2]}" in config["Env"]
    assert config["User"] == f"{os.getuid()}:{os.getgid()}"
    assert config["Labels"]["replicheck.cell"] == "sample/fixed/jax0.12.1/2-gpu"
    assert (host["NetworkMode"], host["Memory"], host["LogConfig"]["Type"]) == (
        "none",
        2**30,
        "none",
    )


@pytest.mark.slow
def test_a_gpu_request_that_the_engine_cannot_meet_is_a_clear_error(project, in_docker, leftovers):
    if shutil.which("nvidia-container-runtime-hook"):
        pytest.skip("this host has NVIDIA's container toolkit")
    # The CPU lock filed as a GPU lock: the real one is gigabytes, and the cell never starts.
    folder = shutil.copytree(ROOT / "stacks/jax0.12.1", project.folder / "stacks/light")
    spec = (folder / "stack.toml").read_text()
    (folder / "stack.toml").write_text(spec.replace("[cuda12]", "").replace("aliases", "# aliases"))
    shutil.copy(folder / "linux-64-cpu.lock.json", folder / "linux-64-gpu.lock.json")
    project.case("sample", GUARD, fixed=RIGHT)
    project.simulate_cards("9.0", "9.0")
    result = project.run("--stack", "light", "--devices", "2", "--device-kind", "gpu", *in_docker)
    assert (result.code, result.verdicts) == (3, {("fixed", 2): "error"})
    assert "install NVIDIA's container toolkit" in result.cell("fixed", 2)["reason"]
    assert leftovers() == set()
    doctor = project.command("doctor")
    assert doctor.code == 3
    assert "Install the package nvidia-container-toolkit" in doctor.stdout


@pytest.mark.slow
def test_crashes_floods_and_an_out_of_memory_kill(project, in_docker, leftovers):
    expect = """
[[expect]]
variant = "repro"
crashes = { signal = "SIGABRT", match = "last words" }
[[expect]]
variant = "slow"
hangs = { function = "flood" }
[[expect]]
variant = "greedy"
crashes = { signal = "SIGABRT", match = "last words" }
"""
    project.case(
        "sample",
        HEADER + "deadline = 6" + expect,
        fixed=RIGHT,
        repro="import os\nprint('last words')\nos.abort()",
        slow="def flood():\n    while True:\n        print('x' * 4096)\nflood()",
        greedy="print('last words')\nheld = [bytearray(b'x') * 2**26 for _ in range(40)]",
    )
    result = project.run("--devices", "1", "--memory", "600m", *in_docker)
    verdicts = {variant: verdict for (variant, _), verdict in result.verdicts.items()}
    assert verdicts == {
        "repro": "reproduced",
        "fixed": "passed",
        "slow": "reproduced",  # it never ends, where the reference ends at once
        "greedy": "error",
    }
    assert "out of memory" in result.cell("greedy", 1)["reason"]
    log = result.out / result.cell("slow", 1)["log"]
    assert log.stat().st_size < 1.1 * 2**20
    assert "in flood" in log.read_text()[-3000:]
    assert leftovers() == set()


@pytest.fixture
def stuck_run(project, in_docker, leftovers):
    """A run whose one container is stuck in a call that holds the GIL, and that container's id."""
    hang = """
        import ctypes
        def stuck():
            print("stuck")
            while True:
                ctypes.PyDLL(None).sleep(600)
        stuck()
    """
    project.case("stuck", HEADER + "deadline = 600", repro=hang, fixed=RIGHT)
    options = ("--variant", "repro", "--devices", "2", "--jobs", "1", "--out", "out")
    host = project.start("run", "stuck", "--cases", "cases", *options, *in_docker)
    try:
        logs = "out/cells/stuck/repro/*/*/log.txt"
        eventually(lambda: any("stuck" in f.read_text() for f in project.folder.glob(logs)), 600)
        (container,) = leftovers()
        yield host, container
    finally:
        host.kill()
        host.communicate()


def test_ctrl_c_removes_the_container(project, stuck_run, leftovers):
    host, _ = stuck_run
    os.killpg(host.pid, signal.SIGINT)
    host.communicate(timeout=5)
    assert host.returncode == 3
    assert leftovers() == set()
    (log,) = project.folder.glob("out/cells/stuck/repro/*/*/log.txt")
    assert "in stuck" in log.read_text()


def test_the_next_run_sweeps_a_killed_run_and_never_a_live_one(
    project, stuck_run, in_docker, leftovers
):
    host, container = stuck_run
    project.case("sample", GUARD, fixed=RIGHT)
    assert project.run("sample", "--devices", "1", *in_docker).code == 0
    assert leftovers() == {container}
    host.kill()
    host.wait()
    assert leftovers() == {container}
    assert project.run("sample", "--devices", "1", *in_docker).code == 0
    assert leftovers() == set()


@pytest.mark.parametrize(
    ("change", "dead"),
    [
        ({}, False),
        ({"started": "1"}, True),
        ({"boot": "earlier"}, True),
        ({"boot": "other", "host": "elsewhere"}, False),
        ({"namespace": "pid:[1]", "started": "1"}, False),
    ],
)
def test_an_owner_is_dead_only_if_that_is_known(engine, change, dead):
    me = Owner.this_process()
    assert Owner(**vars(me) | change).is_known_dead(to=me) == dead


@pytest.mark.slow
def test_the_plugin_runs_containers_under_xdist(project, base, leftovers):
    project.case("sample", GUARD, fixed=RIGHT)
    options = ["--replicheck-runtime=docker", f"--replicheck-base-image={base}", "-n", "2"]
    command = [sys.executable, "-m", "pytest", "-p", "replicheck.pytest_plugin", "cases", *options]
    subprocess.run([*command, "--replicheck-out=out"], cwd=project.folder, check=True)
    cells = json.loads((project.folder / "out/run.json").read_text())["cells"]
    assert [(cell["runtime"], cell["verdict"]) for cell in cells] == [("docker", "passed")] * 3
    assert leftovers() == set()
