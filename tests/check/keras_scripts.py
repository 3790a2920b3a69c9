"""Ordinary Keras scripts for the tests of `check`, and what a check says of them."""

import json
import shutil
import textwrap
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"

SCRIPT = """
import os
os.environ["KERAS_BACKEND"] = "{backend}"
import contextlib, numpy as np, tensorflow as tf
{keras}
layers = keras.layers
random = np.random.default_rng()
x = random.normal(size=[{rows}, 6]).astype("float32")
y = np.sin(x[:, :2])
{before}
if "{backend}" == "jax":
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    scope = contextlib.nullcontext
else:
    strategy = tf.distribute.MirroredStrategy()
    scope = strategy.scope
with scope():
    model = {model}
    model.compile({compile})
{calls}
"""
PARTS = {
    "backend": "tensorflow",
    "keras": "import keras",
    "rows": 128,
    "before": "",
    "layers": "",
    "model": "keras.Sequential([keras.Input([6]), layers.Dense(8, 'tanh'), {layers}"
    "layers.Dense(2)])",
    "compile": "'adam', 'mse', metrics=['mae']",
    "calls": "model.fit(x, y, batch_size=16, epochs=50)",
}


def script(**parts):
    """The source of a correct script, with these parts replaced."""
    parts = {name: textwrap.dedent(str(part)) for name, part in (PARTS | parts).items()}
    parts["model"] = parts["model"].replace("{layers}", parts["layers"] and f"{parts['layers']}, ")
    return SCRIPT.format(**parts)


def check(project, source, *flags, name="job.py", devices="2"):
    """Checks the source. The result has the content of check.json as `check`."""
    (project.folder / name).write_text(textwrap.dedent(source))
    result = project.stored("check", name, "--devices", devices, *flags)
    result.check = json.loads((result.out / "check.json").read_text())
    return result


def check_program(project, name, *flags, devices="2"):
    shutil.copy(PROGRAMS / name, project.folder)
    return check(project, (PROGRAMS / name).read_text(), *flags, name=name, devices=devices)


def found(result, among="findings"):
    """The phase and the kind of each finding."""
    return {(finding["phase"], finding["kind"]) for finding in result.check[among]}


def agreed(result):
    """What agreed in the steps."""
    lines = result.check["runs"][-1]["agreed"]
    return "\n".join(line for line in lines if not line.startswith("as written: "))
