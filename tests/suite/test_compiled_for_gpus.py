"""The JAX cases compile for 2 and 4 GPUs. That shows no value: nothing is run on a GPU.

Each case runs on virtual devices, and XLA's GPU compiler gets the same partitioned programs. The
stack is the GPU build of `current`, a download of some gigabytes.
"""

import json
import re
import threading
from pathlib import Path

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.model.versions import unmet
from replicheck.provision import prefix
from samples import GUARD, ROOT

pytestmark = [pytest.mark.stacks, pytest.mark.slow]

STACK = Catalog().stack_folder("current", "").resolve("linux-64", "gpu")
ABORTING = "bitwise_reduce_unsupported"  # its repro does not survive the GPU's compiler
CASES = [
    case
    for case in Catalog().cases()
    if case.framework.adapter == "jax"
    and case.processes == 1
    and not unmet(case.requires, STACK.packages)
]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    hook = Path(__file__).with_name("compile_for_gpus")
    wrapper = tmp_path_factory.mktemp("gpu") / "python"
    with prefix.use_prefix(STACK, threading.Event()) as built:
        wrapper.write_text(
            f'#!/bin/sh\n[ "$1" = -m ] && PYTHONPATH="$PYTHONPATH:{hook}"\n'
            f'exec {built}/bin/python "$@"\n'
        )
        wrapper.chmod(0o755)
        yield wrapper


def compilations(result, cell):
    log = (result.out / cell["log"]).read_text()
    return [json.loads(line) for line in re.findall(r"\[compiled for GPUs\] (.*)", log)]


def run(project, python, name, *flags):
    flags += ("--stack", python, "--devices", "2,4", "--fresh")
    return project.run(name, *flags, cases=ROOT / "cases")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_compiles_for_gpus(project, python, case):
    result = run(project, python, case.name, *["--variant=fixed"] * (case.name == ABORTING))
    assert result.code == 0, result.stdout
    compiled = 0
    for cell in result.record["cells"]:
        if cell["verdict"] == "skipped":
            continue
        own = [one for one in compilations(result, cell) if not one.get("cpu_only")]
        compiled += len(own)
        assert {one["gpus"] for one in own} <= {
            cell["devices"],
            2,
        }  # some use a part of the devices
        # A repro whose error is a compiler's may get it from both compilers.
        if cell["outcome"]["kind"] != "raised" or cell.get("expected") is None:
            assert [one["error"] for one in own if one["error"]] == [], cell["id"]
    if not compiled:
        pytest.skip("it has no program for several devices without a callback or a LAPACK call")


def test_a_reducer_that_the_cpus_compiler_refuses_aborts_the_gpus(project, python):
    result = run(project, python, ABORTING, "--variant=repro")
    for devices in (2, 4):
        cell = result.cell("repro", devices)
        log = (result.out / cell["log"]).read_text()
        assert cell["outcome"]["signal"] == "SIGABRT"
        assert re.search(r"Check failed: reduction_kind.has_value.*xla::gpu::", log, re.S)


def test_a_program_that_no_gpu_can_compile_is_seen(project, python):
    script = """
import jax, numpy as np
call = jax.ffi.ffi_call("no_such_kernel", jax.ShapeDtypeStruct((3,), "float32"))
jax.pmap(call)(np.ones((2, 3), "float32"))
"""
    project.case("sample", GUARD, fixed=script)
    result = project.run("--stack", python, "--devices", "2", "--fresh")
    errors = [one["error"] or "" for one in compilations(result, result.cell("fixed", 2))]
    assert any("no_such_kernel" in error and "CUDA" in error for error in errors), errors
