"""A user's script as the workload of a cell."""

import os
import runpy
import sys
from typing import TYPE_CHECKING, Any, Dict, NoReturn

from replicheck_probe._check import notebook
from replicheck_probe._check.checkpoints import Checkpoints
from replicheck_probe._check.drivers import DRIVERS
from replicheck_probe._check.notes import Notes
from replicheck_probe._check.script_adapter import ScriptAdapter
from replicheck_probe._check.script_lines import calling_line, calling_source
from replicheck_probe._check.script_run import ScriptRun
from replicheck_probe._frameworks.adapter import OnFound
from replicheck_probe._runner.hook_errors import Unsupported
from replicheck_probe._runner.import_hooks import after_import
from replicheck_probe._runner.values import Refused
from replicheck_probe._runner.workload import Workload
from replicheck_probe._sandbox import plan, python_calls

if TYPE_CHECKING:
    from replicheck_probe._runner.cell import Cell


class ScriptWorkload(Workload):
    """Runs the script unchanged. Adapters and drivers are installed as it imports frameworks."""

    def __init__(self, cell: "Cell") -> None:
        super().__init__(cell)
        self._check = cell.request["check"]
        self._notes = Notes()
        self._run = ScriptRun(cell, self._notes)
        self._checkpoints = Checkpoints(self._run) if self._run.tries_checkpoints else None

    def set_up(self, seed: int, on_found: OnFound) -> None:
        cell = self.cell
        kind, frameworks = cell.request["device_kind"], self._check["frameworks"]
        self.adapter = ScriptAdapter(kind, cell.device_count, on_found, frameworks, self._notes)
        self.adapter.set_up(seed)
        for driver_class in DRIVERS:
            driver = driver_class(self._run, self.adapter)
            for name in driver.modules:
                after_import(name, driver.install)
                after_import(name, self._note_import)
        if self._checkpoints:
            self._checkpoints.install()

    def _note_import(self, module: Any) -> None:
        self._run.milestones.reach(f"import {module.__name__}")

    def run_script(self) -> Any:
        """Runs it as `python SCRIPT` or `python -m MODULE` would, in the user's working folder."""
        check, host = self._check, self.cell.host
        os.chdir(check["folder"])
        if host.has(plan.FILE):
            python_calls.report_names_looked_up(host)
        sys.argv = [check["target"], *check["arguments"]]
        try:
            return self._run_program()
        except Exception as error:
            self._notes.look_at_error(error)
            self._run.early_end.note_failure()
            if host.has(plan.FILE):
                python_calls.report_if_refused(host, error)
            raise

    def _run_program(self) -> Any:
        check = self._check
        if check["is_module"]:
            sys.path[0] = check["folder"]
            return runpy.run_module(check["target"], run_name="__main__", alter_sys=True)
        sys.path[0] = os.path.dirname(os.path.realpath(check["target"]))
        if check["notebook"]:
            os.chdir(sys.path[0])  # as Jupyter does
            name = os.path.basename(check["target"])
            return notebook.run(name, check["notebook"], self._notes.adjusted)
        return runpy.run_path(os.path.abspath(check["target"]), run_name="__main__")

    def on_value(self, name: str) -> None:
        if not self._notes.runs_whole and any(call.get("name") for call in self._notes.calls):
            problem = "it records values after its steps were cut short; import replicheck_probe"
            self.cell.end("error", Unsupported(f"{problem} before it trains"))
        self._run.note_training()
        self._run.milestones.reach(f"record at {calling_line()}")
        if self._run.explains:
            self._notes.sources[f"record {name}"] = calling_source()

    def on_refused_value(self, error: Refused) -> NoReturn:
        """Ends the cell as an error. An exception would look like a fault in the training."""
        self.cell.end("error", Unsupported(error))

    def report_fields(self) -> Dict[str, Any]:
        self._run.early_end.note_calls()
        self._run.milestones.reach("end")
        return {"script": self._notes.report(self.cell.values)}

    def after_report(self) -> None:
        if self._checkpoints:
            self._checkpoints.try_all()
