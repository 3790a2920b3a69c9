"""Base images and their digests, against the real engine and a real registry on loopback."""

import io
import secrets
import tarfile
import threading

import pytest

from replicheck.provision import prefix
from replicheck.provision.containers import bases, image_pruning
from replicheck.provision.containers.loading import use_marker
from replicheck.support.errors import MachineError
from samples import GUARD, RIGHT

pytestmark = pytest.mark.containers


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLICHECK_CACHE", str(tmp_path / "cache"))


def publish(engine, repository):
    """Push a new image as `repository:tag`, drop it from the engine, and return its digest."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(tarfile.TarInfo(secrets.token_hex(8)))
    engine.api.import_image_from_data(archive.getvalue(), repository.name, "tag")
    events = list(engine.api.push(repository.name, "tag", stream=True, decode=True))
    repository.forget()
    return events[-1]["aux"]["Digest"]


def obtain(engine, name):
    return bases.obtain_base(engine, name, threading.Event())


def test_the_first_digest_is_recorded_and_held_to(engine, repository):
    name = f"{repository.name}:tag"
    first = publish(engine, repository)
    base = obtain(engine, name)
    assert (base.digest, base.verified) == (first, False)

    second = publish(engine, repository)
    assert obtain(engine, name) == base, "a tag that moved in the registry must not be followed"

    engine.images.pull(name)
    with pytest.raises(MachineError, match=f"has drifted: it was {first} and is now {second}"):
        obtain(engine, name)


def test_a_digest_given_beforehand_is_verified(engine, repository, tmp_path, monkeypatch):
    digest = publish(engine, repository)
    publish(engine, repository)
    assert obtain(engine, f"{repository.name}@{digest}").verified
    (tmp_path / "bases.toml").write_text(f'[digests]\n"{repository.name}:tag" = "{digest}"')
    monkeypatch.setattr(bases, "RECIPES", tmp_path)
    base = obtain(engine, f"{repository.name}:tag")
    assert (base.digest, base.verified) == (digest, True)


def test_a_base_that_cannot_be_pulled_is_an_error_that_names_the_remedy(project, repository):
    project.case("sample", GUARD, fixed=RIGHT)
    result = project.run("--runtime", "docker", "--base-image", f"{repository.name}:absent")
    assert (result.code, set(result.verdicts.values())) == (3, {"error"})
    assert "take it from an archive" in result.stdout


def test_no_engine_is_an_error(project):
    project.case("sample", GUARD, fixed=RIGHT)
    project.env["DOCKER_HOST"] = f"unix://{project.folder}/no.sock"
    result = project.run("--runtime", "docker")
    assert (result.code, set(result.verdicts.values())) == (3, {"error"})
    assert "reaching the Docker engine failed" in result.stdout
    doctor = project.command("doctor", "--device-kind", "cpu")
    assert doctor.code == 3
    assert "Install and start Docker Engine" in doctor.stdout


@pytest.mark.stacks
@pytest.mark.slow
def test_an_unverified_base_is_marked_and_its_image_pruned_once_unlocked(project, engine, base):
    name = f"replicheck-test-base:{secrets.token_hex(4)}"
    engine.images.get(base).tag(name)
    folder = project.folder / "stacks/Tiny"
    folder.mkdir(parents=True)
    (folder / "stack.toml").write_text('format = 1\npython = "3.12"\nrequirements = ["six"]')
    try:
        assert project.command("stacks", "lock", "Tiny", "--cases", "cases").code == 0
        options = ("--cases", "cases", "--runtime", "docker")
        built = project.command("stacks", "build", "Tiny", *options, "--base-image", name)
        assert f"The base {name} is unverified: it is held to {base}" in built.stderr
        image = built.stdout.split()[1]
        ours = engine.images.get(image)
        assert image_pruning.is_current(ours, {ours.labels["replicheck.lock"]})
        assert not image_pruning.is_current(ours, {"another lock"})
        with prefix.in_use(use_marker(image)):
            assert list(image_pruning.prune_images(engine, lambda i: i != ours)) == [(image, False)]
        assert list(image_pruning.prune_images(engine, lambda i: i != ours)) == [(image, True)]
        assert bases.local_image(engine, image) is None
        assert not engine.volumes.list(filters={"name": image[-16:]})
    finally:
        engine.images.remove(name)
