"""Frees the engine's disk by removing images. The engine removes a layer with its last image."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime

from docker import DockerClient
from docker.errors import APIError
from docker.models.images import Image

from replicheck.provision import prefix, pruning
from replicheck.provision.containers import base_lock, default_base, images
from replicheck.provision.containers.default_base import BASE_LABEL
from replicheck.provision.containers.layer_tar import FORMAT
from replicheck.provision.containers.loading import FORMAT_LABEL, LOCK_LABEL, use_marker


def is_current(image: Image, locks: Collection[str]) -> bool:
    """Whether a run of a stack whose lock has one of these digests could use the image."""
    labels = image.labels
    if not locks or labels.get(FORMAT_LABEL) != FORMAT:
        return False
    if BASE_LABEL in labels and labels[BASE_LABEL] != base_lock.read().digest:
        return False
    return LOCK_LABEL not in labels or labels[LOCK_LABEL] in locks


def prune_images(
    client: DockerClient, is_kept: Callable[[Image], bool]
) -> Iterator[tuple[str, bool]]:
    """Removes the images of stacks and of the default base that are not to be kept.

    Yields each image's name, and whether it was removed. One that is in use is not.
    """
    ours = {f"{images.REPOSITORY}:": LOCK_LABEL, default_base.NAME_START: BASE_LABEL}
    for start, label in ours.items():
        for name, image in _named(client, start).items():
            if label in image.labels and not is_kept(image):
                yield name, _remove(client, name)


def prune_old_latest(client: DockerClient, current: str) -> None:
    """Removes this cache's images of `latest` for one kind of device, but this one and one more."""
    built = {}
    for name, image in _named(client, f"{images.REPOSITORY}:").items():
        stack, kind = _stack_and_kind(name)
        is_alike = pruning.is_latest(stack) and kind == _stack_and_kind(current)[1]
        if is_alike and name != current and images.is_from_this_cache(image):
            built[name] = datetime.fromisoformat(image.attrs["Created"]).timestamp()
    for name in pruning.superseded(built):
        _remove(client, name)


def _stack_and_kind(name: str) -> tuple[str, str]:
    """Returns the stack's name and the device kind in a name that `images.image_name` made."""
    stack, _, kind = name.partition(":")[2].rpartition("-")[0].rpartition("-")
    return stack, kind


def _named(client: DockerClient, start: str) -> dict[str, Image]:
    """Returns the images with a tag that begins with `start`, by tag. An image may have several."""
    found = client.images.list(name=start.partition(":")[0])
    return {tag: image for image in found for tag in image.tags if tag.startswith(start)}


def _remove(client: DockerClient, name: str) -> bool:
    try:
        with prefix.in_use(use_marker(name), alone=True):
            images.remove_volumes(client, name)
            client.images.remove(name)
    except (BlockingIOError, APIError):
        return False
    return True
