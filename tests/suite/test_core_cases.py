"""The core cases, for real. The tables here are written apart from case.toml, to hold it too."""

import json
import subprocess
import threading
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.provision import prefix
from samples import ROOT

pytestmark = pytest.mark.stacks


@pytest.fixture
def counts(core_devices):
    return [int(count) for count in core_devices.split(",")]


def cells(run, case, variant, **packages):
    found = [
        cell
        for cell in run.record["cells"]
        if (cell["case"], cell["variant"]) == (case, variant)
        and packages.items() <= cell["packages"].items()
    ]
    assert found
    return found


def test_every_cell_is_as_expected(core_run):
    assert core_run.code == 0, core_run.stdout
    assert {c["verdict"] for c in core_run.record["cells"]} == {"passed", "reproduced"}
    assert {c["verdict"] for c in core_run.record["cells"] if c["variant"] == "fixed"} == {"passed"}


@pytest.mark.parametrize(
    ("case", "packages", "type", "text"),
    [
        *[
            (
                "seq2seq_initial_state",
                {"keras": "2.1.4", "tensorflow": tensorflow},
                "InvalidArgumentError",
                ",128] vs. [32,128]",
            )
            for tensorflow in ("1.4.1", "2.22.0")
        ],
        *[
            (
                "yolo_loss_concat",
                {"keras": "2.2.0", "tensorflow": tensorflow},
                "ValueError",
                "Can't concatenate scalars",
            )
            for tensorflow in ("1.8.0", "2.22.0")
        ],
        (
            "bidaf_ema_scope",
            {"tensorflow": "1.2.0"},
            "ValueError",
            "ExponentialMovingAverage/ does not exist",
        ),
        (
            "bidaf_ema_scope",
            {"tensorflow": "2.22.0"},
            "ValueError",
            "ExponentialMovingAverage/ does not exist",
        ),
        ("wavenet_while_loop", {"tensorflow": "1.10.0"}, "ValueError", "in different while loops"),
        ("wavenet_while_loop", {"tensorflow": "2.22.0"}, "ValueError", "in different while loops"),
        (
            "xmcgan_batch_dims",
            {"jax": "0.2.25"},
            "InvalidArgumentError",
            "Incompatible shapes at component",
        ),
        (
            "xmcgan_batch_dims",
            {"jax": "0.12.1"},
            "InvalidArgumentError",
            "Incompatible shapes at component",
        ),
    ],
)
def test_the_reported_error_is_raised(core_run, counts, case, packages, type, text):
    several = [cell for cell in cells(core_run, case, "repro", **packages) if cell["devices"] > 1]
    assert [cell["devices"] for cell in several] == [count for count in counts if count > 1]
    for cell in several:
        assert (cell["verdict"], cell["outcome"]["type"]) == ("reproduced", type)
        assert text in cell["outcome"]["message"]


def test_keras_2_2_3_mends_seq2seq(core_run, counts):
    found = cells(core_run, "seq2seq_initial_state", "repro", keras="2.2.3")
    assert [cell["verdict"] for cell in found] == ["passed"] * len(counts)


def test_wavenet_hangs_on_1_4_1_with_its_stack_in_the_log(core_run, counts):
    found = cells(core_run, "wavenet_while_loop", "repro", tensorflow="1.4.1")
    kinds = {1: "returned", 2: "hung", 4: "hung"}
    assert [cell["outcome"]["kind"] for cell in found] == [kinds[count] for count in counts]
    assert "session.py" in (core_run.out / found[counts.index(2)]["log"]).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["seq2seq_initial_state", "yolo_loss_concat"])
def test_uneven_shards_on_three_devices(project, case):
    result = project.run(case, "--devices", "3", cases=ROOT / "cases")
    assert result.code == 0, result.stdout
    repros, fixes = (cells(result, case, name, tensorflow="2.22.0") for name in ("repro", "fixed"))
    assert "reproduced" in {cell["verdict"] for cell in repros}
    assert {cell["verdict"] for cell in fixes} == {"passed"}


def test_no_reference_is_trivial(core_run):
    for reference in core_run.record["references"]:
        with np.load(core_run.out / reference["values"], allow_pickle=False) as values:
            assert len(values.files) >= 3
            assert [name for name in values.files if not values[name].any()] == []


def test_the_record(core_run):
    record = core_run.record
    jsonschema.validate(record, json.loads((ROOT / "reports/run.schema.json").read_text()))
    assert len({cell["id"] for cell in record["cells"]}) == len(record["cells"])
    for cell in record["cells"]:
        assert cell["stack"] != "current"
        assert len(record["stacks"][cell["stack"]]["lock"]) == 64
        assert cell["outcome"]["devices_found"] == [f"cpu:{i}" for i in range(cell["devices"])]
    suite = ElementTree.parse(core_run.out / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(record["cells"])), "0")


def test_the_output_ends_on_the_grid(core_run, counts):
    verdicts = {1: "passed", 2: "reproduced", 4: "reproduced"}
    rows = [line.split() for line in core_run.stdout.splitlines()]
    assert ["repro", "tf1.8-keras2.2.0", *(verdicts[count] for count in counts)] in rows
    assert "gpu" not in core_run.stdout.lower()


def test_the_probe_and_the_cases_compile_on_python_3_6():
    check = "import sys\nfor f in sys.argv[1:]: compile(open(f, 'rb').read(), f, 'exec')"
    files = [*ROOT.glob("harness/replicheck_probe/**/*.py"), *ROOT.glob("cases/**/*.py")]
    stack = Catalog().stack("tf1.2", "cpu")
    assert stack.packages["python"].startswith("3.6.")
    with prefix.use_prefix(stack, threading.Event()) as built:
        subprocess.run([built / "bin/python", "-c", check, *files], check=True)
