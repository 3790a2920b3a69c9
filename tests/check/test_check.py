"""`check`, on real scripts and the real frameworks."""

import textwrap

import pytest

from samples import RIGHT, SUMMED

stacks, slow = pytest.mark.stacks, pytest.mark.slow


def write(project, name, source):
    path = project.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return name


def on_jax(project, source, *more):
    script = write(project, "step.py", source)
    return project.stored("check", script, "--stack", "jax", "--devices", "2", *more)


def reason(result, devices):
    return result.cell("script", devices)["reason"]


@stacks
@slow
def test_a_scalar_loss_shows_under_adam(user):
    for name in ("log.csv", "best.keras"):
        write(user, name, "precious")
    result = user.stored("check", "train.py", "--", "--scalar-loss")
    assert result.code == 1
    for n in (2, 4):
        assert f"step 0: the gradient of net/hidden/kernel is {n}.00x" in reason(result, n)
        assert "scalar_loss_unscaled" in result.cell("script", n)["matches"]
    assert "replicheck show scalar_loss_unscaled" in result.stdout
    assert {(user.folder / name).read_text() for name in ("log.csv", "best.keras")} == {"precious"}
    assert not list(result.out.rglob("replay*")), "the user's data stays out of the record"


@stacks
@slow
def test_clipping_that_fires_is_a_finding(user):
    result = user.stored("check", "train.py", "--devices", "2", "--", "--clip", "0.1")
    assert result.code == 1
    assert result.cell("script", 2)["matches"] == ["clipnorm_per_replica"]
    assert "never fired" not in result.stdout


@stacks
@slow
@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (
            ["--clip", "1e6"],
            ["BatchNormalization: synchronised", "global_clipnorm: it never fired"],
        ),
        (["--backend", "jax"], ["keras 3.16.0 on jax"]),
        (["--policy", "mixed_bfloat16"], []),
        (["--policy", "mixed_float16"], []),
        (["--policy", "mixed_float16", "--backend", "jax"], []),
    ],
)
def test_a_correct_script_passes(user, flags, told):
    """Adam, Dropout, noise, BatchNorm, shuffling, unseeded data, and a batch times the replicas."""
    result = user.stored("check", "train.py", "--", *flags)
    assert result.code == 0, result.stdout
    assert result.verdicts == {("script", n): "passed" for n in (1, 2, 4)}
    for words in [*told, "agreed: the validation of fit", "created best.keras"]:
        assert words in result.stdout


@stacks
@slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_batch_that_four_devices_cannot_share_is_a_finding(user, backend):
    result = user.stored("check", "train.py", "--", "--batch", "30", "--backend", backend)
    assert result.code == 1, result.stdout
    assert [result.verdicts["script", n] for n in (1, 2, 4)] == ["passed", "passed", "broken"]


FED_BY = """
import keras
import numpy as np
import tensorflow as tf

words = np.random.randint(5000, size=[64, 3])
labels = np.random.randint(2, size=64)
strategy = tf.distribute.MirroredStrategy()


def generator():
    for i in range(0, 64, 16):
        yield {"words": words[i : i + 16]}, labels[i : i + 16]


class Sequence(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        return {"words": words[16 * i :][:16]}, labels[16 * i :][:16]


class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.table = keras.layers.Embedding(5000, 8, embeddings_constraint="max_norm", mask_zero=True)
        self.norm = keras.layers.BatchNormalization()
        self.head = keras.layers.Dense(2)

    def call(self, inputs, training=None):
        return self.head(keras.ops.mean(self.norm(self.table(inputs["words"]), training=training), 1))


dataset = tf.data.Dataset.from_tensor_slices(({"words": words}, labels)).batch(16)
with strategy.scope():
    model = Net()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(use_ema=True), loss)
model.fit(DATA, epochs=3)
"""


