"""`replicheck run`."""

from pathlib import Path
from typing import Annotated

import typer

from replicheck.cli.shared import flags
from replicheck.cli.shared.gate_output import print_gate
from replicheck.cli.shared.grid import print_run
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.terminal import say, stdout
from replicheck.execute.options import RunOptions
from replicheck.record.decisions import decision_of
from replicheck.record.run_json import Request, Run
from replicheck.run.request import plan_run, run_plan
from replicheck.support.paths import display_path
from replicheck.upgrade.gate import run_gate
from replicheck.upgrade.gate_plan import plan_gate_again

app = typer.Typer()


@app.command()
def run(
    context: typer.Context,
    names: flags.CaseNames = None,
    tags: flags.Tags = None,
    variants: Annotated[
        list[str] | None, typer.Option("--variant", metavar="NAME", help="Only this variant.")
    ] = None,
    stacks: Annotated[
        list[str] | None,
        typer.Option(
            "--stack",
            metavar="REF",
            help=flags.STACK_FORMS,
        ),
    ] = None,
    python: flags.Python = None,
    devices: flags.Devices = None,
    runtime: flags.Runtime = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    memory: flags.Memory = None,
    env: flags.CellEnv = None,
    repeat: Annotated[
        int, typer.Option(min=1, max=1000, help="Run each cell this often, to find flaky ones.")
    ] = 1,
    cases: flags.CasesFolder = None,
    jobs: flags.Jobs = None,
    out: flags.Out = None,
    fresh: flags.Fresh = False,
    executor: flags.Executor = "local",
    shard: flags.Shard = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the run in --out, if it holds one.")
    ] = False,
    failed: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Run that run's findings and errors again.")
    ] = None,
    skipped: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Run here what that run had to skip.")
    ] = None,
    retries: Annotated[
        int, typer.Option(min=0, max=10, help="Rerun a cell up to this often after an error.")
    ] = 0,
    quarantine: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Cells whose findings do not fail the run.")
    ] = None,
    show_output: Annotated[
        bool, typer.Option("-s", help="Show each cell's output as it comes, one cell at a time.")
    ] = False,
    pdb: Annotated[
        bool, typer.Option("--pdb", help="As -s, and open the debugger where a cell raises.")
    ] = False,
) -> None:
    """Run cases and judge each cell. --tag, --variant and --stack may be repeated."""
    given = {
        name: value
        for name, value in context.params.items()
        if name in Request.model_fields
        and getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"
    }
    paths = {"cases": cases, "failed": failed, "skipped": skipped}
    given |= {name: str(path.absolute()) for name, path in paths.items() if path}
    options = RunOptions(
        jobs=jobs,
        out=out,
        resume=resume,
        retries=retries,
        fresh=fresh,
        show_output=show_output or pdb,
        debug=pdb,
    )
    progress = TerminalProgress()
    plan = plan_run(Request(**given), options, quarantine, progress)
    if plan.repeats_a_comparison and (gate := plan_gate_again(plan)):
        result = run_gate(gate, progress)
        print_gate(result)
        raise typer.Exit(result.decision.exit_code)
    if plan.earlier and not plan.cells:
        raise typer.Exit(_print_nothing_to_run(*plan.earlier, keeps_its_result=bool(failed)))
    store = run_plan(plan, progress)
    finished = store.read()
    print_run(finished, store.folder)
    raise typer.Exit(finished.own_decision.exit_code)


def _print_nothing_to_run(earlier: Run, folder: Path, keeps_its_result: bool) -> int:
    say(stdout, f"Nothing to run again in {display_path(folder)}.")
    if not keeps_its_result:
        return 0
    decision = decision_of(earlier, folder)
    if earlier.compares_stacks and decision.result != "ok":
        say(stdout, f"That {earlier.made_by} is inconclusive; to repeat it: {earlier.command}")
    return decision.exit_code
