"""The default base on the real engine: what scripts need of it, and what NVIDIA's toolkit does."""

import platform
import shutil
import subprocess

import pytest
from docker.types import Mount

from projects import lacking
from replicheck.provision.containers.stack_files import PREFIX
from samples import GUARD, RIGHT

pytestmark = [pytest.mark.stacks, pytest.mark.containers]

USES_THE_SYSTEM = """
import ctypes, ctypes.util, locale, socket, subprocess, tempfile

def output(command):
    return subprocess.check_output(command, shell=True, text=True).strip()

assert output("/usr/bin/env bash -c 'echo a b' | grep a | sed s/a/c/ | awk '{print $1}'") == "c"
assert output("echo kept > a && tar czf a.tgz a && rm a && tar xzf a.tgz && cat a") == "kept"
assert output("ldd /usr/bin/* /usr/lib64/*.so.* 2>&1 | grep 'not found' || true") == ""
assert output("find /etc /usr -xtype l") == ""
assert output("f2py -v") == __import__("numpy").__version__
assert locale.setlocale(locale.LC_ALL, "") == "C.UTF-8"
assert socket.gethostbyname("localhost") == "127.0.0.1"
tempfile.TemporaryFile(dir="/tmp").close()
for name in ("c", "m", "z", "stdc++", "gomp", "crypt"):
    assert ctypes.CDLL(ctypes.util.find_library(name) or name)
"""
DRIVER = "libcuda.so.999.1"
CALLS_THE_DRIVER = "import ctypes, os; print(os.getuid(), ctypes.CDLL('libcuda.so.1').cuInit(0))"
LDCONFIG = "/run/host-ldconfig -f /etc/ld.so.conf -C /etc/ld.so.cache"
DEBIANS = f"/usr/lib/{platform.machine()}-linux-gnu"
# The folder in which the toolkit mounts the driver, and what it then does in the container's root.
# The legacy hook picks /usr/lib64 where there is no /etc/debian_version. CDI keeps the host's path.
HOOKS = {
    "legacy": ("/usr/lib64", f"test ! -e /etc/debian_version && {LDCONFIG} /usr/lib64 /usr/lib"),
    "CDI on Red Hat": ("/usr/lib64", LDCONFIG),
    "CDI on Debian": (DEBIANS, f"echo {DEBIANS} > /etc/ld.so.conf.d/00-nvcr-1.conf && {LDCONFIG}"),
}


def test_a_script_finds_the_programs_and_libraries_of_a_linux_system(project, in_docker):
    project.case("sample", GUARD, fixed=USES_THE_SYSTEM + RIGHT)
    result = project.run("--devices", "1", *in_docker)
    assert result.verdicts == {("fixed", 1): "passed"}, result.stdout


def test_the_driver_loads_once_it_is_put_in_as_the_toolkit_does(project, engine, in_docker):
    """The library is a stand-in with the driver's name. No GPU takes part."""
    ldconfig = shutil.which("ldconfig.real", path="/sbin") or shutil.which("ldconfig", path="/sbin")
    if not (shutil.which("cc") and ldconfig):
        lacking("the stand-in for the driver needs cc and ldconfig")
    driver = project.folder / DRIVER
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", driver, "-xc", "-"]
    subprocess.run(build, input=b"int cuInit(unsigned flags) { return 77; }", check=True)
    driver.chmod(0o755)
    image = project.command("stacks", "build", "jax", *in_docker).stdout.split()[1]
    for name, (folder, hook) in HOOKS.items():
        mounts = [
            Mount(f"{folder}/{DRIVER}", str(driver), "bind", read_only=True),
            Mount("/run/host-ldconfig", ldconfig, "bind", read_only=True),
        ]
        container = engine.containers.run(
            image, ["sleep", "600"], mounts=mounts, network_mode="none", detach=True
        )
        try:
            call = [f"{PREFIX}/bin/python", "-c", CALLS_THE_DRIVER]
            assert b"cannot open shared object" in container.exec_run(call, user="4321").output
            # An older CDI hook does nothing without this cache.
            refreshed = container.exec_run(["sh", "-c", f"test -f /etc/ld.so.cache && {hook}"])
            assert refreshed.exit_code == 0, (name, refreshed.output)
            assert container.exec_run(call, user="4321").output == b"4321 77\n", name
            listed = container.exec_run(["ldconfig", "-p"], user="4321").output
            assert (b"libcuda.so.1" in listed, b"libstdc++.so.6" in listed) == (True, True), name
        finally:
            container.remove(force=True)
