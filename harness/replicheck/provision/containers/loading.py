"""Gives the engine a new image, and holds the scratch folder in which its files are prepared."""

import contextlib
import dataclasses
import json
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from replicheck.provision import installers, prefix
from replicheck.provision.containers.image_tar import NewImage

LOCK_LABEL = "replicheck.lock"  # the digest of the lock that the image was made from
FORMAT_LABEL = "replicheck.format"


def use_marker(name: str) -> Path:
    """Returns the path to pass to `prefix.in_use` while a run needs the image."""
    return Path(f"image-{name.rpartition('-')[2]}")


@contextlib.contextmanager
def scratch_folder(name: str, stop: threading.Event) -> Iterator[Path]:
    """Yields an empty folder to the one process that is building this image.

    It is a draft among the prefixes, so `stacks prune` removes one that a killed build left.
    """
    marker = use_marker(name)
    start = f"{marker}{prefix.DRAFT}"
    prefix.prefixes().mkdir(parents=True, exist_ok=True)
    for abandoned in prefix.prefixes().glob(f"{start}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with (
        prefix.in_use(marker, stop=stop),
        tempfile.TemporaryDirectory(dir=prefix.prefixes(), prefix=start) as folder,
    ):
        yield Path(folder)


def load(image: NewImage, scratch: Path, stop: threading.Event) -> None:
    description = scratch / "image.json"
    description.write_text(json.dumps(dataclasses.asdict(image)), encoding="utf-8")
    request = {"description": str(description)}
    installers.module(
        f"building {image.name}", "provision.containers.transfer", "build", request, stop
    )
