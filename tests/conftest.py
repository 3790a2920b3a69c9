import shutil
import sys

import pytest
from hypothesis import is_hypothesis_test, settings

from nights import run_two_nights
from projects import Project
from replicheck.cli import app
from samples import ROOT, SUMMED_CASE

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=80)
settings.load_profile("seeded")


NOT_QUICK = ("stacks", "containers", "medium", "slow")
SLOW_LEFT_OUT = pytest.StashKey[int]()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if is_hypothesis_test(getattr(item, "obj", None)):
            item.add_marker("medium")
        marked = any(item.get_closest_marker(name) for name in NOT_QUICK)
        if item.path.is_relative_to(ROOT / "tests") and not marked:
            item.add_marker("quick")
        if group := worker_group(item):
            item.add_marker(pytest.mark.xdist_group(group))
    slow = {item for item in items if item.get_closest_marker("slow")}
    yield  # pytest removes the items that `-m` does not select
    config.stash[SLOW_LEFT_OUT] = len(slow - set(items))
    if hasattr(config, "workeroutput"):
        config.workeroutput["slow_left_out"] = config.stash[SLOW_LEFT_OUT]


def worker_group(item):
    """Names the tests that one worker must run, because they share a costly fixture or Docker."""
    fixtures = getattr(item, "fixturenames", ())
    if item.get_closest_marker("containers") or "core_run" in fixtures:
        return "shared"
    if "teams_cache" in fixtures:
        return "teams"
    if "nights" in fixtures:
        return "nights"
    if item.path.stem in ("test_slurm", "test_stacks"):
        return item.path.stem
    return None


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect tests, so the count comes from them."""
    if count := getattr(node, "workeroutput", {}).get("slow_left_out"):
        node.config.stash[SLOW_LEFT_OUT] = count


def pytest_terminal_summary(terminalreporter, config):
    if count := config.stash.get(SLOW_LEFT_OUT, 0):
        terminalreporter.write_line(f"{count} slow tests were left to `make test-all`.")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session", params=["2", pytest.param("1,2,4", marks=pytest.mark.slow)])
def core_devices(request):
    """The value of `--devices` for the core cases. `make run` uses the last one."""
    return request.param


@pytest.fixture(scope="session")
def core_variants(core_devices):
    """The variants of the core cases to run, or none for all.

    The others, mostly wrong fixes, take nearly half of the time, so only the slow run has them.
    """
    return ("repro", "fixed") if core_devices == "2" else ()


@pytest.fixture(scope="session")
def core_run(tmp_path_factory, core_devices, core_variants):
    """Every core case on all its stacks, run once for all the tests that read it."""
    flags = ["--devices", core_devices, *(f"--variant={name}" for name in core_variants)]
    project = Project(tmp_path_factory.mktemp("core"))
    project.may_fork = False
    return project.run("--tag", "core", *flags, cases=ROOT / "cases")


@pytest.fixture
def user(project):
    """A folder with train.py and its sibling module, and a home of its own."""
    shutil.copytree(ROOT / "tests/scripts", project.folder, dirs_exist_ok=True)
    project.own_home()
    return project


@pytest.fixture
def refusal(project, monkeypatch, capsys):
    project.case("sample", SUMMED_CASE, repro="", fixed="")
    monkeypatch.chdir(project.folder)

    def refused(*arguments):
        monkeypatch.setattr(sys, "argv", ["replicheck", *arguments])
        with pytest.raises(SystemExit) as exit:
            app.main()
        output = capsys.readouterr()
        assert (exit.value.code, output.out) == (2, "")
        assert output.err.count("\n") == 1
        assert not (project.folder / "reports").exists()
        return output.err

    return refused


@pytest.fixture(scope="session")
def nights(tmp_path_factory):
    return run_two_nights(tmp_path_factory.mktemp("nights"))


@pytest.fixture
def runtime():
    """The flags that choose a runtime. services/ runs some tests again with those for Docker."""
    return ()
