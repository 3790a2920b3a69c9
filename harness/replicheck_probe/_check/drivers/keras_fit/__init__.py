"""The driver for Keras: fit, evaluate, predict, the `*_on_batch` methods, saving and loading."""

import functools
import importlib
import sys
from typing import Any, Optional

from replicheck_probe._check.drivers.driver import Driver
from replicheck_probe._check.drivers.keras_fit.calls import KerasCalls
from replicheck_probe._check.drivers.keras_fit.distribution import Distribution
from replicheck_probe._check.drivers.keras_fit.real_calls import RealCalls
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.keras import tracking
from replicheck_probe._check.keras.model_parts import optimizer_classes
from replicheck_probe._check.script.adapter import ScriptAdapter
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._frameworks import device_mapping
from replicheck_probe._frameworks.private.keras import package_in
from replicheck_probe._hooks.patching import patch, patch_everywhere

_COMPUTING = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "predict_on_batch")


class KerasFit(Driver):
    """Patches Keras 3, the Keras 2 of TensorFlow, and `tf_keras`."""

    modules = ("tensorflow", "keras", "tf_keras")

    def __init__(self, script: ScriptRun, adapter: ScriptAdapter, job: Optional[JobRun]) -> None:
        super().__init__(script, adapter, job)
        self._distribution = Distribution(script)
        self._calls = KerasCalls(script, self._distribution)

    def install(self, module: Any) -> None:
        if self.adapter.has_only_sessions:
            if module.__name__ == "keras":
                self.adapter.versions["keras"] = module.__version__
            return
        if module.__name__ == "tensorflow":
            self._distribution.for_tensorflow()
        keras = public = package_in(module)
        if keras is None:
            return
        backend = "tensorflow"
        if keras.__name__ == "keras":
            self.adapter.versions["keras"] = keras.__version__
            if keras.__version__.startswith("2."):  # it does not export all that `tf.keras` has
                public = sys.modules["tensorflow"].keras
            else:
                device_mapping.for_keras(keras, self.adapter, self.script.trace.adjusted)
                backend = keras.backend.backend()
        if self.job:
            for name in _COMPUTING:
                patch(keras.Model, name, functools.partial(RealCalls(self.job).compute, name))
        else:
            self._take_over(keras, public)
        tracking.watch(public)
        patch_everywhere(keras.backend, "clear_session", self._distribution.clear)
        self._distribution.for_keras(public, backend)

    def _take_over(self, keras: Any, public: Any) -> None:
        calls = self._calls
        for name in _COMPUTING:
            patch(keras.Model, name, functools.partial(calls.compute, name))
        patch(keras.Model, "save", calls.save)
        patch(keras.Model, "save_weights", calls.save)
        patch(keras.Model, "load_weights", calls.load_weights)
        for kind in optimizer_classes(public):
            patch(kind, "apply_gradients", calls.apply)
            if hasattr(kind, "stateless_apply"):  # Keras 3
                patch(kind, "apply", calls.apply)
                patch(kind, "stateless_apply", calls.apply)
        models = importlib.import_module(f"{keras.__name__}.models")
        patch_everywhere(models, "save_model", calls.save)
        patch_everywhere(models, "load_model", calls.load_model)
