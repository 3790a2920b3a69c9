"""What the user is told besides the verdict."""

import re
import traceback
from typing import Any, Dict, List, Optional, Set, Tuple

from replicheck_probe._check.script_lines import Source, raising_line, raising_source
from replicheck_probe._runner.exchange import described
from replicheck_probe._runner.values import Values

_MAX_PATHS = 1000
# The sum that JAX adds by itself to a gradient that is taken inside shard_map.
_SUM_FROM_GRAD = re.compile(r'shard_map\)?/[^"]*transpose\([^"]*/psum(_invariant|2)')


class Notes:
    """Collects what the probe learns about a script, for the `script` field of report.json."""

    def __init__(self) -> None:
        self.framework: Optional[str] = None
        self.backend: Optional[str] = None  # the package that computes, if a driver knows it
        self.adjusted: Set[str] = set()  # what the probe changed in the script's behaviour
        self.not_reached: List[str] = []  # what the check did not cover
        self.traits: Set[str] = set()  # features that the script uses, to match known cases
        self.keras: Optional[str] = None  # the version of the Keras that trains
        self.has_strategy = False  # the script made a MirroredStrategy
        self.calls: List[Dict[str, Any]] = []  # as `Call` in the host's model/script_notes.py
        self.own_loop: Optional[str] = None  # the line that applies gradients outside of those
        self.other_gradient: Optional[str] = None  # a line that takes one outside any step
        self.functions: List[str] = []  # the compiled ones that it called, among which are steps
        self.sources: Dict[str, Optional[Source]] = {}  # where it raised, or recorded a value
        self.runs_whole = False  # it records values, so no call of its steps is skipped
        self.was_ended = False  # by the probe, before its last line
        self.came_to_new_call = False  # and was ended there, since an earlier run had not
        self.stall: Optional[Dict[str, List[str]]] = None  # as `Stall` on the host
        self.raised_at: Optional[str] = None
        self.raised_in: Optional[str] = None  # the package whose code raised
        self.missing_module: Optional[str] = None
        self._errors: List[Tuple[Dict[str, Any], BaseException]] = []  # of calls

    def add_call(self, call_id: str, method: str, line: str) -> Dict[str, Any]:
        """Notes the start of a call of a training API. The driver fills in the rest."""
        call: Dict[str, Any] = {"id": call_id, "method": method, "line": line}
        call.update(phases={}, clipping={}, repeating={}, sources={})
        self.calls.append(call)
        return call

    def add_error(self, call: Dict[str, Any], error: BaseException) -> None:
        """Notes that a call raised. The script may yet catch that."""
        call["error"] = "{type}: {message}".format(**described(error))
        self._errors.append((call, error))

    def look_at_error(self, error: BaseException) -> None:
        """Notes where the error that ends the script came from."""
        for call, own in self._errors:
            call["ends_script"] = own in (error, error.__cause__, error.__context__)
        self.raised_at, self.sources["raised"] = raising_line(error), raising_source(error)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            self.raised_in = self.raised_in if package == "replicheck_probe" else package
        if isinstance(error, ModuleNotFoundError):
            self.missing_module = error.name

    def look_at_program(self, hlo: str) -> None:
        """Notes the traits that show in the HLO text of a compiled program."""
        if _SUM_FROM_GRAD.search(hlo):
            self.traits.add("grad-in-shard-map")

    def report(self, values: Values) -> Dict[str, Any]:
        trains = any(call["method"].startswith(("fit", "train")) for call in self.calls)
        return {
            "framework": self.framework,
            "adjusted": sorted(self.adjusted),
            "not_reached": self.not_reached,
            "traits": sorted(self.traits),
            "keras": self.keras,
            "has_strategy": self.has_strategy,
            "calls": self.calls,
            "own_loop": self.own_loop or (None if trains else self.other_gradient),
            "functions": self.functions[:_MAX_PATHS],
            "sources": self.sources,
            "runs_whole": self.runs_whole,
            "was_ended": self.was_ended,
            "came_to_new_call": self.came_to_new_call,
            "stall": self.stall,
            "raised_at": self.raised_at,
            "raised_in": self.raised_in,
            "missing_module": self.missing_module,
            "replayed": values.prefix_of_steps() if self.calls else None,
            "noise": [values.rounding] if values.rounding else [],
            "empty": values.empty[:_MAX_PATHS],
        }
