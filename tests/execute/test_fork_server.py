"""A forked cell is as a fresh one, and a fork server is trusted only while it is sound."""

import subprocess
import threading

import psutil
import pytest
from uv import find_uv_bin

from replicheck.catalog.catalog import Catalog
from replicheck.provision import prefix
from samples import DAEMONS, GUARD, RIGHT, ROOT, assert_same_values, eventually, is_gone

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow


def executions(result):
    return [*result.record["references"], *result.record["cells"]]


def noting(project, what):
    """A script that works, and a function that returns what each of its runs noted."""
    notes = project.folder / "notes"
    script = f"{RIGHT}import os\nprint({what}, file=open({str(notes)!r}, 'a'), flush=True)\n"
    return script, lambda: notes.read_text().splitlines() if notes.exists() else []


@pytest.mark.parametrize(
    ("case", "stack"),
    [
        ("bidaf_ema_scope", "tf1.2"),
        pytest.param("simplernn_state_rows", "tf1.4-keras2.1.4", marks=slow),
        pytest.param("simplernn_state_rows", "tf1.8-keras2.2.3", marks=slow),
        pytest.param("bidaf_ema_scope", "current", marks=slow),
        pytest.param("xmcgan_batch_dims", "tf2.5-jax0.2.25", marks=slow),
        pytest.param("checkpoint_counts_truncated", "current", marks=slow),
        pytest.param("scalar_loss_unscaled", "current", marks=slow),
        pytest.param("uneven_last_batch_jax", "jax0.5-keras3.10", marks=slow),
        pytest.param("ordered_callback_abort", "jax0.4.38", marks=slow),
        ("shard_map_gradient_sum", "jax"),
        pytest.param("multi_worker_fit", "current", marks=slow),
    ],
)
def test_forked_and_fresh_cells_have_the_same_verdicts_and_values(project, case, stack):
    flags = (case, "--stack", stack, "--devices", "2", "--variant", "repro", "--variant", "fixed")
    forked, fresh = (project.run(*flags, *more, cases=ROOT / "cases") for more in ((), ["--fresh"]))
    assert (forked.code, fresh.code) == (0, 0), forked.stdout
    for ours, theirs in zip(executions(forked), executions(fresh), strict=True):
        assert ours["outcome"].get("forked", False) == (ours["variant"] != "reference")
        assert "forked" not in theirs["outcome"]
        assert ours["verdict"] == theirs["verdict"]
        for field in ("kind", "type", "signal", "versions", "devices_used", "draws"):
            assert ours["outcome"].get(field) == theirs["outcome"].get(field)
        if "values" in ours:
            assert_same_values(forked.out, fresh.out, ours)


def test_cells_share_one_server_and_nothing_else(project):
    own = "os.getppid(), os.getpid(), os.getsid(0), os.getcwd(), HOME, tempfile.gettempdir()"
    script, noted = noting(project, own)
    clean = """import os, sys, tempfile, jax
HOME = os.path.expanduser("~")
assert not hasattr(jax, "mark") and "MARK" not in os.environ and not os.listdir(".")
jax.mark = os.environ["MARK"] = open("mark", "w").name
"""
    project.case("sample", GUARD, fixed=clean + script)
    assert project.run("--jobs", "2").code == 0
    servers, *others = zip(*(line.split() for line in noted()), strict=True)
    assert [len(set(column)) for column in (servers, *others)] == [1, 4, 4, 4, 4, 4]
    assert is_gone(int(servers[0]))


def test_repeats_are_fresh_so_that_a_servers_addresses_hide_no_flake(project):
    address = "probe.record('address', id(jax.pmap) // 4096)"
    project.case("sample", GUARD, fixed=RIGHT + address)
    result = project.run("--devices", "2", "--repeat", "2")
    assert result.verdicts == {("fixed", 2): "flaky"}
    assert [r["outcome"].get("forked") for r in result.cell("fixed", 2)["repeats"]] == [True, None]


def test_a_server_that_dies_is_replaced_and_its_cell_is_run_again(project):
    script, noted = noting(project, "probe.device_count(), os.getppid()")
    mark = str(project.folder / "killed")
    kills = f"""
if probe.device_count() == 2 and not os.path.exists({mark!r}):
    open({mark!r}, "w").close()
    os.kill(os.getppid(), 9)
    __import__("time").sleep(600)
"""
    project.case("sample", GUARD, fixed=script + kills)
    result = project.run("--jobs", "1")
    assert result.code == 0, result.stdout
    assert [c["outcome"].get("forked") for c in result.record["cells"]] == [True, None, True]
    counts, parents = zip(*map(str.split, noted()), strict=True)
    assert counts == ("1", "1", "2", "2", "4")
    assert parents[4] not in parents[:4]


@pytest.mark.parametrize(("faulty", "forked"), [(1, True), pytest.param(99, None, marks=slow)])
@pytest.mark.parametrize(
    "fault", ["threading.Thread(target=threading.Event().wait, daemon=True).start()", "os.abort()"]
)
def test_a_server_with_a_thread_or_a_failed_start_forks_nothing(project, fault, faulty, forked):
    script, noted = noting(project, "os.getppid()")
    project.case("sample", GUARD, fixed=script)
    env, servers = project.folder / "env", project.folder / "servers"
    with prefix.use_prefix(Catalog().stack("jax", "cpu"), threading.Event()) as built:
        venv = ["venv", "--system-site-packages", "--python", built / "bin/python", env]
        subprocess.run([find_uv_bin(), *venv], check=True)
        (site,) = env.glob("lib/*/site-packages")
        (site / "sitecustomize.py").write_text(f"""
import os, sys, threading
if "replicheck_probe._start.fork_server" in sys.orig_argv:
    print(os.getpid(), file=open({str(servers)!r}, "a"), flush=True)
    if len(open({str(servers)!r}).readlines()) <= {faulty}:
        {fault}
""")
        result = project.run("--stack", env / "bin/python", "--jobs", "1", "--devices", "2")
    assert result.code == 0, result.stdout
    assert {record["outcome"].get("forked") for record in executions(result)} == {forked}
    started = servers.read_text().split()
    assert len(started) == 2
    assert not set(started[:faulty]) & set(noted())


def test_no_server_outlives_a_killed_run(project):
    script, noted = noting(project, "os.getppid()")
    project.case("sample", GUARD, fixed=script + "import time; time.sleep(600)")
    with project.start("run", "--cases", "cases") as host:
        eventually(noted)
        family = psutil.Process(host.pid).children(recursive=True)
        host.kill()
    assert int(noted()[0]) in [process.pid for process in family]
    assert eventually(lambda: all(is_gone(process.pid) for process in family), seconds=10)


def test_no_child_outlives_a_forked_cell(project):
    project.case("sample", GUARD, fixed=DAEMONS + RIGHT, fixed_crash=DAEMONS + "os.abort()")
    result = project.run("--devices", "2")
    for cell in result.record["cells"]:
        assert cell["outcome"]["forked"]
        assert all(map(is_gone, map(int, (result.out / cell["log"]).read_text().split()[:3])))
