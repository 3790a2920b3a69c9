"""uv.lock and a pyproject.toml without a lock, through the real uv and git."""

import re

import pytest

from replicheck.catalog.catalog import Catalog
from replicheck.provision.resolver import Resolver
from replicheck.support.errors import BadInput, MachineError
from teams import HATCH, Team, printed, resolved, standard, uv_index, versions

pytestmark = pytest.mark.stacks
slow = pytest.mark.slow

CHOICES = """
[project.scripts]
own-tool = "own:main"
[project.optional-dependencies]
gpu = ["rc-gpu"]
[dependency-groups]
dev = ["rc-dev"]
train = ["rc-train"]
"""
CODE = "def main():\n    print('tool')\nWORD = 'old'\n"


@pytest.fixture
def locked(team, index):
    """main has release 1 of rc-top, rc-base and rc-other."""
    pins = ("rc-top==1", "rc-base==1", "rc-other==1")
    text = standard("own", *pins, more=CHOICES + uv_index(index.url))
    team.write({"pyproject.toml": text, "src/own/__init__.py": CODE, ".gitignore": ".venv\n"})
    team.uv("lock")
    team.commit()
    return team


def upgrade(team):
    team.edit("pyproject.toml", "rc-other==1", "rc-other==2")
    team.uv("lock")


def test_both_sides_run_todays_code_and_the_tree_stays_as_it_is(locked):
    upgrade(locked)
    locked.write({".venv/pyvenv.cfg": "mine"}).edit("src/own/__init__.py", "old", "new")
    before = locked.state()
    code = """
        import own, os
        print(own.WORD, own.__file__, version("own"), version("rc-other"), flush=True)
        os.system("own-tool")
    """
    file = locked.folder / "src/own/__init__.py"
    assert printed(resolved("main:uv.lock"), code) == f"new {file} 1.0 1\ntool"
    assert printed(resolved("uv.lock"), code) == f"new {file} 1.0 2\ntool"
    assert locked.state() == before
    locked.edit("src/own/__init__.py", "new", "newer")
    locked.edit("pyproject.toml", 'version = "1.0"', 'version = "1.1"')
    assert printed(resolved("main:uv.lock"), code) == f"newer {file} 1.1 1\ntool"


def test_one_lock_is_one_stack_wherever_it_is_read(locked, tmp_path):
    locked.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    references = ("uv.lock", "HEAD:uv.lock", "pyproject.toml", tmp_path / "clone/uv.lock")
    stacks = [resolved(reference) for reference in references]
    assert len({(stack.name, stack.lock.digest) for stack in stacks}) == 1
    assert re.fullmatch("uv-[0-9a-f]{8}", stacks[0].name)
    assert stacks[2].notes == ("its versions are those of uv.lock",)
    upgrade(locked)
    old, new = stacks[0].lock.builds, resolved("uv.lock").lock.builds
    assert {name for name in old | new if old.get(name) != new.get(name)} == {"rc-other"}
    assert {"python", "own", "openssl"} <= old.keys()


def test_extras_and_groups_are_chosen_by_flags_or_in_the_reference(locked):
    assert versions(resolved("uv.lock")).keys() == {
        "own",
        "rc-top",
        "rc-base",
        "rc-other",
        "rc-dev",
    }
    stack = resolved("main:uv.lock", extras=["GPU"], groups=["train"])
    assert {"rc-gpu", "rc-train", "rc-dev"} <= stack.packages.keys()
    assert stack.reference == "main:uv.lock[gpu,group:train]"
    assert resolved(stack.reference).lock == stack.lock
    with pytest.raises(BadInput, match='--extra: unknown extra "gpus"; the nearest is "gpu"'):
        resolved("uv.lock", extras=["gpus"])
    with pytest.raises(BadInput, match=r'uv\.lock: unknown group "gpu"'):
        resolved("uv.lock[group:gpu]")
    with pytest.raises(BadInput, match="--group: is for a project's file"):
        resolved("jax", groups=["train"])


