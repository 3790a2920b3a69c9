"""`check` on trainers as people write them. Each script in trainers/ is a small one of its kind."""

from pathlib import Path

import pytest
from keras_scripts import agreed, check, script

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

TRAINERS = Path(__file__).parent / "trainers"
KERAS_2 = "tf2.5-jax0.2.25"


def check_trainer(project, command, stack, *flags):
    name, *arguments = command.split()
    source = (TRAINERS / f"{name}.py").read_text().replace("optimizers.legacy.", "optimizers.")
    return check(project, source, "--stack", stack, *flags, "--", *arguments)


@slow
@pytest.mark.parametrize(
    ("command", "stack"),
    [
        ("compiled_ahead_of_time fixed", "jax"),
        ("transfer_guard_on", "jax"),
        ("simulators_in_the_state", "jax"),
        ("logged_mean_of_gradient", "jax"),
        ("mean_that_cancels_on_one_device", "jax"),
        ("serve_one_row fixed", "jax"),
        ("plain_jax_on_older_release", "jax0.5.0"),
        ("linear_decay_over_epoch", "current"),
        ("accumulate fixed", "current"),
        ("accumulator_made_in_the_step", "current"),
        ("own_step_for_one_card", "current"),
        ("each_replica_pads_its_own", "current"),
        ("second_step_has_the_optimizer", KERAS_2),
        ("moments_kept_by_hand fixed", "current"),
        ("saves_after_first_step", KERAS_2),
        ("xla_compiled_update", KERAS_2),
        ("output_class fixed", KERAS_2),
        ("schedule_wants_float_step", KERAS_2),
        ("sparse_average fixed", "current"),
        ("tensor_parallel_mlp", "jax"),
        ("card_count_argument --cards {devices}", "current"),
    ],
)
def test_a_correct_trainer_agrees(project, command, stack):
    result = check_trainer(project, command, stack)
    assert result.code == 0, result.stdout


@pytest.mark.parametrize(
    ("command", "stack", "cause", "code"),
    [
        ("compiled_ahead_of_time", "jax", "not-reduced", "return w - 0.1"),
        *(
            pytest.param(*row, marks=slow)
            for row in [
                ("plain_jax_on_older_release forget", "jax0.5.0", "not-reduced", "return w - 0.1"),
                ("serve_one_row", "jax", "raises", "device_put"),
                ("sum_hidden_by_clipping", "current", "scale", "combine(g"),
                ("own_step_for_one_card unscaled", "current", "scale", "unscaled"),
                ("each_replica_pads_its_own own", "current", "per-shard", "mask"),
                ("second_closure", "current", "scale", "reduce_mean"),
                ("accumulate summed", "current", "scale", "def apply"),
                ("divided_by_positives", KERAS_2, "per-shard", "tf.maximum"),
                ("static_batch_reshape", KERAS_2, "scale", "reduce_mean"),
                ("unscaled_loss_behind_batch_norm", KERAS_2, "scale", "reduce_mean"),
                ("sparse_average", "current", "per-shard", "gradient.values"),
                ("tensor_parallel_mlp bias", "jax", "scale", "psum(part + "),
                ("boolean_input", "current", "raises", "net.fit"),
                ("output_class", KERAS_2, "unknown", "model.predict"),
            ]
        ),
    ],
)
def test_a_fault_has_its_cause_and_its_line(project, command, stack, cause, code):
    result = check_trainer(project, command, stack)
    assert result.code == 1, result.stdout
    first = result.check["findings"][0]
    assert (first["cause"], code in first["code"]) == (cause, True), result.stdout
    assert ("add the weight once" in (first["remedy"] or "")) == ("tensor_parallel" in command)


@slow
def test_steps_that_cannot_be_replayed_are_settled_by_the_job(project):
    result = check_trainer(project, "accumulate", "current")
    assert (result.code, result.check["not_compared"]) == (0, ["the steps"]), result.stdout
    assert "trained weights" in result.check["compared"]


@slow
def test_a_slot_is_compared_though_no_update_rule_got_a_gradient(project):
    result = check_trainer(project, "moments_kept_by_hand", "current")
    assert result.code == 1, result.stdout
    assert "optimizer/size" in result.stdout


WRONG_LOG = """
import jax, jax.numpy as jnp, numpy as np
n = jax.device_count()
def step(w, x):
    loss, g = jax.value_and_grad(lambda w: ((x @ w - 1) ** 2).mean())(w)
    return w - 0.1 * jax.lax.pmean(g, "i"), {"total": jax.lax.psum(loss, "i")}
step, w = jax.pmap(step, "i"), jnp.zeros([n, 3])
for x in np.random.default_rng(0).normal(size=[6, n, 8 // n, 3]).astype("float32"):
    w, logs = step(w, x)
    print(f"total {logs['total'][0]:.5f}")
"""


