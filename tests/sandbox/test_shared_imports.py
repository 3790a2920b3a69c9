"""A script's runs share one import of a framework, and each gets what its own would have given."""

import json

import psutil
import pytest

from desk import WAIT, ran_to_its_end
from samples import eventually, is_gone, python_of

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow


def forked(result):
    outcomes = result.out.glob("cells/*/script/*/*/outcome.json")
    return {bool(json.loads(file.read_text()).get("forked")) for file in outcomes}


def test_a_variable_that_is_set_before_the_import_takes_effect(on_each_system):
    desk = on_each_system
    desk.stack = python_of("jax")
    desk.without_privilege("" if desk.means == "namespaces" else "unshare")
    source = """
    import importlib.util, os, sys
    assert importlib.util.find_spec("jax") and "jax" not in sys.modules
    os.mkdir("made-only-once")
    os.environ["JAX_ENABLE_X64"] = "1"
    import jax.numpy as jnp
    assert jnp.zeros(1).dtype == "float64"
    open("result", "w").write("private")
    """
    result = desk.check(source)
    ran_to_its_end(result)
    assert forked(result) == {desk.means == "namespaces"}


def test_a_variable_that_follows_the_devices_is_never_that_of_another_run(jax_desk):
    source = """
    import os, sys
    os.environ["JAX_ENABLE_X64"] = str(int(sys.argv[1] == "2"))
    import jax, replicheck_probe
    assert jax.config.jax_enable_x64 == (jax.device_count() == 2)
    replicheck_probe.record("x", jax.pmap(lambda x: x + 1.5)(jax.numpy.ones(jax.device_count()))[0])
    """
    result = jax_desk.check(source, arguments=["{devices}"])
    assert result.code == 0, result.stdout


def test_a_module_of_the_script_is_not_replaced_by_one_that_the_framework_needs(jax_desk):
    (jax_desk.work / "opt_einsum.py").write_text("is_own = True\npaths = contract_path = None")
    result = jax_desk.check("import jax, opt_einsum\nassert opt_einsum.is_own")
    assert forked(result) == {False}
    assert "is_own" not in result.outcome.get("message", "")


def test_a_failure_before_any_step_is_confirmed_in_a_new_process(jax_desk):
    result = jax_desk.check("import jax, sys\nraise ValueError('its own')")
    assert (result.outcome["message"], forked(result)) == ("its own", {False})


def test_keras_reads_the_home_folder_and_writes_nothing_there(desk):
    desk.stack = python_of("current")
    source = """
    import keras, os
    assert keras.src.backend.config.keras_home() == os.path.expanduser("~/.keras")
    assert "KERAS_HOME" not in os.environ
    """
    result = desk.check(source)
    ran_to_its_end(result)
    assert forked(result) == {True}


@slow
@pytest.mark.parametrize("by", ["the user", "the script"])
def test_the_settings_of_keras_are_those_that_the_script_sees(desk, by):
    desk.stack, settings = python_of("current"), '{"backend": "jax"}'
    (desk.home / ".keras").mkdir()
    (desk.home / ".keras/keras.json").write_text(settings if by == "the user" else "{}")
    source = f"""
    import os
    open(os.path.expanduser("~/.keras/keras.json"), "w").write({settings!r})
    import keras
    assert keras.backend.backend() == "jax"
    """
    result = desk.check(source)
    ran_to_its_end(result)
    assert forked(result) == {by == "the user"}


def test_a_killed_command_leaves_no_process_and_no_private_file(jax_desk):
    desk = jax_desk
    with desk.waiting_check(f"import jax\nopen('model', 'w').write('private'){WAIT}") as command:
        processes = psutil.Process(command.pid).children(True)
        command.kill()
        eventually(lambda: all(is_gone(process.pid) for process in processes))
    assert not list(desk.tmp.glob("*/private"))
    desk.check("")  # which finds the temporary folder empty
