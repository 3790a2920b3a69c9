"""Finds the missing and truncated files of a built stack, and says how to repair it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from replicheck.model.lock import Lock, write_lock
from replicheck.model.stack import Stack
from replicheck.provision import bytecode, installers, manifest, package_files
from replicheck.provision.package_files import FileSizes, UnreadableList
from replicheck.support import paths
from replicheck.support.errors import MachineError

Problems = dict[str, str]  # each path in the prefix, and what is wrong with it


def describe(stack: Stack, prefix: Path, stop: threading.Event) -> str | None:
    """Checks a prefix, and returns a message with the repair command, or None if it is intact."""
    assert stack.lock
    try:
        problems = _problems(prefix, stack.lock, stop)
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


def _problems(prefix: Path, lock: Lock, stop: threading.Event) -> Problems:
    """Finds the damaged files. An intact prefix that has no manifest is given one."""
    if known := manifest.read(prefix):
        changed = dict(manifest.differences(prefix, known))
        return _confirmed(prefix, changed, stop)
    # Without a manifest, the packages' own lists tell. They have no sizes for bytecode.
    try:
        changed = dict(package_files.differences(prefix, _installed_files(prefix, lock)))
    except UnreadableList as error:
        return {str(error.file.relative_to(prefix)): "is missing or cut short"}
    found = manifest.of(prefix)
    for folder, sizes in found.items():
        if folder.endswith("__pycache__"):
            changed |= {f"{folder}/{name}": "is not checked yet" for name in sizes}
    problems = _confirmed(prefix, changed, stop)
    if not problems:
        with contextlib.suppress(OSError):  # a cache that is read-only is checked this way again
            manifest.write(prefix, found)
    return problems


def _confirmed(prefix: Path, changed: Problems, stop: threading.Event) -> Problems:
    """Keeps only the changes that are damage.

    Python rewrites cached bytecode and can do without it, so bytecode is damaged only if it exists
    and does not load.
    """
    problems = {path: problem for path, problem in changed.items() if not bytecode.is_cached(path)}
    if problems:
        return problems
    if not os.access(prefix / "bin/python", os.X_OK):
        return {"bin/python": "is not executable"}
    try:
        return dict.fromkeys(bytecode.unloadable(prefix, list(changed), stop), "is cut short")
    except installers.CallFailed:  # the bytecode that Python itself starts with is bad
        return {"bin/python": "does not start"}


def _installed_files(prefix: Path, lock: Lock) -> FileSizes:
    """Returns the files that the locked packages put into the prefix, and their sizes."""
    sizes: dict[str, set[int]] = {}
    for folder, listed in _package_lists(prefix, lock):
        for name, allowed in listed.items():
            sizes.setdefault(os.path.normpath(f"{folder}/{name}"), set()).update(allowed)
    return {path: sizes[path] for path in sizes if not installers.is_for_embedding(path)}


def _package_lists(prefix: Path, lock: Lock) -> Iterator[tuple[str, FileSizes]]:
    """Yields a folder, and one locked package's files relative to it."""
    for file in lock.conda:
        record = prefix / "conda-meta" / f"{installers.conda_name(file)}.json"
        yield ".", package_files.of_conda_package(record)
    minor = ".".join(lock.packages["python"].split(".")[:2])
    site = f"lib/python{minor}/site-packages"
    installed = {
        canonicalize_name(folder.stem.rpartition("-")[0]): folder
        for folder in (prefix / site).glob("*.dist-info")
    }
    for release in lock.releases:
        wanted = prefix / site / f"{release.name}-{release.version}.dist-info"
        folder = installed.get(canonicalize_name(release.name), wanted)
        yield site, package_files.of_wheel(folder / "RECORD")
