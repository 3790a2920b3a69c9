"""The trace: all that the probe tells the host about a run of a user's script.

The probe's _check/trace.py writes it. The format is private, and the reader refuses what it does
not know, so a misspelt field cannot be lost.
"""

from typing import Literal

from pydantic import BaseModel

TRAINING = ("fit", "train_on_batch", "train_step")

# The probe's _check/engine/experiments.py says what each one asks.
Experiment = Literal[
    "compared",
    "nudged",
    "shifted",
    "own-statistics",
    "own-rows",
    "tiled-rows",
    "as-written",
    "same",
    "whole",
    "rotated",
    "across-shards",
    "within-shards",
    "out-of-line",
    "dealt",
    "fixed-random",
]
ValueKind = Literal[
    "gradient",
    "update",  # the change of a trainable weight in one step
    "slots",  # the optimizer's state
    "state",  # the change of a weight that is not trained
    "rate",  # the learning rate
    "logs",
    "metrics",  # the variables of a metric
    "outputs",
    "shape",  # of an output
    "weights",  # after a load
    "replica-mean",  # of a result that each replica returns for itself
    "drift",  # how far the replicas' copies are apart, as a share of the change
]
# How an operation treats the parts that the replicas have of a value.
OpKind = Literal[
    "constant",
    "state",  # a weight, or any other argument that is not the batch
    "shard",  # gives each replica its rows
    "size",  # the shape of its input
    "linear",  # of one input: it moves, converts or adds up its numbers
    "mean",
    "add",
    "multiply",
    "divide",
    "all_sum",  # adds up the replicas' values
    "combined",  # makes one value of them in any other way
    "backward",  # a part of a gradient that is not described further
    "other",
]


class Record(BaseModel, frozen=True, extra="forbid"):
    """A part of the trace."""


class Observation(Record, frozen=True):
    """Says what one array is. The step after the last batch has what the call returned."""

    call: str
    experiment: Experiment
    phase: str
    step: int
    kind: ValueKind
    name: str


class SourceLine(Record, frozen=True):
    """A line of the user's own code."""

    file: str  # its whole path, or a notebook's name and cell
    line: int
    function: str
    code: str
    callers: tuple[str, ...] = ()  # of an operation: the user's lines that led to it, nearest first


class Op(Record, frozen=True):
    name: str
    kind: OpKind
    inputs: tuple[int, ...] = ()  # the places of earlier operations
    shape: tuple[int | None, ...] | None = None
    source: int | None = None  # a place in the graph's `sources`
    value: float | None = None  # of a constant that is one number


class Graph(Record, frozen=True):
    """The operations of a step on one replica."""

    ops: tuple[Op, ...]
    sources: tuple[SourceLine, ...]
    results: dict[str, int]
    power: int  # a right result is N to this power times that on one device


class Phase(Record, frozen=True):
    """The batches of one part of a call. `fit` may have a second part, `validation`."""

    batch_sizes: tuple[int, ...]  # of those that were run
    own_batch_size: int  # that the script has on this run's devices
    last_batch: Literal["run", "made", "not reached", "left out"]  # of the epoch

    def is_short(self, step: int) -> bool:
        """Whether that step has the short batch with which an epoch ends."""
        return step == len(self.batch_sizes) - 1 and self.batch_sizes[step] < self.batch_sizes[0]


class Slot(Record, frozen=True):
    """A variable that an optimizer keeps for a weight. A weight's first moment is listed first."""

    name: str
    weight: str
    role: str  # slots with one role, such as all second moments, are of one scale


class RandomOp(Record, frozen=True):
    """An operation or a layer that draws random numbers in a step."""

    name: str
    source: SourceLine | None = None
    repeats: bool = True  # two replicas got the same numbers
    is_keras: bool = False  # Keras called it, and not the script
    distinct_numbers: int | None = None  # that it gave the whole batch, where that is known


