"""Repairs a damaged prefix by building it again, but never while a run uses it."""

import contextlib
import threading
from collections.abc import Iterator

from replicheck.model.lock import read_lock
from replicheck.model.stack import Stack
from replicheck.provision import manifest, prefix
from replicheck.support.cancellation import Stopped
from replicheck.support.errors import BadInput, MachineError

# A command that only checks the prefix, such as a second repair, holds it for a moment.
_ATTEMPTS = 5
_SECONDS_BETWEEN = 0.4


def stacks_in_cache() -> Iterator[Stack]:
    """Yields a stack for each built prefix, made from the copy of the lock inside it."""
    for file in sorted(prefix.prefixes().glob(f"*/{manifest.LOCK}")):
        with contextlib.suppress(BadInput, OSError):  # a run that finds it damaged writes it again
            lock = read_lock(file)
            name = file.parent.name.rpartition("-")[0]
            stack = Stack(name, name, packages=lock.packages, lock=lock)
            if prefix.prefix_of(stack) == file.parent:
                yield stack


def repair(stack: Stack, stop: threading.Event) -> bool:
    """Builds the stack's prefix again if it is damaged. Returns whether it was."""
    folder = prefix.prefix_of(stack)
    for _ in range(_ATTEMPTS):
        with prefix.in_use(folder, stop=stop):
            if not prefix.damage_of(stack, stop):
                return False
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(prefix.in_use(folder, alone=True))
            except BlockingIOError:
                if stop.wait(_SECONDS_BETWEEN):
                    raise Stopped from None
                continue
            prefix.rebuild(stack, stop)
            return True
    raise MachineError(
        f"stack {stack.name} is damaged, but a run is using it; "
        "stop that run or wait for its end, then give this command again"
    )
