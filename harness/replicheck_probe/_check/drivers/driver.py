"""The interface between a user's script and the code that finds the steps of one training API."""

import abc
from typing import Any, List, Optional, Tuple

from replicheck_probe._check.job import controls
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.script.adapter import ScriptAdapter
from replicheck_probe._check.script.script_run import ScriptRun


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

    def __init__(self, script: ScriptRun, adapter: ScriptAdapter, job: Optional[JobRun]) -> None:
        self.script = script
        self.adapter = adapter
        self.job = job  # in the job as written, where each step becomes a `RealStep`

    @abc.abstractmethod
    def install(self, module: Any) -> None:
        """Patches the training API in one of `modules`, which the script has just imported.

        It is called once for each, inside `own_code`, after the adapters have been set up. When
        the script trains, the patch sets `script.trace.framework` and `script.backend`. For a
        script that it cannot check, it raises `Unsupported` inside `own_code`.
        """

    def uncalled(self) -> List[str]:
        """Names the compiled functions of the script's that it has not called."""
        return []

    def note_gradient_outside_steps(self) -> None:
        (self.job or self.script).note_gradient_outside_steps()

    @property
    def is_bare(self) -> bool:
        """Whether this run is the control in which no step of the job is hooked."""
        return self.script.request.control == controls.BARE

    @property
    def scrambles_values(self) -> bool:
        """Whether this run is the control that ruins what a script with no step computes."""
        return self.script.request.control == controls.SCRAMBLED_WITHOUT_STEPS
