"""The table of runtimes. A new one is a module beside this one, and a row here.

Every command reads the table, so a runtime's module is imported only when it is opened.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from replicheck.execute.options import RunOptions
    from replicheck.execute.runtimes.base import Runtime


@dataclass(frozen=True)
class RuntimeKind:
    """A value of `--runtime`."""

    open: Callable[[RunOptions, threading.Event], Runtime]
    # A container takes --base-image and --memory, and cannot use an interpreter of the host.
    is_container: bool


def _open_local(options: RunOptions, stop: threading.Event) -> Runtime:
    from replicheck.execute.runtimes.local import LocalRuntime

    return LocalRuntime(stop, options.workers + 1, options.cell_settings)


def _open_docker(options: RunOptions, stop: threading.Event) -> Runtime:
    from replicheck.execute.runtimes.docker import DockerRuntime

    return DockerRuntime(stop, options.base_image, options.memory_bytes, options.cell_settings)


RUNTIMES = {
    "local": RuntimeKind(_open_local, is_container=False),
    "docker": RuntimeKind(_open_docker, is_container=True),
}

# The flags and the record's schema take their choices from this type.
if TYPE_CHECKING:
    RuntimeName = str
else:
    RuntimeName = Literal[tuple(RUNTIMES)]

ExecutorName = Literal["local", "slurm"]
