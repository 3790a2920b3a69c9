"""`check` compares the job as it is written, with the real frameworks.

The causes are tested in engine/. These add each framework's hooks, the sandbox and real processes.
"""

import tomllib
from pathlib import Path

import pytest
from keras_scripts import check, script

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

JOBS, DOCUMENTED = (Path(__file__).parent / name for name in ("jobs", "documented"))
FAULTS = {
    f"{fault['program']}, {fault['title']}": fault
    for fault in tomllib.loads((JOBS / "faults.toml").read_text())["fault"]
}
ON_JAX = ("--stack", "jax")


def check_job(project, program, changes=(), *flags):
    source = (JOBS / f"{program}.py").read_text()
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    stack = () if "tensorflow" in source or "keras" in source else ON_JAX
    devices = "4" if program == "pmap_job" else "2"  # on 2, it pads as many rows as on one
    return check(project, source, *stack, *flags, devices=devices)


def causes(result, among="findings"):
    return [finding["cause"] for finding in result.check[among]]


def test_times_and_counts_raise_no_alarm_and_the_last_line_says_what_was_compared(project):
    result = check_job(project, "sharded_job")
    assert result.code == 0, result.stdout
    assert result.stdout.splitlines()[-1].endswith(
        "Compared: the steps, first weights, batches, trained weights, learning rates, "
        "evaluation rows, reported results, the end of the job, resuming."
    )
    assert sorted(path.name for path in project.folder.glob("*.*")) == ["job.py"]


@slow
@pytest.mark.parametrize("program", ["pmap_job", "jax_hosts", "tf_job", "keras_job", "tf_workers"])
def test_a_correct_job_agrees(project, program):
    result = check_job(project, program)
    assert (result.code, "reported results" in result.check["compared"]) == (0, True), result.stdout


@slow
def test_hosts_that_each_shuffle_all_the_data_are_a_caveat(project):
    stream = "np.concatenate([np.random.default_rng([RANK, n]).permutation(160) for n in range(3)])"
    changes = [
        ("def batches():", f"order = iter({stream})\n\n\ndef batches():"),
        ("[start : start + BATCH][RANK::HOSTS]", "[[next(order) for _ in range(BATCH // HOSTS)]]"),
    ]
    result = check_job(project, "jax_hosts", changes)
    assert (result.code, causes(result, "caveats")) == (0, ["same-rows"]), result.stdout


WHOLE_BATCHES = ("range(ROWS, len(inputs), BATCH)", "range(ROWS, len(inputs) - BATCH + 1, BATCH)")
REST_ON_THE_HOST = """    rest = slice(len(inputs) - (len(inputs) - ROWS) % BATCH, None)
    each, logits = losses(jax.tree.map(lambda w: w[0], weights), inputs[rest], labels[rest])
    totals += np.array([each.sum(), (logits.argmax(1) == labels[rest]).sum(), len(each)])
    loss, accuracy ="""
ONE_COPY = "        return jax.tree.map(lambda w: w[None], weights), seen // BATCH\n"
TF_WHOLE_BATCHES = ("data.skip(ROWS).batch(BATCH)", "data.skip(ROWS).batch(BATCH, True)")
TF_SUM_OF_NONE = ("test(batch) for batch in test_data", "map(test, test_data), tf.zeros(2)")
TF_REST_ON_THE_HOST = """    rest = x[len(x) - 40 % BATCH :]
    total += np.abs(model(rest) - np.sin(rest[:, :2])).sum()
    count += 2 * len(rest)
    print(f"test error"""


@slow
@pytest.mark.parametrize(
    ("program", "changes"),
    [
        ("pmap_job", [WHOLE_BATCHES, ("    loss, accuracy =", REST_ON_THE_HOST)]),
        ("tf_job", [TF_WHOLE_BATCHES, ('    print(f"test error', TF_REST_ON_THE_HOST)]),
    ],
    ids=["jax", "tensorflow"],
)
def test_a_last_batch_that_is_scored_on_the_host_is_not_dropped(project, program, changes):
    result = check_job(project, program, changes)
    assert (result.code, "but a result counts" in result.stdout) == (0, True), result.stdout


