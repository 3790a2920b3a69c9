"""The class of a checkpoint, from what the two stacks' loads gave."""

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, job

from replicheck.check.checkpoint_files import Loaded, LoadRecord
from replicheck.check.judge.calls.conclusions import Conclusions
from replicheck.model.finding import Finding
from replicheck.upgrade.checkpoint_change import Sides, classify

SLOT = "slots/adam/w/slot 1 of 2"


def loaded(weight=KERNEL, slot=OTHER, output=KERNEL, update=OTHER, failures=None, **trial):
    calls = [call("predict", outputs=[output]), call(gradient=[KERNEL], update=[update])]
    state = {"weights/w": weight, SLOT: slot}
    evidence = job(*calls, recorded={n: v for n, v in state.items() if v is not None})(1)
    return Loaded(LoadRecord(calls=evidence.trace.calls, **trial), evidence, failures or {})


def crossed(before, after, of_script=None):
    return classify(Sides(before, after, (before, after), of_script or Conclusions()))


SAME = loaded()
REFUSED = loaded(failures={"load": "raised no"})


@pytest.mark.parametrize(
    ("before", "after", "kind", "words"),
    [
        (SAME, SAME, "unchanged", "the optimizer's state (1 variable), the predictions"),
        (SAME, REFUSED, "regressed", "loads only on the baseline; the candidate raised no"),
        (SAME, loaded(weight=1.001 * KERNEL), "regressed", "gives other values to w"),
        (SAME, loaded(weight=np.nan * KERNEL), "regressed", "gives other values to w"),
        (SAME, loaded(weight=KERNEL[:6]), "regressed", "gives other values to w"),
        (SAME, loaded(unrestored=["weights/w"]), "regressed", "does not restore w"),
        (SAME, loaded(slot=None), "regressed", "does not restore the optimizer's state"),
        (SAME, loaded(output=2 * KERNEL), "regressed", "loads wrong: in the predictions"),
        (SAME, loaded(update=2 * OTHER), "regressed", "loads wrong: in the next step"),
        (SAME, loaded(failures={"step": "raised no"}), "regressed", "the next step raised no"),
        (SAME, loaded(problem="it ended early"), "inconclusive", "on the candidate, it ended"),
        (loaded(problem="it ended early"), SAME, "inconclusive", "on the baseline, it ended"),
        (loaded(forms={"w": "f32"}), loaded(forms={"w": "f16"}), "regressed", "w as f16, not f32"),
        (loaded(unrestored=[SLOT]), SAME, "unchanged", "only the candidate restores"),
        (*[loaded(unrestored=[SLOT])] * 2, "unchanged", "neither stack restores"),
        (*[loaded(unrestored=["weights/w", SLOT])] * 2, "inconclusive", "restores nothing"),
        (REFUSED, SAME, "fixed", "only the candidate loads it"),
        (REFUSED, loaded(weight=OTHER), "regressed", "loads wrong, with no error"),
        (REFUSED, REFUSED, "still-broken", "neither stack loads it"),
    ],
)
def test_the_class_of_a_checkpoint(before, after, kind, words):
    found = crossed(before, after)
    assert (found.kind, words in found.text) == (kind, True), found.text


def test_a_step_that_differs_with_no_checkpoint_too_is_a_gap():
    moved = Conclusions([Finding(phase="fit", kind="gradient", devices=1, text="moved")])
    found = crossed(SAME, loaded(update=2 * OTHER), moved)
    assert (found.kind, "the next step" in found.text) == ("unchanged", False)
    assert found.not_compared == [
        "the next step: that call differs between the stacks with no checkpoint too"
    ]
    assert crossed(SAME, loaded(output=2 * KERNEL), moved).kind == "regressed"
