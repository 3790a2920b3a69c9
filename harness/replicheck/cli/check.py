"""`replicheck check`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from replicheck.check.check_script import CheckResult, check_script
from replicheck.check.load import script_loader
from replicheck.check.output import finding_text, page
from replicheck.check.output.notes import notes_by_heading
from replicheck.check.script import Script
from replicheck.check.script_options import DEFAULT_DEADLINE, DEFAULT_STEPS
from replicheck.cli.shared import flags
from replicheck.cli.shared.progress import TerminalProgress
from replicheck.cli.shared.project import Choices, without_settings
from replicheck.cli.shared.terminal import say, stdout
from replicheck.execute.options import RunOptions
from replicheck.model.decision import Decision, Item, missing
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.model.stack import Stack
from replicheck.record import summary
from replicheck.record.check_json import DeviceCount
from replicheck.run import selection
from replicheck.support.errors import BadInput
from replicheck.support.paths import display_path

app = typer.Typer()

_WORDS = {
    "passed": ("agrees", "green"),
    "broken": ("DIFFERS", "bold red"),
    "skipped": ("too few devices", ""),
}
_OTHERWISE = ("inconclusive", "bold yellow")


@app.command()
def check(
    context: typer.Context,
    script: Annotated[
        str | None, typer.Argument(metavar="[SCRIPT]", help="Your training script or notebook.")
    ] = None,
    arguments: flags.ScriptArguments = None,
    is_module: flags.IsModule = False,
    stack: Annotated[
        str,
        typer.Option(
            metavar="REF",
            help=f"{flags.STACK_FORMS} Default: the settings', or current.",
            show_default=False,
        ),
    ] = "current",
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
    runtime: flags.Runtime = "local",
    device_kind: flags.Kind = "cpu",
    base_image: flags.BaseImage = None,
    memory: flags.Memory = None,
    cases: flags.CasesFolder = None,
    out: flags.Out = None,
) -> None:
    """Run your own script on 1, 2 and 4 devices, and say whether they agree.

    What you leave out comes from [tool.replicheck] in pyproject.toml.
    """
    choices = Choices(context, has_own_script=script is not None)
    if script is None and (is_module or not choices.settings.scripts):
        raise without_settings("a script", "scripts")
    out = choices.typed_path(out)
    options = RunOptions(runtime, device_kind, base_image, memory, out=out)
    catalog, counts = choices.catalog(cases), choices.devices(devices)
    if counts == [1]:
        raise BadInput("--devices: needs a count above 1, to compare with one device")
    if choices.is_typed("stack"):
        stack = choices.typed_reference(stack)
    elif choices.has_settings:
        stack = choices.environment()
    items: list[Item] = []
    with (
        script_loader(choices.script_options(), counts, catalog.cases()) as loader,
        TerminalProgress().never_silent() as progress,
    ):
        if script is None:
            scripts = choices.scripts(loader)
        else:
            scripts = [loader.load(script, is_module, arguments or ())]
        resolver = choices.resolver(catalog, device_kind, [stack])
        (chosen,) = selection.chosen_stacks(resolver, [stack], options, progress)
        for loaded in scripts:
            own = replace(options, out=out / loaded.name) if out and len(scripts) > 1 else options
            result = check_script(loaded, chosen, own, progress)
            _print(loaded, chosen, result)
            items += result.run.own_decision.items
            if result.was_stopped and loaded is not scripts[-1]:
                items.append(missing("it was stopped before its last script"))
                break
    if len(scripts) > 1:
        failing = dict.fromkeys(item.subject for item in items if item.needs_attention)
        some = f"Not shown to agree: {', '.join(failing)}"
        say(stdout, f"\n{some if failing else f'All {len(scripts)} scripts agree.'}", "bold")
    raise typer.Exit(Decision.of(items).exit_code)


def _print(script: Script, stack: Stack, result: CheckResult) -> None:
    run, check = result.run, result.check
    say(stdout, f"\n{script.target} on {stack.alias or stack.reference}{_versions(result)}", "bold")
    if stack.lock and stack.lock.forced:
        say(stdout, f"A pin was forced against a requirement: {stack.lock.forced}")
    for count in check.runs:
        _print_count(count, result)
    for heading, lines in notes_by_heading(run, script.name).items():
        say(stdout, f"\n{heading}:", "bold")
        for line in lines:
            say(stdout, f"  {line}")
    stdout.print()
    for line in summary.unverified_bases(run):
        say(stdout, line)
    say(stdout, f"Page: {display_path(result.folder / page.FILE)}")
    say(stdout, summary.record_line(result.folder))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        workspace = Path(os.environ.get("GITHUB_WORKSPACE", "."))
        for line in finding_text.annotations(check.findings, workspace):
            print(line)
    say(stdout, page.conclusion(check), "bold green" if check.decision == "agrees" else "bold red")


def _print_count(count: DeviceCount, result: CheckResult) -> None:
    word, style = _WORDS.get(count.verdict, _OTHERWISE)
    say(stdout, f"\n{count.devices} {result.check.device_kind}  {word}", style)
    findings = [finding for finding in result.check.findings if finding.devices == count.devices]
    lines = list(finding_text.terminal_lines(findings)) or count.reason.splitlines()
    lines += (f"a known case has this symptom: replicheck show {name}" for name in count.matches)
    lines += (f"agreed: {line}" for line in count.agreed)
    if count.verdict != "passed" and count.log:
        lines.append(f"log: {display_path(result.folder / count.log)}")
    for line in lines:
        say(stdout, f"  {line}")


def _versions(result: CheckResult) -> str:
    """The frameworks that did the work, such as ` (keras 3.8.0 on jax 0.5.0)`."""
    notes = (cell.outcome.script for cell in result.run.cells if cell.outcome.script)
    framework = next((note.framework for note in notes if note.framework), None)
    if not (framework and result.check.versions):
        return ""
    versions = result.check.versions  # a run that crashed has not reported all of them
    packages = reversed(FRAMEWORKS[framework].packages)
    return f" ({' on '.join(f'{name} {versions.get(name, str())}'.strip() for name in packages)})"
