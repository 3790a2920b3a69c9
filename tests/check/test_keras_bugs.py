"""`check` finds reported bugs, and those of the suite, in scripts that never call the probe."""

import pytest
from keras_scripts import agreed, check, check_program, found, script

from replicheck.catalog.catalog import Catalog


def runs_check(test):
    return pytest.mark.stacks(pytest.mark.slow(test))


KERAS_2 = "tf2.5-jax0.2.25"


@runs_check
@pytest.mark.parametrize(
    ("name", "stack", "findings"),
    [
        ("fixed_mesh.py", "current", {("script", "raises")}),
        ("keras2_loss.py", KERAS_2, {("fit", "gradient"), ("fit", "logs")}),
        ("last_batch_jax.py", "current", {("fit", "raises")}),
        ("logs_only.py", "current", {("fit", "logs")}),
        ("memory_bank.py", "current", {("fit", "state"), ("fit", "logs"), ("fit", "gradient")}),
        ("metric_overflow.py", "tf2.19-keras3.9", {("fit", "logs")}),
        ("metric_overflow.py", "current", set()),
        ("train_on_batch.py", "current", set()),
        ("record_a_list.py", "current", set()),
    ],
)
def test_a_reported_bug(user, name, stack, findings):
    result = check_program(user, name, "--stack", stack)
    assert (result.code, found(result)) == (int(bool(findings)), findings), result.stdout
    assert result.verdicts["script", 1] == "passed"


@runs_check
def test_batch_norm_that_is_saved_and_loaded_is_a_measured_caveat(user):
    result = check_program(user, "reloaded_batchnorm.py")
    assert (result.code, "replicheck show moving_mean_first_replica" in result.stdout) == (0, True)
    assert found(result, "caveats") == {("fit", "batch-norm"), ("fit", "moving-statistics")}
    assert all(caveat["error"] > 0.01 for caveat in result.check["caveats"])
    assert "load at reloaded_batchnorm.py:10: weights" in agreed(result)


SEQUENCES = """
x = random.integers(1, 9, [128, 5]) * (np.arange(5) < random.integers(1, 6, [128, 1]))
"""
MASKED = """keras.Sequential([
    keras.Input([5]), layers.Embedding(9, 4, mask_zero=True),
    layers.BatchNormalization(synchronized=True), layers.GlobalAveragePooling1D(), layers.Dense(2)])"""
OWN_OPTIMIZER = """
class Net(keras.Sequential):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.reduce_mean((data[1] - self(data[0])) ** 2, 1))
        own.apply_gradients(zip(tape.gradient(loss, self.trainable_weights), self.trainable_weights))
        return {"total": tf.constant(1.0)}
"""
FLOAT8 = {
    "before": "x[8:16] *= 4",
    "model": "keras.Sequential([keras.Input([6]), layers.Dense(2, use_bias=False)]); model.quantize('float8')",
    "calls": "model.fit(x, y, batch_size=16, shuffle=False)",
}
GENERATOR = """
batches = ((x[i : i + 16], y[i : i + 16] * i) for i in range(0, 48, 16))
print(model.evaluate(batches))
"""
FROM_FUNCTION = """
examples = tf.data.Dataset.from_tensor_slices((x, y))
batches = lambda context: examples.batch(context.get_per_replica_batch_size(16))
model.fit(strategy.distribute_datasets_from_function(batches), steps_per_epoch=8)
"""
MASKED_LOSS = {
    "before": SEQUENCES + "y = random.normal(size=[128, 5, 2]).astype('float32')",
    "model": "keras.Sequential([keras.Input([5]), layers.Embedding(9, 2, mask_zero=True)])",
}
SPECTROGRAM = {
    "before": "x = (random.normal(size=[8, 128]) * 4.0 ** np.arange(-7, 1)[:, None]).astype('float32')",
    "model": """keras.Sequential([keras.Input([128]),
        layers.MelSpectrogram(fft_length=64, sequence_stride=32, num_mel_bins=4, top_db=40)])""",
    "calls": "model.predict(x, batch_size=8)",
}
SUMMED_LOGS = {
    "before": """
class Scored(keras.Sequential):
    def test_step(self, data):
        errors = tf.reduce_mean((data[1] - self(data[0])) ** 2, 1)
        return {"error": tf.nn.compute_average_loss(errors, global_batch_size=16)}
""",
    "model": "Scored([keras.Input([6]), layers.Dense(2)]); model.distribute_reduction_method = 'sum'",
    "calls": "model.evaluate(x, y, batch_size=16)",
}
STATEFUL = """keras.Sequential([
    keras.Input(batch_shape=[16, 6]), layers.Reshape([3, 2]), layers.SimpleRNN(2, stateful=True)])"""