class CheckedCall(Record, frozen=True):
    """A call of a Keras method, or all calls of one step function in a loop."""

    id: str  # the same in each run of the script
    method: str  # that of Keras, or train_step or eval_step in a loop
    line: str  # the script's file and line
    function: str | None = None  # the name of a loop's step function
    count: int = 1  # how often the script called that
    own_batch_sizes: dict[int, int] = {}  # by the number of the first call with each
    phases: dict[str, Phase] = {}
    # How far it came
    at: tuple[str, int] | None = None  # the phase and the step that began last
    has_ended: bool = False
    error: str | None = None  # what it raised
    ends_script: bool = False  # the script did not catch that
    build_error: str | None = None  # what Keras raised for a model with no call()
    not_replayed: str | None = None  # why it could not take the first run's arguments
    replay_raised: bool = False
    rows_taken: int = 0  # the first of each batch, if its shapes are fixed to fewer than it has
    # What its step does
    is_distributed: bool = False
    is_functional: bool = False  # all that it does is in its results, as in JAX
    has_unsplit_batch: bool = False  # every replica was given the same tensors
    miscounts_devices: bool = False  # it combines by hand, and was shown more devices than it has
    has_batch_norm: bool = False  # a replica takes its own statistics
    has_fixed_statistics: bool = False  # BatchNorm could not be synchronised, and got constants
    has_loss_scale: bool = False
    has_matched_random_numbers: bool = False  # each shard was given the same ones
    has_alike_shards: bool = False  # with those, since nothing else tells its devices apart
    # Runs with the same layout got the same numbers. It is `own` if they come from the script's
    # keys, `unmatched` if they differ anyway, or else has a 1 for each op that draws by row.
    random_layout: str = ""
    random_ops: tuple[RandomOp, ...] = ()
    clipping: dict[str, tuple[int, ...]] = {}  # the steps that met each limit
    reductions: dict[str, str] = {}  # SUM or MEAN, by which the script combines each result
    # What the comparison must know of its values
    least_noise: float = 0.0  # above 0 in half precision
    resolution: dict[str, float] = {}  # on one device: the least change that each weight can show
    slots: tuple[Slot, ...] = ()
    result_sizes: dict[str, int] = {}
    copied_sizes: dict[str, int] = {}  # of the results that were the same on each device of a pmap
    counts: tuple[str, ...] = ()  # the results that move only in jumps, as an accuracy does
    # Where a finding may point
    call_source: SourceLine | None = None
    step_source: SourceLine | None = None
    optimizer_source: SourceLine | None = None
    compile_source: SourceLine | None = None
    graph: Graph | None = None  # only in a control

    @property
    def trains(self) -> bool:
        return self.method in TRAINING

    @property
    def is_loop(self) -> bool:
        return self.method in ("train_step", "eval_step")

    @property
    def title(self) -> str:
        return (
            f"{self.function}() at {self.line}" if self.is_loop else f"{self.method} at {self.line}"
        )

    def title_of(self, phase: str) -> str:
        return f"the validation of {self.title}" if phase == "validation" else self.title


class Stall(Record, frozen=True):
    """Where a script was while it computed for long after a call, until it was ended."""

    lines: tuple[str, ...]  # its own lines at which it was seen
    recent_lines: tuple[str, ...]  # those of the second half of that time


class RealCall(Record, frozen=True):
    """One call of a step in the job as written. The probe's job/fingerprints.py has the hashes."""

    function: int  # a place in the process's `functions`
    size: int  # of this process's part of the batch
    rows: str  # a 32-bit hash of each row, in base64. It is 0 for a blank row
    paired: int  # a hash of the batch that does not depend on the order of its rows
    arrays: tuple[str, ...]  # the same as `rows`, for each array by itself
    widths: tuple[int, ...]  # about how many numbers a row of each array has
    rates: tuple[float, ...] = ()  # the learning rates, if they were read at this step
    weights: tuple[float, ...] = ()  # a sketch of all of them after the step, likewise
    first_device: dict[str, float] = {}  # the single numbers that are each device's own


class Report(Record, frozen=True):
    """A line with a digit that the script printed, logged or wrote."""

    text: str
    where: str  # the file and the line
    source: SourceLine | None  # None if a library's thread wrote it
    calls: int  # how many calls of steps came before it
    # Since the last training step, each device has drawn numbers of its own, with no batch.
    follows_own_draws: bool = False


