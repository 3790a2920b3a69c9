"""Makes a shell's environment from a cell's, in either runtime."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from replicheck.model.cell import Cell

_PYTHON = """#!/bin/sh
case "$1" in
    *.py) exec {python} -m replicheck_probe._start.shell {scratch} "$@" ;;
    *) exec {python} "$@" ;;
esac
"""
# Where /bin/sh is bash, it drops a PS1 that it inherits.
_SHELL = """export PS1="$CELL_PROMPT"
command -v bash >/dev/null && exec bash --noprofile --norc; exec sh"""


def shell_command(command: Sequence[str]) -> list[str]:
    """The arguments that run `command`, or an interactive shell if it is empty."""
    return ["/bin/sh", "-c", 'exec "$@"' if command else _SHELL, "sh", *command]


def for_shell(
    cell: Cell, variables: Mapping[str, str], python: PurePath, scratch: Path, seen_as: PurePath
) -> dict[str, str]:
    """Puts a `python` first on the path that runs a script under the probe."""
    (scratch / "bin").mkdir()
    wrapper = _PYTHON.format(python=shlex.quote(str(python)), scratch=shlex.quote(str(seen_as)))
    for name in ("python", "python3"):
        (scratch / "bin" / name).write_text(wrapper, encoding="utf-8")
        (scratch / "bin" / name).chmod(0o755)
    return {
        **variables,
        "PATH": f"{seen_as / 'bin'}:{variables['PATH']}",
        "CELL_PROMPT": f"({cell.workload.name}, {cell.devices} {cell.device_kind}) $ ",
        "TERM": os.environ.get("TERM", "dumb"),
    }
