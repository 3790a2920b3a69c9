"""Finds the faults in what a job trains on. Unseeded data and a batch that grows are none."""

from collections import Counter
from operator import attrgetter

import numpy as np

from replicheck.check.judge.job import labels
from replicheck.check.judge.job.pair import MOST_STEPS, JobConclusions, Pair, counted
from replicheck.check.judge.job.timeline import BLANK, Timeline, TrainingStep
from replicheck.model.finding import Finding

_LEAST_LOST = 0.2  # of the rows. A last batch that is dropped loses fewer
_FEWEST_EXAMPLES = 0.52  # of those on one device. A larger last batch that is dropped leaves more
_ENOUGH_EPOCHS = 3  # even rows that are drawn with replacement have then nearly all come up
_SHARED_BY_CHANCE = 8  # rows, where examples are drawn with replacement
_LARGEST_SHARE = 1.5  # of an even one. A process's next epoch may begin with rows that are new
_COVER_THE_DATA = "have the shards of all devices cover the data, and count steps in global batches"
_ONE_ORDER = "shard the data before it is shuffled, or shuffle it with one seed in all processes"
_SHARD_BY_DATA = (
    "check how the data is sharded. If tf.distribute shards it by file, set AutoShardPolicy.DATA"
)


def compare(pair: Pair, concluded: JobConclusions) -> None:
    hashed = [(a, b) for a, b in pair.steps if a.size and a.rows is not None and b.rows is not None]
    if not hashed:
        if pair.steps:
            concluded.open["batches"] = "the batches: its training step takes none as an argument"
    elif finding := same_rows(pair) or _wrong_shards(pair, concluded):
        concluded.findings.append(finding)
    elif labels.compare(pair, attrgetter("training"), concluded):
        return
    elif pair.same_batches == len(pair.steps):
        concluded.agree("batches", f"the rows of {counted(len(pair.steps), 'training step')}")
    else:
        concluded.agree("batches", "each device has rows of its own")


def compare_amounts(pair: Pair, concluded: JobConclusions) -> None:
    """For runs that skip their steps, which reach the end where real ones may not."""
    if pair.shows_batches and (finding := _wrong_shards(pair, concluded) or _fewer_examples(pair)):
        concluded.findings.append(finding)


def same_rows(pair: Pair) -> Finding | None:
    several, fewer = pair.several, pair.fewer
    steps = [step for step in several.training if step.size and step.rows is not None]
    if not steps:
        return None
    usual = max(_copies(step, fewer) for step in fewer.training[:3])
    repeating = [step for step in steps if _copies(step, several) > usual]
    if len(repeating) < MOST_STEPS * len(steps):
        return None
    step = repeating[0]
    distinct = len(_distinct([step]))
    if len(_distinct(fewer.training)) <= distinct and step.size > fewer.training[0].size:
        return None  # the whole dataset is smaller than the batch
    who = "processes" if len({part.paired for part in step.parts}) < len(step.parts) else "devices"
    text = f"the {who} get the same rows: a batch of {step.size} has {distinct} different ones"
    return pair.of_batch(step, "same-rows", text, ratio=distinct / step.size)