class RealFunction(Record, frozen=True):
    """A step function in the job as written."""

    name: str
    line: str  # of its first call
    trains: bool = False
    varies_by_shard: bool = False  # it has random numbers or statistics that are each shard's own
    least_noise: float = 0.0  # above 0 in half precision
    first_weights: dict[str, tuple[float, ...]] = {}  # each one's size, norm and two sums
    start: tuple[float, ...] = ()  # the sketch of all of them before its first call
    call_source: SourceLine | None = None
    step_source: SourceLine | None = None
    batch_source: SourceLine | None = None  # where its batch was put on the devices
    weights_source: SourceLine | None = None  # where its first weights were made
    rate_source: SourceLine | None = None  # where its optimizer or its schedule is

    @property
    def title(self) -> str:
        return f"{self.name}() at {self.line}"


class Process(Record, frozen=True):
    """What one process did in the job as written."""

    functions: tuple[RealFunction, ...] = ()
    calls: tuple[RealCall, ...] = ()
    reports: tuple[Report, ...] = ()
    overwritten: dict[str, SourceLine | None] = {}  # the files that it wrote anew while training
    saved: tuple[str, ...] = ()  # the files and folders that were kept for a run to resume from
    saved_midway: bool = False  # a training step followed
    has_known_format: bool = False  # Keras, TensorFlow or Orbax may have written some of them
    not_saved: str | None = None  # why what it wrote was not kept
    save_source: SourceLine | None = None
    shortened_at: int | None = None  # the number of calls at which a `fit` was told to stop
    # Why the probe ended it: its budget was spent, it computed for long with no step, another
    # process was ended, or it went on after another process had come to its last line.
    ending: Literal["budget", "stalled", "stopped", "left-behind"] | None = None
    position: SourceLine | None = None  # where its main thread was last seen
    open_function: int | None = None  # the one whose call had not returned


class Trace(Record, frozen=True):
    """What the probe saw of a user's script, besides its values."""

    framework: str | None = None  # as in case.toml: the one that did the work
    keras: str | None = None  # the version of the Keras that it called
    adjusted: tuple[str, ...] = ()  # what the probe changed in its behaviour
    not_reached: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()  # a case with such a tag may explain a finding
    has_strategy: bool = False  # it made a MirroredStrategy, or set a distribution of Keras
    calls: tuple[CheckedCall, ...] = ()
    functions: tuple[str, ...] = ()  # the compiled ones that it called
    unchecked_update: str | None = None  # a line that applies gradients outside any checked call
    unchecked_gradient: str | None = None  # and one that takes a gradient there
    too_old: str | None = None  # the release that a driver needs, and the one that it met
    uncalled: tuple[str, ...] = ()  # its own compiled functions that it never called
    names: tuple[str, ...] = ()  # in the job as written: those that its own code uses
    joins_cluster: bool = False  # it called jax.distributed.initialize, or has several workers
    # The job as written
    processes: tuple[Process, ...] = ()  # by rank; none in a run that checks steps
    failed_process: int | None = None  # the rank that raised or crashed first
    # Its own recorded values
    runs_whole: bool = False  # it records, so no call of its steps is skipped
    record_sources: dict[str, SourceLine | None] = {}  # only in a control
    empty_records: tuple[str, ...] = ()  # the names of dicts that held nothing
    record_noise: float = 0.0  # above 0 if a value has half precision
    # How it ended
    was_ended: bool = False  # by the probe, before its last line
    came_to_new_call: bool = False  # and that was at a call that an earlier run had not made
    stall: Stall | None = None
    in_checkpoints: bool = False  # it had ended, and a gate had begun to load checkpoints
    raised_at: str | None = None  # its own line from which an error came
    raised_source: SourceLine | None = None
    raised_in: str | None = None  # the package whose code raised that error
    missing_module: str | None = None
    failed_import: bool = False  # the error came from importing an installed package

    def call(self, call_id: str | None) -> CheckedCall | None:
        return next((call for call in self.calls if call.id == call_id), None)

    @property
    def unchecked_training(self) -> str | None:
        """A line at which the script trains outside any step that was checked."""
        trains = any(call.trains for call in self.calls)
        return self.unchecked_update or (None if trains else self.unchecked_gradient)

    @property
    def ended_calls(self) -> set[str]:
        return {call.id for call in self.calls if call.has_ended}

    @property
    def open_call(self) -> CheckedCall | None:
        """The innermost call in which the script raised, hung or crashed."""
        unended = (call for call in reversed(self.calls) if not call.has_ended)
        return next((call for call in unended if call.ends_script or not call.error), None)
