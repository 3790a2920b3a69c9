"""`replicheck report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from replicheck.report.write_report import Format, write_report

app = typer.Typer()


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")],
    since: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="Open on what changed since this.")
    ] = None,
    kind: Annotated[
        Format | None,
        typer.Option("--format", help="Default: by the suffix of --out, else markdown."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="Default: print it.")] = None,
) -> None:
    """Merge runs, or the shards of a sweep, into one report. It exits as the whole would."""
    text, decision = write_report(runs, since or (), kind, out)
    if not out:
        sys.stdout.buffer.write(text.encode())
    raise typer.Exit(decision.exit_code)