def test_an_extra_that_only_the_candidate_has_is_left_out_of_the_baseline(locked):
    locked.edit("pyproject.toml", 'gpu = ["rc-gpu"]', 'tpu = ["rc-gpu"]')
    locked.uv("lock")
    old, new = Resolver(Catalog(), "cpu", extras=["tpu"]).stacks("main:uv.lock", "uv.lock")
    assert (old.reference, new.reference) == ("main:uv.lock", "uv.lock[tpu]")
    assert old.notes == ('has no extra "tpu", and is installed without it',)
    assert new.packages.keys() - old.packages.keys() == {"rc-gpu"}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rc-other==1", "rc-other==2", "it has rc-other 1, not ==2"),
        ("'rc-other==1'", "'rc-other==1', 'rc-new'", "it lacks rc-new"),
        (", 'rc-other==1'", "", "it still has rc-other"),
        ("rc-other==1", "rc-other[cuda12]==1", "it lacks rc-other[cuda12]"),
        ('["rc-train"]', '["rc-train<2"]', "it has rc-train 2, not <2"),
    ],
)
def test_a_stale_lock_is_refused_unless_it_is_history(locked, old, new, words):
    locked.edit("pyproject.toml", old, new)
    with pytest.raises(BadInput, match=re.escape(f"{words}; run `uv lock`")):
        resolved("uv.lock")
    locked.commit()
    assert words in resolved("HEAD:uv.lock").notes[0]


def test_a_wider_range_does_not_make_a_lock_stale(locked):
    locked.edit("pyproject.toml", "rc-other==1", "rc-other>=1")
    assert resolved("uv.lock").packages["rc-other"] == "1"


def test_a_wrong_hash_fails_the_build(locked):
    (digest,) = next(r for r in resolved("uv.lock").lock.pypi if r.name == "rc-top").files.values()
    locked.edit("uv.lock", digest, "0" * 64)
    with pytest.raises(MachineError, match=r"(?s)could not be built.*Hash mismatch for `rc-top"):
        printed(resolved("uv.lock"), "")


def test_a_pin_keeps_the_other_versions_the_index_the_repository_and_the_own_package(
    locked, tmp_path
):
    library = Team(tmp_path / "library").write(
        {"pyproject.toml": standard("lib"), "lib.py": "N = 1"}
    )
    library.commit()
    locked.uv("add", "--no-sync", f"lib @ git+{library.folder.as_uri()}")
    library.write({"lib.py": "N = 2"}).commit()
    base, stack = resolved("uv.lock"), resolved("uv.lock+rc-top==2")
    changed = {name for name, build in stack.lock.builds.items() if base.lock.builds[name] != build}
    assert changed == {"rc-top", "rc-base"}
    code = "import own, lib; print(lib.N, version('rc-top'), version('rc-other'))"
    assert printed(stack, code) == "1 2 1"
    locked.uv("lock", "--upgrade-package", "lib")
    assert resolved("uv.lock").lock.builds["lib"] != base.lock.builds["lib"]


def test_the_public_index_in_a_lock_is_the_users_mirror(team, index, monkeypatch):
    team.write({"pyproject.toml": standard("own", "six==1.16.0", build="")}).uv("lock")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_LOCKED", "1")
    stack = resolved("uv.lock")
    assert (versions(stack), stack.lock.own) == ({"six": "1.16.0"}, ())
    assert "://" not in stack.lock.model_dump_json()
    with pytest.raises(MachineError, match="six was not found in the package registry"):
        printed(stack, "")


