"""A script and its checkpoints, compared between two real releases."""

import json
import shutil

import pytest

from samples import GUARD, RIGHT, ROOT
from teams import write

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

NOWHERE = GUARD.replace(">=0.4", ">=99")  # in place of the suite
# Stands for a release that reads a file wrongly, and says nothing.
SPOILED = """
import jax, orbax.checkpoint as ocp
if jax.__version__ == "0.12.1":
    real = ocp.Checkpointer.restore
    halved = lambda leaf: leaf / 2 if getattr(leaf, "ndim", 0) == 2 else leaf
    ocp.Checkpointer.restore = lambda *a, **k: jax.tree.map(halved, real(*a, **k))
"""
SAVE = """
batch = rng.normal(size=(8, 6)).astype("float32")
for _ in range(3):
    state, _ = train_step(state, jax.device_put(batch, NamedSharding(mesh, P("data"))))
ocp.PyTreeCheckpointer().save(os.path.abspath("tree"), state)
"""


@pytest.fixture(autouse=True)
def no_cases(project):
    project.own_home()
    project.case("absent", NOWHERE, fixed=RIGHT)


def gate(project, baseline, candidate, *scripts, flags=()):
    """Gates the scripts alone, on 1 and 2 devices."""
    for script in scripts:
        source = ROOT / "tests/check/programs" / script.split()[0]
        if source.exists():
            shutil.copy(source, project.folder)
    named = [f"--script={script}" for script in scripts]
    flags = ["--cases", "cases", "--devices", "2", *named, *flags]
    result = project.stored("gate", baseline, candidate, *flags)
    result.gate = json.loads((result.out / "gate.json").read_text())
    assert project.command("report", result.out).code == result.code
    return result


def from_keras_2(project, *scripts, flags=()):
    write(project.folder, {"keras2.txt": "tensorflow-cpu==2.15.1"})
    return gate(project, "keras2.txt", "current", *scripts, flags=("--python", "3.11", *flags))


def by_format(result):
    """The class of each format, which must be the same on 1 and on 2 devices, and a reason."""
    own = [change for change in result.gate["changes"] if change["variant"] == "checkpoint"]
    found = {}
    assert 2 * sum(change["devices"] == 1 for change in own) == len(own)
    for change in own:
        name = change["reason"].partition("(")[2].partition(",")[0]
        found.setdefault(name, (change["class"], change["reason"]))
        assert found[name][0] == change["class"]
    return found


def reference(result, script):
    (change,) = (
        c for c in result.gate["changes"] if (c["case"], c["variant"]) == (script, "reference")
    )
    return change


def test_a_checkpoint_that_loads_only_on_the_baseline_blocks_with_its_format(project):
    result = from_keras_2(project, "saves_keras2.py ckpt m.keras m.h5 m.weights.h5")
    assert result.code == 1
    assert reference(result, "saves_keras2.py")["class"] == "unchanged"
    assert "gradients, updates" in reference(result, "saves_keras2.py")["reason"]
    found = by_format(result)
    assert {name: kind for name, (kind, _) in found.items()} == {
        ".keras": "regressed",
        "tf.train.Checkpoint": "regressed",
        "legacy .h5 model": "regressed",
        ".weights.h5": "fixed",  # Keras 2.15 cannot load its own under a strategy
    }
    assert "loads only on the baseline; the candidate raised ValueError" in found[".keras"][1]
    assert "does not restore the optimizer's state" in found["legacy .h5 model"][1]
    assert "m.keras (.keras, saved on 2 devices at saves_keras2.py:16)" in result.stdout
    assert "`new.set_weights(old.get_weights())`" in result.stdout
    assert "Rerun: `replicheck gate keras2.txt" in result.stdout
    assert not (project.folder / "m.keras").exists()


@slow
def test_a_waiver_accepts_the_checkpoints_alone(project):
    entry = 'case = "saves_keras2.py"\nvariant = "checkpoint"\nreason = "x"\nexpires = 2999-01-01'
    write(project.folder, {"waivers.toml": f"format = 1\n[[waive]]\n{entry}"})
    flags = ("--waivers", "waivers.toml")
    assert from_keras_2(project, "saves_keras2.py m.keras", flags=flags).code == 0
    result = from_keras_2(project, "saves_keras2.py saved_model", flags=flags)
    assert result.code == 1
    assert "the save of saved_model (SavedModel)" in result.stdout.split("## Waived")[1]


