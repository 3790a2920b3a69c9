"""Builds of a project's own packages and of source releases, with real backends."""

import threading

import pytest

from replicheck.provision import prefix
from replicheck.provision.projects import own_packages
from replicheck.support.errors import MachineError
from teams import Team, printed, resolved, standard

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

FROM_TAGS = {
    "setuptools-scm": """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        build-backend = "setuptools.build_meta"
        [tool.setuptools_scm]
        version_file = "src/own/_version.py"
    """,
    "hatch-vcs": """
        [build-system]
        requires = ["hatchling", "hatch-vcs"]
        build-backend = "hatchling.build"
        [tool.hatch]
        version.source = "vcs"
        build.hooks.vcs.version-file = "src/own/_version.py"
    """,
}
EXTENSION = """
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", "WORD", -1, NULL};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
SETUP = """
from setuptools import Extension, setup
setup(name="NAME", version="1", packages=["NAME"], ext_modules=[Extension("NAME.fast", ["f.c"])])
"""


def compiled(name, word):
    source = EXTENSION.replace("WORD", word)
    return {"setup.py": SETUP.replace("NAME", name), "f.c": source, f"{name}/__init__.py": ""}


@pytest.mark.parametrize("backend", ["setuptools-scm", pytest.param("hatch-vcs", marks=slow)])
def test_a_version_from_tags_is_todays_and_is_not_written_to_the_tree(team, backend):
    text = standard("own", build=FROM_TAGS[backend]).replace(
        'version = "1.0"', 'dynamic = ["version"]'
    )
    team.write({"pyproject.toml": text, "src/own/__init__.py": "from ._version import __version__"})
    team.write({".gitignore": "_version.py\n*.egg-info\n"}).uv("lock")
    team.git("clean", "-dXf")
    team.commit()
    team.git("tag", "v2.5")
    before, stack = team.state(), resolved("uv.lock")
    code = "import own; print(own.__version__, version('own'))"
    assert printed(stack, code) == "2.5 2.5"
    assert team.state() == before
    team.write({"notes.txt": ""}).commit()
    team.git("tag", "v3.0")
    team.write({"src/own/_version.py": "__version__ = 'from the last build of the user'"})
    assert resolved("HEAD~1:uv.lock").name == stack.name
    assert printed(stack, code) == "3.0 3.0"
    assert prefix.damage_of(stack, threading.Event()) is None


@slow
def test_extensions_are_compiled_and_an_edit_compiles_the_own_one_again(team, tmp_path):
    library = Team(tmp_path / "library").write(compiled("lib", "theirs"))
    library.commit()
    team.write({**compiled("own", "old"), "r.txt": f"-e .\nlib @ git+{library.folder.as_uri()}"})
    before, stack = team.state(), resolved("r.txt")
    code = "import lib.fast, own.fast; print(lib.fast.__doc__, own.fast.__doc__)"
    assert printed(stack, code) == "theirs old"
    assert team.state() == before
    team.write(compiled("own", "new"))
    assert printed(stack, code) == "theirs new"
    team.write({"f.c": "#error no such luck"})
    with pytest.raises(MachineError, match=r"(?s)building own failed.*no such luck") as failure:
        printed(stack, code)
    assert "replicheck-project-" not in str(failure.value)


def test_a_flat_layout_does_not_hide_an_installed_package_and_a_lost_build_is_made_again(team):
    files = {"pyproject.toml": standard("own", "six"), "own/__init__.py": "", "six.py": "1 / 0"}
    team.write(files).uv("lock")
    stack = resolved("uv.lock")
    code = "import own, six; print(six.PY3)"
    assert printed(stack, code) == "True"
    with own_packages.use_own_build(stack, threading.Event()) as build:
        own_packages.remove_unused()
        for file in list(build.folder.rglob("*.pth")):
            file.unlink()
    assert printed(stack, code) == "True"
    own_packages.remove_unused()
    assert not build.folder.exists()
