"""One run's attempt to load one checkpoint, and to work with what it gives."""

import contextlib
import json
import os
import traceback
import uuid
from typing import Any, Dict, Iterator

import numpy as np

from replicheck_probe._check.script_run import Note, ScriptRun
from replicheck_probe._runner.exchange import described
from replicheck_probe._runner.values import Values

LOAD, PREDICT, STEP = "load", "predict", "step"


class Trial:
    def __init__(self, run: ScriptRun, entry: Dict[str, Any], folder: str, results: str) -> None:
        self.run = run
        self.entry = entry
        self.folder = folder  # that has the checkpoint
        self.id = f"checkpoint-{entry['id']}"  # for what the runs share
        self._file = os.path.join(results, entry["id"])
        # As `Trial` in the host's upgrade/checkpoint_files.py.
        self.notes: Dict[str, Any] = {"errors": {}, "calls": [], "unrestored": []}
        run.cell.values = Values()

    def own_id(self) -> str:
        """Returns an id under which no other run has stored a state."""
        return f"{self.id}-{uuid.uuid4().hex}"

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Notes an error in the block, which is the framework's, and goes on after it."""
        write_json(self._file + ".json", dict(self.notes, ended_in=name))
        try:
            yield
        except Exception as error:
            text = f"replicheck: {name} with {self.entry['name']}\n{traceback.format_exc()}"
            with contextlib.suppress(OSError):
                os.write(2, text.encode("utf-8", "replace"))
            self.notes["errors"].setdefault(name, in_words(error, self.folder))
        write_json(self._file + ".json", dict(self.notes, problem="it ended early"))

    @property
    def has_loaded(self) -> bool:
        return LOAD not in self.notes["errors"]

    def keep(self, kind: str, name: str, summary: Any) -> None:
        """Keeps a loaded value. `kind` is `weights` or `slots`."""
        self.run.cell.values.arrays[f"{kind}/{name}"] = np.asarray(summary)

    def add_call(self, note: Note) -> None:
        self.notes["calls"].append(dict(note, has_ended=True))

    def give_up(self, why: str) -> None:
        """For what says nothing about the checkpoint, such as a fault of replicheck's."""
        self.notes["problem"] = why

    def end(self) -> None:
        values = self.run.cell.values
        values.save(self._file + ".npz")
        write_json(self._file + ".json", dict(self.notes, replayed=values.prefix_of_steps()))


def in_words(error: BaseException, folder: str = "") -> str:
    """`folder` is a temporary one, which would only confuse."""
    text = "{type}: {message}".format(**described(error))
    return text.replace(folder + os.sep, "") if folder else text


def write_json(path: str, content: Any) -> None:
    with open(path + ".draft", "w", encoding="utf-8") as file:
        json.dump(content, file)
    os.replace(path + ".draft", path)
