"""The probe hooks a framework in one way, and tells the user's code from a library's."""

import ast
import doctest
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from replicheck_probe._check.script import user_code
from replicheck_probe._check.script.shared_store import SharedStore
from replicheck_probe._hooks import errors, patching
from replicheck_probe._hooks.patching import PrivateName, patch
from replicheck_probe._runner.threads import Threads
from samples import ROOT

PROBE = ROOT / "harness/replicheck_probe"


class Ended(BaseException):
    """Stands for the end of the cell."""


@pytest.fixture
def in_a_cell(monkeypatch):
    def end(error):
        raise Ended(error)

    monkeypatch.setattr(errors, "_handlers", [end])


@pytest.mark.parametrize(
    "use",
    [
        lambda: patch(np, "moved", print),
        lambda: PrivateName("Layer", "moved", "1").of(object()),
        lambda: PrivateName("numpy", "moved", "1").load(),
        lambda: PrivateName("numpy.moved", "name", "1").load(),
    ],
)
def test_a_name_that_has_moved_ends_the_cell_and_names_replicheck(in_a_cell, use):
    with pytest.raises(Ended, match=r"replicheck's own code failed while .*moved"):
        use()


@pytest.mark.parametrize(
    ("version", "expected"),
    [("0.3.25", False), ("0.4.4", True), ("0.4.28.dev1", True), ("0.10", False), ("0.9.2", True)],
)
def test_a_private_name_knows_its_releases(version, expected):
    assert PrivateName("jax", "name", "0.4.4", "0.10").is_in(version) == expected


def test_the_example_of_patch_is_true():
    result = doctest.testmod(patching)
    assert result.attempted and not result.failed


def test_private_names_are_only_in_their_modules():
    """Outside `private/`, the probe reads no underscored name of another object."""
    of_python = {
        "_getframe",
        "_current_frames",
        "_exit",
        "_replace",
        "_asdict",
        "_fields",
        "_threading_atexits",
    }
    private = re.compile(r"_[a-z]\w*[a-z]$|(jax\._src|keras\.src|tensorflow\.python)\b")
    found = set()
    for folder in ("_check", "_frameworks", "_runner"):
        for path in (PROBE / folder).rglob("*.py"):
            # `export` copies the bridge into its scripts, so that has to stand alone.
            if path.parent.name == "private" or path.stem == "keras_bridge":
                continue
            for node in ast.walk(ast.parse(path.read_text())):
                is_foreign = isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
                is_lookup = isinstance(node, ast.Call) and re.search(
                    r"(attr|get|import_module|patch)$", ast.unparse(node.func)
                )
                names = [node.attr] if is_foreign else [getattr(node, "module", None)]
                names += [getattr(given, "value", None) for given in node.args] if is_lookup else []
                found |= {(path.name, n) for n in names if isinstance(n, str) and private.match(n)}
    assert {(file, name) for file, name in found if name not in of_python} == set()


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("/home/me/ml-packages/train.py", False),
        ("/home/me/lib/python3-tools/train.py", False),
        ("/home/me/replicheck_probe/train.py", False),
        (np.__file__, True),
        (ast.__file__, True),
        (user_code.__file__, True),
        ("<string>", True),
        ("/tmp/__autograph_generated_file1.py", True),
    ],
)
def test_a_library_is_known_by_where_it_is_installed(file, expected):
    assert user_code.is_library(file) == expected


def test_a_comment_about_the_probe_is_no_use_of_it():
    assert "replicheck_probe" not in user_code.names_in("# see replicheck_probe.record\nx = 1")
    lazy = "def report(x):\n    from replicheck_probe import record"
    assert user_code.names_in(lazy) >= {"replicheck_probe", "record"}


def test_two_arrays_with_one_checksum_are_stored_apart(tmp_path):
    arrays = [np.frombuffer(word, np.uint8) for word in (b"plumless", b"buckeroo")]  # by CRC-32
    store = SharedStore(str(tmp_path))
    loaded = [store.load(stored) for stored in list(map(store.store, arrays))]
    assert [array.tobytes() for array in loaded] == [b"plumless", b"buckeroo"]


def test_a_thread_pool_is_waited_for_and_stays_open(monkeypatch):
    for owner, name in ((threading.Thread, "start"), (ThreadPoolExecutor, "submit")):
        monkeypatch.setattr(owner, name, getattr(owner, name))  # to put it back afterwards
    monkeypatch.setattr(threading, "_threading_atexits", [sys.exit])
    others = set(threading.enumerate())
    every = threading.enumerate
    monkeypatch.setattr(threading, "enumerate", lambda: [t for t in every() if t not in others])
    threads, done = Threads(), []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: done.append(time.sleep(0.05)))
        threads.wait()
        assert done
        assert pool.submit(len, "ab").result() == 2


def test_a_lambda_has_a_name_though_autograph_gives_it_none():
    assert user_code.source_line(__file__, 1, None).function == "<lambda>"


@pytest.mark.parametrize(
    "clock",
    [
        "time.time()",
        "time.monotonic_ns() / 1e9",
        "timeit.default_timer()",
        "datetime.now().timestamp()",
        "datetime.now(timezone.utc).timestamp()",
        "datetime.today().timestamp()",
    ],
)
def test_no_duration_repeats_in_the_run_with_other_clocks(tmp_path, clock):
    """One that did would pass for a result, and raise a false alarm."""
    script = tmp_path / "train.py"
    script.write_text(
        "import time, timeit\n"
        "from datetime import datetime, timezone\n"
        "from replicheck_probe._check.job.controls import falsify_clocks\n"
        f"falsify_clocks()\nbegan = {clock}\nprint({clock} - began)\n"
    )
    assert float(subprocess.check_output([sys.executable, script])) > 60
