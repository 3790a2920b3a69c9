"""The experiments of `check`. Each runs a step again, from the same state, with one thing changed.

Every run of a script makes `COMPARED`, and the host holds that against the run on one device. The
others tell it what a difference means. The host knows an experiment's values by its name.
"""

import enum
import math
from typing import Any, Callable, NamedTuple, Optional

import numpy as np

from replicheck_probe._check.trace import CheckedCall

_STEPS_FOR_NOISE = 2


class Batch(NamedTuple):
    """One of the batches that the first run stored, or a batch made of its rows."""

    phase: str  # the call's method, or `validation` inside `fit`
    number: int  # from 0 in each phase
    stored_size: int
    own_size: int  # the batch size that the script has on this run's devices
    rows: Any = None  # the indices of the rows to use, if not all in their order
    period: int = 0  # if the rows repeat after so many, then so must their random numbers

    @property
    def size(self) -> int:
        return self.stored_size if self.rows is None else len(self.rows)


class Situation(NamedTuple):
    """What an experiment may go by. `COMPARED` has run, and has filled in `call`."""

    call: CheckedCall
    devices: int
    most_devices: int  # in any run of the script


class When(enum.Enum):
    ALWAYS = "in every run"
    ON_ONE_DEVICE = "in the run on one device"
    ON_SEVERAL = "in a run on several devices"
    AFTER_A_FINDING = "in the controls that look for a cause, on the first batch of each phase"


class Experiment(NamedTuple):
    name: str
    when: When
    batch: Callable[[Situation, Batch], Optional[Batch]]  # what to run in place of a stored batch
    nudges_weights: bool = False  # flip the last bit of each
    shifts_weights: bool = False  # move each by about its last bit in half precision
    adjusts_batch_norm: bool = True  # give every replica the same statistics
    lowers_loss_scale: bool = True  # so that one device, whose gradient is larger, stays finite
    fixes_random_numbers: bool = False  # use one number in place of all


def _unchanged(_: Situation, batch: Batch) -> Batch:
    return batch


def _first_two(_: Situation, batch: Batch) -> Optional[Batch]:
    return batch if batch.number < _STEPS_FOR_NOISE else None


def _if_statistics_were_fixed(now: Situation, batch: Batch) -> Optional[Batch]:
    return batch if now.call.has_fixed_statistics else None


def _if_adjusted(now: Situation, batch: Batch) -> Optional[Batch]:
    """A loss scale may overflow at any step. For BatchNorm, one batch of each size is enough."""
    call = now.call
    if not (call.trains and batch.phase == call.method):
        return None
    is_new_size = batch.number == 0 or batch.size != call.phases[batch.phase].batch_sizes[0]
    return batch if call.has_loss_scale or (call.has_batch_norm and is_new_size) else None


def _own_rows(_: Situation, batch: Batch) -> Optional[Batch]:
    grows = 0 < batch.own_size < batch.size and not batch.size % batch.own_size
    if batch.number or not grows or batch.phase.startswith("predict"):
        return None
    return batch._replace(rows=np.arange(batch.own_size))


def _own_rows_tiled(now: Situation, batch: Batch) -> Optional[Batch]:
    if not _own_rows(now, batch):
        return None
    return batch._replace(rows=np.arange(batch.size) % batch.own_size, period=batch.own_size)


def _first_shard_everywhere(now: Situation, batch: Batch) -> Optional[Batch]:
    if not batch.size or batch.size % now.devices:
        return None
    shard = batch.stored_size // math.gcd(batch.stored_size, now.most_devices)
    return batch._replace(rows=np.arange(batch.size) % shard, period=shard)