@stacks
@slow
@pytest.mark.parametrize(
    "data",
    [
        "{'words': words}, labels, 8, validation_split=0.25, class_weight={0: 1.0, 1: 3.0}",
        "generator()",
        "Sequence(workers=2)",
        "strategy.experimental_distribute_dataset(dataset.repeat()), steps_per_epoch=4",
    ],
)
def test_each_way_to_feed_fit_is_compared(user, data):
    script = write(user, "fed.py", FED_BY.replace("DATA", data))
    result = user.stored("check", script, "--devices", "2", "--steps", "3")
    assert result.code == 0, result.stdout
    assert "gradients, updates, optimizer state" in result.stdout


@stacks
@slow
def test_a_short_batch_among_the_first_is_compared(user):
    script = write(user, "fed.py", FED_BY.replace("DATA", "dataset.unbatch().take(19).batch(16)"))
    result = user.stored("check", script, "--devices", "2")
    assert (result.code, "on the last batch (3 rows): the gradient" in reason(result, 2)) == (
        1,
        True,
    ), result.stdout
    assert result.cell("script", 2)["matches"] == ["short_batch_misweighted"]


OWN_STEP = """
import keras
import numpy as np
import tensorflow as tf

import replicheck_probe

strategy = tf.distribute.MirroredStrategy()
x = np.random.rand(64, 4).astype("float32")


class Autoencoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = keras.layers.Dense(2), keras.layers.Dense(4)
        self.seeds = keras.random.SeedGenerator(1)

    def call(self, x):
        mean = self.encoder(x)
        noise = keras.random.normal(tf.shape(mean), seed=self.seeds) + tf.random.normal(tf.shape(mean))
        return self.decoder(mean + noise)

    def train_step(self, x):
        with tf.GradientTape() as tape:
            loss = REDUCE(tf.reduce_sum((self(x) - x) ** 2, -1))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {}


with strategy.scope():
    model = Autoencoder()
    model(x)
    model.compile("adam")
    model.optimizer.build(model.trainable_weights)
"""


@stacks
@slow
@pytest.mark.parametrize(
    ("reduce", "code"), [("tf.nn.compute_average_loss", 0), ("tf.reduce_mean", 1)]
)
def test_a_train_step_of_its_own_that_samples(user, reduce, code):
    script = write(
        user, "own.py", OWN_STEP.replace("REDUCE", reduce) + "model.fit(x, batch_size=16)"
    )
    result = user.stored("check", script, "--devices", "2", "--steps", "2")
    assert result.code == code, result.stdout
    assert ("2.00x" in reason(result, 2)) == bool(code)


@stacks
@slow
def test_a_custom_loop_on_tensorflow_records(user):
    loop = """
@tf.function
def gradient(batch):
    def on_replica(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model.encoder(batch) ** 2)
        return tape.gradient(loss, model.encoder.kernel.value)
    return strategy.reduce("SUM", strategy.run(on_replica, [batch]), axis=None)

for batch in strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(x)):
    replicheck_probe.record("gradient", gradient(batch))
"""
    result = user.stored("check", write(user, "own.py", OWN_STEP + loop), "--devices", "2")
    assert reason(result, 2) == "gradient is 2.00x that on one device (the device count)"


@stacks
@slow
def test_tensorflow_1_with_no_towers_is_no_pass(user):
    old = """
        import keras, numpy as np
        model = keras.models.Sequential([keras.layers.Dense(1, input_shape=[2])])
        model.compile("sgd", "mse")
        model.fit(np.ones([8, 2]), np.ones(8), callbacks=[keras.callbacks.CSVLogger("log.csv")])
    """
    script = write(user, "old.py", old)
    result = user.stored("check", script, "--stack", "tf1.8-keras2.2.0", "--devices", "2")
    assert result.code == 3
    assert "never used its devices" in reason(result, 2)
    assert not (user.folder / "log.csv").exists()


@stacks
def test_recorded_values_are_compared(project):
    assert on_jax(project, RIGHT).code == 0
    summed = on_jax(project, SUMMED)
    assert summed.code == 1
    assert "\ngradient/step0 is 2.00x that on one device (the device count)" in reason(summed, 2)


