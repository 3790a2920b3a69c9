"""`replicheck new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from replicheck.authoring.from_finding import case_of_finding
from replicheck.authoring.new_case import DEFAULT_FRAMEWORK, new_case
from replicheck.cli.shared import flags
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.terminal import say, stdout
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path

app = typer.Typer()


@app.command()
def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The name of the case, and of its folder.")
    ],
    framework: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"One of {', '.join(FRAMEWORKS)}. "
            f"Default: that of --from, else {DEFAULT_FRAMEWORK}.",
        ),
    ] = None,
    script: Annotated[
        Path | None, typer.Option("--from", metavar="SCRIPT", help="Start from this script.")
    ] = None,
    finding: Annotated[
        Path | None,
        typer.Option(metavar="SCRIPT", help="Start from this finding, in a sweep's findings/."),
    ] = None,
    stacks: Annotated[
        list[str] | None,
        typer.Option(
            "--stack",
            metavar="REF",
            help="Where it runs; may be repeated. Pins or a requirements file become a new stack.",
        ),
    ] = None,
    python: flags.Python = None,
    cases: flags.CasesFolder = None,
) -> None:
    """Start a case, from a working example, your script or a sweep's finding."""
    if finding and (framework or script):
        raise BadInput("--finding: has its own framework and script; leave out the other flag")
    if finding:
        made = case_of_finding(name, finding, stacks or (), python, cases, TerminalProgress())
    else:
        made = new_case(name, framework, script, stacks or (), python, cases)
    for folder, reference in made.new_stacks.items():
        say(stdout, f"wrote {display_path(folder)}, from {reference}")
    say(
        stdout,
        f"wrote {display_path(made.folder)}, for {made.framework} on {', '.join(made.stacks)}",
    )
    for change in made.changes:
        say(stdout, f"  {change}")
    case = shlex.join([name, *made.catalog.flags])
    say(stdout, "\nSee it run, then work through each TODO:")
    say(stdout, f"  replicheck run {case}\n  replicheck verify {case} --record")