@slow
def test_a_norm_of_the_variables_that_agrees_excuses_no_dropped_rows(project):
    norm = ("test error {total / count:.4f}", "norm {np.linalg.norm(model.weights[0]):.6f}")
    result = check_job(project, "tf_job", [TF_WHOLE_BATCHES, norm])
    assert causes(result) == ["dropped-rows"], result.stdout


@slow
@pytest.mark.parametrize(
    ("program", "changes", "cause"),
    [
        ("pmap_job", [WHOLE_BATCHES, ("ROWS + 37", "ROWS + 13")], "reporting"),
        ("tf_job", [TF_WHOLE_BATCHES, ("ROWS + 40", "ROWS + 12"), TF_SUM_OF_NONE], "dropped-rows"),
    ],
    ids=["jax", "tensorflow"],
)
def test_an_evaluation_that_gets_no_batch_is_found(project, program, changes, cause):
    result = check_job(project, program, changes)
    assert causes(result) == [cause], result.stdout


@slow
@pytest.mark.parametrize(
    ("program", "old", "new", "words"),
    [
        ("pmap_job", "np.asarray(w)[0], weights", "np.asarray(w).sum(0), weights", "never had"),
        (
            "pmap_job",
            "pickle.load(file)\n",
            f"pickle.load(file)\n{ONE_COPY}",
            "restored from its own",
        ),
        ("tf_job", "checkpoint.restore(", "N > 1 or checkpoint.restore(", "does not load"),
    ],
    ids=["it saves a sum", "it adds one device axis", "it loads on one device only"],
)
def test_a_job_that_resumes_on_one_device_only_is_found(project, program, old, new, words):
    result = check_job(project, program, [(old, new)])
    assert (causes(result), words in result.stdout) == (["checkpoint"], True), result.stdout


IN_EVERY_RUN = {"jax_hosts, one host has a batch more"}


@pytest.mark.parametrize(
    "name", [name if name in IN_EVERY_RUN else pytest.param(name, marks=slow) for name in FAULTS]
)
def test_a_planted_fault_is_one_finding_with_its_cause(project, name):
    fault = FAULTS[name]
    result = check_job(project, fault["program"], fault["changes"], *fault.get("flags", ()))
    found = [(finding["cause"], finding["function"]) for finding in result.check["findings"]]
    assert found == [(fault["cause"], fault["function"])], result.stdout


@pytest.mark.parametrize(
    ("name", "stack", "case"),
    [
        ("yolo", "tf1.8-keras2.2.0", "yolo_loss_concat"),
        pytest.param("yolo", "tf2.22-keras2.2.0", "yolo_loss_concat", marks=slow),
        pytest.param("bidaf", "tf1.2", "bidaf_ema_scope", marks=slow),
        pytest.param("bidaf", "current", "bidaf_ema_scope", marks=slow),
        pytest.param("seq2seq", "tf1.4-keras2.1.4", "seq2seq_initial_state", marks=slow),
        pytest.param("wavenet", "tf1.10", "wavenet_while_loop", marks=slow),
        pytest.param("wavenet", "tf1.4-keras2.1.4", "wavenet_while_loop", marks=slow),  # it hangs
        pytest.param("xmcgan", "current", "xmcgan_batch_dims", marks=slow),
    ],
)
@pytest.mark.parametrize("fix", [[], ["fixed"]], ids=["repro", "fixed"])
def test_a_documented_failure_names_its_case_and_its_fix_passes(project, name, stack, case, fix):
    source = (DOCUMENTED / f"{name}.py").read_text()
    result = check(project, source, "--stack", stack, "--deadline", "30", "--", "{devices}", *fix)
    expected = (0, []) if fix else (1, [case])
    assert (result.code, result.check["runs"][-1]["matches"]) == expected, result.stdout


