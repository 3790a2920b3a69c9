"""The driver for graphs and sessions. It finds steps in `Session.run`, for the job as written.

Such a step cannot be replayed on other devices, since its towers are a part of the graph. So a run
that would check steps ends at the first one.
"""

import itertools
from typing import Any, Dict, Hashable, Optional

from replicheck_probe._check.drivers.driver import Driver
from replicheck_probe._check.drivers.tf_session.fetched import Fetched, SessionCall
from replicheck_probe._check.drivers.tf_session.real_step import SessionRealStep
from replicheck_probe._check.job import controls
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.script.adapter import SESSIONS, ScriptAdapter
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._frameworks.private.tensorflow import GET_SEED, SESSION
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch

_SEEDS_APART = 10**6


class TensorFlowSessions(Driver):
    modules = ("tensorflow",)

    def __init__(self, script: ScriptRun, adapter: ScriptAdapter, job: Optional[JobRun]) -> None:
        super().__init__(script, adapter, job)
        self._steps: Dict[Hashable, Optional[SessionRealStep]] = {}
        self._random_ops = itertools.count(1)

    def install(self, module: Any) -> None:
        self._tf = getattr(module.compat, "v1", module)
        if self.job:
            patch(GET_SEED.module(), GET_SEED.name, self._get_seed)
        if not self.is_bare:
            patch(SESSION.load(), "run", self._run)

    def _get_seed(self, real: Any, op_seed: Any) -> Any:
        """Numbers a graph's random ops. TensorFlow counts all ops, and towers add to those."""
        graph = self._tf.get_default_graph()
        is_eager = getattr(self._tf, "executing_eagerly", bool)()
        if op_seed is None and not (is_eager or graph.building_function):
            is_other = graph.seed is None and self.script.request.control == controls.SCRAMBLED
            op_seed = next(self._random_ops) + _SEEDS_APART * is_other
        return real(op_seed)

    def _run(self, real: Any, session: Any, *arguments: Any, **keywords: Any) -> Any:
        script = self.script
        if script.is_internal or script.trace.calls or (not self.job and script.must_run_whole):
            return real(session, *arguments, **keywords)
        try:
            call = SessionCall(real, session, *arguments, **keywords)
        except (TypeError, ValueError, KeyError):
            return real(session, *arguments, **keywords)  # which says what is wrong
        if call.key not in self._steps:
            with own_code("looking at what a session runs"):
                self._steps[call.key] = self._step_of(Fetched(call))
        step = self._steps[call.key]
        return step(call, call.shapes) if step else call.run()

    def _step_of(self, fetched: Fetched) -> Optional[SessionRealStep]:
        if not fetched.is_step:
            return None
        script = self.script
        script.trace.framework, script.backend = "tf1", SESSIONS
        if not self.job:
            script.note_training()
            script.early_end.end_here("the steps of its sessions, which cannot be replayed")
        return SessionRealStep(self.job, fetched)
