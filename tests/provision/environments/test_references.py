"""`REV:PATH`, on real repositories. No stack is solved here."""

import pytest

from replicheck.provision.projects.reference import ExtrasAndGroups, parse
from replicheck.support.errors import BadInput
from teams import resolved


@pytest.fixture
def history(team):
    team.write({"uv.lock": "first", "ml/poetry.lock": "first"}).commit()
    team.write({"uv.lock": "second"}).commit()
    return team


def content(reference):
    file = parse(reference)
    return file.revision.read(file.path).decode()


def test_a_revision_is_whatever_git_takes(history, tmp_path, monkeypatch):
    history.git("tag", "--annotate", "--message=old", "v1", "HEAD~1")
    assert [content(f"{name}:uv.lock") for name in ("HEAD~1", "v1", "main^")] == ["first"] * 3
    assert content("main@{2099-01-01 10:00}:uv.lock") == "second"
    history.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    assert content("origin/main:uv.lock") == "second"
    monkeypatch.chdir(tmp_path)
    assert content(f"HEAD~1:{history.folder}/uv.lock") == "first"


def test_a_path_starts_at_the_top_or_in_the_working_folder(history, monkeypatch):
    monkeypatch.chdir("ml")
    for path in ("ml/poetry.lock", "poetry.lock", "./poetry.lock"):
        assert parse(f"main:{path}").path == history.folder / "ml/poetry.lock"
    assert content("main:uv.lock") == content("main:../uv.lock") == "second"
    history.write({"ml/uv.lock": "inner"}).commit()
    with pytest.raises(BadInput, match=r"write main:\./uv\.lock or main:\.\./uv\.lock"):
        parse("main:uv.lock")


def test_a_link_is_followed_at_its_revision(history):
    (history.folder / "ml/uv.lock").symlink_to("../uv.lock")
    history.commit()
    history.write({"uv.lock": "third"})
    assert content("main:ml/uv.lock") == "second"


def test_a_file_may_have_a_colon_or_brackets_in_its_name(history):
    history.write({"main:uv.lock": "", "r[gpu].txt": "", "a:b.txt": "colon"}).commit()
    assert parse("main:uv.lock").revision is None
    assert parse("r[gpu].txt").choice == ExtrasAndGroups()
    assert parse("a:b.txt[GPU, group:Dev_Tools]").choice == ExtrasAndGroups.of(
        ["gpu"], ["dev-tools"]
    )
    assert content("HEAD:a:b.txt") == "colon"


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("mian:uv.lock", 'git knows no revision "mian"'),
        ("--output=written:uv.lock", 'git knows no revision "--output=written"'),
        ("main:gone.txt", 'the revision "main" has no file gone.txt'),
        ("main:ml", "has no file ml"),
        ("main:../../uv.lock", "has no file"),
        ("main:", "write a revision and a file"),
        (":uv.lock", "write a revision and a file"),
        ("poetry.lock[gpu]", "poetry.lock: no such requirements file, lock file or interpreter"),
        ("main:uv.lock", "main:uv.lock: is not valid TOML"),
        ("ml/poetry.lock", "only with the pyproject.toml beside it"),
    ],
)
def test_a_bad_reference_is_refused(history, reference, words):
    before = history.state()
    with pytest.raises(BadInput, match=words):
        resolved(reference)
    assert history.state() == before


def test_a_shallow_clone_says_what_to_fetch(history, tmp_path, monkeypatch):
    history.git("switch", "--quiet", "--create", "work")
    flags = ("--quiet", "--depth=1", "--no-single-branch")
    history.git("clone", *flags, history.folder.as_uri(), str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    with pytest.raises(BadInput, match="this clone is shallow"):
        parse("HEAD~1:uv.lock")
    with pytest.raises(BadInput, match='it has "origin/main"'):
        parse("main:uv.lock")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="not a git repository"):
        parse("main:uv.lock")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("Pipfile.lock", "{}", "is not a format that replicheck reads"),
        ("pylock.toml", 'lock-version = "1.0"', "is not a valid pylock.toml"),
        ("pyproject.toml", "[tool.ruff]", "declares no project"),
        ("pyproject.toml", "project = { name = 'a', requires-python = 'new' }", "not a range"),
        ("pyproject.toml", "project = { name = 'a', dependencies = 3 }", "project.dependencies"),
        ("pyproject.toml", "project.name = 'a'\ntool.uv.index = ['x']", "tool.uv.index"),
        ("environment.yml", "dependencies:\n - a\n  b: [", "is not valid YAML: line 3"),
        ("environment.yml", "name: empty", "no list of `dependencies`"),
        ("environment.yml", "dependencies: [{pip: six}]", "pip: is not a list"),
        ("uv.lock", "", "uv did not write it"),
        ("uv.lock", "version = 1\npackage = [3]", "uv did not write it"),
        ("uv.lock", "version = 1\n<<<<<<< HEAD", "is not valid TOML.*line 2"),
        ("poetry.lock", "", "Poetry did not write it"),
    ],
)
def test_a_malformed_file_is_refused(team, name, text, words):
    team.write({"pyproject.toml": "", name: text})
    with pytest.raises(BadInput, match=f"^{name}: .*{words}"):
        resolved(name)
