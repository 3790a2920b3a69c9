"""The fixed environment that every cell starts from, whatever the caller's is."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from replicheck.gpus.leases import Lease
from replicheck.model.cell import Cell
from replicheck.model.versions import unmet
from replicheck.support import paths, secrets
from replicheck.support.errors import BadInput

# An old OpenBLAS crashes or miscomputes on a CPU that it does not know, unless told which it is.
# On some hosts an all-reduce hangs without a setting such as NCCL_P2P_DISABLE.
_INHERITED = re.compile(r"OPENBLAS_CORETYPE|OPENBLAS_L2_SIZE|NCCL_\w+")
_RESERVED = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "JAX_PLATFORMS", "PYTHONHOME")
_AS_ON_GPUS = {
    # TF32 keeps 10 bits of a float32, far outside the tolerance.
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "float32",
    # A cell may use both frameworks, and each would take most of the card.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
# TF_DETERMINISTIC_OPS is not among them: it makes correct code raise.
_DETERMINISTIC = {"TF_CUDNN_DETERMINISTIC": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
# XLA aborts on a flag that it does not know, and both frameworks read the same variable.
_XLA_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
_HAVE_THAT_FLAG = {"jax": ">=0.4.28", "tensorflow": ">=2.19"}
_KERNEL_CACHE_BYTES = 4 << 30  # the most that the driver allows


@dataclass(frozen=True)
class CellSettings:
    """What a run's options change in each of its cells."""

    variables: Mapping[str, str] = field(default_factory=dict)  # of --env
    # Whether virtual devices get the checks and the variables that GPUs always get.
    as_on_gpus: bool = False

    def are_gpu_like(self, cell: Cell) -> bool:
        return self.as_on_gpus or cell.device_kind == "gpu"


def parse_variables(texts: Iterable[str]) -> dict[str, str]:
    """Reads the values of `--env`. A bare name takes the caller's value."""
    variables = {}
    for text in texts:
        name, given, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise BadInput(f'--env: "{text}" is neither NAME=VALUE nor NAME')
        if name in _RESERVED:
            raise BadInput(f"--env: {name} is set by replicheck, to give each run its devices")
        if not given and name not in os.environ:
            raise BadInput(f"--env: {name} is not set; write {name}=VALUE")
        variables[name] = value if given else os.environ[name]
        secrets.note_passwords_in(variables[name])
        if not given or secrets.is_secret_name(name):
            secrets.note(variables[name])
    return variables


def inherited() -> dict[str, str]:
    """The few variables that a cell takes from the caller."""
    return {name: value for name, value in sorted(os.environ.items()) if _INHERITED.fullmatch(name)}


def kernel_cache() -> Path:
    """The folder in which NVIDIA's driver keeps what it has compiled from PTX, for all cells."""
    folder = paths.cache() / "cuda-kernels"
    with contextlib.suppress(OSError):  # the driver works without it
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def environment(
    cell: Cell,
    lease: Lease,
    settings: CellSettings,
    python: PurePath,
    scratch: PurePath,
    probe: PurePath,
    own_packages: PurePath | None = None,
) -> dict[str, str]:
    """The cell's environment variables.

    The paths are as the cell sees them. `probe` is a folder that holds the probe alone, and
    `own_packages` is the folder in which those of the stack's project are built.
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
        # Without these three, the frameworks ask a cloud's metadata server what they run on.
        "NO_GCE_CHECK": "true",
        "TPU_SKIP_MDS_QUERY": "1",
        "JAX_PLATFORMS": _jax_platforms(cell),
        "CUDA_VISIBLE_DEVICES": ",".join(lease.uuids),
        "CUDA_CACHE_PATH": str(kernel_cache()),
        "CUDA_CACHE_MAXSIZE": str(_KERNEL_CACHE_BYTES),
    }
    if own_packages:
        del variables["PYTHONNOUSERSITE"]
        variables["PYTHONUSERBASE"] = str(own_packages)
        variables["PATH"] = variables["PATH"].replace(":", f":{own_packages / 'bin'}:", 1)
    workload = cell.workload
    if workload.access:
        variables["HOME"] = str(Path.home())
    chosen = {**settings.variables, **workload.variables}
    variables |= chosen
    if workload.framework:  # otherwise the script, the user's shell or keras.json chooses
        variables["KERAS_BACKEND"] = workload.framework.backend
    own_path = filter(None, chosen.get("PYTHONPATH", "").split(os.pathsep))
    variables["PYTHONPATH"] = os.pathsep.join([str(probe), *map(os.path.abspath, own_path)])
    if settings.are_gpu_like(cell):
        variables |= _AS_ON_GPUS
        if not workload.framework:
            variables = _with_determinism(cell, variables)
    return variables


def _jax_platforms(cell: Cell) -> str:
    """Returns the variables that choose JAX's platforms for the cell.

    JAX raises if a named platform fails to start, and uses what it has if none is named. A script
    that trains with TensorFlow may load its data with a JAX that has no CUDA.
    """
    if cell.device_kind == "cpu":
        return "cpu"
    return "cuda,cpu" if cell.workload.framework else ""


def _with_determinism(cell: Cell, variables: Mapping[str, str]) -> dict[str, str]:
    """Asks for GPU kernels that repeat, since a script's runs are compared with each other."""
    packages, own = cell.stack.packages, dict(_DETERMINISTIC, **variables)
    if not unmet({n: need for n, need in _HAVE_THAT_FLAG.items() if n in packages}, packages):
        own["XLA_FLAGS"] = f"{_XLA_DETERMINISTIC} {own.get('XLA_FLAGS', '')}".strip()
    return own
