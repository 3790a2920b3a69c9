"""The connection to the Docker engine, and its failures as MachineError."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import docker
from docker.errors import APIError, DockerException

from replicheck.support.errors import MachineError

_CONNECTIONS = 128  # a running cell holds two


@contextlib.contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    """Turns Docker's errors into MachineError. `doing` names the step in the message."""
    try:
        yield
    except APIError as error:
        raise MachineError(f"{doing} failed: {error.explanation or error}") from None
    except (DockerException, OSError) as error:
        raise MachineError(f"{doing} failed: {error}") from None


def connect() -> docker.DockerClient:
    if sys.platform != "linux":
        raise MachineError("containers need a Linux host; use --runtime local")
    with engine_errors("reaching the Docker engine"):
        return docker.from_env(max_pool_size=_CONNECTIONS, timeout=300)


def uses_containerd_store(info: Mapping[str, Any]) -> bool:
    """Whether containerd stores the images, as it does in a new installation of Docker 29."""
    return ["driver-type", "io.containerd.snapshotter.v1"] in (info.get("DriverStatus") or ())
