"""`check` on what large JAX trainers do around a plain step. Each is a reduction of a real one."""

import pytest
from keras_scripts import agreed, check

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

PMAP = """
import jax, jax.numpy as jnp, numpy as np
n = jax.device_count()
def loss_of(w, x):
    return ((x @ w - 1) ** 2).mean()
def step(w, count, x, key):
    INSIDE
    loss, g = jax.value_and_grad(loss_of)(w, x)
    return w - 0.1 * jax.lax.pmean(g, "i"), count + 1, LOGS
step, w, count = jax.pmap(step, "i"), jnp.zeros([n, 3]), jnp.zeros([n], int)
keys = jax.random.split(jax.random.PRNGKey(0), n)
for x in np.random.default_rng(0).normal(size=[6, n, 8 // n, 3]).astype("float32"):
    w, count, logs = step(w, count, x, keys)
"""
SHUFFLE = "x = jax.random.permutation(key, x)"

FIXED_MESH = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
def step(w, x):
    g = jax.grad(lambda w: ((x @ w - 1) ** 2).mean())(w)
    return w - 0.1 * COMBINED
step = jax.jit(STEP)
w = jax.device_put(jnp.zeros([4, 2]), NamedSharding(mesh, P()))
for x in np.random.default_rng(0).normal(size=[6, 8, 4]).astype("float32"):
    w = step(w, jax.device_put(x, NamedSharding(mesh, P("data"))))
"""
BY_HAND = (
    "jax.shard_map(step, mesh=mesh, in_specs=(P(), P('data')), out_specs=P(), check_vma=False)"
)


def check_pmap(project, inside="pass", logs="0", after="", stack="jax"):
    source = PMAP.replace("INSIDE", inside).replace("LOGS", logs) + after
    return check(project, source, "--stack", stack)


def check_mesh(project, step, combined):
    source = FIXED_MESH.replace("STEP", step).replace("COMBINED", combined)
    return check(project, source, "--stack", "jax", devices="2,4")


@slow
def test_a_schedule_that_is_averaged_beside_the_loss_is_no_result(project):
    logs = 'jax.lax.pmean({"loss": loss, "rate": 1 - count * n / 50}, "i")'
    result = check_pmap(project, logs=logs, stack="jax0.5.0")
    assert (result.code, "logs" in agreed(result)) == (0, True), result.stdout


@slow
def test_a_result_of_zeros_for_each_row_may_be_each_devices_share(project):
    result = check_pmap(project, logs="(x[:, 0] > 99).astype(float)")
    assert result.code == 0, result.stdout


@slow
def test_a_gradient_for_an_input_is_no_training(project):
    slope = "(jax.grad(lambda x: jnp.sin(x @ w).sum())(x) ** 2).mean()"
    after = f'jax.pmap(lambda w, x: jax.lax.pmean({slope}, "i"), "i")(w, x)'
    result = check_pmap(project, after=after)
    assert result.code == 0, result.stdout


@slow
def test_clipped_gradients_that_leave_the_step_uncombined_are_no_pass(project):
    source = PMAP.replace("INSIDE", "pass").replace("LOGS", "jax.lax.pmean(loss, 'i')")
    source = source.replace('w - 0.1 * jax.lax.pmean(g, "i")', "g.clip(-1, 1)")
    source = source.replace("w, count, logs = ", "g, count, logs = ") + "    w -= g.sum(0) / 10"
    result = check(project, source, "--stack", "jax")
    assert result.code in (1, 3), result.stdout


@slow
def test_a_step_that_shuffles_its_rows_is_compared(project):
    result = check_pmap(project, f"{SHUFFLE}; x = x + jax.random.normal(key, x.shape)")
    assert (result.code, "updates" in agreed(result)) == (0, True), result.stdout


@slow
def test_a_shuffle_excuses_no_fault_and_the_finding_has_its_chain_of_calls(project):
    source = PMAP.replace("INSIDE", SHUFFLE).replace("LOGS", "0")
    source = source.replace("    return ((x", "    x = x - x.mean(0) / 2\n    return ((x")
    result = check(project, source, "--stack", "jax")
    first = result.check["findings"][0]
    assert (first["cause"], first["line"], first["callers"]) == ("per-shard", 5, ["job.py:9"])
    assert "called from job.py:9" in result.stdout


def test_a_mesh_of_fixed_shape_is_cut_down_for_one_device(project):
    result = check_mesh(project, "step", "g")
    verdicts = [run["verdict"] for run in result.check["runs"]]
    assert (result.code, verdicts) == (0, ["passed", "skipped", "passed"]), result.stdout
    assert "same answer on 1, 4 " in result.stdout
    assert "trained weights" in result.check["compared"]


@slow
@pytest.mark.parametrize(
    ("combined", "code"),
    [
        ("jax.lax.pmean(g, 'data')", 0),
        ("jax.lax.psum(g, 'data') / 2", 3),  # right, but only for this mesh
        ("g", 1),
    ],
)
def test_a_fixed_mesh_that_is_combined_by_hand(project, combined, code):
    result = check_mesh(project, BY_HAND, combined)
    assert result.code == code, result.stdout


@slow
def test_a_result_for_each_row_of_a_fixed_mesh_is_not_accused_of_its_shape(project):
    source = FIXED_MESH.replace("COMBINED", "jax.lax.pmean(g, 'data'), x.sum()[None]")
    source = source.replace("STEP", BY_HAND.replace("out_specs=P()", "out_specs=(P(), P('data'))"))
    source = source.replace("    w = step(", "    w, _ = step(")
    result = check(project, source, "--stack", "jax", devices="4")
    assert result.code in (0, 3), result.stdout


def test_a_script_that_fails_at_an_import_is_run_once(project):
    result = check(project, "import jax, no_such_package", "--stack", "jax", devices="2,4")
    assert result.code == 3
    assert "imports no_such_package, which the stack lacks" in result.stdout
    assert len(list(result.out.glob("cells/**/outcome.json"))) == 1
