"""Imports the modules that a package's build wrote, such as `_version.py` or a C extension.

The working tree lacks them, or has those of another build. This file is copied beside the built
packages, and runs in a stack's Python, from 3.6 on.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, Optional, Sequence

# Below it, each module is at the whole path that it would have in the working tree.
_GENERATED = os.path.normpath(os.path.join(__file__, "../../../../generated"))


class _Finder:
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


def install() -> None:
    sys.meta_path.insert(0, _Finder)
