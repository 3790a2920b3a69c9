"""Finds where the engine stores images, and estimates the disk that new ones take there."""

import itertools
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from replicheck.model.lock import Lock
from replicheck.provision.containers import images, layers
from replicheck.provision.containers.engine import uses_containerd_store
from replicheck.provision.disk_needs import Package, packages_of, unpacked_size

_CONTAINERD_ROOT = Path("/var/lib/containerd")
_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
_ENGINES_OWN_SOCKET = "/run/docker/containerd/containerd.sock"
_BUILDS_AT_ONCE = 2


def disk_needs(
    info: Mapping[str, Any],
    builds: Sequence[tuple[Lock, str]],
    stored_layers: Collection[str],
    base: Lock | None = None,
) -> dict[Path, int]:
    """Returns the bytes that these images need, by folder. A shared layer counts once.

    `builds` has each one's lock and its base's id, and `stored_layers` the keys of the shared
    layers that the engine has. `base` is the default base's lock, if that has to be built too.
    """
    new_layers: dict[str, list[Package]] = {base.digest: packages_of(base)} if base else {}
    volumes, uploads = 0, []
    for lock, base_id in builds:
        shared = layers.shared_layers(lock, base_id)
        new = [s for s in shared if s.key not in stored_layers and s.key not in new_layers]
        in_layers = [layer.release for layer in shared]
        rest = [package for package in packages_of(lock) if package not in in_layers]
        sent = [*rest, *(layer.release for layer in new)]
        uploads.append(unpacked_size(packages_of(lock) if uses_containerd_store(info) else sent))
        new_layers |= {layer.key: [layer.release] for layer in new}
        new_layers[lock.digest] = rest
        if images.needs_volume(info["Driver"], lock):
            volumes += unpacked_size(packages_of(lock))
    # While it loads an image, the engine has one more copy of the layers that it is sent.
    in_progress = sum(sorted(uploads)[-_BUILDS_AT_ONCE:])
    root = Path(info["DockerRootDir"])
    needs = {root: volumes}
    stored = sum(map(unpacked_size, new_layers.values())) + in_progress
    if uses_containerd_store(info):  # it also keeps each layer compressed
        stored += sum(package.size for packages in new_layers.values() for package in packages)
        root = _containerd_root(info)
    needs[root] = needs.get(root, 0) + stored
    return needs


def _containerd_root(info: Mapping[str, Any]) -> Path:
    """Returns containerd's folder. The engine does not report it, and `data-root` does not move it.

    It is read from the flags and the configuration of the containerd that has the engine's socket.
    """
    # An older engine does not say which it is: the system's if that runs, or else its own.
    usual = _CONTAINERD_SOCKET if os.path.exists(_CONTAINERD_SOCKET) else _ENGINES_OWN_SOCKET
    socket = (info.get("Containerd") or {}).get("Address") or usual
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "containerd":
            root, its_socket = _settings(process.info["cmdline"] or ())
            if os.path.realpath(its_socket) == os.path.realpath(socket):
                return root
    return _settings(())[0]  # /proc hides it, so it is taken to have no flags


def _settings(command: Sequence[str]) -> tuple[Path, str]:
    """Returns the folder and the socket of a containerd that was started with this command."""
    words = [part for word in command for part in word.split("=", 1)]
    flags = {flag.lstrip("-"): value for flag, value in itertools.pairwise(words)}
    path = Path(flags.get("config") or flags.get("c") or _CONTAINERD_CONFIG)
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        config = {}
    root = flags.get("root") or config.get("root") or _CONTAINERD_ROOT
    socket = flags.get("address") or flags.get("a") or config.get("grpc", {}).get("address")
    return Path(root), socket or _CONTAINERD_SOCKET