@pytest.mark.parametrize(
    ("glob", "code"),
    [("tot*", 0), pytest.param("other", 1, marks=slow), pytest.param("*", 3, marks=slow)],
)
def test_ignored_values_are_left_out_and_that_is_said(project, glob, code):
    result = check(project, WRONG_LOG, "--stack", "jax", "--ignore", glob)
    assert result.code == code, result.stdout
    assert f"--ignore: values named {glob} are left out" in result.check["adjusted"]
    assert code or "logs" not in agreed(result)


@slow
@pytest.mark.parametrize("count", ["", "for-each-device"])
@pytest.mark.parametrize(("fault", "causes"), [("", []), ("standardised", ["per-shard"])])
def test_shuffled_minibatches_neither_hide_a_fault_nor_raise_an_alarm(
    project, count, fault, causes
):
    source = (TRAINERS / "policy_with_minibatches.py").read_text()
    result = check(project, source, "--stack", "jax", "--", count, fault, devices="2,4")
    found = [finding["cause"] for finding in result.check["findings"]]
    assert (result.code, found) == (len(causes), causes * 2), result.stdout


@slow
def test_a_script_may_take_its_logs_out_of_a_steps_result(project):
    source = WRONG_LOG.replace("psum", "pmean").replace("logs['total']", "logs.pop('total')")
    result = check(project, source, "--stack", "jax")
    assert (result.code, "skipped" in result.stdout) == (0, False), result.stdout


@slow
@pytest.mark.parametrize(("combine", "code"), [("pmean", 0), ("psum", 1)])
def test_a_loop_on_the_oldest_jax_that_is_supported(project, combine, code):
    pins = "jax==0.4.13\njaxlib==0.4.13\nscipy<1.12\nnumpy<2\nml_dtypes<0.3\n"
    (project.folder / "requirements.txt").write_text(pins)
    source = WRONG_LOG.replace("psum", combine)
    result = check(project, source, "--stack", "requirements.txt", "--python", "3.11")
    assert (result.code, "updates" in agreed(result)) == (code, True), result.stdout


@slow
def test_an_older_jax_is_said_to_be_that(project):
    source = WRONG_LOG.replace("print(", "str(")
    result = check(project, source, "--stack", KERAS_2)
    assert (result.code, "needs JAX 0.4.13 or later" in result.stdout) == (3, True), result.stdout


@slow
def test_a_step_inside_a_method_has_its_lines_and_a_reduction_is_no_step(project):
    result = check_trainer(project, "step_in_a_method", KERAS_2)
    first = result.check["findings"][0]
    assert (first["cause"], "reduce_mean(errors)" in first["code"]) == ("scale", True)
    assert not [word for word in ("never ran", "reduce_helper") if word in result.stdout]


@slow
@pytest.mark.parametrize(
    ("flag", "causes", "is_a_step"),
    [
        ("", [], True),
        ("annealed", [], True),
        ("summed", ["scale"], True),
        ("enclosed", [], False),
        ("noisy", [], False),
    ],
)
def test_a_gradient_outside_jit_is_a_step_if_its_arguments_decide_it(
    project, flag, causes, is_a_step
):
    result = check_trainer(project, f"gradient_around_pmap {flag}", "jax")
    found = [finding["cause"] for finding in result.check["findings"]]
    assert (result.code, found) == (len(causes), causes), result.stdout
    assert ("the steps" in result.check["compared"]) == is_a_step


@slow
def test_a_pmap_that_is_compiled_ahead_of_time(project):
    ahead = "step = step.lower(w, np.zeros([n, 8 // n, 3], 'float32')).compile()\nfor x in"
    source = WRONG_LOG.replace("psum", "pmean").replace("for x in", ahead)
    result = check(project, source, "--stack", "jax0.5.0")
    assert (result.code, "updates" in agreed(result)) == (0, True), result.stdout


EPISODES = """
def play(w, key):
    return jax.lax.pmean(((jax.random.normal(key, [8 // n, 3]) @ w - 1) ** 2).mean(), "i")
scores = jax.pmap(play, "i")(w, jax.random.split(jax.random.PRNGKey(0), n))
print(f"score {scores[0] * FACTOR:.5f}")
"""


@slow
@pytest.mark.parametrize(("factor", "code"), [("1", 0), ("0 + w[0, 0] * n", 1)])
def test_a_score_of_each_devices_own_episodes_need_not_agree(project, factor, code):
    source = WRONG_LOG.replace("psum", "pmean") + EPISODES.replace("FACTOR", factor)
    assert check(project, source, "--stack", "jax").code == code


