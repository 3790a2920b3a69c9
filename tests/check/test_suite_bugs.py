"""`check` finds the suite's bugs in data, resuming and processes, in scripts that are no cases."""

from pathlib import Path

import pytest
from keras_scripts import check, found, script

pytestmark = [pytest.mark.stacks, pytest.mark.slow]

SCRIPTS = Path(__file__).parent / "suite_bugs"
ON_TWO_HOSTS = ("--devices", "4", "--processes", "2")
ON_OLD_JAX = ("--devices", "4", "--stack", "jax0.4.38")
# Each bug: the command that meets it, the cause that `check` gives, and its further flags.
# eval_padding_scored and checkpoint_keeps_device_axis are among the faults in jobs/faults.toml.
BUGS = {
    "autoshard_take_per_worker": ("tf_workers_data take", "dropped-rows"),
    "autoshard_too_few_files": ("tf_workers_data one-file", "raises"),
    "autoshard_zip_mispairs": ("tf_workers_data zip", "dropped-rows"),
    "data_shard_ignores_mesh": ("keras_hosts model-axis-first", "dropped-rows", *ON_TWO_HOSTS),
    "device_put_float64_refused": ("jax_hosts_resumed float64", "raises"),
    "device_put_unreadable_shards": ("jax_hosts_resumed saves-first-weights", "raises"),
    "distributed_iterator_checkpoint": ("tf_saved_iterator", "raises"),
    "last_batch_one_process": ("keras_hosts short-batch", "hangs", "--deadline", "120"),
    "orbax_host_local_arrays": ("jax_hosts_resumed host-local", "raises"),
    "orbax_position_of_first_process": ("jax_hosts_resumed own-position", "data-position"),
    "predict_several_processes": ("keras_hosts predict", "raises"),
    "random_weights_follow_mesh": ("drawn_on_a_mesh", "initialization", *ON_OLD_JAX),
    "workers_shuffle_apart": ("tf_workers_data unseeded", "same-rows"),
}


def check_command(project, command, *flags):
    name, *arguments = command.split()
    return check(project, (SCRIPTS / f"{name}.py").read_text(), *flags, "--", *arguments)


@pytest.mark.parametrize("case", BUGS)
def test_a_bug_is_found_with_its_cause(project, case):
    command, cause, *flags = BUGS[case]
    result = check_command(project, command, *flags)
    causes = {finding["cause"] for finding in result.check["findings"]}
    assert (result.code, causes) == (1, {cause}), result.stdout
    assert cause != "raises" or case in result.check["runs"][-1]["matches"], result.stdout


@pytest.mark.parametrize(
    ("command", "aspect"),
    [
        ("tf_workers_data files", "batches"),
        ("tf_workers_data zip fixed", "trained weights"),
        ("tf_workers_data unseeded fixed", "trained weights"),
        # It imports JAX before Keras, and its steps must be seen on one device too.
        ("keras_hosts short-batch fixed", "trained weights"),
        ("jax_hosts_resumed fixed", "resuming"),
    ],
)
def test_a_script_that_avoids_the_bug_agrees(project, command, aspect):
    result = check_command(project, command)
    assert (result.code, aspect in result.check["compared"]) == (0, True), result.stdout


def test_an_error_that_data_parallel_causes_on_one_device_too_is_a_finding(project):
    """Before 3.15, Keras asks the missing sample weights for their shape."""
    source = script(backend="jax", calls="model.train_on_batch(x[:16], y[:16])")
    result = check(project, source, "--stack", "tf2.22-keras3.14-jax0.12.1")
    assert (result.code, found(result)) == (1, {("train_on_batch", "raises")}), result.stdout
