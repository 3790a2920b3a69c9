"""poetry.lock and Poetry's own tables, through the real Poetry."""

import pytest

from replicheck.support.errors import BadInput, MachineError
from teams import POETRY_CORE, Team, poetry_source, printed, resolved, standard, uv_index, versions

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

PROJECT = """
[tool.poetry]
name = "own"
version = "1.0"
description = ""
authors = []
[tool.poetry.dependencies]
python = "^3.10"
rc-top = "1"
rc-base = "1"
rc-other = [{ version = "1", python = "<3.12" }, { version = "2", python = ">=3.12" }]
rc-gpu = { version = "*", optional = true }
[tool.poetry.extras]
gpu = ["rc-gpu"]
[tool.poetry.group.dev.dependencies]
rc-dev = "*"
[tool.poetry.group.train]
optional = true
[tool.poetry.group.train.dependencies]
rc-train = "*"
"""
DEFAULT = {"own": "1.0", "rc-top": "1", "rc-base": "1", "rc-other": "2", "rc-dev": "2"}


@pytest.fixture
def unlocked(team, index):
    text = PROJECT + poetry_source(index.url)
    return team.write({"pyproject.toml": text, "own/__init__.py": "WORD = 'old'"})


def test_a_poetry_project_at_a_revision_with_a_choice_and_a_pin(unlocked):
    unlocked.poetry("lock")
    unlocked.commit()
    unlocked.edit("own/__init__.py", "old", "new")
    before = unlocked.state()
    assert versions(resolved("poetry.lock")) == DEFAULT
    stack = resolved("main:poetry.lock[gpu,group:train]+rc-top==2")
    assert versions(stack) == DEFAULT | dict.fromkeys(
        ["rc-top", "rc-base", "rc-gpu", "rc-train"], "2"
    )
    assert printed(stack, "import own, rc_gpu; print(own.WORD, version('own'))") == "new 1.0"
    assert unlocked.state() == before
    unlocked.edit("pyproject.toml", 'rc-top = "1"', 'rc-top = "2"')
    with pytest.raises(BadInput, match=r"older than pyproject\.toml.*run `poetry lock`"):
        resolved("poetry.lock")


@slow
def test_a_release_has_one_build_whatever_locked_it(team, index):
    more = uv_index(index.url) + poetry_source(index.url) + "[tool.poetry]\npackage-mode = false\n"
    team.write({"pyproject.toml": standard("own", "rc-top", more=more, build="")})
    team.poetry("lock")
    team.uv("lock")
    team.uv("export", "--output-file", "pylock.toml")
    team.write({"requirements.txt": f"--extra-index-url {index.url}\nrc-top"})
    names = ("poetry.lock", "uv.lock", "pylock.toml", "requirements.txt")
    first, *others = (resolved(name).lock for name in names)
    assert first.own == ()
    assert [lock.builds for lock in others] == [first.builds] * 3


@slow
@pytest.mark.parametrize("release", ["1.2.2", "1.8.5"])
def test_a_lock_of_poetry_1(unlocked, release):
    unlocked.edit("pyproject.toml", 'name = "team"', 'name = "team"\ndefault = true')
    unlocked.poetry("lock", release=release)
    assert 'lock-version = "2.1"' not in (unlocked.folder / "poetry.lock").read_text()
    stack = resolved("poetry.lock[gpu]", python="3.11")
    assert versions(stack) == DEFAULT | {"rc-gpu": "2", "rc-other": "1"}
    assert printed(stack, "import own, rc_top; print(own.WORD)") == "old"


@slow
def test_poetrys_table_without_a_lock_is_solved(unlocked):
    before = unlocked.state()
    assert versions(resolved("pyproject.toml")) == DEFAULT
    assert unlocked.state() == before
    unlocked.edit("pyproject.toml", 'rc-top = "1"', 'rc-top = "2"')
    with pytest.raises(BadInput, match="version solving failed"):
        resolved("pyproject.toml")


@slow
def test_poetrys_paths_repositories_python_and_hashes(unlocked, tmp_path, index):
    library = Team(tmp_path / "library").write(
        {"pyproject.toml": standard("lib"), "lib.py": "N = 1"}
    )
    library.commit()
    near = Team(tmp_path / "near")
    near.write({"pyproject.toml": standard("near", build=POETRY_CORE), "near.py": "N = 1"})
    added = f"""python = "~3.11"
        lib = {{ git = "{library.folder.as_uri()}" }}
        near = {{ path = "../near", develop = true }}
        rc-base = {{ url = "{index.url}rc-base/rc_base-1-py3-none-any.whl" }}
    """
    unlocked.edit("pyproject.toml", 'rc-base = "1"\n', "")
    unlocked.edit("pyproject.toml", 'python = "^3.10"', added)
    unlocked.poetry("lock")
    library.write({"lib.py": "N = 2"}).commit()
    near.write({"near.py": "N = 2"})
    stack = resolved("poetry.lock")
    code = "import lib, near, rc_base, sys; print(lib.N, near.N, sys.version[:4])"
    assert printed(stack, code) == "1 2 3.11"
    with pytest.raises(BadInput, match=r"needs Python >=3\.11,<3\.12, not 3\.12"):
        resolved("poetry.lock", python="3.12")
    (digest,) = next(r for r in stack.lock.pypi if r.name == "rc-base").files.values()
    unlocked.edit("poetry.lock", digest, "0" * 64)
    with pytest.raises(MachineError, match="Hash mismatch"):
        printed(resolved("poetry.lock"), "")


@slow
def test_a_poetry_project_without_code_is_no_package_and_its_download_is_known(team):
    text = PROJECT.partition("rc-top")[0] + 'six = "1.16.0"\n' + POETRY_CORE
    team.write({"pyproject.toml": text, "train.py": ""}).poetry("lock")
    stack = resolved("poetry.lock")
    assert (versions(stack), stack.lock.pypi[0].size) == ({"six": "1.16.0"}, 11053)
