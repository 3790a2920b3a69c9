"""A cell's log, which keeps the start and the end of any amount of output, and no secret."""

from collections.abc import Callable
from pathlib import Path

from replicheck.support import secrets

HEAD_BYTES = TAIL_BYTES = 512 * 1024


class CappedLog:
    """Writes the head of the output at once, and the tail on `close`. The middle is dropped."""

    def __init__(self, path: Path, echo: Callable[[bytes], None] | None = None) -> None:
        self._echo = echo
        self._file = path.open("wb", buffering=0)
        self._received = 0
        self._tail = bytearray()
        self._filter = secrets.StreamFilter()

    def write(self, data: bytes) -> None:
        self._add(self._filter.pass_on(data))

    def _add(self, data: bytes) -> None:
        if self._echo:
            self._echo(data)
        room = max(0, HEAD_BYTES - self._received)
        self._received += len(data)
        self._file.write(data[:room])
        self._tail += data[room:]
        del self._tail[:-TAIL_BYTES]

    def close(self) -> None:
        with self._file:
            self._add(self._filter.rest())
            dropped = self._received - HEAD_BYTES - len(self._tail)
            if dropped > 0:
                self._file.write(f"\n[replicheck: {dropped} bytes of output dropped]\n".encode())
            self._file.write(self._tail)
