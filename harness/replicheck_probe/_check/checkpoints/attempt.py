"""One run's attempt to load one checkpoint, and to work with what it gives."""

import contextlib
import os
import traceback
import uuid
from typing import Any, Dict, Iterator

import numpy as np

from replicheck_probe._check.checkpoints.records import LoadRecord, SavedCheckpoint
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.trace import CheckedCall, as_json, save_observations
from replicheck_probe._runner.values import save_arrays
from replicheck_probe._system.exchange import Exchange, with_its_type

LOAD, PREDICT, STEP = "load", "predict", "step"


class LoadAttempt:
    def __init__(
        self, script: ScriptRun, saved: SavedCheckpoint, folder: str, results: Exchange
    ) -> None:
        self.script = script
        self.saved = saved
        self.folder = folder  # that has the checkpoint
        self.id = f"checkpoint-{saved.id}"  # for what the runs share
        self.record = LoadRecord()
        self._results = results
        self._state: Dict[str, Any] = {}
        script.observations = {}

    def own_id(self) -> str:
        """Returns an id under which no other run has stored a state."""
        return f"{self.id}-{uuid.uuid4().hex}"

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Notes an error in the block, which is the framework's, and goes on after it."""
        self._write(ended_in=name)
        try:
            yield
        except Exception as error:
            text = f"replicheck: {name} with {self.saved.name}\n{traceback.format_exc()}"
            with contextlib.suppress(OSError):
                os.write(2, text.encode("utf-8", "replace"))
            # The folder is a temporary one, which would only confuse.
            words = with_its_type(error).replace(self.folder + os.sep, "")
            self.record.errors.setdefault(name, words)
        self._write(problem="it ended early")

    @property
    def has_loaded(self) -> bool:
        return LOAD not in self.record.errors

    def keep(self, kind: str, name: str, summary: Any) -> None:
        """Keeps a loaded value. `kind` is `weights` or `slots`."""
        self._state[f"{kind}/{name}"] = np.asarray(summary)

    def add_call(self, call: CheckedCall) -> None:
        call.has_ended = True
        self.record.calls.append(call)

    def give_up(self, why: str) -> None:
        """Notes what says nothing about the checkpoint, such as a fault of replicheck's."""
        self.record.problem = why

    def end(self) -> None:
        path = self._results.path(self.saved.id)
        save_arrays(f"{path}.state.npz", list(self._state.items()))
        save_observations(f"{path}.observations.npz", self.script.observations)
        self._write()

    def _write(self, **in_case_it_ends_here: str) -> None:
        self._results.write(
            f"{self.saved.id}.json", {**as_json(self.record), **in_case_it_ends_here}
        )
