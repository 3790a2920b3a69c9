"""What the engine and the drivers share during one run of a script."""

import contextlib
import threading
from fnmatch import fnmatchcase
from typing import Any, Dict, Iterator, List, Optional, Tuple

from replicheck_probe._check.script import user_code
from replicheck_probe._check.script.early_end import EarlyEnd
from replicheck_probe._check.script.milestones import MilestoneClock
from replicheck_probe._check.script.request import ScriptRequest
from replicheck_probe._check.script.shared_store import SharedStore
from replicheck_probe._check.trace import (
    CheckedCall,
    Observation,
    Trace,
    as_json,
    save_observations,
)
from replicheck_probe._hooks.errors import Unsupported, own_code
from replicheck_probe._runner.cell import Cell
from replicheck_probe._system.exchange import with_its_type

_MOST_NAMES = 1000  # in a list of the trace


class ScriptRun:
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.request = request = ScriptRequest(**cell.request["check"])
        self.devices = cell.device_count
        self.processes: int = cell.request.get("processes") or 1
        self.rank: int = cell.request.get("rank", 0)
        self.has_hooks_in_steps = request.control != "unwatched"
        self.explains = request.control in ("again", "explain")  # it looks for a finding's cause
        self.has_shrunk_mesh = request.needs_its_mesh and self.devices == 1
        self.trace = Trace()
        self.observations: Dict[Observation, Any] = {}
        self.shared = SharedStore(cell.host.path("shared"))
        self.milestones = MilestoneClock(cell.host)
        self.early_end = EarlyEnd(cell, request, self.trace, self.shared)
        self.backend: Optional[str] = None  # the package that computes, once a driver knows it
        self.is_busy = False  # inside a checked call, where a framework may call its own methods
        # For a gate's checkpoints, which are loaded after the script's end:
        self.steps: List[Any] = []  # each `Step` so far, so that it can be repeated
        self.script_globals: Dict[str, Any] = {}
        self.calls_made = 0
        self.is_over = False
        self._ending_thread: Optional[threading.Thread] = None
        self._errors: List[Tuple[CheckedCall, BaseException]] = []
        self._records: Optional[bool] = None
        self._saving = threading.Lock()
        self.trace.adjusted.update(
            f"--ignore: values named {glob} are left out" for glob in request.ignore
        )

    def unignored(self, named: Dict[str, Any]) -> Dict[str, Any]:
        """Leaves out the values that --ignore names, by their whole path or by an end of it."""
        globs = [form for glob in self.request.ignore for form in (glob, f"*/{glob}")]
        ignored = {name for glob in globs for name in named if fnmatchcase(name, glob)}
        return {name: named[name] for name in named if name not in ignored} if ignored else named

    @property
    def is_internal(self) -> bool:
        """Whether a call that comes now is a part of another, and not one to check."""
        is_main = threading.current_thread() is threading.main_thread()
        if self.is_over and is_main and self._ending_thread is not threading.main_thread():
            threading.Event().wait()  # the script was ended, and must leave its models alone
        return self.is_busy or self.is_over or not is_main

    def records_values(self) -> bool:
        """Whether the script has called `replicheck_probe.record`, or has loaded code that does."""
        values = self.cell.values
        names = {"replicheck_probe", "record"}
        return bool(values.arrays or values.empty) or names <= user_code.own_names(self.request)

    @property
    def must_run_whole(self) -> bool:
        """Whether it records values, by the first answer, which is slow to get."""
        if self._records is None:
            self._records = self.records_values()
        return self._records

    def note_gradient_outside_steps(self) -> None:
        """Ends a script that trains for long with no step to check. Its job is compared instead."""
        if not (self.trace.calls or self.is_internal or self.must_run_whole):
            self.note_training()
            self.early_end.go_on_without_steps(f"the gradient at {user_code.calling_line()}")

    def may_be_a_step(self, *names: str) -> bool:
        """Whether --step allows a function with one of these names. It notes the first."""
        functions = self.trace.functions
        if names[0] not in functions and len(functions) < _MOST_NAMES:
            functions.append(names[0])
        if self.request.step_names and set(names).isdisjoint(self.request.step_names):
            self.trace.adjusted.add("--step: no other function is checked")
            return False
        return True

    def add_call(self, call_id: str, method: str) -> CheckedCall:
        """Adds a call that the script is making now. `call_id` is the same in every run."""
        self.early_end.before_new_call(call_id)
        call = CheckedCall(call_id, method, user_code.calling_line())
        call.call_source = user_code.calling_source()
        call.miscounts_devices = self.has_shrunk_mesh
        self.trace.calls.append(call)
        return call

    def remember(self, step: Any) -> None:
        """Keeps a step, to repeat it from a checkpoint."""
        if self.request.tries_checkpoints:
            self.steps.append(step)
            for frame, _ in user_code.own_frames():
                self.script_globals = frame.f_globals

    @contextlib.contextmanager
    def inside(self, call: CheckedCall) -> Iterator[None]:
        """Notes how a checked call ends. An exception in it is the script's own."""
        with own_code(f"taking over {call.method}"):
            call.has_ended, self.is_busy = False, True
            self.calls_made += 1
            self.note_training()
            self.early_end.enter()
            self.milestones.reach(f"{call.id} begins")
            self.save_trace()
        try:
            yield
            call.has_ended = True
        except Unsupported as error:
            self.cell.end("error", error)
        except Exception as error:  # the script may yet catch it
            call.error = with_its_type(error)
            self._errors.append((call, error))
            raise
        finally:
            self.is_busy = False
            with own_code(f"ending {call.method}"):
                if not call.has_ended or call.count == 1:
                    self.save_all()
                self.milestones.reach(f"{call.id} ends")
                self.early_end.leave(f"{call.function or call.method} at {call.line}")
        if self.explains and self.early_end.has_made_all_calls() and not self.records_values():
            self.trace.was_ended = True  # a control is there only for the first run's calls
            self.cell.end("returned")

    def note_step(self, call: CheckedCall, phase: str, step: int) -> None:
        """Says where the call is, in case the step hangs or crashes."""
        call.at = (phase, step)
        self.milestones.reach(f"{call.id} {phase} {step}")
        self.save_trace()

    def note_training(self) -> None:
        """Marks the time after which a new file in a dataset cache may be a trained model."""
        if not self.cell.host.has("training"):
            self.cell.host.write("training", {})

    def note_used_devices(self) -> None:
        """Looks at the devices early, after which TensorFlow need not trace them any more."""
        if self.cell.adapter:
            self.cell.adapter.update_used()

    def note_final_error(self, error: BaseException) -> None:
        """Notes where the error that ends the script came from."""
        for call, own in self._errors:
            call.ends_script = own in (error, error.__cause__, error.__context__)
        trace = self.trace
        trace.raised_at = user_code.raising_line(error)
        trace.raised_source = user_code.raising_source(error)
        trace.raised_in = user_code.raising_package(error)
        trace.missing_module = error.name if isinstance(error, ModuleNotFoundError) else None
        trace.failed_import = not trace.calls and user_code.is_from_an_import(error)
        if not self.request.job:
            self.early_end.note_failure()

    def begin_checkpoints(self) -> None:
        """Ends the checking of calls. A crash or a hang from here on is not the script's."""
        self.early_end.enter()
        self._ending_thread, self.is_over = threading.current_thread(), True
        self.cell.host.write("trace.json", dict(as_json(self.trace), in_checkpoints=True))

    def save_trace(self) -> None:
        """Writes what is known so far, since the script may hang or crash at any time."""
        if not self.is_over:
            self.trace.empty_records = self.cell.values.empty[:_MOST_NAMES]
            self.trace.record_noise = self.cell.values.rounding
            with self._saving:
                self.cell.host.write("trace.json", as_json(self.trace))

    def save_all(self) -> None:
        """Writes the trace, and also the values, which takes longer."""
        if not self.is_over:
            self.cell.values.arrays = self.unignored(self.cell.values.arrays)
            self.cell.values.save(self.cell.host.path("values.npz"))
            save_observations(self.cell.host.path("observations.npz"), self.observations)
            self.save_trace()
