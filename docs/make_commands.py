"""Rewrites the commands in docs/reference.md from their help. `make docs` runs it."""

import inspect
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup
from typer.main import get_command

from replicheck.cli.app import make_app

PAGE = Path(__file__).with_name("reference.md")
_GENERATED = re.compile(r"(<!-- Written by `make docs`.*?-->\n).*?(<!-- The end of)", re.DOTALL)

Command = TyperCommand | TyperGroup
Row = tuple[str, str]  # an argument or a flag, and its meaning


def walk(group: TyperGroup, path: str) -> Iterator[tuple[str, Command]]:
    """Yields each command under a group with its full name, in the order of `--help`."""
    context = typer.Context(group, info_name=path)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        assert isinstance(command, Command), name
        if isinstance(command, TyperGroup):
            yield from walk(command, f"{path} {name}")
        elif not command.hidden:
            yield f"{path} {name}", command


def as_markdown(text: str) -> str:
    """Puts help text on one line, and escapes what Markdown would read as markup."""
    parts = " ".join(text.split()).split("`")
    for i in range(0, len(parts), 2):  # the odd parts are code, which needs no escape
        parts[i] = re.sub(r"([<*\\])", r"\\\1", parts[i])
    return "`".join(parts)


def table(rows: Iterable[Row]) -> str:
    """Returns a Markdown table of arguments or flags."""
    lines = ["| name | meaning |", "|---|---|"]
    for name, meaning in rows:
        cells = [cell.replace("|", "\\|") for cell in (f"`{name}`", as_markdown(meaning))]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def rows_of(command: Command) -> list[Row]:
    """Returns a command's arguments and flags, as `--help` describes them."""
    rows = []
    for parameter in command.params:
        record = parameter.get_help_record(typer.Context(command))
        if record is None:  # a hidden option
            continue
        name, meaning = record
        if isinstance(parameter, TyperArgument):
            name = re.sub(r" <[^>]*>$", "", name)  # its Python type
        if meaning:
            rows.append((name, meaning))
    return rows


def shared_flags(commands: Iterable[Command]) -> list[Row]:
    """Returns the flags that mean the same in several commands, each with its commonest meaning."""
    counts = Counter(row for command in commands for row in rows_of(command))
    shared: dict[str, Row] = {}
    for row, count in counts.most_common():
        if count > 1 and row[0].startswith("-"):
            shared.setdefault(flag_of(row), row)
    return sorted(shared.values(), key=lambda row: row[0].lstrip("-"))


def flag_of(row: Row) -> str:
    return row[0].split()[0]


def section(path: str, command: Command, shared: Collection[Row]) -> str:
    """Returns one command's heading, its description, its own flags and its shared ones."""
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    parts = [f"### {path}\n", *(f"{as_markdown(text)}\n" for text in paragraphs)]
    rows = rows_of(command)
    if own := [row for row in rows if row not in shared]:
        parts.append(table(own))
    if others := [f"`{flag_of(row)}`" for row in rows if row in shared]:
        parts.append(f"[Shared flags](#shared-flags): {', '.join(others)}.\n")
    return "\n".join(parts)


def page() -> str:
    """Returns the whole page, with its generated part renewed."""
    root = get_command(make_app())
    assert isinstance(root, TyperGroup)
    commands = dict(walk(root, "replicheck"))
    shared = shared_flags(commands.values())
    sections = [section(path, command, shared) for path, command in commands.items()]
    text = "\n".join(["", *sections, "### Shared flags\n", table(shared), ""])
    renewed, count = _GENERATED.subn(lambda m: m[1] + text + m[2], PAGE.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{PAGE} needs the two comments of `make docs` around its commands")
    return renewed


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
