"""One call of fit, evaluate, predict or a `*_on_batch` method, cut down to a few batches.

The real method runs on the batches and from the state of the script's first run. Further passes
then measure what the comparison needs to know; script_run.py lists them.
"""

from typing import TYPE_CHECKING, Any, Dict, List, Tuple

import numpy as np

from replicheck_probe._check.drivers.keras_job import made, nests, reading, steps, variables
from replicheck_probe._check.drivers.keras_job.data import Data
from replicheck_probe._check.drivers.keras_job.learning_rate import LearningRates
from replicheck_probe._check.drivers.keras_job.model_state import ModelState
from replicheck_probe._check.drivers.keras_job.one_pass import TRAINING, Pass
from replicheck_probe._check.script_lines import is_raised_by_probe
from replicheck_probe._check.script_run import (
    AS_WRITTEN,
    COMPARED,
    NUDGED,
    OWN_ROWS,
    OWN_STATISTICS,
    TILED_ROWS,
    WARM_UP,
)
from replicheck_probe._runner.hook_errors import Unsupported, own_code
from replicheck_probe._runner.values import ROUNDING

if TYPE_CHECKING:
    from replicheck_probe._check.drivers.keras_job.job import Job

_NOISE_STEPS = 2
_MOST_BATCHES_FOR_EXECUTIONS = 16
_FUNCTIONS = {"fit": "train", "train": "train", "evaluate": "test", "test": "test"}


