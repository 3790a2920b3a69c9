"""Lists the top-level modules that a cell imports or looks for, so that a gate may skip it.

One that is not found counts too: another environment may have it.
"""

import os
import sys
from typing import Any, Iterable, Optional, Set

FILE = "imports.list"


class _Watcher:
    """An entry of `sys.meta_path` that finds nothing, and notes each name."""

    def __init__(self) -> None:
        self.names: Set[str] = set()
        self.file: Optional[str] = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        top = name.partition(".")[0]
        if top not in self.names:
            self.names.add(top)
            self.write([top])

    def write(self, names: Iterable[str]) -> None:
        """Writes each new name at once, since the cell may crash or hang."""
        if self.file:
            with open(self.file, "ab") as file:
                file.write(b"".join(os.fsencode(name) + b"\n" for name in names))


_watcher = _Watcher()


def watch() -> None:
    """Begins to note the names. A fork server calls it before it imports a framework."""
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def list_in(file: str) -> None:
    """Writes the names so far to the file, and from now on each new one."""
    watch()
    _watcher.names.update(name.partition(".")[0] for name in list(sys.modules))
    _watcher.file = file
    _watcher.write(sorted(_watcher.names))
