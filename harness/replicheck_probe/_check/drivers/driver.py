"""The interface between a user's script and the code that finds the steps of one training API."""

import abc
from typing import Any, Tuple

from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._frameworks.adapter import Adapter


class Driver(abc.ABC):
    """Finds the steps of one training API, and hands each to the engine as a `Step`.

    Every driver is created for every script, so its module must not import a framework at the top.

        class ToyLoop(Driver):
            modules = ("toy",)

            def install(self, module):
                self._steps = StepsByForm(self.script)
                patch(module, "parallel_call", self._call)

            def _call(self, real, function, *arguments):
                name, source = function.__name__, definition(function)
                make = lambda call_id: ToyStep(self.script, call_id, True, name, source)
                return self._steps.get(name, source, None, make)(arguments, shapes_of(arguments))
    """

    # The top-level packages that it waits for.
    modules: Tuple[str, ...]

    def __init__(self, script: ScriptRun, adapter: Adapter) -> None:
        self.script = script
        self.adapter = adapter

    @abc.abstractmethod
    def install(self, module: Any) -> None:
        """Patches the training API in one of `modules`, which the script has just imported.

        It is called once for each, inside `own_code`, after the adapters have been set up. When
        the script trains, the patch sets `script.trace.framework` and `script.backend`. For a
        script that it cannot check, it raises `Unsupported` inside `own_code`.
        """
