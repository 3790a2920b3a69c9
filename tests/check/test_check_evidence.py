"""`check` is green only on evidence, blames the right party, and gives only advice that fits."""

import pytest
from test_check import on_jax, reason, write

from samples import GUARD, RIGHT, SUMMED

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

ONE_STEP = SUMMED.partition("for i in")[0]
IDLE = """
import jax, numpy as np, replicheck_probe as probe
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
mesh, x = Mesh(np.array(jax.devices()), ["i"]), np.random.rand(8, 3).astype("float32")
copies = jax.device_put(np.ones([jax.device_count(), 3], "float32"), NamedSharding(mesh, P("i")))
everywhere = jax.device_put(np.ones(3, "float32"), NamedSharding(mesh, P()))
gradient = jax.jit(jax.grad(lambda w, x: ((x @ w) ** 2).mean()))
probe.record("gradient", gradient(WEIGHTS, x))
"""
# A bias before BatchNorm has a gradient of rounding alone.
NORMALISED = """
import jax, jax.numpy as jnp, numpy as np, replicheck_probe as probe
def loss(p, x):
    hidden = x @ p["kernel"] + p["bias"]
    return (jnp.tanh(hidden - jax.lax.pmean(hidden.mean(0), "i")) * x[:, :1]).mean()
step = jax.pmap(lambda p, x: jax.lax.pmean(jax.grad(loss)(p, x), "i"), "i", in_axes=(None, 0))
p = {"kernel": np.random.rand(3, 8).astype("float32"), "bias": np.zeros(8, "float32")}
g = step(p, np.random.rand(jax.device_count(), 16 // jax.device_count(), 3).astype("float32"))
probe.record("state", {name: p[name] - 0.1 * np.asarray(g[name])[0] for name in p})
"""


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        pytest.param(ONE_STEP + "probe.record('fit', {'gradient': step(w, shards)[0]})", 1, "2.00x", marks=slow),
        pytest.param(ONE_STEP + "probe.record('g', 1e160 * np.float64(step(w, shards)[0]))", 1, "2.00x", marks=slow),
        (ONE_STEP + "probe.record('g', step(0 * w, shards)[0])", 3, "nothing that could differ"),
        pytest.param(ONE_STEP + "step(0 * w, shards); probe.record('s', {'g': {}, 'n': 1})", 3, "could differ", marks=slow),
        pytest.param(RIGHT + "probe.record('unused', [0.0, 0.0])", 0, "no factor would show: unused", marks=slow),
        pytest.param(RIGHT + "probe.record('weights', [np.ones([3, 2]), w])", 0, "all values (5;", marks=slow),
        pytest.param(RIGHT + "probe.record('n', [1, 'one'][probe.device_count() > 1])", 3, "not numbers", marks=slow),
        pytest.param(NORMALISED, 0, "tiny beside their siblings: state/bias", marks=slow),
        pytest.param(IDLE.replace("WEIGHTS", "np.asarray(copies[0])"), 3, "work reached cpu:1", marks=slow),
        pytest.param(IDLE.replace("WEIGHTS", "everywhere"), 3, "work reached", marks=slow),
    ],
    ids=lambda value: str(value)[-24:].strip(),
)  # fmt: skip
def test_what_counts_as_evidence(project, source, code, words):
    result = on_jax(project, source)
    assert (result.code, words in reason(result, 2)) == (code, True), result.stdout


def test_a_case_needs_evidence_too(project):
    idle = IDLE.replace("WEIGHTS", "np.asarray(copies[0])")
    project.case("idle", GUARD, fixed=idle)
    project.case("zeros", GUARD, fixed=SUMMED.replace("np.ones", "np.zeros"))
    cells = project.run("--devices", "2").record["cells"]
    assert [(cell["verdict"], cell["reason"][:19]) for cell in cells] == [
        ("broken", "used 1 of its 2 dev"),
        ("error", "recorded only zeros"),
    ]


KERAS = """
import os
os.environ["KERAS_BACKEND"] = "jax"
import jax, keras, numpy as np
keras.distribution.set_distribution(keras.distribution.DataParallel())
class Net(keras.Sequential):
    pass
CHANGE
model = Net([keras.Input([3]), *(keras.layers.Dense(2) for _ in range(LAYERS))])
model.compile("adam", "mse")
model.fit(np.random.rand(800, 3), np.random.rand(800, 2), batch_size=8)
"""
OWN_UPDATE = """
def train_step(self, state, data):
    weights, fixed, *others = state
    loss = lambda w: ((self.stateless_call(w, fixed, data[0])[0] - data[1]) ** 2).mean()
    gradients = jax.grad(loss)(weights)
    ASIDE
    rate = 1e-3 * jax.device_count()
    return {}, ([w - rate * g for w, g in zip(weights, gradients)], fixed, *others)
Net.train_step = train_step
"""


