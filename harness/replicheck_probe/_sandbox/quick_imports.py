"""Lets Python import the stack's own packages without the tracer, while none of them has changed.

Importing TensorFlow makes 20,000 calls on paths, and to pause them would triple its time.
This skips only the redirection. The kernel's protection is the same for these calls.
"""

import importlib.machinery
import mmap
import os
import sys
from typing import Any

from replicheck_probe._system.system_calls import NOT_PAUSED


class QuickImports:
    """Make it before the fork, since the tracer and the script share its one byte."""

    def __init__(self, probe: str) -> None:
        prefixes = {sys.prefix, sys.base_prefix}
        self._stack = (*(os.path.join(prefix, "lib", "") for prefix in prefixes), probe)
        self._real_stack = [os.fsencode(os.path.realpath(folder)) for folder in self._stack]
        self._has_changed = mmap.mmap(-1, 1)

    def note_change(self, path: bytes) -> None:
        """The tracer calls this before the script changes a real path."""
        for folder in self._real_stack:
            if os.path.commonpath([folder, path]) in (folder, path):
                self._has_changed[0] = 1

    def install(self) -> None:
        loader, finders = (
            importlib.machinery.SourceFileLoader,
            sys.modules["_frozen_importlib_external"],
        )
        real_read, real_stat = loader.get_data, finders._path_stat

        def stat(path: str) -> os.stat_result:
            return os.stat(path, dir_fd=NOT_PAUSED) if self._is_unchanged(path) else real_stat(path)

        def read(own_loader: Any, path: str) -> bytes:
            if not self._is_unchanged(path):
                return real_read(own_loader, path)
            with open(os.open(path, os.O_RDONLY, dir_fd=NOT_PAUSED), "rb") as file:
                return file.read()

        vars(finders).update(_path_stat=stat)
        loader.get_data = read  # type: ignore[method-assign, assignment]

    def _is_unchanged(self, path: Any) -> bool:
        return isinstance(path, str) and path.startswith(self._stack) and not self._has_changed[0]
