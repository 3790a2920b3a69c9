"""The real engine and the real judge compare the evaluation of a job in plain NumPy."""

import numpy as np
import pytest
from numpy_job import Call, check_job

ROWS, HELD_OUT = 96, 21
DATA = np.random.default_rng(0).normal(size=[ROWS + HELD_OUT, 6]).astype("float32")
LABELS = np.sin(DATA[:, 0]) + 1


def train_step(call):
    return call.w - call.rate * call.batch[0].mean(0), np.zeros(1)


def summed_errors(call):
    x, y = call.batch
    return abs(np.tanh(x @ call.w) - y).sum()


def summed_sizes(call):
    return (0.7654321 + abs(call.batch[0] @ call.w)).sum()


def error(w, total, count):
    return f"test error {total / max(count, 1):.5f}"


def job(
    each=3,
    size=lambda host: 16,
    line=error,
    scores_the_rest=False,
    is_seen=True,
    every=None,
    scale=1,
    score=summed_errors,
):
    """It evaluates whole batches of `each` rows a device, after each epoch or `every` so often."""

    def evaluate(host, w):
        rows, batch = ROWS + np.arange(HELD_OUT), each * host.devices
        whole, total = HELD_OUT // batch * batch, 0.0
        for part in rows[:whole].reshape(-1, batch):
            call = Call(w, (DATA[part], LABELS[part]))
            total += host.call(score, call) if is_seen else score(call)
        if scores_the_rest:
            total += score(Call(w, (DATA[rows[whole:]], LABELS[rows[whole:]])))
        host.print(line(w, total, HELD_OUT if scores_the_rest else whole))

    def main(host):
        w, batch = scale * np.linspace(-1, 1, 6, dtype="float32"), size(host)
        for step in range(4 * ROWS // batch):
            rows = step * batch % ROWS + np.arange(batch)
            w = host.call(train_step, Call(w, (DATA[rows], LABELS[rows]), 0.1))[0]
            if (step + 1) % (every or ROWS // batch) == 0:
                evaluate(host, w)

    return main


def grows(host):
    return 4 * host.devices


def silent(w, total, count):
    return ""


def findings(main, folder):
    return [(f.cause, f.text) for f in check_job(main, folder)[0].result.findings]


DROPPING = {
    "after every step": job(size=lambda host: ROWS, line=silent),
    "every step of many": job(size=grows, every=1, line=silent),
    "with a share that agrees by chance": job(line=lambda w, total, count: f"share {0.75 if total / count > 1.12 else 0.5:.5f}"),
    "beside a number that agrees": job(line=lambda w, total, count: f"norm {np.linalg.norm(w):.6f}"),
    "with first weights that score all rows alike": job(scale=0, score=summed_sizes),
}  # fmt: skip


@pytest.mark.parametrize("main", DROPPING.values(), ids=DROPPING)
def test_a_last_batch_that_is_dropped_is_found(tmp_path, main):
    ((cause, text),) = findings(main, tmp_path)
    assert cause == "dropped-rows" and "never gets 9 of the 21 rows" in text


@pytest.mark.parametrize("line", [error, silent])
@pytest.mark.parametrize("size", [lambda host: 16, grows], ids=["one size", "it grows"])
def test_data_that_is_smaller_than_the_global_batch_is_found(tmp_path, size, line):
    ((cause, text),) = findings(job(7, size, line), tmp_path)
    assert cause == "dropped-rows" and "never gets 21 of the 21 rows" in text


@pytest.mark.parametrize("empty", ["0.000", "1.000"])
def test_a_result_of_no_rows_is_found_where_no_call_shows_it(tmp_path, empty):
    def line(w, total, count):
        return error(w, total, count) if count else f"test error {empty}"

    ((cause, text),) = findings(job(7, grows, line, is_seen=False), tmp_path)
    assert cause == "reporting" and text.endswith("on 4 devices, it does not follow the weights")


def test_a_whole_number_that_follows_the_weights_is_no_result_of_no_rows(tmp_path):
    def line(w, total, count):
        return f"test error {total / count if count == HELD_OUT else round(total):.3f}"

    assert not findings(job(3, grows, line, is_seen=False), tmp_path)


@pytest.mark.parametrize("each", [3, 7], ids=["the last batch", "all rows"])
@pytest.mark.parametrize("size", [lambda host: 16, grows], ids=["one size", "it grows"])
def test_rows_that_are_scored_outside_the_step_are_not_dropped(tmp_path, size, each):
    judgement, _ = check_job(job(each, size, scores_the_rest=True), tmp_path)
    assert judgement.verdict == "passed", judgement
    assert "evaluation rows" in judgement.result.not_compared
    assert "never gets, but a result counts" in " ".join(judgement.result.not_reached)


def test_a_job_with_too_few_steps_for_an_evaluation_is_said_to_lack_it(tmp_path):
    judgement, _ = check_job(job(1, grows, every=40), tmp_path)
    assert judgement.verdict == "passed", judgement
    assert {"evaluation rows", "reported results"} <= set(judgement.result.not_compared)
    said = " ".join(judgement.result.not_reached)
    assert "it is called only on one device" in said and "this form only on one device" in said


def test_a_score_of_each_training_batch_is_no_evaluation(tmp_path):
    """The runs have other batches, and the last one on several devices is far smaller."""

    def main(host):
        w = np.linspace(-1, 1, 6, dtype="float32")
        for start in range(0, 66, 8 * host.devices):
            batch = [array[:66][start : start + 8 * host.devices] for array in (DATA, LABELS)]
            w = host.call(train_step, Call(w, batch, 0.1))[0]
            host.call(summed_errors, Call(w, batch))

    judgement, _ = check_job(main, tmp_path)
    assert judgement.verdict == "passed", judgement
