"""An image that is built from an archive, with an empty cache, no base and no network."""

import io
import secrets
import shutil

import pytest
from local_index import serve
from made_up_stacks import add_stack, offline

from replicheck.provision.containers import bases, images
from replicheck.provision.containers.stack_files import PREFIX

pytestmark = [pytest.mark.stacks, pytest.mark.containers]


@pytest.fixture
def archived(project, engine, base, repository):
    """Archives the stack `one` with a base from a registry, which is then stopped.

    Returns the base's name, its digest in the registry, and the file that only it has.
    """
    mark, name = f"/{secrets.token_hex(8)}", f"{repository.name}:tag"
    recipe = io.BytesIO(f"FROM {base}\nRUN touch {mark}".encode())
    engine.images.build(fileobj=recipe, tag=name, rm=True, network_mode="none")
    digest = list(engine.api.push(name, stream=True, decode=True))[-1]["aux"]["Digest"]
    repository.forget()
    project.env["REPLICHECK_CACHE"] = str(project.folder / "online")
    with serve(project.folder / "index") as index:
        add_stack(project, "one", {n: index.publish(n, "1") for n in ("common", "one", "cuda")})
        project.env["UV_DEFAULT_INDEX"] = index.url
        result = project.command("stacks", "archive", "kept", "one", *flags(name))
    assert result.code == 0, result.stderr
    assert result.stdout.splitlines()[-1].startswith(name)
    repository.stop()
    repository.forget()
    assert bases.local_image(engine, name) is None
    project.env |= {"REPLICHECK_CACHE": str(project.folder / "cache"), "REPLICHECK_ARCHIVE": "kept"}
    before = {image.id for image in engine.images.list()}
    yield name, digest, mark
    for start in ("replicheck-stack:one-", "replicheck-archived-base:"):
        for image in engine.images.list():
            for tag in image.tags:
                if image.id not in before and tag.startswith(start):
                    images.remove_volumes(engine, tag)
                    engine.images.remove(tag)
    for part in ("cache", "kept"):
        shutil.rmtree(project.folder / part, ignore_errors=True)


def flags(base):
    return ("--cases", "cases", "--runtime", "docker", "--base-image", base)


def test_an_image_builds_with_an_empty_cache_no_base_and_no_network(project, engine, archived):
    name, digest, mark = archived
    doctor = offline(project, "doctor", "--device-kind", "cpu", *flags(name))
    assert f"{name} is in REPLICHECK_ARCHIVE" in doctor.stdout
    result = offline(project, "stacks", "build", "one", *flags(name))
    assert result.code == 0, result.stderr
    assert f"is unverified: it is held to {digest}" in result.stderr
    image = result.stdout.split()[1]
    command = [f"{PREFIX}/bin/python", "-c", f"import one, ssl; print(open({mark!r}).name)"]
    assert (
        engine.containers.run(image, command, network="none", remove=True).decode() == mark + "\n"
    )
    again = offline(project, "stacks", "build", "one", *flags(name))
    assert (again.stdout, "Stacks to build" in again.stderr) == (result.stdout, False)


@pytest.mark.slow
def test_a_base_that_is_damaged_or_not_archived_is_an_error(project, engine, archived):
    name, _, _ = archived
    again = offline(project, "stacks", "archive", "kept", "one", *flags(name))
    assert (again.code, again.stdout.count("; 0 added")) == (0, 2)

    other = offline(project, "stacks", "build", "one", *flags(f"{name}2"))
    assert (other.code, f"REPLICHECK_ARCHIVE does not hold {name}2" in other.stderr) == (3, True)
    lost = offline(project, "stacks", "archive", "kept", "one", *flags(f"{name}2"))
    assert (lost.code, f"the base {name}2 could not be archived" in lost.stderr) == (3, True)

    (saved,) = project.folder.glob("kept/*/base.tar")
    with saved.open("ab") as file:
        file.write(bytes(512))  # the engine would still load it
    result = offline(project, "stacks", "build", "one", *flags(name))
    assert (result.code, f"{saved} is damaged" in result.stderr) == (3, True)
    doctor = offline(project, "doctor", "--device-kind", "cpu", *flags(name))
    assert (doctor.code, "base" in doctor.stdout.splitlines()[-1].rpartition(":")[2]) == (3, True)

    (entry,) = project.folder.glob("kept/bases/*")
    entry.write_text("{")
    result = offline(project, "stacks", "build", "one", *flags(name))
    assert (result.code, f"{entry} is damaged" in result.stderr) == (3, True)


@pytest.mark.slow
def test_an_archived_base_never_replaces_the_one_that_a_host_is_held_to(project, archived):
    name, _, _ = archived
    (first_seen,) = project.folder.glob("online/base-digests/*")
    held = project.folder / "cache/base-digests" / first_seen.name
    held.parent.mkdir(parents=True)
    held.write_text(f"sha256:{'0' * 64}\n")
    result = offline(project, "stacks", "build", "one", *flags(name))
    assert (result.code, "REPLICHECK_ARCHIVE does not hold" in result.stderr) == (3, True)
