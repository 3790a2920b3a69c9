"""Made-up evidence of a script's Keras calls, and the verdict on it."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from replicheck.check.judge import verdict
from replicheck.check.load import ScriptLoader
from replicheck.check.script_options import ScriptOptions
from replicheck.model.cell import Cell
from replicheck.model.stack import Stack
from replicheck.model.trace import CheckedCall, Experiment, Observation, Slot, Trace
from replicheck.model.workload import SCRIPT
from replicheck.record.run_json import CellRecord
from replicheck.upgrade.side import Side
from samples import evidence

KERNEL = np.random.RandomState(0).normal(size=12)
OTHER = np.random.RandomState(1).normal(size=12)
_EXPERIMENTS = {name.replace("-", "_"): name for name in get_args(Experiment)}


def cell(devices=2, rtol=None, kind="cpu"):
    script = ScriptLoader(ScriptOptions(rtol=rtol), (2,), Path("/scratch")).load_command("-m train")
    return Cell(script, SCRIPT, Stack("s", "s", packages={"jax": "0.5.0"}), devices, kind)


def call(method="fit", rows=None, batch=None, last_batch="run", number=0, phase=None, **parts):
    """A call's record and its values. A kind of value is a list of steps, each a dict by name.

    A step that is no dict is the value of `w`. The further experiments are dicts of kinds, and
    `slots_of` is the record's `slots`, as tuples.
    """
    fields = {n: parts.pop(n) for n in CheckedCall.model_fields.keys() - {"slots"} if n in parts}
    fields["slots"] = [Slot(name=n, weight=w, role=r) for n, w, r in parts.pop("slots_of", ())]
    further = {name: parts.pop(word) for word, name in _EXPERIMENTS.items() if word in parts}
    rows = [8] * max(map(len, parts.values()), default=1) if rows is None else rows
    own = {"id": f"{method}{number}", "method": method, "line": f"t.py:{number + 1}"}
    phase, values = phase or method, {}
    for experiment, kinds in {"compared": parts, **further}.items():
        for kind, steps in kinds.items():
            for step, named in enumerate(steps):
                for name, value in (named if isinstance(named, dict) else {"w": named}).items():
                    place = {"call": own["id"], "experiment": experiment, "phase": phase}
                    key = Observation(**place, step=step, kind=kind.replace("_", "-"), name=name)
                    values[key] = np.asarray(value)
    sizes = {"batch_sizes": rows, "own_batch_size": batch or next(iter(rows), 0)}
    phases = {phase: sizes | {"last_batch": last_batch}} if rows else {}
    return own | {"phases": phases, "has_ended": True, "is_distributed": True} | fields, values


def job(*calls, recorded=None, notes=None, kind="returned", **fields):
    """What a script does, as a function from the number of its devices to the evidence."""
    observations = {key: value for _, own in calls for key, value in own.items()}
    trace = Trace(calls=[record for record, _ in calls], **notes or {})
    return lambda devices: replace(
        evidence(kind, devices=devices, values=recorded, **fields),
        trace=trace,
        observations=observations,
    )


def fit(*gradients, **parts):
    return job(call(gradient=gradients, **parts))


def judged(several, one, strict=False, controls=None, **options):
    of = cell(**options)
    controls = {name: run(1) for name, run in (controls or {}).items()}
    return verdict.judge(of, several(of.devices), one(1), controls, strict)


def said(several, one, **options):
    """The verdict, and then each line of the result but for a pass's reason."""
    judgement = judged(several, one, **options)
    lines = [] if judgement.verdict == "passed" else judgement.reason.splitlines()
    if result := judgement.result:
        lines += (f"caveat: {caveat.text}" for caveat in result.caveats)
        lines += (f"agreed: {line}" for line in result.agreed)
        lines += (f"open: {line}" for line in result.not_reached)
    return [judgement.verdict, *lines]


def findings(several, one, **options):
    """The findings in words, without the name of the call."""
    result = judged(several, one, **options).result
    return [finding.text.partition("t.py:1")[2].lstrip(",: ") for finding in result.findings]


def side(several, one, of):
    if of.is_reference:
        judgement = verdict.judge_reference(of, one(1))
    else:
        judgement = verdict.judge(of, several(of.devices), one(1), {})
    fields = {"verdict": judgement.verdict, "reason": judgement.reason, "result": judgement.result}
    return Side(of, CellRecord.model_construct(**fields), several(of.devices), one(1))
