"""The values that a script records, and their file."""

import io
import zipfile
from collections import OrderedDict
from typing import Any, Dict, Mapping

import numpy as np

# The host compares these in memory, so they are bounded.
MAX_BYTES = 16 * 1024 * 1024
MAX_NAMES = 10000
MAX_NAME_LENGTH = 300


class Values:
    def __init__(self) -> None:
        self._arrays: Dict[str, Any] = OrderedDict()
        self._bytes = 0

    def add(self, name: str, value: Any) -> None:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
            raise ValueError(
                f"record: a name is 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.80}"
            )
        if isinstance(value, Mapping):
            for key in value:
                self.add(f"{name}/{key}", value[key])
            return
        if name in self._arrays:
            raise ValueError(f"record: {name!r} is recorded twice; put the step in the name")
        array = np.array(value)
        if array.dtype.name.startswith(("bfloat", "float8")):
            array = array.astype(np.float32)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"record: {name!r} holds {array.dtype}, not numbers")
        if self._bytes + array.nbytes > MAX_BYTES or len(self._arrays) == MAX_NAMES:
            raise ValueError(
                f"record: {name!r} is past a cell's limit of "
                f"{MAX_BYTES >> 20} MiB in {MAX_NAMES} values"
            )
        self._bytes += array.nbytes
        self._arrays[name] = array

    def save(self, path: str) -> None:
        # Not np.savez, which takes names as keywords and so has names of its own.
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in list(self._arrays.items()):
                buffer = io.BytesIO()
                np.save(buffer, array, allow_pickle=False)
                archive.writestr(name + ".npy", buffer.getvalue())
