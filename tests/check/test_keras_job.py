"""`check` sees each part of a Keras job, and takes programs as people write them."""

import json

import jsonschema
import pytest
from keras_scripts import agreed, check, found, script

from samples import ROOT

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

WHOLE_JOB = """
model.layers[0].trainable = False
with scope():
    model.compile("adam", "mse")
history = model.fit(x, y, batch_size=16, epochs=20, validation_data=(x[:40], y[:40]))
assert len(history.history["val_loss"]) == 20
model.layers[0].trainable = True
with scope():
    model.compile(keras.optimizers.SGD(0.01, 0.9), "mse")
model.fit(x, y, batch_size=16, initial_epoch=20, epochs=30)
model.save("model.keras")
with scope():
    model = keras.models.load_model("model.keras")
model.evaluate(x, y, batch_size=16)
assert model.predict(x, batch_size=16).shape == y.shape
"""


@pytest.mark.parametrize("backend", ["jax", pytest.param("tensorflow", marks=slow)])
def test_each_call_of_a_job_is_compared(user, backend):
    (user.folder / "model.keras").write_text("precious")
    result = check(user, script(backend=backend, rows=1608, calls=WHOLE_JOB))
    assert result.code == 0, result.stdout
    lines = [line.partition(" at ")[0] for line in agreed(result).splitlines()]
    assert lines == ["fit", "the validation of fit", "fit", "load", "evaluate", "predict"]
    assert agreed(result).count("the last of 8 rows") == 5
    assert (user.folder / "model.keras").read_text() == "precious"
    jsonschema.validate(result.check, json.loads((ROOT / "reports/check.schema.json").read_text()))


@slow
@pytest.mark.parametrize(("data", "rows"), [("x[:-1], y", "63 and 64"), ("x, y[:-1]", "64 and 63")])
def test_arrays_that_keras_refuses_are_not_cut_until_they_fit(user, data, rows):
    result = check(user, script(rows=64, calls=f"model.fit({data}, batch_size=8)"))
    assert (result.code, f"have {rows} rows, which Keras refuses" in result.stdout) == (3, True)


SCALAR_LOSS = "'adam', lambda y, p: keras.ops.mean((y - p) ** 2)"
WITH_CAVEATS = "layers.BatchNormalization(), layers.Dropout(0.3)"


def test_a_caveat_hides_no_fault(user):
    result = check(user, script(layers=WITH_CAVEATS, compile=SCALAR_LOSS), "--steps", "2")
    first = result.check["findings"][0]
    assert (result.code, first["path"], first["devices"]) == (1, "sequential/dense/kernel", 2)
    assert first["ratio"] == pytest.approx(2, rel=1e-4)
    kinds = {kind for _, kind in found(result, "caveats")}
    assert kinds == {"batch-norm", "moving-statistics", "repeated-draws"}
    assert first["text"] in (result.out / "junit.xml").read_text()


@slow
@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--strict"], 1)])
def test_strict_makes_caveats_findings(user, flags, code):
    result = check(user, script(layers=WITH_CAVEATS), *flags)
    assert result.code == code, result.stdout
    assert len(found(result, "findings" if flags else "caveats")) == 3


CENTRED = """
class Centred(keras.layers.Layer):
    on = False
    def call(self, x, training=False):
        return x - tf.reduce_mean(x, 0) if WHEN else x
"""
NAN_IF_EMPTY = """
class Net(keras.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, *_, **__):
        return tf.reduce_mean((y - y_pred) ** 2) / strategy.num_replicas_in_sync
"""
BLOCKS = """
import threading
class Wait(keras.callbacks.Callback):
    def on_test_batch_end(self, *_, **__):
        if strategy.num_replicas_in_sync > 1:
            threading.Event().wait()
"""
LATER = "model.fit(x, y, batch_size=16)\n"


