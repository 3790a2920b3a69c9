"""Shrinks a large array to a few numbers that still show how two such arrays differ."""

import functools
import zlib
from typing import Any

import numpy as np

# A prime, so that no layer's shape lines up with it.
SIZE = 251
_CHUNK = 512 * SIZE  # fits in a cache


def sketch(array: Any) -> Any:
    """Returns at most SIZE numbers for a NumPy array. A text stands for its checksum."""
    flat = np.asarray(array).ravel()
    if flat.dtype.kind in "OSU":
        flat = np.array([zlib.crc32(repr(item).encode()) for item in flat.tolist()], np.int64)
    elif flat.dtype.kind not in "biuc" and flat.dtype != np.float64:
        flat = flat.astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        return np.array(folded(flat, np))


def sketch_of_change(after: Any, before: Any) -> Any:
    """Returns a sketch of their difference, without making a second array of their size."""
    after, before = after.reshape(-1), before.reshape(-1)
    if after.dtype.kind == "b":
        return sketch(after != before)
    total = 0
    with np.errstate(all="ignore"):
        if after.size <= _CHUNK:
            return sketch(after - before)
        for number, sign in enumerate(_signs(-(-after.size // _CHUNK))):
            part = slice(number * _CHUNK, (number + 1) * _CHUNK)
            folded_part = sketch(after[part] - before[part])
            total += sign * np.pad(folded_part, (0, SIZE - folded_part.size), "constant")
    return total


def folded(flat: Any, numpy: Any) -> Any:
    """Sums the rows of SIZE numbers with random signs. `numpy` is the module that computes.

    That keeps norms and ratios, and unlike a sample it misses no row of an embedding.
    """
    if flat.size <= SIZE:
        return flat
    rows, rest = divmod(flat.size, SIZE)
    total = numpy.matmul(_signs(rows), flat[: rows * SIZE].reshape(rows, SIZE))
    return total + numpy.pad(flat[rows * SIZE :], (0, SIZE - rest), "constant")


def norm(array: Any) -> float:
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(np.abs(np.asarray(array) * 1.0).astype(np.float64).ravel()))


@functools.lru_cache(maxsize=None)
def _signs(count: int) -> Any:
    return np.random.RandomState(0).randint(2, size=count).astype(np.float32) * 2 - 1


def nudged(value: Any) -> Any:
    """Flips the last bit of each number but zero. That changes only how all else is rounded."""
    if value.dtype not in (np.float32, np.float64):
        return value
    bits = value.view(f"i{value.dtype.itemsize}")
    return np.asarray(bits ^ ((value != 0) & np.isfinite(value))).view(value.dtype)


def shifted(value: Any, share: float) -> Any:
    """Moves each number by up to a share of itself, in the same way in every run."""
    if value.dtype.kind in "biu":
        return value
    return (value * (1 + share * np.cos(1000 * value.astype(np.float64)))).astype(value.dtype)
