"""Splits a plan among machines. The split is the same on each of them."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from replicheck.model.cell import Cell, stacks_of, workloads_of
from replicheck.record.run_json import Shard
from replicheck.support import digests
from replicheck.support.errors import BadInput


def parse(text: str) -> tuple[int, int]:
    """Reads the I/N of --shard as (index, count)."""
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise BadInput(f'--shard: "{text}" is not I/N with I from 1 to N, such as 2/4')
    return int(found[1]), int(found[2])


def check_each_once(indices: Iterable[int], count: int, here: str, hint: str = "") -> None:
    """Refuses shards that repeat or leave a gap. `here` names them, and `hint` follows a gap."""
    seen = Counter(indices)
    if twice := [index for index in seen if seen[index] > 1]:
        raise BadInput(f"shard {twice[0]}/{count} is given twice, among {here}")
    if absent := [f"{index}/{count}" for index in range(1, count + 1) if index not in seen]:
        raise BadInput(f"shard {', '.join(absent[:10])} is missing beside {here}{hint}")


def split(
    cells: Sequence[Cell], index: int, count: int, flags: Mapping[str, str]
) -> tuple[list[Cell], Shard]:
    """Returns the cells of one shard, and its entry for the record.

    Cells that share a reference stay together, and what a host's GPUs skip changes nothing.
    `flags` are those that can change a result, and that the record does not hold elsewhere.
    """
    groups = sorted({cell.reference.id for cell in cells})
    if count > len(groups):
        raise BadInput(f"--shard: the selection has {len(groups)} pairs of case and stack to share")
    own = set(groups[index - 1 :: count])
    cases = {w.name: record for w in workloads_of(cells) if (record := w.case_record())}
    lines = {cell.id for cell in cells} | {case.digest for case in cases.values()}
    stacks = stacks_of(cells)
    lines |= {stack.lock.digest for stack in stacks if stack.lock}
    plan = hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]
    inputs = {f"the files of {name}": str(case.files_digest) for name, case in cases.items()}
    for stack in stacks:
        if stack.interpreter:
            inputs[f"the packages of {stack.name}"] = digests.of_data(dict(stack.packages))[:16]
    shard = Shard(index=index, count=count, plan=plan, inputs=inputs | dict(flags))
    return [cell for cell in cells if cell.reference.id in own], shard
