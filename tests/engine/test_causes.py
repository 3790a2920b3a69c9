"""The real engine and the real judge find each cause, in a framework of plain NumPy."""

from typing import get_args

import numpy as np
import pytest
from numpy_step import Blocked, check
from test_job_causes import FAULTS as JOB_FAULTS

from replicheck.model.finding import Cause


def gradient(replica, w, x):
    return x.T @ (np.tanh(x @ w) - 1), len(x)


def averaged(w, parts):
    return w - 0.1 * sum(total for total, _ in parts) / sum(count for _, count in parts)


def loop(on_shard=gradient, combine=averaged, last=16, size=lambda devices: 16):
    def train(parallel, devices):
        step = parallel(on_shard, combine)
        random = np.random.default_rng(devices)  # each run has other data
        w = random.normal(size=6).astype("float32")
        for rows in [size(devices)] * 8 + [last]:
            w = step(w, random.normal(size=[rows, 6]).astype("float32"))

    return train


def means_added_up(w, parts):
    return w - 0.1 * sum(total / count for total, count in parts)


def mean_of_means(w, parts):
    return w - 0.1 * np.mean([total / count for total, count in parts], axis=0)


def first_replica_alone(w, parts):
    return averaged(w, parts[:1])


def centred(replica, w, x):
    return gradient(replica, w, x - x.mean(0))


def drawing(key):
    def on_shard(replica, w, x):
        replica.draw(key(replica))
        return gradient(replica, w, x)

    return on_shard


def failing(error, when=lambda replica, x: replica.index):
    def on_shard(replica, w, x):
        if when(replica, x):
            raise error
        return gradient(replica, w, x)

    return on_shard


def shifted(w, parts):
    return averaged(w, parts) + np.float32(len(parts) - 1) * np.arange(6, dtype="float32")


FAULTS = [
    ("scale", loop(combine=means_added_up)),
    ("not-reduced", loop(combine=first_replica_alone)),
    ("per-shard", loop(centred)),
    ("repeated-draws", loop(drawing(lambda replica: 0))),
    ("uneven-batch", loop(combine=mean_of_means, last=7)),
    ("uneven-batch", loop(failing(ValueError("empty"), lambda _, x: not len(x)), last=3)),
    ("raises", loop(failing(ValueError("on a later replica")))),
    ("hangs", loop(failing(Blocked))),
    ("unknown", loop(combine=shifted)),
]


def test_there_is_a_fault_for_every_cause():
    of_jobs = {cause for cause, _ in JOB_FAULTS} | {"first-device"}  # which is a caveat
    of_tensorflow = {"not-split"}  # check/test_job.py has it
    assert {cause for cause, _ in FAULTS} | of_jobs | of_tensorflow == set(get_args(Cause))


@pytest.mark.parametrize(("cause", "train"), FAULTS, ids=[cause for cause, _ in FAULTS])
def test_a_fault_gets_its_cause(tmp_path, cause, train):
    judgement = check(train, tmp_path)
    assert judgement.verdict == "broken", judgement.reason
    assert judgement.result.findings[0].cause == cause, judgement.reason


@pytest.mark.parametrize(
    "train",
    [
        loop(),
        loop(last=7),
        loop(drawing(lambda replica: replica.index)),
        loop(size=lambda n: 4 * n),
    ],
    ids=["plain", "short last batch", "own keys", "growing batch"],
)
def test_a_correct_loop_agrees(tmp_path, train):
    judgement = check(train, tmp_path)
    assert judgement.verdict == "passed", judgement.reason
    assert "updates, on" in judgement.result.agreed[0]


def test_a_sum_over_a_batch_size_that_grows_is_told_from_a_wrong_factor(tmp_path_factory):
    def verdict(divisor):
        def combine(w, parts):
            return w - 0.1 * sum(total for total, _ in parts) / divisor(len(parts))

        train = loop(combine=combine, size=lambda devices: 4 * devices)
        return check(train, tmp_path_factory.mktemp("check")).verdict

    assert verdict(lambda devices: 4 * devices) == "passed"
    assert verdict(lambda devices: 4) == "broken"


def test_a_finding_names_the_step_and_its_factor(tmp_path):
    (finding,) = check(loop(combine=means_added_up), tmp_path).result.findings
    assert finding.ratio == pytest.approx(4, rel=1e-3)
    assert finding.function == "gradient"


def growing(on_shard, combine):
    def train(parallel, devices):
        loop(on_shard, combine, last=4 * devices, size=lambda n: 4 * n)(parallel, devices)

    return train


def with_weight_decay(factor):
    """It divides a sum by the script's own batch size, and adds a term that has no rows."""

    def combine(w, parts):
        return w - 0.1 * factor(len(parts)) * (sum(g for g, _ in parts) / (4 * len(parts)) + w)

    return combine


def in_fours(on_shard):
    def fixed(replica, w, x):
        return on_shard(replica, w, x.reshape(4, 6))

    return fixed


@pytest.mark.parametrize(
    ("on_shard", "combine", "causes"),
    [
        (in_fours(gradient), averaged, []),
        (in_fours(gradient), means_added_up, ["scale"]),
        (in_fours(gradient), first_replica_alone, ["not-reduced"]),
        (in_fours(centred), averaged, ["per-shard"]),
        (in_fours(drawing(lambda replica: 0)), averaged, ["repeated-draws"]),
        (in_fours(drawing(lambda replica: replica.index)), averaged, []),
        (gradient, with_weight_decay(lambda devices: 1), []),
        (gradient, with_weight_decay(lambda devices: devices), ["scale"]),
        (centred, with_weight_decay(lambda devices: 1), ["per-shard"]),
    ],
)
def test_a_step_that_is_written_for_a_batch_that_grows(tmp_path, on_shard, combine, causes):
    judgement = check(growing(on_shard, combine), tmp_path)
    assert judgement.verdict == ("broken" if causes else "passed"), judgement.reason
    assert [finding.cause for finding in judgement.result.findings] == causes, judgement.reason


def test_rows_that_are_averaged_place_by_place_are_seen(tmp_path_factory):
    def rows(replica, w, x):
        return x, np.tanh(x @ w) - 1

    def place_by_place(w, parts):
        return w - 0.1 * np.mean([x for x, _ in parts], 0).T @ np.mean(
            [e for _, e in parts], 0
        ) / len(parts[0][0])

    judgement = check(loop(rows, place_by_place), tmp_path_factory.mktemp("check"))
    assert judgement.result.findings[0].cause == "per-shard"
    assert (
        check(growing(in_fours(rows), place_by_place), tmp_path_factory.mktemp("check")).verdict
        != "passed"
    )


def test_fixed_shapes_give_no_pass_where_neither_a_factor_nor_moved_rows_explain_it(tmp_path):
    judgement = check(growing(in_fours(gradient), shifted), tmp_path)
    assert (judgement.verdict, "shapes are fixed" in judgement.reason) == ("error", True)


@pytest.mark.parametrize("on_shard", [gradient, in_fours(gradient)], ids=["any size", "fixed"])
def test_a_first_step_that_agrees_hides_no_later_nan(tmp_path, on_shard):
    def factor(devices, number):
        return np.nan if number == 3 and devices > 1 else 1

    def train(parallel, devices):
        step, number = parallel(on_shard, with_weight_decay(lambda n: factor(n, number))), 0
        random, w = np.random.default_rng(0), np.ones(6, "float32")
        while number < 5:
            w = step(np.nan_to_num(w), random.normal(size=[4 * devices, 6]).astype("float32"))
            number += 1

    assert check(train, tmp_path).verdict != "passed"
