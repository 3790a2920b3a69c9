"""Runs a notebook's cells, which the host has turned into Python, in one namespace."""

import os
import sys
import tempfile
import types
from typing import Any, Dict, List, Set

# These only affect how a notebook looks.
_FOR_DISPLAY = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload", "pinfo", "pinfo2")


def run(name: str, cells: List[Dict[str, Any]], adjusted: Set[str]) -> Dict[str, Any]:
    """Returns the namespace. Each cell is written to a file, since AutoGraph reads the source."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    namespace = vars(module)
    shell = _Shell(namespace, adjusted)
    namespace.update(get_ipython=lambda: shell, display=print)
    folder = tempfile.mkdtemp()
    for cell in cells:
        path = os.path.join(folder, f"{name}, cell {cell['number']}")
        with open(path, "w", encoding="utf-8") as file:
            file.write(cell["source"])
        exec(compile(cell["source"], path, "exec"), namespace)
    return namespace


class _Shell:
    """Replaces IPython's shell. It runs the magics that a training job may depend on."""

    def __init__(self, namespace: Dict[str, Any], adjusted: Set[str]) -> None:
        self._namespace = namespace
        self._adjusted = adjusted

    def system(self, command: str) -> None:
        self._adjusted.add("the notebook's shell commands: not run")

    def getoutput(self, command: str) -> List[str]:
        self.system(command)
        return []

    def run_line_magic(self, name: str, line: str) -> None:
        if name in ("env", "set_env") and line.strip():
            variable, _, value = line.strip().partition("=" if "=" in line else " ")
            if value:
                os.environ[variable.strip()] = value.strip()
        elif name == "cd":
            os.chdir(os.path.expanduser(line.strip().strip("'\"")))
        elif name == "time":
            exec(line, self._namespace)
        elif name not in _FOR_DISPLAY:
            self._adjusted.add(f"the notebook's %{name}: not run")

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name == "writefile":
            with open(line.split()[-1], "a" if "-a" in line.split() else "w") as file:
                file.write(cell)
        else:
            self._adjusted.add(f"the notebook's %%{name}: not run")
