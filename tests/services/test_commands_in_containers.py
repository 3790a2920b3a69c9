"""Other commands and features, with `--runtime docker`.

The imported tests take the fixture `runtime`. They run locally in their folders, and again here.
"""

import os
import re
import shutil

import pytest
from check.test_check import test_a_script_keeps_its_surroundings_and_its_changes_are_listed  # noqa: F401
from execute.test_busy_machine import test_the_wait_for_a_core_does_not_count_against_the_deadline  # noqa: F401
from execute.test_outcome_cache import gate as gate_on_one_stack
from gpus.test_gpu_like_runs import test_variables_and_the_kernel_cache_reach_every_cell  # noqa: F401
from probe.test_multiprocess import SUMMED as SUMMED_OVER_RANKS
from probe.test_multiprocess import TWO
from provision.test_damaged_stacks import LIBRARY, build, folder_of, follow_remedy, halve, own_cache
from run.test_debugging import test_pdb_stops_at_the_exception_and_cannot_change_the_verdict  # noqa: F401
from shell.test_shell import (  # noqa: F401
    test_a_shell_has_the_cells_packages_devices_and_variables,
    test_a_shell_on_a_terminal_prompts_and_outlives_ctrl_c,
)
from sweep.test_sweep import only, sweep
from upgrade.test_gate import classes, gate

from replicheck.catalog.catalog import Catalog
from samples import GUARD, RIGHT
from teams import Team, standard

pytestmark = [pytest.mark.stacks, pytest.mark.containers]
slow = pytest.mark.slow


@pytest.fixture
def runtime(in_docker):
    return in_docker


@slow
def test_an_outcome_from_one_runtime_does_not_stand_for_another(project, in_docker):
    project.case("sample", GUARD, fixed=f"# {project.folder}{RIGHT}")
    runs = [gate_on_one_stack(project, *flags) for flags in ((), in_docker, in_docker)]
    assert [(run.code, "Reused" in run.stdout) for run in runs] == [(0, False)] * 2 + [(0, True)]
    assert "forked" not in runs[1].cell("fixed", 2)["outcome"]


@slow
def test_a_sweep_survives_an_abort_in_a_container(project, in_docker):
    result = sweep(project, "jax", *only("lax.pad"), *in_docker)
    assert "crashes" in {finding["symptom"] for finding in result.findings}, result.stdout
    assert result.sweep["programs"]["agrees"] > 0


SAVES_A_TREE = """
import tempfile, jax, orbax.checkpoint as ocp, own
ocp.PyTreeCheckpointer().save(tempfile.mkdtemp() + "/tree", {"w": jax.numpy.ones(own.SIZE)})
"""


@slow
def test_a_projects_package_and_its_checkpoint_are_there_in_a_container(project, in_docker):
    team = Team(project.folder)
    text = standard("own", "jax==0.8.0", "orbax-checkpoint==0.11.28").replace(">=3.10", ">=3.11")
    files = {"src/own/__init__.py": "SIZE = 3", "a.py": RIGHT + SAVES_A_TREE}
    team.write({"pyproject.toml": text} | files).uv("lock")
    team.commit()
    project.case("sample", GUARD, fixed="import own" + RIGHT)
    flags = ("--cases", "cases", "--script", "a.py", "--devices", "2", *in_docker)
    result = gate(project, "main:uv.lock", "uv.lock+six==1.16.0", *flags)
    assert result.code == 0, result.stdout
    assert classes(result, "a.py", "checkpoint") == {1: "unchanged", 2: "unchanged"}
    assert classes(result, "sample", "fixed") == {2: "unchanged"}


def test_linked_data_is_there_in_a_container(project, in_docker):
    read = "import os\nfor name in ('data/rows', 'sub/one'):\n"
    read += "    assert open(os.path.join(os.path.dirname(__file__), name)).read() == 'rows'"
    folder = project.case("sample", GUARD, fixed=read + RIGHT)
    (project.folder / "data").mkdir()
    (project.folder / "data/rows").write_text("rows")
    (folder / "data").symlink_to("../../data")
    (folder / "sub").mkdir()
    (folder / "sub/one").symlink_to(project.folder / "data/rows")
    (folder / "dangling").symlink_to("gone")
    result = project.run("--devices", "2", *in_docker)
    assert result.code == 0, result.stdout


@slow
def test_ranks_find_each_other_in_a_container_without_a_network(project, in_docker):
    project.case("job", GUARD + TWO, fixed=SUMMED_OVER_RANKS)
    result = project.run("--devices", "2", *in_docker)
    assert result.verdicts == {("fixed", 2): "passed"}, result.stdout


@slow
def test_no_image_is_made_from_a_damaged_stack(project, engine, in_docker):
    """The stack has a name of its own, so no other test's image can stand in for its image."""
    own_cache(project).case("sample", GUARD, fixed=RIGHT)
    name = f"damaged{os.getpid()}"
    private = project.folder / "stacks" / name
    shutil.copytree(Catalog().stack_folder("jax", "").folder, private)
    spec = private / "stack.toml"
    spec.write_text(re.sub(r"aliases = .*", "", spec.read_text()))
    build(project, name)
    halve(folder_of(project, name) / LIBRARY / "site-packages/jax/_src/api.py")

    def images():
        return [t for i in engine.images.list("replicheck-stack") for t in i.tags if name in t]

    volumes = {volume.name for volume in engine.volumes.list()}
    try:
        result = project.run("--stack", name, "--devices", "2", *in_docker)
        assert (result.code, images()) == (3, [])
        follow_remedy(project, result.stdout)
        result = project.run("--stack", name, "--devices", "2", *in_docker)
        assert (result.verdicts, len(images())) == ({("fixed", 2): "passed"}, 1)
    finally:
        for image in images():
            engine.images.remove(image)
            for volume in engine.volumes.list(filters={"name": image.rpartition("-")[2]}):
                if volume.name not in volumes:
                    volume.remove()


@slow
def test_the_gate_runs_in_containers(project, in_docker):
    flags = ("vmap_shard_map_psum", "--devices", "2", *in_docker)
    result = gate(project, "jax+jax==0.8.1", "jax", *flags)
    assert classes(result, "vmap_shard_map_psum") == {2: "fixed"}
    assert {cell["runtime"] for cell in result.record["cells"]} == {"docker"}
