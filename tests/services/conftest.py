"""The Docker engine, the base image, a registry and the browser, for the tests in this folder."""

import shutil
import socket
import subprocess
import threading
from dataclasses import dataclass

import pytest
from docker import DockerClient
from selenium import webdriver

from projects import lacking
from replicheck.model.stack import host_platform
from replicheck.provision.containers.bases import obtain_base
from replicheck.provision.containers.engine import connect
from replicheck.support.errors import MachineError
from samples import eventually


@pytest.fixture(scope="session")
def engine():
    try:
        client = connect()
    except MachineError as error:
        lacking(f"no Docker engine: {error}")
    yield client
    client.close()


@pytest.fixture(scope="session")
def base(engine):
    """The id of the default base."""
    if host_platform() != "linux-64":
        lacking("the default base is locked for linux-64")
    return obtain_base(engine, None, threading.Event()).image_id


@pytest.fixture
def in_docker(base):
    return ("--runtime", "docker")


@pytest.fixture(scope="module")
def browser():
    if not (driver := shutil.which("chromedriver")):
        lacking("the page is tested with chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_argument("--window-size=1400,900")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@dataclass
class Repository:
    name: str
    engine: DockerClient
    server: subprocess.Popen

    def stop(self):
        self.server.kill()
        self.server.wait()

    def forget(self):
        """Removes the repository's images from the engine."""
        for image in self.engine.images.list(name=self.name):
            self.engine.images.remove(image.id, force=True)


@pytest.fixture
def repository(engine, tmp_path):
    """An empty repository in a registry of this test's own."""
    if not shutil.which("docker-registry"):
        lacking("Debian's docker-registry is not installed")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    config = tmp_path / "registry.yml"
    config.write_text(
        f"version: 0.1\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
        f"storage: {{filesystem: {{rootdirectory: '{tmp_path}/registry'}}}}\n"
    )

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    name = f"127.0.0.1:{port}/base"
    with subprocess.Popen(
        ["docker-registry", "serve", config], stderr=subprocess.DEVNULL
    ) as server:
        repository = Repository(name, engine, server)
        try:
            eventually(listening)
            yield repository
        finally:
            repository.stop()
            repository.forget()
