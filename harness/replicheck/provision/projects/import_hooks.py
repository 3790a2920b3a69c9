"""Makes a project's own packages import as they would in the user's environment.

This file is copied beside the built packages, and runs in a stack's Python, from 3.6 on.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Optional, Sequence

# Below it, each module is at the whole path that it would have in the working tree.
_GENERATED = os.path.normpath(os.path.join(__file__, "../../../../generated"))


class _GeneratedModuleFinder:
    """Finds the modules that a build wrote, such as `_version.py` or a C extension.

    The working tree lacks them, or has those of another build.
    """

    @staticmethod
    def find_spec(
        name: str, path: Optional[Sequence[str]] = None, target: Any = None
    ) -> Optional[ModuleSpec]:
        for folder in sys.path if path is None else path:
            twin = _GENERATED + os.path.abspath(folder)
            spec = PathFinder.find_spec(name, [twin]) if os.path.isdir(twin) else None
            if spec and spec.has_location:
                if spec.submodule_search_locations is not None:  # its other modules are the user's
                    own = os.path.join(folder, name.rpartition(".")[2])
                    spec.submodule_search_locations.insert(0, own)
                return spec
        return None


def find_generated_modules() -> None:
    if os.path.isdir(_GENERATED):
        sys.meta_path.insert(0, _GeneratedModuleFinder)


def search_working_tree_last() -> None:
    """Puts the project's folders after the stack's, so that no stray file hides a package."""
    start = sys.path.index(os.path.dirname(__file__)) + 1
    folders = [folder for folder in sys.path[start:] if not folder.startswith(sys.prefix + os.sep)]
    sys.path[start:] = [folder for folder in sys.path[start:] if folder not in folders] + folders
