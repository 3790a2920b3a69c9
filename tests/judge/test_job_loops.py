"""The verdict on the steps of a hand-written loop."""

from pathlib import Path

import numpy as np
import pytest
from jobs import KERNEL, OTHER, call, findings, job, judged, said

from replicheck.check.judge.calls.replica_parts import combined
from replicheck.check.judge.calls.values import RunValues

TITLE = "step() at t.py:1"


def step(**parts):
    return call("train_step", **{"function": "step", "is_functional": True, **parts})


def sgd(factor=1, rate=None, **more):
    rates = {"rate": [np.array(rate, float)]} if rate else {}
    return job(step(**{"update": [factor * KERNEL], **rates, **more}))


def adam(mu=1, nu=1, update=1, steps=1, **more):
    parts = {
        "slots": [{"nu": nu * OTHER, "mu": mu * KERNEL}] * steps,
        "update": [update * KERNEL] * steps,
        "slots_of": [("mu", "w", "first"), ("nu", "w", "second")],
    }
    return job(step(**parts | more))


def verdict(*arguments, **options):
    return judged(*arguments, **options).verdict


def test_the_first_moment_stands_for_the_gradient():
    assert findings(adam(2, 4, 3), adam()) == [
        "step 0: the optimizer's variable mu is 2.00x that on one device (the device count)"
    ]
    assert said(adam(), adam()) == [
        "passed",
        f"agreed: {TITLE}: optimizer state, updates, on 1 batch",
    ]
    for wrong, path in ((adam(nu=3), "nu"), (adam(update=3), "w")):
        assert [finding.path for finding in judged(wrong, adam()).result.findings] == [path]


def test_a_returned_gradient_and_a_weight_without_slots_are_both_compared():
    def run(gradient, update):
        return sgd(update, gradient=[gradient * KERNEL])

    kinds = [judged(run(*f), run(1, 1)).result.findings[0].kind for f in ((2, 1), (1, 2))]
    assert kinds == ["gradient", "update"]


@pytest.mark.parametrize(("kind", "run"), [("update", sgd), ("slots", adam)])
def test_one_step_may_have_a_flipped_activation(kind, run):
    def steps(*factors):
        name = "mu" if kind == "slots" else "w"
        return run(**{"update": [KERNEL] * 3, kind: [{name: f * KERNEL} for f in factors]})

    assert verdict(steps(1, 1.01, 1), steps(1, 1, 1)) == "passed"
    assert verdict(steps(1.01, 1.01, 1.01), steps(1, 1, 1)) == "broken"


def test_an_error_in_the_moment_widens_the_limit_of_the_update():
    assert [verdict(adam(1.00009, update=u), adam()) for u in (1.02, 1.04)] == ["passed", "broken"]


def test_the_update_of_a_moment_that_is_mostly_rounding_is_left_out():
    one = adam(nudged={"slots": [{"mu": 1.002 * KERNEL}]})
    assert said(adam(nu=2, update=2), one) == [
        "passed",
        f"agreed: {TITLE}: optimizer state, on 1 batch",
    ]


@pytest.mark.parametrize(
    ("factor", "rate", "expected"),
    [
        (2, [[0.2, 0]], "passed"),
        (1, [[0.2, 0]], "passed"),  # the script makes up for it
        (4, [[0.2, 0]], "broken"),
        (0.5, [[0.05, 0]], "broken"),  # a constant that shrinks is a second mean
        (0.5, [[0.05, 1]], "passed"),  # a schedule may be further on
        (2, [[0.2, 0], [0.1, 0]], "broken"),
        (2, None, "broken"),
    ],
)
def test_an_update_is_held_against_its_learning_rate(factor, rate, expected):
    assert verdict(sgd(factor, rate), sgd(1, [[0.1, 0]])) == expected


def test_a_rate_that_is_zero_or_unknown_on_one_device_explains_nothing():
    assert verdict(sgd(2, [[0.2, 0]]), sgd(1, [[0, 0]])) == "broken"
    assert verdict(sgd(2, [[0.2, 0]]), sgd(1)) == "broken"


def test_an_update_that_is_lost_in_the_last_bit_shows_nothing():
    size = np.linalg.norm(KERNEL)
    assert said(sgd(2), sgd(resolution={"w": size / 4}))[:2] == [
        "error",
        f"{TITLE} changes its weights too little for a comparison; raise the learning rate",
    ]
    assert verdict(sgd(2), sgd(resolution={"w": size / 4.7})) == "broken"
    assert verdict(sgd(1.1), sgd(resolution={"w": size / 8})) == "passed"
    rough = {"resolution": {"w": size / 20}}
    assert [verdict(sgd(f, [[0.2, 0]]), sgd(1, [[0.1, 0]], **rough)) for f in (2.09, 2.11)] == [
        "passed",
        "broken",
    ]


