"""`replicheck shell`."""

from typing import Annotated

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.cli.shared import flags
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.execute.options import RunOptions
from replicheck.provision.resolver import Resolver
from replicheck.run import selection
from replicheck.shell.cell_shell import open_shell

app = typer.Typer()


@app.command()
def shell(
    name: flags.CaseName,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]...")] = None,
    stack: flags.OneStack = None,
    python: flags.Python = None,
    devices: flags.OneCount = None,
    runtime: flags.Runtime = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    memory: flags.Memory = None,
    env: flags.CellEnv = None,
    cases: flags.CasesFolder = None,
) -> None:
    """Open a shell in a cell's environment. There, `python repro.py` gets the cell's devices."""
    options = RunOptions(runtime, device_kind, base_image, memory, env=env or ())
    resolver = Resolver(Catalog(cases), device_kind, python)
    (case,) = resolver.catalog.cases([name])
    cell = selection.one_cell(resolver, case, stack, None, devices, options)
    raise typer.Exit(open_shell(cell, options, command or (), TerminalProgress()))