def _shards_moved_by(places: int) -> Callable[[Situation, Batch], Optional[Batch]]:
    def moved(now: Situation, batch: Batch) -> Optional[Batch]:
        if now.devices == 1 or not batch.size or batch.size % now.devices:
            return None
        rows = np.roll(np.arange(batch.size), places * batch.size // now.devices)
        return batch._replace(rows=rows, period=1)

    return moved


def _rows_moved(move: Callable[[Any], Any]) -> Callable[[Situation, Batch], Optional[Batch]]:
    """`move` takes the numbers of the rows, as a table with a line for each shard."""

    def moved(now: Situation, batch: Batch) -> Optional[Batch]:
        if now.devices == 1 or batch.size % now.devices or batch.size < 2 * now.devices:
            return None
        shards = np.arange(batch.size).reshape(now.devices, -1)
        return batch._replace(rows=move(shards).ravel(), period=1)

    return moved


def _every_other_to_the_next_shard(shards: Any) -> Any:
    """Each row keeps its place in a shard, and so its minibatch and its random numbers."""
    return np.where(np.arange(shards.shape[1]) % 2, np.roll(shards, 1, 0), shards)


def _neighbours_swapped(shards: Any) -> Any:
    places = np.arange(shards.shape[1])
    return shards[:, np.minimum(places ^ 1, places[-1])]


def _neighbours_swapped_in_one(shards: Any) -> Any:
    return np.concatenate([_neighbours_swapped(shards[:1]), shards[1:]])


def _dealt(now: Situation, batch: Batch) -> Optional[Batch]:
    in_turn = _rows_moved(lambda shards: shards.reshape(-1, len(shards)).T)
    is_due = now.call.random_layout == "unmatched" and not batch.number
    return in_turn(now, batch) if is_due else None


def _if_half_precision(now: Situation, batch: Batch) -> Optional[Batch]:
    return batch if now.call.is_functional and now.call.least_noise else None


def _if_random(now: Situation, batch: Batch) -> Optional[Batch]:
    return batch if now.call.has_matched_random_numbers else None


# Does the step give the same values on these devices as on one?
COMPARED = Experiment("compared", When.ALWAYS, _unchanged)

FURTHER = (
    # How far does rounding alone move the values? The tolerances follow from that.
    Experiment("nudged", When.ON_ONE_DEVICE, _first_two, nudges_weights=True),
    # In half precision that bit is lost. Which logs are no more than rounding, as a mean may be?
    Experiment("shifted", When.ON_ONE_DEVICE, _if_half_precision, shifts_weights=True),
    # Numbers that cancel exactly on one device do not once each device has rounded its part.
    Experiment("shifted", When.ON_SEVERAL, _if_half_precision, shifts_weights=True),
    # What does the step give with its real statistics? A gate's other stack may have used those.
    Experiment(
        "own-statistics", When.ON_ONE_DEVICE, _if_statistics_were_fixed, adjusts_batch_norm=False
    ),
    # Where the batch grows with the devices, does the loss divide by a constant batch size?
    Experiment("own-rows", When.ON_ONE_DEVICE, _own_rows),
    Experiment("tiled-rows", When.ON_ONE_DEVICE, _own_rows_tiled),
    # What do BatchNorm on each replica and the script's own loss scale change?
    Experiment(
        "as-written",
        When.ON_SEVERAL,
        _if_adjusted,
        adjusts_batch_norm=False,
        lowers_loss_scale=False,
    ),
    # Is it a wrong factor? If all shards are the same, nothing else can differ from one device.
    Experiment("same", When.AFTER_A_FINDING, _first_shard_everywhere),
    # Are the replicas' results combined? If so, it cannot matter which replica has which shard.
    Experiment("whole", When.AFTER_A_FINDING, _shards_moved_by(0)),
    Experiment("rotated", When.AFTER_A_FINDING, _shards_moved_by(1)),
    # Does it matter which replica has a row? That needs no run on one device. It says nothing of a
    # step that changes when the rows only move within their shards.
    Experiment("across-shards", When.AFTER_A_FINDING, _rows_moved(_every_other_to_the_next_shard)),
    Experiment("within-shards", When.AFTER_A_FINDING, _rows_moved(_neighbours_swapped)),
    # Those two keep each row in line with the same places in the other shards. Does that matter?
    Experiment(
        "out-of-line",
        When.AFTER_A_FINDING,
        _rows_moved(_neighbours_swapped_in_one),
        fixes_random_numbers=True,
    ),
    # Does a step that shuffles only put other rows into its minibatches? If the rows are dealt to
    # the shards in turn, their first minibatches together are the first on one device.
    Experiment("dealt", When.AFTER_A_FINDING, _dealt),
    # Does the difference come only from the random numbers?
    Experiment("fixed-random", When.AFTER_A_FINDING, _if_random, fixes_random_numbers=True),
)
