"""The default base's lock, and what decides the bytes of a layer. None of it needs an engine."""

import io
import os
import shutil
import tarfile
import threading
from types import SimpleNamespace

import pytest

from replicheck.provision.containers import base_lock, bases, image_pruning
from replicheck.provision.containers.layer_tar import FORMAT, LayerTar
from replicheck.support.errors import MachineError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A copy of docker/base, on a host for which it is locked."""
    monkeypatch.setattr(base_lock, "FOLDER", shutil.copytree(base_lock.FOLDER, tmp_path / "base"))
    monkeypatch.setattr(base_lock, "host_platform", lambda: "linux-64")
    return base_lock.FOLDER


def add_package(folder):
    recipe = folder / "packages.toml"
    recipe.write_text(recipe.read_text().replace('"bash",', '"bash", "less",'))


def test_the_lock_is_up_to_date_and_names_no_host(folder):
    assert {"bash", "sysroot_linux-64"} <= base_lock.read().packages.keys()
    assert "://" not in (folder / "linux-64.lock.json").read_text()


def test_a_stale_or_damaged_lock_names_its_remedy(folder):
    add_package(folder)
    with pytest.raises(MachineError, match=r"older than packages\.toml; run .*stacks lock --base"):
        base_lock.read()
    (folder / "linux-64.lock.json").write_text("{")
    with pytest.raises(MachineError, match="is missing or damaged; run"):
        base_lock.read()


@pytest.mark.stacks
def test_a_renewed_lock_has_the_new_package(folder):
    add_package(folder)
    assert list(base_lock.renew(threading.Event())) == [folder / "linux-64.lock.json"]
    assert "less" in base_lock.read().packages


def test_a_host_without_a_lock_gets_a_base_from_a_registry(monkeypatch):
    stack = SimpleNamespace(gpu=None)
    assert bases.base_name(stack, None) is None
    monkeypatch.setattr(base_lock, "host_platform", lambda: "linux-aarch64")
    assert bases.base_name(stack, None) == "debian:bookworm-slim"


def test_an_image_is_current_only_with_its_lock_its_base_and_its_format():
    base = {"replicheck.base": base_lock.read().digest, "replicheck.format": FORMAT}
    stack = base | {"replicheck.lock": "a"}

    def is_current(labels, locks=("a",)):
        return image_pruning.is_current(SimpleNamespace(labels=labels), locks)

    assert is_current(base)
    assert is_current(stack)
    assert is_current({"replicheck.lock": "a", "replicheck.format": FORMAT}), "on a named base"
    assert not is_current(stack, ["b"])
    assert not is_current(stack | {"replicheck.base": "before it was renewed"})
    assert not is_current({"replicheck.lock": "a"})
    assert not is_current(base, []), "`stacks prune --all` keeps no lock"


def test_a_layer_does_not_depend_on_order_dates_permissions_or_hard_links(tmp_path):
    one, two, linked = (tmp_path / name for name in ("one", "two", "linked"))
    for path, mode in ((one, 0o600), (two, 0o664)):
        path.write_text("content")
        path.chmod(mode)
    os.utime(one, (1, 1))
    linked.hardlink_to(one)
    layer = LayerTar({"opt/a": str(one), "opt/b": str(linked)})
    assert layer.digest() == LayerTar({"opt/b": str(two), "opt/a": str(one)}).digest()
    content = b"".join(layer.chunks())
    assert len(content) == layer.size
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        found = [(member.name, member.mode, member.uid) for member in tar]
    assert found == [("opt", 0o755, 0), ("opt/a", 0o644, 0), ("opt/b", 0o644, 0)]
    one.write_text("grown since")
    with pytest.raises(MachineError, match="changed while it was read"):
        layer.digest()
