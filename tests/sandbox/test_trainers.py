"""The frameworks' own writers in the sandbox, and runs of one script side by side."""

import socket
import subprocess

import pytest

from replicheck.check import runs
from replicheck.model.outcome import Outcome
from replicheck.model.sandbox import SandboxReport
from samples import RIGHT, python_of

NATIVE_WRITERS = """
import h5py, keras, numpy as np, tensorflow as tf
with tf.distribute.MirroredStrategy().scope():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    model.compile("sgd", "mse")
saver = keras.callbacks.ModelCheckpoint("best.keras")
model.fit(np.ones([8, 3]), np.ones([8, 2]), callbacks=[saver])
with h5py.File("history.h5", "a") as file:
    file["this_run"] = np.arange(3)  # raises if an earlier run's is still there
weight = tf.Variable(7.0)
tf.train.CheckpointManager(tf.train.Checkpoint(w=weight), "ckpt", max_to_keep=1).save(99)
weight.assign(0.0)
tf.train.Checkpoint(w=weight).restore(tf.train.latest_checkpoint("ckpt"))
assert weight.numpy() == 7 and not tf.io.gfile.glob("ckpt/ckpt-1.*")
tf.io.gfile.rmtree("logs")
with tf.summary.create_file_writer("logs/train").as_default():
    tf.summary.write("loss", 1.0, step=0)
    tf.summary.flush()
tf.io.gfile.copy("notes.txt", "copy.txt", overwrite=True)
tf.io.gfile.rename("copy.txt", "renamed.txt", overwrite=True)
assert keras.saving.load_model("best.keras").count_params() == 8
"""
EARLIER_TRAINING = """
import h5py, tensorflow as tf
h5py.File("history.h5", "w").close()
tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable(1.0)), "ckpt", max_to_keep=1).save()
"""


def run_for_real(desk, source):
    desk.stack = python_of("current")
    variables = {"HOME": str(desk.home), "JAX_PLATFORMS": "cpu", "NO_GCE_CHECK": "true"}
    subprocess.run([desk.stack, "-c", source], cwd=desk.work, env=variables, check=True)


def assert_every_run_ended(result):
    assert result.code == 0, result.stdout
    assert {cell["outcome"]["kind"] for cell in result.record["cells"]} == {"returned"}, result.log


@pytest.mark.stacks
def test_h5py_and_tensorflows_native_writers_harm_nothing(desk):
    run_for_real(desk, EARLIER_TRAINING)
    desk.fill("logs/train/old", "notes.txt", "copy.txt", "renamed.txt", "best.keras")
    desk.without_privilege("unshare")
    result = desk.check(NATIVE_WRITERS)
    assert_every_run_ended(result)
    assert "  deleted ckpt/ckpt-1.index\n" in result.stdout


ORBAX = """
import os, numpy as np, orbax.checkpoint as ocp
options = ocp.CheckpointManagerOptions(max_to_keep=2, todelete_subdir=SUBFOLDER)
with ocp.CheckpointManager(os.path.abspath("managed"), options=options) as manager:
    first = manager.latest_step() or 0
    for step in range(first + 1, first + 4):
        manager.save(step, args=ocp.args.StandardSave({"w": np.full(3, step)}))
    manager.wait_until_finished()
    assert manager.restore(first + 3)["w"][0] == first + 3
assert sorted(filter(str.isdecimal, os.listdir("managed"))) == [str(first + 2), str(first + 3)]
"""


@pytest.mark.stacks
@pytest.mark.parametrize(
    ("subfolder", "refused"), [("old", ""), pytest.param(None, "unshare", marks=pytest.mark.slow)]
)
def test_orbax_rotates_the_checkpoints_of_an_earlier_training(desk, subfolder, refused):
    source = ORBAX.replace("SUBFOLDER", repr(subfolder))
    run_for_real(desk, source)
    desk.without_privilege(refused)
    assert_every_run_ended(desk.check(RIGHT + source))


@pytest.mark.stacks
@pytest.mark.slow
def test_a_control_is_confined_too(desk):
    desk.stack = python_of("current")
    desk.fill("model")
    raises_under_a_strategy = """
import keras, tensorflow as tf
open("model", "w").write("junk")
with tf.distribute.MirroredStrategy().scope():
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(2)])
    model.compile(keras.optimizers.SGD(gradient_accumulation_steps=2), "mse")
model.fit(tf.ones([8, 3]), tf.ones([8, 3]))
"""
    result = desk.check(raises_under_a_strategy)
    assert list(result.out.glob("cells/*/*/*/*/without-strategy/log.txt")), result.stdout


MEETS_THE_OTHER_RUN = """
import os, time
from replicheck_probe._runner import state
shared = state.cell.host.path("shared")
open(f"{shared}/{jax.device_count()}", "w").close()
until = time.monotonic() + 60
while jax.device_count() < 4 and not {"1", "2"} <= set(os.listdir(shared)):
    assert time.monotonic() < until, "it ran alone"
    time.sleep(0.02)
"""


@pytest.mark.stacks
def test_the_runs_after_the_first_go_side_by_side(jax_desk):
    assert_every_run_ended(jax_desk.check(RIGHT + MEETS_THE_OTHER_RUN, "--devices", "4"))


CRASHES = """
import os
from replicheck_probe._runner import state
marker = state.cell.host.path("shared/crashed")
if jax.device_count() > 1 and not (ONLY_ONCE and os.path.exists(marker)):
    open(marker, "w").close()
    os.abort()
"""


@pytest.mark.stacks
@pytest.mark.parametrize(
    ("once", "code"), [(True, 3), pytest.param(False, 1, marks=pytest.mark.slow)]
)
def test_a_crash_is_a_finding_only_if_it_repeats(jax_desk, once, code):
    result = jax_desk.check(RIGHT + CRASHES.replace("ONLY_ONCE", str(once)))
    assert (result.code, "not in a second run" in result.stdout) == (code, once), result.stdout


WANTS_A_PORT_ON_FEWER = """
import socket, sys, time
if jax.device_count() < 4:
    server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    time.sleep(3)
"""


@pytest.mark.stacks
@pytest.mark.slow
def test_runs_that_disturb_each_other_are_repeated_in_turn(jax_desk):
    jax_desk.without_privilege("unshare")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    source = RIGHT + WANTS_A_PORT_ON_FEWER
    assert_every_run_ended(jax_desk.check(source, "--devices", "4", arguments=[port]))


@pytest.mark.parametrize(
    ("megabytes", "alone", "fit"),
    [(1000, False, 4), (4000, False, 1), (9000, False, 1), (1, True, 1)],
)
def test_only_as_many_as_fit_in_the_free_memory(monkeypatch, megabytes, alone, fit):
    memory = type("Memory", (), {"available": 6000 << 20})
    monkeypatch.setattr(runs.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(runs, "_CONTAINER_MEMORY", {})
    report = SandboxReport(means="Landlock", needs_to_run_alone=alone)
    first = Outcome(kind="returned", sandbox=report, peak_megabytes=megabytes)
    assert runs._runs_that_fit(first) == fit
