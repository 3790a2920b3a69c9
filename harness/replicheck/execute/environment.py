"""The fixed environment that every cell starts from, whatever the caller's is."""

import os
from pathlib import Path, PurePath

from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell

# An old OpenBLAS crashes or miscomputes on a CPU that it does not know, unless told which it is.
_INHERITED = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_ON_GPUS = {
    "JAX_PLATFORMS": "cuda,cpu",  # JAX raises if one that is named here fails to start
    # TF32 keeps 10 bits of a float32, far outside the tolerance.
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "float32",
    # A cell may use both frameworks, and each would take most of the card.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


def inherited() -> dict[str, str]:
    """The few variables that a cell takes from the caller."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def environment(
    cell: Cell,
    lease: Lease,
    python: PurePath,
    scratch: PurePath,
    probe: PurePath,
    home: PurePath | None = None,
    own_packages: PurePath | None = None,
) -> dict[str, str]:
    """The cell's environment variables.

    The paths are as the cell sees them. `probe` is a folder that holds the probe alone, and `home`
    takes the place of the user's home for a workload that uses that. `own_packages` is the folder
    in which those of the stack's project are built.
    """
    variables = inherited() | {
        "PATH": f"{python.parent}:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(scratch / "home"),
        "TMPDIR": str(scratch / "tmp"),
        "USER": "replicheck",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": "0",
        "PYTHONNOUSERSITE": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "TF_NUM_INTRAOP_THREADS": "1",
        # Without these two, the frameworks ask a cloud's metadata server what they run on.
        "NO_GCE_CHECK": "true",
        "JAX_PLATFORMS": "cpu",
        "CUDA_VISIBLE_DEVICES": ",".join(lease.uuids),
    }
    if own_packages:
        del variables["PYTHONNOUSERSITE"]
        variables["PYTHONUSERBASE"] = str(own_packages)
        variables["PATH"] = variables["PATH"].replace(":", f":{own_packages / 'bin'}:", 1)
    workload = cell.workload
    if workload.framework:  # otherwise the script, the user's shell or keras.json chooses
        variables["KERAS_BACKEND"] = workload.framework.backend
    if workload.uses_home:
        variables["HOME"] = str(home or Path.home())
    variables |= workload.variables
    own_path = filter(None, workload.variables.get("PYTHONPATH", "").split(os.pathsep))
    variables["PYTHONPATH"] = os.pathsep.join([str(probe), *map(os.path.abspath, own_path)])
    if cell.device_kind == "gpu":
        variables |= _ON_GPUS
    return variables