@slow
@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ("divisor = 1 if", "divisor = 1 if True or", 1, "from training step 0, the weights"),
        ("size=[BATCH, 5]", "size=[BATCH * GPUS, 5]", 3, "the batch size depends on the devices"),
        ('print(f"step', 'str(f"step', 3, "wrote no result that could be compared"),
        ("[loss, train]", "[losses[0], train]", 0, "that is one device's own value"),
    ],
    ids=["summed", "growing", "silent", "first tower"],
)
def test_towers_pass_only_on_results_that_were_compared(project, old, new, code, words):
    source = (DOCUMENTED / "bidaf.py").read_text().replace(old, new)
    result = check(project, source, "--stack", "tf1.10", "--", "{devices}", "fixed")
    assert (result.code, words in result.stdout) == (code, True), result.stdout


LOOP = """
import sys, jax, jax.numpy as jnp, numpy as np
n = jax.device_count()
data = np.random.default_rng(0).normal(size=[40, n, 8 // n, 3]).astype("float32")
gradient = jax.grad(lambda w, x: ((x @ w - 1) ** 2).mean())
def step(w, count, x):
    return w - 0.1 * jax.lax.pmean(gradient(w, x), "i"), count + 1
def penalty(w, count, x):
    return w - 0.1 * jax.lax.psum(gradient(w, x), "i"), count + 1
step, penalty = jax.pmap(step, "i"), jax.pmap(penalty, "i")
w, count = jnp.zeros([n, 3]), jnp.zeros(n, int)
for x in data:
    w, count = (penalty if count[0] == CHOSEN else step)(w, count, x)
"""


def test_a_step_that_a_counter_chooses_is_checked(project):
    result = check(project, LOOP.replace("CHOSEN", "30"), *ON_JAX)
    first = result.check["findings"][0]
    assert (first["cause"], first["function"]) == ("scale", "penalty"), result.stdout


@slow
def test_a_step_that_never_ran_is_named(project):
    result = check(project, LOOP.replace("CHOSEN", "99") + "assert count[0] == 40", *ON_JAX)
    expected = (0, ["compiled functions that never ran: penalty()"])
    assert (result.code, result.check["not_reached"]) == expected, result.stdout


@slow
def test_a_second_stage_after_a_slow_first_one_is_checked(project):
    later = """
import time
for _ in range(400):
    began = time.process_time()
    while time.process_time() < began + 0.005: pass
    w, count = step(w, count, x)
jax.pmap(lambda w, x: w - gradient(w, x))(w, x)
"""
    source = LOOP.replace("CHOSEN", "99").replace('jax.pmap(penalty, "i")', "None") + later
    assert causes(check(project, source, *ON_JAX))[0] == "not-reduced"


@slow
def test_a_script_is_not_blamed_for_what_skipping_did(project):
    """Its test needs all 40 steps, and by chance it is made only on several devices."""
    only_trained = "assert n == 1 or len({float(v) for v in seen}) > 30"
    source = LOOP.replace("CHOSEN", "99").replace("for x in data:", "seen = []\nfor x in data:")
    result = check(project, f"{source}    seen.append(w[0, 0])\n{only_trained}", *ON_JAX)
    assert (result.code, "only if steps are skipped" in result.stdout) == (0, True), result.stdout


@slow
def test_a_script_that_needs_two_devices_is_compared_with_those(project):
    source = LOOP.replace("CHOSEN", "99").replace("data =", "assert n > 1, 'too few'\ndata =")
    result = check(project, source + "print(w[0])", *ON_JAX, devices="2,4")
    verdicts = [run["verdict"] for run in result.check["runs"]]
    assert (result.code, verdicts) == (0, ["skipped", "passed", "passed"]), result.stdout
    assert "gives the same answer on 2, 4 " in result.stdout


@slow
def test_each_process_gets_its_arguments_and_its_variables(project):
    start = """import sys
assert (sys.argv[1], os.environ["PLACE"]) == (str(16 // HOSTS), f"{RANK}/{HOSTS}"), sys.argv
assert sys.argv[2].startswith("127.0.0.1:") and sys.argv[3] == "{other}"
mesh ="""
    flags = [
        "--env",
        "PLACE={rank}/{processes}",
        "--",
        "{16//processes}",
        "{coordinator}",
        "{other}",
    ]
    result = check_job(project, "jax_hosts", [("mesh =", start)], *flags)
    assert (result.code, "several processes" in result.check["compared"]) == (0, True), (
        result.stdout
    )


