"""The driver for Keras: fit, evaluate, predict, the `*_on_batch` methods, saving and loading."""

import functools
import importlib
import sys
from typing import Any, Callable

from replicheck_probe._check.drivers.driver import Driver, through
from replicheck_probe._check.drivers.keras_job import made
from replicheck_probe._check.drivers.keras_job.distribution import Distribution
from replicheck_probe._check.drivers.keras_job.job import Job
from replicheck_probe._check.script_run import ScriptRun
from replicheck_probe._frameworks import device_mapping
from replicheck_probe._frameworks.adapter import Adapter

_COMPUTING = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")
_KERAS_IN_TENSORFLOW = "tensorflow.python.keras"  # it is `tf.keras` up to TensorFlow 2.5


class KerasJob(Driver):
    """Patches Keras 3, the Keras 2 of TensorFlow, and `tf_keras`."""

    modules = ("tensorflow", "keras", "tf_keras")

    def __init__(self, run: ScriptRun, adapter: Adapter) -> None:
        super().__init__(run, adapter)
        self._distribution = Distribution(run.cell, run.notes)
        self._job = Job(run, self._distribution)

    def install(self, module: Any) -> None:
        if module.__name__ == "tensorflow":
            self._distribution.for_tensorflow()
            if tuple(map(int, module.__version__.split(".")[:2])) > (2, 5):
                return
            module = importlib.import_module(_KERAS_IN_TENSORFLOW)
        if module.__name__ == "keras":
            self.adapter.versions["keras"] = module.__version__
        is_keras_3 = module.__name__ == "keras" and not module.__version__.startswith("2.")
        if is_keras_3:
            device_mapping.for_keras(module, self.adapter, self.run.notes.adjusted)
        # The package of TensorFlow's Keras 2 does not export all that `tf.keras` has.
        is_inner = module.__name__ == "keras" and not is_keras_3
        public = sys.modules["tensorflow"].keras if is_inner else module
        self._take_over(module, public)
        backend = module.backend.backend() if is_keras_3 else "tensorflow"
        self._distribution.for_keras(public, backend)

    def _take_over(self, keras: Any, public: Any) -> None:
        job, model = self._job, keras.Model
        for name in _COMPUTING:
            setattr(
                model, name, through(functools.partial(job.compute, name), getattr(model, name))
            )
        model.save = through(job.save, model.save)
        model.save_weights = through(job.save, model.save_weights)
        model.load_weights = through(job.load, model.load_weights)
        self._watch_optimizers(public.optimizers)
        made.watch(public)

        def load_model(real: Any, *arguments: Any, **keywords: Any) -> Any:
            return job.load(real, None, *arguments, **keywords)

        models = importlib.import_module(f"{keras.__name__}.models")
        for name, handler in (("save_model", job.save), ("load_model", load_model)):
            replace_everywhere(name, getattr(models, name), handler)
        replace_everywhere("clear_session", keras.backend.clear_session, self._distribution.clear)

    def _watch_optimizers(self, optimizers: Any) -> None:
        for module in (optimizers, getattr(optimizers, "legacy", None)):
            for name in ("apply", "apply_gradients", "stateless_apply"):
                base = getattr(module, "Optimizer", None)
                if base and hasattr(base, name):
                    replacement = through(self._job.apply, getattr(base, name))
                    replacement.autograph_info__ = None  # AutoGraph leaves it alone
                    setattr(base, name, replacement)


def replace_everywhere(name: str, real: Any, handler: Callable[..., Any]) -> None:
    """Keras exports a function from many modules."""
    replacement = through(handler, real)
    for module_name, module in list(sys.modules.items()):
        if "keras" in module_name and getattr(module, "__dict__", {}).get(name) is real:
            setattr(module, name, replacement)
