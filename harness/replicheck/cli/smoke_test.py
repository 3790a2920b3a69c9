"""`replicheck smoke-test`."""

import sys
from typing import Annotated

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.cli.shared import flags
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.terminal import say, stdout
from replicheck.execute.options import RunOptions
from replicheck.provision.resolver import Resolver
from replicheck.record.smoke_test_json import SmokeTest
from replicheck.record.summary import devices_in_words
from replicheck.run import selection
from replicheck.smoke_test.smoke_test import run_smoke_test
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path
from replicheck.sweep.plan import parse_budget

app = typer.Typer()

_STYLES = {"ok": "green", "finding": "bold red", "skipped": ""}
_CONCLUSIONS = {
    "ok": "All that ran did what was expected",
    "finding": "Something did not do what was expected",
    "missing": "Some evidence is missing",
}


@app.command("smoke-test")
def smoke_test(
    stack: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="An interpreter that has TensorFlow or JAX, or any other stack. "
            "Default: the one that runs replicheck.",
        ),
    ] = None,
    time_limit: Annotated[
        str, typer.Option(metavar="DURATION", help="Stop after this long: 90s, 10m, 1h.")
    ] = "10m",
    devices: flags.Devices = None,
    device_kind: flags.Kind = "gpu",
    env: flags.CellEnv = None,
    cases: flags.CasesFolder = None,
    jobs: flags.Jobs = None,
    out: flags.Out = None,
) -> None:
    """Run the self-test, two checks, a short sweep and every cell that fits this host's GPUs.

    With an interpreter, it needs no network and no Docker. It writes smoke-test.json.
    """
    if not (seconds := parse_budget(time_limit, "--time-limit")):
        raise BadInput("--time-limit: must be above 0")
    options = RunOptions(
        device_kind=device_kind, jobs=jobs, out=out, env=env or (), as_on_gpus=True
    )
    catalog, counts = Catalog(cases), selection.parse_devices(devices, "--devices")
    with TerminalProgress().never_silent() as progress:
        resolver = Resolver(catalog, device_kind, None)
        (chosen,) = selection.chosen_stacks(resolver, [stack or sys.executable], options, progress)
        record, file = run_smoke_test(chosen, counts, catalog.cases(), options, seconds, progress)
    _print(record)
    say(stdout, f"Record: {display_path(file)}")
    raise typer.Exit(record.decision.exit_code)


def _print(record: SmokeTest) -> None:
    stdout.print()
    for part in record.parts:
        line = f"{part.result:13} {part.kind}: {part.subject}: {part.summary}"
        say(stdout, line, _STYLES.get(part.result, "yellow"))
        for problem in part.problems:
            say(stdout, f"{'':15} {problem}")
    counts = ", ".join(map(str, record.device_counts))
    where = f"on {counts} {devices_in_words(record.device_kind)}"
    say(stdout, f"\n{_CONCLUSIONS[record.decision.result]}, {where}.", "bold")
    if any(part.result == "not finished" for part in record.parts):
        say(stdout, "It was stopped before its end. A longer --time-limit lets it run the rest.")
