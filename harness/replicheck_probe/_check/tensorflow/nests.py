"""Batches as scripts have them: dicts, lists and tuples of dense, ragged and sparse arrays."""

import importlib
import sys
from typing import Any, Callable, List, Mapping

import numpy as np

from replicheck_probe._check.script.shared_store import SharedStore
from replicheck_probe._hooks.errors import Unsupported


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies `function` to each array, and keeps the nesting."""
    if nest is None:
        return None
    if _is_plain_list(nest):
        return function(np.array(nest))
    if isinstance(nest, Mapping):
        return {key: map_leaves(function, value) for key, value in nest.items()}
    if isinstance(nest, (list, tuple)):
        items = [map_leaves(function, value) for value in nest]
        return items if isinstance(nest, list) else tuple(items)
    return function(nest)


def unshared(nest: Any) -> Any:
    """Returns the same values in new dicts and lists."""
    return sys.modules["tensorflow"].nest.map_structure(lambda leaf: leaf, nest)


def leaves(nest: Any) -> List[Any]:
    found: List[Any] = []
    map_leaves(found.append, nest)
    return found


def row_count(nest: Any) -> int:
    """Returns the batch size: the length of the first array that has one."""
    for leaf in leaves(nest):
        shape: Any = getattr(leaf, "shape", ())
        if len(shape):
            return int(leaf.nrows() if _is_tf(leaf, "RaggedTensor") else shape[0])
    return 0


def take(nest: Any, rows: Any) -> Any:
    """Returns these rows of each array."""

    def of_leaf(leaf: Any) -> Any:
        if not len(getattr(leaf, "shape", ())):
            return leaf
        tf: Any = sys.modules.get("tensorflow")
        if _is_tf(leaf, "SparseTensor"):
            size = [1, *leaf.dense_shape.numpy()[1:]]
            starts = ([row] + [0] * (len(size) - 1) for row in rows)
            return tf.sparse.concat(0, [tf.sparse.slice(leaf, start, size) for start in starts])
        if _is_tf(leaf, "RaggedTensor", "Tensor"):
            return tf.gather(leaf, rows)
        if _is_scipy(leaf):
            return leaf.tocsr()[rows]
        if hasattr(leaf, "iloc"):  # Keras makes a column of a pandas Series
            return leaf.iloc[rows].to_numpy().reshape(len(rows), -1)
        ascending, order = np.unique(rows, return_inverse=True)  # as h5py needs them
        return np.asarray(leaf[ascending])[order]

    return map_leaves(of_leaf, nest)


def dense(leaf: Any) -> Any:
    """Returns the numbers of any leaf as a NumPy array."""
    if _is_tf(leaf, "RaggedTensor"):
        return leaf.flat_values.numpy()
    if _is_tf(leaf, "SparseTensor"):
        return leaf.values.numpy()
    return np.asarray(leaf)


def joined(nest: Any) -> Any:
    """Joins the replicas' parts of each distributed value, padded with zeros to the longest."""

    def of_leaf(leaf: Any) -> Any:
        tf: Any = sys.modules.get("tensorflow")
        if not (tf and isinstance(leaf, tf.distribute.DistributedValues)):
            return leaf
        parts = [part for part in leaf.values if row_count(part)] or [leaf.values[0]]
        if _is_tf(parts[0], "SparseTensor"):
            return tf.sparse.concat(0, parts, expand_nonconcat_dims=True)
        if isinstance(parts[0], tf.Tensor):
            gaps = np.max([part.shape for part in parts], 0) - [part.shape for part in parts]
            gaps[:, 0] = 0
            blank = tf.zeros([], parts[0].dtype)
            parts = [
                tf.pad(part, [[0, gap] for gap in own], constant_values=blank) if any(own) else part
                for part, own in zip(parts, gaps)
            ]
        return tf.concat(parts, 0)

    return map_leaves(of_leaf, nest)


def encode(nest: Any, shared: SharedStore) -> Any:
    """Stores the arrays, and returns JSON from which any release of NumPy can rebuild the nest."""
    if nest is None:
        return None
    if isinstance(nest, Mapping):
        return ["dict", [[key, encode(value, shared)] for key, value in nest.items()]]
    if isinstance(nest, (list, tuple)) and not _is_plain_list(nest):
        kind = "list" if isinstance(nest, list) else "tuple"
        return [kind, [encode(value, shared) for value in nest]]
    if _is_tf(nest, "RaggedTensor"):
        return ["ragged", encode((nest.flat_values, nest.nested_row_splits), shared)]
    if _is_tf(nest, "SparseTensor"):
        return ["sparse", encode((nest.indices, nest.values, nest.dense_shape), shared)]
    if _is_scipy(nest):
        matrix = nest.tocsr()
        parts = ((matrix.data, matrix.indices, matrix.indptr), np.array(matrix.shape))
        return ["scipy", encode(parts, shared)]
    array = np.asarray(nest)
    if array.dtype.kind != "O":
        return ["array", shared.store(array)]
    items = array.ravel().tolist()
    if all(isinstance(item, bytes) for item in items):
        return ["bytes", [[item.decode("latin-1") for item in items], array.shape]]
    if all(isinstance(item, (str, int, float)) for item in items):
        return ["objects", [items, array.shape]]
    raise Unsupported(f"a batch that holds a {type(nest).__name__} cannot be given to another run")


def decode(encoded: Any, shared: SharedStore) -> Any:
    if encoded is None:
        return None
    kind, content = encoded
    if kind == "array":
        return np.array(shared.load(content))
    if kind == "dict":
        return {key: decode(value, shared) for key, value in content}
    if kind in ("list", "tuple"):
        items = [decode(value, shared) for value in content]
        return items if kind == "list" else tuple(items)
    if kind in ("bytes", "objects"):
        items, shape = content
        items = [item.encode("latin-1") for item in items] if kind == "bytes" else items
        return np.array(items, dtype=object).reshape(shape)
    parts = decode(content, shared)
    if kind == "scipy":
        return importlib.import_module("scipy.sparse").csr_matrix(parts[0], tuple(parts[1]))
    tf = sys.modules["tensorflow"]
    if kind == "ragged":
        return tf.RaggedTensor.from_nested_row_splits(*parts)
    return tf.SparseTensor(*parts)


def _is_plain_list(nest: Any) -> bool:
    """Whether it is an array that is written as lists of numbers or strings."""
    if not (isinstance(nest, list) and nest):
        return False
    return isinstance(nest[0], (int, float, str, bytes)) or _is_plain_list(nest[0])


def _is_tf(leaf: Any, *classes: str) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(leaf, tuple(getattr(tf, name) for name in classes))


def _is_scipy(leaf: Any) -> bool:
    return hasattr(leaf, "tocsr")