@slow
@pytest.mark.parametrize(
    ("parts", "finding"),
    [
        ({"when": "not training", "calls": "model.fit(x, y, validation_split=0.25)"}, "validation logs"),
        ({"when": "not training", "calls": LATER + "model.evaluate(x, y)"}, "evaluate logs"),
        ({"when": "not training", "calls": LATER + "model.predict(x)"}, "predict outputs"),
        ({"when": "self.on", "calls": LATER + "Centred.on = True\nmodel.make_train_function(True)\n" + LATER}, "fit gradient"),
        ({"before": NAN_IF_EMPTY, "model": "Net([keras.Input([6]), layers.Dense(2)])", "rows": 3201}, "fit logs"),
        ({"before": BLOCKS, "calls": LATER + "model.evaluate(x, y, callbacks=[Wait()])"}, "evaluate hangs"),
        ({"calls": LATER + "try:\n    model.fit(x, y, batch_size=15)\nexcept Exception:\n    pass"}, "fit raises"),
        ({"calls": LATER + "model.train_on_batch(x[:16], y[:16])\n[0][strategy.num_replicas_in_sync - 1]"}, "script raises"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_fault_in_a_later_part(user, parts, finding):
    if when := parts.pop("when", None):
        parts |= {"before": CENTRED.replace("WHEN", when), "layers": "Centred()"}
    result = check(user, script(**parts), "--deadline", "45")
    assert (result.code, tuple(finding.split()) in found(result)) == (1, True), result.stdout


SLOW_DATA = """
import time
def pause(x, y):
    return x + tf.numpy_function(lambda: (time.sleep(0.2), np.float32(0))[1], [], "float32")[None][0], y
data = tf.data.Dataset.from_tensor_slices((x, y))FILTER.batch(16).map(pause)
data = data.map(lambda x, y: (tf.ensure_shape(x, [None, 6]), y))
"""


@slow
@pytest.mark.parametrize(("known", "code"), [(True, 1), (False, 0)])
def test_a_last_batch_that_is_far_off_is_made_or_said_to_be_unreached(user, known, code):
    data = SLOW_DATA.replace("FILTER", "" if known else ".filter(lambda x, y: True)")
    result = check(user, script(rows=16003, before=data, calls="model.fit(data)"))
    assert result.code == code, result.stdout
    assert ("on the last batch (3 rows)" if known else "the data is too long") in result.stdout


GAN = """
class Gan(keras.Model):
    def __init__(self):
        super().__init__()
        self.maker = keras.Sequential([keras.Input([3]), layers.Dense(6, use_bias=False)])
        self.critic = keras.Sequential([keras.Input([6]), layers.Dense(4, "tanh"), layers.Dense(1)])
        self.optimizers = [keras.optimizers.Adam(), keras.optimizers.RMSprop()]
        self.tracker = keras.metrics.Mean(name="critic_loss")
    CALL
    def train_step(self, real):
        with tf.GradientTape(persistent=True) as tape:
            fake = self.critic(self.maker(tf.random.normal([tf.shape(real)[0], 3])))
            rows = tf.nn.softplus(-fake), tf.nn.softplus(fake) + tf.nn.softplus(-self.critic(real))
            losses = [MEAN(rows[0]), tf.nn.compute_average_loss(rows[1])]
        for loss, optimizer, net in zip(losses, self.optimizers, [self.maker, self.critic]):
            optimizer.apply_gradients(zip(tape.gradient(loss, net.trainable_weights), net.trainable_weights))
        self.tracker.update_state(rows[1])
        return {"critic_loss": self.tracker.result()}
"""
RIGHT_MEAN, CALL = "tf.nn.compute_average_loss", "def call(self, x): return x"
KERAS_2 = {"keras": "from tensorflow import keras", "stack": "tf2.5-jax0.2.25"}
TF_KERAS = {"keras": "import tf_keras as keras", "stack": "tf2.19-keras3.10+tf-keras==2.19.0"}


@slow
@pytest.mark.parametrize(
    ("mean", "call", "release", "findings"),
    [
        (RIGHT_MEAN, CALL, {}, set()),
        ("tf.reduce_mean", CALL, {}, {"gradient"}),
        (RIGHT_MEAN, "", {}, {"raises"}),
        ("tf.reduce_mean", "", {}, {"raises", "gradient"}),
        (RIGHT_MEAN, "", KERAS_2, set()),
        ("tf.reduce_mean", "", KERAS_2, {"gradient"}),
        (RIGHT_MEAN, "", TF_KERAS, set()),
        ("tf.reduce_mean", "", TF_KERAS, {"gradient"}),
    ],
)
def test_a_gan_with_two_optimizers(user, mean, call, release, findings):
    """Its generator has no bias, so it would get no gradient from noise that is switched off."""
    source = script(
        keras=release.get("keras", "import keras"),
        before=GAN.replace("MEAN", mean).replace("CALL", call),
        model="Gan()",
        compile="",
        calls="model.fit(x, batch_size=16)",
    )
    result = check(user, source, "--stack", release.get("stack", "current"))
    assert {kind for _, kind in found(result)} == findings, result.stdout
    assert result.code == int(bool(findings)), result.stdout
    assert "whose gradient was zero" not in result.stdout


@slow
@pytest.mark.parametrize("release", [KERAS_2, TF_KERAS], ids=["tf.keras", "tf_keras"])
def test_a_whole_job_in_keras_2(user, release):
    calls = WHOLE_JOB.replace("model.keras", "model.h5")
    source = script(keras=release["keras"], rows=1608, layers=WITH_CAVEATS, calls=calls)
    result = check(user, source, "--stack", release["stack"])
    assert result.code == 0, result.stdout
    assert len(agreed(result).splitlines()) == 6
    assert ("fit", "batch-norm") in found(result, "caveats")


RAGGED = """
x = tf.ragged.constant([random.integers(9, size=1 + i % 4).tolist() for i in range(128)])
class Net(keras.Model):
    def __init__(self):
        super().__init__()
        self.table = self.add_weight(shape=[9, 2], name="table")
    def call(self, x):
        return tf.reduce_sum(tf.gather(self.table, x), 1)
"""
SPARSE = "keras.Sequential([keras.Input([6], sparse=True), layers.Dense(2)])"
AS_DATASET = "model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(16))"


@slow
@pytest.mark.parametrize(
    ("release", "loss", "kinds"),
    [
        (TF_KERAS, "'mse'", set()),
        (TF_KERAS, "lambda y, p: tf.reduce_sum((y - p) ** 2)", {"gradient", "logs"}),
        (
            {"keras": "import keras", "stack": "current"},
            "'mse'",
            {"raises"},
        ),  # it reduces the batch
    ],
    ids=["right", "wrong", "keras 3"],
)
@pytest.mark.parametrize(
    "parts",
    [
        {"before": RAGGED, "model": "Net()", "calls": AS_DATASET},
        {"before": "x = tf.sparse.from_dense(x * (x > 0))", "model": SPARSE, "calls": AS_DATASET},
    ],
    ids=["ragged", "sparse"],
)
def test_batches_that_are_not_dense(user, parts, release, loss, kinds):
    source = script(keras=release["keras"], compile=f"'adam', {loss}", **parts)
    result = check(user, source, "--stack", release["stack"])
    assert (result.code, {kind for _, kind in found(result)}) == (bool(kinds), kinds), result.stdout


CONSTANT_BATCH = """
class Net(keras.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, *_, **__):
        return tf.reduce_sum((y - y_pred) ** 2) / DIVISOR
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = self.compute_loss(None, data[1], self(data[0]))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {}
"""


@slow
@pytest.mark.parametrize(("divisor", "code"), [("batch", 0), ("8", 1)])
def test_a_step_that_divides_by_a_batch_size_that_grows(user, divisor, code):
    source = script(
        before=CONSTANT_BATCH.replace("DIVISOR", divisor),
        model="Net([keras.Input([6]), layers.Dense(2)])",
        calls="batch = 8 * strategy.num_replicas_in_sync\nmodel.fit(x, y, batch_size=batch)",
    ).replace("with scope():", "batch = 8 * strategy.num_replicas_in_sync\nwith scope():")
    result = check(user, source, devices="2,4")
    assert result.code == code, result.stdout
    assert [round(finding["ratio"], 3) for finding in result.check["findings"]] == [2, 4] * code


ALONE = """
import keras, numpy as np
keras.backend.clear_session()
x = np.random.rand(64, 3)
model = keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(1)])
model.compile("sgd", LOSS)
model.fit(x, x.sum(1), batch_size=16)
"""


@slow
@pytest.mark.parametrize(
    ("backend", "loss", "flags", "code"),
    [
        ("jax", "'mse'", [], 3),
        ("tensorflow", "'mse'", [], 3),
        ("jax", "'mse'", ["--distribute"], 0),
        ("tensorflow", "'mse'", ["--distribute"], 0),
        ("tensorflow", "lambda y, p: keras.ops.mean((y - p) ** 2)", ["--distribute"], 1),
    ],
)
def test_a_script_with_no_strategy(user, backend, loss, flags, code):
    result = check(user, ALONE.replace("LOSS", loss), "--env", f"KERAS_BACKEND={backend}", *flags)
    assert result.code == code, result.stdout
    assert "--distribute" in result.stdout
    assert result.cell("script", 2)["rerun"].count("--distribute") == len(flags)


def test_a_notebook_with_no_strategy(user):
    sources = ["%matplotlib inline\n!touch installed", "%env KERAS_BACKEND=jax", ALONE]
    cells = [{"cell_type": "code", "source": s.replace("LOSS", "'mse'")} for s in sources]
    notebook = json.dumps({"cells": [{"cell_type": "markdown", "source": "# A"}, *cells]})
    result = check(user, notebook, "--distribute", name="job.ipynb")
    assert (result.code, "on jax" in result.stdout) == (0, True), result.stdout
    assert agreed(result).startswith("fit at job.ipynb, cell 4:")
    assert not (user.folder / "installed").exists()


def test_a_missing_import_names_its_package_and_the_flag(user):
    result = check(user, "import sklearn.datasets", "--stack", "jax")
    assert result.code == 3
    assert "add scikit-learn with --stack jax+scikit-learn==VERSION" in result.stdout


OWN_LOOP = """
other = keras.Sequential([keras.Input([6]), layers.Dense(1)])
with tf.GradientTape() as tape:
    loss = tf.reduce_mean(other(x) ** 2)
keras.optimizers.SGD().apply(tape.gradient(loss, other.trainable_weights), other.trainable_weights)
model.evaluate(x, y)
"""


@slow
@pytest.mark.parametrize(
    ("calls", "code", "words"),
    [
        (OWN_LOOP, 3, "trains outside any step that can be checked, at job.py"),
        (LATER + "assert model.evaluate(x, y)[0] < 1e-9", 0, "where one device also raised"),
        (LATER + "model.evaluate(x[:, :3], y)", 3, "on one device, the script failed in evaluate"),
        (LATER + "import matplotlib", 3, "add matplotlib with --stack"),
        (f"if strategy.num_replicas_in_sync > 1:\n    {LATER}else:\n    {LATER}", 0, "agreed: fit"),
    ],
    ids=["own loop", "wants a trained model", "fails alone", "late import", "two branches"],
)
def test_what_was_not_compared_is_said(user, calls, code, words):
    result = check(user, script(calls=calls))
    assert (result.code, words in result.stdout) == (code, True), result.stdout


@slow
def test_a_model_with_other_constants_in_each_run_is_inconclusive(user):
    layer = "layers.Rescaling(1 + random.random())"
    result = check(user, script(layers=layer))
    assert (result.code, "does not repeat on one device" in result.stdout) == (3, True)
