"""What a cell runs. A case is here; `_check/` has a user's script, and `_sweep/` a sweep."""

import abc
import os
import runpy
import sys
from typing import TYPE_CHECKING, Any, Dict, NoReturn, Optional

from replicheck_probe import _frameworks
from replicheck_probe._frameworks.adapter import Adapter, OnFound
from replicheck_probe._runner.values import Refused

if TYPE_CHECKING:
    from replicheck_probe._runner.cell import Cell


class Workload(abc.ABC):
    """The steps of a cell that differ between a case and a user's script."""

    def __init__(self, cell: "Cell") -> None:
        self.cell = cell
        self.adapter: Optional[Adapter] = None

    @abc.abstractmethod
    def set_up(self, seed: int, on_found: OnFound) -> None:
        """Prepares the devices, and sets `adapter` unless the script uses no framework."""

    @abc.abstractmethod
    def run_script(self) -> Any:
        """Runs the script as `__main__`, and returns its globals."""

    @abc.abstractmethod
    def on_refused_value(self, error: Refused) -> NoReturn:
        """Raises or ends the cell, after `record` has refused a name or a value."""

    def on_value(self, name: str) -> None:  # noqa: B027 (an optional hook)
        """Is told of each call of `record`."""

    def report_fields(self) -> Dict[str, Any]:
        """Returns what to add to report.json."""
        return {}

    def after_report(self) -> None:  # noqa: B027 (an optional hook)
        """Does work that must not change the report, such as the devices that were used."""


class CaseWorkload(Workload):
    """One variant of a case. Its case.toml names the framework."""

    def set_up(self, seed: int, on_found: OnFound) -> None:
        request = self.cell.request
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

    def on_refused_value(self, error: Refused) -> NoReturn:
        raise error.as_builtin from None
