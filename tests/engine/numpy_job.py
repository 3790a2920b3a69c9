"""A driver for a job in plain NumPy, and all the runs of its comparison in this process."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import PurePath
from types import SimpleNamespace

import numpy as np

from replicheck.check.judge.job import verdict
from replicheck.check.judge.job.comparison import JobComparison
from replicheck.check.judge.job.timeline import Timeline
from replicheck.check.load import ScriptLoader
from replicheck.check.script_options import ScriptOptions
from replicheck.model.cell import Cell
from replicheck.model.outcome import Evidence, Outcome
from replicheck.model.stack import Stack
from replicheck.model.trace import Trace
from replicheck.model.verdict import Judgement
from replicheck_probe._check.job.job_run import JobRun
from replicheck_probe._check.job.real_step import NEARLY_ZERO, RealStep
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import definition
from replicheck_probe._check.trace import as_json
from replicheck_probe._runner.values import Values
from replicheck_probe._system.exchange import Exchange


class Ended(BaseException):
    """Stands for the end of the process."""


@dataclass(frozen=True)
class Call:
    w: np.ndarray
    batch: tuple
    rate: float | None = None  # None in an evaluation


class NumPyRealStep(RealStep):
    """A training step returns the new weights, and each device's loss."""

    def __init__(self, job, function, varies):
        super().__init__(job, function.__name__, definition(function))
        self._function, self.function.varies_by_shard = function, varies

    def prepare(self, arguments):
        self.function.trains = arguments.rate is not None

    def batch(self, arguments):
        return list(arguments.batch)

    def weights(self, arguments, result=None):
        return {"w": arguments.w if result is None else result[0]}

    def with_weights(self, arguments, change):
        return replace(arguments, w=change(arguments.w))

    def run(self, arguments):
        return self._function(arguments)

    def skip(self, arguments):
        return arguments.w, np.full(self.job.script.devices, NEARLY_ZERO)

    def learning_rates(self, arguments):
        return [arguments.rate] if self.function.trains else []

    def first_device(self, result):
        is_own = self.function.trains and len(set(result[1])) > 1
        return {"loss": float(result[1][0])} if is_own else {}


def check_job(main, folder, devices=4, processes=1, strict=False):
    """Compares `main(host)` as `check` would. Returns the judgement, and the runs that it took."""
    script = ScriptLoader(ScriptOptions(), (devices,), folder).load_command("-m train")
    runs = {}

    def fetch(keys):
        for key in (key for key in keys if key not in runs):
            saver = key.saved_by or key
            own = replace(script, devices=key.devices, ranks=min(processes, key.devices))
            own = replace(own, job=key.mode, control=key.control, most_calls=key.most_calls)
            own = replace(own, saves=f"{saver.devices}-{saver.mode}")
            cell = Cell(own, "script", Stack("numpy", "numpy"), key.devices, "cpu")
            runs[key] = Timeline(key, cell, _run(main, cell, folder, folder / f"run{len(runs)}"))
        return [runs[key] for key in keys]

    job = JobComparison(devices, 1, fetch)
    return verdict.with_job(Judgement("passed", "agrees"), job, strict), list(runs)


def _run(main, cell, folder, scratch):
    """The processes of a job take turns, since nothing in NumPy makes one wait for another."""
    shutil.rmtree(folder / "disk", ignore_errors=True)
    ends = [_process(main, cell, folder, scratch / str(n), n) for n in range(cell.workload.ranks)]
    rank = next((n for n, (_, error) in enumerate(ends) if error), None)
    trace, error = ends[rank or 0]
    trace |= {"processes": [t["processes"][0] for t, _ in ends], "failed_process": rank}
    names = [f"cpu:{n}" for n in range(cell.devices)]
    ending = {"kind": "raised", "type": type(error).__name__, "message": str(error)}
    outcome = Outcome(**ending if error else {"kind": "returned"}, devices_found=names)
    return Evidence(outcome, trace=Trace.model_validate(trace))


def _process(main, cell, folder, scratch, rank):
    disk, workload = folder / "disk", cell.workload
    for path in (scratch, disk, folder / "shared"):
        path.mkdir(parents=True, exist_ok=True)
    (scratch / "shared").symlink_to(folder / "shared")
    fields = ("shared_memory", "temporary", "canary", "network", "is_in_container", "paths")
    plan = dict.fromkeys([*fields, "caches"], "") | {"writable": [str(scratch)]}
    (scratch / "sandbox.json").write_text(json.dumps(plan))
    (scratch / "sandbox.log").write_text(json.dumps(["created", str(disk), ""]) + "\n")

    def end(*_):
        raise Ended

    request = workload.probe_request("script", PurePath()) | {"rank": rank}
    probe = SimpleNamespace(device_count=cell.devices, values=Values(), adapter=None, end=end)
    probe.request, probe.host = request | {"processes": workload.ranks}, Exchange(str(scratch))
    job, error, steps = JobRun(ScriptRun(probe)), None, {}
    if workload.control == "resumed":
        job.files.restore()

    def call(function, arguments, varies=False):
        steps[function] = steps.get(function) or NumPyRealStep(job, function, varies)
        return steps[function](arguments, len(arguments.batch[0]))

    def open_file(name, mode):
        return job.files._open(open, disk / name, mode)

    host = SimpleNamespace(devices=cell.devices, rank=rank, processes=workload.ranks, disk=disk)
    host.call, host.print, host.open = call, job.reports.add, open_file
    host.unseeded = np.random.default_rng(rank + 1000 * (workload.control == "scrambled"))
    host.is_repeat = workload.control == "repeat"
    host.is_resumed = workload.control == "resumed"
    host.skips = workload.job == "skipping"
    try:
        main(host)
    except Ended:
        pass
    except (AssertionError, ValueError) as raised:
        job.script.note_final_error(error := raised)
    job.finish()
    return as_json(job.script.trace), error
