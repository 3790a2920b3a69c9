"""`replicheck stacks`."""

from pathlib import Path
from typing import Annotated

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.cli.shared import flags
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.terminal import plain, say, stdout, table
from replicheck.execute.options import RunOptions
from replicheck.execute.runtimes.table import RuntimeName
from replicheck.stacks.archive import archive_stacks
from replicheck.stacks.build import build_stacks
from replicheck.stacks.kernels import write_kernel_files
from replicheck.stacks.lock import write_base_locks, write_locks
from replicheck.stacks.prune import prune_stacks
from replicheck.stacks.status import stack_statuses
from replicheck.support import paths
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path
from replicheck.support.text import megabytes

app = typer.Typer(name="stacks", help="List, lock, build and prune stacks.", no_args_is_help=True)


@app.command("list")
def list_stacks(device_kind: flags.Kind = "cpu", cases: flags.CasesFolder = None) -> None:
    """List the stacks, their download sizes and whether they are built or damaged."""
    statuses, damage = stack_statuses(Catalog(cases), device_kind)
    states = {
        "stale lock": "needs `stacks lock`",
        "no lock": f"no {device_kind} lock for this platform",
    }
    listing = table("stack", "alias", "python", "download", "state", "description")
    listing.columns[0].no_wrap = True
    for status in statuses:
        spec = status.folder.spec
        size = "" if status.download_size is None else megabytes(status.download_size)
        state = states.get(status.state, status.state)
        row = (
            status.folder.name,
            ", ".join(spec.aliases),
            spec.python,
            size,
            state,
            spec.description,
        )
        listing.add_row(*map(plain, row))
    stdout.print(listing)
    for message in damage:
        say(stdout, f"\n{message}")
    say(stdout, f"\nCache: {paths.cache()}")


@app.command()
def lock(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STACK]...", help="Default: the locks that are missing or stale."),
    ] = None,
    base: Annotated[
        bool, typer.Option("--base", help="Lock the default base of images again, and no stack.")
    ] = False,
    cases: flags.CasesFolder = None,
) -> None:
    """Solve stack.toml into locks, and write them beside it."""
    if base and names:
        raise BadInput("--base: locks no stack; give it without their names")
    has_written = False
    for path in write_base_locks() if base else write_locks(Catalog(cases), names or ()):
        say(stdout, f"wrote {display_path(path)}")
        has_written = True
    if not has_written:
        say(stdout, "Every lock is up to date.")


@app.command()
def kernels(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STACK]...", help="Default: those whose GPU lock has changed."),
    ] = None,
    cases: flags.CasesFolder = None,
) -> None:
    """Read a GPU lock's CUDA libraries, and store which GPUs and drivers they need."""
    has_written = False
    for path in write_kernel_files(Catalog(cases), names or (), TerminalProgress()):
        say(stdout, f"wrote {display_path(path)}")
        has_written = True
    if not has_written:
        say(stdout, "The kernels of every GPU lock have been read.")


@app.command()
def build(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[STACK]...", help="Default: all.")
    ] = None,
    runtime: flags.Runtime = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    cases: flags.CasesFolder = None,
) -> None:
    """Build stacks now, and repair damaged ones. A run builds what it needs by itself."""
    catalog, options = Catalog(cases), RunOptions(runtime, device_kind, base_image)
    for name, place in build_stacks(catalog, names or (), options, TerminalProgress()):
        say(stdout, f"{name}  {place}")


@app.command()
def prune(
    everything: Annotated[
        bool, typer.Option("--all", help="Remove every built stack, and the downloads too.")
    ] = False,
    runtime: Annotated[RuntimeName, typer.Option(help="With docker, remove images too.")] = "local",
    cases: flags.CasesFolder = None,
) -> None:
    """Remove kept outcomes, and stacks that no lock names any more. One in use stays."""
    results = prune_stacks(Catalog(cases), everything, RunOptions(runtime))
    for name, is_removed in results:
        say(stdout, f"removed {name}" if is_removed else f"kept {name}: it is in use")
    if not results:
        say(stdout, "Nothing to remove.")


@app.command()
def archive(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new archive, or one to add to.")],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[STACK]...", help="Default: all.")
    ] = None,
    runtime: Annotated[
        RuntimeName, typer.Option(help="With docker, copy the base images too.")
    ] = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    cases: flags.CasesFolder = None,
) -> None:
    """Copy every locked file into DIR. With REPLICHECK_ARCHIVE=DIR, those stacks build offline."""
    catalog, options = Catalog(cases), RunOptions(runtime, device_kind, base_image)
    for stack in archive_stacks(catalog, folder, names or (), options, TerminalProgress()):
        size = megabytes(stack.size)
        say(stdout, f"{stack.name}  {stack.files} files, {size}; {stack.added} added")
