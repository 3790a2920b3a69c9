"""Decides under which strategy or distribution a Keras script runs."""

import sys
import threading
from typing import Any, Optional

from replicheck_probe._check.keras.model_parts import optimizer_classes
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._frameworks import device_mapping
from replicheck_probe._hooks.errors import own_code
from replicheck_probe._hooks.patching import patch, patch_everywhere

_DISTRIBUTED = "--distribute: the script runs under {}, unless it sets its own"
_MARKER = "mirrored"


class Distribution:
    def __init__(self, script: ScriptRun) -> None:
        self._script = script
        self._count = script.devices
        self._trace = script.trace
        self._shared = script.shared
        self._distributes = script.request.distribute
        self._without_strategy = script.request.control == "without-strategy"
        self._backend: Optional[str] = None  # for which --distribute is yet to be applied
        self._default: Any = None  # the strategy of --distribute, while it is in force
        self._data_parallel: Any = None  # and its distribution on JAX

    def covers(self, model: Any) -> bool:
        """Whether the model's calls run on all the devices."""
        if self._script.backend == "tensorflow":
            return bool(model.distribute_strategy.num_replicas_in_sync == self._count)
        distribution = sys.modules["keras"].distribution.distribution()
        return self._count == 1 or distribution is not None

    def for_tensorflow(self) -> None:
        """Watches the script make a strategy, and gives one device the same kind as several."""
        tf = sys.modules["tensorflow"]
        mirrored = tf.distribute.MirroredStrategy

        def init(real: Any, strategy: Any, *arguments: Any, **keywords: Any) -> None:
            self._backend = None
            if self._default is not None:
                tf.distribute.experimental_set_strategy(None)
                self._trace.adjusted.discard(_DISTRIBUTED.format("MirroredStrategy"))
                self._default = None
            real(strategy, *arguments, **keywords)
            self._trace.has_strategy = True
            self._shared.once(_MARKER, dict)

        def mirrored_if_others_were(real: Any, *arguments: Any, **keywords: Any) -> Any:
            if tf.distribute.has_strategy() and not (arguments or keywords):
                return real()
            self._trace.adjusted.add("one device: under MirroredStrategy, as several are")
            return mirrored()

        patch(mirrored, "__init__", init)
        if self._without_strategy:
            mirrored.__new__ = lambda *_, **__: tf.distribute.get_strategy()
        elif self._count == 1 and self._shared.has(_MARKER):
            for name in ("get_strategy", "OneDeviceStrategy"):
                device_mapping.patch_for_script(tf.distribute, name, mirrored_if_others_were)

    def for_keras(self, keras: Any, backend: str) -> None:
        """Prepares --distribute, and fits a mesh of fixed shape to the devices."""
        if backend == "jax":
            patch(keras.distribution.DeviceMesh, "__init__", self._fit_mesh)
            patch_everywhere(keras.distribution, "set_distribution", self._set_distribution)
        if not self._distributes or self._without_strategy or self._trace.has_strategy:
            return
        self._backend = backend
        classes = [keras.Model, keras.layers.Layer, keras.metrics.Metric, *optimizer_classes(keras)]
        for kind in filter(None, [*classes, getattr(keras, "Variable", None)]):
            patch(kind, "__init__", self._start_and_call)
        if backend == "jax":
            patch(keras.distribution, "distribution", self._start_and_call)
        elif backend == "tensorflow":
            tf = sys.modules["tensorflow"]
            device_mapping.patch_for_script(type(tf.Variable), "__call__", self._start_and_call)
            for name in ("get_strategy", "has_strategy"):
                device_mapping.patch_for_script(tf.distribute, name, self._start_and_call)

    def _set_distribution(self, real: Any, value: Any) -> None:
        """On JAX, a distribution takes the place of a strategy."""
        if not self._without_strategy:
            self._trace.has_strategy |= value is not None
            real(value)

    def _start_and_call(self, real: Any, *arguments: Any, **keywords: Any) -> Any:
        """Applies --distribute before the first thing that depends on it.

        It starts the devices, and until then the script may still configure them.
        """
        if self._backend and threading.current_thread() is threading.main_thread():
            with own_code("applying --distribute"):
                self._start()
        return real(*arguments, **keywords)

    def _start(self) -> None:
        if self._backend == "jax":
            self._backend, distribution = None, sys.modules["keras"].distribution
            if distribution.distribution() is None:
                self._data_parallel = distribution.DataParallel()
                distribution.set_distribution(self._data_parallel)
                self._trace.adjusted.add(_DISTRIBUTED.format("DataParallel"))
        elif self._backend == "tensorflow" and sys.modules["tensorflow"].executing_eagerly():
            self._backend, distribute = None, sys.modules["tensorflow"].distribute
            if not distribute.has_strategy():
                self._default = distribute.MirroredStrategy()
                distribute.experimental_set_strategy(self._default)
                self._trace.adjusted.add(_DISTRIBUTED.format("MirroredStrategy"))

    def clear(self, real: Any, *arguments: Any, **keywords: Any) -> None:
        """Replaces `clear_session`, which would also undo --distribute."""
        if self._default is not None:
            sys.modules["tensorflow"].distribute.experimental_set_strategy(None)
        real(*arguments, **keywords)
        if self._default is not None:
            sys.modules["tensorflow"].distribute.experimental_set_strategy(self._default)
        elif self._data_parallel is not None:
            sys.modules["keras"].distribution.set_distribution(self._data_parallel)

    def _fit_mesh(
        self, real: Any, mesh: Any, shape: Any, axis_names: Any, devices: Any = None
    ) -> None:
        if shape and len(shape) == len(axis_names) and min(shape) > 0:
            fitted = device_mapping.fitted_mesh(shape, axis_names, self._count)
            if fitted != list(shape):
                self._trace.adjusted.add(
                    f"the DeviceMesh of shape {tuple(shape)}: {tuple(fitted)} on {self._count}"
                )
            if fitted != list(shape) or _names_gpus(devices):
                shape, devices = tuple(fitted), None
        real(mesh, shape, axis_names, devices)


def _names_gpus(devices: Any) -> bool:
    return devices is not None and any(isinstance(device, str) for device in devices)
