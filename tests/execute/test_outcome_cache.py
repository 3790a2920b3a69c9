"""`gate` and `bisect` reuse an outcome only while all that could change it is the same."""

import dataclasses
import shutil
import sys
from pathlib import Path

import pytest

from replicheck.catalog.case import load_case
from replicheck.catalog.catalog import Catalog
from replicheck.execute import outcome_cache
from replicheck.model.cell import Cell
from replicheck.provision.prefix import prefix_of
from replicheck.support import paths
from samples import GUARD, HEADER, RIGHT, SUMMED

stacks = pytest.mark.stacks


@pytest.fixture
def counted(project):
    """A line for a script, and a function that says how often it ran since the last call."""
    runs = project.folder / "runs"
    runs.touch()

    def count():
        number = len(runs.read_text())
        runs.write_text("")
        return number

    return f"print(end='x', file=open({str(runs)!r}, 'a'), flush=True)\n", count


def gate(project, *flags, stack="jax"):
    """Names the cases, since one stack on both sides would otherwise run none."""
    names = [file.parent.name for file in project.folder.glob("cases/*/case.toml")]
    return project.stored(
        "gate", stack, stack, *names, "--cases", "cases", "--devices", "2", *flags
    )


@stacks
def test_a_gate_reuses_and_says_so_but_run_and_fresh_execute(project, counted):
    line, count = counted
    project.case("sample", GUARD, fixed=line + RIGHT)
    first = gate(project)
    assert (first.code, count(), "Reused" in first.stdout) == (0, 2, False)
    second = gate(project)
    assert (second.code, count()) == (0, 0)
    assert "Reused 2 of 2 outcomes" in (second.out / "gate.md").read_text()
    cell = second.cell("fixed", 2)
    assert cell["outcome"]["reused"] < second.record["started"]
    assert (second.out / cell["values"]).read_bytes() == (first.out / cell["values"]).read_bytes()
    assert ("Reused" in gate(project, "--fresh").stdout, count()) == (False, 2)
    assert (project.run("--devices", "2").code, count()) == (0, 2)


@stacks
def test_an_edit_is_never_answered_from_the_cache(project):
    folder = project.case("sample", GUARD, fixed="import model", model=RIGHT)
    assert gate(project).verdicts == {("fixed", 2): "passed"}
    (folder / "model.py").write_text(SUMMED)
    assert gate(project).verdicts == {("fixed", 2): "broken"}


# Each runs or reads ../../src/common.py, which the case's digest does not cover.
OUTSIDE = {
    "import": "sys.path.append(source)\nimport common",
    "runpy": "import runpy\nrunpy.run_path(file)",
    "spec": "import importlib.util as u\nspec = u.spec_from_file_location('common', file)\n"
    "spec.loader.exec_module(u.module_from_spec(spec))",
    "failed import": "sys.path.append(source)\ntry:\n    import common, absent\n"
    "except ImportError:\n    del sys.modules['common']",
    "native code": "import ctypes\nexec(os.read(ctypes.CDLL(None).open(file.encode(), 0), 9999))",
    "a child": "import subprocess\nexec(subprocess.check_output(['cat', file], env={}))",
}
HERE = """import os, sys
source = os.path.dirname(__file__) + "/../../src"
file = source + "/common.py"
"""


@stacks
@pytest.mark.slow
def test_an_outcome_is_watched_on_each_file_that_it_read_outside_its_case(project):
    (project.folder / "src").mkdir()
    (project.folder / "src/common.py").write_text(RIGHT)
    scripts = {f"fixed_{i}": HERE + source for i, source in enumerate(OUTSIDE.values())}
    flag = f"exec({SUMMED!r} if os.path.exists(source + '/flag') else {RIGHT!r})"
    project.case("sample", GUARD, fixed=RIGHT, fixed_flag=HERE + flag, **scripts)
    assert set(gate(project).verdicts.values()) == {"passed"}
    assert "Reused 9 of 9" in gate(project).stdout
    (project.folder / "src/common.py").write_text(SUMMED)
    (project.folder / "src/flag").touch()
    result = gate(project)
    assert "Reused 2 of 9" in result.stdout
    assert [name for (name, _), verdict in result.verdicts.items() if verdict != "broken"] == [
        "fixed"
    ]


