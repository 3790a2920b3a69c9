"""Gates of projects as teams keep them: real releases, real locks and a real git repository."""

import json

import pytest

from samples import RIGHT
from teams import POETRY_CORE, Team, standard

pytestmark = [pytest.mark.stacks, pytest.mark.slow]

MODEL = """
import keras

def build():
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    return model
"""
TRAIN = """
import sys
import numpy as np
import tensorflow as tf
from forecast.model import build

x = np.random.default_rng(0).random((int(sys.argv[1]), 8)).astype("float32")
with tf.distribute.MirroredStrategy().scope():
    model = build()
model.fit(x, x.sum(1), batch_size=32, verbose=0)
"""
SETTINGS = """
[tool.uv]
environments = ["sys_platform == 'linux'"]

[tool.replicheck]
environment = "uv.lock"
baseline = "main"
scripts = ["train.py 3200"]
"""
POETRY = """
[tool.poetry]
name = "solver"
version = "1.0"
description = ""
authors = []

[tool.poetry.dependencies]
python = ">=3.11,<3.13"
jax = "0.8.0"

[tool.replicheck]
scripts = ["-m solver"]
"""


def few_or_all(*few):
    return pytest.mark.parametrize("only", [few, ()], ids=["few", "all"])


@pytest.fixture
def team(project):
    project.folder = project.folder / "repository"
    project.own_home()
    return Team(project.folder)


@pytest.fixture
def forecast(team):
    pins = ("tensorflow-cpu==2.19.1", "keras==3.6.0", "tabulate==0.8.10")
    text = standard("forecast", *pins, more=SETTINGS)
    package = {"src/forecast/__init__.py": "", "src/forecast/model.py": MODEL}
    team.write(
        {"pyproject.toml": text.replace(">=3.10", ">=3.11,<3.13"), "train.py": TRAIN} | package
    )
    team.uv("lock")
    team.commit()
    return team


def gate(project, team, *arguments):
    """Runs it with the default folder for its record, which must leave git's status as it is."""
    status = team.git("status", "--porcelain")
    result = project.command("gate", *arguments)
    assert team.git("status", "--porcelain") == status
    (result.out,) = (team.folder / "reports/runs").iterdir()
    result.gate = json.loads((result.out / "gate.json").read_text())
    return result


@few_or_all("metric_state_multiplies", "dropout_masks_repeat", "guard_adam", "--devices=4")
def test_keras_3_6_to_3_9_blocks_on_the_script(project, forecast, only):
    forecast.uv("add", "--no-sync", "keras==3.9.0")
    result = gate(project, forecast, *only)
    assert result.code == 1
    assert result.gate["packages"] == [{"name": "keras", "before": "3.6.0", "after": "3.9.0"}]
    first, second = result.stdout.split("\n## ")[1:3]
    assert first.startswith("Scripts\n\n- `train.py`: ")
    assert "### `train.py`" in first
    assert second.startswith("Regressions that concern your scripts")
    assert "### `metric_state_multiplies`" in second
    assert result.gate["concerns"]["guard_adam"] == "train.py uses Adam"
    compared = {change["case"] for change in result.gate["changes"]}
    assert "dropout_masks_repeat" in compared - result.gate["concerns"].keys()
    assert result.stderr.index("Script train.py: regressed") < result.stderr.index("guard_adam")


@few_or_all("metric_state_multiplies", "--devices=4")
def test_a_change_of_an_unrelated_package_approves(project, forecast, only):
    forecast.uv("add", "--no-sync", "tabulate==0.9.0")
    result = gate(project, forecast, "main:uv.lock", "uv.lock", *only)
    assert result.code == 0, result.stdout
    assert [package["name"] for package in result.gate["packages"]] == ["tabulate"]
    assert "metric_state_multiplies" in result.gate["skipped"]
    assert {"train.py"} <= {change["case"] for change in result.gate["changes"]}


@few_or_all("vmap_shard_map_psum", "--devices=2")
def test_jax_0_8_1_is_blocked_and_a_release_is_suggested(project, team, only):
    files = {"solver/__init__.py": "", "solver/__main__.py": RIGHT}
    team.write({"pyproject.toml": POETRY + POETRY_CORE} | files)
    team.poetry("lock")
    team.commit()
    team.edit("pyproject.toml", "0.8.0", "0.8.1")
    team.poetry("lock")
    result = gate(project, team, "--suggest", *only)
    assert result.code == 1
    tried = result.gate["suggestion"]["tried"]
    assert [(t["release"], t["decision"]) for t in tried[:2]] == [
        ("0.8.2", "block"),
        ("0.8.3", "block"),
    ]
    last = tried[-1]
    own = json.loads((result.out / last["folder"] / "gate.json").read_text())
    assert {"name": "jax", "before": "0.8.0", "after": last["release"]} in own["packages"]
    if only:
        assert (last["release"], own["decision"]) == ("0.9.0", "approve")
    words = f"`jax=={last['release']}` is approved in"
    assert (words if own["decision"] == "approve" else "None of these releases") in result.stdout
