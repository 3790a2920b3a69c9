"""Runs `check` on correct programs, and on each with a fault planted. Exits 1 below the targets.

`planted_faults.py [RUNS [WORDS]...]`: each correct program is checked RUNS times. WORDS narrow it
to the programs and faults that have one of them in their names.
"""

import json
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measure import REPLICHECK

FOLDERS = [Path(__file__).parents[1] / "tests/check" / name for name in ("loops", "jobs")]
PROGRAMS = {path.stem: path for folder in FOLDERS for path in sorted(folder.glob("*.py"))}
STACK = "current+equinox==0.13.8"
# The least shares that are found, that get the right cause, and that get the right function.
TARGETS = (38 / 40, 34 / 40, 30 / 40)


def check(program: str, changes: list[list[str]], more: list[str]) -> Any:
    """Returns check.json."""
    source = PROGRAMS[program].read_text()
    for old, new in changes:
        assert old in source, f"{program} lacks {old}"
        source = source.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(source)
        stack = STACK if "equinox" in source else "current"
        flags = ["--stack", stack, "--devices", "4", "--out", "out", *more]
        subprocess.run([REPLICHECK, "check", "train.py", *flags], cwd=folder, capture_output=True)
        return json.loads(Path(folder, "out/check.json").read_text())


def score(fault: dict[str, Any]) -> tuple[bool, bool, bool]:
    """Whether it was found, and whether the first finding has its cause and its function."""
    result = check(fault["program"], fault["changes"], fault.get("flags", []))
    first = result["findings"][0] if result["findings"] else {}
    marks = (bool(first), *(first.get(key) == fault[key] for key in ("cause", "function")))
    said = f"{first['cause']} in {first['function']}" if first else result["runs"][-1]["reason"]
    print(
        f"{'ok' if all(marks) else '--'}  {fault['program']}, {fault['title']}: {said}", flush=True
    )
    return marks[0], marks[1], marks[2]


def agrees(program: str) -> bool:
    result = check(program, [], [])
    print(f"{result['decision']}  {program}: {result['runs'][-1]['reason']}", flush=True)
    return bool(result["decision"] == "agrees")


def main(runs: str = "5", *words: str) -> int:
    def is_chosen(name: str) -> bool:
        return any(word in name for word in words or [""])

    tables = (tomllib.loads((folder / "faults.toml").read_text()) for folder in FOLDERS)
    faults = [fault for table in tables for fault in table["fault"]]
    faults = [fault for fault in faults if is_chosen(f"{fault['program']}, {fault['title']}")]
    programs = list(filter(is_chosen, PROGRAMS))
    with ThreadPoolExecutor(2) as pool:
        counts = [sum(column) for column in zip(*pool.map(score, faults), strict=True)] or [0] * 3
        greens = list(pool.map(agrees, programs * int(runs)))
    print(
        "of {} faults, {} found, {} with the cause, {} in the function".format(len(faults), *counts)
    )
    print(f"of {len(greens)} checks of correct programs, {sum(greens)} agree")
    is_met = all(count >= share * len(faults) for count, share in zip(counts, TARGETS, strict=True))
    return not (is_met and all(greens))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
