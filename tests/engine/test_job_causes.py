"""The real engine and the real judge compare a whole job, in a framework of plain NumPy."""

import base64
import itertools
import pickle
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy_job import Call, check_job

from replicheck_probe._check.job import fingerprints, job_run, reports

ROWS, HELD_OUT = 96, 21
DATA = np.random.default_rng(0).normal(size=[ROWS + HELD_OUT, 6]).astype("float32")
LABELS = np.sin(DATA[:, 0]) + 1


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    """Makes the number of calls end each run, and not the time, which depends on the machine."""
    monkeypatch.setattr(job_run, "_BUDGETS", {"real": (1, 200), "skipping": (1, 1000)})


@dataclass(frozen=True)
class Job:
    """A correct job. A fault replaces one of its parts, each of which gets the host."""

    size: object = lambda host: 16
    epochs: object = lambda host: 3
    weights: object = lambda host: np.linspace(-1, 1, 6, dtype="float32")
    rows: object = lambda host, start, size: np.arange(start, start + size)
    labels: object = lambda host, rows: LABELS[rows]
    rate: object = lambda host, step, size: 0.1 * 0.5 ** (step * size // ROWS)
    between: object = lambda host, w, epoch: w
    held_out: object = lambda host: np.arange(ROWS, ROWS + HELD_OUT)
    held_labels: object = lambda host, rows: LABELS[rows]
    mask: object = lambda host, real, padded: np.arange(padded) < real
    score: object = lambda host, score: score
    loss: object = lambda host, losses: losses.mean()
    save: object = None
    load: object = lambda host, saved, size: (saved[0], saved[1] // size)
    dropout: bool = False

    def __call__(self, host):
        size, w, first = self.size(host), self.weights(host), 0
        if (host.disk / "state").exists():
            w, first = self.load(host, pickle.loads((host.disk / "state").read_bytes()), size)

        def train_step(call):
            x, y = call.batch if host.processes == 1 else (DATA[rows], LABELS[rows])
            if self.dropout:
                x = x * np.random.default_rng([host.devices, step]).integers(2, size=x.shape)
            errors = np.tanh(x @ call.w) - y
            parts = zip(*(np.split(a, host.devices) for a in (x, errors)), strict=True)
            gradient = np.mean([part.T @ own / len(part) for part, own in parts], 0)
            new = (call.w - call.rate * gradient).astype("float32")
            return new, (errors**2).reshape(host.devices, -1).mean(1)

        for step in range(first, self.epochs(host) * ROWS // size):
            rows = self.rows(host, step * size % ROWS, size)
            own = rows[host.rank :: host.processes]
            call = Call(w, (DATA[own], self.labels(host, own)), self.rate(host, step, size))
            w, losses = host.call(train_step, call, self.dropout)
            if (step + 1) * size % ROWS == 0:
                clock = 3.21 * host.devices + 60 * host.is_repeat + float(abs(w).sum())
                host.print(f"step {step} on {host.devices} devices: {self.loss(host, losses):.4f}")
                host.print(f"so far {clock:.2f}, {size / host.devices:.1f} rows each")
                w = self.between(host, w, step * size // ROWS)
                self._evaluate(host, w)
                self._save(host, w, step + 1, size)

    def _evaluate(self, host, w):
        x, y = DATA[self.held_out(host)], self.held_labels(host, self.held_out(host))
        padding = -len(x) % host.devices
        mask = self.mask(host, len(x), len(x) + padding)
        batch = np.pad(x, [(0, padding), (0, 0)]), np.pad(y, (0, padding)), mask
        host.print(f"test error {self.score(host, host.call(eval_step, Call(w, batch))):.4f}")

    def _save(self, host, w, step, size):
        if saved := self.save and self.save(host, w, step, size):
            with host.open("state", "wb") as file:
                pickle.dump(saved, file)


def eval_step(call):
    x, y, mask = call.batch
    return (abs(np.tanh(x @ call.w) - y) * mask).sum() / mask.sum()


def fails_late(host, w, epoch):
    return w.reshape(1 + 3 * (epoch == 1 and host.devices > 1), -1).ravel()


def with_device_axis(host, saved, size):
    return saved[0].reshape(host.devices, 6)[0], saved[1] // size


def loads_only_when_resumed(host, saved, size):
    """The processes take turns, so a later one would find the first one's new checkpoint."""
    return SAVING.load(host, saved, size) if host.is_resumed else (PLAIN.weights(host), 0)


def shuffled(seed, start, size):
    return np.random.default_rng(seed).permutation(ROWS)[start : start + size]


PLAIN = Job()
GROWING = Job(size=lambda host: 4 * host.devices)
RANDOM = Job(dropout=True)
SAVING = replace(GROWING, save=lambda host, w, step, size: host.rank == 0 and (w, step * size))
ENDLESS = replace(PLAIN, epochs=lambda host: 50)
FAULTS = [
    ("initialization", Job(weights=lambda host: np.arange(6, dtype="float32") / host.devices)),
    ("same-rows", Job(rows=lambda host, start, size: start + np.arange(size) % (size // host.devices))),
    ("same-rows", replace(GROWING, rows=lambda host, start, size: start + np.arange(size) % 4)),
    ("mispaired-rows", Job(labels=lambda host, rows: LABELS[rows.reshape(-1, host.devices).T.ravel()])),
    ("mispaired-rows", Job(held_labels=lambda host, rows: LABELS[np.roll(rows, host.devices - 1)])),
    ("mispaired-rows", replace(GROWING, epochs=lambda host: 1, held_labels=lambda host, rows: LABELS[np.roll(rows, host.devices - 1)])),
    ("dropped-rows", Job(rows=lambda host, start, size: np.arange(start, start + size) % (ROWS // host.devices))),
    ("dropped-rows", replace(RANDOM, held_out=lambda host: ROWS + np.arange(HELD_OUT // host.devices * host.devices))),
    ("dropped-rows", replace(GROWING, epochs=lambda host: 40 // host.devices, rows=lambda host, start, size: np.arange(start, start + size) % (ROWS // host.devices))),
    ("dropped-rows", replace(GROWING, epochs=lambda host: 8 // host.devices)),
    ("dropped-rows", Job(held_out=lambda host: 8 * host.devices + np.arange(8 // host.devices))),
    ("extra-rows", Job(mask=lambda host, real, padded: np.ones(padded))),
    ("extra-rows", replace(GROWING, mask=lambda host, real, padded: np.ones(padded))),
    ("extra-rows", Job(held_out=lambda host: ROWS + np.arange(HELD_OUT + -HELD_OUT % host.devices) % HELD_OUT)),
    ("schedule", Job(rate=lambda host, step, size: 0.1 * 0.5 ** (step * size // host.devices // ROWS))),
    ("schedule", replace(GROWING, rate=lambda host, step, size: 0.1 * 0.5 ** (step // 24))),
    ("schedule", replace(GROWING, rate=lambda host, step, size: 0.005 + (0.02 * host.devices - 0.005) * max(0, 1 - step * size * host.devices / (2 * ROWS)))),
    ("schedule", replace(GROWING, rate=lambda host, step, size: 0.1 if step * size * host.devices < 2 * ROWS else 0.05)),
    ("schedule", replace(RANDOM, rate=lambda host, step, size: 0.1 * 0.9 ** (step / host.devices))),
    ("schedule", replace(ENDLESS, rate=lambda host, step, size: 0.1 if step < 250 * host.devices else 0.01)),
    ("schedule", Job(epochs=lambda host: 2 * host.devices)),
    ("reporting", Job(score=lambda host, score: score / host.devices)),
    ("reporting", replace(GROWING, score=lambda host, score: score / host.devices)),
    ("reporting", replace(RANDOM, score=lambda host, score: score + 0.01 * host.devices)),
    ("reporting", Job(loss=lambda host, losses: losses.sum())),
    ("unknown", Job(between=lambda host, w, epoch: w * np.float32(0.99**host.devices))),
    ("unknown", replace(GROWING, between=lambda host, w, epoch: w * (np.nan if host.devices > 1 and not host.skips else 1))),
    ("unknown", replace(RANDOM, between=lambda host, w, epoch: w * (np.nan if host.devices > 1 else 1))),
    ("reporting", replace(GROWING, loss=lambda host, losses: np.nan if host.devices > 1 else losses.mean())),
    ("reporting", replace(GROWING, held_out=lambda host: ROWS + np.arange(4 * host.devices), score=lambda host, score: np.inf if host.devices > 1 else score)),
    ("schedule", Job(rate=lambda host, step, size: 0.1 * (1 // host.devices))),
    ("schedule", replace(GROWING, rate=lambda host, step, size: 0.1 * (1 // host.devices))),
    ("schedule", replace(RANDOM, rate=lambda host, step, size: np.nan if host.devices * step > 20 else 0.1)),
    ("schedule", replace(ENDLESS, rate=lambda host, step, size: np.nan if host.devices > 1 and step > 250 else 0.1)),
    ("dropped-rows", replace(GROWING, epochs=ENDLESS.epochs, rows=lambda host, start, size: (start + np.arange(size)) % (ROWS // host.devices))),
    ("dropped-rows", replace(GROWING, epochs=lambda host: 10**6, rows=lambda host, start, size: (start + np.arange(size)) % (ROWS // host.devices))),
    ("raises", Job(between=fails_late)),
    ("checkpoint", replace(SAVING, save=lambda host, w, step, size: (np.stack([w] * host.devices), step * size), load=with_device_axis)),
    ("checkpoint", replace(SAVING, load=lambda host, saved, size: (saved[0] / host.devices, saved[1] // size))),
    ("checkpoint", replace(SAVING, save=lambda host, w, step, size: (w * host.devices, step * size))),
    ("checkpoint", replace(SAVING, save=lambda host, w, step, size: (w if host.devices == 1 else PLAIN.weights(host), step * size))),
    ("checkpoint", replace(SAVING, load=lambda host, saved, size: (saved[0] * (np.nan if host.devices == 1 else 1), saved[1] // size))),
    ("checkpoint", replace(SAVING, load=lambda host, saved, size: (saved[0].reshape(host.devices, -1).ravel(), saved[1] // size))),
    ("checkpoint", replace(SAVING, load=lambda host, *state: SAVING.load(host, *state) if host.devices == 1 else (PLAIN.weights(host), 0))),
    ("initialization", Job(weights=lambda host: PLAIN.weights(host) * (np.nan if host.devices > 1 else 1))),
    ("data-position", replace(SAVING, save=lambda host, w, step, size: (w, step), load=lambda host, saved, size: saved)),
]  # fmt: skip
OF_PROCESSES = [
    ("initialization", Job(weights=lambda host: host.unseeded.normal(size=6).astype("float32"))),
    ("same-rows", Job(rows=lambda host, start, size: start + np.arange(size) // host.processes)),
    ("same-rows", Job(rows=lambda host, start, size: shuffled(host.rank, start, size))),
    ("data-position", replace(SAVING, save=lambda host, *state: not host.is_resumed and SAVING.save(host, *state), load=loads_only_when_resumed, rows=lambda host, start, size: start + np.arange(size) // (host.processes if host.is_resumed else 1))),
    ("initialization", Job(weights=lambda host: PLAIN.weights(host) * (np.nan if host.rank else 1))),
    ("not-reduced", Job(between=lambda host, w, epoch: w * (np.nan if host.rank else 1))),
    ("uneven-stop", Job(epochs=lambda host: 3 + host.rank)),
    ("shared-file", replace(SAVING, save=lambda host, w, step, size: (w, 0), load=lambda host, saved, size: (PLAIN.weights(host), 0))),
]  # fmt: skip
FAULTS += OF_PROCESSES


@pytest.mark.parametrize(("cause", "job"), FAULTS, ids=[cause for cause, _ in FAULTS])
def test_a_fault_outside_the_step_is_one_finding_with_its_cause(tmp_path, cause, job):
    processes = 4 if (cause, job) in OF_PROCESSES else 1
    judgement, _ = check_job(job, tmp_path, processes=processes)
    assert [finding.cause for finding in judgement.result.findings] == [cause], judgement
    (finding,) = judgement.result.findings
    assert finding.file.endswith(".py") and finding.line
    assert bool(finding.remedy) == (cause not in ("unknown", "raises"))


def wants_a_trained_model(host, score):
    assert score < 1.1
    return score


def saves_late(host, w, step, size):
    return (step >= 24 or step * size == 3 * ROWS) and (w, step * size)


def loads_unless_done(host, saved, size):
    assert saved[1] < 3 * ROWS
    return SAVING.load(host, saved, size)


CORRECT = {
    "plain": PLAIN,
    "a batch that grows": GROWING,
    "dropout": RANDOM,
    "resuming": SAVING,
    "it saves rounded weights": replace(SAVING, save=lambda host, w, step, size: (w.round(2), step * size)),
    "it never loads on any devices": replace(SAVING, load=lambda host, saved, size: saved[0].reshape(4, -1)),
    "it cannot resume at its end, where only several devices save": replace(SAVING, save=saves_late, load=loads_unless_done),
    "too long to finish": ENDLESS,
    "a rate that grows with the batch": replace(GROWING, rate=lambda host, step, size: 0.01 * host.devices * 0.9 ** (step * size / ROWS)),
    "a warm-up to that rate": replace(GROWING, rate=lambda host, step, size: 0.01 * (1 + (host.devices - 1) * min(1, step * size / ROWS))),
    "a first epoch at one rate": replace(GROWING, rate=lambda host, step, size: 0.1 if step * size < ROWS else 0.01 * host.devices * 0.5 ** (step * size // ROWS)),
    "a scaled rate that decays to one floor": replace(GROWING, rate=lambda host, step, size: 0.005 + (0.02 * host.devices - 0.005) * max(0, 1 - step * size / (2 * ROWS))),
    "a decay to zero": replace(GROWING, rate=lambda host, step, size: 0.1 * (1 - step * size / (3 * ROWS))),
    "weights with no seed": Job(weights=lambda host: host.unseeded.normal(size=6 * host.devices)[-6:].astype("float32")),
    "another order": Job(rows=lambda host, start, size: np.random.default_rng(host.devices).permutation(ROWS)[start : start + size]),
    "more held-out rows on more devices": replace(GROWING, held_out=lambda host: ROWS + np.arange(4 * host.devices)),
    "other held-out rows, nearly as many": replace(GROWING, held_out=lambda host: 8 * host.devices + np.arange(16 - host.devices // 2)),
    "endless, with a batch that grows": replace(GROWING, epochs=lambda host: 10**6, rate=lambda host, step, size: 0.1),
    "weights that are not finite on any devices": replace(GROWING, between=lambda host, w, epoch: w * np.nan),
    "an assertion that skipping trips": replace(GROWING, score=wants_a_trained_model),
}  # fmt: skip


@pytest.mark.parametrize("job", CORRECT.values(), ids=CORRECT)
def test_a_correct_job_is_not_accused(tmp_path, job):
    judgement, _ = check_job(job, tmp_path)
    assert (judgement.verdict, judgement.result.caveats) == ("passed", ()), judgement


@pytest.mark.parametrize("loads", [False, True])
def test_rows_that_do_not_repeat_are_no_wrong_position(tmp_path, loads):
    """They are the same in the first two runs by chance."""
    draws = np.random.default_rng(0)

    def rows(host, start, size):
        is_later = (host.disk / "state").exists()
        return draws.permutation(ROWS)[:size] if is_later else np.arange(start, start + size)

    load = SAVING.load if loads else lambda host, saved, size: (PLAIN.weights(host), 0)
    judgement, _ = check_job(replace(SAVING, rows=rows, load=load), tmp_path)
    assert (judgement.verdict, "resuming" in judgement.result.compared) == ("passed", loads)


def test_other_first_weights_in_the_run_that_saved_are_no_sign_of_resuming(tmp_path):
    """A seed from the clock gives them, and only the run that skips its steps gets to a save."""
    job = replace(
        GROWING,
        epochs=lambda host: 20,
        weights=lambda host: PLAIN.weights(host) * (1 + (host.skips or any(host.disk.iterdir()))),
        save=lambda host, w, step, size: host.skips and (w, 0),
        load=lambda host, saved, size: (2 * PLAIN.weights(host), 0),
    )
    result = check_job(job, tmp_path)[0].result
    assert "resuming: the job does not load what it saved" in " ".join(result.not_reached)


def test_a_seed_from_the_clock_is_no_sign_of_resuming(tmp_path):
    """The first runs start in the same second, and each later one in another."""
    seconds = itertools.count(2)
    job = replace(SAVING, load=lambda host, saved, size: (next(seconds) * PLAIN.weights(host), 0))
    judgement, _ = check_job(job, tmp_path)
    assert (judgement.verdict, "resuming" in judgement.result.not_compared) == ("passed", True)


def test_correct_processes_agree(tmp_path):
    judgement, _ = check_job(PLAIN, tmp_path, processes=4)
    assert judgement.verdict == "passed", judgement
    assert {"several processes", "trained weights"} <= set(judgement.result.compared)


@pytest.mark.parametrize("replaces", [False, True], ids=["one order", "with replacement"])
def test_processes_that_shuffle_their_rows_are_not_accused(tmp_path, replaces):
    def rows(host, start, size):
        own = np.random.default_rng([host.rank, start]).integers(ROWS, size=size)
        return own if replaces else shuffled(host.processes, start, size)

    judgement, _ = check_job(Job(rows=rows), tmp_path, processes=4)
    assert not [f.text for f in judgement.result.findings if f.cause == "same-rows"]


def mean_step(call):
    return call.w - call.rate * call.batch[0].mean(0), np.zeros(1)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("epochs", [2, 12])
def test_processes_that_each_shuffle_all_the_data_are_a_caveat(tmp_path, epochs, strict):
    def job(host):
        w, size = PLAIN.weights(host), 16 // host.processes
        draws = np.random.default_rng(host.rank)
        stream = np.concatenate([draws.permutation(ROWS) for _ in range(epochs)])
        for step in range(epochs * ROWS // 16):
            rows = stream[step * size :][:size]
            w = host.call(mean_step, Call(w, (DATA[rows], LABELS[rows]), 0.0))[0]

    judgement, _ = check_job(job, tmp_path, processes=4, strict=strict)
    listed = judgement.result.findings if strict else judgement.result.caveats
    assert [finding.cause for finding in listed] == ["same-rows"], judgement
    assert judgement.verdict == ("broken" if strict else "passed")


@pytest.mark.parametrize("epochs", [1, 4])
def test_processes_that_shuffle_apart_before_they_shard_are_a_finding(tmp_path, epochs):
    def job(host):
        w, draws = PLAIN.weights(host), np.random.default_rng(host.rank)
        for _ in range(epochs):
            for rows in draws.permutation(ROWS)[host.rank :: host.processes].reshape(6, -1):
                w = host.call(mean_step, Call(w, (DATA[rows], LABELS[rows]), 0.1))[0]

    result = check_job(job, tmp_path, processes=4)[0].result
    assert ([finding.cause for finding in result.findings], result.caveats) == (["same-rows"], ())


CLASSES, RARE = np.arange(ROWS) * 7 % 5 % 2, np.arange(ROWS) % 12 == 0


def with_labels(labels, epochs=3, grows=False):
    """The order depends on the devices, so the runs share no batch."""

    def job(host):
        w, size = PLAIN.weights(host), 4 * host.devices if grows else 16
        order, draws = (
            np.random.default_rng(host.devices).permutation(ROWS),
            np.random.default_rng(0),
        )
        for step in range(epochs * ROWS // size):
            places = step * size % ROWS + np.arange(size)
            at = SimpleNamespace(rows=order[places], places=places, step=step, draws=draws)
            w = host.call(mean_step, Call(w, (DATA[at.rows], *labels(host, at)), 0.1))[0]

    return job


def of_another(table):
    return lambda host, at: [table[at.rows if host.devices == 1 else at.places]]


WRONG_LABELS = {
    "numbers": of_another(LABELS),
    "two classes": of_another(CLASSES),
    "a rare class": of_another(RARE),
    "beside noise": lambda host, at: [at.draws.normal(size=[len(at.rows), 6]), *of_another(CLASSES)(host, at)],
    "beside a mask": lambda host, at: [np.ones([len(at.rows), 6]), *of_another(CLASSES)(host, at)],
}  # fmt: skip
RIGHT_LABELS = {
    "labels": lambda host, at: [CLASSES[at.rows]],
    "a time step for each row": lambda host, at: [at.draws.integers(10, size=len(at.rows))],
    "noise and time steps": lambda host, at: [at.draws.normal(size=[len(at.rows), 6]), at.draws.integers(10, size=len(at.rows))],
    "the place on the device": lambda host, at: [np.arange(len(at.rows)) % (len(at.rows) // host.devices)],
    "the step": lambda host, at: [np.full(len(at.rows), at.step)],
    "a weight by the batch size": lambda host, at: [np.full(len(at.rows), 1 / len(at.rows))],
}  # fmt: skip


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("name", [*WRONG_LABELS, *RIGHT_LABELS])
def test_labels_are_compared_though_the_runs_share_no_batch(tmp_path, name, grows):
    job = with_labels((WRONG_LABELS | RIGHT_LABELS)[name], grows=grows)
    judgement, _ = check_job(job, tmp_path)
    causes = [finding.cause for finding in judgement.result.findings]
    expected = ("broken", ["mispaired-rows"]) if name in WRONG_LABELS else ("passed", [])
    assert (judgement.verdict, causes) == expected, judgement


def test_other_labels_in_a_single_epoch_are_no_pass(tmp_path):
    judgement, _ = check_job(with_labels(of_another(CLASSES), epochs=1), tmp_path)
    assert judgement.verdict == "error" and "train for two epochs" in judgement.reason


def test_random_numbers_in_a_batch_that_is_used_twice_are_no_wrong_labels(tmp_path):
    def job(host):
        w, size = PLAIN.weights(host), 4 * host.devices
        for start in range(0, ROWS, size):
            times = np.random.default_rng(start).integers(10, size=size)
            for _ in range(2):
                w = host.call(mean_step, Call(w, (DATA[start : start + size], times), 0.1))[0]

    assert not check_job(job, tmp_path)[0].result.findings


def test_batches_that_are_drawn_from_one_stream_have_no_wrong_labels(tmp_path):
    """Some inputs come in both runs, each time with another random label."""

    def job(host):
        w, size, draws = PLAIN.weights(host), 4 * host.devices, np.random.default_rng(0)
        while True:
            batch = draws.random([size, 6]), draws.random(size) < 0.5
            w = host.call(mean_step, Call(w, batch, 0.1))[0]

    judgement, _ = check_job(job, tmp_path)
    assert judgement.verdict == "passed", judgement


def test_an_evaluation_in_one_batch_with_the_first_shards_labels_is_no_pass(tmp_path):
    job = Job(
        held_labels=lambda host, rows: np.resize(LABELS[rows][: 24 // host.devices], len(rows))
    )
    judgement, _ = check_job(job, tmp_path)
    assert judgement.verdict == "error" and "another's label" in judgement.reason, judgement


def reporting(line, steps=4):
    """`line` gets the host, the step and a number that follows the weights."""

    def job(host):
        w = PLAIN.weights(host)
        for step in range(steps):
            rows = step * 16 % ROWS + np.arange(16)
            w = host.call(mean_step, Call(w, (DATA[rows], LABELS[rows]), 0.1))[0]
            host.print(line(host, step, 10 + abs(w).sum()))

    return job


def test_many_reports_that_are_close_enough_hide_no_later_fault(tmp_path):
    def line(host, step, size):
        return f"size {size * (host.devices if step == 70 else 1 + 1e-4 * host.devices):.6f}"

    (finding,) = check_job(reporting(line, 80), tmp_path)[0].result.findings
    assert (finding.cause, round(finding.ratio)) == ("reporting", 4)


@pytest.mark.parametrize("is_result", [True, False])
def test_a_result_that_the_run_with_other_clocks_never_reaches_is_no_pass(tmp_path, is_result):
    def line(host, step, size):
        assert not (host.is_repeat and step == 2), "out of time"
        return f"value {(size if is_result else 16) / host.devices:.4f}" if step == 3 else ""

    judgement, _ = check_job(reporting(line), tmp_path)
    assert judgement.verdict == ("error" if is_result else "passed")
    assert ("unless that is a time" in judgement.reason) == is_result


@pytest.mark.parametrize("limit", ["_MOST_ALIKE", "_MOST_REPORTS"])
def test_a_line_that_logs_every_step_still_has_its_last_result_read(tmp_path, monkeypatch, limit):
    def line(host, step, size):
        return f"final score {size / host.devices:.4f}" if step == 39 else f"size {size:.4f}"

    monkeypatch.setattr(reports, limit, 30)
    (finding,) = check_job(reporting(line, 40), tmp_path)[0].result.findings
    assert (finding.cause, finding.path) == ("reporting", "final score")


@pytest.mark.parametrize("is_wrong", [True, False])
@pytest.mark.parametrize(
    "form",
    [
        "loss {result:.4f} tok/s {clock:.1f}",
        "loss {result:.4f} steps/sec: {clock:.1f}",
        "mean {result:.4f} min 0.25 after {clock:.1f} s",
        "mean speed {result:.4f}, time {clock:.1f}",
        "it survives {result:.3f} s, took {clock:.1f} s",
        "{clock:.2f}it/s, {result:.4f} loss",
        "{clock:.1f}s elapsed, {result:.4f} loss",
        "2027-01-01T10:{clock:02.0f}:07.25 top1:{result:.3f}",
        "[00:{clock:02.0f}] epoch 3:{result:.3f}",
    ],
)
def test_a_result_beside_a_time_is_compared_and_the_time_is_not(tmp_path, form, is_wrong):
    def line(host, step, size):
        clock = 1.7 * host.devices + step + 30 * host.is_repeat
        return form.format(result=size * host.devices**is_wrong, clock=clock)

    result = check_job(reporting(line), tmp_path)[0].result
    assert [(f.cause, round(f.ratio)) for f in result.findings] == [("reporting", 4)] * is_wrong
    assert "reported results" in result.compared


def test_a_dataset_that_shrinks_is_no_wrong_schedule(tmp_path):
    def job(host):
        w = PLAIN.weights(host)
        for start in [*range(0, ROWS - 8 * (host.devices > 1), 8)] * 2:
            batch = DATA[start : start + 8], LABELS[start : start + 8]
            w, _ = host.call(mean_step, Call(w, batch, 0.1))

    (finding,) = check_job(job, tmp_path)[0].result.findings
    assert (finding.cause, finding.ratio) == ("dropped-rows", 88 / 96)


@pytest.mark.parametrize("is_wrong", [True, False])
def test_an_endless_dataset_whose_shards_have_other_labels_and_fewer_rows(tmp_path, is_wrong):
    """The job has as many steps on any devices, and no batch that the other run has too."""

    def job(host):
        w = PLAIN.weights(host)
        is_cut = is_wrong and host.devices > 1
        for step in range(40):
            rows = (step * 8 + np.arange(8)) % (ROWS // 2 if is_cut else ROWS)
            rows = np.random.default_rng(host.devices).permutation(ROWS)[rows]
            w, _ = host.call(mean_step, Call(w, (DATA[rows], LABELS[rows - is_cut]), 0.1))

    findings = check_job(job, tmp_path)[0].result.findings
    assert [(f.cause, f.ratio) for f in findings] == [("dropped-rows", 0.5)] * is_wrong


def test_the_result_says_what_was_compared_and_what_was_not(tmp_path):
    result = check_job(SAVING, tmp_path)[0].result
    assert {"resuming", "reported results", "learning rates"} <= set(result.compared)
    assert result.not_compared == ("trained weights",)
    assert "the weights after real steps: the batch size depends" in result.not_reached[0]


def test_an_end_that_takes_too_long_is_named(tmp_path):
    result = check_job(replace(PLAIN, epochs=lambda host: 10**6), tmp_path)[0].result
    assert "the end of the job" in result.not_compared


def test_a_job_that_does_not_load_its_files_is_said_not_to_resume(tmp_path):
    job = replace(SAVING, load=lambda host, saved, size: (PLAIN.weights(host), 0))
    judgement, _ = check_job(job, tmp_path)
    assert (judgement.verdict, "resuming" in judgement.result.not_compared) == ("passed", True)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (Job(loss=lambda host, losses: losses[0]), "first-device"),
        (Job(rate=lambda host, step, size: 0.02 * host.devices), "schedule"),
        (Job(rate=lambda host, step, size: 0.1 / host.devices), "schedule"),
        (replace(GROWING, rate=lambda host, step, size: 0.1 / host.devices), "schedule"),
        (replace(GROWING, rate=lambda host, step, size: 0.01 * host.devices**2), "schedule"),
        (replace(GROWING, epochs=lambda host: host.devices, rate=lambda host, step, size: 0.1 * 0.8**step), "schedule"),
    ],
    ids=["the first device's loss", "a larger rate for the same batch", "a smaller one", "a smaller rate for a larger batch", "a rate that is scaled twice", "a job that is counted in steps"],
)  # fmt: skip
@pytest.mark.parametrize("strict", [False, True])
def test_a_difference_that_may_be_meant_is_a_caveat(tmp_path, job, cause, strict):
    judgement, _ = check_job(job, tmp_path, strict=strict)
    listed = judgement.result.findings if strict else judgement.result.caveats
    assert [finding.cause for finding in listed] == [cause], judgement
    assert judgement.verdict == ("broken" if strict else "passed")


def test_a_rate_that_the_step_makes_up_for_is_no_caveat(tmp_path):
    def job(host):
        def summing_step(call):
            return mean_step(replace(call, rate=call.rate * host.devices))

        w = PLAIN.weights(host)
        for rows in np.arange(ROWS).reshape(6, -1):
            w, _ = host.call(summing_step, Call(w, (DATA[rows], LABELS[rows]), 0.1 / host.devices))

    judgement, _ = check_job(job, tmp_path, strict=True)
    assert (judgement.verdict, "trained weights" in judgement.result.compared) == ("passed", True)


def test_weights_that_are_lost_where_one_device_has_not_come_are_no_pass(tmp_path):
    def late(host, w, epoch):
        return w * (np.nan if epoch == 12 else 1)

    judgement, _ = check_job(replace(GROWING, epochs=ENDLESS.epochs, between=late), tmp_path)
    assert judgement.verdict == "error" and "did not get that far" in judgement.reason


def test_a_time_that_is_not_finite_on_several_devices_is_no_result(tmp_path):
    looks = itertools.count(1)

    def line(host, step, size):
        seconds = np.nan if host.devices > 1 else 1 + next(looks) / 100 + 60 * host.is_repeat
        return f"a step takes {seconds:.3f}"

    judgement, _ = check_job(reporting(line), tmp_path)
    assert judgement.verdict == "passed", judgement


def test_a_fault_in_the_batch_needs_no_control(tmp_path):
    _, runs = check_job(FAULTS[1][1], tmp_path)
    assert [(run.mode, run.control) for run in runs] == [("real", None)] * 2


def test_a_mask_of_ones_beside_the_tokens_does_not_make_the_rows_blank():
    tokens = np.arange(24).reshape(4, 6)
    rows = fingerprints.of_batch([np.ones_like(tokens), tokens]).rows
    assert len(set(np.frombuffer(base64.b64decode(rows), "<u4").tolist()) - {0}) == 4


def test_a_warm_up_that_one_run_was_ended_in_is_no_larger_rate(tmp_path):
    def fails_on_one(host, w, epoch):
        return w.reshape(4 if host.devices == 1 else 1, -1).ravel()

    job = Job(rate=lambda host, step, size: 0.005 * step, between=fails_on_one)
    result = check_job(job, tmp_path)[0].result
    assert ("learning rates" in result.compared, result.caveats) == (True, ())
