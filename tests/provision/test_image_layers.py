"""Which files go into shared layers, and what the images need of the engine's disk."""

import subprocess
import sys
from pathlib import Path

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.provision import pruning
from replicheck.provision.containers import layers, storage

pytestmark = pytest.mark.skipif(
    bool(Catalog().stack("jax", "gpu").unavailable), reason="no GPU lock for this platform"
)

CLASSIC = {"Driver": "overlay2", "DockerRootDir": "/docker"}
SITE = "lib/python3.12/site-packages"


def lock_of(name, kind="gpu"):
    return Catalog().stack(name, kind).lock


def own_layers(name, beside):
    others = {layer.key for layer in layers.shared_layers(lock_of(beside), "base")}
    planned = layers.shared_layers(lock_of(name), "base")
    return [layer.release.name for layer in planned if layer.key not in others]


def test_stacks_differ_only_in_their_top_layers():
    assert own_layers("tf2.19-keras3.6", beside="tf2.19-keras3.10") == []
    assert own_layers("jax0.5.0", beside="jax") == ["jax-cuda12-pjrt", "jaxlib"]
    assert layers.shared_layers(lock_of("current", "cpu"), "base") == []
    on_two_bases = (layers.shared_layers(lock_of("jax"), base)[0].key for base in "ab")
    assert len(set(on_two_bases)) == 2


def test_a_layer_has_only_files_that_are_the_same_in_every_prefix(tmp_path):
    records = {
        "nvidia_cufft_cu12-1": ["nvidia/fft.so", "nvidia/both.h", "nvidia/a.pyc", "../../../bin/x"],
        "other-1": ["nvidia/both.h"],
    }
    for package, paths in records.items():
        record = tmp_path / SITE / f"{package}.dist-info/RECORD"
        record.parent.mkdir(parents=True)
        rows = "".join(f"{path},sha256=h,1\n" for path in paths)
        record.write_text(f"{rows}{package}.dist-info/RECORD,,\n")
    (tmp_path / "lib/python3.1").symlink_to("python3.12")  # as conda makes it
    lowest = layers.shared_layers(lock_of("jax"), "base")[:1]
    assert layers.files_of(lowest, tmp_path) == [[f"{SITE}/nvidia/fft.so"]]


def test_a_shared_layer_is_counted_once_and_one_in_the_engine_not_at_all():
    builds = [(lock_of(f"tf2.19-keras3.{minor}"), "base") for minor in (6, 7, 8, 9, 10)]
    (one,) = storage.disk_needs(CLASSIC, builds[:1], []).values()
    (five,) = storage.disk_needs(CLASSIC, builds, []).values()
    assert one < five < 1.3 * one
    keys = [layer.key for layer in layers.shared_layers(*builds[0])]
    (beside_those,) = storage.disk_needs(CLASSIC, builds[1:2], keys).values()
    assert beside_those < one / 5


def test_the_containerd_store_is_on_the_disk_of_the_engines_containerd(tmp_path):
    config, socket = tmp_path / "config.toml", str(tmp_path / "socket")
    config.write_text(f'root = "/elsewhere"\n[grpc]\naddress = "{socket}"\n')
    info = CLASSIC | {
        "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]],
        "Containerd": {"Address": socket},
    }
    builds = [(lock_of("jax"), "base")]
    (tmp_path / "containerd").symlink_to(sys.executable)  # a process of that name, and its flags
    command = [tmp_path / "containerd", "-c", "print(flush=True); input()", f"--config={config}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        needs = storage.disk_needs(info, builds, [])
        process.communicate(b"\n")
    assert needs[Path("/elsewhere")] > needs[Path("/docker")] == 0
    assert sum(needs.values()) > sum(storage.disk_needs(CLASSIC, builds, []).values())


@pytest.mark.parametrize(
    ("name", "is_latest"),
    [
        ("latest-tensorflow2.22.0-keras3.16.0-jax0.12.1", True),
        ("latest-tensorflow2.22.0-keras3.16.0-jax0.12.1_keras3.12.0", False),
        ("latest-team2", False),
        ("latest", False),
    ],
)
def test_only_what_latest_made_is_pruned_by_a_run(name, is_latest):
    assert pruning.is_latest(name) == is_latest
