"""What the drivers share during one run of a script."""

import contextlib
import math
import sys
import threading
import traceback
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Optional, Tuple

import numpy as np

from replicheck_probe._check.early_end import EarlyEnd
from replicheck_probe._check.milestones import Milestones
from replicheck_probe._check.notes import Notes
from replicheck_probe._check.recording import Recording
from replicheck_probe._check.script_lines import is_library
from replicheck_probe._runner.hook_errors import Unsupported, own_code

if TYPE_CHECKING:
    from replicheck_probe._runner.cell import Cell

# The passes of a call. The host knows their values by these words.
COMPARED = "compared"  # with BatchNorm synchronised, and a loss scale that does not overflow
AS_WRITTEN = "as-written"  # without those changes
# On one device, where BatchNorm needs fixed statistics: another release may not.
OWN_STATISTICS = "own-statistics"
NUDGED = "nudged"  # from weights that differ in their last bit, to measure the rounding noise
OWN_ROWS, TILED_ROWS = "own-rows", "tiled-rows"  # a batch of this run's size, and copies of it
WARM_UP = "warm-up"  # builds the model, and reads nothing
# Only after a finding: the batch itself, its first shard on every replica, its shards moved round.
WHOLE, SAME, ROTATED = "whole", "same", "rotated"

Note = Dict[str, Any]  # as `Call` in the host's model/script_notes.py


class ScriptRun:
    def __init__(self, cell: "Cell", notes: Notes) -> None:
        check = cell.request["check"]
        self.cell = cell
        self.notes = notes
        self.devices = cell.device_count
        self.stack: str = check["stack"]
        self.steps: int = check["steps"]
        self.step_names: List[str] = check["step_names"]
        self.is_watched = check["control"] != "unwatched"
        self.explains = check["control"] in ("again", "explain")
        self.recording = Recording(cell.host.path("shared"))
        self.milestones = Milestones(cell.host)
        self.early_end = EarlyEnd(cell, notes, self.recording)
        self.is_busy = False  # inside a checked call, where a framework may call its own methods
        # For a gate's checkpoints, which are loaded after the script's end:
        self.tries_checkpoints: bool = check["tries_checkpoints"]
        self.checked: List[Any] = []  # the drivers' calls and steps, which can be repeated
        self.calls_made = 0
        self.script_globals: Dict[str, Any] = {}
        self.is_over = False
        self._ending_thread: Optional[threading.Thread] = None
        self._most_devices: int = max(check["counts"])

    @property
    def is_internal(self) -> bool:
        """Whether a call that comes now is a part of another, and not one to check."""
        is_main = threading.current_thread() is threading.main_thread()
        if self.is_over and is_main and self._ending_thread is not threading.main_thread():
            threading.Event().wait()  # the script was ended, and must leave its models alone
        return self.is_busy or self.is_over or not is_main

    def remember(self, checked: Any) -> None:
        """Keeps a call or a step of a driver's, to repeat it from a checkpoint."""
        if self.tries_checkpoints:
            self.checked.append(checked)
            for frame, _ in traceback.walk_stack(sys._getframe()):
                if not is_library(frame.f_code.co_filename):
                    self.script_globals = frame.f_globals

    def begin_checkpoints(self) -> None:
        """Ends the checking of calls. A crash or a hang from here on is not the script's."""
        self.early_end.enter()
        report = dict(self.notes.report(self.cell.values), in_checkpoints=True)
        self.cell.host.write("progress.json", {"script": report})
        self._ending_thread, self.is_over = threading.current_thread(), True

    def may_be_a_step(self, *names: str) -> bool:
        """Whether --step allows a function with one of these names. It notes the first."""
        if names[0] not in self.notes.functions:
            self.notes.functions.append(names[0])
        if self.step_names and set(names).isdisjoint(self.step_names):
            self.notes.adjusted.add("--step: no other function is checked")
            return False
        return True

    def note_training(self) -> None:
        """Marks the time after which a new file in a dataset cache may be a trained model."""
        if not self.cell.host.has("training"):
            self.cell.host.write("training", {})

    @contextlib.contextmanager
    def inside(self, note: Note) -> Iterator[None]:
        """Notes how a checked call ends. An exception in it is the script's own."""
        with own_code(f"taking over {note['method']}"):
            note["has_ended"], self.is_busy = False, True
            self.calls_made += 1
            self.note_training()
            self.early_end.enter()
            self.milestones.reach(f"{note['id']} begins")
            self.save_progress(with_values=False)
        try:
            yield
            note["has_ended"] = True
        except Unsupported as error:
            self.cell.end("error", error)
        except Exception as error:
            self.notes.add_error(note, error)
            raise
        finally:
            self.is_busy = False
            with own_code(f"ending {note['method']}"):
                if not (note["has_ended"] and note.get("name") and note["count"] > 1):
                    self.save_progress()
                self.milestones.reach(f"{note['id']} ends")
                self.early_end.leave(f"{note.get('name') or note['method']} at {note['line']}")
        if self.explains:
            self.early_end.end_after_the_calls()

    def keep(self, note: Note, of_pass: str, step: Tuple[str, int], reading: Note) -> None:
        """Keeps a step's values, which are by kind and by name."""
        for kind, named in reading.items():
            for name, value in named.items():
                key = f"{of_pass}/{note['id']}/{step[0]}/{step[1]}/{kind}/{name}"
                self.cell.values.of_steps[key] = np.asarray(value)

    def note_step(self, note: Note, phase: str, step: int) -> None:
        """Says where the call is, in case the step hangs or crashes."""
        note["at"] = [phase, step]
        self.milestones.reach(f"{note['id']} {phase} {step}")
        self.save_progress(with_values=False)

    def save_progress(self, with_values: bool = True) -> None:
        """Writes what is known so far, for the case that the script hangs or crashes."""
        if self.is_over:
            return
        if with_values:
            self.cell.values.save(self.cell.host.path("values.npz"))
        self.cell.host.write("progress.json", {"script": self.notes.report(self.cell.values)})

    def distinct_rows(self, of_pass: str, rows: int, own_rows: int) -> int:
        """After how many rows the random numbers of a pass repeat, as its rows may."""
        if of_pass in (WHOLE, SAME, ROTATED):
            return rows // math.gcd(rows, self._most_devices)
        return own_rows if of_pass == TILED_ROWS else rows

    def replays(self, rows: int) -> Dict[str, Any]:
        """The passes that tell the cause of a finding, each with its rows of the batch."""
        if not (self.explains and rows) or rows % self.devices:
            return {}
        order = np.arange(rows)
        same = {SAME: order % self.distinct_rows(SAME, rows, rows)}
        if self.devices == 1:
            return same
        return {**same, WHOLE: order, ROTATED: np.roll(order, rows // self.devices)}
