"""`stacks list | lock | build | prune`."""

import contextlib
import shutil
from collections.abc import Sequence
from typing import get_args

from replicheck import paths
from replicheck.catalog.expectation import DeviceKind
from replicheck.catalog.folders import Catalog
from replicheck.catalog.lock import read_lock, write_lock
from replicheck.catalog.stack import Stack, StackFolder
from replicheck.cli import progress
from replicheck.cli.terminal import err, out, plain, say, table
from replicheck.containers.engine import connect, engine_errors
from replicheck.containers.images import prune_images
from replicheck.containers.sweep import sweep
from replicheck.errors import BadInput, MachineTrouble
from replicheck.execute import reuse
from replicheck.execute.runtime import Provenance
from replicheck.gpus.fit import on_these_cards
from replicheck.provision import locking, prefix, pruning
from replicheck.record import wording
from replicheck.stopping import Stopped, stop_on_signals
from replicheck.text import megabytes
from replicheck.venue import Venue


def _named(catalog: Catalog, names: Sequence[str]) -> list[StackFolder]:
    named = {stack.name: stack for stack in (catalog.stack_folder(n, "STACK") for n in names)}
    return list(named.values()) or catalog.stack_folders


def list_stacks(catalog: Catalog, device_kind: DeviceKind) -> None:
    listing = table("stack", "alias", "python", "download", "state", "description")
    listing.columns[0].no_wrap = True
    for folder in catalog.stack_folders:
        size, state = "", f"no {device_kind} lock for this platform"
        try:
            stack = catalog.stack(folder.name, device_kind)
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


def build(catalog: Catalog, names: Sequence[str], venue: Venue) -> None:
    stacks = [catalog.stack(folder.name, venue.device_kind) for folder in _named(catalog, names)]
    if not names:  # what a run here would skip; a stack that is named may be meant for another host
        stacks = [on_these_cards(stack, venue.inventory) for stack in stacks]
    failures = [stack.unavailable for stack in stacks if stack.unavailable]
    stacks = [stack for stack in stacks if not stack.unavailable]
    if stacks and not names:
        while failures:
            say(err, f"skipped: {failures.pop(0)}")
    built: dict[str, Provenance] = {}
    with stop_on_signals() as stop, contextlib.closing(venue.open_runtime(stop)) as runtime:

        def prepare(stack: Stack) -> str | None:
            try:
                built[stack.name] = runtime.prepare(stack)
            except MachineTrouble as error:
                return str(error)
            return None

        with contextlib.suppress(Stopped):
            failures += progress.build_stacks(stacks, runtime, prepare, stop)
        if stop.is_set():
            failures.append("stopped before every stack was built")
    for stack in stacks:
        if stack.name in built:
            say(out, f"{stack.name}  {built[stack.name].get('image') or prefix.prefix_of(stack)}")
    unverified = (b for b in built.values() if b.get("base_verified") is False)
    for name, digest in {b["base_image"]: b["base_digest"] for b in unverified}.items():
        say(err, wording.unverified_base(name, digest))
    if failures:
        raise MachineTrouble("\n".join(dict.fromkeys(failures)))


def prune(catalog: Catalog, everything: bool, *, images: bool) -> None:
    folders = [] if everything else catalog.stack_folders
    stacks = [catalog.stack(f.name, kind) for f in folders for kind in get_args(DeviceKind)]
    locks = {prefix.prefix_of(stack): stack.lock.digest for stack in stacks if stack.lock}
    results: list[tuple[object, bool]] = []
    if images:
        with contextlib.closing(connect()) as client, engine_errors("removing images"):
            sweep(client)
            results += prune_images(client, keep=locks.values())
    results += pruning.prune(keep=locks, downloads=everything)
    if reuse.kept_outcomes().exists():
        shutil.rmtree(reuse.kept_outcomes(), ignore_errors=True)
        results.append((reuse.kept_outcomes(), True))
    for name, removed in results:
        say(out, f"removed {name}" if removed else f"kept {name}: it is in use")
    if not results:
        say(out, "Nothing to remove.")
