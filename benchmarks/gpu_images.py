"""Measures the disk of the modern GPU images: `gpu_images.py [BASE_IMAGE]`. Exits 1 past 40 GB.

It builds the image of every stack that locks CUDA wheels, which needs no GPU. It then adds up the
engine's own sizes of their layers, each stored layer once, and of their volumes.
"""

import contextlib
import sys
import threading

from replicheck.catalog.catalog import Catalog
from replicheck.execute.options import RunOptions
from replicheck.provision.containers.engine import connect

BUDGET = 40e9


def main(base_image: str | None = None) -> int:
    catalog = Catalog()
    stacks = [catalog.stack(folder.name, "gpu") for folder in catalog.stack_folders]
    options = RunOptions("docker", "gpu", base_image)
    with contextlib.closing(options.open_runtime(threading.Event())) as runtime:
        names = [runtime.prepare(s)["image"] for s in stacks if s.lock and s.lock.has_cuda]
    if not names:
        sys.exit("no stack has a GPU lock for this platform")
    engine = connect()
    # The engine stores a layer once for each list of layers below it.
    stored: dict[tuple[object, ...], int] = {}
    apart = 0
    for name in names:
        below: tuple[object, ...] = ()
        for step in reversed(engine.images.get(name).history()):
            below = (*below, step["CreatedBy"])  # it is the layer's digest
            stored[below] = step["Size"]
            apart += step["Size"]
    volumes = [v for v in engine.df()["Volumes"] or () if any(n[-16:] in v["Name"] for n in names)]
    together = sum(stored.values()) + sum(volume["UsageData"]["Size"] for volume in volumes)
    info = engine.info()
    print(f"Docker {info['ServerVersion']}, storage driver {info['Driver']}")
    print(f"{len(names)} images: {together / 1e9:.1f} GB together, {apart / 1e9:.1f} GB unshared")
    return together > BUDGET


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
