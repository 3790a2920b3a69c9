"""`check` on hand-written loops, with the real frameworks."""

import tomllib
from pathlib import Path

import pytest
from keras_scripts import agreed, check, check_program, script

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

LOOPS = Path(__file__).parent / "loops"
FAULTS = {
    f"{fault['program']}, {fault['title']}": fault
    for fault in tomllib.loads((LOOPS / "faults.toml").read_text())["fault"]
}


def loop(program, *changes):
    source = (LOOPS / f"{program}.py").read_text()
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    return source


def on_jax(project, source, *flags, devices="2"):
    return check(project, source, "--stack", "jax", *flags, devices=devices)


@slow
def test_an_endless_unseeded_jax_loop_agrees(project):
    result = on_jax(project, loop("pmap_sgd"), devices="2,4")
    assert (result.code, "update() at job.py:42: updates, logs, on 5" in agreed(result)) == (
        0,
        True,
    )
    assert "the rest of the loop with update" in "\n".join(result.check["not_reached"])


def test_a_finding_has_its_cause_its_line_its_fix_and_an_annotation(project):
    project.env |= {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.folder.parent)}
    result = on_jax(project, loop("pmap_sgd", ("jax.lax.pmean(grads", "jax.lax.psum(grads")))
    (finding,) = result.check["findings"]
    place = [finding[key] for key in ("phase", "cause", "file", "line", "located", "path")]
    assert place == ["train_step", "scale", "job.py", 29, "operation", "params/hidden"]
    assert (result.code, finding["ratio"]) == (1, pytest.approx(2, rel=0.01))
    assert 'job.py:29  grads = clipped(jax.lax.psum(grads, "batch"))' in result.stdout
    assert "fix: average once" in result.stdout
    assert f",file={project.folder.name}/job.py,line=29::update() at" in result.stdout


@pytest.mark.parametrize(
    "name",
    [
        "tf_variables, the regulariser is not scaled",
        *(
            pytest.param(name, marks=slow)
            for name in (
                "pmap_sgd, the shard's token count",
                "linen_pmap, a mean of the shards' recalls",
                "shard_map_contrastive, one device alone waits in a collective",  # in its first step
                "tf_keras_layers, reduce_mean",
                "tf_keras_layers, the model is built in the step",
                "keras_fit, the loss is one number",
                "keras_fit, clipnorm",
            )
        ),
    ],
)
def test_a_planted_fault_is_explained(project, name):
    """The causes are tested in engine/. These add each framework's graph and its failures."""
    fault = FAULTS[name]
    source = loop(fault["program"], *fault["changes"])
    first = check(project, source, *fault.get("flags", ())).check["findings"][0]
    assert (first["cause"], first["function"]) == (fault["cause"], fault["function"])


@slow
@pytest.mark.parametrize("program", ["linen_pmap", "nnx_sharded", "tf_keras_layers"])
def test_a_correct_loop_agrees_in_training_and_in_evaluation(project, program):
    result = check(project, loop(program))
    assert (result.code, len(agreed(result).splitlines())) == (0, 2), result.stdout


@slow
@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("all_zero.py", 3, None),
        ("flax_batch_stats.py", 1, "not-reduced"),
        ("flax_batch_stats_ok.py", 0, None),
        ("pmap_dropout.py", 0, None),
        ("pmap_dropout.py -- --bug", 1, "per-shard"),
        ("recorded_as_fit.py -- fit", 1, "scale"),
        ("same_key.py", 1, "repeated-draws"),
        ("same_key_ok.py", 0, None),
    ],
)
def test_a_script_that_records_has_its_steps_checked_too(project, command, code, cause):
    result = check_program(project, *command.split(), devices="4")
    causes = [finding["cause"] for finding in result.check["findings"]] or [None]
    assert (result.code, cause in causes) == (code, True), result.stdout


SETUP = """
import jax, jax.numpy as jnp, numpy as np
n = jax.device_count()
random = np.random.default_rng()
batch = lambda: random.normal(size=[n, 8 // n, 3]).astype("float32")
gradient = jax.grad(lambda w, x: ((x @ w) ** 2).mean())
w = jnp.ones([n, 3])
"""
BY_HAND = """
def nudge(w, x):
    return w - 0.1 * jax.lax.psum((x * (x @ w)[:, None]).mean(0), "i")
def other(x):
    return x - x.mean()
jax.pmap(other)(batch())
while True:
    w = jax.pmap(nudge, "i")(w, batch())
"""
DONATED = """
def step(w, x):
    return w - 0.1 * jax.lax.pmean(gradient(w, x), "i"), x
train, prepare = jax.pmap(step, "i", donate_argnums=1), jax.pmap(lambda x: 2 * x)
for _ in range(20):
    w, _ = train(w, prepare(batch()))
"""
TWO_HALVES = """
own = jax.pmap(gradient)
for _ in range(9):
    w = np.asarray(w) - np.asarray(own(w, batch())).sum(0)
"""


