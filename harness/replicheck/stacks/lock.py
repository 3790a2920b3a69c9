"""`stacks lock`: solves each stack.toml into its locks, and the default base into its own."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from replicheck.catalog.catalog import Catalog
from replicheck.model.lock import read_lock, write_lock
from replicheck.provision import locking
from replicheck.provision.containers import base_lock
from replicheck.support import paths
from replicheck.support.cancellation import Stopped, stop_on_signals
from replicheck.support.errors import BadInput, MachineError


def write_locks(catalog: Catalog, names: Sequence[str]) -> Iterator[Path]:
    """Writes all locks of the named stacks, or else the missing and stale ones. Yields each."""
    due = {
        path: recipe
        for folder in catalog.named_stack_folders(names)
        for path, recipe in folder.recipes().items()
        if names or not path.exists() or read_lock(path).inputs != recipe.digest
    }
    for path in due:
        if path.is_relative_to(paths.PACKAGE):
            raise BadInput(
                f"{path.parent.name} is a part of the installed package, which is never written "
                "to; copy it under a new name into a stacks/ folder beside your --cases"
            )
    with stop_on_signals() as stop:
        for path, recipe in due.items():
            try:
                write_lock(path, locking.solve(recipe, stop))
            except Stopped:
                raise MachineError(
                    f"stopped before {paths.display_path(path)} was written"
                ) from None
            yield path


def write_base_locks() -> Iterator[Path]:
    """Writes the locks of the default base of images again, with the newest packages."""
    with stop_on_signals() as stop:
        try:
            yield from base_lock.renew(stop)
        except Stopped:
            raise MachineError("stopped before the base's lock was written") from None
