"""Requirements files with paths and indexes, pylock.toml and environment.yml."""

import time

import pytest

from replicheck.support import digests
from replicheck.support.errors import BadInput
from teams import Team, printed, resolved, standard, uv_index, versions

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

SETUP = """
from setuptools import setup
setup(name="own", version="1", install_requires={}, py_modules=["own"])
"""


def test_requirements_at_a_revision_have_its_includes_and_its_needs_but_todays_code(team, index):
    files = {
        "requirements/dev.txt": "-r base.txt\n-c ../limits.txt  # held back\n-e .\n",
        "requirements/base.txt": f"--extra-index-url {index.url}\nrc-other\n",
        "limits.txt": "rc-other<2",
        "setup.py": SETUP.format(["rc-top==1"]),
        "own.py": "WORD = 'old'",
    }
    team.write(files).commit()
    team.write(
        {"limits.txt": "", "setup.py": SETUP.format(["rc-top==2"]), "own.py": "WORD = 'new'"}
    )
    before = team.state()
    code = "import own; print(own.WORD, version('own'), version('rc-top'), version('rc-other'))"
    assert printed(resolved("main:requirements/dev.txt"), code) == "new 1 1 1"
    assert versions(resolved("requirements/dev.txt")) == {
        "rc-top": "2",
        "rc-base": "2",
        "rc-other": "2",
    }
    assert team.state() == before


def test_the_hashes_of_a_requirements_file_are_honoured(team, index):
    digest = digests.of_file(str(index.folder / "rc-base/rc_base-1-py3-none-any.whl"))
    team.write({"r.txt": f"-i {index.url}\nrc_base==1 \\\n  --hash=sha256:{digest}\n"})
    assert versions(resolved("r.txt")) == {"rc-base": "1"}
    team.edit("r.txt", digest, "0" * 64)
    with pytest.raises(
        BadInput, match="no file of rc-base 1 for this machine has one of its hashes"
    ):
        resolved("r.txt")


@slow
def test_requirements_with_links_a_url_a_repository_and_a_folder_outside(team, index, tmp_path):
    library = Team(tmp_path / "library")
    library.write({"in/pyproject.toml": standard("lib"), "in/lib.py": "N = 1"}).commit()
    near = Team(tmp_path / "near").write({"setup.py": SETUP.format([]), "own.py": "N = 1"})
    wheel = "rc_dev-1-py3-none-any.whl"
    lines = [
        f"--find-links {index.url}rc-gpu/index.html",
        "-f wheels",
        "rc-gpu==1",
        "rc-dev",
        f"rc-base @ {index.url}rc-base/rc_base-1-py3-none-any.whl",
        f"-e git+{library.folder.as_uri()}@main#egg=lib&subdirectory=in",
        f"{near.folder} ; python_version > '3'",
    ]
    team.write({"r.txt": "\n".join(lines), f"wheels/{wheel}": ""})
    (team.folder / "wheels" / wheel).write_bytes((index.folder / "rc-dev" / wheel).read_bytes())
    before = near.state()
    code = "import lib, own, rc_gpu, rc_dev, rc_base; print(lib.N, own.N, version('rc-gpu'))"
    assert printed(resolved("r.txt"), code) == "1 1 1"
    assert near.state() == before
    near.write({"own.py": "N = 2"})  # it is not editable, and so is built again
    assert printed(resolved("r.txt+rc-gpu==2"), code) == "1 2 2"


def test_a_pylock_from_uv(team, index):
    text = standard("own", "rc-top==1", "rc-gpu; os_name == 'nt'", more=uv_index(index.url))
    team.write({"pyproject.toml": text, "own.py": "WORD = 'old'"})
    team.uv("export", "--output-file", "pylock.dev.toml")
    team.commit()
    team.edit("own.py", "old", "new")
    stack = resolved("main:pylock.dev.toml")
    assert versions(stack) == {"own": "1.0", "rc-top": "1", "rc-base": "2"}
    assert printed(stack, "import own, rc_top; print(own.WORD)") == "new"
    assert versions(resolved("pylock.dev.toml+rc-top==2")) == versions(stack) | {"rc-top": "2"}


