"""Checks that this host can run cells, and says what to do about each fault."""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from replicheck.execute.options import RunOptions
from replicheck.gpus import compatibility
from replicheck.gpus.inventory import Inventory
from replicheck.model.host_check import HostCheck
from replicheck.model.stack import Stack
from replicheck.provision import archive, disk_needs
from replicheck.provision.prefix import damage_of, needs_building
from replicheck.support import paths
from replicheck.support.errors import MachineError

_GB = 10**9
_FULL_RUN_DEVICES = 4


def check_host(options: RunOptions, stacks: Sequence[Stack]) -> Iterator[HostCheck]:
    """Checks the GPUs, the runtime, the disks and each stack."""
    stacks = [compatibility.mark_if_unsupported(stack, options.inventory) for stack in stacks]
    usable = [stack for stack in stacks if not stack.unavailable]
    with contextlib.closing(options.open_runtime(threading.Event())) as runtime:
        missing = [stack for stack in usable if runtime.download_size(stack) is not None]
        of_runtime, needs = runtime.check_host(options.device_kind, usable)
    in_cache = disk_needs.in_cache(s.lock for s in missing if s.lock and needs_building(s))
    if options.device_kind == "gpu":
        yield from _gpus(options.inventory)
    yield from of_runtime
    yield from _archive([stack for stack in missing if needs_building(stack)])
    yield from _disks({paths.cache(): in_cache} | needs, options)
    for stack in stacks:
        yield _damage(stack, options, has_to_build=stack in missing) or _stack(stack, options)
    if not usable:
        advice = "Use a host with other cards or another platform; see docs/gpu.md."
        yield HostCheck(
            "stacks", "fault", "none can run here, so every cell would be skipped", advice
        )


def _gpus(inventory: Inventory) -> Iterator[HostCheck]:
    if inventory.driver is None:
        advice = (
            "Install NVIDIA's driver and see that nvidia-smi works; after an upgrade, reboot. "
            "To use virtual devices, check with --device-kind cpu."
        )
        yield HostCheck("driver", "fault", str(inventory.problem), advice)
        return
    yield HostCheck("driver", "ok", inventory.driver)
    for card in inventory.cards:
        yield HostCheck(f"card {card.index}", "ok", f"{card}, {card.uuid}")
    if inventory.problem:
        advice = "Compare CUDA_VISIBLE_DEVICES with nvidia-smi -L."
        yield HostCheck("cards", "fault", inventory.problem, advice)


def _archive(to_build: Sequence[Stack]) -> Iterator[HostCheck]:
    """Checks that REPLICHECK_ARCHIVE, if it is set, has the stacks. A build checks their hashes."""
    try:
        source = archive.configured()
    except MachineError as error:
        yield HostCheck("archive", "fault", str(error))
        return
    if not source:
        return
    if lacking := [s.name for s in to_build if s.lock and not source.holds(s.lock)]:
        advice = "They are built from the indexes. Add them with `replicheck stacks archive`."
        yield HostCheck("archive", "note", f"{source.folder} lacks {', '.join(lacking)}", advice)
    else:
        yield HostCheck("archive", "ok", f"{source.folder} has every stack that is not built")


def _disks(needs: dict[Path, int], options: RunOptions) -> Iterator[HostCheck]:
    """Checks the free space. Folders that share a file system share it."""
    by_device: dict[int, list[Path]] = {}
    existing = {}
    for folder in needs:
        existing[folder] = next(p for p in (folder, *folder.parents) if os.path.exists(p))
        by_device.setdefault(existing[folder].stat().st_dev, []).append(folder)
    for folders in by_device.values():
        free = shutil.disk_usage(existing[folders[0]]).free
        needed = sum(needs[folder] for folder in folders) + _GB
        places = " and ".join(map(str, folders))
        found = f"{free / _GB:.1f} GB free for {places}; a run may need {needed / _GB:.1f} GB"
        if free >= needed:
            yield HostCheck("disk", "ok", found)
        else:
            flag = f" --runtime {options.runtime}" if options.uses_containers else ""
            moved = ("REPLICHECK_CACHE" if f == paths.cache() else str(f) for f in folders)
            advice = (
                f"Run `replicheck stacks prune{flag}`, or move {' or '.join(moved)} "
                "to a larger disk."
            )
            yield HostCheck("disk", "fault", found, advice)


def _damage(stack: Stack, options: RunOptions, has_to_build: bool) -> HostCheck | None:
    message = None if stack.unavailable else damage_of(stack, threading.Event())
    if not message:
        return None
    # An image is a copy: once it is built, cells in containers do not need the prefix.
    is_needed = not options.uses_containers or has_to_build
    return HostCheck(stack.alias or stack.name, "fault" if is_needed else "note", message)


def _stack(stack: Stack, options: RunOptions) -> HostCheck:
    name, inventory = stack.alias or stack.name, options.inventory
    if stack.unavailable:
        advice = "Its cells are skipped."
        if options.device_kind == "gpu":
            advice += " Run them with --device-kind cpu."
        return HostCheck(name, "note", stack.unavailable, advice)
    if not stack.gpu:
        return HostCheck(name, "ok", "locked for this platform")
    if not inventory.cards:
        return HostCheck(name, "note", "has a GPU lock; docs/gpu.md says which GPUs it fits")
    if problem := compatibility.gpu_shortage(stack, 1, inventory):
        return HostCheck(name, "fault", problem, "Until then its cells are errors.")
    count = len(compatibility.supported_cards(stack, inventory))
    found = f"fits {count} of {len(inventory.cards)} cards"
    if stack.unread_packages:
        advice = f"Run `replicheck stacks kernels {stack.name}`; a run reads them by itself."
        return HostCheck(name, "note", "its CUDA kernels have not been read", advice)
    if count < _FULL_RUN_DEVICES:
        counts = ",".join(str(n) for n in (1, 2) if n <= count)
        return HostCheck(
            name, "note", found, f"Pass --devices {counts}: a larger count is an error."
        )
    return HostCheck(name, "ok", found)