@slow
def test_keras_2_and_3_start_from_the_same_weights_and_batches(project):
    scripts = ("keras2_functional.py", "keras2_loop.py", "keras2_subclassed.py")
    result = from_keras_2(project, *scripts)
    assert result.code == 0, result.stdout
    for script in scripts:
        assert "gradients, updates" in reference(result, script)["reason"]


@slow
def test_adam_treats_a_repeated_embedding_row_differently_in_keras_3(project):
    result = from_keras_2(project, "keras2_functional.py adam")
    change = reference(result, "keras2_functional.py")
    assert (result.code, change["class"]) == (1, "regressed")
    assert "step 0: the update of embedding/embeddings is off" in change["reason"]
    assert change["rerun"].startswith("replicheck gate keras2.txt ")


SHORT_LAST_BATCH = """
import keras, numpy as np, tensorflow as tf
x = np.random.rand(21, 4).astype("float32")
with tf.distribute.MirroredStrategy().scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
model.fit(x, x.sum(1), batch_size=10)
"""


@slow
def test_a_script_that_loses_one_of_two_faults_has_not_regressed(project):
    write(project.folder, {"a.py": SHORT_LAST_BATCH})
    result = gate(project, "tf2.19-keras3.9", "tf2.19-keras3.10", "a.py")
    records = [cell for cell in result.record["cells"] if cell["devices"] == 2]
    kinds = [{finding["kind"] for finding in cell["result"]["findings"]} for cell in records]
    assert kinds[0] > kinds[1] == {"gradient"}
    assert (result.code, "still-broken (`script` on 2 devices)" in result.stdout) == (0, True)


def test_a_script_that_sums_its_gradients_only_on_the_candidate_blocks(project):
    by_release = "{'0.8.0': jax.lax.pmean, '0.8.1': jax.lax.psum}[jax.__version__]"
    write(project.folder, {"train.py": RIGHT.replace("jax.lax.pmean", by_release)})
    result = gate(project, "jax0.8.0", "jax0.8.1", "train.py")
    assert result.code == 1
    own = (change for change in result.gate["changes"] if change["variant"] == "script")
    assert {change["devices"]: change["class"] for change in own}[2] == "regressed"
    assert "### `train.py`" in result.stdout


def test_a_script_that_runs_only_on_the_candidate_is_inconclusive(project):
    write(project.folder, {"a.py": "import jax\n{'0.8.1': 1}[jax.__version__]" + RIGHT})
    result = gate(project, "jax0.8.0", "jax0.8.1", "a.py")
    assert (result.code, reference(result, "a.py")["class"]) == (3, "inconclusive")
    assert "`a.py` could not be compared, on 1, 2 devices: `it does not run on" in result.stdout


STEPS = """
import os, jax, numpy as np
n = jax.device_count()
def step(w, x):
    return w - 0.1 * jax.lax.pmean(jax.grad(lambda w: ((x @ w - 1) ** 2).mean())(w), "i")
step, w = jax.pmap(step, "i"), np.zeros([n, 3], "float32")
for x in np.random.default_rng(0).normal(size=[3, n, 8 // n, 3]).astype("float32"):
    w = step(w, x)
"""


@slow
def test_a_script_that_raises_at_once_on_both_stacks_is_inconclusive(project):
    write(project.folder, {"a.py": STEPS.replace("x @ w", "x.reshape(8, 3) @ w")})
    result = gate(project, "jax0.8.0", "jax0.8.1", "a.py")
    assert (result.code, "fails before any step could be compared" in result.stdout) == (3, True)


@slow
def test_the_title_says_that_an_approved_script_is_wrong(project):
    write(project.folder, {"a.py": STEPS.replace("pmean", "psum")})
    result = gate(project, "jax0.8.0", "jax0.8.1", "a.py")
    title = "# Upgrade approved, but `a.py` is wrong on both stacks"
    assert (result.code, result.stdout.splitlines()[0]) == (0, title)


