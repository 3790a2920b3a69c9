"""What only GPUs would show, brought about on virtual devices with the real frameworks."""

import json
import subprocess
import threading
from dataclasses import replace

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.check.check_script import check_script
from replicheck.check.load import script_loader
from replicheck.check.script_options import ScriptOptions
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.execute.environment import kernel_cache
from replicheck.execute.options import RunOptions
from replicheck.sweep.keras_program import KerasProgram
from samples import GUARD, RIGHT, python_of

pytestmark = pytest.mark.stacks

UNDER_A_MESH = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
mesh = jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))
jax.set_mesh(mesh)
random = np.random.RandomState(0)
w = jax.device_put(random.randn(8, 4).astype("f"), NamedSharding(mesh, P()))
@jax.jit
def train_step(w, x):
    return w - 0.1 * jax.grad(lambda w: jnp.mean((x @ w) ** 2))(w)
for i in range(8):
    w = train_step(w, jax.device_put(random.randn(16, 8).astype("f"), NamedSharding(mesh, P("data"))))
    AFTER_STEP
"""
CORRECT = UNDER_A_MESH.replace("AFTER_STEP", "")


def check_as_on_gpus(folder, monkeypatch, source, stack, env=()):
    monkeypatch.chdir(folder)
    (folder / "train.py").write_text(source)
    options = RunOptions(out=folder / "out", as_on_gpus=True)
    with script_loader(ScriptOptions(env=env), [2]) as loader:
        script = loader.load("train.py", False, ())
        return check_script(script, stack, options, TerminalProgress(), threading.Event()).check


def test_a_framework_that_the_script_does_not_train_with_is_not_tested(tmp_path, monkeypatch):
    """The script also sets a mesh, under which no product can be put on a single device."""
    stack = Catalog().stack("jax", "cpu")
    with_broken_one = replace(stack, packages={**stack.packages, "tensorflow": "2.22.0"})
    prints = "import os\nos.environ['XLA_FLAGS'] = ''\nos.system('echo flags $XLA_FLAGS')\n"
    check = check_as_on_gpus(tmp_path, monkeypatch, prints + CORRECT, with_broken_one)
    assert check.decision == "agrees", check.runs
    (tested,) = tmp_path.glob("out/self-tests/*/*")
    assert tested.name.endswith("on_jax-2")
    log = (tmp_path / "out" / check.runs[-1].log).read_text()
    assert "flags --xla_gpu_deterministic_ops=true" in log


BREAKS_THE_SELF_TEST = """
import sys
if "_self_test" in open(sys.orig_argv[-1] + "/request.json").read():
    import jax
    jax.lax.psum = lambda row, name: row
"""


def test_the_framework_that_it_trains_with_is_tested_with_its_variables(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BREAKS_THE_SELF_TEST)
    stack, env = Catalog().stack("jax", "cpu"), [f"PYTHONPATH={tmp_path}"]
    check = check_as_on_gpus(tmp_path, monkeypatch, CORRECT, stack, env)
    assert (check.decision, check.findings) == ("inconclusive", [])
    assert all("failed its self-test" in run.reason for run in check.runs)


POLLS = """
    while i == 2 and jax.device_count() > 1:
        __import__("time").sleep(1e-5)
        sum(range(1000))
