"""Writes an image as the tar stream that `docker load` reads.

The engine keeps the layers of such a stream byte for byte. `docker build` would write them again,
with the time of the build and in a form that depends on the storage driver.
"""

import contextlib
import hashlib
import json
import tarfile
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from docker import DockerClient
from docker.errors import NotFound

from replicheck.provision.containers.layer_tar import END, Files, LayerTar, encoded, padding

_CHUNK = 1 << 20
_SAVED = "base/"  # the folder of the stream that holds the base


@dataclass(frozen=True)
class NewImage:
    """An image to make: layers on top of a base that the engine has, or on top of nothing."""

    name: str
    base_id: str | None
    architecture: str
    layers: Sequence[Files]
    labels: dict[str, str]
    variables: Sequence[str]
    created: str


def stream(client: DockerClient, image: NewImage, *, is_complete: bool) -> Iterator[bytes]:
    """Yields the stream. Unless it `is_complete`, it leaves out the layers that the engine has."""
    pending = bytearray()
    for chunk in _members(client, image, is_complete):
        pending += chunk
        if len(pending) >= _CHUNK:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending) + END


def _members(client: DockerClient, image: NewImage, is_complete: bool) -> Iterator[bytes]:
    base = client.images.get(image.base_id).attrs if image.base_id else {}
    ids: list[str] = list(base.get("RootFS", {}).get("Layers", ()))
    paths = [f"{number}.tar" for number in range(len(ids))]
    if is_complete and image.base_id:
        paths = yield from _saved_base(client, image.base_id)
    may_skip = len(image.layers) > 1 and not is_complete
    stored = _stored_layers(client) if may_skip else []
    for files in image.layers:
        layer = LayerTar(files)
        paths.append(f"{len(ids)}.tar")
        # The engine has a layer only if it has it on the same layers. The top one is always sent.
        if stored and files is not image.layers[-1]:
            with_it = [*ids, layer.digest()]
            if stored := [other for other in stored if other[: len(with_it)] == with_it]:
                ids = with_it
                continue
        ids.append((yield from _member(paths[-1], layer.size, layer.chunks())))
    yield from _json_member("config.json", _config(image, base, ids))
    entry = {"Config": "config.json", "RepoTags": [image.name], "Layers": paths}
    yield from _json_member("manifest.json", [entry])


def _stored_layers(client: DockerClient) -> list[list[str]]:
    """Returns the ids of the layers of each image in the engine."""
    stored = []
    for image in client.api.images(quiet=True):
        with contextlib.suppress(NotFound):  # it has just been removed
            stored.append(client.images.get(image).attrs["RootFS"].get("Layers", []))
    return stored


def _config(image: NewImage, base: dict[str, Any], ids: list[str]) -> dict[str, Any]:
    """Returns the image's settings. It inherits the base's, such as a vendor's LD_LIBRARY_PATH."""
    settings = base.get("Config") or {}
    return {
        "architecture": image.architecture,
        "os": "linux",
        "created": image.created,
        "config": settings
        | {
            "Env": [*(settings.get("Env") or ()), *image.variables],
            "Labels": (settings.get("Labels") or {}) | image.labels,
        },
        "rootfs": {"type": "layers", "diff_ids": ids},
        "history": [{"created": image.created, "created_by": layer} for layer in ids],
    }


def _saved_base(client: DockerClient, base_id: str) -> Generator[bytes, None, list[str]]:
    """Yields the members that `docker save` writes for the base, and returns its layers' paths."""
    with tempfile.TemporaryFile() as file:
        file.writelines(client.api.get_image(base_id))
        file.seek(0)
        with tarfile.open(fileobj=file) as saved:
            manifest = saved.extractfile("manifest.json")
            assert manifest
            paths = json.load(manifest)[0]["Layers"]
            for path in dict.fromkeys(paths):
                content = saved.extractfile(path)  # it follows the link of a repeated layer
                assert content
                size = content.seek(0, 2)
                content.seek(0)
                yield from _member(_SAVED + path, size, _chunks(content))
    return [_SAVED + path for path in paths]


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(_CHUNK):
        yield chunk


def _json_member(name: str, value: object) -> Iterator[bytes]:
    content = json.dumps(value, sort_keys=True).encode()
    yield from _member(name, len(content), [content])


def _member(name: str, size: int, chunks: Iterable[bytes]) -> Generator[bytes, None, str]:
    """Yields one file of the stream, and returns its digest."""
    header, digest = tarfile.TarInfo(name), hashlib.sha256()
    header.size = size
    yield encoded(header)
    for chunk in chunks:
        digest.update(chunk)
        yield chunk
    yield padding(size)
    return f"sha256:{digest.hexdigest()}"
