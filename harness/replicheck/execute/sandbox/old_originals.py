"""Tells the user of originals that a killed command of 0.1.0 left. They are never removed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import platformdirs


def notices() -> Iterator[str]:
    """Yields a line for each folder of originals, the first time that it is seen."""
    for journal in sorted(Path(platformdirs.user_state_dir("replicheck"), "originals").glob("*/")):
        has_originals = any(journal.glob("kept/*")) or any(journal.glob("rescued/*"))
        if has_originals and not (journal / "told").exists():
            with contextlib.suppress(OSError):
                (journal / "told").touch()
            yield (
                f"An earlier release left the originals of files that a script changed in "
                f"{journal}. CHANGELOG.md says how to restore them."
            )
