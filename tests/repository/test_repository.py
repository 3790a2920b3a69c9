"""Rules that hold for the files in this repository."""

import ast
import re
import sys

import pytest

from replicheck.authoring import review
from replicheck.catalog.catalog import Catalog
from replicheck.model.lock import read_lock
from replicheck.record.check_json import Check
from replicheck.record.run_json import Run, schema_of
from replicheck.record.sweep_json import Sweep
from samples import ROOT

CASES = Catalog().cases()


def nodes(folder):
    return [node for file in folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]


def imported(folder):
    names = set()
    for node in nodes(folder):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def test_the_host_and_the_probe_keep_apart():
    assert not imported(ROOT / "harness/replicheck") & {"tensorflow", "keras", "jax"}
    foreign = imported(ROOT / "harness/replicheck_probe") - sys.stdlib_module_names
    of_the_bridge = {"h5py", "packaging"}  # an old Keras and a new TensorFlow bring them
    assert foreign == {"replicheck_probe", "numpy", "tensorflow", "keras", "jax", *of_the_bridge}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_framework_raises_and_never_the_script(case):
    assert not [node for node in nodes(case.folder) if isinstance(node, ast.Raise | ast.Assert)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_tells_its_story(case):
    headings = re.findall(r"^#+ (.*)", (case.folder / "README.md").read_text(), re.MULTILINE)
    assert {"Symptom", "Cause", "Fix", "How the miniature departs from the report"} <= set(headings)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_passes_the_part_of_verify_that_needs_no_run(case):
    checks = [check for check in review.review(case, [], []) if check.name == "text"]
    assert [check.status for check in checks] == ["ok"]


@pytest.mark.parametrize("stack", Catalog().stack_folders, ids=lambda stack: stack.name)
def test_locks_are_fresh_and_name_no_host(stack):
    assert set(stack.folder.glob("*.lock.json")) == set(stack.recipes())
    for platform in stack.spec.platforms:
        assert stack.resolve(platform, "cpu").lock.download_size > 0
    for path, recipe in stack.recipes().items():
        assert read_lock(path).inputs == recipe.digest
        assert "://" not in path.read_text()


@pytest.mark.parametrize("platform", ["osx-arm64", "linux-aarch64"])
def test_arm_has_the_newest_stacks_and_a_reason_for_the_rest(platform):
    def resolved(name):
        return Catalog().stack_folder(name, "").resolve(platform, "cpu")

    assert {"tensorflow", "keras", "jax"} <= resolved("current").packages.keys()
    assert "jaxlib" in resolved("jax").packages
    assert f"has no cpu lock for {platform}" in resolved("tf1.2").unavailable


@pytest.mark.parametrize(("name", "model"), [("run", Run), ("check", Check), ("sweep", Sweep)])
def test_the_schema_is_in_step(name, model):
    stored = (ROOT / f"reports/{name}.schema.json").read_text()
    assert stored == schema_of(model) + "\n", "run `make schema`"