def test_a_pylock_with_extras_and_groups_and_no_index(team, index):
    text = """
        lock-version = "1.0"
        created-by = "test"
        extras = ["gpu"]
        dependency-groups = ["train"]
        default-groups = ["dev"]
    """
    markers = {"gpu": "extras", "dev": "dependency_groups", "train": "dependency_groups"}
    for name, kind in markers.items():
        wheel = f"rc-{name}/rc_{name}-1-py3-none-any.whl"
        digest = digests.of_file(str(index.folder / wheel))
        version = "" if name == "train" else 'version = "1"'
        text += f"""
            [[packages]]
            name = "rc-{name}"
            {version}
            marker = "'{name}' in {kind}"
            wheels = [{{ url = "{index.url}{wheel}", hashes = {{ sha256 = "{digest}" }} }}]
        """
    team.write({"pylock.toml": text})
    assert versions(resolved("pylock.toml")) == {"rc-dev": "1"}
    stack = resolved("pylock.toml[gpu,group:train]")
    assert versions(stack) == {"rc-dev": "1", "rc-gpu": "1", "rc-train": "1"}
    team.edit("pylock.toml", digest, "0" * 64)
    with pytest.raises(BadInput, match="rc-train does not have the lock's SHA-256"):
        resolved("pylock.toml[group:train]")


ENVIRONMENT = """
name: team
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - six=1.16
  - idna=3.7
  - pip:
      - -r more.txt
      - -e .
variables: {SEED: 1}
"""


def test_an_environment_yml_with_a_pip_section(team, index):
    files = {
        "ml/environment.yml": ENVIRONMENT,
        "ml/more.txt": f"--extra-index-url {index.url}\nrc-top==1",
        "ml/pyproject.toml": standard("own", "six", "idna==3.10"),
        "ml/own.py": "",
    }
    team.write(files).commit()
    stack = resolved("main:ml/environment.yml")
    code = "import own, six, idna, rc_top; print(six.__version__, idna.__version__)"
    assert printed(stack, code) == "1.16.0 3.10"
    assert (stack.lock.from_conda, stack.packages["idna"]) == ({"six"}, "3.10")
    assert "SEED" in stack.notes[0]


@slow
def test_a_pin_replaces_a_conda_package_and_nothing_else(team):
    text = ENVIRONMENT.replace("nodefaults", "defaults").partition("  - pip")[0]
    team.write({"environment.yml": text})
    base, stack = resolved("environment.yml"), resolved("environment.yml+six==1.17.0")
    assert [file.name for file in set(stack.lock.conda) - set(base.lock.conda)] == ["six"]
    assert printed(stack, "import six; print(six.__version__)") == "1.17.0"
    assert stack.lock.builds["idna"] != base.lock.builds["idna"]  # it might load the other's files
    assert resolved("environment.yml", python="3.11").packages["python"].startswith("3.11.")
    team.edit("environment.yml", "six=1.16", "six=99")
    team.edit("environment.yml", "defaults", "nodefaults")
    with pytest.raises(BadInput, match=r"cannot be resolved.*six"):
        resolved("environment.yml")


def test_open_versions_are_kept_for_an_hour_or_until_the_file_changes(team, index, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    index.publish("rc-open", "1")
    team.write({"r.txt": "-r base.txt", "base.txt": "rc-open"})
    first = resolved("r.txt")
    index.publish("rc-open", "2")
    assert (versions(first), resolved("r.txt").lock) == ({"rc-open": "1"}, first.lock)
    with monkeypatch.context() as later:
        later.setattr("time.time", lambda now=time.time: now() + 3601)
        assert versions(resolved("r.txt")) == {"rc-open": "2"}
    team.write({"base.txt": "rc-open<2"})
    assert versions(resolved("r.txt")) == {"rc-open": "1"}