@slow
def test_an_error_that_the_script_prints_before_it_exits_has_its_line(project):
    ending = "try:\n    w.reshape(3)\nexcept TypeError:\n    raise SystemExit(1)"
    result = check(project, WRONG_LOG.replace("psum", "pmean") + ending, "--stack", "jax")
    first = result.check["findings"][0]
    assert (first["cause"], first["code"]) == ("raises", "w.reshape(3)"), result.stdout


LONG_TRACE = """
import time, tensorflow as tf
strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    w = tf.Variable(1.0)
@tf.function
@tf.function
def train(x):
    def step(x):
        for _ in range(1 + 999 * (strategy.num_replicas_in_sync > 1)):
            x = tf.distribute.get_replica_context().all_reduce("SUM", w * x)
            began = time.process_time()
            while time.process_time() < began + 0.1: pass
        return w * x
    return strategy.run(step, (x,))
train(tf.ones([4]))
"""


@slow
def test_a_trace_that_goes_on_is_no_hang(project):
    result = check(project, LONG_TRACE, "--stack", KERAS_2, "--deadline", "30")
    assert (result.code, "raise --deadline" in result.stdout) == (3, True), result.stdout


@slow
def test_numbers_of_numpy_as_arguments_of_fit(project):
    calls = "model.fit(tf.data.Dataset.from_tensor_slices((x, y)).repeat().batch(16, True), "
    calls += "epochs=3, initial_epoch=np.int64(1), steps_per_epoch=np.int64(4))"
    assert check(project, script(calls=calls)).code == 0


@slow
def test_a_schedule_is_read_while_the_steps_are_skipped(project):
    """The optimizers of Keras 2 from 2.11 on show the rate of the last step that they took."""
    rate = (
        "keras.optimizers.schedules.ExponentialDecay(0.01, 9 * strategy.num_replicas_in_sync, .5)"
    )
    source = script(
        keras="import tf_keras as keras",
        layers="layers.Dropout(0.1)",
        compile=f"keras.optimizers.Adam({rate}), 'mse'",
        calls="model.fit(x, y, batch_size=8 * strategy.num_replicas_in_sync, epochs=3)",
    )
    result = check(project, source, "--stack", "tf2.19-keras3.10+tf-keras==2.19.0")
    assert [f["cause"] for f in result.check["findings"]] == ["schedule"], result.stdout


@slow
def test_a_mesh_in_rows_of_eight_is_cut_down_for_one_device(project):
    source = (TRAINERS / "mesh_in_rows_of_eight.py").read_text()
    assert check(project, source, "--stack", "jax", devices="8,16").code == 0


@slow
def test_an_error_in_a_lambda_on_any_number_of_devices_is_inconclusive(project):
    result = check_trainer(project, "raises_in_a_lambda", "current")
    assert (result.code, "on one device, the script failed" in result.stdout) == (3, True)


@slow
def test_typed_keys_in_the_state_of_the_older_pmap(project):
    source = (TRAINERS / "policy_with_minibatches.py").read_text().replace("PRNGKey", "key")
    assert check(project, source, "--stack", "jax0.5.0").code == 0


@slow
@pytest.mark.parametrize(
    ("layers", "code"), [("", 0), ("layers.Lambda(lambda x: x - tf.reduce_mean(x, 0))", 1)]
)
def test_a_script_that_insists_on_two_gpus(project, layers, code):
    before = "assert len(tf.config.list_physical_devices('GPU')) >= 2"
    result = check(project, script(before=before, layers=layers))
    assert (result.code, "the script is shown 2" in result.stdout) == (code, True), result.stdout


EVOLUTION = """
import jax, jax.numpy as jnp, numpy as np
n, random, w = jax.device_count(), np.random.default_rng(0), jnp.ones(3)
def fitness(members):
    return -(members**2).sum(-1)
@jax.jit
def move(w, noise, scores):
    return w + 0.05 * (scores - scores.mean()) @ noise
on_all = jax.pmap(fitness) if n > 1 else fitness
for _ in range(8):
    noise = random.normal(size=[8, 3]).astype("float32")
    scores = np.array(on_all((w + 0.1 * noise).reshape(n, -1, 3))).ORDER.ravel()
    w = move(w, noise, scores)
    print(f"best {scores.max():.5f}")
"""


@slow
@pytest.mark.parametrize(("order", "code"), [("real", 0), ("T", 1)])
def test_a_function_that_is_compiled_only_for_several_devices(project, order, code):
    result = check(project, EVOLUTION.replace("ORDER", order), "--stack", "jax")
    assert result.code == code, result.stdout


@slow
@pytest.mark.parametrize(
    ("rows", "code"),
    [("jax.random.normal(key, x.shape)", 3), ("x + jax.random.normal(key, x.shape)", 1)],
)
def test_a_batch_that_the_step_draws_hides_no_statistic_of_a_shard(project, rows, code):
    draws = f"""def step(w, x, key):
    x = {rows}
    x = x / x.std()
"""
    keys = "jax.random.split(jax.random.PRNGKey(0), n)"
    source = WRONG_LOG.replace("psum", "pmean").replace("def step(w, x):\n", draws)
    source = source.replace("= step(w, x)", f"= step(w, x, {keys})")
    assert check(project, source, "--stack", "jax").code == code


