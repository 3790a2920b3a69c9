"""Prepares and reads the steps of Keras objects. `fit` and a TensorFlow loop both use this."""

import contextlib
import functools
from typing import Any, Dict, Hashable, Iterator

from replicheck_probe._check.engine.experiments import COMPARED, Batch, Experiment
from replicheck_probe._check.keras import pairing, readers, tracking, traits, variables
from replicheck_probe._check.keras.gradients import Gradients
from replicheck_probe._check.keras.learning_rate import LearningRates
from replicheck_probe._check.keras.model_parts import ModelParts
from replicheck_probe._check.keras.model_state import ModelState
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.tensorflow.batch_norm import BatchNorms
from replicheck_probe._check.tensorflow.graph import Graphs
from replicheck_probe._check.tensorflow.random_numbers import RandomNumbers
from replicheck_probe._check.tensorflow.replicas import Replicas
from replicheck_probe._check.trace import CheckedCall, Kind, Reading
from replicheck_probe._hooks.errors import own_code

# On one device a gradient is N times that of a replica, so it overflows at a lower scale.
_SAFE_LOSS_SCALE = 16.0


class _InsideSteps:
    """The hooks inside a TensorFlow step."""

    def __init__(self, script: ScriptRun) -> None:
        self.replicas = Replicas()
        self.random_numbers = RandomNumbers(self.replicas, script.trace.adjusted)
        self.batch_norms = BatchNorms(self.replicas, script.trace.adjusted)
        self.graphs = Graphs(self.replicas) if script.explains else None


class _Hooks:
    """The hooks that all steps share. The control `unwatched` has none inside a step."""

    def __init__(self, script: ScriptRun, backend: str) -> None:
        self.gradients = Gradients(backend == "jax")
        is_wanted = backend == "tensorflow" and script.has_hooks_in_steps
        self.inside = _InsideSteps(script) if is_wanted else None
        traits.watch_losses(script.trace)


_hooks_for = functools.lru_cache(maxsize=None)(_Hooks)


class WatchedModel:
    """The objects of one step, from one stored state."""

    def __init__(
        self,
        script: ScriptRun,
        call: CheckedCall,
        backend: str,
        parts: ModelParts,
        state_id: str,
        names_of: str = "",
    ) -> None:
        """The weights get the names that they have under the id `names_of`, if one is given."""
        self._script, self._call, self.parts = script, call, parts
        self._hooks = _hooks_for(script, backend)
        self._rates_now: Dict[str, float] = {}
        self.state = ModelState(parts, script.shared, state_id, names_of)
        self.rates = LearningRates(parts.optimizers, script, state_id)

    @contextlib.contextmanager
    def watching(self, strategy: Any, function: Hashable) -> Iterator[None]:
        """Switches the hooks on for a function that may be traced. A callback may nest this."""
        gradients, inside = self._hooks.gradients, self._hooks.inside
        was_watching = gradients.is_watching
        before = (inside.replicas.strategy, inside.replicas.function) if inside else (None, None)
        with own_code("adding its hooks to a model"):
            for optimizer in self.parts.optimizers.values():
                gradients.watch(optimizer)
            if inside:
                inside.replicas.use(strategy, function)
                inside.batch_norms.watch(self.parts.layers())
        gradients.is_watching = self._script.has_hooks_in_steps
        try:
            yield
        finally:
            gradients.is_watching = was_watching
            if inside:
                inside.replicas.use(*before)

    def set_batch(self, batch: Batch, experiment: Experiment = COMPARED) -> None:
        """Tells the hooks inside the step about the batch that comes next."""
        if self._hooks.inside:
            period = max(1, batch.period or batch.size)
            self._hooks.inside.replicas.set_batch(batch.size, period, experiment.adjusts_batch_norm)

    def set_optimizers(self, experiment: Experiment, step: int) -> None:
        """Sets the learning rates and the loss scales for a training step."""
        self._rates_now = self.rates.pin(step)
        if experiment.lowers_loss_scale:
            for scale in variables.loss_scales(self.parts.optimizers):
                scale.assign(min(float(scale.numpy()), _SAFE_LOSS_SCALE))

    def take_gradients(self) -> Dict[str, Any]:
        """Returns the gradients since the last call of this, which no later step then gets."""
        return self._hooks.gradients.take(self.state.weights or self.parts.weights())

    def read_slots(self) -> Dict[str, Any]:
        return readers.sketches(variables.slots_of(self.parts.optimizers))

    def read_training(self) -> Reading:
        return {
            Kind.GRADIENT: self.take_gradients(),
            Kind.UPDATE: readers.read_updates(self.state),
            Kind.SLOTS: self.read_slots(),
            **readers.read_state(self.state),
            Kind.LEARNING_RATE: readers.read_values(self._rates_now),
        }

    def note_compared(self, batch: Batch, reading: Reading) -> None:
        """Fills in what a step of the compared experiment has shown about the call."""
        call, optimizers, inside = self._call, self.parts.optimizers, self._hooks.inside
        if Kind.GRADIENT in reading:
            for limit, is_reached in traits.clipping(optimizers, reading[Kind.GRADIENT]).items():
                call.clipping.setdefault(limit, []).extend([batch.number] if is_reached else [])
        if batch.number == 0:
            self._script.note_used_devices()
        if (batch.phase, batch.number) != (call.method, 0):
            return
        call.least_noise = self.parts.least_noise()
        if call.trains:
            call.has_loss_scale = bool(variables.loss_scales(optimizers))
            call.slots = pairing.slots_by_weight(optimizers, self.state.weights)
        if inside:
            layers = set(map(id, self.parts.layers())) if call.trains else set()
            call.has_batch_norm = not layers.isdisjoint(inside.batch_norms.in_training)
            call.has_fixed_statistics = not layers.isdisjoint(inside.batch_norms.fixed)
            call.random_layout = inside.random_numbers.layout()
            if self._script.devices > 1 and call.is_distributed:
                call.random_ops = inside.random_numbers.repeating()

    def describe(self, function: Hashable) -> None:
        inside, optimizers = self._hooks.inside, self.parts.optimizers.values()
        self._call.graph = inside.graphs.of(function) if inside and inside.graphs else None
        sources = (tracking.source_of(variables.inner(optimizer)) for optimizer in optimizers)
        self._call.optimizer_source = next(sources, None)