@stacks
@pytest.mark.parametrize(
    "ending",
    [
        "import absent",
        pytest.param("raise MemoryError", marks=pytest.mark.slow),
        pytest.param("import time; time.sleep(60)", marks=pytest.mark.slow),
    ],
)
def test_an_error_or_a_hang_is_not_reused(project, counted, ending):
    line, count = counted
    project.case("sample", HEADER + "deadline = 4", repro=line + ending, fixed=RIGHT)
    for _ in range(2):
        result = gate(project)
        assert count() == 1
    assert "reused" in result.cell("fixed", 2)["outcome"]


@stacks
@pytest.mark.slow
def test_a_script_and_an_interpreter_are_not_reused(project, counted):
    line, count = counted
    project.case("sample", GUARD, fixed=RIGHT)
    (project.folder / "train.py").write_text(line + RIGHT)
    flags = ("--script", "train.py", "--no-sandbox")  # so that it can count its runs
    assert [gate(project, *flags) and count() for _ in range(2)] == [3, 3]
    project.case("sample", GUARD, fixed=line + RIGHT)
    python = prefix_of(Catalog().stack("jax", "cpu")) / "bin/python"
    assert [gate(project, stack=python) and count() for _ in range(2)] == [2, 2]


@stacks
@pytest.mark.slow
def test_a_damaged_outcome_is_run_again(project, counted):
    line, count = counted
    project.case("sample", GUARD, fixed=f"{line}{RIGHT}print({str(project.folder)!r})")
    gate(project)
    logs = outcome_cache.kept_outcomes().glob("[!.]*/log.txt")
    ours = [log.parent for log in logs if str(project.folder) in log.read_text()]
    (ours[0] / "values.npz").write_bytes((ours[0] / "values.npz").read_bytes()[:99])
    (ours[1] / "outcome.json").write_text("")
    count()
    assert (gate(project).code, count()) == (0, 2)


@stacks
@pytest.mark.slow
def test_bisect_reuses_and_says_so(project, counted):
    line, count = counted
    project.case("sample", GUARD, fixed=line + RIGHT)
    flags = ("bisect", "sample", "--cases", "cases", "--devices", "2", "--package", "scipy")
    flags += ("--from", "1.16.2", "--to", "1.16.3")
    assert (project.stored(*flags).code, count()) == (0, 4)
    assert ("Reused 4 of 4" in project.stored(*flags).stdout, count()) == (True, 0)


def test_every_input_is_in_the_key(project, monkeypatch):
    folder = project.case("sample", GUARD, fixed=RIGHT, fixed_too=RIGHT)
    cell = Cell(load_case(folder), "fixed", Catalog().stack("jax", "cpu"), 2, "cpu")
    other_lock = dataclasses.replace(cell.stack, lock=Catalog().stack("current", "cpu").lock)
    keys = [outcome_cache.key_of(cell, {}), outcome_cache.key_of(cell, {"driver": "570"})]
    assert outcome_cache.key_of(cell, {}) == keys[0]
    for change in (
        {"variant": "fixed_too"},
        {"devices": 4},
        {"device_kind": "gpu"},
        {"is_reference": True},
        {"stack": other_lock},
    ):
        keys.append(outcome_cache.key_of(dataclasses.replace(cell, **change), {}))
    (project.folder / "data").mkdir()
    (folder / "linked").symlink_to(project.folder / "data")
    (project.folder / "data/rows.csv").write_text("1")
    keys.append(outcome_cache.key_of(cell, {}))
    monkeypatch.setenv("OPENBLAS_CORETYPE", "another")
    keys.append(outcome_cache.key_of(cell, {}))
    monkeypatch.setattr(paths, "PROBE", shutil.copytree(paths.PROBE, project.folder / "probe"))
    (paths.PROBE / "_runner/cell.py").write_text("")
    monkeypatch.setattr(outcome_cache, "this_host", outcome_cache.this_host.__wrapped__)
    keys.append(outcome_cache.key_of(cell, {}))
    assert len(set(keys) - {None}) == len(keys)
    existing = dataclasses.replace(cell.stack, interpreter=Path(sys.executable))
    assert outcome_cache.key_of(dataclasses.replace(cell, stack=existing), {}) is None
