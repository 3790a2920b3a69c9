import pytest

from desk import SYSTEMS, Desk
from samples import python_of


def pytest_itemcollected(item):
    """Each of these tests starts a few interpreters."""
    if "desk" in item.fixturenames:
        item.add_marker("medium")


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def jax_desk(desk):
    desk.stack = python_of("jax")
    return desk


@pytest.fixture(params=["namespaces", "no namespaces"])
def on_each_system(request, desk):
    """The desk of a user with no privilege, with and without user namespaces."""
    refused, desk.means = SYSTEMS[request.param]
    desk.without_privilege(refused)
    return desk