class CheckedCall:
    def __init__(
        self, job: "Job", note: Dict[str, Any], model: Any, real: Any, given: Dict[str, Any]
    ) -> None:
        self.job = job
        self.note = note
        self._devices = job.run.devices
        self.keras = variables.keras_of(model)
        self.instruments = job.instruments
        self.method: str = note["method"]
        self.model = model
        self.real = real
        self.given = given
        self.optimizers = variables.optimizers_of(model) if self.method in TRAINING else {}
        self.state = ModelState(model, self.optimizers, job.run.recording, note["id"])
        self.rates = LearningRates(self.optimizers, job.run, note["id"])
        self.data: Dict[str, Data] = {}
        self.own_rows: Dict[str, int] = {}  # the batch size that this run's script has

    def run(self) -> Any:
        """Returns what the script should get. An exception is the script's own."""
        try:
            self._read_data()
        except Exception as error:
            if not is_raised_by_probe(error):  # but by the script's data
                raise
            with own_code("reading the batches"):
                raise
        if not all(data.sizes for data in self.data.values()):
            return self.real(self.model, **self.given)  # Keras says what is wrong with no data
        function = _FUNCTIONS.get(self.method.partition("_")[0], "predict")
        with own_code(f"preparing {self.method}"):
            self._note_model()
            self.rates.pin_schedules()
            kept, dropped = steps.split_callbacks(self.given.get("callbacks"))
            if dropped:
                names = ", ".join(sorted({type(callback).__name__ for callback in dropped}))
                self.job.notes.adjusted.add(f"callbacks: dropped ({names})")
        with self.instruments.watching(self.model, self.optimizers, function):
            compared, result = self._compared_pass(kept)
            if self.method in TRAINING:
                with own_code("storing the model"):
                    self.state.keep_end()
            self.job.run.save_progress()
            self._further_passes(compared)
        with own_code(f"ending {self.method}"):
            if self.method in TRAINING:
                self.state.set_end()
            elif self._devices == 1:
                self.state.set_start()
            if self.rates.were_changed:
                self.job.notes.adjusted.add(
                    "the learning rate: that of the most devices in all runs"
                )
            return self._as_if_whole(result)

    def _read_data(self) -> None:
        job = self.job
        per_execution = self._steps_per_execution()
        count = max(job.run.steps, min(2 * per_execution, _MOST_BATCHES_FOR_EXECUTIONS))
        count = count if per_execution > 1 else job.run.steps
        for phase, source in reading.sources(self.method, self.given).items():
            name = f"{self.note['id']}.{phase}"
            own = None if job.run.recording.has(name) else reading.read(source, count)
            self.own_rows[phase] = sum(own.sizes[:1]) if own else reading.batch_size_of(source)
            with own_code("storing the batches"):
                stored = job.run.recording.once(name, lambda: own and own.encode(job.run.recording))  # noqa: B023
                self.data[phase] = self._for_this_run(phase, Data.decode(stored, job.run.recording))

    def _steps_per_execution(self) -> int:
        """Keras 3 has a number, and Keras 2 a variable."""
        count: Any = getattr(self.model, "_steps_per_execution", None)
        count = getattr(self.model, "steps_per_execution", None) if count is None else count
        return int(count.numpy() if hasattr(count, "numpy") else count or 1)

    def _for_this_run(self, phase: str, data: Data) -> Data:
        """Notes the batches, and leaves out a last one that this run would not have."""
        own, last_batch = self.own_rows[phase], data.last_batch
        if data.sizes and self._devices > 1 and own < data.sizes[0]:
            if data.sizes[0] % self._devices and not own % self._devices:
                raise Unsupported(
                    f"its batch grows with the devices, and {self._devices} cannot share that of "
                    f"the first run; check them alone, with --devices {self._devices}"
                )
            if own < data.sizes[-1] < data.sizes[0] or data.sizes[-1] == own:
                data, last_batch = data.only(range(len(data.sizes) - 1)), "left out"
        self.note["phases"][phase] = {
            "rows": data.sizes,
            "own_rows": own,
            "last_batch": last_batch,
        }
        return data

    def _note_model(self) -> None:
        layers = list(self.model._flatten_layers())
        dtypes = {str(getattr(layer, "compute_dtype", None)) for layer in layers}
        self.note["least_noise"] = max(ROUNDING.get(dtype, 0.0) for dtype in dtypes)
        self.note["is_distributed"] = self.job.distribution.covers(self.model)
        if self.instruments.backend == "jax" and variables.seeds_of(self.model):
            self.note["draws"] = "own"
        if any(variables.inner(o) is not o for o in self.optimizers.values()):
            self.job.notes.traits.add("loss-scaling")
            self.job.notes.adjusted.add("the loss scale: lowered, and then run as written")

    def _compared_pass(self, callbacks: List[Any]) -> Tuple[Pass, Any]:
        """Runs the first pass. If Keras refuses a model that has no `call`, it notes that."""
        compared = Pass(self, COMPARED, self.data)
        try:
            self._build_if_needed()
            return compared, compared.run(callbacks)
        except RuntimeError as error:
            has_call = type(self.model).call is not self.keras.Model.call
            is_patched = "_maybe_symbolic_build" in vars(self.model)
            if has_call or is_patched or compared.has_begun or not self._builds_before_step():
                raise
            self.note["refused"] = f"{type(error).__name__}: {str(error).partition('. ')[0]}"
        self.job.notes.adjusted.add("a model with no call(): not built first, so that it can run")
        self.model._maybe_symbolic_build = lambda *arguments, **keywords: None
        return self._compared_pass(callbacks)

    def _builds_before_step(self) -> bool:
        if self.method.endswith("_on_batch") or "_maybe_symbolic_build" in vars(self.model):
            return False
        if self.instruments.backend == "jax":
            return True
        has_strategy = getattr(self.model, "_distribute_strategy", None) is not None  # in Keras 3
        return has_strategy and self.method != "predict"

    def _build_if_needed(self) -> None:
        """Takes one step if that creates the weights, which could not be set before it."""
        is_built = all(layer.built for layer in self.model._flatten_layers())
        if not (is_built or self._builds_before_step() or id(self.model) in self.job.built):
            self.state.note_existing_slots()
            Pass(self, WARM_UP, {self.method: self.data[self.method].only([0])}).run()
            self.instruments.gradients.take(variables.weights_of(self.model))
            self.job.built.add(id(self.model))

    def _further_passes(self, compared: Pass) -> None:
        history = getattr(self.model, "history", None)
        if self.job.run.explains:
            self._explain()
        elif self._devices > 1:
            self._run_as_written()
        else:
            with own_code("measuring the rounding noise"):
                self._measure_noise(compared)
            self._measure_batch_growth()
        if self.method == "fit":
            self.model.history = history

    def _run_as_written(self) -> None:
        if self.method not in TRAINING:
            return
        data = self.data[self.method]
        numbers = list(range(len(data.sizes)))
        self.note["has_batch_norm"] = self.instruments.trains_batch_norm(self.model)
        if not self.loss_scales():
            if not self.note["has_batch_norm"]:
                return
            numbers = [n for n in numbers if n == 0 or data.sizes[n] != data.sizes[0]]
        Pass(self, AS_WRITTEN, {self.method: data.only(numbers)}, {self.method: numbers}).run()

    def _measure_noise(self, compared: Pass) -> None:
        """Runs the first steps again, and notes how coarse each weight's changes are."""
        first = {p: d.only(range(min(_NOISE_STEPS, len(d.sizes)))) for p, d in self.data.items()}
        Pass(self, NUDGED, first).run()
        if self.note.get("has_fixed_statistics"):
            Pass(self, OWN_STATISTICS, self.data).run()
        step = (self.method, 0)
        resolution = self.state.resolution(compared.readings.get(step, {}))
        self.job.run.keep(self.note, "resolution", step, resolution)

    def _explain(self) -> None:
        """Runs the passes that tell the cause of a finding, on the first batch of each phase."""
        replays = {p: self.job.run.replays(data.sizes[0]) for p, data in self.data.items()}
        for name in replays[self.method]:
            phases = (phase for phase in self.data if name in replays[phase])
            Pass(self, name, {p: self.data[p].with_rows(replays[p][name]) for p in phases}).run()
        with own_code("describing a step"):
            self.note["graph"] = self.instruments.graph()
            self.note["sources"].update(made.choices(self.model, self.optimizers, self.method))

    def _measure_batch_growth(self) -> None:
        """Shows whether the step divides by a constant batch size, which grows with the devices."""
        own, tiled = {}, {}
        for phase, data in self.data.items():
            copies, rest = divmod(data.sizes[0], self.own_rows[phase] or 1)
            if copies > 1 and not rest and not phase.startswith("predict"):
                own[phase] = data.with_rows(np.arange(self.own_rows[phase]))
                tiled[phase] = data.with_rows(np.arange(data.sizes[0]) % self.own_rows[phase])
        if self.method in own:
            Pass(self, OWN_ROWS, own).run()
            Pass(self, TILED_ROWS, tiled).run()

    def _as_if_whole(self, result: Any) -> Any:
        """Stretches a result to the length that the script's later lines expect."""
        if self.method == "fit":
            first, end = self.given.get("initial_epoch", 0), self.given.get("epochs", 1)
            result.epoch = list(range(first, min(end, first + 100000)))
            for values in result.history.values():
                values += values[-1:] * (len(result.epoch) - 1)
        elif self.method.startswith("predict"):
            data = self.data[self.method]
            wanted = self.own_rows[self.method] if "batch" in self.method else data.total_rows
            ratio = (wanted or sum(data.sizes)) / sum(data.sizes)
            if ratio != 1:
                self.job.notes.adjusted.add("predictions: those of a few batches, repeated")
                return nests.map_leaves(lambda leaf: _stretched(leaf, ratio), result)
        return result

    # The rest is for a `Pass`.

    def note_reading(self, phase: str, step: int, clipping: Dict[str, bool]) -> None:
        if step == 0:
            self.job.note_used_devices()
        if phase in TRAINING:
            for limit, is_reached in clipping.items():
                self.note["clipping"].setdefault(limit, []).extend([step] if is_reached else [])
        if (phase, step) == (self.method, 0):
            self.instruments.note_draws(self.note, self._devices)
            if phase in TRAINING and self.instruments.fixes_statistics(self.model):
                self.note["has_fixed_statistics"] = True

    def let_callbacks_call(self, may_call: bool) -> None:
        """Has the Keras calls of the script's callbacks checked, and not run on all their data."""
        self.job.run.is_busy = not may_call

    def loss_scales(self) -> List[Any]:
        return variables.loss_scales(self.optimizers)


def _stretched(leaf: Any, ratio: float) -> Any:
    rows = nests.row_count(leaf)
    return nests.take(leaf, np.arange(round(rows * ratio)) % rows) if rows else leaf
