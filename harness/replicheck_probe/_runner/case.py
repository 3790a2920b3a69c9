"""A variant of a case as the workload of a cell."""

import os
import runpy
import sys
from typing import Any

from replicheck_probe import _frameworks
from replicheck_probe._frameworks.adapter import OnFound
from replicheck_probe._runner import imports
from replicheck_probe._runner.cell import Workload


class CaseWorkload(Workload):
    """One variant of a case. Its case.toml names the framework."""

    def set_up(self, seed: int, on_found: OnFound) -> None:
        request, host = self.cell.request, self.cell.host
        if host.has(imports.FILE):
            imports.list_in(host.path(imports.FILE))
        if not request["framework"]:
            return
        count = self.cell.device_count // (request["processes"] or 1)
        kind = request["device_kind"]
        self.adapter = _frameworks.load(request["framework"], kind, count, seed, on_found)
        if request["checks_devices"] and "rank" not in request:  # a job checks for all its ranks
            self.adapter.check_devices()

    def run_script(self) -> Any:
        script = self.cell.request["script"]
        sys.argv = [script, *self.cell.request.get("arguments", ())]
        sys.path.insert(0, os.path.dirname(script))
        return runpy.run_path(script, run_name="__main__")
