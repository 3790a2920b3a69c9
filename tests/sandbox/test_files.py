"""A script sees its own writes, and the real files never change, not for a moment."""

import importlib.util
import os
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import random_calls
from desk import SYSTEMS, WAIT, ran_to_its_end
from replicheck.support import temporary
from samples import RIGHT, eventually, is_gone, python_of

EVERY_KIND = """
import ctypes, mmap, multiprocessing, os, shutil, subprocess, sys, tempfile
from pathlib import Path
far, here = Path(os.environ["FAR"]), Path(__file__).resolve().parent
assert Path("overwritten").read_text() == "precious overwritten"
for path in (Path("overwritten"), here / "by_full_path", far / "far", Path.home() / ".keras/cached",
             Path(sys.argv[1]), Path("/tmp/a-fixed-name"), Path("/etc/a-fixed-name"),
             Path("/dev/shm/a-fixed-name"), Path(tempfile.gettempdir(), "own")):
    path.write_text("new")
    assert subprocess.check_output(["cat", path]) == b"new"
assert os.access(Path.home() / ".keras", os.W_OK), "or Keras would not use its cache"
shutil.rmtree("logs")
os.makedirs("logs/train")
os.rename("rotated", "rotated.old")
assert sorted(map(str, Path().rglob("step*"))) == ["rotated.old/step1", "rotated.old/step2"]
with open("appended", "a") as file:
    file.write(" more")
assert Path("appended").read_text() == "precious appended more"
with open("mapped", "r+b") as file:
    mmap.mmap(file.fileno(), 0)[:3] = b"new"
Path("through_link").write_text("new")
assert Path("target").read_text() == "new"
os.link("linked", "second_name")
Path("second_name").write_text("new")
os.chmod("labelled", 0o400)
os.utime("labelled", (1, 1))
assert (os.stat("labelled").st_mode & 0o777, os.stat("labelled").st_mtime) == (0o400, 1)
assert ctypes.CDLL(None).creat(b"native", 0o644) > 0
subprocess.check_call("echo new > by_child; rm removed; mkdir made; cp -a rotated.old made; "
                      "printf '#!/bin/sh\\\\ntrue' > made/run; chmod +x made/run; made/run", shell=True)
shutil.move("large", tempfile.gettempdir())
os.chdir("logs/train")
assert os.getcwd() == str(here / "logs/train") and os.path.exists("../../native")
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
"""


def test_every_kind_of_change_is_private_and_listed(on_each_system):
    every_kind_of_change(on_each_system)


@pytest.mark.stacks
@pytest.mark.parametrize("refused", ["", "unshare"])
def test_so_it_is_on_python_3_6(desk, refused):
    desk.stack, desk.means = python_of("tf1.2"), "Landlock" if refused else "namespaces"
    desk.without_privilege(refused)
    every_kind_of_change(desk)


def every_kind_of_change(desk):
    desk.fill("overwritten", "by_full_path", "appended", "mapped", "target", "linked", "labelled")
    desk.fill("by_child", "removed", "logs/old/events", "rotated/step1", "rotated/step2")
    desk.fill("../far/far", "../far/given", "../home/.keras/cached")
    (desk.work / "through_link").symlink_to("target")
    with (desk.work / "large").open("wb") as large:
        large.truncate(1 << 40)  # no disk could hold a copy
    result = desk.check(EVERY_KIND, arguments=[desk.far / "given"])
    ran_to_its_end(result)
    assert result.outcome["sandbox"]["means"] == desk.means
    assert not any(Path(top, "a-fixed-name").exists() for top in ("/tmp", "/etc", "/dev/shm"))
    changes = result.record["changed_files"]["job.py"]
    assert (changes["files"], changes["complete"], changes.get("refused")) == ({}, True, None)
    listed = {os.path.relpath(path, desk.work): how for path, how in changes["discarded"].items()}
    wanted = {
        "overwritten": "changed",
        "removed": "deleted",
        "made": "created",
        "../far/far": "changed",
    }
    assert wanted.items() <= listed.items()
    assert "Changes to files that were discarded:\n" in result.stdout


