"""The flags and arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from replicheck.execute.runtimes.table import ExecutorName, RuntimeName
from replicheck.model.expectation import MAX_DEVICES, DeviceKind

# What runs

STACK_FORMS = (
    "A name, an interpreter, a lock or requirements file, or REVISION:FILE; "
    "then any +PACKAGE==VERSION."
)
CaseName = Annotated[str, typer.Argument(metavar="CASE", help="A name from `replicheck list`.")]
CaseNames = Annotated[list[str] | None, typer.Argument(metavar="[CASE]...", help="Default: all.")]
CasesFolder = Annotated[
    Path | None,
    typer.Option(
        "--cases",
        metavar="DIR",
        help="Use this folder's cases in place of the built-in ones, and the stacks/ beside it.",
    ),
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="TAG", help="Only cases with this tag; may be repeated."),
]
Devices = Annotated[
    list[str] | None, typer.Option(metavar="N,N", help="Device counts. Default: 1,2,4.")
]
Python = Annotated[
    str | None,
    typer.Option(metavar="X.Y", help="The Python for a file. Default: its project's, or 3.12."),
]
Extras = Annotated[
    list[str] | None,
    typer.Option("--extra", metavar="NAME", help="Install this extra of the project. Repeatable."),
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", metavar="NAME", help="Install this dependency group. Repeatable."),
]
OneStack = Annotated[
    str | None, typer.Option(metavar="REF", help="Default: the newest on which it fails.")
]
OneCount = Annotated[
    int | None,
    typer.Option(
        min=1, max=MAX_DEVICES, metavar="N", help="Default: the fewest on which it fails, above 1."
    ),
]

# Where and how it runs

Runtime = Annotated[RuntimeName, typer.Option(help="Where cells run.")]
Kind = Annotated[DeviceKind, typer.Option(help="Virtual devices on the CPU, or real GPUs.")]
BaseImage = Annotated[
    str | None, typer.Option(metavar="IMAGE", help="Build images on this base, not the pinned one.")
]
Memory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Each container's limit. Default: 16g.")
]
CellEnv = Annotated[
    list[str] | None,
    typer.Option(
        "--env",
        metavar="NAME[=VALUE]",
        help="Set a variable for every cell and for the self-test, or pass it on. Repeatable.",
    ),
]
Executor = Annotated[ExecutorName, typer.Option(help="This host, or a Slurm job for each cell.")]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Only this part of the selection.")]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, help="Cells at once. Default: the cores, up to 8; with Slurm, 64."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder for the record. Default: one in reports/runs/."),
]
Fresh = Annotated[
    bool,
    typer.Option("--fresh", help="A new interpreter for every cell: no fork, no reused outcome."),
]

# A sweep

Seed = Annotated[int, typer.Option(metavar="N", help="Chooses a sweep's random combinations.")]
Budget = Annotated[
    str,
    typer.Option(metavar="DURATION", help="For those, after the first pass: 0, 90s, 5m, 1h."),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Sweep only this operation or class, such as cumsum or 'losses.*'. Repeatable.",
    ),
]

# A user's script

ScriptArguments = Annotated[list[str] | None, typer.Argument(metavar="[-- SCRIPT_ARGS]...")]
IsModule = Annotated[bool, typer.Option("-m", help="The script is a module, as for python -m.")]
Env = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME[=VALUE]",
        help="Set a variable for the script, or pass it on. "
        "A value given here is stored in the record, unless NAME says that it is a secret.",
    ),
]
Steps = Annotated[
    int, typer.Option(min=1, max=100, help="Batches of each call to compare, besides the last.")
]
Deadline = Annotated[float, typer.Option(metavar="SECONDS", help="For each run of the script.")]
Rtol = Annotated[
    float | None,
    typer.Option(help="Allowed relative difference. Default: 1e-4, or more where rounding is."),
]
Distribute = Annotated[
    bool,
    typer.Option(
        "--distribute/--no-distribute",
        show_default=False,
        help="Run a Keras script that has no strategy under the usual one.",
    ),
]
Step = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="Check only the function of this name as a loop's step. Repeatable."
    ),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB", help="Leave out the script's values that have this name. Repeatable."
    ),
]
Processes = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=64,
        metavar="N",
        help="Run the script as a job of N processes. "
        "Default: one for each device if it joins a cluster, and else 1.",
        show_default=False,
    ),
]
Network = Annotated[
    bool,
    typer.Option(
        "--network/--no-network",
        show_default=False,
        help="Let the script use the network, and keep its new downloads in the dataset caches.",
    ),
]
NoSandbox = Annotated[
    bool,
    typer.Option(
        "--no-sandbox",
        help="Run the script unprotected: it changes your real files, and has the network.",
    ),
]
Strict = Annotated[
    bool,
    typer.Option("--strict/--no-strict", show_default=False, help="Count caveats as findings."),
]