def test_a_loss_over_a_growing_batch_is_compared_in_the_first_step():
    passes = {
        "own_rows": {"slots": [{"mu": KERNEL}]},
        "tiled_rows": {"slots": [{"mu": 2 * KERNEL}]},
    }
    one = adam(steps=2, batch=4, **passes)
    several = adam(slots=[{"mu": KERNEL / 2}, {"mu": OTHER}], update=5, steps=2)
    assert said(several, one)[:2] == ["passed", f"agreed: {TITLE}: optimizer state, on 1 batch"]
    assert verdict(adam(steps=2), one) == "broken"


@pytest.mark.parametrize(("seen", "wanted", "expected"), [(0.75, 0.5, "passed"), (0.8, 0.5, "broken"), (6.0, 4.0, "passed"), (7.0, 4.0, "broken")])  # fmt: skip
def test_half_precision_may_flip_two_predictions(seen, wanted, expected):
    def run(value, **more):
        return sgd(**{"logs": [value], "counts": ["w"], "least_noise": 1e-3, **more})

    assert verdict(run(seen), run(wanted)) == expected
    assert verdict(run(seen), run(wanted), rtol=0.01) == "broken"
    for other in ({"least_noise": 0.0}, {"counts": []}):
        assert verdict(run(seen, **other), run(wanted, **other)) == "broken"


def test_replicas_that_drift_are_a_finding():
    several = sgd(update=[KERNEL] * 3, drift=[{"a": 9e-4}, {"a": 2e-3, "b": np.nan}, {"c": 1.0}])
    (finding,) = judged(several, sgd(update=[KERNEL] * 3)).result.findings
    assert (finding.kind, finding.path, finding.cause, finding.text) == (
        "drift",
        "a",
        "not-reduced",
        f"{TITLE}, step 1: the replicas' copies of a, b have drifted apart",
    )
    assert verdict(sgd(drift=[0.01]), sgd(), rtol=0.02) == "passed"
    assert [verdict(sgd(drift=[d], least_noise=1e-3), sgd()) for d in (0.009, 0.0105)] == [
        "passed",
        "broken",
    ]


def test_state_of_which_each_replica_holds_a_part_is_left_out():
    several = sgd(state=[{"s": OTHER}], drift=[{"s": 1.0}], result_sizes={"s": 6, "w": 1})
    assert said(several, sgd(state=[{"s": KERNEL}], result_sizes={"s": 12, "w": 2}))[::2] == [
        "passed",
        f"open: in {TITLE}, results that are each replica's own: s",
    ]


def test_shards_that_repeat_their_draws_are_a_finding():
    def drawing(*counts):
        """Only the last op, which is named 0, repeats its numbers."""
        ops = enumerate(reversed(counts))
        return sgd(
            random_ops=[{"name": str(n), "repeats": not n, "distinct_numbers": c} for n, c in ops][
                ::-1
            ]
        )

    one = drawing(16, 16)
    (finding,) = judged(drawing(8, 8), one).result.findings
    assert (finding.path, finding.ratio, finding.cause) == ("0", 0.5, "repeated-draws")
    assert finding.text.endswith(
        ": the shards draw the same random numbers: 8 different ones, where one device draws 16"
    )
    assert verdict(drawing(16), one) == "passed"  # one draw for the whole batch
    assert verdict(drawing(0), sgd()) == "passed"


@pytest.mark.parametrize("kind", ["logs", "outputs", "state"])
@pytest.mark.parametrize(
    ("mean", "how", "lines"),
    [
        (3.0, None, ["passed", 2]),
        (1.5, None, ["passed", 2]),
        (3.001, None, ["passed", 3]),
        (1.5, "SUM", ["passed", 2]),
        (3.0, "MEAN", ["passed", 2]),
        (3.0, "SUM", ["broken", 3]),
        (1.5, "MEAN", ["broken", 3]),
    ],
)
def test_results_that_are_each_replicas_own(kind, mean, how, lines):
    several = sgd(replica_mean=[{"r": mean}], reductions={"r": how} if how else {})
    found = said(several, sgd(**{kind: [{"r": 3.0}]}))
    assert [found[0], len(found)] == lines


