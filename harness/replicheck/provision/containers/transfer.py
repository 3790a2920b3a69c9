"""Pulls, builds, unpacks, saves and loads images.

Runs as a child process, with the arguments ACTION and REQUEST, because
each can be silent for minutes and Ctrl-C must end it at once.
"""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.errors import DockerException
from docker.types import Mount

from replicheck.provision.containers import image_tar
from replicheck.provision.containers.engine import connect, engine_errors, uses_containerd_store
from replicheck.provision.containers.image_tar import NewImage
from replicheck.support.errors import MachineError


def pull(name: str) -> Any:
    return connect().api.pull(name, stream=True, decode=True)


def build(description: str) -> Any:
    """Gives the engine the `NewImage` that this JSON file describes."""
    image = NewImage(**json.loads(Path(description).read_bytes()))
    client = connect()
    client.api.timeout = 3600
    # Docker's own store does not read a layer that it has, and containerd's needs them all.
    if image.base_id and not uses_containerd_store(client.info()):
        with contextlib.suppress(DockerException):  # such a layer may have just been pruned
            return _send(client, image, is_complete=False)
    return _send(client, image, is_complete=True)


def _send(client: DockerClient, image: NewImage, *, is_complete: bool) -> Any:
    stream: Any = image_tar.stream(client, image, is_complete=is_complete)
    client.images.load(stream)
    return ()


def fill(image: str, volume: str, folder: str, labels: dict[str, str]) -> Any:
    """Copies the image's folder into an empty volume, by creating a container that mounts it."""
    client = connect()
    client.api.timeout = 3600
    mounts = [Mount(folder, volume)]
    client.containers.create(image, "true", mounts=mounts, labels=labels).remove()
    return ()


def save(image: str, file: str) -> Any:
    with open(file, "wb") as output:
        output.writelines(connect().api.get_image(image))
    return ()


def load(file: str, tag: str) -> Any:
    client = connect()
    client.api.timeout = 3600
    with open(file, "rb") as saved:
        (image,) = client.images.load(saved)
    image.tag(tag)
    return ()


if __name__ == "__main__":
    action, request = sys.argv[1], json.loads(sys.argv[2])
    actions: dict[str, Callable[..., Any]] = {
        function.__name__: function for function in (pull, build, fill, save, load)
    }
    try:
        with engine_errors(f"the engine's {action}"):
            for event in actions[action](**request):
                if "error" in event:
                    sys.exit(event["error"])
    except MachineError as error:
        sys.exit(str(error))
