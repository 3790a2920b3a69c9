"""Turns what the user typed into scripts."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from replicheck.catalog.case import Case
from replicheck.check import placeholders
from replicheck.check.notebook import code_cells
from replicheck.check.script import Script
from replicheck.check.script_options import ScriptOptions
from replicheck.model.workload import SCRIPT
from replicheck.support import secrets
from replicheck.support.errors import BadInput
from replicheck.support.temporary import temporary_folder


class ScriptLoader:
    """Loads the scripts of one command, and gives each a name of its own."""

    def __init__(
        self,
        options: ScriptOptions,
        counts: Sequence[int],
        replays: Path,
        known_cases: Sequence[Case] = (),
    ) -> None:
        self._options = options
        self._counts = tuple(sorted({1, *counts}))
        _check_processes(options.processes, self._counts)
        self._replays = replays
        self._known_cases = known_cases
        self._taken = {case.name for case in known_cases}

    def load(self, target: str, is_module: bool, arguments: Sequence[str]) -> Script:
        _check_target(target, is_module)
        secrets.note_arguments(arguments)
        label = self._new_label(target)
        script = Script(
            Path.cwd(),
            variants=(SCRIPT,),
            label=label,
            target=target,
            is_module=is_module,
            arguments=tuple(arguments),
            options=self._options,
            counts=self._counts,
            replay=self._replays / label,
            known_cases=self._known_cases,
            notebook=code_cells(target) if target.endswith(".ipynb") and not is_module else (),
        )
        _check_placeholders(script)
        return script

    def load_command(self, text: str) -> Script:
        """Loads a script by its path, or from one string with all that would follow `python`."""
        try:
            words = [text]
            if not os.path.exists(text):
                words = shlex.split(text) or [text]
        except ValueError as error:
            raise BadInput(f"--script: {text.split()[0]}: {error}") from None
        if words[0] != "-m":
            return self.load(words[0], False, words[1:])
        return self.load(words[1] if len(words) > 1 else "", True, words[2:])

    def _new_label(self, target: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", os.path.basename(target))[:100]
        label, number = stem, 1
        while label in self._taken:
            number += 1
            label = f"{stem}-{number}"
        self._taken.add(label)
        return label


@contextlib.contextmanager
def script_loader(
    options: ScriptOptions, counts: Sequence[int], known_cases: Sequence[Case] = ()
) -> Iterator[ScriptLoader]:
    """Yields a loader whose scripts can run until the block ends.

    Their weights and batches are kept in a temporary folder, since a record gets passed around.
    """
    with temporary_folder() as folder:
        (folder / "replays").mkdir()
        yield ScriptLoader(options, counts, folder / "replays", known_cases)


def names_a_script(word: str) -> bool:
    """Whether a word that may also be a case's name is a script."""
    return word.endswith((".py", ".ipynb")) or os.path.isfile(word)


def _check_processes(processes: int | None, counts: Sequence[int]) -> None:
    if processes and processes > max(counts):
        raise BadInput(f"--processes: {processes} need as many devices; add --devices {processes}")
    for count in counts:
        if processes and count > processes and count % processes:
            raise BadInput(f"--processes: {processes} cannot share {count} devices equally")


def _check_placeholders(script: Script) -> None:
    """Fills them in for every process that may run, so that a fault shows before any does."""
    for text in (*script.arguments, *script.options.typed_variables.values()):
        for devices in script.counts:
            for ranks in {1, script.ranks_on(devices)}:
                for rank in range(ranks):
                    placeholders.fill(text, devices, ranks, rank)


def _check_target(target: str, is_module: bool) -> None:
    if is_module:
        if not all(part.isidentifier() for part in target.split(".")):
            raise BadInput(f'-m: "{target}" is not a module name such as package.train')
    elif os.path.isdir(target):
        raise BadInput(f"{target}: is a folder; name the script")
    elif not os.path.isfile(target):
        raise BadInput(f"{target}: no such script")
