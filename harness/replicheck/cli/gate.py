"""`replicheck gate`."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.catalog.filters import with_tags
from replicheck.catalog.waivers import read_waivers
from replicheck.check.load import script_loader
from replicheck.check.script_options import DEFAULT_DEADLINE, DEFAULT_STEPS, ScriptOptions
from replicheck.cli.shared import flags
from replicheck.cli.shared.gate_output import print_gate
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.execute.options import RunOptions
from replicheck.provision.resolver import Resolver
from replicheck.run import selection
from replicheck.support.errors import BadInput
from replicheck.sweep.plan import DEFAULT_BUDGET, parse_budget
from replicheck.upgrade.gate import plan_gate, run_gate
from replicheck.upgrade.gate_sweeps import SweepOptions, plan_sweeps

app = typer.Typer()


@app.command()
def gate(
    baseline: Annotated[
        str, typer.Argument(metavar="BASELINE", help="The stack that you use now.")
    ],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The stack that you want.")],
    names: flags.CaseNames = None,
    scripts: Annotated[
        list[str] | None,
        typer.Option(
            "--script",
            metavar="SCRIPT",
            help='One of your scripts. Quote it with its arguments: "train.py --small".',
        ),
    ] = None,
    waivers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Regressions that you have accepted.")
    ] = None,
    tags: flags.Tags = None,
    python: flags.Python = None,
    devices: flags.Devices = None,
    steps: flags.Steps = DEFAULT_STEPS,
    env: flags.Env = None,
    deadline: flags.Deadline = DEFAULT_DEADLINE,
    rtol: flags.Rtol = None,
    distribute: flags.Distribute = False,
    strict: flags.Strict = False,
    step: flags.Step = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Also look for new bugs, and block on those.")
    ] = False,
    suites: Annotated[
        list[str] | None,
        typer.Option(
            "--suite", metavar="NAME", help="For --sweep. Default: each that both stacks can run."
        ),
    ] = None,
    seed: flags.Seed = 0,
    budget: flags.Budget = DEFAULT_BUDGET,
    only: flags.Only = None,
    runtime: flags.Runtime = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    memory: flags.Memory = None,
    cases: flags.CasesFolder = None,
    jobs: flags.Jobs = None,
    out: flags.Out = None,
    fresh: flags.Fresh = False,
) -> None:
    """Run the cases and your scripts on two stacks, and block if anything became worse."""
    options = RunOptions(runtime, device_kind, base_image, memory, jobs=jobs, out=out, fresh=fresh)
    if not sweep and (suites or only or seed or budget != DEFAULT_BUDGET):
        raise BadInput("--suite, --seed, --budget and --only are for a sweep; add --sweep")
    of_sweep = SweepOptions(suites or (), seed, parse_budget(budget), only or ())
    catalog = Catalog(cases)
    chosen = with_tags(catalog.cases(names or ()), tags or ())
    known = catalog.cases() if scripts or waivers or sweep else chosen
    counts = selection.parse_devices(devices, "--devices")
    of_script = ScriptOptions(env or (), steps, deadline, rtol, distribute, strict, step or ())
    with script_loader(of_script, counts, known) as loader:
        loaded = [loader.load_command(text) for text in scripts or ()]
        accepted = read_waivers(waivers, [*known, *loaded]) if waivers else ()
        resolver, progress = Resolver(catalog, device_kind, python), TerminalProgress()
        before, after = selection.chosen_stacks(resolver, [baseline, candidate], options, progress)
        plan = plan_gate(
            (before, after), [*chosen, *loaded], counts, accepted, known, cases, options
        )
        if sweep:
            plan = replace(
                plan, sweeps=plan_sweeps(of_sweep, before, after, counts, known, options)
            )
        with progress.never_silent() if sweep else contextlib.nullcontext():
            result = run_gate(plan, progress)
    print_gate(result)
    raise typer.Exit(result.decision.exit_code)
