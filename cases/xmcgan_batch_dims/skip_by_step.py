"""Wrong fix: old steps times the new batch size skips examples that were never seen."""

from typing import Any, List

from clu.checkpoint import Checkpoint
from data import EARLIER_BATCH, RESUMED_BATCH
from model import WORKDIR, Batches, first_state, train

import replicheck_probe


def main(run: str, devices: List[Any], batch_size: int) -> None:
    checkpoint = Checkpoint(WORKDIR)
    state = checkpoint.restore_or_initialize(first_state())
    batches = Batches(devices, batch_size, skip=state["step"] * batch_size)
    checkpoint.save(train(run, state, batches, devices))


main("earlier", replicheck_probe.devices()[:1], EARLIER_BATCH)
main("resumed", replicheck_probe.devices(), RESUMED_BATCH)
