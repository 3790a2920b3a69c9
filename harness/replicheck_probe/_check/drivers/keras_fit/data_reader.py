"""Reads the first batches of a script's data and the last of its epoch, without training."""

import itertools
import math
import sys
import time
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from replicheck_probe._check.drivers.keras_fit.data import (
    ARRAYS,
    DATASET,
    ONE_BATCH,
    SEQUENCE,
    Data,
)
from replicheck_probe._check.tensorflow import nests
from replicheck_probe._frameworks.private.tensorflow import REPLICA_SPECS, datasets_behind
from replicheck_probe._hooks.errors import Unsupported

_KERAS_BATCH_SIZE = 32
_SECONDS_TO_FIND_THE_END = 5.0


class DataSource(NamedTuple):
    """The data of one phase, as the script describes it to Keras."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    batch_size: Optional[int] = None
    steps: Optional[int] = None  # in an epoch
    epochs: int = 1
    shuffle: bool = False
    rows: Optional[range] = None  # those of the arrays that `validation_split` leaves it
    is_one_batch: bool = False


def sources(method: str, given: Dict[str, Any]) -> Dict[str, DataSource]:
    """Returns the data of a call with these arguments, by phase."""
    arrays: List[Any] = [given.get(name) for name in ("x", "y", "sample_weight")]
    batch_size = given.get("batch_size")
    if method != "fit":
        source = DataSource(arrays[0], arrays[1], arrays[2], batch_size, given.get("steps"))
        return {method: source._replace(is_one_batch=method.endswith("_on_batch"))}
    epochs = max(1, given.get("epochs", 1) - given.get("initial_epoch", 0))
    steps, shuffle = given.get("steps_per_epoch"), bool(given.get("shuffle", True))
    found = {"fit": DataSource(arrays[0], arrays[1], arrays[2], batch_size, steps, epochs, shuffle)}
    validation = given.get("validation_data")
    of_validation: Dict[str, Any] = {
        "batch_size": given.get("validation_batch_size") or batch_size,
        "steps": given.get("validation_steps"),
    }
    if validation is not None:
        parts = validation if isinstance(validation, (tuple, list)) else (validation,)
        found["validation"] = DataSource(*parts)._replace(**of_validation)
    elif given.get("validation_split") and _are_arrays(arrays[0]):
        total = nests.row_count(arrays[0])
        split = math.floor(total * (1.0 - given["validation_split"]))
        found["fit"] = found["fit"]._replace(rows=range(split))
        found["validation"] = DataSource(*arrays)._replace(
            rows=range(split, total), **of_validation
        )
    return found


def batch_size_of(source: DataSource) -> int:
    """Returns the size of its first batch. That uses up a batch of a generator."""
    if _are_arrays(source.x):
        rows, size = _rows_and_batch_size(source)
        return min(len(rows), size)
    return nests.row_count(next(_batches(source.x), None))


def read(source: DataSource, count: int) -> Data:
    """Returns the first `count` batches, and the last of the epoch if that has another size."""
    if _are_arrays(source.x):
        return _read_arrays(source, count)
    length = _length(source.x)
    limit = source.steps * source.epochs if source.steps and source.steps > 0 else None
    is_cut_by_limit = limit is not None and (length is None or limit < length)
    batches = _batches(source.x)
    first = list(itertools.islice(batches, min(count, limit or count)))
    sizes = [nests.row_count(batch) for batch in first]
    shapes = _declared_shapes(source.x)
    last, seen, state = None, length, "run"
    has_fixed_size = bool(shapes and shapes[0] and shapes[0][0])
    if len(first) < count or len(first) in (length, limit):
        seen = len(first)
    elif has_fixed_size:
        seen = limit if is_cut_by_limit else length
    elif _is_indexed(source.x) and length:
        last, seen = (None, limit) if is_cut_by_limit else (source.x[length - 1], length)
    else:
        # An endless dataset that repeats has its short batch within an epoch, or just after it.
        ahead = min(limit, source.steps + 1) if limit and source.steps else None
        last, seen, is_at_end = _scan(batches, sizes, ahead, length)
        if not is_at_end:
            last, state = _made_last_batch(source.x, first[0]), "made"
            seen = length
            if last is None:
                state = "not reached"
    if last is not None and 0 < nests.row_count(last) != sizes[0]:
        first.append(last)
        sizes.append(nests.row_count(last))
    total = sum(sizes) + (seen - len(sizes)) * sizes[0] if seen and sizes else None
    return Data(SEQUENCE if shapes is None else DATASET, first, sizes, total, state, shapes)


def _are_arrays(x: Any) -> bool:
    return all(hasattr(leaf, "shape") for leaf in nests.leaves(x))


def _rows_and_batch_size(source: DataSource) -> Tuple[range, int]:
    rows = range(nests.row_count(source.x)) if source.rows is None else source.rows
    if source.is_one_batch:
        return rows, len(rows)
    by_steps = source.steps and math.ceil(len(rows) / source.steps)
    return rows, int(source.batch_size or by_steps or _KERAS_BATCH_SIZE)


def _read_arrays(source: DataSource, count: int) -> Data:
    arrays = (source.x, source.y, source.sample_weight)
    rows, size = _rows_and_batch_size(source)
    if not rows:
        return Data(ARRAYS, [], [])
    if source.is_one_batch:
        return Data(ONE_BATCH, [nests.take(arrays, np.array(rows))], [size], size)
    lengths = list(filter(None, map(nests.row_count, nests.leaves(arrays))))
    if min(lengths) < rows.stop or (source.rows is None and max(lengths) > rows.stop):
        # Cut to a few batches, they would fit together.
        listed = " and ".join(map(str, dict.fromkeys(lengths)))
        raise Unsupported(f"the arrays of a Keras call have {listed} rows, which Keras refuses")
    order = np.arange(rows.start, rows.stop)
    if source.shuffle:
        np.random.RandomState(0).shuffle(order)
    if source.steps and source.steps > 0:
        order = order[: source.steps * source.epochs * size]
    full, rest = divmod(len(order), size)
    full = min(full, count)
    chosen = np.concatenate([order[: full * size], order[len(order) - rest :]])
    sizes = [size] * full + ([rest] if rest else [])
    return Data(ARRAYS, [nests.take(arrays, chosen)], sizes, len(order))


def _is_indexed(x: Any) -> bool:
    """Whether it is a `PyDataset` or a `Sequence`."""
    return hasattr(x, "__getitem__") and hasattr(x, "on_epoch_end")


def _length(x: Any) -> Optional[int]:
    """Returns the number of batches, if the data knows it."""
    if hasattr(x, "cardinality"):
        length = int(x.cardinality() if callable(x.cardinality) else x.cardinality)
        return length if length >= 0 else None
    if _is_indexed(x) and hasattr(x, "num_batches"):
        return x.num_batches  # type: ignore[no-any-return]
    return len(x) if hasattr(x, "__len__") else None


def _batches(x: Any) -> Iterator[Any]:
    if _is_indexed(x):
        if hasattr(x, "on_epoch_begin"):
            x.on_epoch_begin()
        return (x[index] for index in itertools.islice(itertools.count(), _length(x)))
    if not hasattr(x, "__iter__"):
        raise Unsupported(f"data of the type {type(x).__name__} cannot be read")
    if type(x).__module__.startswith("torch."):  # Keras takes its lists as (x, y)
        return (tuple(batch) if isinstance(batch, list) else batch for batch in x)
    return map(nests.joined, x)


def _declared_shapes(x: Any) -> Optional[List[Any]]:
    """Returns the shape of each array of a tf.data dataset, or None for other data."""
    if not hasattr(x, "element_spec") or "tensorflow" not in sys.modules:
        return None

    def shape_of(spec: Any) -> Any:
        is_distributed = not hasattr(spec, "shape")
        if is_distributed and type(spec).__name__ != REPLICA_SPECS.owner:
            raise Unsupported(f"a dataset of {type(spec).__name__} cannot be given to another run")
        shape = (REPLICA_SPECS.of(spec)[0] if is_distributed else spec).shape
        if shape.rank is None:
            return None
        return [None, *shape.as_list()[1:]] if is_distributed else shape.as_list()

    return [shape_of(spec) for spec in nests.leaves(x.element_spec)]


def _scan(
    batches: Iterator[Any], sizes: List[int], limit: Optional[int], length: Optional[int]
) -> Tuple[Any, int, bool]:
    """Reads on for a few seconds. Returns the last short batch, the count, and whether it ended."""
    began, seen, short = time.monotonic(), len(sizes), None
    goal = min(filter(None, (limit, length)), default=None)
    for batch in itertools.islice(batches, limit and max(0, limit - seen)):
        seen += 1
        if nests.row_count(batch) < sizes[0]:
            short = batch
        spent = time.monotonic() - began
        needed = spent * (goal - len(sizes)) / (seen - len(sizes)) if goal else spent
        if spent > _SECONDS_TO_FIND_THE_END / 10 and needed > _SECONDS_TO_FIND_THE_END:
            return short, seen, short is not None
    return short, seen, True


def _made_last_batch(dataset: Any, first: Any) -> Any:
    """Cuts the first batch to the size of the last, if tf.data knows the number of rows."""
    chain = list(datasets_behind(dataset)) if hasattr(dataset, "element_spec") else []
    length, size = _length(chain[0]) if chain else None, nests.row_count(first)
    for batched, rows_of in zip(chain, chain[1:]):
        if length and "Batch" in type(batched).__name__:
            rows = _length(rows_of) or 0
            is_plain = math.ceil(rows / size) == length
            return nests.take(first, np.arange(rows % size or size)) if is_plain else None
    return None
