"""`sweep`, `gate --sweep` and `new --finding`, on real releases."""

import json
import signal
import socket
import subprocess
import threading
from pathlib import Path

import jsonschema
import pytest
from repository.test_ci import entry_point
from upgrade.test_gate import gate, junit_code

from replicheck.catalog.catalog import Catalog
from replicheck.provision import prefix
from replicheck.sweep.jax_program import JaxProgram
from replicheck.sweep.program import ListedCall
from samples import GUARD, RIGHT, ROOT

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow
SABOTAGE = Path(__file__).with_name("sabotage")


def only(*names):
    return [word for name in names for word in ("--only", name)]


def sweep(project, suite, *flags, budget="0"):
    result = project.stored("sweep", "--suite", suite, "--budget", budget, *flags)
    result.sweep = json.loads((result.out / "sweep.json").read_text())
    jsonschema.validate(result.sweep, json.loads((ROOT / "reports/sweep.schema.json").read_text()))
    assert junit_code(result) == result.code
    result.findings = result.sweep["findings"]
    return result


def python_of(stack):
    with prefix.use_prefix(Catalog().stack(stack, "cpu"), threading.Event()) as built:
        return built / "bin/python"


def sabotaged(project, stack, framework):
    wrapper = project.folder / "python"
    wrapper.write_text(
        f'#!/bin/sh\n[ "$1" = -m ] && export SABOTAGED={framework} '
        f'PYTHONPATH="$PYTHONPATH:{SABOTAGE}"\nexec {python_of(stack)} "$@"\n'
    )
    wrapper.chmod(0o755)
    return "--stack", wrapper


def test_a_real_bug_goes_from_the_sweep_to_a_case(project):
    (project.folder / "sitecustomize.py").write_text(f"open({str(project.folder / 'got')!r}, 'w')")
    variable = ("--env", f"PYTHONPATH={project.folder}")
    result = sweep(project, "jax", *only("dynamic_update_index_in_dim", "tanh"), *variable)
    assert (result.code, (project.folder / "got").exists()) == (1, True), result.stdout
    (finding,) = result.findings
    assert finding["symptom"] == "differs"
    assert finding["features"] == ["jax.lax.dynamic_update_index_in_dim"]
    assert (finding["matches"], finding["is_new"]) == (["sharded_update_dropped"], False)
    assert result.sweep["coverage"]["not_covered"] == {}
    assert "1 against 4 virtual CPU devices" in result.stdout

    script = result.out / finding["script"]
    on_one_device = subprocess.run(
        [python_of("jax"), script], env={}, capture_output=True, text=True
    )
    assert "It works on one device." in on_one_device.stdout
    assert "AssertionError: several devices differ from one: result/0" in on_one_device.stderr

    assert project.command("new", "lost", "--finding", script, "--cases", "cases").code == 0
    verified = project.stored("verify", "lost", "--repeat", "2", "--cases", "cases")
    assert verified.code == 0, verified.stdout
    assert verified.verdicts["repro", 4] == "reproduced"


def test_each_kind_of_failure_costs_one_program_and_only_faults_are_findings(project):
    names = ("numpy.sin", "numpy.cos", "numpy.tan", "numpy.sinh", "numpy.exp", "numpy.square")
    names += ("numpy.cbrt",)
    result = sweep(project, "jax", *sabotaged(project, "jax", "jax"), *only(*names), "--jobs", "1")
    assert {f["symptom"]: f["features"] for f in result.findings} == {
        "differs": ["jax.numpy.sin"],
        "crashes": ["jax.numpy.cos"],
        "raises": ["jax.numpy.tan"],
    }
    assert [finding["programs"] for finding in result.findings] == [2, 2, 2]
    assert result.sweep["programs"] == {"agrees": 2, "refused": 2, "blank": 4}
    assert set(result.sweep["coverage"]["not_covered"]) == {
        f"jax.numpy.{name}" for name in ("sinh", "exp", "cbrt")
    }


@slow
def test_a_hang_is_found(project):
    flags = (*sabotaged(project, "jax", "jax"), *only("numpy.tanh", "numpy.square"))
    result = sweep(project, "jax", *flags)
    assert [(f["symptom"], f["features"]) for f in result.findings] == [
        ("hangs", ["jax.numpy.tanh"])
    ]
    assert result.sweep["programs"] == {"agrees": 2}


@slow
def test_a_sweep_that_compared_nothing_exits_3(project):
    result = sweep(project, "jax", *sabotaged(project, "jax", "jax"), *only("numpy.exp"))
    assert (result.code, result.findings) == (3, [])
    assert "Inconclusive: most were not compared" in result.stdout


def test_a_sabotaged_guard_is_found_in_keras(project):
    flags = (*sabotaged(project, "current", "keras"), *only("PReLU"))
    result = sweep(project, "keras-tensorflow", *flags)
    (finding,) = result.findings
    assert (result.code, finding["symptom"], finding["is_new"]) == (1, "differs", True)
    assert finding["features"] == [
        "keras.layers.PReLU",
        "alpha_regularizer=keras.regularizers.L1L2(0.05, 0.05)",
    ]