"""


@pytest.mark.parametrize(
    "source",
    [
        UNDER_A_MESH.replace("AFTER_STEP", "while i == 2 and jax.device_count() > 1: pass"),
        pytest.param(UNDER_A_MESH.replace("    AFTER_STEP\n", POLLS), marks=pytest.mark.slow),
        pytest.param(
            CORRECT.replace("    w = train_step", POLLS.replace("2", "0") + "    w = train_step"),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["spins after a step", "polls after a step", "polls before a step"],
)
def test_a_wait_that_uses_the_cpu_is_a_hang(project, source):
    (project.folder / "train.py").write_text(source)
    result = project.stored("check", "train.py", "--stack", "jax", "--devices", 2, "--deadline", 12)
    (finding,) = json.loads((result.out / "check.json").read_text())["findings"]
    assert (result.code, finding["kind"]) == (1, "hangs"), result.stdout
    assert "made no progress for" in finding["text"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "code", "words"),
    [
        (CORRECT + "while True: pass", 0, "the script then computed for 1.2 s"),
        (CORRECT + "import time\nt = time.process_time() + 3 * (jax.device_count() - 1)\n"
         "while time.process_time() < t: pass", 0, "agrees"),
        (CORRECT + "while jax.device_count() > 1: pass\nwhile True: pass", 3, "it may hang there"),
        ("while True: pass", 3, "still computing in <module>; raise --deadline"),
    ],
    ids=["long on both", "slower on two", "stuck before long work", "never trains"],
)  # fmt: skip
def test_long_work_is_no_hang(project, work, code, words):
    (project.folder / "train.py").write_text(work)
    result = project.stored("check", "train.py", "--stack", "jax", "--devices", 2, "--deadline", 12)
    assert (result.code, words in " ".join(result.stdout.split())) == (code, True), result.stdout


CONFIGURES_LATE = """
import numpy as np, tensorflow as tf, keras
tf.config.threading.set_inter_op_parallelism_threads(3)  # as memory growth, only before the start
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.experimental.set_memory_growth(gpu, True)
weight = tf.Variable(0.5)
assert isinstance(weight, tf.distribute.DistributedValues)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(np.random.rand(32, 4), np.random.rand(32, 1), batch_size=8)
"""


def test_under_distribute_a_script_may_configure_its_devices_after_its_imports(project):
    (project.folder / "train.py").write_text(CONFIGURES_LATE)
    result = project.stored("check", "train.py", "--distribute", "--devices", "2")
    assert result.code == 0, result.stdout


SEES = """
import ctypes, os
print("sees", os.environ["NCCL_P2P_DISABLE"], os.environ["GIVEN"], os.environ["PASSED"])
with open(os.environ["CUDA_CACHE_PATH"] + "/" + os.environ["GIVEN"], "a") as kernels:
    kernels.write("compiled")
"""


def test_variables_and_the_kernel_cache_reach_every_cell(project, runtime):
    name = project.folder.name
    project.case("sample", GUARD, fixed=SEES + RIGHT)
    project.env |= {"NCCL_P2P_DISABLE": "1", "PASSED": "on"}
    result = project.run("--devices", "2", "--env", f"GIVEN={name}", "--env", "PASSED", *runtime)
    kept = (kernel_cache() / name).read_text()
    (kernel_cache() / name).unlink()
    assert (result.code, kept) == (0, "compiled" * 2), result.stdout
    cell = result.cell("fixed", 2)
    assert f"sees 1 {name} on" in (result.out / cell["log"]).read_text()
    assert f"--env GIVEN={name} --env PASSED" in cell["rerun"]


LOADS = """
import ctypes
ctypes.CDLL("libcuda.so.1")
try:
    ctypes.CDLL("libcudnn_of_the_host.so")
except OSError:
    print("only the driver")
"""


def test_a_locked_stack_finds_the_driver_and_nothing_else_in_its_folder(project):
    folder = project.folder / "nvidia"
    folder.mkdir()
    any_library = next(python_of("jax").parents[1].glob("lib/libz.so.1"))
    for name in ("libcuda.so.1", "libcudnn_of_the_host.so"):
        (folder / name).symlink_to(any_library)
    project.case("sample", GUARD, fixed=LOADS + RIGHT)
    project.env["LD_LIBRARY_PATH"] = f"/nowhere:{folder}"
    result = project.run("--devices", "2")
    assert result.code == 0, result.stdout
    assert "only the driver" in (result.out / result.cell("fixed", 2)["log"]).read_text()


WITH_A_GPU_LISTED = """
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
tf.config.list_physical_devices = lambda *_: [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")]
keras.Model.fit = lambda model, *_, **__: print("xla", model.jit_compile) or keras.callbacks.History()
keras.Model.evaluate = keras.Model.predict = lambda *_, **__: {}
for devices in (["/cpu:0"], ["/cpu:0", "/cpu:1"]):
    run(devices, np.random.RandomState(0))
"""


@pytest.mark.slow
def test_a_sweep_gives_one_gpu_and_several_the_same_compiler():
    source = KerasProgram(calls=(), devices=2, backend="tensorflow").source() + WITH_A_GPU_LISTED
    ran = subprocess.run([python_of("current"), "-c", source], capture_output=True, text=True)
    assert ran.stdout.splitlines() == ["xla False", "xla False"], ran.stderr