SGD = "keras.optimizers.SGD"
# Each bug of the suite in Keras 3: a stack that has it, the script, and what `check` says.
BUGS = {
    "clipnorm_per_replica": ("current", {"compile": f"{SGD}(global_clipnorm=0.05), 'mse'"}, "fit gradient"),
    "datasets_from_function_refused": ("tf2.19-keras3.8", {"calls": FROM_FUNCTION}, "fit raises"),
    "dropout_masks_repeat": ("current", {"layers": "layers.Dropout(0.5)"}, "fit repeated-draws"),
    "dropout_seed_aggregation": ("tf2.19-keras3.7", {"layers": "layers.Dropout(0.5)"}, "script raises"),
    "evaluate_first_replica": ("tf2.19-keras3.6", {"calls": "model.evaluate(x, y)"}, "evaluate logs"),
    "float8_scales_per_replica": ("current", FLOAT8, "fit update"),
    "generator_batches_lost": ("current", {"calls": GENERATOR}, "evaluate logs"),
    "gradient_accumulation_cond": ("current", {"compile": f"{SGD}(gradient_accumulation_steps=2), 'mse'"}, "fit raises"),
    "loss_scale_misses_overflow": (
        "current",
        {
            "before": "keras.mixed_precision.set_global_policy('mixed_float16')\ny[15] = 200",
            "calls": "model.fit(x, y, batch_size=16, shuffle=False)",
        },
        "fit update",
    ),
    "masked_batchnorm_unsynchronized": ("current", {"before": SEQUENCES, "model": MASKED}, "fit gradient"),
    "masked_loss_per_replica": ("current", MASKED_LOSS, "fit gradient"),
    "mel_floor_per_replica": ("current", SPECTROGRAM, "predict outputs"),
    "metric_state_multiplies": ("tf2.19-keras3.9", {}, "fit logs"),
    "moving_mean_first_replica": ("current", {"layers": "layers.BatchNormalization()"}, "fit moving-statistics"),
    "optimizer_built_in_step": (
        "tf2.22-keras3.15",
        {
            "before": OWN_OPTIMIZER,
            "model": f"Net([keras.Input([6]), layers.Dense(2)]); own = {SGD}(momentum=0.9)",
        },
        "fit raises",
    ),
    "predict_on_batch_repeats": ("current", {"calls": "model.predict_on_batch(x[:16])"}, "predict_on_batch outputs"),
    "reduction_method_ignored": ("current", SUMMED_LOGS, "evaluate logs"),
    "replica_gradients_summed": ("tf2.19-keras3.7", {}, "fit gradient"),
    "replica_gradients_apart": ("tf2.16-keras3.0", {}, "fit gradient"),
    "scalar_loss_unscaled": ("current", {"compile": "'adam', lambda y, p: keras.ops.mean((y - p) ** 2)"}, "fit gradient"),
    "short_batch_misweighted": ("current", {"rows": 1603}, "fit gradient"),
    "stateful_rnn_replicas": ("current", {"model": STATEFUL}, "fit raises"),
    "steps_per_execution_placeholder": ("current", {"compile": "'adam', 'mse', steps_per_execution=2"}, "fit raises"),
    "uneven_first_batch": ("current", {"calls": "model.fit(x, y, batch_size=15)"}, "fit raises"),
    "uneven_last_batch_jax": ("current", {"backend": "jax", "calls": "model.predict(x[:33])"}, "predict raises"),
}  # fmt: skip
CAVEATS = {"dropout_masks_repeat", "moving_mean_first_replica"}
NAMED = CAVEATS | {
    "clipnorm_per_replica",
    "dropout_seed_aggregation",
    "gradient_accumulation_cond",
    "loss_scale_misses_overflow",
    "replica_gradients_summed",
    "scalar_loss_unscaled",
    "short_batch_misweighted",
    "steps_per_execution_placeholder",
}


MISSED = {
    "generator_batches_lost": pytest.mark.xfail(
        reason="one device loses the same batches, and check does not count the rows that are scored",
        raises=AssertionError,
        strict=True,
    )
}


@runs_check
@pytest.mark.parametrize("case", [pytest.param(case, marks=MISSED.get(case, ())) for case in BUGS])
def test_a_bug_of_the_suite(user, case):
    stack, parts, finding = BUGS[case]
    result = check(user, script(**parts), "--stack", stack)
    assert result.code == (case not in CAVEATS), result.stdout
    assert tuple(finding.split()) in found(result, "caveats" if case in CAVEATS else "findings")
    assert case not in NAMED or f"replicheck show {case}" in result.stdout


SEQ2SEQ = """
source, target = keras.Input([3, 2]), keras.Input([3, 2])
def seq2seq():
    _, *state = layers.LSTM(4, return_state=True)(source)
    return keras.Model([source, target], layers.LSTM(2)(layers.Dense(2)(target), initial_state=[layers.Dense(2)(s) for s in state]))
x = [x.reshape(-1, 3, 2), x[::-1].reshape(-1, 3, 2)]
"""
EMA = {"compile": "keras.optimizers.AdamW(use_ema=True, ema_overwrite_frequency=2), 'mse'"}
GUARDS = {
    "guard_adam": {},
    "guard_ema_jax": EMA | {"backend": "jax"},
    "guard_ema_tensorflow": EMA,
    "guard_embedding": {
        "before": SEQUENCES,
        "model": "keras.Sequential([keras.Input([5]), layers.Embedding(5000, 4), layers.Flatten(), layers.Dense(2)])",
    },
    "guard_l2_penalty": {"layers": "layers.Dense(4, kernel_regularizer='l2')"},
    "guard_loss_scale": {"compile": f"keras.optimizers.LossScaleOptimizer({SGD}(), dynamic_growth_steps=2), 'mse'"},
    "guard_seq2seq_jax": {"before": SEQ2SEQ, "model": "seq2seq()", "backend": "jax"},
    "guard_seq2seq_tensorflow": {"before": SEQ2SEQ, "model": "seq2seq()"},
    "guard_sync_batchnorm": {"layers": "layers.BatchNormalization(synchronized=True)"},
}  # fmt: skip


@runs_check
@pytest.mark.parametrize("case", GUARDS)
def test_a_guard_of_the_suite(user, case):
    result = check(user, script(**GUARDS[case]), "--strict", devices="4")
    assert result.code == 0, result.stdout
    assert "gradients, updates, optimizer state" in agreed(result)


def test_the_tables_have_each_keras_3_case_of_one_process():
    cases = (case for case in Catalog(None).cases() if case.spec.processes == 1)
    assert {c.name for c in cases if c.spec.framework.startswith("keras-")} == {*BUGS, *GUARDS}