@slow
def test_keras_on_jax_refuses_a_last_batch_as_its_case_says(project):
    result = sweep(project, "keras-jax", *only("uneven last batch", "losses.Huber"))
    assert [(f["symptom"], f["features"], f["matches"]) for f in result.findings] == [
        ("raises", ["uneven last batch"], ["uneven_last_batch_jax"])
    ]
    assert result.sweep["coverage"]["covered"] == ["keras.losses.Huber"]


@slow
def test_a_correct_part_of_keras_is_green_with_its_combinations(project):
    names = ("Dropout", "LayerNormalization", "sample_weight", "RootMeanSquaredError")
    result = sweep(project, "keras-tensorflow", *only(*names), budget="20s")
    assert (result.code, result.findings) == (0, []), result.stdout
    assert result.sweep["combinations"]["programs"] > 0


@slow
def test_shards_together_run_what_one_sweep_does(project):
    names = only("numpy.sin", "numpy.cos", "numpy.tan", "numpy.exp", "numpy.flipud")
    whole = sweep(project, "jax", *names).sweep
    parts = [sweep(project, "jax", *names, "--shard", f"{i}/2").out for i in (1, 2)]
    assert project.command("report", *parts, "--out", "merged.json").code == 0
    merged = json.loads((project.folder / "merged.json").read_text())
    assert merged["first_pass"]["programs"] == whole["first_pass"]["programs"]
    for field in ("command", "programs", "coverage"):
        assert merged[field] == whole[field]


@slow
def test_a_sweep_that_is_stopped_shows_nothing(project):
    out = project.new_out()
    process = project.start("sweep", "--suite", "jax", "--out", out)
    assert any("First pass" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert "the sweep has not ended" in process.communicate(timeout=120)[0]
    assert process.returncode == 3
    assert json.loads((out / "sweep.json").read_text())["finished"] is None


def sweeping_gate(project, before, after, *flags):
    """Both releases drop an update past the end. Only 0.11.2 reads the wrong rows there."""
    project.case("sample", GUARD, fixed=RIGHT)
    names = only("dynamic_slice_in_dim", "dynamic_update_index_in_dim")
    own = ("--cases", "cases", "--devices", "4", "--sweep", "--budget", "0")
    return gate(project, before, after, *own, *names, *flags)


def test_the_gate_blocks_on_a_new_bug_and_not_on_an_old_one(project):
    result = sweeping_gate(project, "jax", "jax0.11.2")
    assert result.code == 1
    (swept,) = result.gate["sweeps"]
    assert [f["features"] for f in swept["findings"]] == [["jax.lax.dynamic_slice_in_dim"]]
    assert swept["programs"]["not new"] > 0
    assert (result.out / "sweep-jax" / swept["findings"][0]["script"]).exists()
    assert "## Sweeps" in result.stdout
    assert project.command("run", "--failed", result.out).code == 2


@slow
def test_the_gate_approves_a_release_that_only_mends(project):
    assert sweeping_gate(project, "jax0.11.2", "jax").code == 0


@slow
def test_each_night_sweeps_with_a_new_seed_and_remembers_the_nights_before(project):
    project.case("sample", GUARD, fixed=RIGHT)
    flags = ["--runtime=local", "--device-kind=cpu", "--no-latest", "--cases=cases", "--sweep=jax"]
    flags += ["--sweep-budget=0", "--sweep-only=lax.cbrt"]
    code, summary = entry_point(project, "nightly", *flags, "--out=first", "--since=none")
    assert (code, "## Sweep of jax" in summary) == (0, True)
    record = project.folder / "first/sweep-jax/sweep.json"
    before = json.loads(record.read_text()) | {"seen_before": ["differs: long ago"]}
    record.write_text(json.dumps(before))
    assert entry_point(project, "nightly", *flags, "--out=second", "--since=first")[0] == 0
    now = json.loads((project.folder / "second/sweep-jax/sweep.json").read_text())
    assert now["seed"] != before["seed"]
    assert (now["only_new"], now["seen_before"]) == (True, ["differs: long ago"])


@slow
def test_only_what_no_earlier_sweep_saw_is_new(project):
    flags = (*only("dynamic_update_index_in_dim"), "--no-match", "--since")
    first = sweep(project, "jax", *flags, "none")
    second = sweep(project, "jax", *flags, first.out)
    assert (first.code, second.code) == (1, 0)
    assert ("DIFFERS" in first.stdout, "DIFFERS" in second.stdout) == (True, False)
    assert [finding["is_new"] for finding in second.findings] == [False]


@slow
def test_a_bug_that_was_fixed_and_has_come_back_is_new(project):
    def night(stack, before):
        flags = ("--stack", stack, *only("dynamic_slice_in_dim"), "--no-match", "--since", before)
        return sweep(project, "jax", *flags)

    first = night("jax0.11.2", "none")
    fixed = night("jax", first.out)
    back = night("jax0.11.2", fixed.out)
    assert (first.code, fixed.findings, back.code) == (1, [], 1)


def test_a_name_that_the_release_lacks_is_refused(project):
    result = project.stored("sweep", "--suite", "jax", "--only", "cumsun")
    assert (result.code, 'the nearest is "cumsum"' in result.stderr) == (2, True)


def verified_case_of(project, result):
    script = result.out / result.findings[0]["script"]
    made = project.command("new", "found", "--finding", script, "--cases", "cases")
    assert made.code == 0, made.stderr
    verified = project.stored("verify", "found", "--repeat", "2", "--cases", "cases")
    assert verified.code == 0, verified.stdout
    return verified.verdicts


@slow
@pytest.mark.parametrize(
    ("suite", "setting"),
    [
        ("keras-tensorflow", "uneven batch_size"),
        ("keras-tensorflow", "mask"),
        ("keras-jax", "uneven last batch"),
    ],
)
def test_a_finding_in_keras_gives_a_case_that_verifies(project, suite, setting):
    verdicts = verified_case_of(project, sweep(project, suite, *only(setting)))
    assert (verdicts["repro", 2], verdicts["fixed", 2]) == ("reproduced", "passed")


def test_a_fault_of_two_processes_alone_is_found(project):
    flags = (*sabotaged(project, "jax", "jax"), *only("two processes", "numpy.cumprod"))
    result = sweep(project, "jax", *flags)
    assert [(f["symptom"], f["features"]) for f in result.findings] == [
        ("differs", ["jax.numpy.cumprod", "two processes"])
    ], result.stdout

    # The finding is lost if the two processes write their error in pieces, which can mix.
    broken = {"SABOTAGED": "jax", "PYTHONPATH": str(SABOTAGE), "PYTHONUNBUFFERED": "1"}
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)  # it keeps each write apart
    script = [python_of("jax"), result.out / result.findings[0]["script"]]
    with reader, subprocess.Popen(script, env=broken, stderr=writer):
        writer.close()
        writes = list(iter(lambda: reader.recv(65536), b""))
    assert any(b"AssertionError: several devices differ from one" in one for one in writes)


