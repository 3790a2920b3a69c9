"""Ends a script that goes on for long after a checked call, and says what that leaves out."""

import threading
import time
from typing import Callable, List, NoReturn, Optional

from replicheck_probe._check.script.request import ScriptRequest
from replicheck_probe._check.script.shared_store import SharedStore
from replicheck_probe._check.script.user_code import main_thread_line
from replicheck_probe._check.trace import Stall, Trace
from replicheck_probe._runner.cell import Cell

# Shares of the deadline: for a loop whose calls are skipped, for one after which no other step is
# known to come, and for any other work.
_FOR_A_LOOP, _FOR_THE_LAST_LOOP, _FOR_OTHER_WORK = 1 / 60, 1 / 600, 1 / 10
_CALLS_OF_THE_LAST_LOOP = 5000  # with fewer, a stage that is defined later may yet come
_WALL_PER_CPU = 10  # for a loop that mostly waits
_SAMPLE_SECONDS = 0.1
_ENDED, _STALLED, _FAILED, _CALLS = "ended-early", "stalled", "failed", "calls"
NO_STEP_ALONE = "no-step-on-one-device"  # as where a function is compiled only for several


class EarlyEnd:
    """Gives the script a budget of CPU time between calls.

    A run that spends it without any call has stalled. That may be work, or a wait that spins. The
    host tells which from the other runs, and may ask for a `patient` run, which never stalls.
    """

    def __init__(
        self, cell: Cell, request: ScriptRequest, trace: Trace, shared: SharedStore
    ) -> None:
        self._cell = cell
        self._trace = trace
        self._shared = shared
        self._deadline = request.deadline
        self._is_patient = request.is_patient
        self._depth = 0
        self._skipped = 0  # since the last call that ran
        self._since = (0.0, 0.0)
        self._last_call = ""
        self._watcher: Optional[threading.Thread] = None
        # In a gate: whether a line that looks like a save, or one that the baseline saved from, is
        # yet to come.
        self.may_save: Callable[[], bool] = bool
        self.will_save: Callable[[], bool] = bool
        # This run must then get as far as that one did, to show that it can go on.
        self._another_failed = shared.has(_FAILED)
        self._another_failed_late = bool(shared.get(_FAILED))
        self._stalled = shared.get(_STALLED)
        self._earlier = shared.get(_ENDED)

    def before_new_call(self, call_id: str) -> None:
        """Ends the script if an earlier run was ended before it came this far."""
        for earlier in (self._stalled, self._earlier):
            if earlier and call_id not in earlier[0] and self._is_as_far(earlier[0]):
                self._trace.came_to_new_call = True
                self.end_here(earlier[1])

    def enter(self) -> None:
        self._depth += 1

    def leave(self, call: str) -> None:
        self._since, self._last_call = (time.process_time(), time.monotonic()), call
        self._depth -= 1
        self._skipped = 0
        if not (self._watcher or self._trace.runs_whole or self._is_patient):
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()

    def skip_call(self, calls: str, may_be_last: bool = False) -> None:
        if calls not in self._trace.not_reached:
            self._trace.not_reached.append(calls)
        if self._depth:
            return
        goes_on = self.will_save() or self._is_patient or self._another_failed_late
        if self._earlier and self._is_as_far(self._earlier[0]) and not goes_on:
            self.end_here(self._earlier[1])
        must_get_as_far = self._earlier or self._stalled or self._another_failed
        self._skipped += 1
        is_last = may_be_last and self._skipped > _CALLS_OF_THE_LAST_LOOP
        is_last = is_last and not (must_get_as_far or self.may_save())
        share = _FOR_OTHER_WORK if goes_on else _FOR_THE_LAST_LOOP if is_last else _FOR_A_LOOP
        seconds = self._deadline * share
        if self._has_spent(seconds) or time.monotonic() - self._since[1] > _WALL_PER_CPU * seconds:
            self.end_here(f"the rest of the loop with {self._last_call}, and what follows it")

    def go_on_without_steps(self, work: str) -> None:
        """Counts work outside any step against the budget of a loop."""
        if not self._last_call:
            self._since, self._last_call = (time.process_time(), time.monotonic()), work
        if not self._is_patient and self._has_spent(self._deadline * _FOR_A_LOOP):
            self.end_here(f"the rest of the loop with {work}, and what follows it")

    def note_calls(self) -> None:
        self._shared.once(_CALLS, self._call_ids)
        if self._cell.device_count == 1 and not (self._trace.calls or self._trace.raised_at):
            self._shared.once(NO_STEP_ALONE, bool)

    def has_made_all_calls(self) -> bool:
        """Whether this run has made every call that the first one made, and none has failed."""
        if self._depth or self._another_failed or not self._shared.has(_CALLS):
            return False
        return set(self._call_ids()).issuperset(self._shared.get(_CALLS))

    def note_failure(self) -> None:
        self._shared.once(_FAILED, lambda: bool(self._skipped))  # whether it is after skipped calls

    def end_here(self, left_out: str, marker: str = _ENDED) -> NoReturn:
        self._shared.once(marker, lambda: [self._call_ids(), left_out])
        self._trace.not_reached.append(left_out)
        self._trace.was_ended = True
        self._cell.end("returned")

    def _call_ids(self) -> List[str]:
        return [call.id for call in self._trace.calls]

    def _is_as_far(self, earlier_calls: List[str]) -> bool:
        has_called = any([call_id] == earlier_calls[-1:] for call_id in self._call_ids())
        return has_called and not (self._another_failed or self._trace.runs_whole)

    def _has_spent(self, seconds: float) -> bool:
        return time.process_time() - self._since[0] > seconds

    def _watch(self) -> None:
        seconds = _FOR_OTHER_WORK * self._deadline
        since, lines = self._since, [main_thread_line()]
        while self._depth or not self._has_spent(seconds):
            time.sleep(_SAMPLE_SECONDS)
            if self._depth or since != self._since:
                since, lines = self._since, []
            lines.append(main_thread_line())
        recent = lines[len(lines) // 2 :]
        self._trace.stall = Stall(sorted(set(lines)), sorted(set(recent)))
        self.end_here(
            f"what follows {self._last_call}: the script then computed for {seconds:g} s, "
            "a tenth of --deadline, with no call to check",
            _STALLED,
        )
