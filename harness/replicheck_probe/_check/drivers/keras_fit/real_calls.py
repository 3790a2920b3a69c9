"""Keras's methods in the job as written. The drivers for loops see their steps."""

import re
import sys
from typing import Any, Dict, List

from replicheck_probe._check.drivers.keras_fit import callbacks
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.keras.model_parts import keras_of
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import calling_line
from replicheck_probe._hooks.errors import Unsupported, own_code
from replicheck_probe._hooks.patching import arguments_by_name

_SHARE_FOR_FIT = 0.5  # of a skipping run's budget. The rest is for what follows


class RealCalls:
    def __init__(self, job: JobRun) -> None:
        self._job = job

    def compute(self, method: str, real: Any, *arguments: Any, **keywords: Any) -> Any:
        """Calls the method with no progress bar, and keeps its logs as results."""
        job = self._job
        if job.script.is_internal:
            return real(*arguments, **keywords)
        given = arguments_by_name(real, arguments, keywords)
        model, outer = given.pop("self"), job.keras_call
        with own_code(f"taking over {method}"):
            note_keras(job.script, keras_of(model))
            job.keras_call = f"{method} at {calling_line()} of {id(model)}"
            if not method.endswith("_on_batch"):
                own = self._kept(given.get("callbacks"))
                # Inside `fit`, the callbacks are already a list that Keras has set up.
                if not hasattr(given.get("callbacks"), "callbacks"):
                    given["callbacks"] = [self._listener(keras_of(model), method), *own]
                given["verbose"] = 0
        try:
            result = real(model, **given)
        finally:
            job.keras_call = outer
        if method == "fit" and job.process.shortened_at:
            callbacks.fill_history(result, given)
        return result

    def _kept(self, given: Any) -> List[Any]:
        kept, dropped = callbacks.split(given)
        return kept + [c for c in dropped if type(c).__name__ == "BackupAndRestore"]

    def _listener(self, keras: Any, method: str) -> Any:
        job = self._job

        def report(_: Any, logs: Any = None) -> None:
            job.reports.add_values({f"{method}'s {n}": v for n, v in (logs or {}).items()})

        def end_epoch(callback: Any, epoch: int, logs: Any = None) -> None:
            report(callback, logs)

        def end_step(callback: Any, batch: int, logs: Any = None) -> None:
            if job.spent > _SHARE_FOR_FIT:
                job.process.shortened_at = job.process.shortened_at or len(job.process.calls)
                callback.model.stop_training = True

        hooks: Dict[str, Any] = {"on_epoch_end": end_epoch}
        if method == "evaluate":
            hooks["on_test_end"] = report
        if job.skips:
            hooks["on_train_batch_end"] = end_step
        return type("Results", (keras.callbacks.Callback,), hooks)()


def note_keras(script: ScriptRun, keras: Any) -> None:
    """Notes which Keras the script calls, and on which back end."""
    backend = keras.backend.backend()
    if backend not in ("tensorflow", "jax"):
        raise Unsupported(f"Keras is checked on TensorFlow and JAX, not on {backend}")
    script.trace.framework, script.backend = f"keras-{backend}", backend
    version = getattr(keras, "__version__", None) or sys.modules["tensorflow"].__version__
    script.trace.keras = re.sub(r"-tf$", "", version)
