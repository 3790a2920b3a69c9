"""Builds stack images. An image is a stack's prefix on top of a base image."""

import contextlib
import threading
from datetime import UTC, datetime
from pathlib import Path

from docker import DockerClient
from docker.errors import NotFound
from docker.models.images import Image
from docker.types import Mount

from replicheck.model.lock import Lock
from replicheck.model.stack import Stack
from replicheck.provision import installers, prefix
from replicheck.provision.containers import layers, loading, stack_files
from replicheck.provision.containers.bases import Base, local_image
from replicheck.provision.containers.image_tar import NewImage
from replicheck.provision.containers.layer_tar import FORMAT, Files
from replicheck.provision.containers.loading import FORMAT_LABEL, LOCK_LABEL, use_marker
from replicheck.provision.containers.orphans import OWNER_LABEL, Owner
from replicheck.provision.containers.stack_files import PREFIX
from replicheck.support import digests, paths
from replicheck.support.cancellation import file_lock

REPOSITORY = "replicheck-stack"
_CACHE_LABEL = "replicheck.cache"
_LAYERS_LABEL = "replicheck.layers"  # the keys of its shared layers


def image_name(stack: Stack, base: Base) -> str:
    """Returns the image's name, which changes with the base, the lock and the layers' format."""
    assert stack.lock
    digest = digests.of_data([base.image_id, stack.lock.digest, FORMAT])[:16]
    # Docker is strict about a repository's name, and takes any stack's name in a tag.
    return f"{REPOSITORY}:{stack.name[:100]}-{'gpu' if stack.gpu else 'cpu'}-{digest}"


def is_from_this_cache(image: Image) -> bool:
    """Whether a run with this cache built it. Only then do its file locks show every use."""
    return bool(image.labels.get(_CACHE_LABEL) == _cache_id())


def stored_layers(client: DockerClient) -> set[str]:
    """Returns the keys of the shared layers that the engine has."""
    labels = (image["Labels"] or {} for image in client.api.images(name=REPOSITORY))
    return {key for of_image in labels for key in of_image.get(_LAYERS_LABEL, "").split()}


def _cache_id() -> str:
    return digests.of_data(str(paths.cache().resolve()))[:16]


def build_image(client: DockerClient, stack: Stack, base: Base, stop: threading.Event) -> str:
    """Returns the image's id, and builds the image first if the engine lacks it."""
    assert stack.lock
    name = image_name(stack, base)
    with file_lock(prefix.lock_file(f"{use_marker(name)}.build"), stop):
        if not local_image(client, name):
            with prefix.use_prefix(stack, stop) as built:
                _build(client, name, stack.lock, built, base, stop)
    return str(client.images.get(name).id)


def _build(
    client: DockerClient, name: str, lock: Lock, built: Path, base: Base, stop: threading.Event
) -> None:
    shared = layers.shared_layers(lock, base.image_id)
    with loading.scratch_folder(name, stop) as scratch:
        files = stack_files.prepare(lock, built, scratch, stop)
        image = NewImage(
            name=name,
            base_id=base.image_id,
            architecture=client.images.get(base.image_id).attrs["Architecture"],
            layers=_divided(files, layers.files_of(shared, built)),
            labels={
                LOCK_LABEL: lock.digest,
                FORMAT_LABEL: FORMAT,
                _CACHE_LABEL: _cache_id(),
                _LAYERS_LABEL: " ".join(layer.key for layer in shared),
            },
            variables=[],
            created=datetime.now(UTC).isoformat(),
        )
        loading.load(image, scratch, stop)


def _divided(files: Files, shared: list[list[str]]) -> list[Files]:
    """Returns a layer for each list of the prefix's paths, and a last one with all other files."""
    rest = dict(files)
    named = (map(stack_files.in_image, of_layer) for of_layer in shared)
    below: list[Files] = [{n: rest.pop(n) for n in names if n in rest} for names in named]
    return [*below, rest]


def needs_volume(driver: str, lock: Lock) -> bool:
    """Whether cells read the prefix from a volume, because the engine serves images by FUSE.

    Importing TensorFlow opens thousands of files, which costs seconds there and little in a volume.
    A stack with CUDA wheels gets none: volumes share nothing, and each would take gigabytes.
    """
    return driver.startswith("fuse") and not lock.has_cuda


def prefix_volume_mounts(
    client: DockerClient, name: str, lock: Lock, stop: threading.Event
) -> list[Mount]:
    """Returns a mount with a copy of the image's prefix, if it needs one.

    The engine fills an empty volume from the image; a second, empty one says that it finished.
    """
    if not needs_volume(client.info()["Driver"], lock):
        return []
    volume, filled = _volume_names(name)
    with file_lock(prefix.lock_file(f"{use_marker(name)}.build"), stop):
        if not {volume, filled} <= {v.name for v in client.volumes.list()}:
            remove_volumes(client, name)
            labels = {OWNER_LABEL: Owner.this_process().label}
            request = {"image": name, "volume": volume, "folder": PREFIX, "labels": labels}
            installers.module(
                f"unpacking {name}", "provision.containers.transfer", "fill", request, stop
            )
            client.volumes.create(filled)
    return [Mount(PREFIX, volume, read_only=True)]


def _volume_names(name: str) -> tuple[str, str]:
    return f"replicheck-{use_marker(name)}", f"replicheck-{use_marker(name)}-filled"


def remove_volumes(client: DockerClient, name: str) -> None:
    for volume in reversed(_volume_names(name)):
        with contextlib.suppress(NotFound):
            client.api.remove_volume(volume)
