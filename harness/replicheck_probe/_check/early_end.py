"""Ends a script that goes on for long after a checked call, and says what that leaves out."""

import threading
import time
from typing import TYPE_CHECKING, Callable, NoReturn, Optional

from replicheck_probe._check.notes import Notes
from replicheck_probe._check.recording import Recording
from replicheck_probe._check.script_lines import script_records

if TYPE_CHECKING:
    from replicheck_probe._runner.cell import Cell

# Shares of the deadline: for a loop whose calls are skipped, for one after which no other step is
# known to come, and for any other work.
_FOR_A_LOOP, _FOR_THE_LAST_LOOP, _FOR_OTHER_WORK = 1 / 60, 1 / 600, 1 / 10
_WALL_PER_CPU = 10  # for a loop that mostly waits
_ENDED, _FAILED, _CALLS = "ended-early", "failed", "calls"


class EarlyEnd:
    """Counts CPU time between calls. A script that hangs uses none, and meets its deadline."""

    def __init__(self, cell: "Cell", notes: Notes, recording: Recording) -> None:
        self._cell = cell
        self._notes = notes
        self._recording = recording
        self._deadline: float = cell.request["check"]["deadline"]
        self._depth = 0
        self._since = (0.0, 0.0)
        self._last_call = ""
        self._watcher: Optional[threading.Thread] = None
        self.is_off = False
        # In a gate: whether a line that looks like a save, or one that the baseline saved from, is
        # yet to come.
        self.may_save: Callable[[], bool] = bool
        self.will_save: Callable[[], bool] = bool
        # This run must then get as far as that one did, to show that it can go on.
        self._another_failed = recording.has(_FAILED)
        self._earlier = recording.once(_ENDED, list) if recording.has(_ENDED) else None

    def before_new_call(self, call_id: str) -> None:
        """Ends the script if an earlier run was ended before it came this far."""
        if self._earlier and call_id not in self._earlier[0] and self._is_as_far:
            self.end_here(self._earlier[1])

    def enter(self) -> None:
        self._depth += 1

    def leave(self, call: str) -> None:
        self._since, self._last_call = (time.process_time(), time.monotonic()), call
        self._depth -= 1
        if not (self._watcher or self.is_off):
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()

    def skip_call(self, calls: str, may_be_last: bool = False) -> None:
        if calls not in self._notes.not_reached:
            self._notes.not_reached.append(calls)
        if self._depth:
            return
        will_save = self.will_save()
        if self._earlier and self._is_as_far and not will_save:
            self.end_here(self._earlier[1])
        is_last = may_be_last and not (self._earlier or self._another_failed or self.may_save())
        share = _FOR_OTHER_WORK if will_save else _FOR_THE_LAST_LOOP if is_last else _FOR_A_LOOP
        seconds = self._deadline * share
        if self._has_spent(seconds) or time.monotonic() - self._since[1] > _WALL_PER_CPU * seconds:
            self.end_here(f"the rest of the loop with {self._last_call}, and what follows it")

    def note_calls(self) -> None:
        self._recording.once(_CALLS, lambda: [call["id"] for call in self._notes.calls])

    def end_after_the_calls(self) -> None:
        """Ends a control that has made the first run's calls, which are all that it is for."""
        is_over = not (self._depth or self._another_failed) and self._recording.has(_CALLS)
        made = {call["id"] for call in self._notes.calls}
        if is_over and made.issuperset(self._recording.once(_CALLS, list)) and not script_records():
            self._notes.was_ended = True
            self._cell.end("returned")

    def note_failure(self) -> None:
        self._recording.once(_FAILED, list)

    def end_here(self, left_out: str) -> NoReturn:
        self._recording.once(_ENDED, lambda: [[c["id"] for c in self._notes.calls], left_out])
        self._notes.not_reached.append(left_out)
        self._notes.was_ended = True
        self._cell.end("returned")

    @property
    def _is_as_far(self) -> bool:
        assert self._earlier
        has_called = any(call["id"] == self._earlier[0][-1] for call in self._notes.calls)
        return has_called and not (self._another_failed or self.is_off)

    def _has_spent(self, seconds: float) -> bool:
        return time.process_time() - self._since[0] > seconds

    def _watch(self) -> None:
        seconds = _FOR_OTHER_WORK * self._deadline
        while self._depth or not self._has_spent(seconds):
            time.sleep(0.5)
        self.end_here(
            f"what follows {self._last_call}: the script then computed for {seconds:g} s, "
            "a tenth of --deadline, with no call to check"
        )
