"""Images that share their CUDA layers, and the pruning of old `latest`, on the real engine."""

import contextlib
import secrets
import shutil
import subprocess

import pytest
from local_index import serve

from replicheck.provision import prefix
from replicheck.provision.containers import image_pruning, images
from replicheck.provision.containers.loading import use_marker
from replicheck.provision.containers.stack_files import PREFIX
from samples import GUARD, RIGHT

pytestmark = [pytest.mark.stacks, pytest.mark.containers]

# Bytecode and the installers' notes are not copied. The wheels' own files are, unchanged.
LIST_FILES = (
    "cd $0 && find . \\( -name __pycache__ -o -name conda-meta -o -name 'replicheck*.json' \\) "
    "-prune -o -printf '%y %p %l\\n' && find . -path '*/nvidia/*' -type f -exec md5sum {} +"
)


@pytest.fixture
def index(project, engine, monkeypatch):
    """An index with made-up frameworks, and a cache of this test's own."""
    project.case("sample", GUARD, fixed=RIGHT)
    monkeypatch.setenv("REPLICHECK_CACHE", str(project.folder / "cache"))
    with serve(project.folder / "index") as index:
        for name in ("tensorflow", "tensorflow-cpu", "keras"):
            index.publish(name, "90")
        index.publish("clu", "0.0.12")
        publish_library(index, "cufft", "1")
        project.env |= {
            "UV_DEFAULT_INDEX": index.url,
            "REPLICHECK_CACHE": str(project.folder / "cache"),
        }
        yield index
    prune_own_images(engine)
    shutil.rmtree(project.folder / "cache", ignore_errors=True)


def publish_library(index, name, version):
    files = {f"nvidia/{name}/lib/{name}.so": secrets.token_hex(2**19)}
    index.publish(f"nvidia-{name}-cu12", version, more=files)


def night(project, index, version, *flags):
    """Runs on a `latest` with a new JAX and cuDNN, and returns the stack's record.

    The made-up JAX computes nothing, so the cell is an error, but only once its stack is built.
    """
    publish_library(index, "cudnn", version)
    index.publish("jax", version, "nvidia-cufft-cu12", f"nvidia-cudnn-cu12=={version}")
    result = project.run("--stack", "latest", "--devices", "1", *flags)
    (stack,) = result.record["stacks"].values()
    assert stack["packages"]["jax"] == version
    return stack


def own_images(engine):
    return [image for image in engine.images.list() if images.is_from_this_cache(image)]


def prune_own_images(engine):
    """Prunes as `stacks prune` does, but keeps the images that were there before the test."""
    return dict(image_pruning.prune_images(engine, lambda i: not images.is_from_this_cache(i)))


def in_cache(project):
    """The JAX of each built stack, and the number of cuDNN's unpacked downloads."""
    cache = project.folder / "cache"
    stacks = sorted(path.name.split("-")[-2] for path in cache.glob("stacks/*"))
    return stacks, len(list(cache.glob("downloads/uv/archive-*/*/nvidia/cudnn")))


def test_images_share_layers_and_old_latest_is_pruned(project, engine, base, in_docker, index):
    before = images.stored_layers(engine)
    first, second = (night(project, index, v, *in_docker)["image"] for v in ("90", "91"))
    one, two = (engine.images.get(name).attrs["RootFS"]["Layers"] for name in (first, second))
    of_base = len(engine.images.get(base).attrs["RootFS"]["Layers"])
    assert [a == b for a, b in zip(one, two, strict=True)][of_base:] == [True, False, False]
    sizes = [step["Size"] for step in engine.images.get(second).history() if step["Size"]]
    assert [2**20 <= size < 2**20 + 2**16 for size in sizes[1:3]] == [True, True], sizes
    assert not engine.volumes.list(filters={"name": second[-16:]}), "it would share nothing"

    (built,) = project.folder.glob("cache/stacks/*-jax91-*")
    on_host = subprocess.check_output(["sh", "-c", LIST_FILES, built])
    in_image = engine.containers.run(
        second, ["sh", "-c", LIST_FILES, PREFIX], user="65534", network="none", remove=True
    )
    assert sorted(in_image.splitlines()) == sorted(on_host.splitlines())

    third = night(project, index, "92", *in_docker)["image"]
    names = {name for image in own_images(engine) for name in image.tags}
    assert {first, second, third} & names == {second, third}
    assert len(images.stored_layers(engine) - before) == 3, "one cuFFT, and two of cuDNN"
    assert in_cache(project) == (["jax91", "jax92"], 2)

    with prefix.in_use(use_marker(third)):
        pruned = prune_own_images(engine)
    assert (pruned[second], pruned[third]) == (True, False)
    assert len(images.stored_layers(engine) - before) == 2
    prune_own_images(engine)
    assert not [i for i in engine.images.list(all=True) if images.is_from_this_cache(i)]


@pytest.mark.slow
def test_a_local_run_prunes_old_latest_but_never_one_in_use(project, index):
    night(project, index, "90")
    (oldest,) = project.folder.glob("cache/stacks/*")
    with contextlib.ExitStack() as held:
        held.enter_context(prefix.in_use(oldest))
        for version in ("91", "92", "93"):
            night(project, index, version)
    assert in_cache(project) == (["jax90", "jax92", "jax93"], 3)
    assert project.command("stacks", "prune").code == 0
    assert in_cache(project) == ([], 0)
    again = project.run("--stack", "latest", "--devices", "1")
    assert "could not be built" not in again.stdout
    assert in_cache(project) == (["jax93"], 1)