def test_half_precision_and_rtol_widen_what_counts_as_the_replicas_mean():
    for more, options in (({"least_noise": 1e-3}, {}), ({}, {"rtol": 0.01})):
        lengths = [
            len(said(sgd(replica_mean=[{"r": m}], **more), sgd(logs=[{"r": 1.0}]), **options))
            for m in (1.009, 1.0105)
        ]
        assert lengths == [2, 3]


def test_rows_that_the_replicas_return_must_agree():
    several = sgd(
        replica_mean=[{"r": KERNEL, "q": 1.0}], outputs=[{"r": OTHER}], result_sizes={"r": 12}
    )
    assert verdict(several, sgd(outputs=[{"r": KERNEL}], result_sizes={"r": 12})) == "broken"
    assert verdict(several, sgd(outputs=[{"r": KERNEL}], result_sizes={"r": 6})) == "passed"


def test_gradients_that_leave_the_step_uncombined_are_no_pass():
    lines = said(
        job(step(replica_mean=[{"w": KERNEL, "l": 1.0}])),
        job(step(gradient=[KERNEL], logs=[{"l": 1.0}])),
    )
    assert lines[:2] == [
        "error",
        f"{TITLE} returns each replica's own gradient, and what combines them was not compared; "
        "do that in the step, or record the result",
    ]


def test_a_step_that_cannot_be_replayed_is_no_pass():
    refused = job(step(rows=[], not_replayed="no"))
    assert said(sgd(), refused)[0] == said(refused, sgd())[0] == "error"
    assert said(sgd(not_replayed="no", replay_raised=True), sgd())[:2] == [
        "error",
        f"{TITLE} could not be given its later batches here: no",
    ]
    assert said(sgd(), sgd(not_replayed="no"))[::2] == [
        "passed",
        f"open: {TITLE} could not be given its later batches on one device: no",
    ]
    evaluation = call("eval_step", number=1, function="test", logs=[1.0])
    unreplayed = call("eval_step", number=1, function="test", rows=[], not_replayed="no")
    trains = step(update=[KERNEL])
    assert said(job(trains, unreplayed), job(trains, evaluation))[::2] == [
        "passed",
        "open: test() at t.py:2 could not be given its batch here: no",
    ]


def test_a_script_that_records_passes_on_its_own_values():
    several, one = (
        job(step(update=[v], random_layout="unmatched"), recorded={"g": KERNEL})
        for v in (OTHER, KERNEL)
    )
    judgement = judged(several, one)
    assert judgement.reason.startswith("agrees with one device in all values (1;")
    assert "could not be given the same random numbers" in judgement.result.not_reached[0]


@pytest.mark.parametrize(
    ("failed", "alone", "expected"),
    [
        ({"count": 9}, {"count": 11}, "broken"),
        ({"count": 9}, {"count": 10}, "error"),
        ({"count": 9}, {"count": 20, "batch": 4}, "error"),
        ({"count": 9}, {"count": 21, "batch": 4}, "broken"),
        ({"has_ended": False, "at": ("train_step", 1)}, {"rows": [8, 3]}, "broken"),
        ({"has_ended": False, "at": ("train_step", 1)}, {"count": 99}, "error"),
        ({"has_ended": False, "count": 9}, {"count": 11}, "broken"),
    ],
)
def test_an_error_in_a_loop_counts_if_one_device_goes_further(failed, alone, expected):
    several = job(step(update=[KERNEL], **failed), kind="raised", type="ValueError", message="no")
    assert (
        verdict(several, job(step(update=[KERNEL], **alone), notes={"was_ended": True})) == expected
    )


def test_a_script_without_a_step_is_offered_the_flag():
    run = job(notes={"functions": ["init", "go"]})
    assert said(run, run)[1] == (
        "on one device, the script captured nothing: no training step was found among its "
        "compiled functions (init, go); name one of them with --step"
    )


def test_a_difference_that_needs_the_random_numbers_is_no_finding():
    def lines(fixed_random):
        controls = {
            "explain": sgd(fixed_random={"update": [fixed_random]}),
            "again": sgd(fixed_random={"update": [OTHER]}),
        }
        return said(sgd(3), sgd(), controls=controls)

    assert (lines(OTHER)[0], lines(OTHER)[1][-37:]) == (
        "error",
        ", but only through its random numbers",
    )
    assert lines(3 * OTHER)[0] == "broken"


def test_a_gradient_of_zeros_is_no_pass():
    run = job(step(gradient=[0 * KERNEL]))
    assert said(run, run)[1] == f"{TITLE} has a gradient of zeros, and so nothing that could differ"


