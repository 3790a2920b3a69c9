"""Chooses the layers that the images of GPU stacks share: one for each CUDA or other large wheel.

The engine stores a layer once only if the layers below it are the same too. So every image has
them in one order, which starts with the wheels on which most locks agree.
"""

import collections
import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from replicheck.model.lock import Lock, PypiRelease
from replicheck.support import digests

_RECORDS = "lib/python3*/site-packages/*.dist-info/RECORD"
_LARGE_BYTES = 50 * 10**6
_MOST_LAYERS = 40  # an image can have about 125, the base's included
# Frameworks take one CUDA release of the first eight. They ask for particular releases of cuBLAS
# and cuDNN, and only some have the last three.
_CUDA_ORDER = (
    *("cufft", "cusolver", "cusparse", "nvjitlink"),
    *("cuda-runtime", "cuda-cupti", "cuda-nvcc", "cuda-nvrtc"),
    *("nccl", "cublas", "cudnn"),
    *("nvshmem", "cuda-cccl", "curand"),
)


@dataclass(frozen=True)
class Layer:
    """One wheel's layer, on top of a certain base and certain other layers."""

    release: PypiRelease
    key: str  # a digest of the base's id, the wheels below, and this wheel


def shared_layers(lock: Lock, base_id: str) -> list[Layer]:
    """Returns the image's layers from the lowest up. A stack without CUDA wheels has none."""
    if not lock.has_cuda:
        return []
    releases = [r for r in lock.pypi if r.is_cuda or r.size >= _LARGE_BYTES]
    layers, key = [], base_id
    for release in sorted(releases, key=_position)[:_MOST_LAYERS]:
        key = digests.of_data([key, release.files])[:16]
        layers.append(Layer(release, key))
    return layers


def _position(release: PypiRelease) -> tuple[int, int, str]:
    """Orders the known CUDA wheels first, and then the others from the largest down."""
    part = re.sub(r"^nvidia-|-cu\d+$", "", canonicalize_name(release.name))
    is_known = release.is_cuda and part in _CUDA_ORDER
    return _CUDA_ORDER.index(part) if is_known else len(_CUDA_ORDER), -release.size, release.name


def files_of(layers: Sequence[Layer], prefix: Path) -> list[list[str]]:
    """Returns each layer's files, as paths in the prefix.

    A layer has only files that are the same in every prefix. That leaves out those that the
    installer writes, bytecode, and those that two wheels bring.
    """
    by_package: dict[str, list[str]] = {}
    for record in {path.resolve() for path in prefix.glob(_RECORDS)}:
        place = record.parents[1].relative_to(prefix.resolve())
        rows = filter(None, csv.reader(record.read_text(encoding="utf-8").splitlines()))
        package = canonicalize_name(record.parent.name.partition("-")[0])
        by_package[package] = [
            f"{place}/{path}"
            for path, _, _ in rows
            if not path.startswith(("../", f"{record.parent.name}/")) and not path.endswith(".pyc")
        ]
    owners = collections.Counter(path for files in by_package.values() for path in files)
    listed = (by_package.get(canonicalize_name(layer.release.name), []) for layer in layers)
    return [[path for path in files if owners[path] == 1] for files in listed]
