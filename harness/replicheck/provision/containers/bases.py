"""Gets the base of a stack's image, and makes sure that the digest of a named one never changes.

A base is named by a stack or by --base-image. The name None stands for the default base.
"""

import contextlib
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from docker import DockerClient
from docker.errors import ImageNotFound
from docker.models.images import Image
from docker.utils import parse_repository_tag

from replicheck.model.stack import Stack
from replicheck.provision import installers
from replicheck.provision.archive import Archive, Archived
from replicheck.provision.containers import archived_bases, base_lock, default_base
from replicheck.provision.containers.archived_bases import ArchivedBase
from replicheck.provision.prefix import lock_file
from replicheck.support import paths, tomlfile
from replicheck.support.cancellation import file_lock
from replicheck.support.errors import MachineError

RECIPES = paths.BUILT_IN / "docker"
_WHERE_NONE_IS_LOCKED = "debian:bookworm-slim"


class _BasesFile(tomlfile.Table):
    """The content of docker/bases.toml."""

    digests: dict[str, str]


@dataclass(frozen=True)
class Base:
    """A base image that the Docker engine has."""

    name: str
    image_id: str
    digest: str
    verified: bool  # against a digest given beforehand, not merely the first one seen


def _bases_file() -> _BasesFile:
    return tomlfile.read(RECIPES / "bases.toml", _BasesFile)


def base_name(stack: Stack, override: str | None) -> str | None:
    named = override or (stack.gpu.base_image if stack.gpu else None)
    return named or (None if base_lock.is_for_this_host() else _WHERE_NONE_IS_LOCKED)


def _first_digest_file(name: str) -> Path:
    """Returns the file that remembers the digest which an unpinned base had when first seen."""
    return paths.cache() / "base-digests" / quote(name, safe="")


def _digests(name: str) -> tuple[str | None, str | None]:
    """Returns the base's pinned digest and its required one: the pinned, or the first seen."""
    in_name = re.search(r"(?:^|@)(sha256:[0-9a-f]{64})$", name)
    pinned = in_name.group(1) if in_name else _bases_file().digests.get(name)
    if pinned:
        return pinned, pinned
    seen = _first_digest_file(name)
    if seen.exists():
        return pinned, seen.read_text(encoding="ascii").strip()
    return pinned, None


def _by_digest(name: str, digest: str | None) -> str:
    if digest is None or name.endswith(digest):
        return name
    return f"{parse_repository_tag(name)[0]}@{digest}"


def local_image(client: DockerClient, name: str) -> Image | None:
    try:
        return client.images.get(name)
    except ImageNotFound:
        return None


def archived_base(archive: Archive | None, name: str) -> ArchivedBase | None:
    """Returns the archive's copy of the base, unless another digest is required."""
    copy = archived_bases.find(archive, name) if archive else None
    return copy if copy and _digests(name)[1] in (None, copy.digest) else None


def _local_default(client: DockerClient) -> Base | None:
    image = local_image(client, default_base.image_name(base_lock.read()))
    if image is None:
        return None
    # Its layer's digest is the same in every engine, and its id differs with the image store.
    layer = image.attrs["RootFS"]["Layers"][-1]
    return Base(default_base.NAME, str(image.id), layer, verified=True)


def local_base(
    client: DockerClient, name: str | None, archive: Archive | None = None
) -> Base | None:
    """Returns the base if the engine has it. Raises MachineError if its digest has changed."""
    if name is None:
        return _local_default(client)
    pinned, wanted = _digests(name)
    image = local_image(client, name) or local_image(client, _by_digest(name, wanted))
    if image is None:
        copy = archived_base(archive, name)
        if not (copy and (image := local_image(client, copy.loaded_name))):
            return None
        # Only the archive says that this image had that digest, so it is not verified.
        return Base(name, str(image.id), copy.digest, verified=False)
    # An image that was made on this host has an id, and no digest from any registry.
    known = [*(d.partition("@")[2] for d in image.attrs.get("RepoDigests") or ()), str(image.id)]
    if wanted and wanted not in known:
        remedy = (
            f"change {RECIPES / 'bases.toml'}" if pinned else f"delete {_first_digest_file(name)}"
        )
        raise MachineError(
            f"the base {name} has drifted: it was {wanted} and is now {known[0]}; "
            f"restore it, or {remedy} to accept the new one"
        )
    return Base(name, str(image.id), wanted or known[0], verified=pinned is not None)


def obtain_base(
    client: DockerClient, name: str | None, stop: threading.Event, archive: Archive | None = None
) -> Base:
    """Returns the base. If it is missing, it is built, loaded from the archive or pulled.

    An unpinned digest is saved.
    """
    with file_lock(lock_file("bases"), stop):
        if not (base := local_base(client, name, archive)):
            if name is None:
                lock = base_lock.read()
                default_base.build(lock, default_base.image_name(lock), archive, stop)
            elif archive and (copy := archived_base(archive, name)):
                archived_bases.load(archive, copy, stop)
            else:
                _pull(name, archive, stop)
            base = local_base(client, name, archive)
        if base is None:
            raise MachineError(
                f"the engine was given {name or default_base.NAME} and does not have it"
            )
        if not base.verified:
            _first_digest_file(base.name).parent.mkdir(exist_ok=True)
            paths.write_atomically(_first_digest_file(base.name), base.digest + "\n")
    return base


def add_to_archive(
    client: DockerClient, name: str, archive: Archive, stop: threading.Event
) -> Archived:
    """Copies a named base into the archive, unless an intact copy with its digest is there."""
    copy = None
    with contextlib.suppress(MachineError):  # a damaged entry is written again
        copy = archived_base(archive, name)
    local, added = local_base(client, name), 0
    if not copy or archive.problem(copy.file) or (local and local.digest != copy.digest):
        base = obtain_base(client, name, stop)
        copy, added = archived_bases.save(archive, name, base.digest, base.image_id, stop), 1
    return Archived(name, 1, added, archive.path(copy.file).stat().st_size)


def _pull(name: str, archive: Archive | None, stop: threading.Event) -> None:
    # By digest once there is one: the tag may since have moved on in the registry.
    exact = _by_digest(name, _digests(name)[1])
    try:
        request = {"name": exact}
        installers.module(
            f"pulling {exact}", "provision.containers.transfer", "pull", request, stop
        )
    except MachineError as error:
        advice = "On a host that reaches no registry, take it from an archive: see docs/stacks.md"
        if archive:
            advice = (
                f"REPLICHECK_ARCHIVE does not hold {exact}. On a host that has this base, "
                "add it with `replicheck stacks archive --runtime docker`"
            )
        raise MachineError(f"{error}\n{advice}") from None
