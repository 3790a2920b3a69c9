"""`bisect`: the search, and real releases."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replicheck.upgrade.bisect_search import search
from samples import RIGHT

stacks = pytest.mark.stacks
# One letter a release: its behaviour, or "-" if it cannot be installed.
HISTORIES = st.text("abc-", max_size=14)


def searched(history, every):
    asked = set()

    def usable(release):
        asked.add(release)
        return history[release] != "-"

    found = search(range(len(history)), usable, lambda a, b: history[a] != history[b], every)
    usable_ones = [i for i, letter in enumerate(history) if letter != "-"]
    real = [(a, b) for a, b in pairwise(usable_ones) if history[a] != history[b]]
    return found, real, asked


@given(HISTORIES, st.booleans())
def test_every_boundary_found_is_real_and_none_is_missed_between_ends_that_agree(history, every):
    found, real, _ = searched(history, every)
    assert set(found) <= set(real)
    assert bool(found) == bool(real)
    usable = history.replace("-", "")
    if every or usable[:1] == usable[-1:]:
        assert found == real


def test_one_boundary_is_found_by_halving():
    found, _, asked = searched("a" * 37 + "b" * 27, every=False)
    assert (found, len(asked)) == ([(36, 37)], 8)


def bisect(project, subject, package, first, last, *more):
    result = project.stored(
        "bisect", subject, "--package", package, "--from", first, "--to", last, *more
    )
    if result.code != 2:
        result.found = json.loads((result.out / "bisect.json").read_text())
        result.turns = [(b["before"], b["after"], b["change"]) for b in result.found["boundaries"]]
    return result


@stacks
@pytest.mark.slow
def test_the_replica_scaling_was_fixed_in_keras_3_8(project):
    result = bisect(project, "replica_gradients_summed", "keras", "3.5.0", "3.12.0")
    assert (result.code, result.turns) == (0, [("3.7.0", "3.8.0", "fixed")]), result.stdout
    assert "fixed in keras 3.8.0" in result.stdout
    assert result.found["not_tried"]


@stacks
def test_vmap_broke_in_jax_0_8_1(project):
    result = bisect(project, "vmap_shard_map_psum", "jax", "0.8.0", "0.8.1", "--devices", "2")
    assert (result.code, result.turns) == (0, [("0.8.0", "0.8.1", "broke")]), result.stdout


@stacks
@pytest.mark.slow
def test_vmap_broke_and_was_fixed_between_two_ends_that_agree(project):
    result = bisect(project, "vmap_shard_map_psum", "jax", "0.8.0", "0.9.0", "--devices", "2")
    assert result.code == 0
    assert result.turns == [("0.8.0", "0.8.1", "broke"), ("0.8.3", "0.9.0", "fixed")]
    assert result.found["not_tried"] == []


@stacks
@pytest.mark.slow
def test_a_script_is_bisected_and_a_release_that_cannot_be_installed_is_skipped(project):
    """JAX 0.7.0 needs Python 3.11. On 0.6.2 the script raises on every count."""
    (project.folder / "step.py").write_text(RIGHT + "{'0.6.1': 0}[jax.__version__]")
    (project.folder / "frozen.txt").write_text("jax==0.6.0\njaxlib==0.6.0\n")
    flags = ("--stack", "frozen.txt", "--python", "3.10", "--devices", "2")
    result = bisect(project, "step.py", "jax", "0.6.1", "0.7.0", *flags)
    assert (result.code, result.turns) == (0, [("0.6.1", "0.6.2", "broke")]), result.stdout
    assert "0.7.0  skipped: cannot be installed" in result.stdout


REPLICATED = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
x = jax.device_put(np.ones(3), NamedSharding(Mesh(np.array(jax.devices()), ["d"]), P()))
if jax.__version__ == "0.8.0" and jax.device_count() in COUNTS:
    x.reshape(2)
print(jax.jit(lambda x: x + 1)(x))
"""


@stacks
@pytest.mark.parametrize(
    ("counts", "code", "turns"),
    [
        ("[2]", 0, [("0.8.0", "0.8.1", "fixed")]),
        pytest.param("[1, 2]", 0, [("0.8.0", "0.8.1", "fixed")], marks=pytest.mark.slow),
        pytest.param("[]", 3, [], marks=pytest.mark.slow),
    ],
)
def test_the_end_of_an_error_is_found_though_the_devices_are_idle(project, counts, code, turns):
    (project.folder / "repro.py").write_text(REPLICATED.replace("COUNTS", counts))
    flags = ("--stack", "jax0.8.0", "--devices", "2")
    result = bisect(project, "repro.py", "jax", "0.8.0", "0.8.1", *flags)
    assert (result.code, result.turns) == (code, turns), result.stdout


@stacks
@pytest.mark.slow
def test_a_script_that_never_runs_is_inconclusive(project):
    (project.folder / "typo.py").write_text("improt jax")
    result = bisect(project, "typo.py", "jax", "0.8.0", "0.8.1", "--stack", "jax", "--devices", "2")
    assert (result.code, result.turns) == (3, [])
    flags = ("sharded_row_shift", "--devices", "1", "--script", "typo.py")
    assert project.stored("gate", "jax", "jax", *flags).code == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("vmap_shard_map_psum", "jax", "0.9.0", "0.8.0"), "must be older than --to"),
        (("vmap_shard_map_psum", "jax", "newest", "0.8.0"), '"newest" is not a version'),
        (("vmap_shard_map_psum", "keras", "3.5", "3.6"), "has no keras"),
        (("vmap_shard_map", "jax", "0.8.0", "0.9.0"), 'the nearest is "vmap_shard_map_psum"'),
        pytest.param(
            ("vmap_shard_map_psum", "jax", "0.8.0", "0.8.77"),
            "the one before it is 0.8.3",
            marks=stacks,
        ),
    ],
)
def test_bad_input_is_refused(project, arguments, words):
    result = bisect(project, *arguments)
    assert (result.code, result.out.exists()) == (2, False)
    assert words in result.stderr
