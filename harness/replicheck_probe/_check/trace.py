"""The trace: all that the probe tells the host about a run of a user's script.

The host's model/trace.py has the same records, explains each field, and refuses any other. A test
holds the two against each other. The format is private, and may change with any commit.
"""

import enum
import json
from typing import Any, Dict, List, NamedTuple, Optional, Sequence, Set, Tuple

import numpy as np

from replicheck_probe._runner.values import save_arrays

TRAIN_STEP, EVAL_STEP = "train_step", "eval_step"  # the methods of a hand-written loop
TRAINING = ("fit", "train_on_batch", TRAIN_STEP)


class Kind(enum.Enum):
    """What an observed value is."""

    GRADIENT = "gradient"
    UPDATE = "update"  # the change of a trainable weight in one step
    SLOTS = "slots"  # the optimizer's state
    STATE = "state"  # the change of a weight that is not trained
    LEARNING_RATE = "rate"
    LOGS = "logs"
    METRICS = "metrics"  # the variables of a metric
    OUTPUTS = "outputs"
    SHAPE = "shape"  # of an output
    WEIGHTS = "weights"  # after a load
    REPLICA_MEAN = "replica-mean"  # of a result that each replica returns for itself
    DRIFT = "drift"  # how far the replicas' copies are apart, as a share of the change


Reading = Dict[Kind, Dict[str, Any]]  # the values of one step, by kind and by name


class SourceLine(NamedTuple):
    file: str
    line: int
    function: str
    code: str
    callers: Tuple[str, ...] = ()


class Op(NamedTuple):
    name: str
    kind: str
    inputs: List[int]
    shape: Optional[Sequence[Optional[int]]]
    source: Optional[int]
    value: Optional[float]


class Graph(NamedTuple):
    ops: List[Op]
    sources: List[SourceLine]
    results: Dict[str, int]
    power: int


class Phase(NamedTuple):
    batch_sizes: List[int]
    own_batch_size: int
    last_batch: str = "run"


class Slot(NamedTuple):
    name: str
    weight: str
    role: str


class RandomOp(NamedTuple):
    name: str
    source: Optional[SourceLine]
    repeats: bool
    is_keras: bool = False
    distinct_numbers: Optional[int] = None


class Stall(NamedTuple):
    lines: List[str]
    recent_lines: List[str]


class CheckedCall:
    """A call of a Keras method, or all calls of one step function in a loop."""

    def __init__(self, call_id: str, method: str, line: str) -> None:
        self.id = call_id
        self.method = method
        self.line = line
        self.function: Optional[str] = None
        self.count = 1
        self.own_batch_sizes: Dict[int, int] = {}
        self.phases: Dict[str, Phase] = {}
        # How far it came
        self.at: Optional[Tuple[str, int]] = None
        self.has_ended = False
        self.error: Optional[str] = None
        self.ends_script = False
        self.build_error: Optional[str] = None
        self.not_replayed: Optional[str] = None
        self.replay_raised = False
        self.rows_taken = 0
        # What its step does
        self.is_distributed = False
        self.is_functional = False
        self.has_unsplit_batch = False
        self.miscounts_devices = False
        self.has_batch_norm = False
        self.has_fixed_statistics = False
        self.has_loss_scale = False
        self.has_matched_random_numbers = False
        self.has_alike_shards = False
        self.random_layout = ""
        self.random_ops: List[RandomOp] = []
        self.clipping: Dict[str, List[int]] = {}
        self.reductions: Dict[str, str] = {}
        # What the comparison must know of its values
        self.least_noise = 0.0
        self.resolution: Dict[str, float] = {}
        self.slots: List[Slot] = []
        self.result_sizes: Dict[str, int] = {}
        self.copied_sizes: Dict[str, int] = {}
        self.counts: List[str] = []
        # Where a finding may point
        self.call_source: Optional[SourceLine] = None
        self.step_source: Optional[SourceLine] = None
        self.optimizer_source: Optional[SourceLine] = None
        self.compile_source: Optional[SourceLine] = None
        self.graph: Optional[Graph] = None

    @property
    def trains(self) -> bool:
        return self.method in TRAINING

    @property
    def is_loop(self) -> bool:
        return self.method in (TRAIN_STEP, EVAL_STEP)


