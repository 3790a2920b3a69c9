"""Lists the cases that reproduce on the candidate, whatever the baseline does."""

from collections.abc import Collection, Mapping, Sequence

from replicheck.catalog.case import Case
from replicheck.model.verdict import AS_EXPECTED, STATES
from replicheck.record.gate_json import KnownBug
from replicheck.support.grouping import grouped
from replicheck.upgrade.cell_pairs import CellPair


def on_the_candidate(
    compared: Sequence[CellPair],
    alone: Sequence[CellPair],
    concerns: Mapping[str, str],
    symptoms: Collection[str],
) -> list[KnownBug]:
    """`alone` has the cases that ran only on the candidate, and `symptoms` those of the scripts.

    The order is: those symptoms, the scripts' own features, their framework, and what is new.
    """
    unpaired = {pair.cell.workload.name for pair in alone}
    bugs, is_general = [], {}
    for name, own in grouped([*compared, *alone], lambda pair: pair.cell.workload.name).items():
        case = own[0].cell.workload
        shown = [pair for pair in own if pair.after.verdict == "reproduced"]
        if not (shown and isinstance(case, Case)):
            continue
        is_general[name] = not case.spec.uses
        before = set() if name in unpaired else {pair.before.verdict for pair in shown}
        is_absent = {STATES.get(verdict) for verdict in before} == {"works"}
        fixes = {STATES.get(pair.after.verdict) for pair in own if pair.cell.variant == "fixed"}
        bugs.append(
            KnownBug(
                case=name,
                title=case.spec.title,
                devices=sorted({pair.cell.devices for pair in shown}),
                on_baseline=(
                    "reproduces" if "reproduced" in before else "absent" if is_absent else "unknown"
                ),
                workaround=case.workaround if fixes == {"works"} else None,
                concerns=concerns.get(name),
            )
        )

    def rank(bug: KnownBug) -> tuple[bool, ...]:
        is_old = bug.on_baseline == "reproduces"
        return bug.case not in symptoms, not bug.concerns, is_general[bug.case], is_old

    return sorted(bugs, key=rank)


def unsettled(alone: Sequence[CellPair]) -> dict[str, str]:
    """The cases that ran only on the candidate, and neither worked nor failed as documented."""
    return {
        pair.cell.workload.name: f"it runs only on the candidate, and gives: {pair.after.reason}"
        for pair in reversed(alone)
        if pair.after.verdict not in (*AS_EXPECTED, "vanished")
    }
