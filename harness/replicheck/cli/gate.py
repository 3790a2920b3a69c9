"""`replicheck gate`."""

import contextlib
import itertools
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from replicheck.catalog.catalog import Catalog
from replicheck.catalog.filters import with_tags
from replicheck.catalog.settings import BlockOn
from replicheck.catalog.waivers import read_waivers
from replicheck.check.load import script_loader
from replicheck.check.script_options import DEFAULT_DEADLINE, DEFAULT_STEPS
from replicheck.cli.shared import flags
from replicheck.cli.shared.gate_output import print_gate
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.project import Choices, without_settings
from replicheck.execute.options import RunOptions
from replicheck.run import selection
from replicheck.support.errors import BadInput
from replicheck.sweep.plan import DEFAULT_BUDGET, parse_budget
from replicheck.upgrade.gate import run_gate
from replicheck.upgrade.gate_plan import GateRequest, plan_gate
from replicheck.upgrade.gate_sweeps import SweepOptions, plan_sweeps
from replicheck.upgrade.suggest import suggest_a_release

app = typer.Typer()


@app.command()
def gate(
    context: typer.Context,
    baseline: Annotated[
        str | None,
        typer.Argument(
            metavar="[BASELINE]", help="The stack that you use now, such as main:uv.lock."
        ),
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Argument(metavar="[CANDIDATE]", help="The stack that you want, such as uv.lock."),
    ] = None,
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
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REVISION", help="The baseline is the project's environment at this revision."
        ),
    ] = None,
    block_on: Annotated[
        BlockOn, typer.Option(help="Every regression, or those in what your scripts use.")
    ] = "all",
    suggest: Annotated[
        bool, typer.Option("--suggest", help="If it blocks, look for a release that passes.")
    ] = False,
    tags: flags.Tags = None,
    python: flags.Python = None,
    extras: flags.Extras = None,
    groups: flags.Groups = None,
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
    """Run the cases and your scripts on two stacks, and block if anything became worse.

    What you leave out comes from [tool.replicheck] in pyproject.toml.
    """
    choices = Choices(context, has_own_script=bool(scripts))
    out = choices.typed_path(out)
    options = RunOptions(runtime, device_kind, base_image, memory, jobs=jobs, out=out, fresh=fresh)
    if not sweep and (suites or only or seed or budget != DEFAULT_BUDGET):
        raise BadInput("--suite, --seed, --budget and --only are for a sweep; add --sweep")
    of_sweep = SweepOptions(suites or (), seed, parse_budget(budget), only or ())
    catalog = choices.catalog(cases)
    words = [word for word in (baseline, candidate, *(names or ())) if word is not None]
    references, names = _stacks_and_cases(words, base, choices, catalog)
    chosen = with_tags(catalog.cases(names), tags or ())
    waivers, block_on = choices.waivers(waivers), choices.pick("block_on", block_on)
    has_scripts = bool(scripts or choices.settings.scripts)
    if block_on == "used" and not has_scripts:
        raise BadInput('block-on: "used" needs a script, to see which features you use')
    known = catalog.cases() if has_scripts or waivers or sweep else chosen
    counts = choices.devices(devices)
    with script_loader(choices.script_options(), counts, known) as loader:
        loaded = [loader.load_command(text) for text in scripts or ()] or choices.scripts(loader)
        accepted = read_waivers(waivers, [*known, *loaded]) if waivers else ()
        asked = GateRequest([*loaded, *chosen], counts, accepted, known, bool(names), block_on)
        resolver, progress = choices.resolver(catalog, device_kind, references), TerminalProgress()
        before, after = selection.chosen_stacks(resolver, references, options, progress)
        plan = plan_gate(asked, (before, after), catalog, options)
        if sweep:
            plan = replace(
                plan, sweeps=plan_sweeps(of_sweep, before, after, counts, known, options)
            )
        with progress.never_silent() if sweep else contextlib.nullcontext():
            result = run_gate(plan, progress)
            if suggest and result.gate.decision == "block" and not result.was_stopped:
                result = suggest_a_release(plan, result, resolver, progress)
    print_gate(result)
    raise typer.Exit(result.decision.exit_code)


def _stacks_and_cases(
    words: list[str], base: str | None, choices: Choices, catalog: Catalog
) -> tuple[list[str], list[str]]:
    """Splits the arguments. The project gives the stacks that they leave out."""

    def is_stack(word: str) -> bool:
        return word not in catalog.case_folders or catalog.has_stack(word) or os.path.isfile(word)

    typed = [choices.typed_reference(word) for word in itertools.takewhile(is_stack, words[:2])]
    if base and typed:
        raise BadInput(f"--base: {words[0]} is the baseline already; leave out one of the two")
    if len(typed) < 2 and not (choices.has_settings or base):
        raise without_settings("the baseline and the candidate", "baseline and environment")
    baseline = typed[0] if typed else choices.baseline(base)
    candidate = typed[1] if len(typed) == 2 else choices.environment()
    return [baseline, candidate], words[len(typed) :]