OWN_SHARES = """
def step(w, x):
    return w - 0.1 * jax.lax.pmean(gradient(w, x), "i"), (x[:, 0] > 0).mean()
step = jax.pmap(step, "i")
for number in range(9):
    x = batch()
    w, shares = step(w, abs(x) if number % 2 else x)
"""


@slow
def test_a_result_that_the_devices_share_in_some_steps_agrees(project):
    result = on_jax(project, SETUP + OWN_SHARES)
    assert (result.code, "updates, logs" in agreed(result)) == (0, True), result.stdout


def test_a_step_with_no_gradient_is_named_by_a_flag(project):
    result = on_jax(project, SETUP + BY_HAND, "--step", "nudge")
    words = "nudge() at job.py:15, step 0: the change in w is 2.00x"
    assert (result.code, words in result.stdout) == (1, True), result.stdout


@slow
@pytest.mark.parametrize(
    ("source", "flags", "code", "words"),
    [
        (BY_HAND.replace("while True", "if True"), ["--step", "nudg"], 3, "functions (other, nudge); name one"),
        (TWO_HALVES.replace("np.asarray", ""), [], 1, "step 1: raised ValueError: Sharding"),
        (TWO_HALVES, [], 1, "from training step 1, the weights are not those on one device"),
        (TWO_HALVES.replace("sum(0)", "mean(0) / 10"), [], 0, "Not compared: the steps"),
        ("jax.pmap(lambda x: x * 2)(batch()); gradient(w[0], batch()[0])", [], 3, "trains outside any step"),
        ("jax.pmap(lambda x: x * 2)(batch()); jax.pmap(gradient).lower(w, batch()).compile()(w, batch())", [], 3, "returns each replica's own gradient"),
        (DONATED, [], 0, "agreed: step()"),
        ("step = jax.jit(gradient)\nwhile True: step(w[0], batch()[0])", [], 3, "never used its devices"),
    ],
    ids=["misspelt", "fails later", "summed outside", "averaged outside", "eager", "compiled ahead", "donated", "on one device"],
)  # fmt: skip
def test_steps_of_unusual_shapes(project, source, flags, code, words):
    result = on_jax(project, SETUP + source, *flags)
    assert (result.code, words in result.stdout) == (code, True), result.stdout


@slow
def test_a_step_under_a_second_strategy_is_checked_after_a_fit(project):
    later = """
        model.fit(x, y, batch_size=16)
        other = tf.distribute.MirroredStrategy()
        with other.scope():
            scale = tf.Variable(2.0)
            for batch in other.experimental_distribute_dataset(tf.data.Dataset.from_tensors(x)):
                other.run(lambda rows: scale * rows, (batch,), None, None)
    """
    result = check(project, script(calls=later))
    assert (result.code, ": outputs, on 1 batch" in agreed(result)) == (0, True), result.stdout


@slow
def test_values_that_are_recorded_after_skipped_steps_are_not_compared(project):
    (project.folder / "late.py").write_text(
        "import replicheck_probe\nreplicheck_probe.record('a', 1.5)"
    )
    result = on_jax(project, SETUP + DONATED + "import late")
    assert (result.code, "after its steps were cut short" in result.stdout) == (3, True)


@slow
def test_record_takes_any_nest(project):
    source = """
        import dataclasses, jax, optax, replicheck_probe
        from flax import nnx
        @dataclasses.dataclass
        class Plain:
            x: object
        model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
        n = jax.device_count()
        total = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jax.numpy.ones([n, 4]))[0]
        state = optax.adam(1).init({"w": total})
        replicheck_probe.record("all", [model, state, None, jax.random.key(0), Plain(total)])
    """
    (finding,) = check(project, source).check["findings"]
    assert (finding["path"], finding["cause"], finding["line"]) == ("all/4/x", "scale", 11)


@slow
def test_a_gate_compares_a_loop_between_two_stacks(user):
    (user.folder / "loop.py").write_text(loop("pmap_sgd"))
    flags = ["sharded_slice_clamp", "--devices", "2", "--script", "loop.py"]
    result = user.stored("gate", "jax0.12.0", "jax0.12.1", *flags)
    assert (result.code, "unchanged" in result.stdout) == (0, True), result.stdout
