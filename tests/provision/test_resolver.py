"""The forms of a stack reference, through the real resolver."""

import threading

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.gpus.compatibility import needs_of
from replicheck.provision import prefix
from replicheck.provision.resolver import Resolver
from replicheck.support.errors import BadInput

stacks = pytest.mark.stacks
SIX = "8abb2f1d86890a2dfb989f9a77cfcfd3e47c2a354b01111771326f8aa26e0254"


def resolved(reference, kind="cpu", python=None):
    (stack,) = Resolver(Catalog(), kind, python).stacks(str(reference))
    return stack


def moved(base, stack):
    return {name: v for name, v in stack.packages.items() if base.packages.get(name) != v}


@stacks
def test_a_pin_brings_what_it_needs_and_moves_nothing_else():
    stack = resolved("jax+jax==0.8.1")
    assert moved(resolved("jax"), stack) == {"jax": "0.8.1", "jaxlib": "0.8.1"}
    assert stack.lock.forced is None
    assert resolved(stack.reference).lock == stack.lock


@stacks
@pytest.mark.slow
def test_a_pin_keeps_the_old_versions_of_an_old_base():
    base = resolved("tf1.8-keras2.2.0")
    assert "numpy" not in moved(base, resolved("tf1.8-keras2.2.0+keras==2.2.4"))


@stacks
def test_a_pin_keeps_the_cuda_extras():
    stack = resolved("jax+jax==0.8.1", "gpu")
    assert (stack.packages["jax-cuda12-plugin"], needs_of(stack, "8.0").driver) == ("0.8.1", 525)


@stacks
def test_a_pin_that_another_package_excludes_is_forced_and_says_so():
    stack = resolved("current+keras==3.7.0")
    assert moved(resolved("current"), stack) == {"keras": "3.7.0"}
    assert "depends on keras>=3.12.0" in stack.lock.forced


@stacks
def test_a_requirements_file_as_people_keep_it(tmp_path):
    folder = tmp_path / "my team"
    (folder / "more").mkdir(parents=True)
    (folder / "more/base.txt").write_text(f"six==1.16.0 \\\n    --hash=sha256:{SIX}\n    # via x\n")
    text = (
        "# ours\r\n-r more/base.txt\r\n\r\nRequests[socks]==2.32.3  # why\r\nwmi; os_name == 'nt'"
    )
    digests = set()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):  # PowerShell's `pip freeze >` writes the last
        (folder / "requirements.txt").write_bytes(text.encode(encoding))
        stack = resolved(folder / "requirements.txt")
        digests.add(stack.lock.digest)
    assert len(digests) == 1
    assert (stack.packages["six"], stack.packages["requests"]) == ("1.16.0", "2.32.3")
    assert "pysocks" in stack.packages


@stacks
@pytest.mark.parametrize("build", ["tensorflow", "tensorflow-cpu"])
def test_either_build_is_tensorflow_and_python_is_picked(tmp_path, build):
    (tmp_path / "r.txt").write_text(f"{build}==2.19.1\n")
    stack = resolved(tmp_path / "r.txt", python="3.11")
    assert stack.packages["tensorflow"] == "2.19.1"
    assert stack.packages["python"].startswith("3.11.")
    assert stack.flags[-2:] == ["--python", "3.11"]


@stacks
def test_a_pin_on_an_interpreter_gives_a_stack_of_its_own():
    with prefix.use_prefix(resolved("jax"), threading.Event()) as built:
        stack = resolved(f"{built}/bin/python+jax==0.8.1")
    assert stack.interpreter is None
    assert moved(resolved("jax"), stack).keys() - {"python"} == {"jax", "jaxlib"}


@stacks
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("tensorflow-cpu==2.22.0\nkeras==3.7.0", "depends on keras>=3.12.0"),
        ("keras=3", "no such comparison operator"),
        ("-r gone.txt", "gone.txt"),
        ("-e .", "no folder with a package"),
    ],
)
def test_a_file_that_cannot_be_resolved_shows_why(tmp_path, monkeypatch, text, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.txt").write_text(text)
    with pytest.raises(BadInput, match=r"r\.txt: cannot be resolved") as refusal:
        resolved(tmp_path / "r.txt")
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("jax+jax>=0.8", "is not one release"),
        ("jax+jax==0.8.0+jax==0.8.1", "names two releases"),
        ("jax+python==3.11", "Python is no pin"),
        ("jaxx+jax==0.8.0", 'unknown stack "jaxx"'),
        ("missing.txt", "no such requirements file"),
        ("/", "is a folder"),
    ],
)
def test_a_bad_reference_is_refused(reference, words):
    with pytest.raises(BadInput, match=words):
        resolved(reference)