def on_keras(project, change, *flags, layers=1):
    source = KERAS.replace("CHANGE", change).replace("LAYERS", str(layers))
    return project.stored("check", write(project, "train.py", source), "--devices", "2", *flags)


@slow
@pytest.mark.parametrize(
    "aside",
    ["", "self.optimizer.stateless_apply(others[0], gradients, weights)"],
    ids=["bypassed", "discarded"],
)
def test_an_update_that_no_optimizer_makes_is_compared_too(project, aside):
    result = on_keras(project, OWN_UPDATE.replace("ASIDE", aside))
    assert (result.code, "step 0: the update of" in reason(result, 2)) == (1, True), result.stdout


@slow
def test_a_private_name_that_has_moved_is_replichecks_fault(project):
    """It moves on several devices alone, where an error in the script would be a finding."""
    moved = """
import sys
def get_metrics_result(self, real=Net.get_metrics_result):
    if jax.device_count() > 1 and "replicheck_probe" in sys._getframe(1).f_code.co_filename:
        raise TypeError("it has moved")
    return real(self)
Net.get_metrics_result = get_metrics_result
"""
    result = on_keras(project, moved)
    assert result.code == 3
    assert "replicheck's own code failed while reading a step of fit (TypeError" in reason(
        result, 2
    )


def test_a_hook_that_has_lost_its_private_name_is_never_skipped(project):
    result = on_keras(project, "del keras.src.losses.loss.reduce_weighted_values")
    assert result.code == 3
    assert "replicheck's own code failed while adding its hook to reduce_weighted" in result.stdout


def test_a_hook_that_fails_in_a_case_is_an_error_that_the_script_cannot_catch(project):
    moved = "import jaxlib._jax as x\nx.LoadedExecutable.hlo_modules = None\ntry:\n"
    moved += "".join(f"    {line}\n" for line in RIGHT.splitlines()) + "except Exception: pass"
    project.case("sample", GUARD, fixed=RIGHT, fixed_moved=moved)
    result = project.run("--devices", "2", "--variant", "fixed_moved")
    assert (result.code, "replicheck's own code failed" in result.stdout) == (3, True)
    assert "suspect replicheck" in project.command("report", result.out).stdout


@slow
def test_100_steps_of_100_weights_are_compared(project):
    result = on_keras(project, "", "--steps", "100", layers=50)
    assert (result.code, "on 100 batches" in result.stdout) == (0, True), result.stdout


NAN_LOSS = """
import keras, numpy as np, tensorflow as tf
with tf.distribute.MirroredStrategy().scope():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    # A shard may have no positive label, and the whole batch has one.
    model.compile("sgd", lambda y, p: keras.ops.square(y - p) / keras.ops.sum(y))
model.fit(np.random.rand(8, 3), np.eye(8)[:, :1], batch_size=8, shuffle=False)
"""


@slow
def test_a_nan_without_loss_scaling_names_no_case(project):
    result = project.stored("check", write(project, "train.py", NAN_LOSS), "--devices", "2")
    assert (result.code, "not finite" in reason(result, 2)) == (1, True), result.stdout
    assert "known case" not in result.stdout


GRAD_INSIDE = """
import jax, numpy as np, replicheck_probe as probe
from jax.sharding import Mesh, PartitionSpec as P
gradient = lambda w, x: jax.lax.pmean(jax.grad(lambda w: ((x @ w) ** 2).mean())(w), "i")
mesh = Mesh(np.array(jax.devices()), ["i"])
step = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=(P(), P("i")), out_specs=P()))
probe.record("gradient", step(np.ones(3, "float32"), np.random.rand(8, 3).astype("float32")))
"""


@pytest.mark.parametrize(
    ("source", "matches"),
    [(GRAD_INSIDE, ["shard_map_gradient_sum"]), pytest.param(SUMMED, None, marks=slow)],
    ids=["shard_map", "pmap"],
)
def test_a_doubled_gradient_names_the_case_only_with_its_cause(project, source, matches):
    result = on_jax(project, source)
    assert (result.code, result.cell("script", 2).get("matches")) == (1, matches)


OWN_LOG = """
real = Net.train_step
def train_step(self, state, data):
    logs, state = real(self, state, data)
    return logs | {"error": logs["loss"] * jax.device_count()}, state
Net.train_step = train_step
Net.compile = lambda self, *given, real=Net.compile: real(self, *given, metrics=["mae"])
"""


@slow
def test_a_log_is_compared_under_any_name(project):
    result = on_keras(project, OWN_LOG, "--steps", "1")
    assert (result.code, "step 0: the logged error is 2.00x" in reason(result, 2)) == (1, True)
