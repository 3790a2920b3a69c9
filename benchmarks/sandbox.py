"""Measures what the sandbox adds to one run of a script, in a folder of 100,000 files and 100 GB.

The script replaces a checkpoint, rotates a folder of them, writes a log and reads 1,000 files. It
runs with and without user namespaces, and with no sandbox. Exits 1 if a budget is missed.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FILES, FOLDERS, BYTES, ROUNDS = 100_000, 100, 100 * 10**9, 3
# For each system: the calls that it refuses, and the budget in seconds.
SYSTEMS = {"namespaces": ("", 1.0), "Landlock": ("unshare", 5.0)}
UNPRIVILEGED = Path(__file__).absolute().parents[1] / "tests/unprivileged.py"
MOST_PRIVATE_BYTES = 10**9  # a hundredth of the data
SCRIPT = """
import os, shutil, sys, tempfile
used = shutil.disk_usage(tempfile.gettempdir()).used
open("latest.ckpt", "w").write("new")
os.rename("checkpoints", "checkpoints.old")
open("train.log", "a").write("new")
for name in os.listdir("data/0"):
    open(f"data/0/{name}").close()
if sys.argv[1:]:
    os.listdir(".")
print(shutil.disk_usage(tempfile.gettempdir()).used - used)
os.rename("checkpoints.old", "checkpoints")
"""


def fill(work: Path, is_flat: bool) -> None:
    """The files are sparse, so they take no disk until something copies them."""
    (work / "checkpoints").mkdir(parents=True)
    (work / "data/0").mkdir(parents=True)
    for number in range(FILES):
        folder = (
            work if is_flat and number >= 1000 else work / "data" / str(number * FOLDERS // FILES)
        )
        folder.mkdir(exist_ok=True)
        with (folder / f"{number}.bin").open("wb") as file:
            file.truncate(BYTES // 2 // FILES)
    for name in ("latest.ckpt", "checkpoints/1.ckpt"):
        with (work / name).open("wb") as file:
            file.truncate(BYTES // 4)
    (work / "train.py").write_text(SCRIPT)


def one_run(work: Path, refused: str, *words: str) -> tuple[float, int, str]:
    """Returns the seconds of the script's run, the size of its private files, and its means."""
    out = Path(tempfile.mkdtemp(dir=work.parent))
    out.chmod(0o777)
    command = [sys.executable, str(UNPRIVILEGED), refused, str(work.parent), "check", "train.py"]
    command += ["--stack", sys.executable, "--devices", "2", "--out", str(out), *words]
    variables = {"HOME": str(work.parent), "PATH": "/usr/bin:/bin"}
    subprocess.run(command, cwd=work, env=variables, capture_output=True, check=False)
    (folder,) = out.glob("cells/*/script/*/2-cpu")
    outcome = json.loads((folder / "outcome.json").read_bytes())
    if outcome["kind"] != "returned":
        sys.exit(f"the script failed: {outcome['message']}")
    size = int((folder / "log.txt").read_text().split()[-1])
    return outcome["startup_seconds"] + outcome["seconds"], size, outcome["sandbox"]["means"]


def measure(is_flat: bool) -> bool:
    """The worst case is one folder with all the files, which the script changes and then lists.

    That has the larger budget on both systems.
    """
    is_met, lists = True, ["--", "list"] * is_flat
    with tempfile.TemporaryDirectory() as name:
        work = Path(name, "work")
        fill(work, is_flat)
        subprocess.run(["chmod", "-R", "a+rwX", name], check=True)
        runs = {
            means: [one_run(work, refused, *lists) for _ in range(ROUNDS)]
            for means, (refused, _) in SYSTEMS.items()
        }
        bare = statistics.median(
            one_run(work, "", "--no-sandbox", *lists)[0] for _ in range(ROUNDS)
        )
    for means, (_, budget) in SYSTEMS.items():
        seconds, sizes, used = zip(*runs[means], strict=True)
        added = statistics.median(seconds) - bare
        layout = "one folder, which it lists" if is_flat else f"{FOLDERS} folders"
        print(f"{layout}, under {used[0]}: adds {added:.2f} s, holds {max(sizes) / 1e6:.1f} MB")
        budget = max(limit for _, limit in SYSTEMS.values()) if is_flat else budget
        is_met &= used[0] == means and added < budget and max(sizes) < MOST_PRIVATE_BYTES
    return is_met


if __name__ == "__main__":
    sys.exit(not all([measure(is_flat=False), measure(is_flat=True)]))
