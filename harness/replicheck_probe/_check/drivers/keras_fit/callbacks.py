"""The callbacks through which the steps of a Keras method are seen, and the script's own."""

import abc
import sys
from typing import Any, Dict, List, Optional, Tuple

from replicheck_probe._check.script.user_code import is_library

_OWN_PACKAGES = ("builtins", "abc", "keras", "tf_keras", "tensorflow")
_PHASES = {"train": "fit", "test": "evaluate", "predict": "predict"}


class StepListener(abc.ABC):
    """Is told of each step of a Keras method."""

    @abc.abstractmethod
    def before_step(self, phase: str, index: int) -> None:
        """Comes after the script's own callbacks. `index` counts from 0 in each phase."""

    @abc.abstractmethod
    def after_step(self, phase: str, logs: Optional[Dict[str, Any]]) -> None:
        """Comes before the script's own callbacks."""

    @abc.abstractmethod
    def around_epoch_callbacks(self, is_before: bool) -> None:
        """Comes before and after the script's callbacks at the end of the epoch."""


def around(keras: Any, own: List[Any], listener: StepListener, method: str) -> List[Any]:
    """Returns the script's callbacks, between two that report to `listener`.

    On JAX, reading `self.model` in a callback makes Keras put the step's state in the variables,
    and take it from there for the next step.
    """

    def phase_of(mode: str) -> str:
        return "validation" if (method, mode) == ("fit", "test") else _PHASES[mode]

    def on_begin(mode: str) -> Any:
        def hook(self: Any, batch: int, logs: Any = None) -> None:
            _ = self.model
            listener.before_step(phase_of(mode), batch)

        return hook

    def on_end(mode: str) -> Any:
        def hook(self: Any, batch: int, logs: Any = None) -> None:
            _ = self.model
            listener.after_step(phase_of(mode), logs)

        return hook

    first = {f"on_{mode}_batch_end": on_end(mode) for mode in _PHASES}
    first["on_epoch_end"] = lambda *_, **__: listener.around_epoch_callbacks(True)
    last = {f"on_{mode}_batch_begin": on_begin(mode) for mode in _PHASES}
    last["on_epoch_end"] = lambda *_, **__: listener.around_epoch_callbacks(False)
    base = (keras.callbacks.Callback,)
    return [type("AfterStep", base, first)(), *own, type("BeforeStep", base, last)()]


def split(given: Any) -> Tuple[List[Any], List[Any]]:
    """Returns the callbacks to keep, and those to drop.

    Dropped are those that report to other programs or resume a job, and those of other libraries,
    which mostly do one of the two.
    """
    kept: List[Any] = []
    dropped: List[Any] = []
    given = getattr(given, "callbacks", given)
    for callback in given if isinstance(given, (list, tuple)) else filter(None, [given]):
        if isinstance(callback, (list, tuple)):
            more = split(callback)
            kept, dropped = kept + more[0], dropped + more[1]
        elif any(map(_reaches_outside, type(callback).__mro__)):
            dropped.append(callback)
        else:
            kept.append(callback)
    return kept, dropped


def _reaches_outside(kind: type) -> bool:
    if kind.__name__ in ("TensorBoard", "RemoteMonitor", "BackupAndRestore"):
        return True
    package = kind.__module__.partition(".")[0]
    return package not in _OWN_PACKAGES and is_library(
        getattr(sys.modules.get(package), "__file__", "")
    )


def fill_history(history: Any, given: Dict[str, Any]) -> None:
    """Repeats the last epoch of a `fit` that was cut short, up to the number that it was given."""
    first, end = given.get("initial_epoch", 0), given.get("epochs", 1)
    history.epoch = list(range(first, min(end, first + 100000)))
    for values in history.history.values():
        values += values[-1:] * (len(history.epoch) - len(values))
