"""The class of a checkpoint, from what the two stacks' loads gave."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, job

from replicheck.check.checkpoint_files import Loaded, LoadRecord, SaveProblems
from replicheck.check.judge.calls.conclusions import Conclusions
from replicheck.model.finding import Finding
from replicheck.upgrade.checkpoint_change import Sides, classify, new_save_errors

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


def test_a_save_regresses_where_the_baseline_saved_on_as_many_devices():
    before, after = SaveProblems(errors={"a": "no"}), SaveProblems(errors={"a": "no", "b": "full"})
    assert new_save_errors(before, after) == {"b": "full"}
    assert new_save_errors(None, after) == new_save_errors(before, None) == {}


NO_STEP = replace(SAME, record=LoadRecord(calls=SAME.record.calls[:1]))
LOST = loaded(weight=None, slot=None, failures={"load": "raised no"})


@pytest.mark.parametrize(
    ("before", "after", "kind", "gap"),
    [
        (REFUSED, REFUSED, "still-broken", "neither stack loads it, so nothing was compared"),
        (LOST, SAME, "fixed", "the baseline cannot load it, so the candidate's load had nothing to agree with"),
        (REFUSED, NO_STEP, "fixed", "the next step: on the candidate, the script did not get through that call"),
        (loaded(failures={"step": "raised no"}), SAME, "unchanged", "the next step: on the baseline too, that raised no"),
        (loaded(unrestored=[SLOT]), loaded(update=2 * OTHER), "unchanged", "the next step: the candidate restores more, and so takes another"),
        (loaded(output=0 * KERNEL), loaded(output=0 * KERNEL), "unchanged", "the predictions: "),
    ],
)  # fmt: skip
def test_what_could_not_be_compared_is_said(before, after, kind, gap):
    found = crossed(before, after)
    (said,) = found.not_compared
    assert (found.kind, said if gap[-1] != " " else said[: len(gap)]) == (kind, gap)


def test_restoring_more_excuses_only_the_next_step():
    assert crossed(loaded(unrestored=[SLOT]), loaded(output=2 * KERNEL)).kind == "regressed"
    assert crossed(REFUSED, loaded(update=2 * OTHER)).kind == "regressed"
    assert "agrees with what was saved in the loaded values" in crossed(REFUSED, SAME).text


@pytest.mark.parametrize(("alone", "kind"), [(1, "unchanged"), (3, "regressed"), (0, "regressed")])
def test_one_device_shows_which_of_two_loads_is_right(alone, kind):
    wrong, one = loaded(output=2 * KERNEL), loaded(output=alone * KERNEL)
    assert classify(Sides(wrong, SAME, (one, wrong), Conclusions())).kind == kind


def test_the_options_and_the_tolerance_of_a_load_count():
    text = crossed(loaded(options=("a", "b")), SAME).text
    assert text.startswith("loads with a and b, and agrees")
    after = loaded(output=1.01 * KERNEL)
    assert classify(Sides(SAME, after, (SAME, after), Conclusions(), 0.1)).kind == "unchanged"


AGREES = (
    "the loaded values (1 array), the optimizer's state (1 variable), the predictions (predict at "
    "t.py:1: outputs, on 1 batch), the next step (fit at t.py:1: gradients, updates, on 1 batch)"
)
NOT_RESTORED = [loaded(unrestored=["weights/w", SLOT])] * 2


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        (SAME, loaded(weight=OTHER, slot=None), "loads wrong: the candidate does not restore the optimizer's state (adam/w/slot 1 of 2), and gives other values to w"),
        (*NOT_RESTORED, "the baseline's load restores nothing to compare with"),
        (LOST, SAME, "only the candidate loads it; the baseline raised no"),
        (REFUSED, SAME, f"only the candidate loads it, and it agrees with what was saved in {AGREES}; the baseline raised no"),
    ],
)  # fmt: skip
def test_the_whole_text_of_a_class(before, after, text):
    assert crossed(before, after).text == text


def test_a_remark_follows_what_agrees():
    assert "); only the candidate restores" in crossed(loaded(unrestored=[SLOT]), SAME).text


def with_calls(*calls):
    evidence = job(*calls, recorded={"weights/w": KERNEL})(1)
    return Loaded(LoadRecord(calls=evidence.trace.calls), evidence, {})


def predicts(*factors, **more):
    numbered = enumerate(factors)
    return with_calls(
        *(call("predict", number=n, outputs=[f * KERNEL], **more) for n, f in numbered)
    )


def test_each_call_that_agrees_is_named_and_one_of_zeros_is_a_gap():
    assert "on 1 batch; predict at t.py:2" in crossed(predicts(1, 1), predicts(1, 1)).text
    gaps = crossed(predicts(0), predicts(0)).not_compared
    assert gaps == ["the predictions: it gave nothing that could differ"]


def kind_with(before, after, alone):
    return classify(Sides(before, after, alone, Conclusions())).kind


def test_one_device_clears_a_load_only_if_all_its_calls_agree_there():
    before, after = predicts(2, 2), predicts(1, 1)
    assert kind_with(before, after, (predicts(1, 3), after)) == "regressed"
    assert kind_with(before, after, (after, with_calls())) == "unchanged"
    assert kind_with(predicts(2), predicts(0), (predicts(0), predicts(0))) == "regressed"


def test_the_noise_of_a_load_is_measured_on_one_device():
    noisy = predicts(0.5, nudged={"outputs": [0.501 * KERNEL]})
    assert kind_with(predicts(1), predicts(1.005), (noisy, noisy)) == "unchanged"


def test_two_stacks_differ_by_no_device_count():
    assert "device count" not in crossed(SAME, loaded(output=2 * KERNEL)).text
