"""What a cell was seen to use: the modules that a case imports, and the features of a script."""

import json
import os
import shutil
from pathlib import Path

# In the cell's scratch folder, and then in its folder of the record.
IMPORTS, FEATURES = "imports.list", "features.json"


def ask_for(scratch: Path) -> None:
    for name in (IMPORTS, FEATURES):
        (scratch / name).touch()


def keep(source: Path, folder: Path) -> None:
    """Copies the probe's lists of imports and features into the cell's folder, unless empty."""
    for name in (IMPORTS, FEATURES):
        (folder / name).unlink(missing_ok=True)
        if (source / name).exists() and (source / name).stat().st_size:
            shutil.copyfile(source / name, folder / name)


def imports_of(folder: Path) -> set[str] | None:
    """The top-level modules that the cell imported or looked for; None if they are not known."""
    file = folder / IMPORTS
    return set(os.fsdecode(file.read_bytes()).split()) if file.exists() else None


def features_of(folder: Path) -> set[str] | None:
    """The names of what a script used; None if they are not known."""
    file = folder / FEATURES
    names = json.loads(file.read_bytes()) if file.exists() else None
    return None if names is None else set(names)