def _copies(step: TrainingStep, run: Timeline) -> int:
    """How often each row is in the batch at least, or 2 if some devices have the same shard."""
    rows = step.rows
    if rows is None or len(set(rows.tolist()) - {BLANK}) < min(2, step.size // run.devices):
        return 1
    counts = np.unique(rows[rows != BLANK], return_counts=True)[1]
    is_even = step.size % run.devices == 0 and step.size >= 2 * run.devices
    shards = [s.tobytes() for s in np.split(rows, run.devices) if s.all()] if is_even else []
    return max(int(np.gcd.reduce(counts)), 1 + (len(set(shards)) < len(shards)))


def _wrong_shards(pair: Pair, concluded: JobConclusions) -> Finding | None:
    overlap = _overlap(pair)
    concluded.caveats[:] = (c for c in concluded.caveats if not (overlap and c.kind == "batch"))
    if overlap and not _has_shards(pair):
        concluded.caveats.append(overlap)
        overlap = None
    return overlap or _lost_rows(pair) or _smaller_epochs(pair)


def _has_shards(pair: Pair) -> bool:
    """Whether a process was seen to end, or to begin again, after its share of the data.

    One that goes on to further rows may draw from all the data on purpose.
    """
    several = pair.several
    share = _examples_until_a_repeat(pair.fewer.training) / len(several.processes)
    for rank in range(len(several.processes)):
        own = [TrainingStep(step.function, [step.parts[rank]]) for step in several.training]
        hashed = sum(step.size for step in own if step.rows is not None)
        seen = _examples_until_a_repeat(own)
        if seen < _LARGEST_SHARE * share and (seen < hashed or several.is_whole):
            return True
    return False


def _overlap(pair: Pair) -> Finding | None:
    """Finds rows that go to several processes, before any row has come twice on one device.

    Later epochs would hide this, since each misses other rows. An epoch that drops its last batch
    ends early, so one batch of shared rows is no fault.
    """
    left = _examples_until_a_repeat(pair.fewer.training)
    held: list[set[int]] = [set() for _ in pair.several.processes]
    examples = 0
    for step in pair.several.training:
        if examples + step.size > left or step.rows is None:
            break
        examples += step.size
        ends = np.cumsum([part.size for part in step.parts])
        for own, rows in zip(held, np.split(step.rows, ends[:-1]), strict=True):
            own.update(rows.tolist())
    holders = Counter(row for own in held for row in own - {BLANK})
    shared, step = sum(count > 1 for count in holders.values()), pair.several.training[0]
    if shared <= max(step.size, _SHARED_BY_CHANCE):
        return None
    text = f"the shards of the processes overlap: in the first {examples} examples, {shared} rows "
    text += f"go to several processes; {pair.there} no row comes twice"
    more = {"ratio": len(holders) / examples, "remedy": _ONE_ORDER}
    return pair.of_batch(step, "same-rows", text, **more)


def _examples_until_a_repeat(steps: list[TrainingStep]) -> int:
    seen: set[int] = set()
    for step in steps:
        rows = _distinct([step]) - seen
        if len(rows) < step.size:
            break
        seen |= rows
    return len(seen)


def _smaller_epochs(pair: Pair) -> Finding | None:
    counts = _with_fewer_steps(pair) or _with_more_epochs(pair)
    if not counts:
        return None
    text = f"an epoch has {counts[0]} rows, and {counts[1]} {pair.there}"
    more = {"ratio": counts[0] / counts[1], "remedy": _SHARD_BY_DATA}
    return pair.of_batch(pair.several.training[0], "dropped-rows", text, **more)


def _with_fewer_steps(pair: Pair) -> tuple[int, int] | None:
    """Counts each run's rows if both go through theirs equally often, and one in fewer steps."""
    steps = pair.totals(lambda run: len(run.training))
    if not steps or steps[0] >= steps[1] or pair.growth != 1:
        return None
    runs = (pair.several, pair.fewer)
    own, expected = (len(_distinct(run.training)) for run in runs)
    is_as_often = runs[0].examples * expected == runs[1].examples * own
    return (own, expected) if is_as_often and runs[1].examples >= 2 * expected > 0 else None


def _with_more_epochs(pair: Pair) -> tuple[int, int] | None:
    """Counts each run's rows if one goes round far fewer in the same steps, as in endless data."""
    own, expected = (len(_distinct([both[side] for both in pair.steps])) for side in (0, 1))
    examples = sum(step.size for step, _ in pair.steps)
    if not own or pair.growth < 1 or examples < _ENOUGH_EPOCHS * own:
        return None
    least = max(_LEAST_LOST * expected, pair.several.training[0].size)
    return (own, expected) if expected - own >= least else None


def _lost_rows(pair: Pair) -> Finding | None:
    several, fewer = pair.several, pair.fewer
    is_known = all(step.rows is not None for run in (several, fewer) for step in run.training)
    if not (is_known and several.is_whole and fewer.is_whole):
        return None
    seen, expected = _distinct(several.training), _distinct(fewer.training)
    lost, step = len(expected - seen), several.training[0]
    if not seen <= expected or lost < max(_LEAST_LOST * len(expected), step.size):
        return None
    text = f"it never trains on {lost} of the {len(expected)} rows that it has {pair.there}"
    ratio = len(seen) / len(expected)
    return pair.of_batch(step, "dropped-rows", text, ratio=ratio, remedy=_COVER_THE_DATA)


def _fewer_examples(pair: Pair) -> Finding | None:
    """Rows that are augmented are never the same, but they can be counted."""
    examples = attrgetter("examples")
    own = pair.totals(examples)
    if not own or pair.growth == 1 or own[0] > _FEWEST_EXAMPLES * own[1]:
        return None
    if pair.control("repeat").totals(examples) != own:
        return None
    text = f"the job trains on {own[0]} examples in all, and on {own[1]} {pair.there}"
    more = {"ratio": own[0] / own[1], "remedy": _COVER_THE_DATA}
    return pair.of_batch(pair.several.training[0], "dropped-rows", text, **more)


def _distinct(steps: list[TrainingStep]) -> set[int]:
    rows = (step.rows.tolist() for step in steps if step.rows is not None)
    return set().union(*rows) - {BLANK}
