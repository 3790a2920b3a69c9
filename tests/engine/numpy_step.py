"""A whole driver for a framework of plain NumPy, and the runs of a check in this process.

The framework has one function, `parallel`: each replica computes something of its shard, and a
second function combines what they computed.
"""

from dataclasses import replace
from pathlib import PurePath
from types import SimpleNamespace

import numpy as np

from replicheck.check.judge import controls
from replicheck.check.load import ScriptLoader
from replicheck.check.script_options import ScriptOptions
from replicheck.execute import trace_files
from replicheck.execute.cell_files import LOG, VALUES, read_evidence, write_outcome
from replicheck.model.cell import Cell
from replicheck.model.outcome import Outcome
from replicheck.model.stack import Stack
from replicheck_probe._check.engine.loop import LoopStep
from replicheck_probe._check.script.script_run import ScriptRun
from replicheck_probe._check.script.user_code import definition
from replicheck_probe._check.sketch import norm, nudged, sketch
from replicheck_probe._check.trace import Kind, RandomOp
from replicheck_probe._runner.values import Values
from replicheck_probe._system.exchange import Exchange


class Blocked(BaseException):
    """Stands for a wait with no end, which the host would end at the deadline."""


class NumPyStep(LoopStep):
    def __init__(self, script, on_shard, combine):
        super().__init__(script, "step", True, on_shard.__name__, definition(on_shard))
        self.call.is_distributed = self.call.is_functional = True
        self._on_shard, self._combine = on_shard, combine

    def batch_size(self, arguments):
        return len(arguments[1])

    def store(self, arguments):
        return [self.script.shared.store(array) for array in arguments]

    def load(self, arguments, stored, is_own):
        self._w, self._x = map(self.script.shared.load, stored)
        return len(self._x), len(arguments[1])

    def run(self, experiment, batches, observer):
        (batch,) = batches
        w = nudged(self._w) if experiment.nudges_weights else self._w
        new = self.run_unchecked((w, self._x if batch.rows is None else self._x[batch.rows]))
        observer.keep(batch.phase, batch.number, {Kind.UPDATE: {"w": sketch(new - w)}})
        if batch.number == 0 and self._keys:
            repeats = len(set(self._keys)) < len(self._keys)
            count = len(set(self._keys)) * batch.size // self.script.devices
            self.call.random_ops = [RandomOp("noise", None, repeats, False, count)]
        return new

    def resolution(self):
        return {"w": norm(self._w) * np.finfo(self._w.dtype).eps}

    def run_unchecked(self, arguments):
        (w, x), self._keys = arguments, []
        replicas = [SimpleNamespace(index=n, draw=self._keys.append) for n in self._replicas]
        shards = np.array_split(x, self.script.devices)
        return self._combine(w, list(map(self._on_shard, replicas, [w] * len(shards), shards)))

    @property
    def _replicas(self):
        return range(self.script.devices)


def check(train, folder, devices=4):
    """Runs `train(parallel, devices)` as `check` would, and returns the real judge's judgement."""
    script = ScriptLoader(ScriptOptions(), (devices,), folder).load_command("-m train")
    several = Cell(script, "script", Stack("numpy", "numpy"), devices, "cpu")
    evidence, reference = (_run(train, cell, folder) for cell in (several, several.reference))
    first = script.judge(several, evidence, reference)
    needed = controls.needed(several, evidence, reference, first, is_first=True)
    results = {name: _run(train, cell, folder, name) for name, cell in needed.items()}
    return script.judge(several, evidence, reference, results)


def _run(train, cell, folder, control=None):
    scratch, kept = (folder / f"{part}-{cell.devices}-{control}" for part in ("scratch", "cell"))
    for path in (scratch, kept, folder / "shared"):
        path.mkdir(exist_ok=True)
    (scratch / "shared").symlink_to(folder / "shared")
    workload = replace(cell.workload, control=control, is_patient=True)
    probe = SimpleNamespace(
        request=workload.probe_request("script", PurePath()),
        device_count=cell.devices,
        host=Exchange(str(scratch)),
        values=Values(),
        adapter=None,
    )
    run, ending = ScriptRun(probe), {"kind": "returned"}

    def parallel(on_shard, combine):
        step = NumPyStep(run, on_shard, combine)
        return lambda w, x: step((w, x), x.shape)

    try:
        train(parallel, cell.devices)
    except Blocked:
        ending = {"kind": "hung", "busy": False, "message": "did not end"}
    except ValueError as error:
        run.note_final_error(error)
        ending = {"kind": "raised", "type": "ValueError", "message": str(error)}
    run.save_all()
    names = [f"cpu:{n}" for n in range(cell.devices)]
    outcome = Outcome(**ending, devices_found=names, devices_used=names, versions={})
    write_outcome(trace_files.keep(scratch, kept, outcome), kept)
    (scratch / VALUES).rename(kept / VALUES)
    (kept / LOG).touch()
    return read_evidence(kept)