@slow
def test_a_finding_on_two_processes_gives_a_case_of_two_processes(project):
    """No real bug of the sweep needs them, so one that does not is put on two."""
    result = sweep(project, "jax", "--stack", "jax", *only("dynamic_update_index_in_dim"))
    template = "lax.dynamic_update_index_in_dim(x, y, z, 0)"
    call = ListedCall(
        name="update", role="operation", template=template, inputs=("RC", "C", ":past")
    )
    on_two = JaxProgram(4, (call,), has_two_processes=True)
    result.findings[0].update(program=on_two.source(), workaround=None)
    (result.out / "sweep.json").write_text(json.dumps(result.sweep))
    verdicts = verified_case_of(project, result)
    assert (verdicts["repro", 4], verdicts["fixed", 4]) == ("reproduced", "passed")
    assert "processes = 2" in (project.cases / "found/case.toml").read_text()


@slow
def test_draws_optax_and_orbax_are_compared(project):
    names = ["jax.nn.initializers.he_normal", "jax.random.normal", "optax.adafactor"]
    names += ["orbax.checkpoint.CheckpointManager"]
    result = sweep(project, "jax", *only(*names))
    assert (result.code, sorted(result.sweep["coverage"]["covered"])) == (0, names)
    assert set(result.sweep["programs"]) == {"agrees"}


@slow
def test_an_old_jax_is_swept_in_one_process_and_that_is_said(project):
    result = sweep(
        project, "jax", "--stack", "jax0.4.28", *only("two proc*", "lax.psum", "random.normal")
    )
    assert "Not compared: two processes" in result.stdout
    assert [finding["matches"] for finding in result.findings] == [["random_weights_follow_mesh"]]


def test_a_library_that_the_stack_lacks_is_named(project):
    result = project.stored("sweep", "--suite", "jax", "--stack", "jax", "--only", "optax.adam")
    assert (result.code, "No module named 'optax'" in result.stderr) == (2, True)


@slow
@pytest.mark.parametrize("suite", ["keras-tensorflow", "keras-jax"])
def test_keras_resumes_on_other_devices_and_draws_its_first_weights_alike(project, suite):
    result = sweep(project, suite, *only("*resumed*", "initializers.HeNormal"))
    assert (result.code, set(result.sweep["programs"])) == (0, {"agrees"}), result.stdout


def test_a_library_that_does_not_import_leaves_the_rest_to_be_swept(project, tmp_path):
    (tmp_path / "optax.py").write_text("from jax import a_name_that_is_gone\n")
    flags = ["--stack", "jax", "--env", f"PYTHONPATH={tmp_path}", *only("numpy.abs")]
    result = sweep(project, "jax", *flags)
    assert (result.code, result.sweep["coverage"]["covered"]) == (0, ["jax.numpy.abs"])
