"""Learns a cluster's cards before a run is planned, through one short job on each group of nodes.

Slurm knows a GPU only by the name that the site gave it. The driver on the node knows the rest.
"""

import contextlib
import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from replicheck.execute.slurm import nodes
from replicheck.execute.slurm.batch import JobGroup, NoResult, Resources
from replicheck.execute.slurm.nodes import NodeGroup
from replicheck.gpus import compatibility
from replicheck.gpus.inventory import Inventory, read_inventory
from replicheck.model.stack import Stack
from replicheck.support import thread_pool
from replicheck.support.cancellation import stop_on_signals
from replicheck.support.errors import BadInput, MachineError

Survey = Mapping[NodeGroup, Inventory]

_MINUTES = 5
_MEGABYTES = (1024, None)
# For the other groups, once one has answered: nodes that are busy for days must not stop a night.
_PATIENCE_SECONDS = 600.0

_surveys: dict[Path | None, Survey] = {}


def survey(out: Path | None) -> Survey:
    """Returns one card of each group of nodes that answered. A run asks only once.

    `out` is the run's folder, which the nodes share. It need not exist yet.
    """
    if out not in _surveys:
        _surveys[out] = _ask_nodes((out or Path()).absolute())
    return _surveys[out]


def combined(found: Survey) -> Inventory:
    """Returns all the cards as one host's, with the newest of the drivers."""
    drivers = [inventory.driver for inventory in found.values() if inventory.driver]
    cards = (card for inventory in found.values() for card in inventory.cards)
    return Inventory(max(drivers, key=Version, default=None), tuple(dict.fromkeys(cards)))


def nodes_to_avoid(found: Survey, stack: Stack) -> list[str]:
    """Returns the nodes whose cards or driver cannot run the stack.

    If that is true of all nodes it returns none, so that a job starts and says what is wrong.
    """
    fitting: set[str] = set()
    for group, inventory in found.items():
        is_supported = not compatibility.mark_if_unsupported(stack, inventory).unavailable
        if is_supported and not compatibility.gpu_shortage(stack, 1, inventory):
            fitting.update(group.nodes)
    if not fitting:
        return []
    return sorted({node for group in found for node in group.nodes} - fitting)


def use_granted_gpus() -> None:
    """In a job, makes the inventory that of the GPUs which Slurm gave, or raises MachineError."""
    # Unset, it would mean every card of the node. Inherited, it would be the sender's.
    if "SLURM_JOB_GPUS" not in os.environ or "CUDA_VISIBLE_DEVICES" not in os.environ:
        raise MachineError("Slurm named no GPU for the job; give gres.conf each GPU's File")
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as Slurm counts them


def _read_granted_gpus() -> Inventory:
    use_granted_gpus()
    return read_inventory()


def _ask_nodes(out: Path) -> Survey:
    groups = nodes.gpu_node_groups()
    if not groups:
        return {}
    shared = next(folder for folder in (out, *out.parents) if folder.is_dir())
    try:
        scratch = tempfile.TemporaryDirectory(
            prefix=".replicheck-survey-", dir=shared, ignore_cleanup_errors=True
        )
    except OSError as error:
        raise BadInput(f"--out: cannot write to {shared}: {error.strerror}") from None
    with scratch as folder, stop_on_signals() as stop:
        return _collect(groups, JobGroup(Path(folder), stop), stop)


def _collect(groups: list[NodeGroup], batch: JobGroup, stop: threading.Event) -> Survey:
    def ask(group: NodeGroup) -> Inventory:
        resources = Resources(
            _MINUTES, _MEGABYTES, gres=f"{group.gres}:1", excluded_nodes=group.others
        )
        # A refusal means that the user's SBATCH_* variables or the site rule these nodes out.
        with contextlib.suppress(NoResult):
            return batch.result(batch.submit(_read_granted_gpus, resources))
        return Inventory()

    found: dict[NodeGroup, Inventory] = {}
    timed_out = threading.Event()

    def give_up() -> None:
        timed_out.set()
        stop.set()

    patience = threading.Timer(_PATIENCE_SECONDS, give_up)
    try:
        for group, inventory in thread_pool.run_in_parallel(ask, groups, len(groups), stop):
            if inventory.cards:
                if not found:
                    patience.start()
                found[group] = inventory
        if stop.is_set() and not timed_out.is_set():
            raise MachineError("stopped while Slurm's nodes were asked for their GPUs")
    finally:
        patience.cancel()
        batch.cancel()
    return {group: found[group] for group in groups if group in found}
