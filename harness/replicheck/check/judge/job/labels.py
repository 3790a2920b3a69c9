"""Finds inputs that get another's label. Any other array of a batch counts as a label.

A random number that is drawn for each row, such as a time step, also moves to another input when
the batches change. Unlike a label, it is another one when the input comes again.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from replicheck.check.judge.job.pair import MOST_STEPS, JobConclusions, Pair
from replicheck.check.judge.job.timeline import BLANK, RunKey, Timeline, TrainingStep

_FEWEST_ROWS = 8  # that show anything
_LEAST_SHARE = 0.03  # of the inputs. Where nearly all have one label, most swaps change nothing
_MARGIN = 5  # over the share of inputs that the data itself has with two labels

Batches = Sequence[TrainingStep]  # in an evaluation, all calls of a round make one
BatchesOf = Callable[[Timeline], Batches]
Example = tuple[int, int]  # the hashes of an input and of its label


def compare(pair: Pair, batches_of: BatchesOf, concluded: JobConclusions) -> bool:
    """Returns whether it came to a finding, or to a reason why the job cannot pass."""

    def of_function(title: str, run: Timeline) -> Batches:
        return [batch for batch in batches_of(run) if batch.function.title == title]

    titles = dict.fromkeys(batch.function.title for batch in batches_of(pair.fewer))
    return any(_compare(pair, partial(of_function, title), concluded) for title in titles)


def _compare(pair: Pair, batches_of: BatchesOf, concluded: JobConclusions) -> bool:
    own, other = batches_of(pair.several), batches_of(pair.fewer)
    first = other[0]
    if not (own and len(own[0].arrays) == len(first.arrays) > 1):
        return False
    text = f"an input gets another's label, and not the one that it has {pair.there}"
    phase = "job" if first.function.trains else "evaluation"
    finding = pair.of_batch(own[0], "mispaired-rows", text, phase=phase)
    if _is_only_paired_otherwise(own, other):
        again = pair.control("repeat")  # threads may pair rows with random numbers anew in each run
        runs = ((own, batches_of(again.several)), (other, batches_of(again.fewer)))
        if all(a.paired == b.paired for both in runs for a, b in zip(*both, strict=False)):
            concluded.findings.append(finding)
        return bool(concluded.findings)
    inputs = _place_of_inputs(other)
    for labels in set(range(len(first.arrays))) - {inputs}:
        swapped = _swapped_share(*(list(_examples(run, inputs, labels)) for run in (own, other)))
        if swapped < _LEAST_SHARE or _belongs_to_no_row(other, labels):
            continue
        changing = _changing_share(other, inputs, labels)
        if changing is None:
            (longer,) = pair.fetch([RunKey(pair.fewer.devices, "skipping")])
            changing = _changing_share(batches_of(longer), inputs, labels)
        if changing is None and _have_the_same_inputs(own, other, inputs):
            concluded.inconclusive.append(
                f"{finding.text}, unless that is a random number. No input comes again to tell; "
                "give it the same batches on any devices, or train for two epochs on a little data"
            )
            return True
        if changing is not None and swapped > _MARGIN * changing:
            concluded.findings.append(finding)
            return True
    return False


def _is_only_paired_otherwise(own: Batches, other: Batches) -> bool:
    """Each array of a batch has the same rows in both runs, but not for the same examples."""

    def is_swapped(a: TrainingStep, b: TrainingStep) -> bool:
        both = zip(a.arrays, b.arrays, strict=False)
        return a.paired != b.paired and all(np.array_equal(np.sort(x), np.sort(y)) for x, y in both)

    hashed = [(a, b) for a, b in zip(own, other, strict=False) if a.arrays and b.arrays]
    return sum(is_swapped(*both) for both in hashed) >= MOST_STEPS * len(hashed)


def _place_of_inputs(batches: Batches) -> int:
    """The widest array. A mask as wide has fewer different rows, and noise never comes again."""
    first = batches[0]

    def rank(place: int) -> tuple[int, int, int]:
        in_first, in_all = first.arrays[place].tolist(), _examples(batches, place, place)
        return first.parts[0].widths[place], len(set(in_first)), -len(set(in_all))

    return max(range(len(first.arrays)), key=rank)


def _swapped_share(own: Sequence[Example], expected: Sequence[Example]) -> float:
    """The share of the inputs in both runs that first come with a label which only others have."""
    right = set(expected)
    inputs, labels = ({example[side] for example in right} for side in (0, 1))
    shared = [example for example in dict(reversed(own)).items() if example[0] in inputs]
    swapped = sum(example not in right and example[1] in labels for example in shared)
    return swapped / len(shared) if swapped >= _FEWEST_ROWS else 0.0


def _have_the_same_inputs(own: Batches, other: Batches, inputs: int) -> bool:
    """Data that is drawn anew for each batch has only a few, where the two streams meet."""
    first, second = (set(_examples(run, inputs, inputs)) for run in (own, other))
    return 2 * len(first & second) > min(len(first), len(second))


def _changing_share(batches: Batches, inputs: int, labels: int) -> float | None:
    """The share of the inputs that come again with another label, or None if too few come again.

    A batch that comes again at once, as for a GAN's critic or a fixed evaluation, has no new draw.
    """
    drawn = [next(alike) for _, alike in groupby(batches, lambda batch: batch.paired)]
    seen: dict[int, int] = {}
    changed = []
    for row, label in _examples(drawn, inputs, labels):
        if row in seen:
            changed.append(label != seen[row])
        seen[row] = label
    return float(np.mean(changed)) if len(changed) >= _FEWEST_ROWS else None


def _belongs_to_no_row(batches: Batches, place: int) -> bool:
    """Whether an array follows the position in the batch, as `arange` does, or the step alone."""
    if len({part.paired for batch in batches for part in batch.parts}) == 1:
        return False  # in a single batch, the labels have the same places each time too
    calls = (TrainingStep(batch.function, [part]) for batch in batches for part in batch.parts)
    arrays = [call.arrays[place].tolist() for call in calls if len(call.arrays) > place]
    is_positional = all(array == arrays[0][: len(array)] for array in arrays)
    is_counter = all(len(set(array)) == 1 for array in arrays)
    return is_positional or (is_counter and len({array[0] for array in arrays}) == len(arrays))


def _examples(batches: Batches, inputs: int, labels: int) -> Iterator[Example]:
    for batch in batches:
        if batch.rows is not None and len(batch.arrays) > max(inputs, labels):
            kept = (batch.arrays[place][batch.rows != BLANK].tolist() for place in (inputs, labels))
            yield from zip(*kept, strict=True)
