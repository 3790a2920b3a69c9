"""Finds inputs that get another's label. Any other array of a batch counts as a label.

A random number that is drawn for each row, such as a time step, also moves to another input when
the batches change. Unlike a label, it is another one when the input comes again.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from replicheck.check.judge.job.pair import MOST_STEPS, JobConclusions, Pair
from replicheck.check.judge.job.timeline import BLANK, RunKey, Timeline, TrainingStep

_FEWEST_ROWS = 8  # that show anything
_LEAST_SHARE = 0.03  # of the inputs. Where nearly all have one label, most swaps change nothing
_MARGIN = 5  # over the share of inputs that the data itself has with two labels


def compare(pair: Pair, concluded: JobConclusions) -> bool:
    """Returns whether it came to a finding, or to a reason why the job cannot pass."""
    first = pair.fewer.training[0]
    if not first.arrays or len(pair.several.training[0].arrays) != len(first.arrays):
        return False
    text = f"an input gets another's label, and not the one that it has {pair.there}"
    if _is_only_paired_otherwise(pair):
        concluded.findings.append(pair.of_batch(first, "mispaired-rows", text))
        return True
    inputs = _place_of_inputs(pair.fewer)
    for labels in set(range(len(first.arrays))) - {inputs}:
        swapped = _swapped_share(pair, inputs, labels)
        if swapped < _LEAST_SHARE or _belongs_to_no_row(pair.fewer, labels):
            continue
        changing = _changing_share(pair.fewer, inputs, labels)
        if changing is None:
            (longer,) = pair.fetch([RunKey(pair.fewer.devices, "skipping")])
            changing = _changing_share(longer, inputs, labels)
        if changing is None:
            concluded.inconclusive.append(
                f"{first.function.title}: {text}, unless that is a random number. No input comes "
                "twice to tell; let the job train for two epochs on a little data"
            )
            return True
        if swapped > _MARGIN * changing:
            concluded.findings.append(pair.of_batch(first, "mispaired-rows", text))
            return True
    return False


def _is_only_paired_otherwise(pair: Pair) -> bool:
    """Each array of a batch has the same rows in both runs, but not for the same examples."""

    def is_swapped(own: TrainingStep, other: TrainingStep) -> bool:
        both = zip(own.arrays, other.arrays, strict=False)
        is_same = all(np.array_equal(np.sort(a), np.sort(b)) for a, b in both)
        return is_same and own.paired != other.paired

    hashed = [both for both in pair.steps if both[0].arrays and both[1].arrays]
    if sum(is_swapped(*both) for both in hashed) < MOST_STEPS * len(hashed):
        return False
    again = pair.control("repeat")  # threads may pair the rows with random numbers anew in each run
    runs = ((pair.several, again.several), (pair.fewer, again.fewer))
    return all(p.same_batches == len(p.steps) for p in (Pair(*both, pair.fetch) for both in runs))


def _place_of_inputs(run: Timeline) -> int:
    """The widest array. A mask as wide has fewer different rows, and noise never comes again."""
    first = run.training[0]

    def rank(place: int) -> tuple[int, int, int]:
        in_all = {row for row, _ in _examples(run, place, place)}
        return first.parts[0].widths[place], len(set(first.arrays[place].tolist())), -len(in_all)

    return max(range(len(first.arrays)), key=rank)


def _swapped_share(pair: Pair, inputs: int, labels: int) -> float:
    """The share of the inputs in both runs that first come with a label which only others have."""
    expected = set(_examples(pair.fewer, inputs, labels))
    known_inputs, known_labels = ({example[side] for example in expected} for side in (0, 1))
    first = dict(reversed(list(_examples(pair.several, inputs, labels))))
    shared = [example for example in first.items() if example[0] in known_inputs]
    swapped = sum(example not in expected and example[1] in known_labels for example in shared)
    return swapped / len(shared) if swapped >= _FEWEST_ROWS else 0.0


def _changing_share(run: Timeline, inputs: int, labels: int) -> float | None:
    """The share of the inputs that come again with another label, or None if too few come again."""
    seen: dict[int, int] = {}
    changed = []
    for row, label in _examples(run, inputs, labels):
        if row in seen:
            changed.append(label != seen[row])
        seen[row] = label
    return float(np.mean(changed)) if len(changed) >= _FEWEST_ROWS else None


def _belongs_to_no_row(run: Timeline, place: int) -> bool:
    """Whether an array follows the position in the batch, as `arange` does, or the step alone."""
    hashed = (step.arrays[place] for step in run.training if len(step.arrays) > place)
    batches = list(islice(hashed, 100))
    is_positional = all(np.array_equal(batch, batches[0][: len(batch)]) for batch in batches)
    is_counter = all(len(set(batch.tolist())) == 1 for batch in batches)
    return is_positional or (is_counter and len({batch[0] for batch in batches}) == len(batches))


def _examples(run: Timeline, inputs: int, labels: int) -> Iterator[tuple[int, int]]:
    for step in run.training:
        if step.rows is not None and len(step.arrays) == len(run.training[0].arrays) > 0:
            kept = (step.arrays[place][step.rows != BLANK].tolist() for place in (inputs, labels))
            yield from zip(*kept, strict=True)
