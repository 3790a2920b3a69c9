"""Damage to built stacks and its repair, with the real installers and a cache of the tests' own."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading

import pytest

from projects import Project
from replicheck.catalog.catalog import Catalog
from replicheck.model.stack import host_platform
from replicheck.provision import manifest, prefix
from samples import GUARD, RIGHT, eventually

pytestmark = [pytest.mark.stacks, pytest.mark.xdist_group("test_damaged_stacks")]
slow = pytest.mark.slow

LIBRARY = "lib/python3.12"
SIX = f"{LIBRARY}/site-packages/six.py"
SIX_BYTECODE = f"{LIBRARY}/site-packages/__pycache__/six.cpython-312.pyc"
SSL_BYTECODE = f"{LIBRARY}/__pycache__/ssl.cpython-312.pyc"
# termcolor 1.1.0 has no wheel, so uv builds one.
REQUIREMENTS = ["six==1.16.0", "termcolor==1.1.0"]


def empty(path):
    os.truncate(path, 0)


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def folder_of(project, name):
    (found,) = (project.folder / "cache/stacks").glob(f"{name}-????????????")
    return found


def own_cache(project):
    project.env["REPLICHECK_CACHE"] = str(project.folder / "cache")
    return project


def build(project, *names):
    result = project.command("stacks", "build", *names, "--cases", "cases")
    assert result.code == 0, result.stderr
    return result


def listing(project):
    return project.command("stacks", "list", "--cases", "cases").stdout


def states(project):
    rows = re.findall(r"^(\S+) .* MB +(built|damaged) ", listing(project), re.MULTILINE)
    return dict(rows)


def follow_remedy(project, message):
    """Gives the command in the message, exactly as it stands."""
    (command,) = set(re.findall(r"repair it with `replicheck ([^`]+)`", message))
    result = project.command(*shlex.split(command))
    assert result.code == 0, result.stderr
    assert "repaired" in result.stderr


def works(folder):
    check = (
        "import six, ssl, termcolor; print(six.__version__, ssl.PROTOCOL_TLS, termcolor.VERSION)"
    )
    command = [folder / "bin/python", "-I", "-B", "-c", check]
    return subprocess.run(command, capture_output=True, text=True).stdout.startswith("1.16.0")


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    project = own_cache(Project(tmp_path_factory.mktemp("damage")))
    folder = project.folder / "stacks/small"
    folder.mkdir(parents=True)
    (folder / "stack.toml").write_text(
        f'format = 1\npython = "3.12"\nconda = ["setuptools", "wheel"]\n'
        f'requirements = {json.dumps(REQUIREMENTS)}\nplatforms = ["{host_platform()}"]\n'
    )
    assert project.command("stacks", "lock", "small", "--cases", "cases").code == 0
    for name in ("twin", "new"):
        shutil.copytree(folder, folder.with_name(name))
    return project


@pytest.fixture
def twins(locked):
    """Two whole stacks of one lock, `small` and `twin`, which share their files."""
    for built in locked.folder.glob("cache/stacks/new-*"):
        shutil.rmtree(built)
    build(locked, "small", "twin")
    if not (folder_of(locked, "small") / SIX).samefile(folder_of(locked, "twin") / SIX):
        pytest.skip("this file system's installers copy files, and share none")
    return locked


def test_an_emptied_module_is_an_error_and_no_verdict_until_it_is_repaired(project):
    """The stack still imports, and the case would raise AttributeError, or pass without it."""
    own_cache(project)
    project.case("uses", GUARD, fixed=RIGHT + "import colorsys\ncolorsys.rgb_to_hsv(0, 0, 0)\n")
    project.case("ignores", GUARD, fixed=RIGHT)
    (project.folder / "train.py").write_text(RIGHT)
    build(project, "jax")
    name = Catalog().stack("jax", "cpu").name
    file = folder_of(project, name) / LIBRARY / "colorsys.py"
    size = file.stat().st_size
    empty(file)

    flags = ("--devices", "2", "--cases", "cases")
    for command in (
        ("run",),
        ("check", "train.py", "--stack", "jax"),
        ("gate", "jax", "jax", "uses", "ignores"),
    ):
        result = project.stored(*command, *flags)
        assert result.code == 3, result.stdout
        assert f"repair it with `replicheck stacks build {name}`" in result.stdout
        assert result.record["cells"]
        for cell in result.record["cells"]:
            assert cell["verdict"] == "error"
            assert f"{file} has 0 bytes instead of {size}" in cell["reason"]
    assert states(project) == {name: "damaged"}
    doctor = project.command("doctor", "--runtime", "local", "--device-kind", "cpu")
    assert doctor.code == 3
    assert re.search(rf"fault +jax +stack {name} is damaged", doctor.stdout)

    follow_remedy(project, result.stdout)
    assert states(project) == {name: "built"}
    result = project.run("--devices", "2")
    assert (result.code, [c["verdict"] for c in result.record["cells"]]) == (0, ["passed"] * 2)


@slow
@pytest.mark.parametrize(
    ("path", "harm", "is_shared"),
    [
        (SIX, empty, True),
        (SIX, os.unlink, False),
        (f"{LIBRARY}/site-packages/termcolor.py", halve, True),
        (f"{LIBRARY}/site-packages/six-1.16.0.dist-info/METADATA", empty, True),
        (f"{LIBRARY}/site-packages/six-1.16.0.dist-info", shutil.rmtree, False),
        (f"{LIBRARY}/ssl.py", halve, True),
        (SIX_BYTECODE, halve, True),
        (SSL_BYTECODE, halve, True),
        (f"{LIBRARY}/encodings/__pycache__/utf_8.cpython-312.pyc", halve, True),
        ("bin/python3.12", halve, False),
        ("bin/python", os.unlink, False),
        ("conda-meta", shutil.rmtree, False),
        (manifest.MANIFEST, halve, False),
    ],
    ids=lambda value: value.rpartition("/")[2] if isinstance(value, str) else None,
)
def test_damage_is_seen_in_each_stack_that_has_it_and_repaired(twins, path, harm, is_shared):
    small, twin = folder_of(twins, "small"), folder_of(twins, "twin")
    harm(small / path)
    assert states(twins) == {"small": "damaged", "twin": "damaged" if is_shared else "built"}
    assert "repaired small" in build(twins, "small").stderr
    assert works(small)
    assert states(twins) == {"small": "built", "twin": "damaged" if is_shared else "built"}
    if is_shared:
        follow_remedy(twins, listing(twins))
        assert works(twin)
        assert states(twins) == {"small": "built", "twin": "built"}
        assert (small / path).samefile(twin / path)


@slow
@pytest.mark.parametrize("path", [SIX, f"{LIBRARY}/ssl.py", SSL_BYTECODE])
def test_a_new_stack_is_not_built_from_damaged_files(twins, path):
    file = folder_of(twins, "small") / path
    size = file.stat().st_size
    halve(file)
    build(twins, "new")
    assert works(folder_of(twins, "new"))
    assert (folder_of(twins, "new") / path).stat().st_size > size // 2
    assert states(twins) == {"small": "damaged", "twin": "damaged", "new": "built"}


@slow
def test_a_download_that_lost_a_file_or_its_interpreter_is_fetched_again(twins):
    downloads = twins.folder / "cache/downloads"
    (module,) = downloads.glob("uv/archive-*/*/termcolor.py")
    module.unlink()
    (python,) = downloads.glob("conda/python-3*/bin/python3.12")
    halve(python)
    # Solving runs that interpreter too.
    assert twins.command("stacks", "lock", "new", "--cases", "cases").code == 0
    build(twins, "new")
    assert works(folder_of(twins, "new"))
    shutil.rmtree(folder_of(twins, "new"))
    build(twins, "small")
    for name in ("small", "twin"):  # so that the two share the new downloads
        shutil.rmtree(folder_of(twins, name))


@slow
def test_a_stack_without_a_manifest_is_built_again(twins):
    """The first release wrote neither a manifest nor a copy of the lock."""
    small = folder_of(twins, "small")
    (small / manifest.MANIFEST).unlink()
    (small / manifest.LOCK).unlink()
    (small / SIX).unlink()
    assert states(twins) == {"twin": "built"}
    build(twins, "small")
    assert works(small)
    assert states(twins) == {"small": "built", "twin": "built"}


@slow
def test_bytecode_that_python_wrote_again_or_can_do_without_is_no_damage(twins):
    small = folder_of(twins, "small")
    size = (small / SIX_BYTECODE).stat().st_size
    subprocess.run([small / "bin/python", "-I", "-m", "py_compile", small / SIX], check=True)
    assert (small / SIX_BYTECODE).stat().st_size != size
    shutil.rmtree(small / LIBRARY / "__pycache__")
    assert states(twins) == {"small": "built", "twin": "built"}
    shutil.rmtree(small)


@slow
def test_a_stack_is_not_repaired_under_a_run_that_holds_it(twins, monkeypatch):
    monkeypatch.setenv("REPLICHECK_CACHE", twins.env["REPLICHECK_CACHE"])
    with prefix.use_prefix(Catalog(twins.cases).stack("small", "cpu"), threading.Event()) as small:
        (small / SIX).unlink()
        result = twins.command("stacks", "build", "small", "--cases", "cases")
        assert result.code == 3
        assert "a run is using it" in result.stderr
        assert not (small / SIX).exists()
    build(twins, "small")
    assert works(small)


@slow
def test_two_repairs_at_once_share_one_and_a_killed_one_can_be_given_again(twins):
    small, command = folder_of(twins, "small"), ("stacks", "build", "small", "--cases", "cases")
    (small / SIX).unlink()
    killed = twins.start(*command)
    eventually(lambda: list(twins.folder.glob("cache/stacks/*/prefix/bin/python3.12")))
    os.kill(killed.pid, signal.SIGKILL)
    killed.communicate()
    assert states(twins)["small"] == "damaged"
    repairs = [twins.start(*command) for _ in range(2)]
    said = "".join(repair.communicate()[1] for repair in repairs)
    assert ([repair.returncode for repair in repairs], said.count("repaired")) == ([0, 0], 1)
    assert works(small)


@slow
def test_a_repair_drops_the_kept_outcomes(twins):
    kept = twins.folder / "cache/outcomes/made-on-a-damaged-stack"
    kept.mkdir(parents=True)
    build(twins, "small")
    assert kept.exists()
    (folder_of(twins, "small") / SIX).unlink()
    build(twins, "small")
    assert not kept.exists()


@slow
@pytest.mark.parametrize("reference", ["jax+jax==0.12.0", "requirements.txt"])
def test_the_remedy_works_for_a_stack_without_a_name(project, reference):
    own_cache(project).case("sample", GUARD, fixed=RIGHT)
    (project.folder / "requirements.txt").write_text("jax==0.12.0\n")
    flags = ("--stack", reference, "--devices", "2")
    assert project.run(*flags).code == 0
    (folder,) = project.folder.glob("cache/stacks/*")
    (folder / manifest.LOCK).unlink()
    solved = list(project.folder.glob("cache/downloads/solved/*.lock.json"))
    assert len(solved) == reference.count("+")
    for lock in solved:
        halve(lock)
    halve(folder / LIBRARY / "site-packages/jax/_src/api.py")
    result = project.run(*flags)
    assert (result.code, result.verdicts) == (3, {("fixed", 2): "error"})
    assert f"`replicheck stacks build {folder.name}`" in listing(project)
    follow_remedy(project, result.stdout)
    assert project.run(*flags).verdicts == {("fixed", 2): "passed"}