def test_a_workspace_in_a_subfolder_with_paths_and_a_wheel_that_was_replaced(
    team, index, monkeypatch
):
    sources = """
        [tool.uv]
        package = false
        required-version = ">=0.1"
        [tool.uv.workspace]
        members = ["packages/*"]
        [tool.uv.sources]
        shared = { path = "../shared" }
        rc-base = { path = "rc_base-1-py3-none-any.whl" }
    """
    team.write(
        {
            "ml/pyproject.toml": standard("root", "shared", "rc-base", more=sources),
            "ml/packages/a/pyproject.toml": standard("member"),
            "ml/packages/a/member.py": "",
            "shared/pyproject.toml": standard("shared"),
            "shared/shared.py": "WORD = 'old'",
        }
    )
    wheel = team.folder / "ml/rc_base-1-py3-none-any.whl"
    wheel.write_bytes((index.folder / "rc-base" / wheel.name).read_bytes())
    team.uv("lock", at="ml")
    team.edit("ml/pyproject.toml", ">=0.1", "==0.1")
    team.commit()
    wheel.unlink()
    team.edit("shared/shared.py", "old", "new")
    monkeypatch.chdir("ml")
    stack = resolved("main:uv.lock")
    assert versions(stack) == {"member": "1.0", "shared": "1.0", "rc-base": "1"}
    assert printed(stack, "import member, shared, rc_base; print(shared.WORD)") == "new"
    assert versions(resolved("main:packages/a/pyproject.toml")) == {"member": "1.0"}
    (team.folder / "ml/packages/a/pyproject.toml").unlink()
    assert "member is in packages/a" in resolved("main:uv.lock").notes[0]


def test_python_is_the_projects_and_picks_the_fork(team, index):
    forks = ("rc-base==1; python_version < '3.12'", "rc-base==2; python_version >= '3.12'")
    text = standard(
        "own", *forks, "rc-gpu; sys_platform == 'win32'", more=uv_index(index.url), build=""
    )
    team.write({"pyproject.toml": text}).uv("lock")
    team.commit()

    def chosen(reference="uv.lock", **options):
        stack = resolved(reference, **options)
        return stack.packages["python"][:4], versions(stack)

    old, new = ("3.11", {"rc-base": "1"}), ("3.12", {"rc-base": "2"})
    assert chosen() == new
    team.write({".python-version": "# ours\n3.11\n"})
    assert (chosen(), chosen(python="3.12")) == (old, new)
    assert chosen("main:uv.lock") == old  # a file that git does not track is for every revision
    team.commit()
    assert (chosen("HEAD~1:uv.lock"), chosen("HEAD:uv.lock")) == (new, old)
    with pytest.raises(BadInput, match=r"needs Python >=3\.10, not 3\.9"):
        chosen(python="3.9")


@slow
def test_python_is_one_that_the_locked_wheels_are_for(team):
    team.write({"pyproject.toml": standard("own", "pyyaml==6.0", build="")}).uv("lock")
    stack = resolved("uv.lock")
    assert stack.notes == ("uses Python 3.11: pyyaml 6.0 has no wheel for 3.12",)
    assert printed(stack, "import yaml; print(yaml.__version__)") == "6.0"


def test_a_pyproject_without_a_lock_is_solved(locked):
    (locked.folder / "uv.lock").unlink()
    before = locked.state()
    stack = resolved("pyproject.toml[gpu]")
    assert stack.name.startswith("pyproject-")
    assert stack.lock.digest == resolved("main:uv.lock[gpu]").lock.digest
    assert printed(stack, "import own, rc_gpu, rc_dev; print(own.WORD)") == "old"
    assert locked.state() == before
    locked.edit("pyproject.toml", "rc-top==1", "rc-top==2")
    with pytest.raises(BadInput, match=r"pyproject\.toml: .*depends on rc-base>=2"):
        resolved("pyproject.toml")


def test_a_project_that_has_become_a_package_is_installed_on_the_baseline(team):
    team.write({"pyproject.toml": standard("own", build=""), "own.py": ""}).uv("lock")
    team.commit()
    assert resolved("main:uv.lock").lock.own == ()
    team.write({"pyproject.toml": standard("own", build=HATCH)})
    assert [own.name for own in resolved("main:uv.lock").lock.own] == ["own"]
