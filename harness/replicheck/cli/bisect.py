"""`replicheck bisect`."""

from typing import Annotated

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.check.load import names_a_script, script_loader
from replicheck.check.script_options import DEFAULT_DEADLINE, DEFAULT_STEPS, ScriptOptions
from replicheck.cli.shared import flags
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.terminal import say, stdout
from replicheck.execute.options import RunOptions
from replicheck.model.versions import package_name
from replicheck.model.workload import Workload
from replicheck.provision.resolver import Resolver
from replicheck.record import summary
from replicheck.run import selection
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path
from replicheck.upgrade.bisect import BisectResult, ReleaseRange, plan_bisect, run_bisect

app = typer.Typer()


@app.command()
def bisect(
    subject: Annotated[
        str, typer.Argument(metavar="CASE_OR_SCRIPT", help="What to run on each release.")
    ],
    package: Annotated[str, typer.Option(metavar="NAME", help="Whose releases to try.")],
    first: Annotated[
        str, typer.Option("--from", metavar="VERSION", help="The oldest release to try.")
    ],
    last: Annotated[
        str, typer.Option("--to", metavar="VERSION", help="The newest release to try.")
    ],
    arguments: flags.ScriptArguments = None,
    every: Annotated[bool, typer.Option("--all", help="Try every release between.")] = False,
    stack: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="The stack in which the package is replaced. "
            "Default: the case's first stack, or current.",
        ),
    ] = None,
    variants: Annotated[
        list[str] | None, typer.Option("--variant", metavar="NAME", help="Default: the repro.")
    ] = None,
    is_module: flags.IsModule = False,
    python: flags.Python = None,
    devices: flags.Devices = None,
    steps: flags.Steps = DEFAULT_STEPS,
    env: flags.Env = None,
    deadline: flags.Deadline = DEFAULT_DEADLINE,
    rtol: flags.Rtol = None,
    distribute: flags.Distribute = False,
    strict: flags.Strict = False,
    step: flags.Step = None,
    ignore: flags.Ignore = None,
    processes: flags.Processes = None,
    network: flags.Network = False,
    no_sandbox: flags.NoSandbox = False,
    runtime: flags.Runtime = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    memory: flags.Memory = None,
    cases: flags.CasesFolder = None,
    jobs: flags.Jobs = None,
    out: flags.Out = None,
    fresh: flags.Fresh = False,
) -> None:
    """Find the releases at which a case or a script changes behaviour."""
    options = RunOptions(runtime, device_kind, base_image, memory, jobs=jobs, out=out, fresh=fresh)
    catalog = Catalog(cases)
    counts = selection.parse_devices(devices, "--devices")
    of_script = ScriptOptions(
        env or (),
        steps,
        deadline,
        rtol,
        distribute,
        strict,
        step or (),
        network,
        no_sandbox,
        processes,
        ignore or (),
    )
    with script_loader(of_script, counts) as loader:
        workload: Workload
        if is_module or names_a_script(subject):
            workload = loader.load(subject, is_module, arguments or ())
        elif arguments:
            raise BadInput(f"{arguments[0]}: a case takes no arguments; bisect one case at a time")
        else:
            (workload,) = catalog.cases([subject])
        resolver = Resolver(catalog, device_kind, python)
        cells = plan_bisect(workload, resolver, stack, variants or (), counts, options)
        span = ReleaseRange(package_name(package), first, last, every)
        result = run_bisect(cells, span, resolver, options, TerminalProgress())
    _print_releases(result)
    _print_conclusion(result)
    raise typer.Exit(result.decision.exit_code)


def _print_releases(result: BisectResult) -> None:
    found, width = result.bisection, max(map(len, result.releases))
    stdout.print()
    for release in result.releases:
        if release in found.tried:
            say(stdout, f"{release:{width}}  {found.tried[release]}")
        elif release in found.skipped:
            say(stdout, f"{release:{width}}  skipped: {found.skipped[release]}", "yellow")
    if found.not_tried:
        say(
            stdout,
            f"Not tried, and assumed to be as their neighbours: {', '.join(found.not_tried)}",
        )
    stdout.print()


def _print_conclusion(result: BisectResult) -> None:
    found = result.bisection
    for boundary in found.boundaries:
        gap = f", or in {', '.join(boundary.skipped)}" if boundary.skipped else ""
        line = f"{boundary.change} in {found.package} {boundary.after}{gap}"
        say(stdout, f"{found.subject} {line} (after {boundary.before})", "bold")
        when = "before: " if boundary.change == "fixed" else ""
        say(stdout, f"  {when}{boundary.reason}")
    for doubt in found.doubts:
        if not doubt.is_inconclusive:
            say(
                stdout,
                f"Not compared from {doubt.before} to {doubt.after}: {doubt.reason}",
                "yellow",
            )
    for item in result.decision.items:
        if item.needs_attention:
            say(stdout, f"Inconclusive: {item.reason}", "bold red")
    if result.decision.result == "ok" and not found.boundaries:
        say(
            stdout, f"{found.subject} behaves alike on all {len(found.tried)} releases run.", "bold"
        )
    for line in summary.reuse(result.run):
        say(stdout, line)
    say(stdout, f"Record: {display_path(result.file)}")
