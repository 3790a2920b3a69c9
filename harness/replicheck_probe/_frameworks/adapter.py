"""The interface between a cell and a framework."""

import abc
import re
from typing import Any, Callable, Dict, List, Optional, Set

import numpy as np

from replicheck_probe._hooks.errors import own_code

OnFound = Callable[[List[str]], None]

# TensorFlow's own ops start with an underscore, but so do those into which it fuses real work.
INTERNAL_OP = r"_(?!Fused|Mkl|Xla|UnaryOps)\w+"

_PRODUCT_TOLERANCE = 1e-5  # float32 is well inside it, and TF32 well outside


class Adapter(abc.ABC):
    """Gives one framework the cell's devices, and watches which of them do work.

    A subclass implements the four abstract hooks, and keeps `used` up to date: a cell that leaves
    a device idle proves nothing. The other three hooks are optional. Devices are reported as
    `cpu:0` or `gpu:1`, whatever the framework calls them.

    Hook the framework with `patch`, and list its private names in `private/`. If a hook then
    fails, the cell ends as replicheck's error and not as the script's. The smallest adapter is:

        class FrameworkAdapter(Adapter):
            def set_up(self, seed):
                toy.configure(devices=self.count, seed=seed)
                self.versions["toy"] = toy.__version__
                patch(toy.Device, "run", self._run)  # which adds the device's name to `used`

            def devices(self):
                return toy.devices()

            def found(self):
                return [f"{self.kind}:{device.index}" for device in toy.devices()]

            def product(self, index, a, b):
                return toy.devices()[index].matmul(a, b)
    """

    # Whether scripts import it only to load data for another framework. See `ScriptAdapter`.
    may_only_load_data = False

    def __init__(self, kind: str, count: int, on_found: OnFound) -> None:
        self.kind = kind
        self.count = count
        self.shown = count  # to a script that lists its GPUs
        self.processes = 1  # of a user's script, each of which has `count` devices
        self.expected = [f"{kind}:{i}" for i in range(count)]
        self.versions: Dict[str, str] = {}
        self.used: Set[str] = set()
        # In a user's script, a device that only holds data or repeats another's work is idle.
        self.is_for_script = False
        # If set, it is called with the HLO text of the programs that the framework runs.
        self.on_program: Optional[Callable[[str], None]] = None
        self._on_found = on_found
        self._has_reported = False

    @abc.abstractmethod
    def set_up(self, seed: int) -> None:
        """Imports and seeds the framework, and configures `count` devices of this `kind`.

        It is called once, before the script uses the framework. It fills in `versions` and adds
        the patches that watch the devices. It must not start the devices, since the script may
        still configure them or join a cluster. Call `report_devices` once they have started.
        """

    @abc.abstractmethod
    def devices(self) -> List[Any]:
        """Returns the devices as a script passes them to the framework.

        This is the answer of `replicheck_probe.devices()`.
        """

    @abc.abstractmethod
    def found(self) -> List[str]:
        """Returns the devices of this `kind` that the framework itself lists.

        Ask the framework, and do not return `expected`: the host compares the two. List only this
        process's devices. This may start them.
        """

    @abc.abstractmethod
    def product(self, index: int, a: Any, b: Any) -> Any:
        """Returns the product of two NumPy matrices, computed on that device and nowhere else.

        `check_devices` tests each GPU with it.
        """

    def update_used(self) -> None:  # noqa: B027 (an optional hook)
        """Asks the framework which devices have worked, and adds them to `used`.

        It is called after each recorded value, and when the cell ends. An adapter whose patches
        already keep `used` up to date does not need it.
        """

    @classmethod
    def suits_script(cls) -> bool:
        """Whether a user's script gets this adapter, of those for the package that it imported.

        It is called before `set_up`, and never for a case.
        """
        return True

    def map_devices(self, adjusted: Set[str]) -> None:  # noqa: B027 (an optional hook)
        """Patches the framework so that a user's script gets the cell's devices.

        It is called after `set_up`, and never for a case. A patch that overrules the script adds
        a sentence for the user to `adjusted`. Without this hook, the script gets the devices that
        it asks for. `device_mapping.py` has examples.
        """

    def check_devices(self) -> None:
        """Raises unless the expected devices are there and each computes correctly.

        A GPU or a CUDA build that miscomputes could be taken for a reproduced bug.
        """
        found = self.found()
        if found != self.expected:
            raise RuntimeError(
                f"needs {self.count} {self.kind} devices, "
                f"but the framework found {', '.join(found) or 'none'}"
            )
        a, b = np.random.RandomState(0).standard_normal((2, 64, 64)).astype(np.float32)
        expected = np.dot(a.astype(np.float64), b.astype(np.float64))
        for index, name in enumerate(found):
            error = np.linalg.norm(np.asarray(self.product(index, a, b)) - expected)
            error /= np.linalg.norm(expected)
            if not error < _PRODUCT_TOLERANCE:
                raise RuntimeError(f"a small matrix product on {name} is off by {error:.2g}")
        self.report_devices()
        self.update_used()
        self.forget_use()  # that was the probe's work, not the script's

    def forget_use(self) -> None:
        """Starts to watch the devices anew, as a sweep does for each program."""
        self.used.clear()

    def report_devices(self) -> None:
        """Tells the host, once, which devices the framework has found.

        Listing devices starts them, so call this only when the script has started them. Do not wait
        longer: a cell that hangs or crashes cannot be asked afterwards.
        """
        if not self._has_reported:
            self._has_reported = True
            with own_code("listing the devices"):
                self._on_found(self.found())

    @property
    def all_used(self) -> bool:
        return self.used.issuperset(self.expected)


def switch_off_tf32(tensorflow: Any) -> None:
    """Makes TensorFlow multiply in full float32.

    NVIDIA_TF32_OVERRIDE covers NVIDIA's libraries, but XLA goes by this flag. Releases that lack it
    have no TF32.
    """
    settings = getattr(getattr(tensorflow, "config", None), "experimental", None)
    if settings and hasattr(settings, "enable_tensor_float_32_execution"):
        settings.enable_tensor_float_32_execution(False)


def short_name(tensorflow_device: str) -> str:
    """Shortens `/job:localhost/replica:0/task:0/device:CPU:1`, in any spelling, to `cpu:1`."""
    match = re.search(r"[/:]([cg]pu:\d+)", tensorflow_device.lower())
    return match.group(1) if match else tensorflow_device
