"""The patches through which a step is watched. They are made once, and serve every call."""

import contextlib
import functools
from typing import Any, Dict, Iterator, Optional

from replicheck_probe._check.drivers.keras_job import traits
from replicheck_probe._check.drivers.keras_job.batch_norm import BatchNorms
from replicheck_probe._check.drivers.keras_job.draws import Draws
from replicheck_probe._check.drivers.keras_job.gradients import Gradients
from replicheck_probe._check.drivers.keras_job.graph import Graphs
from replicheck_probe._check.drivers.keras_job.replicas import Replicas
from replicheck_probe._check.drivers.keras_job.variables import Named
from replicheck_probe._check.script_run import Note, ScriptRun
from replicheck_probe._runner.hook_errors import own_code


class Instruments:
    def __init__(self, backend: str, run: ScriptRun) -> None:
        """An unwatched run leaves a step as it is, to show whether they are why it fails."""
        notes, are_on = run.notes, run.is_watched
        self._are_on = are_on
        self._graphs: Optional[Graphs] = None
        self.backend = backend
        self.gradients = Gradients()
        self.replicas: Optional[Replicas] = None
        self.draws: Optional[Draws] = None
        self.batch_norms: Optional[BatchNorms] = None
        if backend == "tensorflow" and are_on:
            self.replicas = Replicas()
            self.draws = Draws(self.replicas, notes.adjusted)
            self.batch_norms = BatchNorms(self.replicas, notes.adjusted)
            self._graphs = Graphs(self.replicas) if run.explains else None
        traits.watch_losses(notes)

    @contextlib.contextmanager
    def watching(self, model: Any, optimizers: Named, function: str) -> Iterator[None]:
        """Switches the patches on for one of the model's functions. A callback may nest this."""
        was_watching = self.gradients.is_watching
        strategy = self.replicas and self.replicas.strategy
        step = self.draws and self.draws.step
        with own_code("adding its hooks to a model"):
            for optimizer in optimizers.values():
                self.gradients.watch(optimizer, self.backend)
            if self.replicas and self.draws and self.batch_norms:
                self.replicas.use(model.distribute_strategy)
                self.draws.step = (id(model), function)
                self.batch_norms.watch(model)
            if self._graphs:
                self._graphs.step = (id(model), function)
        self.gradients.is_watching = self._are_on
        try:
            yield
        finally:
            self.gradients.is_watching = was_watching
            if self.replicas and self.draws:
                self.replicas.use(strategy)
                self.draws.step = step

    def trains_batch_norm(self, model: Any) -> bool:
        """Whether a layer of the model has taken statistics that are each replica's own."""
        used = self.batch_norms.in_training if self.batch_norms else ()
        return any(id(layer) in used for layer in model._flatten_layers())

    def fixes_statistics(self, model: Any) -> bool:
        fixed = self.batch_norms.with_fixed_statistics if self.batch_norms else ()
        return any(id(layer) in fixed for layer in model._flatten_layers())

    def note_draws(self, note: Note, devices: int) -> None:
        """Notes how the last step drew random numbers, and which layers repeated theirs."""
        if not self.draws:
            return
        layout = self.draws.layout()
        note["draws"] = "unmatched" if layout is None else "".join(map(str, layout)).rstrip("0")
        if devices > 1 and note["is_distributed"]:
            for site in self.draws.repeating():
                if site.is_keras or site.is_seeded:
                    note["repeating"].setdefault(site.layer, site.is_keras)
                    note["sources"].setdefault(f"draw {site.layer}", site.source)

    def graph(self) -> Optional[Dict[str, Any]]:
        """Describes the operations of the step that is being watched, if it was traced."""
        return self._graphs.described() if self._graphs else None


@functools.lru_cache(maxsize=None)
def shared_instruments(backend: str, run: ScriptRun) -> Instruments:
    """A script may have both a `fit` and a loop, and the patches must be made only once."""
    return Instruments(backend, run)
