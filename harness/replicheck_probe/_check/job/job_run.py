"""One process of the job as written: what it has done so far, and for how long it may go on."""

import contextlib
import sys
import threading
import time
from typing import Iterator, NoReturn, Optional, Tuple

from replicheck_probe._check.job import controls
from replicheck_probe._check.job.reports import Reports
from replicheck_probe._check.job.saved_files import SavedFiles
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import main_thread_source, own_names
from replicheck_probe._check.trace import Process, RealCall
from replicheck_probe._hooks.errors import Unsupported, own_code
from replicheck_probe._hooks.import_hooks import is_watched

# In the folder of a rank. With the first, the job tells it to end. The second has the number of
# training steps of a process that has come to its last line.
STOP, PEER_ENDED = "stop", "peer-ended.json"

# For each kind of run: the share of the deadline and the number of calls that it may spend.
_BUDGETS = {"real": (1 / 120, 2000), "skipping": (1 / 60, 20000)}
_LEAST_SECONDS = 2.0
_WITHOUT_A_STEP = 1 / 10  # of the deadline
_WALL_PER_CPU = 10  # for a loop that mostly waits
_TO_GET_AS_FAR = 6  # a control has so many budgets to come as far as the run that it repeats
_FOR_AN_EVALUATION_FIRST = 3  # budgets, until a few training steps have been taken
_MOST_ROWS = 200000  # that are hashed, of training and of evaluation each
_LOOK_EVERY, _SAVE_EVERY = 0.1, 2.0
_IDLE_SECONDS, _IDLE_SHARE = 10.0, 0.1


class JobRun:
    def __init__(self, script: ScriptRun) -> None:
        self.script = script
        request = script.request
        self.skips = request.job == "skipping"
        self.control = request.control
        self.process = Process()
        script.trace.processes.append(self.process)
        self.reports = Reports(self.process)
        self.files = SavedFiles(script, self.process, self.reports)
        self.training_steps = 0  # that have begun
        self.keras_call: Optional[str] = None  # names the call of a Keras method that is running
        share, self._most_calls = _BUDGETS[request.job or "real"]
        self._seconds = max(_LEAST_SECONDS, share * request.deadline)
        if request.most_calls:
            self._seconds, self._most_calls = _TO_GET_AS_FAR * self._seconds, request.most_calls
        self._began: Optional[Tuple[float, float]] = None  # by the CPU's clock and by the wall's
        self._last_work: Optional[float] = None
        self._rows = {True: 0, False: 0}

    def install(self, seed: int) -> None:
        controls.seed_new_generators(seed)
        if self.control == controls.REPEAT:
            controls.falsify_clocks()
        if self.control == controls.RESUMED:
            self.files.restore()
        if self.control == controls.BARE:
            self._last_work = time.process_time()
        else:
            self.reports.install()
            self.files.install()
        threading.Thread(target=self._watch, name="replicheck-job", daemon=True).start()

    @contextlib.contextmanager
    def inside_step(self, function: int, compiles: bool) -> Iterator[None]:
        """Surrounds a call of a step. It ends the run before the call if the budget is spent."""
        script, count = self.script, len(self.process.calls)
        with own_code("taking over a step"):
            self._end_if_spent()
            self.process.open_function, script.is_busy = function, True
            if compiles or not count & (count - 1):
                script.milestones.reach(f"call {count}")
            if compiles:
                script.trace.names = script.trace.names or own_names(script.request)
                script.save_trace()
            before = _clocks()
        try:
            yield
            self.process.open_function = None
        except Unsupported as error:
            script.cell.end("error", error)
        finally:
            script.is_busy, self._last_work = False, time.process_time()
        if compiles:
            script.note_used_devices()
            script.save_trace()  # or a later crash would seem to be in this call
            if self._began:
                cpu, wall = (start + b - a for start, a, b in zip(self._began, before, _clocks()))
                self._began = cpu, wall
        self._began = self._began or _clocks()

    def before_training_step(self) -> None:
        with own_code("keeping the script's files"):
            self.files.before_training_step(self.training_steps)
        self.training_steps += 1
        self.reports.follows_own_draws = False

    def add_call(self, call: RealCall) -> None:
        trains = self.process.functions[call.function].trains
        self._rows[trains] += call.size
        is_hashed = self._rows[trains] <= _MOST_ROWS
        self.process.calls.append(call if is_hashed else call._replace(rows="", arrays=[]))

    def note_gradient_outside_steps(self) -> None:
        """Spends the budget of a script that has no step."""
        if not (self.process.calls or self.script.is_internal):
            self.files.note_training()
            self._began, self._last_work = self._began or _clocks(), time.process_time()
            if self.spent > 1:
                self._end("budget")

    @property
    def spent(self) -> float:
        """The share of its budget that the run has used."""
        cpu, wall = (now - start for now, start in zip(_clocks(), self._began or _clocks()))
        seconds = max(cpu, wall / _WALL_PER_CPU)
        return max(seconds / self._seconds, len(self.process.calls) / self._most_calls)

    def finish(self) -> None:
        self.process.position = main_thread_source() or self.process.position
        self.script.trace.names = own_names(self.script.request)
        if self.control != controls.BARE:
            self.files.finish()
            self.reports.finish()

    def _end_if_spent(self) -> None:
        least = min(self.script.request.steps, self._most_calls)
        has_trained = self.training_steps >= least or self.script.request.most_calls
        limit = 1 if has_trained else _FOR_AN_EVALUATION_FIRST
        if self.spent >= limit and len(self.process.calls) >= least:
            self._end("budget")

    def _end(self, why: str) -> NoReturn:
        self.process.ending = self.process.ending or why
        self.script.trace.was_ended = True
        self.script.cell.end("returned")

    def _waits_in_vain(self, idle_seconds: float) -> bool:
        """Whether another process has ended, and this one trains on or waits in a framework."""
        host = self.script.cell.host
        if not host.has(PEER_ENDED):
            return False
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        is_waiting = idle_seconds > _IDLE_SECONDS and (self.script.is_busy or is_watched(package))
        return is_waiting or self.training_steps > host.read(PEER_ENDED)

    def _watch(self) -> None:
        host, limit = self.script.cell.host, _WITHOUT_A_STEP * self.script.request.deadline
        saved_at, saved = time.monotonic(), None
        busy_at = _clocks()
        while True:
            time.sleep(_LOOK_EVERY)
            cpu, wall = _clocks()
            if cpu - busy_at[0] > _IDLE_SHARE * _IDLE_SECONDS:
                busy_at = cpu, wall
            if self.script.processes > 1 and host.has(STOP):
                self._end("stopped")
            if self.script.processes > 1 and self._waits_in_vain(wall - busy_at[1]):
                self._end("left-behind")
            may_stall = not (self.script.is_busy or self.script.request.is_patient)
            if may_stall and cpu - (self._last_work or cpu) > limit:
                self._end("stalled")
            if wall - saved_at > _SAVE_EVERY:  # it may hang or crash
                self.process.position = main_thread_source()
                if saved != (len(self.process.calls), self.process.position):
                    saved = len(self.process.calls), self.process.position
                    self.script.save_trace()
                saved_at = time.monotonic() + 10 * (time.monotonic() - wall)


def _clocks() -> Tuple[float, float]:
    return time.process_time(), time.monotonic()
