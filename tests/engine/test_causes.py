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
