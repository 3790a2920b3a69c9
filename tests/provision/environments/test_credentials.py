"""A private index and a private repository on loopback, whose password must get nowhere."""

import base64
import io
import json
import shutil
import subprocess
import sys
import tarfile
from urllib.parse import quote

import pytest
from local_index import serve

from replicheck.provision import credentials, prefix
from replicheck.support import digests, paths
from samples import GUARD, RIGHT
from teams import Team, poetry_source, standard, uv_index

slow = pytest.mark.slow
stacks = pytest.mark.stacks

SECRET = "Tr0ub4dor"
PASSWORD = f"{SECRET}@3/x"
IN_URL = f"robot:{quote(PASSWORD, safe='')}@"


@pytest.fixture
def private(tmp_path):
    with serve(tmp_path / "private", login=f"robot:{PASSWORD}") as index:
        for version in ("1", "2"):  # with its port inside, so that no other test has built it
            index.publish("jax", version, more={"port.txt": index.url})
        index.with_login = index.url.replace("://", f"://{IN_URL}")
        yield index


def run(team, reference, *more):
    """Runs a case in a new process, which knows no password yet. Returns what that printed.

    The made-up jax has no NumPy, so the case fails after its stack is built.
    """
    cases, out = team.folder.with_name("cases"), team.folder.with_name("out")
    (cases / "sample").mkdir(parents=True, exist_ok=True)
    (cases / "sample/case.toml").write_text(GUARD)
    (cases / "sample/fixed.py").write_text(RIGHT)
    shutil.rmtree(out, ignore_errors=True)
    words = ["run", "--cases", cases, "--stack", reference, "--devices", "1", "--out", out, *more]
    done = subprocess.run([sys.executable, "-m", "replicheck", *words], capture_output=True)
    output = done.stdout + done.stderr
    written = [out, paths.cache() / "downloads/solved", *prefix.prefixes().glob("*/lib/*/site-p*")]
    files = [file for folder in written for file in folder.rglob("*") if file.is_file()]
    files += [*prefix.prefixes().glob("*/*.json"), *prefix.prefixes().glob("*/conda-meta/*.json")]
    for secret in (SECRET.encode(), base64.b64encode(f"robot:{PASSWORD}".encode())):
        assert secret not in output
        assert [file for file in files if secret in file.read_bytes()] == []
    assert b"Traceback" not in done.stderr, output
    return output.decode()


def is_built(team):
    (stack,) = json.loads(team.folder.with_name("out").joinpath("run.json").read_text())["stacks"]
    return any(prefix.prefixes().glob(f"{stack}-*/lib/*/site-packages/jax.py"))


def uv_project(team, private, url):
    text = standard("own", "jax==1", more=uv_index(private.with_login), build="")
    team.write({"pyproject.toml": text}).uv("lock", "--no-cache")
    team.edit("pyproject.toml", private.with_login, url)


@stacks
def test_a_password_in_the_projects_url(team, private):
    uv_project(team, private, private.with_login.replace("robot", "nobody"))
    assert "401" in run(team, "uv.lock")
    team.edit("pyproject.toml", "nobody", "robot")
    output = run(team, "uv.lock+jax==2")
    assert is_built(team), output


