"""A script's sandbox with `--runtime docker`, and with replicheck itself in a default container."""

import os
import sys
from pathlib import Path

import pytest
from sandbox.test_files import SAVES, every_kind_of_change
from sandbox.test_network import download_is_kept, store  # noqa: F401

from desk import Desk, ran_to_its_end
from replicheck.support import paths
from samples import ROOT, eventually

pytestmark = [pytest.mark.stacks, pytest.mark.containers]


@pytest.fixture
def desk(tmp_path, in_docker):
    desk = Desk(tmp_path)
    desk.stack, desk.flags, desk.means = "jax", list(in_docker), "read-only mounts"
    desk.env["REPLICHECK_CACHE"] = str(paths.cache())
    return desk


def test_every_kind_of_change_is_private(desk):
    every_kind_of_change(desk)


def test_the_script_has_a_home_though_nothing_of_it_is_mounted(desk):
    ran_to_its_end(desk.check("import os; open(os.path.expanduser('~/new'), 'w')"))


def test_with_network_a_download_is_kept(desk, store):  # noqa: F811
    download_is_kept(desk, store)


def test_a_kill_changes_nothing_and_leaves_no_private_file(desk):
    desk.fill("model")
    with desk.waiting_check(SAVES) as command, desk.watching():
        assert list(desk.tmp.glob("*/private/*/model"))
        command.kill()
        eventually(lambda: not list(desk.tmp.glob("*/private")))
    desk.check("")  # which removes the container, and finds the temporary folder empty


IN_A_CONTAINER = """
import os, sys
folders = [*sys.argv[1].split(os.pathsep), *(f for f in ("/usr", "/etc", "/lib", "/lib64", "/bin") if os.path.isdir(f))]
mounts = [word for folder in folders for word in ("-v", f"{os.path.realpath(folder)}:{folder}:ro")]
variables = [word for name in ("HOME", "TMPDIR", "REPLICHECK_CACHE") for word in ("-e", name)]
desk = os.path.dirname(os.getcwd())
os.execvp("docker", ["docker", "run", "--rm", "--network=none", "--user=65534:65534", *mounts, *variables,
                     "-v", f"{desk}:{desk}", "-w", os.getcwd(), sys.argv[2], sys.executable, "-m", "replicheck", *sys.argv[3:]])
"""


def test_inside_a_default_container_landlock_protects_the_files(tmp_path, engine):
    """The image is empty, and the container gets the host's programs."""
    desk = Desk(tmp_path)
    desk.means, desk.belongs_to_nobody = "Landlock", True
    engine.api.import_image_from_data(bytes(1024), repository="replicheck-test-empty")
    own = os.pathsep.join(map(str, {Path(sys.base_prefix), Path(sys.prefix), ROOT}))
    desk.project.program = ["-c", IN_A_CONTAINER, own, "replicheck-test-empty"]
    try:
        every_kind_of_change(desk)
    finally:
        engine.images.remove("replicheck-test-empty")
