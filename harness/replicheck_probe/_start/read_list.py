"""Lists the paths that a case reads, from Python, native code or a child, for the outcome cache.

The list is a file of entries that each end in a NUL byte: a letter, then an absolute path. `r` is
opened or executed, and `s` is looked up. `?` is a call whose path could not be read. The cell opens
the list itself first, so an empty list means that it could not be traced.
"""

import contextlib
import os
from typing import Set

from replicheck_probe._system.exchange import Exchange
from replicheck_probe._system.paused_call import PausedCall
from replicheck_probe._system.system_calls import ACCESS, ENTER, EXECUTE, LINK, LOOK_UP, OPEN
from replicheck_probe._system.tracer import Tracer

FILE = "reads.list"
_LETTERS = {OPEN: b"r", EXECUTE: b"r", LINK: b"r", LOOK_UP: b"s", ACCESS: b"s", ENTER: b"s"}


class ReadList:
    def __init__(self, exchange: Exchange) -> None:
        self.tracer = Tracer(_LETTERS)
        self._path = exchange.path(FILE)
        self._listed: Set[bytes] = set()

    def start_in_child(self) -> None:
        with contextlib.suppress(OSError):
            self.tracer.pause_calls()
            os.close(os.open(self._path, os.O_RDONLY))

    def handle(self, call: PausedCall) -> None:
        if call.kind.effect == OPEN and (call.flags & os.O_WRONLY or call.name == "creat"):
            return
        index = call.kind.paths[0]
        try:
            path = call.path(index)
            if not path:  # the call is about a descriptor that is open already
                return
            folder = b"" if path.startswith(b"/") else call.folder_of(index) + b"/"
            entry = _LETTERS[call.kind.effect] + folder + path
        except OSError:
            entry = b"?"
        if entry not in self._listed:
            self._listed.add(entry)
            with open(self._path, "ab") as listing:
                listing.write(entry + b"\0")

    def clean_up(self) -> None:
        """A list leaves nothing behind."""