CAUGHT_SAVE = """
import orbax.checkpoint as ocp
folder = "a.py/saved" if jax.__version__ == "0.12.1" or n == 2 else "saved"
try:
    ocp.PyTreeCheckpointer().save(os.path.abspath(folder), {"w": np.asarray(w[0])})
except Exception as error:
    print("could not save", error)
"""


@slow
def test_a_candidate_that_never_saves_blocks_though_the_baseline_fails_on_one_count(project):
    write(project.folder, {"a.py": STEPS + CAUGHT_SAVE})
    result = gate(project, "current+jax==0.12.0", "current", "a.py")
    assert (result.code, "raises only on the candidate" in result.stdout) == (1, True)


SAVES_OF_V1 = """
import orbax.checkpoint.experimental.v1 as ocp
state = {"w": jax.numpy.asarray(np.asarray(w[0]))}
ocp.save_pytree(os.path.abspath("tree"), state)
ocp.save_checkpointables_async(os.path.abspath("items"), {"model": state}).result()
with ocp.training.Checkpointer(os.path.abspath("steps")) as checkpointer:
    checkpointer.save_pytree(3, state)
"""


@slow
def test_the_saves_of_orbaxs_v1_are_loaded(project):
    write(project.folder, {"a.py": STEPS + SAVES_OF_V1})
    result = gate(project, "current+jax==0.12.0", "current", "a.py")
    own = [c for c in result.gate["changes"] if (c["variant"], c["devices"]) == ("checkpoint", 1)]
    assert [c["reason"].split()[0] for c in own] == ["tree", "items", "steps"], result.stdout
    assert (result.code, {change["class"] for change in own}) == (0, {"unchanged"})
    assert all("the next step (step()" in change["reason"] for change in own)


@slow
def test_every_format_of_keras_3_agrees_and_a_pickle_is_left_out(project):
    result = gate(project, "tf2.22-keras3.15", "current", "saves_keras3.py")
    found = by_format(result)
    assert (result.code, found.keys()) == (0, {".keras", ".weights.h5", "tf.train.Checkpoint"})
    for kind, reason in found.values():
        assert kind == "unchanged"
        assert all(f"the {part} (" in reason for part in ("optimizer's state", "next step"))
        assert "the predictions (" in reason
    assert "saves_keras3.py: pickle.dump() at saves_keras3.py:28" in result.gate["not_covered"]


@slow
def test_a_loops_checkpoint_counts_though_its_manager_never_saved(project):
    result = gate(project, "current", "current+tabulate==0.9.0", "saves_loop.py")
    kind, reason = by_format(result)["tf.train.Checkpoint"]
    assert (result.code, kind, "the next step (step()" in reason) == (0, "unchanged", True)


@slow
def test_each_of_orbaxs_ways_agrees(project):
    result = gate(project, "current+jax==0.12.0", "current", "saves_orbax.py")
    own = [c for c in result.gate["changes"] if (c["variant"], c["devices"]) == ("checkpoint", 1)]
    assert result.code == 0
    assert [c["reason"].split()[0] for c in own] == ["managed", "params", "tree", "checkpoint_40"]
    assert all("the next step (train_step()" in change["reason"] for change in own)
    assert "`created managed`" in result.stdout


@slow
def test_a_tree_that_loads_with_other_values_blocks(project):
    source = (ROOT / "tests/check/programs/saves_orbax.py").read_text()
    write(project.folder, {"spoiled.py": SPOILED + source.partition("options = ")[0] + SAVE})
    result = gate(project, "current+jax==0.12.0", "current", "spoiled.py")
    kind, reason = by_format(result)["Orbax"]
    assert (result.code, kind) == (1, "regressed")
    assert "loads wrong: the candidate gives other values to" in reason
    assert reference(result, "spoiled.py")["class"] == "unchanged"


@slow
def test_a_save_never_meets_an_earlier_runs_files(project):
    save = "import os, orbax.checkpoint as o; o.PyTreeCheckpointer().save(os.getcwd() + '/t', [w])"
    write(project.folder, {"a.py": RIGHT + save})
    result = gate(project, "current+jax==0.12.0", "current", "a.py")
    lines = [line for line in result.stdout.splitlines() if "already exists" in line]
    assert result.code == 0, result.stdout
    assert all("resuming: among its own files" in line for line in lines), result.stdout
