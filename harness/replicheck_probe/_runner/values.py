"""The values that a script records, and their file."""

import io
import os
import sys
import threading
import zipfile
from collections import OrderedDict
from typing import Any, Dict, List, Mapping, Optional, Tuple

import numpy as np

# The host compares these in memory, so they are bounded.
MAX_BYTES = 16 * 1024 * 1024
MAX_NAMES = 10000
MAX_NAME_LENGTH = 300
# The least relative noise to assume in half precision. Each replica rounds for itself, which no
# run on one device shows.
ROUNDING = {"float16": 2.0**-12, "bfloat16": 2.0**-9}


class Refused(Exception):
    """A name or a value that `record` does not take."""

    def __init__(self, error: Exception) -> None:
        super().__init__(*error.args)
        self.as_builtin = error


class Values:
    """The recorded arrays by name, in the order of recording."""

    def __init__(self) -> None:
        self.arrays: Dict[str, Any] = OrderedDict()
        self.empty: List[str] = []  # the names of dicts that held nothing
        self.rounding = 0.0  # the ROUNDING of the least precise value
        self._bytes = 0

    def add(self, name: str, value: Any) -> None:
        """Adds a value, or each array in a nest. Raises `Refused`."""
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
            problem = f"a name is 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.80}"
            raise Refused(ValueError(f"record: {problem}"))
        value = _opened(value)
        if isinstance(value, Mapping) and value:
            for key in value:
                if value[key] is not None:
                    self.add(f"{name}/{key}", value[key])
        elif isinstance(value, (list, tuple)) and _shape(value) is None:
            for index, item in enumerate(value):
                if item is not None:
                    self.add(f"{name}/{index}", item)
        elif not isinstance(value, Mapping):
            self._add_array(name, np.array(value))
        else:
            self.empty.append(name)

    def _add_array(self, name: str, array: Any) -> None:
        if name in self.arrays:
            raise Refused(
                ValueError(f"record: {name!r} is recorded twice; put the step in the name")
            )
        self.rounding = max(self.rounding, ROUNDING.get(array.dtype.name, 0.0))
        if array.dtype.name.startswith(("bfloat", "float8")):
            array = array.astype(np.float32)
        if array.dtype.kind not in "biufc":
            raise Refused(TypeError(f"record: {name!r} holds {array.dtype}, not numbers"))
        if self._bytes + array.nbytes > MAX_BYTES or len(self.arrays) >= MAX_NAMES:
            limit = f"{MAX_BYTES >> 20} MiB in {MAX_NAMES} values"
            raise Refused(ValueError(f"record: {name!r} is past a cell's limit of {limit}"))
        self._bytes += array.nbytes
        self.arrays[name] = array

    def save(self, path: str) -> None:
        save_arrays(path, list(self.arrays.items()))


def save_arrays(path: str, arrays: List[Tuple[str, Any]]) -> None:
    """Writes an .npz file. A reader never sees half of it."""
    draft = f"{path}.{threading.get_ident()}"
    # Not np.savez, which takes names as keywords and so has names of its own.
    with zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays:
            buffer = io.BytesIO()
            np.save(buffer, array, allow_pickle=False)
            archive.writestr(name + ".npy", buffer.getvalue())
    os.replace(draft, path)


def _opened(value: Any) -> Any:
    """Returns the fields of an object that holds arrays, and the numbers of a random key."""
    jax: Any = sys.modules.get("jax")
    if isinstance(value, (Mapping, list, tuple, np.ndarray, np.generic, int, float, complex)):
        return value
    if jax and str(getattr(value, "dtype", "")).startswith("key"):
        return jax.random.key_data(value)
    if type(value).__name__ == "IndexedSlices":
        return sys.modules["tensorflow"].convert_to_tensor(value)
    if type(value).__name__ == "PerReplica":
        return dict(enumerate(value.values))
    if hasattr(value, "__array__"):
        return value
    fields = {name: getattr(value, name) for name in getattr(value, "__dataclass_fields__", ())}
    if hasattr(jax and jax.tree_util, "tree_flatten_with_path"):
        leaves = jax.tree_util.tree_flatten_with_path(value)[0]
        if value is not None and all(path for path, _ in leaves):
            fields = {"/".join(map(key_name, path)): leaf for path, leaf in leaves}
            return {name: leaf for name, leaf in fields.items() if not callable(leaf)}
    return fields or value


def key_name(key: Any) -> str:
    """Returns one part of a leaf's path in a JAX tree."""
    return str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key))))


def _shape(value: Any) -> Optional[Tuple[int, ...]]:
    """Returns the shape of `value` as one array, or None if it holds a dict or is ragged."""
    if value is None or isinstance(_opened(value), Mapping):
        return None
    if not isinstance(value, (list, tuple)):
        return tuple(getattr(value, "shape", ()))
    shapes = {_shape(item) for item in value} or {()}
    shape = shapes.pop()
    if shapes or shape is None:
        return None
    return (len(value), *shape)
