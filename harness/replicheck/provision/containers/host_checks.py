"""What `doctor` checks of the Docker engine."""

import contextlib
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from docker import DockerClient

from replicheck.model.expectation import DeviceKind
from replicheck.model.host_check import HostCheck
from replicheck.model.stack import Stack
from replicheck.provision import archive
from replicheck.provision.containers import (
    archived_bases,
    base_lock,
    bases,
    default_base,
    images,
    storage,
)
from replicheck.provision.containers.engine import connect, engine_errors
from replicheck.support.errors import MachineError
from replicheck.support.text import megabytes


def check_engine(
    device_kind: DeviceKind, stacks: Sequence[Stack], base_image: str | None
) -> tuple[list[HostCheck], dict[Path, int]]:
    """Checks the engine and the bases, and works out the disk for the images that are missing."""
    engine, info = _engine()
    if not info:
        return [engine], {}
    checks = [engine, _toolkit(info)] if device_kind == "gpu" else [engine]
    builds, base_to_build = [], None
    with contextlib.closing(connect()) as client, engine_errors("asking the engine"):
        names = {tag for image in client.api.images() for tag in image["RepoTags"] or ()}
        for name in dict.fromkeys(bases.base_name(stack, base_image) for stack in stacks):
            check, base = _base(client, name) if name else _default_base(client)
            checks.append(check)
            if not (name or base or check.status == "fault"):
                base_to_build = base_lock.read()
            for stack in stacks:
                is_built = base and images.image_name(stack, base) in names
                if stack.lock and bases.base_name(stack, base_image) == name and not is_built:
                    builds.append((stack.lock, base.image_id if base else str(name)))
        stored = images.stored_layers(client)
    return checks, storage.disk_needs(info, builds, stored, base_to_build)


def _default_base(client: DockerClient) -> tuple[HostCheck, bases.Base | None]:
    name = default_base.NAME
    try:
        if base := bases.local_base(client, None):
            return HostCheck("base", "ok", f"{name} is in the engine"), base
        lock, source = base_lock.read(), archive.configured()
        if source and source.holds(lock):
            source.verify(lock, threading.Event())
            return HostCheck("base", "ok", f"{name} is in REPLICHECK_ARCHIVE"), None
    except MachineError as error:
        return HostCheck("base", "fault", str(error)), None
    if source:
        advice = "A run downloads it. Add it with `replicheck stacks archive --runtime docker`."
        return HostCheck("base", "note", f"{source.folder} lacks {name}", advice), None
    size = megabytes(lock.download_size)
    return HostCheck("base", "ok", f"a run builds {name} from {size} of locked packages"), None


def _base(client: DockerClient, name: str) -> tuple[HostCheck, bases.Base | None]:
    try:
        source = archive.configured()
        if base := bases.local_base(client, name, source):
            return HostCheck("base", "ok", f"{name} is in the engine"), base
        if source and (copy := bases.archived_base(source, name)):
            archived_bases.verify(source, copy)
            return HostCheck("base", "ok", f"{name} is in REPLICHECK_ARCHIVE"), None
    except MachineError as error:
        return HostCheck("base", "fault", str(error)), None
    advice = "A run pulls it. On a host that reaches no registry, see docs/stacks.md."
    return HostCheck("base", "note", f"{name} is not in the engine", advice), None


def _engine() -> tuple[HostCheck, dict[str, Any] | None]:
    try:
        with contextlib.closing(connect()) as client, engine_errors("asking the engine"):
            info = client.info()
    except MachineError as error:
        advice = (
            "Install and start Docker Engine, and add this user to the docker group. "
            "To do without it, check with --runtime local."
        )
        return HostCheck("engine", "fault", str(error), advice), None
    found = f"Docker {info['ServerVersion']}, storage driver {info['Driver']}"
    if not info["MemoryLimit"]:
        advice = "Turn on the kernel's memory cgroup."
        return HostCheck("engine", "fault", f"{found}, cannot limit memory", advice), info
    if "name=rootless" in (info.get("SecurityOptions") or ()):
        advice = "Use a rootful engine: under this one, a cell cannot write to its own folder."
        return HostCheck("engine", "fault", f"{found}, rootless", advice), info
    return HostCheck("engine", "ok", found), info


def _toolkit(info: dict[str, Any]) -> HostCheck:
    """Looks for the program without which the engine cannot give a container GPUs."""
    if hook := shutil.which("nvidia-container-runtime-hook"):
        if "nvidia" in info["Runtimes"]:
            return HostCheck("toolkit", "ok", hook)
        advice = "Run `sudo nvidia-ctk runtime configure --runtime=docker`, and restart Docker."
        return HostCheck("toolkit", "note", f"{hook}, but the engine does not list it", advice)
    advice = "Install the package nvidia-container-toolkit, and restart Docker."
    return HostCheck("toolkit", "fault", "NVIDIA's container toolkit is not installed", advice)
