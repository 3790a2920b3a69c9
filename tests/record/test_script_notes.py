from pathlib import Path

from replicheck.check.output.notes import not_reached
from replicheck.model.finding import ScriptResult
from replicheck.record.run_json import Run

CHECK = Path(__file__).parents[1] / "released/project/runs/check/run.json"


def test_what_only_some_runs_did_not_reach_names_their_devices():
    run = Run.model_validate_json(CHECK.read_text())
    gaps = {2: ("everywhere", "the last batch"), 4: ("everywhere",)}
    cells = [
        run.cells[-1].model_copy(update={"devices": n, "result": ScriptResult(not_reached=lines)})
        for n, lines in gaps.items()
    ]
    said = not_reached(run.model_copy(update={"cells": cells}), "train.py")
    assert said == ["everywhere", "the last batch (on 2 devices)"]
