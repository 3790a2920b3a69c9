"""The parts of macOS's sandbox that need no Mac. A copy stands in for clonefile."""

import shutil
from pathlib import Path

import pytest

from replicheck_probe._sandbox import macos
from replicheck_probe._sandbox.plan import Plan
from replicheck_probe._system.exchange import Exchange


def plan(paths=(), caches=(), network=False):
    fields = {"writable": ['/own "folder"'], "paths": paths, "caches": caches, "network": network}
    return Plan(**dict.fromkeys(Plan._fields) | fields)


def test_the_script_gets_clones_of_its_folders_and_links_to_the_rest(tmp_path, monkeypatch):
    home, cell = tmp_path / "home", Exchange(str(tmp_path / "cell"))
    for name in ("cell/x", "home/project/model", "home/.keras/data", "home/notes", "runs/best"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("real")
    monkeypatch.setenv("HOME", str(home))
    arguments = [f"--out={tmp_path}/runs/new", "--lr", "3"]
    cell.write(
        "request.json",
        {"check": {"folder": f"{home}/project", "target": "a.py", "arguments": arguments}},
    )
    wanted = plan([f"{home}/project", f"{tmp_path}/runs"], [f"{home}/.keras", f"{home}/absent"])
    variables = macos.move_into_clones(cell, wanted, shutil.copytree)
    check, root = cell.read("request.json")["check"], cell.path("private")
    assert check["arguments"] == [f"--out={root}{tmp_path}/runs/new", "--lr", "3"]
    for private in (Path(check["folder"], "model"), Path(variables["HOME"], ".keras/data")):
        assert (private.read_text(), private.resolve().is_relative_to(root)) == ("real", True)
    assert Path(check["folder"], "../notes").resolve() == home / "notes"


def test_the_whole_home_is_not_cloned(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(OSError, match="too much to clone"):
        macos.move_into_clones(Exchange(str(tmp_path / "cell")), plan([str(tmp_path)]), None)


def test_the_profile_denies_writes_and_the_servers_that_were_there():
    rules = macos.profile(plan(), [5432]).splitlines()
    assert rules[2:4] == [
        "(deny file-write*)",
        '(allow file-write* (subpath "/own \\"folder\\"") (subpath "/dev"))',
    ]
    assert rules[-1] == '(deny network-outbound (remote ip "localhost:5432"))'
    assert "network" not in macos.profile(plan(network=True), [5432])