@pytest.mark.parametrize("trees", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_random_calls_give_what_they_give_on_real_files(desk, trees):
    for top in (desk.far, desk.folder / "plain"):
        for seed in range(trees):
            (top / str(seed)).mkdir(parents=True)
            random_calls.make_tree(top / str(seed))
    command = [sys.executable, random_calls.__file__, desk.folder / "plain"]
    expected = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (desk.work / "expected").write_text(expected)
    compares = f"""
    import contextlib, io, runpy
    expected, seen = open("expected").read().splitlines(), io.StringIO()
    with contextlib.redirect_stdout(seen):
        runpy.run_path({random_calls.__file__!r}, run_name="__main__")
    for got, wanted in zip(seen.getvalue().splitlines(), expected, strict=True):
        assert got == wanted, f"\\n{{got}}\\n{{wanted}}"
    """
    ran_to_its_end(desk.check(compares, arguments=[desk.far]))


BY_THE_BACK_DOOR = """
import errno, os
opened = os.open("precious", os.O_RDONLY)
for attempt in (
    lambda: open(f"/proc/self/fd/{opened}", "w"),  # it is not redirected, so the kernel must refuse
    lambda: os.fchmod(opened, 0),
    lambda: os.utime(opened),
):
    try:
        attempt()
    except OSError as error:
        assert error.errno in (errno.EROFS, errno.EACCES), error
os.chmod(f"/proc/self/fd/{opened}", 0o400)
os.utime(f"/proc/{os.getpid()}/cwd/precious")
os.remove("/proc/self/cwd/precious")
open("pipe", "w")
"""


def test_a_write_that_cannot_be_made_private_is_refused_by_name(on_each_system):
    desk = on_each_system
    desk.fill("precious")
    os.mkfifo(desk.work / "pipe")
    result = desk.check(BY_THE_BACK_DOOR)
    assert result.code == 3
    assert (
        f"its write to {desk.work}/pipe was refused, since it is a pipe"
        in result.check["runs"][-1]["reason"]
    )
    assert "have it write to a file in its working folder" in result.check["runs"][-1]["reason"]


def test_git_commits_privately_and_the_users_own_commit_stands(on_each_system):
    desk = on_each_system
    desk.fill("deep/file")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@b", "-c", "safe.directory=*"]

    def run(*words):
        return subprocess.check_output([*git, *words], cwd=desk.work, text=True)

    run("init", "-q")
    run("add", ".")
    run("commit", "-qm", "first")
    source = f"""
import os, subprocess
os.chdir("deep")
open("file", "w").write("junk")
subprocess.check_call({git} + ["commit", "-qam", "junk"])
subprocess.check_call({git} + ["gc", "-q"])
assert subprocess.check_output({git} + ["log", "--format=%s"]).split() == [b"junk", b"first"]
{WAIT}"""
    with desk.waiting_check(source) as command:
        run("commit", "-qm", "second", "--allow-empty")
        desk.go()
        command.communicate()
    assert run("log", "--format=%s").split() == ["second", "first"]
    assert run("fsck", "--strict") == run("diff") == ""


def test_another_programs_rows_and_lines_all_stay(on_each_system):
    desk, done, count = on_each_system, threading.Event(), []
    sqlite3.connect(desk.work / "labels.db").execute("create table t (n, text)").connection.close()

    def real_job():
        database = sqlite3.connect(desk.work / "labels.db", timeout=60)
        while not done.wait(0.005):
            with database, open(desk.work / "metrics.log", "a") as log:
                database.execute("insert into t values (?, ?)", (len(count), "x" * 3000))
                log.write("real\n")
            count.append(1)

    source = """
    import sqlite3, time
    database, log = sqlite3.connect("labels.db"), open("metrics.log", "a", buffering=1)
    for _ in range(40):
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        log.write("junk\\n")
        time.sleep(0.01)
    """
    job = threading.Thread(target=real_job)
    job.start()
    try:
        result = desk.check(source, may_change=("labels.db", "metrics.log"))
    finally:
        done.set()
        job.join()
    ran_to_its_end(result)
    rows = sqlite3.connect(desk.work / "labels.db").execute("select count(*) from t").fetchone()
    assert (rows, (desk.work / "metrics.log").read_text()) == ((len(count),), "real\n" * len(count))


SAVES = f"""
import os
assert open("model").read() == "precious model"
open("model", "w").write(str(os.getpid()))
{WAIT}
assert open("model").read() == str(os.getpid())
"""


def test_two_checks_at_once_see_only_their_own_writes(desk):
    desk.fill("model")
    (desk.work / "job.py").write_text(SAVES)
    with (
        desk.watching(["go"]),
        desk.waiting_check(None) as first,
        desk.waiting_check(None) as second,
    ):
        desk.go()
        for command in (first, second):
            assert "captured nothing" in command.communicate()[0]


@pytest.mark.parametrize("victims", ["the command", "everything"])
def test_a_kill_changes_nothing_and_leaves_nothing(on_each_system, victims):
    desk = on_each_system
    desk.fill("model")
    with desk.waiting_check(SAVES) as command, desk.watching():
        processes = [psutil.Process(command.pid), *psutil.Process(command.pid).children(True)]
        for process in processes if victims == "everything" else ():
            process.suspend()
        for process in processes if victims == "everything" else processes[:1]:
            process.kill()
        eventually(lambda: all(is_gone(process.pid) for process in processes))
    assert (desk.work / "model").read_text() == "precious model"
    assert bool(list(desk.tmp.glob("*/private"))) == (victims == "everything")
    desk.check("")  # which finds the temporary folder empty


def test_a_live_commands_temporary_folder_is_never_taken_for_abandoned():
    with temporary.temporary_folder() as folder:
        temporary.remove_abandoned()
        assert folder.exists()


def test_a_package_that_the_script_adds_to_its_stack_is_imported(desk):
    source = """
    import importlib, site
    open(site.getsitepackages()[0] + "/added_by_the_script.py", "w").write("answer = 42")
    importlib.invalidate_caches()
    assert importlib.import_module("added_by_the_script").answer == 42
    """
    ran_to_its_end(desk.check(source))
    assert not importlib.util.find_spec("added_by_the_script")


def test_a_signal_handler_interrupts_no_call(desk):
    source = """
    import ctypes, os, signal
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    libc = ctypes.CDLL(None)  # Python itself would try again
    for _ in range(1500):
        assert (libc.mkdir(b"new", 0o755), libc.rmdir(b"new")) == (0, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    """
    ran_to_its_end(desk.check(source))


def test_another_groups_folder_and_one_that_cannot_be_listed(on_each_system):
    desk = on_each_system
    if os.getuid():
        pytest.skip("only root can give a file to another group")
    desk.fill("../far/closed/team/model")
    for path in desk.far.rglob("*"):
        os.chown(path, 1234, 1234)
        path.chmod(0o711 if path.name == "closed" else 0o777)
    source = """
    import os
    os.chdir(os.environ["FAR"] + "/closed/team")
    open("model", "a").write(" more")
    os.rename("model", "model.old")
    assert open("../team/model.old").read() == "precious model more"
    """
    ran_to_its_end(desk.check(source))


def test_ubuntus_half_open_namespaces_are_passed_over(desk):
    desk.without_privilege(SYSTEMS["Ubuntu 24.04"][0])
    result = desk.check("open('new', 'w')")
    ran_to_its_end(result)
    assert result.outcome["sandbox"]["means"] == "Landlock"


@pytest.mark.parametrize(
    ("refused", "words"),
    [("unshare,landlock", "To allow user namespaces, run `sudo sysctl"), ("ptrace", "ptrace: ")],
)
def test_without_proof_the_script_does_not_start(desk, refused, words):
    desk.without_privilege(refused)
    result = desk.check("print('started'); open('new', 'w')")
    reason = result.check["runs"][-1]["reason"]
    assert (result.code, "started" in result.log) == (3, False)
    for wanted in (words, "--runtime docker", "--no-sandbox"):
        assert wanted in reason
    result = desk.check(None, "--no-sandbox", may_change=["new"])
    assert (desk.work / "new").exists()
    assert "any that it made with no sandbox" in result.stdout


def test_a_confinement_that_does_not_hold_is_found_out(desk):
    (desk.far / "sitecustomize.py").write_text(
        "from replicheck_probe._sandbox import linux\nlinux.Sandbox._confine = lambda _: 'luck'"
    )
    result = desk.check("print('started')", "--env", f"PYTHONPATH={desk.far}")
    assert "a write to a real file arrived in spite of luck" in result.check["runs"][-1]["reason"]
    assert "started" not in result.log


ROTATES = """
import os
assert os.listdir("ckpt") == ["best"], "each run begins alike"
os.remove("ckpt/best")
open("ckpt/junk", "w").write("junk")
"""


@pytest.mark.stacks
@pytest.mark.parametrize(
    ("source", "code"),
    [
        (RIGHT + ROTATES, 0),
        (ROTATES + RIGHT, 0),
        (ROTATES + "import jax\njax.grad(lambda w: w * w)(1.0)", 3),
        (ROTATES + "# replicheck_probe\nraise ValueError", 3),
    ],
    ids=["records", "writes before it trains", "a loop that is not recognised", "an early error"],
)
def test_protection_does_not_depend_on_what_the_script_does(jax_desk, source, code):
    """Nor on a dataset cache that lies above its files."""
    jax_desk.fill("ckpt/best")
    jax_desk.env["TFDS_DATA_DIR"] = str(jax_desk.folder)
    result = jax_desk.check(source, "--network")
    assert result.code == code, result.stdout
    assert not any("AssertionError" in run["reason"] for run in result.check["runs"])
