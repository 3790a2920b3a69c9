"""`replicheck sweep`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.cli.shared import flags
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.terminal import say, stdout
from replicheck.execute.options import RunOptions
from replicheck.provision.resolver import Resolver
from replicheck.record import sweep_json
from replicheck.record.store import check_storable
from replicheck.record.sweep_json import Sweep, read_sweep
from replicheck.run import selection, shards
from replicheck.support.cancellation import stop_on_signals
from replicheck.support.paths import display_path
from replicheck.sweep import report
from replicheck.sweep.plan import (
    DEFAULT_BUDGET,
    DEFAULT_STACK,
    MAX_DEVICES,
    SweepPlan,
    check_suite,
    parse_budget,
)
from replicheck.sweep.suites import SUITES
from replicheck.sweep.sweep import new_sweep_folder, run_sweep

app = typer.Typer()


@app.command()
def sweep(
    suite: Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(SUITES)}.")],
    stack: Annotated[
        str | None,
        typer.Option(metavar="REF", help=f"{flags.STACK_FORMS} Default: {DEFAULT_STACK}."),
    ] = None,
    python: flags.Python = None,
    seed: flags.Seed = 0,
    budget: flags.Budget = DEFAULT_BUDGET,
    only: flags.Only = None,
    devices: Annotated[
        int | None,
        typer.Option(
            min=2,
            max=MAX_DEVICES,
            metavar="N",
            help="The count to hold against one device. Default: 4 for jax, 2 for Keras.",
        ),
    ] = None,
    since: Annotated[
        Path | None,
        typer.Option(
            metavar="SWEEP",
            help="Report only what no case explains and that sweep had not seen. "
            "It need not exist yet.",
        ),
    ] = None,
    no_match: Annotated[
        bool, typer.Option("--no-match", help="Do not match findings with known cases.")
    ] = False,
    runtime: flags.Runtime = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    memory: flags.Memory = None,
    env: flags.CellEnv = None,
    executor: flags.Executor = "local",
    shard: flags.Shard = None,
    cases: flags.CasesFolder = None,
    jobs: flags.Jobs = None,
    out: flags.Out = None,
) -> None:
    """Make small programs, and report those that disagree between one device and several."""
    check_storable([stack or "", *(only or ()), *(env or ())])
    options = RunOptions(
        runtime, device_kind, base_image, memory, executor, jobs=jobs, out=out, env=env or ()
    )
    check_suite(suite)
    seconds, part = parse_budget(budget), None if shard is None else shards.parse(shard)
    earlier = read_sweep(since) if since and _holds_anything(since) else None
    catalog = Catalog(cases)
    known = () if no_match else catalog.cases()
    with TerminalProgress().never_silent() as progress:
        resolver = Resolver(catalog, device_kind, python)
        (chosen,) = selection.chosen_stacks(resolver, [stack or DEFAULT_STACK], options, progress)
        plan = SweepPlan(
            suite,
            chosen,
            options,
            seed=seed,
            budget=seconds,
            chosen_devices=devices,
            only=only or (),
            shard=part,
            known_cases=known,
            only_new=bool(since),
            earlier=earlier,
        )
        folder = new_sweep_folder(out)
        with stop_on_signals() as stop:
            result = run_sweep(plan, folder, stop, progress)
    _print(result, folder)
    raise typer.Exit(result.decision.exit_code)


def _holds_anything(path: Path) -> bool:
    """An empty folder is what a sweep leaves that could not start."""
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _print(result: Sweep, folder: Path) -> None:
    say(stdout, f"\n{report.subject(result)}", "bold")
    shown = report.shown(result)
    for finding in shown:
        say(stdout, f"\n{finding.symptom.upper()}  {finding.title}", "bold red")
        script = f"script: {display_path(folder / finding.script)}"
        for line in (finding.details, *report.others(finding), script):
            say(stdout, f"  {line}")
    stdout.print()
    for line in report.totals(result):
        say(stdout, line)
    is_green = result.decision.result == "ok"
    say(stdout, report.conclusion(result), "bold green" if is_green else "bold red")
    if shown:
        path = shlex.quote(display_path(folder / shown[0].script))
        say(stdout, f"To make a case of one: replicheck new NAME --finding {path}")
    say(stdout, f"Record: {display_path(folder / sweep_json.FILE)}")
