"""Which regressions concern a team's scripts, and what `block-on` makes of the others."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.upgrade.concerns import Seen, features_among, why_it_concerns
from replicheck_probe._check.script.user_code import names_in
from samples import GUARD, RIGHT
from teams import write

CASES = {case.name: case for case in Catalog().cases()}
# Not with pmap, which JAX 0.8 makes of a shard_map.
PLAIN = """
import jax, numpy as np, replicheck_probe as probe
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"))
probe.record("sum", jax.jit(lambda x: (2 * x).sum())(jax.device_put(np.arange(8.0), rows)))
"""
KERAS = {"tensorflow", "keras"}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.spec.uses])
def test_a_case_uses_what_it_says(name):
    case = CASES[name]
    names = set().union(*(names_in(file.read_text()) for file in case.folder.glob("*.py")))
    assert features_among(case, names)


@pytest.mark.parametrize(
    ("name", "packages", "features", "why"),
    [
        ("guard_adam", KERAS, {"AdamW"}, "a.py uses AdamW"),
        ("guard_adam", KERAS, {"SGD"}, None),
        ("guard_adam", {"jax", "keras"}, {"Adam"}, None),
        ("metric_state_multiplies", KERAS, set(), "a.py uses keras on tensorflow"),
        ("cond_varying_predicate", {"jax"}, {"cond"}, None),
        ("cond_varying_predicate", {"jax"}, {"cond", "shard_map"}, "a.py uses cond with shard_map"),
        ("cumsum_sharded_axis", {"jax", "keras"}, {"cumsum"}, "a.py uses cumsum"),
        ("dropout_masks_repeat", KERAS, {"RandomShear"}, "a.py uses RandomShear"),
        ("split_kernel_conv_doubles", {"jax"}, {"convert_element_type"}, None),
        ("guard_adam", None, None, "what a.py uses could not be seen"),
        ("guard_adam", KERAS, None, "what a.py uses could not be seen"),
    ],
)
def test_a_case_concerns_a_script_that_uses_its_feature(name, packages, features, why):
    other = Seen("other.py", set(), set(), set())
    assert why_it_concerns(CASES[name], [other, Seen("a.py", packages, features, set())]) == why


def test_a_case_of_the_team_always_concerns_it():
    own = replace(CASES["guard_adam"], folder=Path("/team/cases/guard_adam"))
    assert why_it_concerns(own, []) == "it is one of your own cases"


def test_a_case_whose_symptom_a_script_has_concerns_it():
    seen = Seen("a.py", KERAS, set(), {"guard_adam"})
    assert why_it_concerns(CASES["guard_adam"], [seen]) == "a.py has its symptom"


def gate(project, *arguments):
    result = project.stored("gate", "jax0.8.0", "jax0.8.1", *arguments, "--devices", "2")
    result.gate = json.loads((result.out / "gate.json").read_text())
    assert project.command("report", result.out).code == result.code
    return result


@pytest.mark.stacks
def test_a_team_can_block_on_what_it_uses_alone(project):
    settings = '[tool.replicheck]\nscripts = ["plain.py"]\nblock-on = "used"\ncases = "cases"'
    helper = "import jax\ndef later(f, mesh): return jax.shard_map(f, mesh=mesh)"
    sources = {"plain.py": PLAIN, "sharded.py": "import helper\n" + PLAIN, "helper.py": helper}
    write(project.folder, {"pyproject.toml": settings} | sources)
    project.case("ours", GUARD, fixed=RIGHT + "{'0.8.0': 1}[jax.__version__]")

    result = gate(project, "vmap_shard_map_psum")
    assert result.code == 0
    rest = result.stdout.split("## Other regressions")[1]
    assert "They do not block" in rest
    assert "### `vmap_shard_map_psum`" in rest

    result = gate(project, "vmap_shard_map_psum", "ours", "--script", "sharded.py")
    assert (result.code, "## Other regressions" in result.stdout) == (1, False)
    assert result.gate["concerns"] == {
        "sharded.py": "it is one of your scripts",
        "vmap_shard_map_psum": "sharded.py uses shard_map",
        "ours": "it is one of your own cases",
    }
    again = project.stored("run", "--failed", result.out)
    assert again.code == 1
    assert {cell["case"] for cell in again.record["cells"]} == {"ours", "vmap_shard_map_psum"}


@pytest.mark.stacks
@pytest.mark.slow
def test_by_default_any_regression_blocks(project):
    write(project.folder, {"plain.py": PLAIN})
    result = gate(project, "vmap_shard_map_psum", "--script", "plain.py")
    assert (result.code, "They block all the same" in result.stdout) == (1, True)


@pytest.mark.stacks
@pytest.mark.parametrize(
    "stack", ["jax0.8.0", *(pytest.param(s, marks=pytest.mark.slow) for s in ("jax0.4.28", "jax"))]
)
def test_what_a_library_does_for_a_script_is_seen(project, stack):
    write(project.folder, {"a.py": RIGHT + "jax.numpy.flip(jax.numpy.nancumsum(x))  # no fft"})
    project.case("sample", GUARD, fixed=RIGHT)
    flags = ("--cases", "cases", "--devices", "2", "--script", "a.py")
    result = project.stored("gate", stack, stack, *flags)
    folder = result.out / "cells" / result.cell("script", 2)["id"]
    seen = set(json.loads((folder / "features.json").read_text()))
    assert seen & {"cumsum", "rev", "pmap", "fft"} == {"cumsum", "rev", "pmap"}