@stacks
@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        pytest.param(RIGHT + "np.ones(3).reshape(probe.device_count(), -1)", 1, "raised ValueError: cannot", marks=slow),
        pytest.param(RIGHT + "{}['key']", 3, "on one device, the script raised KeyError: 'key'", marks=slow),
        pytest.param("import argparse\nargparse.ArgumentParser().parse_args(['-x'])", 3, "arguments: -x", marks=slow),
        ("import jax", 3, "captured nothing"),
        pytest.param("import replicheck_probe as p\np.record('a', 1)", 3, "never used its devices", marks=slow),
        pytest.param(RIGHT.replace("probe.device_count()", "1"), 3, "no share of the work reached cpu:1", marks=slow),
        pytest.param(RIGHT.replace("np.random.rand(8, 3)", "np.random.default_rng().random((8, 3))"), 3, "does not repeat", marks=slow),
        pytest.param(RIGHT + "probe.record('nan', np.nan)", 3, "recorded nan, which is not finite", marks=slow),
    ],
    ids=lambda value: str(value)[-24:],
)  # fmt: skip
def test_what_is_a_finding_and_what_is_inconclusive(project, source, code, words):
    result = on_jax(project, source)
    assert result.code == code
    assert words in reason(result, 2)
    assert "same answer" not in result.stdout


AT_HOME = f"""
import os, pathlib, sys
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
from . import sibling
assert sys.argv[1:] == ["--name", "two words"] and os.environ["TOKEN"] == "a=b"
assert "SECRET" not in os.environ and os.environ["PASSED"] == "on"
assert pathlib.Path("~/.keras/datasets/cached").expanduser().read_text() == "data"
pathlib.Path("new.txt").write_text("new")
pathlib.Path("old.txt").write_text("overwritten")
os.system("rm -f doomed.txt")
{RIGHT}
assert len(jax.devices("gpu")) == probe.device_count()
"""


@stacks
def test_a_script_keeps_its_surroundings_and_its_changes_are_listed(user, runtime):
    write(user, "team/job.py", AT_HOME)
    for name in ("team/sibling.py", "old.txt", "doomed.txt"):
        write(user, name, "")
    write(user, user.home / ".keras/datasets/cached", "data")
    user.env |= {"SECRET": "1", "PASSED": "on"}
    flags = ["--stack", "jax", "--devices", "2", "--env", "TOKEN=a=b", "--env", "PASSED", *runtime]
    result = user.stored("check", "-m", "team.job", *flags, "--", "--name", "two words")
    assert result.code == 0, result.stdout
    changed = result.record["changed_files"]["team.job"]["discarded"]
    wanted = {"doomed.txt": "deleted", "new.txt": "created", "old.txt": "changed"}
    assert changed == {str(user.folder / name): how for name, how in wanted.items()}
    assert ("deleted doomed.txt" in result.stdout, (user.folder / "doomed.txt").exists()) == (
        True,
        True,
    )
    assert result.cell("script", 2)["rerun"].endswith(" -- --name 'two words'")


@stacks
def test_a_write_far_from_the_working_folder_is_listed(project, tmp_path_factory):
    far = tmp_path_factory.mktemp("far") / "log"
    assert f"created {far}" in on_jax(project, f"open({str(far)!r}, 'w').close(){RIGHT}").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "missing.py: no such script"),
        (["cases"], "cases: is a folder"),
        (["-m", "a/b.py"], '-m: "a/b.py" is not a module name'),
        (["train.py", "--devices", "1"], "needs a count above 1"),
        (["train.py", "--env", "NOT_SET_ANYWHERE"], "NOT_SET_ANYWHERE is not set"),
        (["train.py", "--env", "CUDA_VISIBLE_DEVICES=0"], "is set by replicheck"),
        (["train.py", "--rtol", "nan"], "--rtol: must lie between 0 and 1"),
        (["train.py", "--deadline", "0"], "--deadline: must be"),
        (["train.py", "--stack", "curent"], 'the nearest is "current"'),
        (["train.py", "--python", "3.11"], "--python: is for a requirements file"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(user, arguments, words):
    result = user.stored("check", *arguments)
    assert (result.code, result.out.exists()) == (2, False)
    assert words in result.stderr
