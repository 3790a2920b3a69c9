"""Gives a stack's runs the learning rate of its first. A script may multiply it by the replicas.

Another stack keeps its own, since a release that changes the rate changes the training.
"""

import sys
from typing import Any, Dict, List, Tuple

import numpy as np

from replicheck_probe._check.keras import variables
from replicheck_probe._check.keras.variables import Named
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._frameworks.private.keras import learning_rate_holder, version_of


class LearningRates:
    """The learning rates of a model's optimizers during one call."""

    def __init__(self, optimizers: Named, script: ScriptRun, call_id: str) -> None:
        self._optimizers = {label: variables.inner(o) for label, o in optimizers.items()}
        self._shared = script.shared
        self._id = f"{call_id}.{script.request.stack}"
        self._devices = script.devices
        self._adjusted = script.trace.adjusted

    def pin_schedules(self) -> None:
        """Sets the numbers in each schedule. Call it before the step is compiled."""
        places: Dict[str, Tuple[Any, str]] = {}
        for label, optimizer in self._optimizers.items():
            places.update(_numbers_in(_schedule(optimizer), label))
        own = {key: np.asarray(getattr(*place)).tolist() for key, place in places.items()}
        for key, value in self._others("schedules", own).items():
            schedule, name = places[key]
            if hasattr(getattr(schedule, name), "numpy"):
                value = sys.modules["tensorflow"].constant(value, getattr(schedule, name).dtype)
            setattr(schedule, name, value)

    def pin(self, step: int) -> Dict[str, float]:
        """Sets the rates that are variables, and returns the rates of this step."""
        for label, rate in self._others(f"rates{step}", self._rates()).items():
            optimizer = self._optimizers[label]
            if _schedule(optimizer) is None:
                optimizer.learning_rate = rate
        return self._rates()

    def _others(self, name: str, own: Dict[str, Any]) -> Dict[str, Any]:
        """Returns the first run's values where they differ, if it had other devices."""
        devices, first = self._shared.once(f"{self._id}.{name}", lambda: [self._devices, own])
        if devices == self._devices:
            return {}
        others = {key: first[key] for key in own if first.get(key, own[key]) != own[key]}
        if others:
            self._adjusted.add("the learning rate: that of the most devices in all runs")
        return others

    def _rates(self) -> Dict[str, float]:
        return current_rates(self._optimizers)


def current_rates(optimizers: Named) -> Dict[str, float]:
    rates = {}
    for label, outer in optimizers.items():
        optimizer = variables.inner(outer)
        rate: Any = getattr(optimizer, "learning_rate", None)
        if hasattr(rate, "get_config"):  # the older optimizers of Keras 2 return the schedule
            rate = rate(sys.modules["tensorflow"].cast(optimizer.iterations, "float32"))
        elif version_of(optimizer).startswith("2.") and hasattr(_schedule(optimizer), "get_config"):
            # Its newer ones return the rate of their last step.
            rate = _schedule(optimizer)(optimizer.iterations)
        if rate is not None:
            rates[label] = float(variables.read(rate() if callable(rate) else rate))
    return rates


def _schedule(optimizer: Any) -> Any:
    """Returns the schedule or the function that gives its rate, if it has one."""
    rate = learning_rate_holder(optimizer)
    return rate if callable(rate) else None


def _numbers_in(schedule: Any, path: str) -> List[Tuple[str, Tuple[Any, str]]]:
    """Lists the attributes that hold numbers, in the schedule and in those that it wraps."""
    found: List[Tuple[str, Tuple[Any, str]]] = []
    for name, value in getattr(schedule, "__dict__", {}).items():
        items = value if isinstance(value, (list, tuple)) else [value]
        if hasattr(value, "get_config") and callable(value):
            found += _numbers_in(value, f"{path}.{name}")
        elif type(value).__name__ == "EagerTensor" or all(
            isinstance(item, (int, float, np.number)) for item in items
        ):
            found.append((f"{path}.{name}", (schedule, name)))
    return found