@stacks
@slow
@pytest.mark.parametrize("place", ["variables", "netrc", "default index"])
def test_a_password_outside_the_project(team, private, monkeypatch, tmp_path, place):
    uv_project(team, private, private.url)
    assert "401" in run(team, "uv.lock")
    if place == "variables":
        monkeypatch.setenv("UV_INDEX_TEAM_USERNAME", "robot")
        monkeypatch.setenv("UV_INDEX_TEAM_PASSWORD", PASSWORD)
    elif place == "netrc":
        (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login robot password {PASSWORD}")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    else:
        monkeypatch.setenv("UV_DEFAULT_INDEX", private.with_login)
    for reference in ("uv.lock", "uv.lock+jax==2", "pyproject.toml"):
        output = run(team, reference)
        assert is_built(team), output
        if reference.endswith("2"):
            (team.folder / "uv.lock").unlink()


@stacks
@slow
@pytest.mark.parametrize("place", ["variables", "auth.toml"])
def test_poetrys_password(team, private, monkeypatch, tmp_path, place):
    more = poetry_source(private.url) + "[tool.poetry]\npackage-mode = false\n"
    team.write({"pyproject.toml": standard("own", "jax==1", more=more, build="")})
    monkeypatch.setenv("POETRY_CONFIG_DIR", str(tmp_path))
    if place == "variables":
        monkeypatch.setenv("POETRY_HTTP_BASIC_TEAM_USERNAME", "robot")
        monkeypatch.setenv("POETRY_HTTP_BASIC_TEAM_PASSWORD", PASSWORD)
    else:
        team.poetry("config", "http-basic.team", "robot", PASSWORD)
    team.poetry("lock")
    for reference in ("poetry.lock", "poetry.lock+jax==2"):
        output = run(team, reference)
        assert is_built(team), output


@stacks
@slow
@pytest.mark.parametrize(
    ("line", "failure"),
    [
        ("--index-url URL\njax==1", None),
        ("jax @ URLjax/jax-1-py3-none-any.whl", None),
        ("jax @ git+URLjax.git@main", None),
        ("--index-url URL\njax==3", "no version of jax==3"),
        ("jax @ URLjax/jax-3-py3-none-any.whl", "404"),
        ("jax @ git+URLgone.git", "gone.git"),
        ("jax = URL", "jax ="),
    ],
)
def test_a_password_in_a_requirements_file(team, private, monkeypatch, tmp_path, line, failure):
    library = Team(tmp_path / "library")
    library.write({"pyproject.toml": standard("jax"), "jax.py": f"# {private.url}"}).commit()
    library.git("clone", "--quiet", "--bare", ".", str(private.folder / "jax.git"))
    library.git("-C", str(private.folder / "jax.git"), "update-server-info")
    monkeypatch.setenv("TEAM_LOGIN", IN_URL)
    url = private.url.replace("://", "://${TEAM_LOGIN}")
    team.write({"r.txt": line.replace("URL", url)})
    output = run(team, "r.txt")
    assert failure in output if failure else is_built(team), output


@stacks
@slow
def test_a_resumed_run_finds_the_password_again(team, private):
    uv_project(team, private, private.with_login.replace("robot", "nobody"))
    run(team, "uv.lock")
    assert not is_built(team)
    team.edit("pyproject.toml", "nobody", "robot")
    command = [sys.executable, "-m", "replicheck", "run", "--resume"]
    command += ["--out", team.folder.with_name("out")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert is_built(team), done.stdout + done.stderr


@stacks
@slow
def test_a_private_conda_channel(team, private):
    metadata = {"name": "jax", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    module, content = "lib/python3.12/site-packages/jax.py", f"# {private.url}"
    info = "lib/python3.12/site-packages/jax-1.dist-info/METADATA"
    files = {module: content, info: "Name: jax\nVersion: 1\n"}
    listed = [{"_path": path, "path_type": "hardlink"} for path in files]
    files["info/index.json"] = json.dumps(metadata)
    files["info/paths.json"] = json.dumps({"paths": listed, "paths_version": 1})
    package = private.folder / "team/noarch/jax-1-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    record = metadata | {"sha256": digests.of_file(str(package)), "size": package.stat().st_size}
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    text = f"channels: ['{private.with_login}team', conda-forge]\ndependencies: [python=3.12, jax]"
    team.write({"environment.yml": text.replace("robot", "nobody")})
    assert "401" in run(team, "environment.yml")
    team.write({"environment.yml": text})
    output = run(team, "environment.yml")
    assert is_built(team), output


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:p%40ss@host/simple/", "at https://host/simple/"),
        ("`git+https://token@host/a.git@v1`", "`git+https://host/a.git@v1`"),
        ("https://me:p@ss@host/a", "https://host/a"),
        ("https://host/t/tk-12345678/team/noarch", "https://host/team/noarch"),
        ("(https://host/a.whl?signature=abc) failed", "(https://host/a.whl) failed"),
        ("ssh://git@host/a.git", "ssh://git@host/a.git"),
    ],
)
def test_a_message_loses_its_credentials(text, shown):
    assert credentials.hidden(text) == shown
