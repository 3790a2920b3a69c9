"""Made-up evidence of a script's Keras calls, and the verdict on it."""

from pathlib import Path

import numpy as np

from replicheck.check.load import ScriptLoader
from replicheck.check.script_options import ScriptOptions
from replicheck.judge import script_verdict
from replicheck.model.cell import Cell
from replicheck.model.script_notes import Call, ScriptNotes
from replicheck.model.stack import Stack
from replicheck.model.workload import SCRIPT
from replicheck.record.run_json import CellRecord
from replicheck.upgrade.side import Side
from samples import evidence

KERNEL = np.random.RandomState(0).normal(size=12)
OTHER = np.random.RandomState(1).normal(size=12)
_PASSES = (
    "nudged",
    "as_written",
    "own_statistics",
    "resolution",
    "own_rows",
    "tiled_rows",
    "same",
    "whole",
    "rotated",
    "undrawn",
)


def cell(devices=2, rtol=None, kind="cpu"):
    script = ScriptLoader(ScriptOptions(rtol=rtol), (2,), Path("/scratch")).load_command("-m train")
    return Cell(script, SCRIPT, Stack("s", "s", packages={"jax": "0.5.0"}), devices, kind)


def _is_note(given):
    """`count` and `draws` are fields of a note, and as lists they are kinds of values."""
    return not isinstance(given, list)


def call(method="fit", rows=None, batch=None, last_batch="run", number=0, phase=None, **parts):
    """A call's note and its values. A kind of value is a list of steps, each a dict by name.

    A step that is no dict is the value of `w`. The further passes are dicts of kinds.
    """
    note = {n: parts.pop(n) for n in Call.model_fields if n in parts and _is_note(parts[n])}
    passes = {name.replace("_", "-"): parts.pop(name) for name in _PASSES if name in parts}
    rows = [8] * max(map(len, parts.values()), default=1) if rows is None else rows
    phase, values = phase or method, {}
    for of_pass, kinds in {"compared": parts, **passes}.items():
        for kind, steps in kinds.items():
            for step, named in enumerate(steps):
                for name, value in (named if isinstance(named, dict) else {"w": named}).items():
                    values[f"steps/{of_pass}/{method}{number}/{phase}/{step}/{kind}/{name}"] = value
    phases = rows and {
        phase: {"rows": rows, "own_rows": batch or rows[0], "last_batch": last_batch}
    }
    own = {"id": f"{method}{number}", "method": method, "line": f"t.py:{number + 1}"}
    return own | {"phases": phases or {}, "has_ended": True, "is_distributed": True} | note, values


def job(*calls, recorded=None, notes=None, kind="returned", **fields):
    """What a script does, as a function from the number of its devices to the evidence."""
    values = {name: value for _, own in calls for name, value in own.items()} | (recorded or {})
    script = ScriptNotes(calls=[note for note, _ in calls], replayed="steps/", **notes or {})
    return lambda devices: evidence(kind, devices=devices, values=values, script=script, **fields)


def fit(*gradients, **parts):
    return job(call(gradient=gradients, **parts))


def judged(several, one, strict=False, controls=None, **options):
    of = cell(**options)
    controls = {name: run(1) for name, run in (controls or {}).items()}
    return script_verdict.judge(of, several(of.devices), one(1), controls, strict)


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
        judgement = script_verdict.judge_reference(of, one(1))
    else:
        judgement = script_verdict.judge(of, several(of.devices), one(1), {})
    fields = {"verdict": judgement.verdict, "reason": judgement.reason, "result": judgement.result}
    return Side(of, CellRecord.model_construct(**fields), several(of.devices), one(1))
