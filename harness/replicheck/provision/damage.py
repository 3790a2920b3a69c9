"""Finds the missing and truncated files of a built stack, and says how to repair it."""

import contextlib
import os
import threading
from pathlib import Path

from replicheck.model.lock import write_lock
from replicheck.model.stack import Stack
from replicheck.provision import bytecode, installers, manifest
from replicheck.support import paths
from replicheck.support.errors import MachineError

Problems = dict[str, str]  # each path in the prefix, and what is wrong with it


def describe(stack: Stack, prefix: Path, stop: threading.Event) -> str | None:
    """Checks a prefix, and returns a message with the repair command, or None if it is intact."""
    assert stack.lock
    try:
        problems = _problems(prefix, stop)
    except OSError as error:
        if not prefix.exists():
            return None
        raise MachineError(f"stack {stack.name} could not be checked: {error}") from None
    if not problems or not prefix.exists():  # it may have been pruned meanwhile
        return None
    # The command needs the lock, and the prefix's copy may be among the lost files.
    with contextlib.suppress(OSError):
        write_lock(prefix / manifest.LOCK, stack.lock)
    path = min(problems)
    others = f" ({len(problems)} files are damaged)" if len(problems) > 1 else ""
    return (
        f"stack {stack.name} is damaged; repair it with `{_repair_command(stack, prefix)}`: "
        f"{prefix / path} {problems[path]}{others}"
    )


def _repair_command(stack: Stack, prefix: Path) -> str:
    """Returns the command that builds the stack again.

    Only a built-in stack is given by its own name. Any other is given by its prefix's name, since
    its reference may need other flags, or resolve to other versions by now.
    """
    if not (stack.recipe and (paths.BUILT_IN / "stacks" / stack.name).is_dir()):
        return f"replicheck stacks build {prefix.name}"
    kind = " --device-kind gpu" if stack.gpu else ""
    return f"replicheck stacks build {stack.name}{kind}"


def _problems(prefix: Path, stop: threading.Event) -> Problems:
    """Finds the files that differ from the manifest, and keeps those that are damaged.

    Python rewrites cached bytecode and can do without it, so bytecode is damaged only if it exists
    and does not load.
    """
    sizes = manifest.read(prefix)
    if sizes is None:
        return {manifest.MANIFEST: "cannot be read"}
    changed = dict(manifest.differences(prefix, sizes))
    problems = {path: problem for path, problem in changed.items() if not bytecode.is_cached(path)}
    if problems:
        return problems
    if not os.access(prefix / "bin/python", os.X_OK):
        return {"bin/python": "is not executable"}
    try:
        return dict.fromkeys(bytecode.unloadable(prefix, list(changed), stop), "is cut short")
    except installers.CallFailed:  # the bytecode that Python itself starts with is bad
        return {"bin/python": "does not start"}
