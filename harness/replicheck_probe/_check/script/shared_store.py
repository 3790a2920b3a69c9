"""What the first run of a script leaves for the others, so that all start from the same."""

import contextlib
import hashlib
import json
import os
import tempfile
from typing import Any, Callable, Dict

import numpy as np

Stored = Dict[str, Any]  # stands for an array in a JSON file


class SharedStore:
    """JSON files and arrays in the shared folder. Whichever run needs one first makes it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def has(self, name: str) -> bool:
        return os.path.exists(self._path(name + ".json"))

    def get(self, name: str) -> Any:
        """Returns the JSON value of this name, or None if no run has stored one."""
        if not self.has(name):
            return None
        with open(self._path(name + ".json"), encoding="utf-8") as file:
            return json.load(file)

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        """Returns the JSON value of this name, which `make` gives if no run has stored it."""
        if not self.has(name):
            text = json.dumps(make(), default=np.generic.item)  # a script's numbers may be NumPy's
            self._add(self._path(name + ".json"), text.encode("ascii"))
        return self.get(name)

    def store(self, array: Any) -> Stored:
        """Stores an array of numbers or text. Zeros and a second copy take no space."""
        if array.dtype.name.startswith(("bfloat", "float8")):
            array = array.astype(np.float32)
        stored: Stored = {"shape": list(array.shape), "dtype": array.dtype.str}
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if content.size and content.max():
            stored["file"] = digest(content.data)
            path = self._path(stored["file"])
            if not os.path.exists(path):
                self._add(path, content.data)
        return stored

    def load(self, stored: Stored) -> Any:
        """Returns the array. It is mapped from its file, and writing to it changes only a copy."""
        shape, dtype = tuple(stored["shape"]), np.dtype(stored["dtype"])
        if "file" not in stored:
            return np.zeros(shape, dtype)
        return np.asarray(np.memmap(self._path(stored["file"]), dtype, "c")).reshape(shape)

    def _add(self, path: str, content: Any) -> None:
        """Makes the whole file at once. If a run beside this one has made it, that one stays."""
        with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".draft") as draft:
            draft.write(content)
            draft.flush()
            with contextlib.suppress(FileExistsError):
                os.link(draft.name, path)

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)


def digest(content: Any) -> str:
    """Names some bytes. Two different arrays must never share a name, so a checksum will not do."""
    return hashlib.sha256(content).hexdigest()[:32]