@slow
def test_a_process_that_hangs_is_named(project):
    change = ("        print(", "        __import__('time').sleep(999 * RANK)\n        print(")
    result = check_job(project, "jax_hosts", [change], "--deadline", "25")
    assert (causes(result), "process 1 of 2 did not end" in result.stdout) == (["hangs"], True)


LATER_CALLBACK = """
class Score(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        if epoch == 1:
            self.model.predict(x[:1], verbose=0)
"""


@slow
def test_a_callback_of_the_second_epoch_runs(project):
    calls = "model.fit(x, y, batch_size=16, epochs=3, callbacks=[Score()])"
    result = check(project, script(backend="jax", before=LATER_CALLBACK, calls=calls))
    (finding,) = result.check["findings"]
    assert (finding["cause"], finding["function"]) == ("raises", "on_epoch_end")


@slow
def test_a_batch_that_was_never_split_is_blamed_on_the_input(project):
    change = ("strategy.experimental_distribute_dataset(data.take(ROWS)", "(data.take(ROWS)")
    summed = ("** 2, 1))", "** 2, 1), global_batch_size=16)")
    result = check_job(project, "tf_job", [change, summed, ("8 * N", "16")])
    assert causes(result)[0] == "not-split", result.stdout


@slow
def test_without_a_sandbox_the_job_is_said_not_to_be_compared(project):
    result = check(project, LOOP.replace("CHOSEN", "99"), *ON_JAX, "--no-sandbox")
    assert (result.code, "first weights" in result.check["not_compared"]) == (0, True)
    assert not list(result.out.rglob("job-*"))


@slow
def test_a_gate_resumes_a_job_on_both_stacks(user):
    fault = FAULTS["pmap_job, the checkpoint keeps the device axis"]
    source = (JOBS / "pmap_job.py").read_text()
    for old, new in fault["changes"]:
        source = source.replace(old, new)
    (user.folder / "job.py").write_text(source)
    flags = ["sharded_slice_clamp", "--devices", "2", "--script", "job.py"]
    result = user.stored("gate", "jax0.12.0", "jax0.12.1", *flags)
    assert (result.code, "restored from the checkpoint of 2" in result.stdout) == (0, True), (
        result.stdout
    )


ORBAX = """
import orbax.checkpoint as ocp, os
with ocp.StandardCheckpointer() as saver:
    saver.save(os.path.abspath("saved"), {"w": np.asarray(w)KEPT})
"""


@slow
@pytest.mark.parametrize(("kept", "code"), [("", 1), ("[0]", 0)], ids=["all copies", "one copy"])
def test_a_checkpoint_that_the_script_never_loads_is_loaded_on_one_device(project, kept, code):
    result = check(project, LOOP.replace("CHOSEN", "99") + ORBAX.replace("KEPT", kept))
    assert (result.code, causes(result)) == (code, ["checkpoint"] * code), result.stdout
    assert code or "loading checkpoints" in result.check["compared"]


@slow
@pytest.mark.parametrize(
    "line",
    [
        "import tensorboardX; tensorboardX.SummaryWriter('logs').add_scalar('size', size, 0)",
        "import wandb; wandb.init(mode='disabled'); wandb.log({'size': size})",
        "import wandb; wandb.init(mode='offline').log({'size': size})",
    ],
    ids=["tensorboardX", "wandb disabled", "wandb offline"],
)
def test_what_goes_to_a_tracker_is_compared(project, line):
    source = f"{LOOP.replace('CHOSEN', '99')}size = float(abs(w).sum())\n{line}"
    result = check(project, source, "--stack", "jax+wandb==0.32.0+tensorboardX==2.6.5")
    assert causes(result) == ["reporting"], result.stdout
