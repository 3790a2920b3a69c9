"""A script reaches only the servers that it started, unless the user passes --network."""

import http.server
import socket
import threading

import pytest

from desk import ran_to_its_end
from replicheck.check.script_options import ScriptOptions
from replicheck.execute.sandbox.events import Log
from samples import RIGHT


@pytest.fixture
def store():
    """A model store on the loopback, which notes each request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(f"{self.command} {self.path}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"rows")

        do_PUT = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


TRIES_EVERY_WAY = """
import multiprocessing, os, socket, subprocess, sys, urllib.request
url, udp_port, abstract = sys.argv[1], int(sys.argv[2]), "\\0" + sys.argv[3]
def fails(attempt):
    try:
        attempt()
    except OSError:
        return True
udp = socket.socket(type=socket.SOCK_DGRAM)
assert fails(lambda: udp.sendto(b"junk", ("127.0.0.1", udp_port)))
assert fails(lambda: udp.sendmsg([b"junk"], [], 0, ("127.0.0.1", udp_port)))
assert fails(lambda: socket.socket(socket.AF_UNIX).connect("database.sock"))
assert fails(lambda: socket.socket(socket.AF_UNIX).connect(abstract))
assert subprocess.call([sys.executable, "-c", f"import urllib.request as r; r.urlopen({url!r})"])
for family, address in [(socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, "own.sock"),
                        (socket.AF_UNIX, abstract + "own")]:
    server, client = socket.socket(family), socket.socket(family)
    server.bind(address)
    server.listen()
    client.connect(server.getsockname() if family == socket.AF_INET else address)
    client.sendmsg([b"own"])
    assert server.accept()[0].recv(3) == b"own"
with multiprocessing.get_context("fork").Manager() as manager:
    assert manager.list([1])[0] == 1
print("its own servers work")
urllib.request.urlopen(urllib.request.Request(url, b"junk", method="PUT"))
"""


def test_nothing_reaches_another_programs_server(on_each_system, store, monkeypatch):
    desk = on_each_system
    monkeypatch.chdir(desk.work)  # a socket's path has to be short
    udp, named, abstract = (
        socket.socket(type=socket.SOCK_DGRAM),
        *(socket.socket(socket.AF_UNIX) for _ in "12"),
    )
    with udp, named, abstract:
        udp.bind(("127.0.0.1", 0))
        for server, address in ((named, "database.sock"), (abstract, f"\0test{store.server_port}")):
            server.bind(address)
            server.listen()
        del desk.env["TMPDIR"]
        arguments = [store.url, udp.getsockname()[1], f"test{store.server_port}"]
        result = desk.check(TRIES_EVERY_WAY, arguments=arguments)
        for server, receive in (
            (udp, lambda: udp.recv(9)),
            (named, named.accept),
            (abstract, abstract.accept),
        ):
            server.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
    assert "its own servers work" in result.log
    assert (result.code, store.requests) == (3, [])
    reason = result.check["runs"][-1]["reason"]
    for words in (f"localhost:{store.server_port}", "fetch the data once yourself", "--network"):
        assert words in reason


def test_a_name_stands_for_the_name_server_that_could_not_be_asked():
    log = Log(means="Landlock")
    for event, subject in [
        ("looked up", "localhost:80"),
        ("looked up", "127.0.0.1:80"),
        ("looked up", "data.invalid:443"),
        ("blocked", "localhost:53"),
    ]:
        log.add(event, subject, "")
    assert log.report([], False).blocked == ("data.invalid:443",)


DOWNLOADS_AND_UPLOADS = f"""
import os, sys, urllib.request
from pathlib import Path
cache = Path.home() / ".keras/datasets"
if not (cache / "rows/all").exists():
    (cache / "rows").mkdir(parents=True)
    (cache / "rows/all").write_bytes(urllib.request.urlopen(sys.argv[1] + "/rows").read())
(cache / "old").write_text("junk")
{RIGHT}
(cache / "rows/trained").write_text("junk")
(cache / "trained").write_text("junk")
if os.environ.get("WANDB_MODE") != "offline":
    urllib.request.urlopen(urllib.request.Request(sys.argv[1], b"junk", method="PUT"))
"""


@pytest.mark.stacks
def test_with_network_a_download_is_kept_and_an_off_switch_holds(jax_desk, store):
    download_is_kept(jax_desk, store)


def download_is_kept(desk, store):
    cache = desk.home / ".keras/datasets"
    desk.fill(cache / "old")
    desk.env["WANDB_MODE"] = "offline"
    (desk.work / "pyproject.toml").write_text("[tool.replicheck]\nnetwork = true")
    result = desk.check(
        DOWNLOADS_AND_UPLOADS, arguments=[store.url], may_change=("rows", ".replicheck-")
    )
    assert (result.code, store.requests) == (0, ["GET /rows"]), result.stdout
    files = {
        str(path.relative_to(cache)): path.read_text()
        for path in cache.rglob("*")
        if path.is_file()
    }
    assert files == {"old": "precious old", "rows/all": "rows"}
    assert result.record["changed_files"]["job.py"]["files"] == {str(cache / "rows"): "created"}
    assert "--network" in result.cell("script", 2)["rerun"]


@pytest.mark.stacks
def test_an_upload_on_several_devices_alone_is_no_finding(jax_desk, store):
    uploads = (
        "import sys, urllib.request as r\nif jax.device_count() > 1: r.urlopen(sys.argv[1], b'')"
    )
    result = jax_desk.check(RIGHT + uploads, arguments=[store.url])
    assert (result.code, store.requests) == (3, [])
    assert "pass --network" in result.check["runs"][-1]["reason"]


SERVES = """
import socket, sys, time
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
time.sleep(0.5)
"""


@pytest.mark.stacks
def test_runs_that_want_one_port_take_turns(jax_desk):
    jax_desk.without_privilege("unshare")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    result = jax_desk.check(SERVES + RIGHT, "--devices", "4", arguments=[port])
    assert result.code == 0, result.stdout
    ran_to_its_end(result)


@pytest.mark.parametrize(
    ("options", "mode"),
    [({}, "offline"), ({"network": True}, None), ({"env": ["WANDB_MODE=disabled"]}, "disabled")],
)
def test_wandb_is_offline_where_there_is_no_network(monkeypatch, options, mode):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    assert ScriptOptions(**options).variables().get("WANDB_MODE") == mode
