import shutil

import pytest
from local_index import serve

from teams import Team


@pytest.fixture(scope="session")
def teams_cache(tmp_path_factory):
    """A cache of these tests' own, which keeps their made-up releases out of the user's."""
    folder = tmp_path_factory.mktemp("cache")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """A team's own index. `rc-top` needs `rc-base`, and the others need nothing."""
    with serve(tmp_path_factory.mktemp("served") / "index") as index:
        for version in ("1", "2"):
            for name in ("rc-base", "rc-other", "rc-gpu", "rc-dev", "rc-train"):
                index.publish(name, version)
            index.publish("rc-top", version, f"rc-base>={version}")
        yield index


@pytest.fixture
def team(tmp_path, teams_cache, monkeypatch):
    team = Team(tmp_path / "my team")
    monkeypatch.setenv("REPLICHECK_CACHE", str(teams_cache))
    monkeypatch.chdir(team.folder)
    return team
