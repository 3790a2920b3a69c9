"""Puts a model in the state that it had at the same point of the first run."""

import re
from typing import Any, Dict, Optional, Set

import numpy as np

from replicheck_probe._check.keras import pairing, variables
from replicheck_probe._check.keras.model_parts import ModelParts
from replicheck_probe._check.keras.variables import Named
from replicheck_probe._check.script.shared_store import SharedStore, Stored, digest
from replicheck_probe._check.sketch import norm, nudged
from replicheck_probe._frameworks.private.keras import first_accumulator
from replicheck_probe._hooks.errors import Unsupported

# A model with more trainable numbers has only its first weights stored, and not each step's.
_LARGE_MODEL = 16 * 1024 * 1024

Snapshot = Dict[str, Any]


class ModelState:
    """The stored states of one model during one call.

    The trainable weights are set before each step, or a deep net would make rounding errors grow.
    All else is set only at the start, and then carries over from step to step.
    """

    def __init__(
        self, parts: ModelParts, shared: SharedStore, call_id: str, names_of: str = ""
    ) -> None:
        """The weights get the names that they have under the id `names_of`, if one is given."""
        self._names_of = names_of or call_id
        self._parts = parts
        self._shared = shared
        self._id = call_id
        self._start: Snapshot = {}
        self._end: Snapshot = {}
        self._slots_at_start: Optional[Set[str]] = None
        self.weights: Named = {}  # by the names of the first run; a release may have others
        self._before_step: Dict[str, Stored] = {}

    def set_start(self) -> None:
        """Sets the state from which the call starts. The model must have been built."""
        self.note_existing_slots()
        self._reset_new_slots()
        self.weights = pairing.paired_weights(self._parts, self._shared, self._names_of)
        self._start = self._kept("start", {})
        self._before_step = self._start["weights"]
        self._set(self._start)

    def note_existing_slots(self) -> None:
        """Notes the optimizers' variables so far. Those that a step creates can then be reset."""
        if self._slots_at_start is None:
            self._slots_at_start = set(variables.slots_of(self._parts.optimizers))

    def set_weights_for(self, step: int, nudge: bool = False) -> None:
        """Sets the trainable weights. `nudge` changes the last bit of each number."""
        trainable = {name: w for name, w in self.weights.items() if w.trainable}
        if step and not self._is_large:
            self._before_step = self._shared.once(
                f"{self._id}.step{step}", lambda: self._stored(trainable, self._before_step)
            )
        if step or nudge:
            for name, weight in (self.weights if nudge and not step else trainable).items():
                value = self.before_step(name)
                variables.assign(weight, nudged(value) if nudge else value)

    def keep_end(self) -> None:
        """Stores the state after the call, unless a run has."""
        if not self._is_large:
            self._end = self._kept("end", self._start)

    def set_end(self) -> None:
        """Gives the script's later lines the same model in every run."""
        if self._is_large:
            self._set(dict(self._start, others={}))
        else:
            self._set(self._end)

    def resolution(self) -> Dict[str, float]:
        """Returns the least change that each weight can show."""
        found = {}
        for name in self.weights:
            start = self.at_start(name).reshape(-1)
            if start.dtype.kind == "f":
                sample = start[:: max(1, start.size // 4096)]
                size = norm(sample) * np.sqrt(start.size / max(1, sample.size))
                found[name] = float(size * np.finfo(start.dtype).eps)
        return found

    def at_start(self, name: str) -> Any:
        return self._shared.load(self._start["weights"][name])

    def before_step(self, name: str) -> Any:
        return self._shared.load(self._before_step[name])

    @property
    def _is_large(self) -> bool:
        sizes = (np.prod(list(w.shape)) for w in self.weights.values() if w.trainable)
        return bool(sum(sizes) > _LARGE_MODEL)

    def _others(self) -> Named:
        slots = pairing.paired_slots(self._parts.optimizers, self.weights)
        return {**slots, **self._parts.seeds()}

    def _kept(self, point: str, earlier: Snapshot) -> Snapshot:
        """Returns the state that the first run had here.

        A variable that the first run lacks, as another release may, is as in the first that has it.
        """
        name = f"{self._id}.{point}"
        snapshot: Snapshot = self._shared.once(name, lambda: self._snapshot(earlier))
        rest = {n: v for n, v in self._others().items() if n not in snapshot["others"]}
        if rest:
            name += f"-{digest(repr(sorted(rest)).encode())}"
            before = earlier.get("others", {})
            snapshot["others"].update(self._shared.once(name, lambda: self._stored(rest, before)))
        return snapshot

    def _snapshot(self, earlier: Snapshot) -> Snapshot:
        return {
            "weights": self._stored(self.weights, earlier.get("weights", {})),
            "others": self._stored(self._others(), earlier.get("others", {})),
        }

    def _stored(self, named: Named, earlier: Dict[str, Stored]) -> Dict[str, Stored]:
        """Stores the variables, but for one that has become NaN: it would spoil the other runs."""
        stored = {}
        for name, variable in named.items():
            value = variables.read(variable)
            if earlier and value.dtype.kind == "f" and not np.isfinite(value).all():
                stored[name] = earlier.get(name) or self._shared.store(np.zeros_like(value))
            elif value.dtype.kind == "O":
                raise Unsupported(f"the weight {name} holds text")
            else:
                stored[name] = self._shared.store(value)
        return stored

    def _set(self, snapshot: Snapshot) -> None:
        for name, weight in self.weights.items():
            variables.assign(weight, self._shared.load(snapshot["weights"][name]))
        for name, variable in self._others().items():
            stored = snapshot["others"].get(name)
            if stored and stored["shape"] == list(variable.shape):
                variables.assign(variable, self._shared.load(stored))

    def _reset_new_slots(self) -> None:
        for label, optimizer in self._parts.optimizers.items():
            first = first_accumulator(variables.inner(optimizer))
            for name, slot in variables.slots_of({label: optimizer}).items():
                if name not in (self._slots_at_start or ()):
                    if len(slot.shape):
                        value = first if "accumulator" in name else 0.0
                        variables.assign(slot, np.full(list(slot.shape), value, np.float32))
                    elif re.search(r"iter(ations?)?$", name):
                        variables.assign(slot, np.array(0))
