"""action.yml and ci/action, on a real repository. Only GitHub's runner and its API stand in."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from replicheck.support import paths
from samples import GUARD, RIGHT, ROOT
from teams import Team, write

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
STEPS = {step.get("name"): step for step in ACTION["runs"]["steps"]}
HOSTILE = "$(touch pwned)`touch pwned`\n::error::x"
BOT, STRANGER = {"login": "actions", "type": "Bot"}, {"login": "someone", "type": "User"}


class Comments(BaseHTTPRequestHandler):
    """The comments of one pull request, one on each page."""

    def do_GET(self):
        if self.path == "/user":
            return self.answer(403, {})
        page = int(self.path.partition("&page=")[2] or 0)
        more = page + 1 < len(self.server.comments)
        link = f'<{self.server.url}/repos/team/app/issues/7/comments?x&page={page + 1}>; rel="next"'
        self.answer(200, self.server.comments[page : page + 1], {"Link": link} if more else {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        comments = self.server.comments
        if self.headers["Authorization"] != "Bearer secret":
            return self.answer(403, {})
        if self.command == "PATCH":
            comments[int(self.path.removeprefix("/repos/team/app/issues/comments/"))] |= body
        else:
            assert self.path == "/repos/team/app/issues/7/comments"
            comments.append({"id": len(comments), "user": BOT} | body)
        self.answer(200, {})

    do_PATCH = do_POST

    def answer(self, status, content, headers=None):
        self.send_response(status)
        for header in (headers or {}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def api():
    with HTTPServer(("127.0.0.1", 0), Comments) as server:
        server.comments, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Job:
    """Runs steps of action.yml with bash, as a runner would."""

    def __init__(self, temp, workspace, api, event, name="pull_request", **inputs):
        self.temp, self.workspace = temp, workspace
        (temp / "replicheck").mkdir(parents=True)
        (temp / "replicheck/venv").symlink_to(sys.prefix)
        (temp / "replicheck/cache").symlink_to(paths.cache())
        (temp / "event.json").write_text(json.dumps(event))
        defaults = {key: spec["default"] for key, spec in ACTION["inputs"].items()}
        inputs = defaults | {"token": "secret"} | inputs
        self.values = {f"inputs.{key}": value for key, value in inputs.items()}
        self.values |= {
            "runner.temp": str(temp),
            "steps.python.outputs.python-path": sys.executable,
        }
        self.env = os.environ | {
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_API_URL": api.url,
            "GITHUB_EVENT_NAME": name,
            "GITHUB_EVENT_PATH": str(temp / "event.json"),
            "GITHUB_OUTPUT": str(temp / "output"),
            "GITHUB_REPOSITORY": "team/app",
            "GITHUB_STEP_SUMMARY": str(temp / "summary.md"),
            "GITHUB_WORKSPACE": str(workspace),
            "RUNNER_ARCH": "X64",
            "RUNNER_OS": "Linux",
            "RUNNER_TEMP": str(temp),
        }

    def step(self, name):
        def filled(text):
            return re.sub(r"\$\{\{ (\S+) }}", lambda match: self.values[match[1]], text)

        step = STEPS[name]
        (self.temp / "output").write_text("")
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace / filled(step.get("working-directory", ".")),
            env=self.env | {key: filled(value) for key, value in step["env"].items()},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        for line in (self.temp / "output").read_text().splitlines():
            key, _, value = line.partition("=")
            self.values[f"steps.{step.get('id')}.outputs.{key}"] = value
        return done

    def run(self):
        """Returns the gate's exit code and decision, and the commands that the runner obeys."""
        assert self.step("Prepare").returncode == 0
        gated, commented = self.step("Gate the upgrade"), self.step("Comment")
        assert commented.returncode == 0
        obeyed = re.sub(r"(?s)::stop-commands::(\w+)\n.*\n::\1::\n", "", gated.stdout)
        commands = re.findall(r"(?m)^::.*", obeyed + commented.stdout)
        return gated.returncode, self.values["steps.gate.outputs.decision"], commands


@pytest.fixture
def pull_request(tmp_path):
    """Returns a function that proposes files, and gives a shallow checkout and its event."""
    origin = tmp_path / "origin"
    team = Team(origin)
    settings = '[tool.replicheck]\ndevices = [2]\ncases = "cases"'
    write(origin / "app", {"pyproject.toml": settings})
    write(origin / "app/cases/ours", {"case.toml": GUARD, "fixed.py": RIGHT})
    write(origin / "app", {"venv.py": "open('pwned', 'w')", "requests.py": "open('pwned', 'w')"})
    # The event's base is older than the commit into which the change is merged.
    write(origin / "app", {"requirements.txt": "numpy\njax==0.8.1\n"})
    stale = team.commit()
    write(origin / "app", {"requirements.txt": "numpy\njax==0.8.0\n"})
    team.commit()
    team.git("config", "uploadpack.allowAnySHA1InWant", "true")

    def propose(name, files, repository="team/app"):
        team.git("checkout", "-q", "-b", name, "main")
        write(origin / "app", {"notes.txt": name} | files)
        head = team.commit()
        team.git("checkout", "-q", "-b", f"merge-{name}", "main")
        team.git("merge", "-q", "--no-ff", "--no-edit", name)
        team.git("clone", "-q", "--depth=1", origin.as_uri(), tmp_path / name)
        head = {"sha": head, "ref": HOSTILE, "repo": {"full_name": repository}}
        event = {"number": 7, "title": HOSTILE, "head": head, "base": {"sha": stale}}
        return tmp_path / f"temp-{name}", tmp_path / name, {"pull_request": event}

    return propose