class RealCall(NamedTuple):
    function: int
    size: int
    rows: str
    paired: int
    arrays: List[str]
    widths: List[int]
    rates: List[float]
    weights: List[float]
    first_device: Dict[str, float]


class Report(NamedTuple):
    text: str
    where: str
    source: Optional[SourceLine]
    calls: int
    follows_own_draws: bool


class RealFunction:
    """A step function in the job as written."""

    def __init__(self, name: str, line: str) -> None:
        self.name = name
        self.line = line
        self.trains = False
        self.varies_by_shard = False
        self.least_noise = 0.0
        self.first_weights: Dict[str, List[float]] = {}
        self.start: List[float] = []
        self.call_source: Optional[SourceLine] = None
        self.step_source: Optional[SourceLine] = None
        self.batch_source: Optional[SourceLine] = None
        self.weights_source: Optional[SourceLine] = None
        self.rate_source: Optional[SourceLine] = None


class Process:
    """What one process did in the job as written."""

    def __init__(self) -> None:
        self.functions: List[RealFunction] = []
        self.calls: List[RealCall] = []
        self.reports: List[Report] = []
        self.overwritten: Dict[str, Optional[SourceLine]] = {}
        self.saved: List[str] = []
        self.saved_midway = False
        self.has_known_format = False
        self.not_saved: Optional[str] = None
        self.save_source: Optional[SourceLine] = None
        self.shortened_at: Optional[int] = None
        self.ending: Optional[str] = None
        self.position: Optional[SourceLine] = None
        self.open_function: Optional[int] = None


class Trace:
    """What the probe has seen of the script so far. It is written to trace.json."""

    def __init__(self) -> None:
        self.framework: Optional[str] = None
        self.keras: Optional[str] = None
        self.adjusted: Set[str] = set()
        self.not_reached: List[str] = []
        self.traits: Set[str] = set()
        self.has_strategy = False
        self.calls: List[CheckedCall] = []
        self.functions: List[str] = []
        self.unchecked_update: Optional[str] = None
        self.unchecked_gradient: Optional[str] = None
        self.too_old: Optional[str] = None
        self.uncalled: List[str] = []
        self.names: Set[str] = set()
        self.joins_cluster = False
        # The job as written
        self.processes: List[Process] = []
        self.failed_process: Optional[int] = None
        # Its own recorded values
        self.runs_whole = False
        self.record_sources: Dict[str, Optional[SourceLine]] = {}
        self.empty_records: List[str] = []
        self.record_noise = 0.0
        # How it ended
        self.was_ended = False
        self.came_to_new_call = False
        self.stall: Optional[Stall] = None
        self.in_checkpoints = False
        self.raised_at: Optional[str] = None
        self.raised_source: Optional[SourceLine] = None
        self.raised_in: Optional[str] = None
        self.missing_module: Optional[str] = None
        self.failed_import = False


class Observation(NamedTuple):
    """Says what one array is. The step after the last batch has what the call returned."""

    call: str
    experiment: str
    phase: str
    step: int
    kind: Kind
    name: str


def save_observations(path: str, observations: Dict[Observation, Any]) -> None:
    """Writes the arrays under their numbers, and a list of what they are as `index`."""
    items = list(observations.items())
    index = json.dumps([as_json(key) for key, _ in items]).encode("ascii")
    arrays = [(str(number), array) for number, (_, array) in enumerate(items)]
    save_arrays(path, [("index", np.frombuffer(index, np.uint8)), *arrays])


def as_json(value: Any) -> Any:
    """Returns a record as plain dicts and lists."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "_asdict"):
        return as_json(value._asdict())
    if isinstance(value, (list, tuple, set)):
        return list(map(as_json, sorted(value) if isinstance(value, set) else value))
    fields = value if isinstance(value, dict) else vars(value)
    return {key: as_json(item) for key, item in list(fields.items())}
