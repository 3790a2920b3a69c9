"""Merges the shards of a sweep into one record."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from replicheck.record import sweep_json
from replicheck.record.sweep_json import Coverage, Finding, Stage, Sweep, read_sweep
from replicheck.run.shards import check_each_once
from replicheck.support.errors import BadInput
from replicheck.support.grouping import grouped
from replicheck.support.paths import display_path

_SHARD = re.compile(r" --shard (\d+)/(\d+)")


def sweeps_in(place: Path) -> list[Path]:
    """Returns the records of the sweep, or of the folder of sweeps, that `place` is."""
    if place.name == sweep_json.FILE:
        return [place]
    if (place / sweep_json.FILE).exists():
        return [place / sweep_json.FILE]
    has_runs = (place / "run.json").exists() or any(place.glob("*/run.json"))
    return [] if has_runs else sorted(place.glob(f"*/{sweep_json.FILE}"))


def merged(files: Sequence[Path], folder: Path) -> Sweep:
    """Returns the whole sweep. The paths of its scripts lead from `folder` into the shards."""
    shards = {file: read_sweep(file) for file in {f.resolve(): f for f in files}.values()}
    _check_whole(shards)
    parts = list(shards.values())
    findings = [
        finding.model_copy(update={"script": os.path.relpath(file.parent / finding.script, folder)})
        for file, shard in shards.items()
        for finding in shard.findings
    ]
    ends = [part.finished for part in parts if part.finished]
    coverages = [part.coverage for part in parts if part.coverage]
    joined = {
        "command": _SHARD.sub("", parts[0].command),
        "started": min(part.started for part in parts),
        "finished": max(ends) if len(ends) == len(parts) else None,
        "first_pass": _stage([part.first_pass for part in parts]),
        "combinations": _stage([part.combinations for part in parts]),
        "examining_seconds": sum(part.examining_seconds for part in parts),
        "programs": dict(sum((Counter(part.programs) for part in parts), Counter())),
        "coverage": _coverage(coverages) if coverages else None,
        "findings": list(map(_finding, grouped(findings, lambda finding: finding.id).values())),
        "unsettled": [unsettled for part in parts for unsettled in part.unsettled],
        "only_new": all(part.only_new for part in parts),
        "seen_before": sorted({signature for part in parts for signature in part.seen_before}),
    }
    return parts[0].model_copy(update=joined)


def _check_whole(shards: dict[Path, Sweep]) -> None:
    """Refuses shards that are not one whole sweep, which would pass for a smaller one."""
    here = ", ".join(display_path(file.parent) for file in shards)
    places = [
        found.groups() if (found := _SHARD.search(shard.command)) else ("1", "1")
        for shard in shards.values()
    ]
    aspects: dict[str, Sequence[object]] = {
        "their flags": [_SHARD.sub("", shard.command) for shard in shards.values()],
        "their packages": [shard.packages for shard in shards.values()],
        "the number of shards": [count for _, count in places],
    }
    for name, values in aspects.items():
        if any(value != values[0] for value in values):
            raise BadInput(f"{here} are not the shards of one sweep: they differ in {name}")
    check_each_once((int(index) for index, _ in places), int(places[0][1]), here)


def _stage(stages: Sequence[Stage]) -> Stage:
    return Stage(programs=sum(s.programs for s in stages), seconds=max(s.seconds for s in stages))


def _coverage(parts: Sequence[Coverage]) -> Coverage:
    covered = sorted({name for part in parts for name in part.covered})
    lacking = {n: why for part in parts for n, why in part.not_covered.items() if n not in covered}
    return parts[0].model_copy(update={"covered": covered, "not_covered": lacking})


def _finding(alike: Sequence[Finding]) -> Finding:
    """Joins what several shards found for one cause, and shows the shortest program."""
    joined = {
        "features": list(dict.fromkeys(word for finding in alike for word in finding.features)),
        "members": list(dict.fromkeys(title for finding in alike for title in finding.members)),
        "programs": sum(finding.programs for finding in alike),
        "is_new": any(finding.is_new for finding in alike),
    }
    return min(alike, key=lambda finding: len(finding.program)).model_copy(update=joined)
