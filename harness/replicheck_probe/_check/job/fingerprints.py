"""Sums up batches and weights in a few numbers, by which the host compares two runs of a job."""

import base64
import functools
import zlib
from typing import Any, Iterable, List, NamedTuple, Sequence

import numpy as np

_HASHED_COLUMNS = 16384  # of a row
_SAMPLED_NUMBERS = 2048  # of a weight
_SKETCH_SIZE = 32
_BITS_OF_ONE = 0x3F800000  # as a float32
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class BatchPrint(NamedTuple):
    """The fields of the trace's `RealCall` that describe its batch."""

    size: int
    rows: str
    paired: int
    arrays: List[str]
    widths: List[int]


def of_batch(arrays: Sequence[Any]) -> BatchPrint:
    """Hashes each row of a batch, whose arrays have their rows along the first axis.

    Zeros at the end of a row do not count, since a batch of texts is padded to its longest. Blank
    rows that a mask leaves out do not count either.
    """
    main = max(arrays, key=lambda array: array.size, default=None)
    if main is None or not main.size:
        return BatchPrint(0, "", 0, [], [])
    tables = [_table(array) for array in arrays if len(array) == len(main) and array.size]
    width = max(table.shape[1] for table in tables)  # a mask of ones may be as wide as the tokens
    widest = (table for table in tables if table.shape[1] == width)
    is_blank = np.all([(table == table[:, :1]).all(1) for table in widest], 0) & (width > 1)
    if is_blank.any() and any(_is_mask(other, is_blank) for other in tables):
        tables, is_blank = [other[~is_blank] for other in tables], is_blank[~is_blank]
    hashes = [_mixed(t.dot(_factors(t.shape[1])) + np.uint64(n)) for n, t in enumerate(tables, 1)]
    whole = _mixed(np.sum(hashes, 0, np.uint64))
    rows, widths = _as_text(whole, is_blank), [table.shape[1] for table in tables]
    of_arrays = [_as_text(own, False) for own in hashes]
    return BatchPrint(len(whole), rows, int(whole.sum()), of_arrays, widths)


def sketch_of_weights(arrays: Iterable[Any]) -> List[float]:
    """Returns a sketch of samples of the arrays. Their order does not matter."""
    total, count = np.zeros(_SKETCH_SIZE), 0
    with np.errstate(all="ignore"):
        for count, array in enumerate(arrays, 1):  # noqa: B007 (read after the loop)
            sample = array.reshape(-1)[:: array.size // _SAMPLED_NUMBERS | 1].astype(np.float64)
            total += sample.dot(_signs()[: sample.size])
    return total.tolist() if count else []


def moments(array: Any) -> List[float]:
    """Returns a weight's size, its norm, and two sums that tell one random draw from another.

    None depends on the order of its numbers, which sharding by hand may change.
    """
    flat = array.reshape(-1)
    sums = np.zeros(3)
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, 1 << 20):
            part = flat[start : start + (1 << 20)].astype(np.float64)
            sums += part.dot(part), part.sum(), part.dot(np.abs(part))
        typical = np.sqrt(sums[0] / max(flat.size, 1)) or 1.0
        return [flat.size, float(np.sqrt(sums[0])), float(sums[1]), float(sums[2] / typical)]


def _as_text(hashes: Any, is_blank: Any) -> str:
    short = np.where(is_blank, 0, (hashes >> np.uint64(32)) | np.uint64(1)).astype("<u4")
    return base64.b64encode(short.tobytes()).decode("ascii")


def _is_mask(table: Any, is_blank: Any) -> bool:
    """Whether an array begins with 1 in each real row, and has only zeros in the others."""
    ones = np.isin(table[~is_blank, 0], (1, _BITS_OF_ONE))
    return bool(ones.all() and not table[is_blank].any())


def _table(array: Any) -> Any:
    """Returns a row of whole numbers for each row."""
    table = array.reshape(len(array), -1)
    table = table[:, :: table.shape[1] // _HASHED_COLUMNS | 1]
    if table.dtype.kind in "OSU":
        table = np.vectorize(lambda item: zlib.crc32(repr(item).encode()))(table)
    elif table.dtype.kind not in "biu":
        table = np.ascontiguousarray(table.real, np.float32).view(np.uint32)
    return table.astype(np.uint64)


def _mixed(numbers: Any) -> Any:
    numbers = (numbers ^ (numbers >> np.uint64(31))) * _MIXER
    return numbers ^ (numbers >> np.uint64(29))


@functools.lru_cache(maxsize=64)
def _factors(count: int) -> Any:
    return _mixed(_mixed(np.arange(1, count + 1, dtype=np.uint64) * _MIXER)) | np.uint64(1)


@functools.lru_cache(maxsize=None)
def _signs() -> Any:
    """Random signs, but for a factor with which a sketch has about the norm of its sample."""
    shape = (2 * _SAMPLED_NUMBERS, _SKETCH_SIZE)
    return (np.random.RandomState(0).randint(2, size=shape) * 2 - 1) / np.sqrt(_SKETCH_SIZE)
