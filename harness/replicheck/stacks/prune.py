"""`stacks prune`: frees the disk of what no lock names any more."""

import contextlib
import shutil
import threading
from pathlib import Path
from typing import get_args

from replicheck.catalog.catalog import Catalog
from replicheck.execute import outcome_cache
from replicheck.execute.environment import kernel_cache
from replicheck.execute.options import RunOptions
from replicheck.model.expectation import DeviceKind
from replicheck.provision import prefix, pruning
from replicheck.provision.projects import own_packages


def prune_stacks(
    catalog: Catalog, everything: bool, options: RunOptions
) -> list[tuple[str | Path, bool]]:
    """Removes unused images and folders. Returns each, with False if it stays as it is in use."""
    folders = [] if everything else catalog.stack_folders
    stacks = [catalog.stack(f.name, kind) for f in folders for kind in get_args(DeviceKind)]
    locks = {prefix.prefix_of(stack): stack.lock.digest for stack in stacks if stack.lock}
    results: list[tuple[str | Path, bool]] = []
    with contextlib.closing(options.open_runtime(threading.Event())) as runtime:
        results += runtime.prune(keep=locks.values())
    results += pruning.prune(keep=locks, everything=everything)
    own_packages.remove_unused()
    if outcome_cache.kept_outcomes().exists():
        shutil.rmtree(outcome_cache.kept_outcomes(), ignore_errors=True)
        results.append((outcome_cache.kept_outcomes(), True))
    if everything:
        shutil.rmtree(kernel_cache(), ignore_errors=True)
    return results
