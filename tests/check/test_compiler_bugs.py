"""`check` finds the suite's bugs of the compiler and of the first step in ordinary scripts."""

import pytest
from keras_scripts import check
from test_kinds_of_trainer import check_trainer

pytestmark = [pytest.mark.stacks, pytest.mark.slow]

TRAINER = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
n = jax.device_count()
mesh = Mesh(np.array(jax.devices()).reshape({mesh}), ("data", "model"))
def loss(w, x):
    return jnp.mean(({outputs} - 1) ** 2)
@jax.jit
def step(w, x):
    value, gradient = jax.value_and_grad(loss)(w, x)
    return w - 0.1 * gradient, value
random = np.random.default_rng(0)
w = jax.device_put(random.normal(size={weight}).astype("float32"), NamedSharding(mesh, {spec}))
for x in random.normal(size=(6, *{batch})).astype("float32"):
    w, value = step(w, jax.device_put(x, NamedSharding(mesh, P("data"))))
    print(value)
"""
UPSAMPLING = {
    "mesh": "1, n",
    "outputs": 'jax.lax.conv_transpose(x, w, (2,), "VALID")',
    "weight": (4, 1, 1),
    "spec": 'P("model")',
    "batch": (4, 8, 1),
}
OWN_KERNELS = {
    "mesh": "2 - n % 2, -1",
    "outputs": "jax.vmap(jnp.convolve)(x, x * w)",
    "weight": (1,),
    "spec": "P()",
    "batch": (4, 1),
}


@pytest.mark.parametrize(
    ("parts", "stack", "said"),
    [
        (UPSAMPLING, "jax0.10.0", "DIFFERS"),
        (UPSAMPLING, "jax", "replicheck show transposed_conv_kernel_gradient"),
        (OWN_KERNELS, "jax", "SIGABRT"),
    ],
)
def test_a_bug_of_the_partitioner_is_found(project, parts, stack, said):
    result = check(project, TRAINER.format(**parts), "--stack", stack, devices="4")
    assert (result.code, said in result.stdout) == (1, True), result.stdout


def test_a_boolean_input_names_its_case_though_the_batch_is_even(project):
    result = check_trainer(project, "boolean_input", "current")
    assert "replicheck show uneven_first_batch" in result.stdout


UNBUILT = """
import keras, numpy as np, tensorflow as tf
strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    model, optimizer = keras.Sequential([keras.layers.Dense(1)]), keras.optimizers.SGD(0.1)
def step(x):
    with tf.GradientTape() as tape:
        loss = tf.nn.compute_average_loss(tf.square(model(x) - 1)[:, 0])
    optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
@tf.function
def train(x):
    strategy.run(step, (x,))
rows = tf.data.Dataset.from_tensor_slices(np.arange(96, dtype="float32").reshape(32, 3) / 96)
for x in strategy.experimental_distribute_dataset(rows.batch(8)):
    train(x)
"""


def test_a_model_that_the_first_step_builds_is_found(project):
    result = check(project, UNBUILT, "--stack", "current")
    assert result.code == 1, result.stdout
    assert "replicheck show optimizer_built_in_step" in result.stdout
