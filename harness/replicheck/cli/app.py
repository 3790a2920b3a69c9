"""The table of commands, and what turns an exception into a message and an exit code."""

import importlib
import os
import sys
from collections.abc import Collection, Iterable
from typing import Annotated

import typer

from replicheck.cli.shared import streams
from replicheck.support import secrets
from replicheck.support.errors import BadInput, MachineError
from replicheck.support.text import is_utf8, printable

# Each is a module beside this one, with a typer app named `app`. The line is for the overview.
COMMANDS = {
    "run": "Run cases, and judge each cell.",
    "check": "Check that your script agrees on 1, 2 and 4 devices.",
    "gate": "Approve or block an upgrade from one stack to another.",
    "bisect": "Find the release at which a case or a script changes.",
    "sweep": "Look for unknown multi-device bugs in a release.",
    "report": "Merge runs into one report.",
    "list": "List the cases.",
    "show": "Print a case, with the diff from its repro to its fix.",
    "search": "Find the cases that match an error or plain words.",
    "new": "Start a case, from an example or from your script.",
    "verify": "Review a case before it is merged.",
    "establish": "Write what a run on GPUs saw into the cases.",
    "export": "Write a case as a stand-alone script and a bug report.",
    "shell": "Open a shell in a cell's environment.",
    "doctor": "Check that this host is ready for a run.",
    "smoke-test": "Try everything on this host's GPUs in ten minutes, and write one file.",
    "stacks": "List, lock, build and prune stacks.",
}


def make_app(imported: Collection[str] = COMMANDS) -> typer.Typer:
    """Makes the application. A command that is not in `imported` has only its line in the help."""
    app = typer.Typer(
        help="The same job must give the same answer on 1 device and on N.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_own_flags)
    for name, summary in COMMANDS.items():
        if name in imported:
            app.add_typer(importlib.import_module(f"replicheck.cli.{name.replace('-', '_')}").app)
        else:
            app.command(name, short_help=summary)(_not_imported)
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata  # slow to import

        print(f"replicheck {metadata.version('replicheck')}")
        raise typer.Exit


def _own_flags(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Declares the flags that come before a command's name."""


def _not_imported() -> None:
    raise RuntimeError("a command was called that had not been imported")


def main() -> None:
    streams.reopen()
    try:
        if os.name != "posix":
            raise MachineError("no stack is locked for Windows; run replicheck under WSL 2")
        # Only the command that is named is imported, so that a quick one starts quickly.
        words = [word for word in sys.argv[1:] if not word.startswith("-")]
        make_app(imported=words[:1])(prog_name="replicheck")
    except (BadInput, MachineError, OSError) as error:
        print(f"replicheck: {printable(secrets.hide(str(error)))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 3)
    except Exception as error:
        if isinstance(error, ValueError):
            _exit_if_not_utf8([*sys.argv[1:], os.getcwd()])
        # Python's own status would be 1, which here means a finding.
        sys.excepthook(*sys.exc_info())
        sys.exit(3)


def _exit_if_not_utf8(words: Iterable[str]) -> None:
    """Blames such a word for a ValueError: it has reached a file's text, or a model's field."""
    for word in words:
        if not is_utf8(word):
            print(f"replicheck: {printable(word)}: is not valid UTF-8", file=sys.stderr)
            sys.exit(2)
