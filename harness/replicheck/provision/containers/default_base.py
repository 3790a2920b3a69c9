"""Builds the default base from its locked packages. It needs no registry and no root."""

import threading

from replicheck.model.lock import Lock
from replicheck.model.stack import host_platform
from replicheck.provision import installers
from replicheck.provision.archive import Archive
from replicheck.provision.containers import base_files, loading
from replicheck.provision.containers.image_tar import NewImage
from replicheck.provision.containers.layer_tar import FORMAT
from replicheck.support import digests
from replicheck.support.errors import MachineError

NAME = "replicheck-base"
NAME_START = f"{NAME}:locked-"
BASE_LABEL = "replicheck.base"  # the digest of the base's lock, which a stack's image inherits

_ARCHITECTURES = {"linux-64": "amd64", "linux-aarch64": "arm64"}
_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"


def image_name(lock: Lock) -> str:
    return NAME_START + digests.of_data([lock.digest, FORMAT])[:16]


def build(lock: Lock, name: str, archive: Archive | None, stop: threading.Event) -> None:
    """Gives the engine the base under this name. Its files come from the archive if it has them."""
    source = archive if archive and archive.holds(lock) else None
    if source:
        source.verify(lock, stop)
    with loading.scratch_folder(name, stop) as scratch:
        installed = scratch / "installed"
        try:
            # Not from the cache's downloads: every file is then fresh from a checked package, and
            # glibc's 450 MB of locales do not stay on the disk.
            installers.install_conda(
                lock.conda, installed, base_files.CONDA_PREFIX, stop, source, scratch / "downloads"
            )
        except installers.CallFailed as error:
            advice = "On a host without internet, take them from an archive: see docs/stacks.md"
            if archive and not source:
                advice = (
                    "REPLICHECK_ARCHIVE does not hold them. Add them with `replicheck stacks "
                    "archive --runtime docker`, or name a base that it holds with --base-image"
                )
            raise MachineError(
                f"the packages of the default base could not be installed: {error.output}\n{advice}"
            ) from None
        image = NewImage(
            name=name,
            base_id=None,
            architecture=_ARCHITECTURES[host_platform()],
            layers=[base_files.arrange(installed, scratch / "root", stop)],
            labels={BASE_LABEL: lock.digest, loading.FORMAT_LABEL: FORMAT},
            variables=[_PATH],
            created="1980-01-01T00:00:00Z",  # so that its id is the same each time too
        )
        loading.load(image, scratch, stop)
