"""Leaves the CUDA libraries out of a project's stack for virtual devices, which load none."""

import dataclasses
import re

from replicheck.model.stack import Stack
from replicheck.model.versions import package_name

# What `tensorflow[and-cuda]` and `jax[cuda12]` add. Other packages of NVIDIA's are imported.
_LIBRARY = re.compile(
    r"jax-cuda\d+-(plugin|pjrt)|nvidia-(cuda-(cccl|crt|cupti|nvcc|nvrtc|runtime)|cublas|cudnn|cufft"
    r"|curand|cusolver|cusparse|nccl|nvjitlink|nvshmem|nvvm)(-cu\d+)?"
)
# These are linked against the libraries, and do not import without them.
_LINKED = re.compile(r"torch|paddlepaddle-gpu|cupy.*|.*-cu(da)?\d+")
LEFT_OUT = "its CUDA libraries are left out, since virtual devices do not use them"


def without_cuda(stack: Stack) -> Stack:
    lock = stack.lock
    if not lock:
        return stack
    names = {package_name(release.name) for release in lock.pypi}
    libraries = set(filter(_LIBRARY.fullmatch, names))
    if not libraries or any(map(_LINKED.fullmatch, names - libraries)):
        return stack
    packages = {name: version for name, version in lock.packages.items() if name not in libraries}
    pypi = tuple(release for release in lock.pypi if package_name(release.name) not in libraries)
    return dataclasses.replace(
        stack,
        packages=packages,
        lock=lock.model_copy(update={"packages": packages, "pypi": pypi}),
        notes=tuple(dict.fromkeys([*stack.notes, LEFT_OUT])),
    )