LAZY_MODULES = """
import sys, types
class Missing:
    __slots__ = ()
    def __getattr__(self, name):
        raise ImportError("this needs another package")
class Lazy(types.ModuleType):
    def __getattribute__(self, name):
        if name == "__dict__":
            raise ImportError("this needs another package")
        return super().__getattribute__(name)
import jax
sys.modules.update(missing=Missing(), lazy=Lazy("lazy"))
"""


@slow
def test_a_lazy_module_is_left_alone(project):
    result = check(project, LAZY_MODULES + WRONG_LOG.replace("psum", "pmean"), "--stack", "jax")
    assert result.code == 0, result.stdout


ENERGIES = """
def energies(w, x):
    slopes = jax.vmap(jax.grad(lambda row: jnp.sin(row @ w)))(x)
    return jnp.square(slopes).sum(1)
jax.pmap(energies)(w, np.random.default_rng(1).normal(size=[n, 6 // n, 3]).astype("float32"))
"""


@slow
def test_a_result_for_each_row_is_no_gradient_though_a_weight_has_its_shape(project):
    result = check(project, WRONG_LOG.replace("psum", "pmean") + ENERGIES, "--stack", "jax")
    assert result.code == 0, result.stdout


@slow
def test_an_installed_trainer_may_use_jit_compile(project):
    installed = project.folder / "site-packages"
    installed.mkdir()
    (installed / "trainer.py").write_text(
        (TRAINERS / "xla_compiled_update.py")
        .read_text()
        .replace("optimizers.legacy.", "optimizers.")
    )
    source = "import sys\nsys.path.append('site-packages')\nimport trainer"
    result = check(project, source, "--stack", KERAS_2)
    assert (result.code, "jit_compile inside a step: off" in result.stdout) == (0, True), (
        result.stdout
    )


TWO_STEPS_OF_ONE_NAME = """
import numpy as np, tensorflow as tf
strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    w, optimizer = tf.Variable(tf.ones([3])), tf.keras.optimizers.SGD(0.1)
def loss(x):
    return tf.nn.compute_average_loss(tf.reduce_sum(tf.square(x * w - 1), 1))
@tf.function
def train(x):
    def step_fn(x):
        with tf.GradientTape() as tape:
            value = loss(x)
        optimizer.apply_gradients([(tape.gradient(value, w), w)])
    strategy.run(step_fn, (x,))
@tf.function
def evaluate(x):
    def step_fn(x):
        return loss(x)
    strategy.run(step_fn, (x,))
rows = tf.data.Dataset.from_tensor_slices(np.random.RandomState(0).randn(32, 3).astype("f"))
for x in strategy.experimental_distribute_dataset(rows.batch(8)):
    train(x)
    evaluate(x)
"""


@slow
def test_an_installed_trainer_may_have_two_steps_of_one_name(project):
    (project.folder / "site-packages").mkdir()
    (project.folder / "site-packages/trainer.py").write_text(TWO_STEPS_OF_ONE_NAME)
    source = "import sys\nsys.path.append('site-packages')\nimport trainer"
    result = check(project, source, "--stack", KERAS_2)
    assert result.code == 0, result.stdout


BEFORE_RUN = """
import tensorflow as tf
strategy = tf.distribute.MirroredStrategy()
tf.function(lambda: strategy.experimental_run_v2(lambda: tf.random.normal([3]) + 1))()
"""


@slow
def test_an_older_tensorflow_is_said_to_be_that(project):
    (project.folder / "requirements.txt").write_text("tensorflow-cpu==2.1.1\nprotobuf<3.20\n")
    result = check(project, BEFORE_RUN, "--stack", "requirements.txt", "--python", "3.7")
    assert (result.code, "needs TensorFlow 2.2 or later" in result.stdout) == (3, True), (
        result.stdout
    )


TIME_FIRST = """
def returns(rewards):
    return jnp.cumsum(rewards[::-1], 0)[::-1] * FACTOR
episodes = np.random.default_rng(1).normal(size=[5, 8]).astype("float32")
jax.pmap(returns)(np.stack(np.split(episodes, n, 1)))
"""


@slow
@pytest.mark.parametrize(("factor", "code"), [("1", 0), ("n", 1)])
def test_the_rows_of_a_result_may_be_on_its_second_axis(project, factor, code):
    source = WRONG_LOG.replace("psum", "pmean") + TIME_FIRST.replace("FACTOR", factor)
    result = check(project, source, "--stack", "jax", devices="2,4")
    assert result.code == code, result.stdout
