"""`new`."""

import tomllib

import pytest

from replicheck.authoring import convert_script
from replicheck.support.python_source import ParsedScript
from samples import ROOT

stacks = pytest.mark.stacks
THEIRS = '''\
"""As reported."""
import os
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
import jax
from data import batch

shards = batch.reshape(jax.device_count(), -1)
jax.numpy.ones(8) + jax.pmap(lambda x: x * 2)(shards)[0]
'''


def new(project, *arguments):
    return project.command("new", *arguments, "--cases", "cases")


@stacks
@pytest.mark.parametrize(
    "framework",
    [
        pytest.param("keras-tensorflow", marks=pytest.mark.slow),
        pytest.param("keras-jax", marks=pytest.mark.slow),
        "jax",
        pytest.param("tf1", marks=pytest.mark.slow),
        pytest.param("tf2", marks=pytest.mark.slow),
    ],
)
def test_a_scaffold_runs_as_it_is(project, framework):
    assert new(project, "mine", "--framework", framework).code == 0
    result = project.run("mine", "--devices", "2", "--variant", "repro")
    assert (result.code, result.verdicts) == (0, {("repro", 2): "passed"}), result.stdout


@stacks
def test_a_script_becomes_a_verified_case(project):
    (project.folder / "bug.py").write_text(THEIRS, encoding="utf-8-sig", newline="\r\n")
    (project.folder / "data.py").write_text("import numpy\nbatch = numpy.arange(8.0)\n")
    made = new(project, "mine", "--from", "bug.py")
    assert "line 3 no longer sets up devices" in made.stdout
    case = project.cases / "mine"
    flags = ("verify", "mine", "--repeat", "2", "--cases", "cases")
    unfinished = project.stored(*flags)
    assert unfinished.code == 1
    assert "placeholders are left" in unfinished.stdout

    for file in (*case.glob("*.py"), case / "README.md", case / "case.toml"):
        text = file.read_text().replace("TODO", "Done")
        if file.stem == "fixed":
            text = text.replace("(shards)[0]", "(shards).ravel()")
        if file.stem in ("repro", "fixed"):
            text = text.replace("jax.numpy.ones", "y = jax.numpy.ones")
            text += "replicheck_probe.record('y', y)\n"
        file.write_text(text)
    finished = project.stored(*flags, "--record")
    assert finished.code == 0, finished.stdout
    (expected,) = tomllib.loads((case / "case.toml").read_text())["expect"]
    assert (expected["devices"], expected["raises"]["type"]) == ([2, 4], "TypeError")
    assert "1. mine" in project.command("search", "--cases", "cases", _error(finished)).stdout


def _error(result):
    return "TypeError: " + result.cell("repro", 2)["outcome"]["message"]


@stacks
@pytest.mark.slow
def test_pins_become_a_private_stack_beside_the_cases(project):
    built_in = sorted((ROOT / "stacks").iterdir())
    assert new(project, "mine", "--framework", "jax", "--stack", "jax+six==1.16.0").code == 0
    (stack,) = (project.folder / "stacks").iterdir()
    result = project.run("mine", "--devices", "2", "--variant", "fixed")
    assert result.code == 0
    assert result.record["stacks"][stack.name]["packages"]["six"] == "1.16.0"
    assert sorted((ROOT / "stacks").iterdir()) == built_in


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["taken"], "exists"),
        (["../mine"], "is a path"),
        (["my case"], "a name has only"),
        (["mine", "--framework", "torch"], "torch"),
        (["mine", "--from", "absent.py"], "absent.py"),
        (["mine", "--from", "plain.py"], "give --framework"),
        (["mine", "--from", "broken.py"], "broken.py"),
        (["mine", "--framework", "tf1", "--stack", "jax"], "does not fit"),
    ],
)
def test_bad_input_writes_nothing(project, arguments, cause):
    (project.cases / "taken").mkdir()
    (project.folder / "plain.py").write_text("print(1)\n")
    (project.folder / "broken.py").write_text("import jax\ndef (\n")
    before = sorted(project.folder.rglob("*"))
    result = new(project, *arguments)
    assert (result.code, cause in result.stderr) == (2, True), result.stderr
    assert sorted(project.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("text", "framework"),
    [
        ("import jax", "jax"),
        ("import os\nos.environ['KERAS_BACKEND'] = 'jax'\nimport keras", "keras-jax"),
        ("from tensorflow import keras", "keras-tensorflow"),
        ("import tensorflow as tf\ntf.Session()", "tf1"),
        ("import tensorflow", "tf2"),
    ],
)
def test_a_scripts_framework_is_seen(text, framework):
    assert convert_script.framework_of([ParsedScript(text)]) == framework


def test_a_strategy_gets_the_cells_devices_and_keeps_its_other_arguments():
    text = "import tensorflow as tf\ns = tf.distribute.MirroredStrategy(['é:0'], ops)  # mine\n"
    edited, _ = convert_script.with_probe_devices(ParsedScript(text), is_main=False)
    assert edited.endswith("MirroredStrategy(replicheck_probe.devices(), ops)  # mine\n")
    assert "import replicheck_probe\n" in edited
