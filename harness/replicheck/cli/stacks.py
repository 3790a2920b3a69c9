"""`stacks list | lock | build | prune`."""

import contextlib
from collections.abc import Sequence

from replicheck import paths
from replicheck.catalog.folders import Catalog
from replicheck.catalog.lock import read_lock, write_lock
from replicheck.catalog.stack import Stack, StackFolder
from replicheck.cli import progress
from replicheck.cli.terminal import err, out, plain, say, table
from replicheck.errors import BadInput, MachineTrouble
from replicheck.execute.local import LocalRuntime
from replicheck.provision import locking, prefix, pruning
from replicheck.stopping import Stopped, stop_on_signals
from replicheck.text import megabytes


def _named(catalog: Catalog, names: Sequence[str]) -> list[StackFolder]:
    named = {stack.name: stack for stack in (catalog.stack_folder(n, "STACK") for n in names)}
    return list(named.values()) or catalog.stack_folders


def list_stacks(catalog: Catalog) -> None:
    listing = table("stack", "alias", "python", "download", "state", "description")
    listing.columns[0].no_wrap = True
    for folder in catalog.stack_folders:
        size, state = "", "not for this platform"
        try:
            stack = catalog.stack(folder.name, "cpu")
            if stack.lock:
                size = megabytes(stack.lock.download_size)
                state = "not built" if prefix.needs_building(stack) else "built"
        except BadInput:
            state = "needs `stacks lock`"
        spec = folder.spec
        row = (folder.name, ", ".join(spec.aliases), spec.python, size, state, spec.description)
        listing.add_row(*map(plain, row))
    out.print(listing)
    say(out, f"\nCache: {paths.cache()}")


def lock(catalog: Catalog, names: Sequence[str]) -> None:
    due = {
        path: recipe
        for folder in _named(catalog, names)
        for path, recipe in folder.recipes().items()
        if names or not path.exists() or read_lock(path).inputs != recipe.digest
    }
    for path in due:
        if path.is_relative_to(paths.PACKAGE):
            raise BadInput(
                f"{path.parent.name} is a part of the installed package, which is never written "
                "to; copy it under a new name into a stacks/ folder beside your --cases"
            )
    if not due:
        say(out, "Every lock is up to date.")
    with stop_on_signals() as stop:
        for path, recipe in due.items():
            try:
                write_lock(path, locking.solve(recipe, stop))
            except Stopped:
                raise MachineTrouble(f"stopped before {paths.shown(path)} was written") from None
            say(out, f"wrote {paths.shown(path)}")


def build(catalog: Catalog, names: Sequence[str]) -> None:
    resolved = [catalog.stack(folder.name, "cpu") for folder in _named(catalog, names)]
    stacks = [stack for stack in resolved if stack.lock]
    failures = [stack.unavailable for stack in resolved if stack.unavailable]
    if not names:
        for reason in failures:
            say(err, f"skipped: {reason}")
        failures = []
    with stop_on_signals() as stop, contextlib.closing(LocalRuntime(stop)) as runtime:

        def prepare(stack: Stack) -> str | None:
            try:
                runtime.prepare(stack)
            except MachineTrouble as error:
                return str(error)
            return None

        failures += progress.build_stacks(stacks, runtime, prepare, stop)
        if stop.is_set():
            failures.append("stopped before every stack was built")
    if failures or not stacks:
        raise MachineTrouble("\n".join(failures) or "no stack is locked for this platform")
    for stack in stacks:
        say(out, f"{stack.name}  {prefix.prefix_of(stack)}")


def prune(catalog: Catalog, everything: bool) -> None:
    current = [] if everything else [catalog.stack(f.name, "cpu") for f in catalog.stack_folders]
    keep = [prefix.prefix_of(stack) for stack in current if stack.lock]
    results = list(pruning.prune(keep, downloads=everything))
    for folder, removed in results:
        say(out, f"removed {folder}" if removed else f"kept {folder}: it is in use")
    if not results:
        say(out, "Nothing to remove.")