@pytest.mark.parametrize(("runs_whole", "expected"), [(False, "passed"), (True, "error")])
def test_a_later_line_may_fail_only_if_the_training_was_cut(runs_whole, expected):
    run = job(step(update=[KERNEL]), kind="raised", type="E", notes={"runs_whole": runs_whole})
    assert verdict(run, run) == expected


def test_later_steps_count_unless_a_moment_grows_with_the_batch():
    assert (
        verdict(
            adam(steps=2, slots=[{"mu": KERNEL}, {"mu": OTHER}]),
            adam(steps=2, slots=[{"mu": KERNEL}] * 2),
        )
        == "broken"
    )
    passes = {"own_rows": {"update": [KERNEL]}, "tiled_rows": {"update": [2 * KERNEL]}}
    assert (
        verdict(sgd(update=[KERNEL / 2, OTHER]), sgd(update=[KERNEL] * 2, batch=4, **passes))
        == "broken"
    )


def test_a_first_moment_is_compared_once():
    def run(factor):
        return adam(slots=[{"mu": f * KERNEL} for f in (1, factor, 1)], update=1)

    assert verdict(run(1.01), run(1)) == "passed"


def test_a_rate_that_is_the_same_explains_nothing():
    assert verdict(sgd(2, [[0.1, 0]]), sgd(1, [[0.1, 0]])) == "broken"
    assert verdict(sgd(2, [[0.2, 1], [1, 1]]), sgd(1, [[0.0, 1], [1, 1]])) == "broken"


@pytest.mark.parametrize(("seen", "wanted", "rows", "expected"), [(0.0, 1.0, 8, "broken"), (3.5, 1.5, 8, "passed"), (-0.5, 1.0, 1, "passed")])  # fmt: skip
def test_a_count_up_to_one_is_a_share_of_the_rows(seen, wanted, rows, expected):
    several, one = (
        sgd(logs=[v], counts=["w"], least_noise=1e-3, rows=[rows]) for v in (seen, wanted)
    )
    assert verdict(several, one) == expected


def test_the_replicas_results_are_combined_in_every_pass_and_step():
    passes = {
        name: {"replica_mean": [{"r": n}]}
        for n, name in enumerate(["same", "whole", "rotated", "fixed_random"])
    }
    several = sgd(
        replica_mean=[{"r": 2.0}, {"late": 1.0}, {"extra": 1.0, "r": 5.0}],
        logs=[{"a": 1.0}] * 4,
        **passes,
    )
    one = sgd(logs=[{"r": 4.0}, {"r": 9.0, "late": 1.0}])
    values = (RunValues(run(1)).of_phase("train_step0", "train_step") for run in (several, one))
    seen = combined(*values, 2).actual
    assert seen.steps("logs") == {
        0: {"a": 1, "r": 4},
        1: {"a": 1, "late": 1},
        2: {"a": 1, "r": 10},
        3: {"a": 1},
    }
    assert [seen.steps("logs", name.replace("_", "-")) for name in passes] == [
        {0: {"r": 2 * n}} for n in range(4)
    ]


def test_a_training_step_that_cannot_be_replayed_spoils_another_that_agrees():
    trains, other = step(update=[KERNEL]), step(number=1, update=[KERNEL])
    assert (
        verdict(job(trains, step(number=1, rows=[], not_replayed="no")), job(trains, other))
        == "error"
    )


def test_an_error_is_placed_by_the_step_that_was_open_or_came_last():
    def verdict_of(*calls, **alone):
        several = job(*calls, kind="raised", type="ValueError", message="no")
        first, second = step(update=[KERNEL], count=99), step(number=1, **alone)
        return verdict(several, job(first, second, notes={"was_ended": True}))

    first, second = step(update=[KERNEL]), step(number=1, update=[KERNEL])
    assert verdict_of(first, second, update=[KERNEL]) == "error"
    assert verdict_of(step(update=[KERNEL], has_ended=False), second, update=[KERNEL]) == "broken"
    for own, other in (([], [8]), ([8], []), ([0], [0])):
        assert verdict_of(first, step(number=1, rows=own), rows=other, count=3) == "broken"


def test_a_finding_names_its_file_from_the_working_folder():
    source = {"file": str(Path.cwd() / "a/t.py"), "line": 3, "function": "step", "code": "def"}
    (finding,) = judged(sgd(2, step_source=source), sgd()).result.findings
    assert (finding.file, finding.line, finding.located) == ("a/t.py", 3, "function")


def test_a_pass_of_steps_alone_gives_the_largest_difference():
    assert judged(sgd(), sgd()).reason == "agrees with one device (largest difference 0.0e+00)"
