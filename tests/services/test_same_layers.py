"""One lock gives the same layers on any host. Here the hosts are two caches and two set-ups."""

import io
import json
import os
import shutil
import tarfile

import pytest
from local_index import serve
from made_up_stacks import add_stack, offline

from replicheck.provision.containers import base_lock, default_base, image_tar, images
from replicheck.provision.containers.image_tar import NewImage
from replicheck.provision.containers.stack_files import PREFIX

pytestmark = [pytest.mark.stacks, pytest.mark.containers]

FLAGS = ("--cases", "cases", "--runtime", "docker")
SITE = "lib/python3.12/site-packages"
SCRIPT = {"same-1.dist-info/entry_points.txt": "[console_scripts]\nsame = platform:python_version"}


def remove(engine, name):
    images.remove_volumes(engine, name)
    engine.images.remove(name)


@pytest.fixture
def index(project):
    """An index with the wheels of the stack `same`. One has a script."""
    with serve(project.folder / "index") as index:
        wheels = {name: index.publish(name, "1") for name in ("common", "cuda")}
        wheels["same"] = index.publish("same", "1", more=SCRIPT)
        add_stack(project, "same", wheels)
        project.env["UV_DEFAULT_INDEX"] = index.url
        project.env["REPLICHECK_CACHE"] = str(project.folder / "cache")
        yield index
    for folder in project.folder.glob("cache*"):
        shutil.rmtree(folder)


@pytest.mark.slow
def test_two_hosts_build_the_same_layers(project, engine, base, index):
    """The second has an archive for its index, and another path, umask, locale and time."""
    first = project.command("stacks", "build", "same", *FLAGS).stdout.split()[1]
    layers = engine.images.get(first).attrs["RootFS"]["Layers"]
    remove(engine, first)
    assert project.command("stacks", "archive", "cache-kept", "same", *FLAGS[:2]).code == 0
    project.env |= {
        "REPLICHECK_CACHE": str(project.folder / f"cache é {'long' * 30}"),
        "REPLICHECK_ARCHIVE": "cache-kept",
        "LC_ALL": "C",
        "TZ": "Asia/Tokyo",
        "PYTHONOPTIMIZE": "1",
    }
    umask = os.umask(0o077)
    try:
        second = offline(project, "stacks", "build", "same", *FLAGS)
    finally:
        os.umask(umask)
    assert second.stdout.split()[1:] == [first], second.stderr
    try:
        assert engine.images.get(first).attrs["RootFS"]["Layers"] == layers
        script = f"{PREFIX}/bin/same; {PREFIX}/bin/python -v -c 'import json, same'"
        printed = engine.containers.run(
            first, ["sh", "-c", script], user="4321", network="none", remove=True, stderr=True
        ).decode()
    finally:
        remove(engine, first)
    assert printed.startswith("3.12."), "the script finds its Python"
    assert f"{PREFIX}/lib/python3.12/json/__pycache__/__init__.cpython-312.pyc matches" in printed
    assert "stale" not in printed


@pytest.mark.slow
def test_a_file_that_was_edited_in_the_prefix_gets_into_no_image(project, base, index):
    built = project.command("stacks", "build", "same", *FLAGS[:2]).stdout.split()[1]
    for path in (f"{built}/{SITE}/same-1.dist-info/METADATA", f"{built}/lib/python3.12/this.py"):
        with open(path, "r+b") as file:
            original = file.read()
            os.pwrite(file.fileno(), original.swapcase(), 0)
            result = project.command("stacks", "build", "same", *FLAGS)
            os.pwrite(file.fileno(), original, 0)
        assert (result.code, f"{path} was changed after" in result.stderr) == (3, True)


@pytest.mark.slow
def test_the_base_is_the_same_from_an_archive_with_no_network(project, engine, base, index):
    archived = project.command("stacks", "archive", "cache-kept", "same", *FLAGS)
    assert archived.stdout.splitlines()[-1].startswith("replicheck-base  "), archived.stderr
    name = default_base.image_name(base_lock.read())
    engine.images.get(base).tag("replicheck-test-base:aside")
    engine.images.remove(name)
    umask = os.umask(0o077)
    try:
        lacking = offline(project, "stacks", "build", "same", *FLAGS)
        assert (lacking.code, "the default base could not be" in lacking.stderr) == (3, True)
        project.env["REPLICHECK_ARCHIVE"] = "cache-kept"
        doctor = offline(project, "doctor", "--device-kind", "cpu", *FLAGS)
        assert "replicheck-base is in REPLICHECK_ARCHIVE" in doctor.stdout
        result = offline(project, "stacks", "build", "same", *FLAGS)
        assert result.code == 0, result.stderr
        remove(engine, result.stdout.split()[1])
        assert engine.images.get(name).id == base
    finally:
        os.umask(umask)
        engine.images.get(base).tag(name)
        engine.images.remove("replicheck-test-base:aside")


def test_a_stream_with_every_layer_makes_the_same_image(engine, base, tmp_path):
    """The containerd store is sent the base's layers too. Docker's own store is not."""
    (tmp_path / "file").write_text("content")
    layers = [{"opt/a": str(tmp_path / "file")}, {"opt/b": str(tmp_path / "file")}]
    image = NewImage("replicheck-test:whole", base, "amd64", layers, {}, [], "1980-01-01T00:00:00Z")
    whole = b"".join(image_tar.stream(engine, image, is_complete=True))
    with tarfile.open(fileobj=io.BytesIO(whole)) as sent:
        (entry,) = json.load(sent.extractfile("manifest.json"))
        assert [sent.getmember(path).size > 0 for path in entry["Layers"]] == [True] * 3
    (loaded,) = engine.images.load(whole)
    try:
        short = b"".join(image_tar.stream(engine, image, is_complete=False))
        with tarfile.open(fileobj=io.BytesIO(short)) as sent:
            assert sent.getnames() == ["2.tar", "config.json", "manifest.json"]
            assert sent.extractfile("config.json").read() in whole
        # It raises unless the status is 0. The engine's log can lose a last line without an end.
        both = ["sh", "-c", 'test "$(cat /opt/a /opt/b)" = contentcontent']
        engine.containers.run(loaded, both, network="none", remove=True)
    finally:
        engine.images.remove(image.name)
