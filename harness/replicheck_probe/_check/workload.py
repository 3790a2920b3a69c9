"""A user's script as the workload of a cell."""

import functools
import importlib
import os
import runpy
import sys
from typing import Any, Dict, List, NoReturn, Optional

from replicheck_probe._check.checkpoints import Checkpoints
from replicheck_probe._check.drivers import DRIVERS
from replicheck_probe._check.drivers.driver import Driver
from replicheck_probe._check.job import controls
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.script import features, notebook
from replicheck_probe._check.script.adapter import ScriptAdapter
from replicheck_probe._check.script.cluster import SEEDS_APART, Cluster
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_line, calling_source
from replicheck_probe._frameworks import has_old_keras
from replicheck_probe._frameworks.adapter import OnFound
from replicheck_probe._hooks.errors import Unsupported
from replicheck_probe._hooks.import_hooks import after_import, import_with
from replicheck_probe._runner import shared_imports
from replicheck_probe._runner.cell import Cell, Workload
from replicheck_probe._runner.values import Refused
from replicheck_probe._sandbox import plan, python_calls


class ScriptWorkload(Workload):
    """Runs the script unchanged. Adapters and drivers are installed as it imports frameworks."""

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.may_be_reference = cell.device_count == 1
        self._script = script = ScriptRun(cell)
        self._checkpoints = Checkpoints(script) if script.request.tries_checkpoints else None
        self._features: Optional[features.Features] = None
        self._job = JobRun(script) if script.request.job else None
        self._cluster = Cluster(script)
        self._drivers: List[Driver] = []
        # What a script does not seed differs between its processes, as it would on a cluster. In
        # the control `scrambled` it differs too, which shows what the script has seeded.
        self.seed += 1000 * (script.request.control == controls.SCRAMBLED)
        self.seed += script.rank * SEEDS_APART

    def set_up(self, seed: int, on_found: OnFound) -> None:
        self._script.save_all()  # so that the files are there, however it ends
        self.adapter = adapter = ScriptAdapter(self._script, on_found)
        adapter.set_up(seed)
        self._cluster.install(seed)
        self._drivers = [kind(self._script, adapter, self._job) for kind in DRIVERS]
        for driver in self._drivers:
            for name in driver.modules:
                after_import(name, functools.partial(self._install, driver))
        if self._job:
            self._job.install(seed)
        if self._checkpoints:
            self._checkpoints.install()
        if self.cell.host.has(features.FILE):
            self._features = features.Features(self._script.request)

    def _install(self, driver: Driver, module: Any) -> None:
        driver.install(module)
        self._script.milestones.reach(f"import {module.__name__}")

    def run_script(self) -> Any:
        """Runs it as `python SCRIPT` or `python -m MODULE` would, in the user's working folder."""
        request, host = self._script.request, self.cell.host
        if has_old_keras():  # it can be imported only once the adapter for TensorFlow is set up
            importlib.import_module("tensorflow")
        elif host.has(shared_imports.FILE):
            import_with(shared_imports.SharedImports(host))
        os.chdir(request.folder)
        if host.has(plan.FILE):
            python_calls.report_names_looked_up(host)
        sys.argv = [request.target, *self._cluster.arguments()]
        try:
            return self._run_program()
        except SystemExit as ending:
            if ending.code:  # Hydra and Click print the script's error, and then exit
                self._script.note_final_error(ending.__context__ or ending)
            raise
        except Exception as error:
            self._script.note_final_error(error)
            if host.has(plan.FILE):
                python_calls.report_if_refused(host, error)
            raise

    def _run_program(self) -> Any:
        request = self._script.request
        if request.is_module:
            sys.path[0] = request.folder
            return runpy.run_module(request.target, run_name="__main__", alter_sys=True)
        sys.path[0] = os.path.dirname(os.path.realpath(request.target))
        if request.notebook:
            os.chdir(sys.path[0])  # as Jupyter does
            name = os.path.basename(request.target)
            return notebook.run(name, request.notebook, self._script.trace.adjusted)
        return runpy.run_path(os.path.abspath(request.target), run_name="__main__")

    def on_value(self, name: str) -> None:
        script, trace = self._script, self._script.trace
        if self._job:
            return
        if not trace.runs_whole and any(call.is_loop for call in trace.calls):
            problem = "it records values after its steps were cut short; import replicheck_probe"
            self.cell.end("error", Unsupported(f"{problem} before it trains"))
        script.note_training()
        script.milestones.reach(f"record at {calling_line()}")
        if script.explains:
            trace.record_sources[name] = calling_source()

    def on_refused_value(self, error: Refused) -> NoReturn:
        """Ends the cell as an error. An exception would look like a fault in the training."""
        self.cell.end("error", Unsupported(error))

    def before_report(self) -> Dict[str, Any]:
        if self._job:
            self._job.finish()
        else:
            self._script.early_end.note_calls()
        self._script.trace.uncalled = sorted({n for d in self._drivers for n in d.uncalled()})
        self._script.milestones.reach("end")
        self._script.save_all()
        if self._features:
            self.cell.host.write(features.FILE, self._features.names())
        return {}

    def after_report(self) -> None:
        if self._checkpoints and self._script.trace.framework != "tf1":
            self._checkpoints.try_all()
