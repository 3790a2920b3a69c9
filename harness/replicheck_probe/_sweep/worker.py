"""The child process that runs a sweep's programs. It says which one it is on before it starts."""

import faulthandler
import functools
import gc
import importlib
import os
import pickle
import signal
import sys
import time
import traceback
import warnings
from typing import Any, Dict, List, NamedTuple, NoReturn, Tuple

import numpy as np

from replicheck_probe import _frameworks
from replicheck_probe._frameworks.adapter import Adapter, OnFound
from replicheck_probe._system.exchange import described

Run = Tuple[Dict[str, Any], Dict[str, Any]]  # how it ended, and its values


class Place(NamedTuple):
    """Where a worker stands among the processes that run each program together."""

    rank: int
    address: str  # of their coordinator
    messages: str
    output: str


class Nudged(np.random.RandomState):
    """Draws the numbers of `RandomState(0)`, but for their last bits."""

    def __init__(self, size: float, seed: int) -> None:
        super().__init__(0)
        self._size = size
        self._noise = np.random.RandomState(seed)

    def normal(self, *arguments: Any, **keywords: Any) -> Any:
        return self._nudge(super().normal(*arguments, **keywords))

    def uniform(self, *arguments: Any, **keywords: Any) -> Any:
        return self._nudge(super().uniform(*arguments, **keywords))

    def _nudge(self, numbers: Any) -> Any:
        return numbers * (1 + self._size * self._noise.standard_normal(np.shape(numbers)))


def work(request: Dict[str, Any], first: int, on_found: OnFound, place: Place) -> NoReturn:
    """Runs the request's tasks from `first` on, or lists the release. Ends the process."""
    try:
        log = os.open(place.output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
        warnings.simplefilter("ignore")
        with open(place.messages, "wb", buffering=0) as file:
            _Worker(request, on_found, file, place).run(first)
        if place.rank:
            signal.pause()  # the first rank may still need it, and the parent ends both
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


class _Worker:
    def __init__(
        self, request: Dict[str, Any], on_found: OnFound, messages: Any, place: Place
    ) -> None:
        self._job = request["sweep"]
        self._messages = messages
        framework, kind = request["framework"], request["device_kind"]
        self._uses_keras = "keras" in framework["packages"]
        own = request["devices"] // self._job["ranks"]
        if self._job["ranks"] > 1:
            on_found = functools.partial(_report_whole_job, on_found, kind, place)
            cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(cards[place.rank * own :][:own])
        if kind == "cpu" and "jax" in framework["packages"] and not self._job["fresh"]:
            # LLVM's passes are a large part of the time, and come after all that is about devices.
            # A failure is confirmed with them.
            flags = os.environ.get("XLA_FLAGS", "")
            os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=0 {flags}"
        self._adapter: Adapter = _frameworks.load(framework, kind, own, 0, on_found)
        if self._job["ranks"] > 1:
            join = _module(self._job["tasks"][0]["source"])["join"]
            join(place.rank, self._job["ranks"], place.address)
        if request["checks_devices"]:
            self._adapter.check_devices()
        self._adapter.found()  # starts the devices
        self._adapter.report_devices()
        if "tensorflow" in self._adapter.versions:
            _keep_one_strategy()
        self._shared: Dict[str, Run] = {}  # the last run on one device, by the task's `alone`
        # Tracing makes many objects, and each collection would walk the whole framework again.
        gc.set_threshold(50000)

    def run(self, first: int) -> None:
        tasks = self._job["tasks"]
        if self._job["lister"]:
            lister = importlib.import_module(f"{__package__}.{self._job['lister']}")
            self._say("listing", lister.listing())
        self._say("versions", self._adapter.versions)
        for position in range(first, len(tasks)):
            if self._job["until"] and time.time() > self._job["until"]:
                break
            if not self._run_task(position, tasks[position]):
                return self._say("leaves", position + 1)
        self._say("leaves", len(tasks))

    def _run_task(self, position: int, task: Dict[str, Any]) -> bool:
        """Runs a program until a run of it fails. Returns whether the process can be used again."""
        for run in task["runs"]:
            self._say("begins", (position, run["name"]))
            if run["name"] == "one" and task["alone"] in self._shared:
                ending, values = self._shared[task["alone"]]
            else:
                ending, values = self._run_once(task["source"], run)
            if run["name"] == "one":
                self._shared = {task["alone"]: (ending, values)}
            self._say("ran", (position, run["name"], ending, values))
            if ending["kind"] != "returned":
                # An error among several devices may leave their runtime waiting for good.
                return run["devices"] == 1 and not self._job["fresh"]
        return not self._job["fresh"]

    def _run_once(self, source: str, run: Dict[str, Any]) -> Run:
        os.ftruncate(2, 0)
        began = time.monotonic()
        faulthandler.dump_traceback_later(self._job["hang_seconds"], exit=True)
        try:
            self._reset(run)
            program = _module(source)
            random = np.random.RandomState(run["data"])
            if run["nudge"]:
                random = Nudged(*run["nudge"])
            is_watched = run["name"] == "several"
            if is_watched:
                self._adapter.forget_use()
            is_joint = self._job["ranks"] > 1 and run["devices"] > 1
            devices = sys.modules["jax"].devices() if is_joint else self._adapter.devices()
            results = program["run"](devices[: run["devices"]], random)
            ending: Dict[str, Any] = {"kind": "returned"}
            values = {name: _numbers(value) for name, value in results.items()}
            if is_watched:
                self._adapter.update_used()
                ending["devices_used"] = sorted(self._adapter.used)
        except Exception as error:
            ending, values = dict(described(error), kind="raised"), {}
        faulthandler.cancel_dump_traceback_later()
        return dict(ending, seconds=time.monotonic() - began), values

    def _reset(self, run: Dict[str, Any]) -> None:
        """Undoes what an earlier program has set."""
        if "jax" in self._adapter.versions:
            sys.modules["jax"].config.update("jax_enable_x64", False)
            sys.modules["jax"].config.update("jax_disable_jit", run["name"] == "eager")
        if self._uses_keras:
            sys.modules["keras"].utils.set_random_seed(run["draws"])

    def _say(self, kind: str, content: Any) -> None:
        self._messages.write(pickle.dumps((kind, content)))


def _module(source: str) -> Dict[str, Any]:
    program: Dict[str, Any] = {"__name__": "program"}
    exec(compile(source, "program.py", "exec"), program)
    return program


def _report_whole_job(on_found: OnFound, kind: str, place: Place, own: List[str]) -> None:
    if not place.rank:
        on_found([f"{kind}:{i}" for i in range(sys.modules["jax"].device_count(kind))])


def _keep_one_strategy() -> None:
    """Gives every program of this process the same `MirroredStrategy`.

    A second one would number its collectives from the start again, and TensorFlow remembers the
    shape that each number had.
    """
    distribute = sys.modules["tensorflow"].distribute
    make = functools.lru_cache(None)(distribute.MirroredStrategy)
    distribute.MirroredStrategy = lambda devices: make(tuple(devices))


def _numbers(value: Any) -> Any:
    """A copy that NumPy can store: its own types have no bfloat16, float8 or int4."""
    array = np.array(value)
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)
