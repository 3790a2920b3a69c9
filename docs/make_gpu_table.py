"""Rewrites the tables in gpu.md: from the smoke tests in reports/gpu, and from the GPU locks."""

import re
from collections import Counter
from pathlib import Path
from typing import get_args
from urllib.parse import quote

from replicheck.catalog.catalog import Catalog
from replicheck.gpus.compatibility import needs_of
from replicheck.model.frameworks import FRAMEWORK_PACKAGES
from replicheck.model.stack import Stack
from replicheck.record.smoke_test_json import Kind, Part, SmokeTest
from replicheck.support.grouping import grouped

PAGE = Path(__file__).with_name("gpu.md")
SMOKE_TESTS = PAGE.parents[1] / "reports/gpu"
GPUS = {
    "P100": "6.0",
    "V100": "7.0",
    "T4": "7.5",
    "A100": "8.0",
    "L40": "8.9",
    "H100": "9.0",
    "B200": "10.0",
    "RTX 5090": "12.0",
}
_TABLE = re.compile(r"(<!-- Written by `make docs`\. -->\n\n).*?\n(\n|\Z)", re.DOTALL)


def table() -> str:
    stacks = [folder.resolve("linux-64", "gpu") for folder in Catalog().stack_folders]
    rows = [
        ["stack", *(f"{name} ({capability})" for name, capability in GPUS.items())],
        ["---"] * (len(GPUS) + 1),
    ]
    for answers, alike in grouped((s for s in stacks if s.lock), _answers).items():
        rows.append([", ".join(f"`{stack.alias or stack.name}`" for stack in alike), *answers])
    return _markdown(rows)


def real_gpus(folder: Path) -> str:
    """A row for each smoke test that was sent in."""
    rows = []
    for file in sorted(folder.glob("*.json")):
        test = SmokeTest.model_validate_json(file.read_bytes())
        if test.device_kind != "gpu":
            raise SystemExit(f"{file} is of virtual devices, and says nothing about a GPU")
        versions = (f"{n} {test.packages[n]}" for n in FRAMEWORK_PACKAGES if n in test.packages)
        texts = [
            ", ".join(f"{count} x {name}" for name, count in Counter(test.gpus).items()),
            test.driver or "",
            ", ".join(versions),
            *(_results([p for p in test.parts if p.kind == kind]) for kind in get_args(Kind)),
        ]
        link = f"[{test.started:%Y-%m-%d}](../reports/gpu/{quote(file.name)})"
        rows.append([link, *(re.sub(r"([^\w ,:])", r"\\\1", " ".join(t.split())) for t in texts)])
    if not rows:
        return "**Nothing has.** No smoke test from a real GPU has been sent in.\n"
    heading = ["date", "GPUs", "driver", "frameworks", *get_args(Kind)]
    return _markdown([heading, ["---"] * len(heading), *rows])


def _results(parts: list[Part]) -> str:
    words = []
    for part in parts:
        counts = ", ".join(f"{count} {word}" for word, count in part.counts.items())
        subject = f"{part.subject}: " if len(parts) > 1 else ""
        words.append(subject + part.result + (f" ({counts})" if counts else ""))
    return "; ".join(words)


def _markdown(rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _answers(stack: Stack) -> tuple[str, ...]:
    answers = []
    for capability in GPUS.values():
        needs = needs_of(stack, capability)
        answers.append("no" if needs.obstacle else str(needs.driver or "yes"))
    return tuple(answers)


def page() -> str:
    text, tables = PAGE.read_text("utf-8"), iter([real_gpus(SMOKE_TESTS), table()])
    if len(_TABLE.findall(text)) != 2:
        raise SystemExit(f"{PAGE} needs the comment of `make docs` before each of its two tables")
    return _TABLE.sub(lambda found: found[1] + next(tables) + found[2], text)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