def job(proposal, api, **more):
    temp, workspace, event = proposal
    return Job(temp, workspace, api, event, **{"working-directory": "app"} | more)


@pytest.mark.stacks
def test_a_pull_request_is_gated_and_its_one_comment_follows_it(pull_request, api):
    upgrade = pull_request("upgrade", {"requirements.txt": "numpy\njax==0.8.1\n"})
    first = job(upgrade, api, arguments="vmap_shard_map_psum")
    first.step("Prepare")
    planted = {
        "id": 0,
        "user": STRANGER,
        "body": f"<!-- {first.values['steps.prepare.outputs.slug']} -->",
    }
    api.comments.append(dict(planted))
    code, decision, (command,) = first.run()
    assert (code, decision) == (1, "block")
    assert command.startswith("::error title=replicheck%3A vmap_shard_map_psum%3A regressed,")
    assert "file=app/requirements.txt,line=2::raised TypeError" in command
    summary = (first.temp / "summary.md").read_text()
    assert summary.startswith("# Upgrade blocked")
    assert summary in api.comments[1]["body"]
    assert Team(first.workspace).git("status", "--porcelain", "--ignored") == ""

    second = job(pull_request("reworded", {}), api)
    assert second.run() == (0, "approve", [])
    assert "# Upgrade approved" in api.comments[1]["body"]

    faulty = pull_request("faulty", {"pyproject.toml": '[tool.replicheck]\n"a\\n::warning::b" = 1'})
    code, decision, (command,) = job(faulty, api).run()
    assert (code, decision, command[:7]) == (2, "error", "::error")
    assert "# The upgrade was not gated" in api.comments[1]["body"]
    assert (len(api.comments), api.comments[0]) == (2, planted)


@pytest.mark.medium
def test_a_fork_gets_a_summary_and_no_comment(pull_request, api):
    forked = job(pull_request("fork", {}, "stranger/app"), api, arguments="'$(touch pwned)' x y z")
    code, _, commands = forked.run()
    assert (code, api.comments, list(forked.workspace.rglob("pwned"))) == (2, [], [])
    assert commands[-1].startswith("::notice")
    assert "was not gated" in (forked.temp / "summary.md").read_text()


@pytest.mark.medium
def test_a_token_that_may_not_write_costs_only_a_warning(pull_request, api):
    _, _, commands = job(pull_request("read", {}), api, token="weak", arguments="'").run()
    assert "No closing quotation" in commands[0]
    assert re.match("::warning.*403.*pull-requests: write", commands[1])


@pytest.mark.medium
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a checkout to another user")
def test_a_checkout_of_another_user_is_read_as_in_a_container_job(pull_request, api):
    proposal = pull_request("foreign", {})
    subprocess.run(["chown", "-R", "nobody", proposal[1]], check=True)
    _, _, commands = job(proposal, api, arguments="--no-such-flag").run()
    assert "--no-such-flag" in commands[0]


@pytest.mark.medium
def test_what_git_refuses_is_said_in_its_words(pull_request, api):
    proposal = pull_request("private", {})
    Team(proposal[1]).git("remote", "set-url", "origin", "/nowhere")
    code, _, commands = job(proposal, api).run()
    assert (code, "fetch-depth: 0 (git: fatal: '/nowhere' does not" in commands[0]) == (2, True)


def test_python_finds_the_library_beside_it_in_any_tool_cache(tmp_path):
    write(tmp_path, {"cache/bin/python": '#!/bin/sh\necho "$LD_LIBRARY_PATH $*"'})
    (tmp_path / "cache/bin/python").chmod(0o755)
    (tmp_path / "of-a-venv").symlink_to(tmp_path / "cache/bin/python")
    command = [ROOT / "ci/action-python", tmp_path / "of-a-venv", "-V"]
    said = subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": "/own"}, text=True)
    assert said == f"{tmp_path}/cache/lib:/own -I -V\n"


@pytest.mark.medium
def test_an_event_that_gives_secrets_to_a_fork_is_refused(pull_request, api):
    temp, workspace, event = pull_request("target", {})
    refused = Job(temp, workspace, api, event, "pull_request_target").step("Prepare")
    assert (refused.returncode, "use `pull_request`" in refused.stdout) == (2, True)


@pytest.mark.stacks
@pytest.mark.slow
def test_it_installs_itself_and_keeps_only_its_own_stacks(pull_request, api):
    script = RIGHT.replace(
        "jax.lax.pmean", "{'0.8.0': jax.lax.pmean, '0.8.1': jax.lax.psum}[jax.__version__]"
    )
    files = {"requirements.txt": "numpy\njax==0.8.1\n", "train.py": script}
    fresh = job(pull_request("new", files), api, arguments="ours --script train.py")
    for name in ("venv", "cache"):
        (fresh.temp / "replicheck" / name).unlink()
    stacks = fresh.temp / "replicheck/cache/stacks"
    (stacks / "of-an-earlier-run").mkdir(parents=True)
    fresh.workspace, top = fresh.workspace / "app", fresh.workspace
    assert fresh.step("Install replicheck").returncode == 0
    fresh.workspace = top
    code, _, commands = fresh.run()
    assert (code, "file=app/train.py,line=" in commands[0]) == (1, True)
    assert fresh.step("Trim the cache").returncode == 0
    assert [(folder / "bin/python").exists() for folder in stacks.iterdir()] == [True, True]
    assert not list(Path(top).rglob("pwned"))


def test_no_expression_is_put_into_a_shell_line_and_one_step_has_the_token():
    steps = ACTION["runs"]["steps"]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    assert [step["name"] for step in steps if "token" in json.dumps(step)] == ["Comment"]
