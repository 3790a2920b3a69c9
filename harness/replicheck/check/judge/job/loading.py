"""Compares the loads of a script's checkpoints, for a script that has no code to resume with.

replicheck loads them itself, as a gate does: on the devices that saved them, and on one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from replicheck.check.checkpoint_files import Loaded, SavedCheckpoint
from replicheck.check.judge import loaded_state
from replicheck.check.judge.job.pair import JobConclusions, Pair, Place
from replicheck.judge.error_messages import one_line


class Loads(NamedTuple):
    saved: SavedCheckpoint
    on_as_many: Loaded
    on_one: Loaded


def compare(pair: Pair, checkpoints: Sequence[Loads], concluded: JobConclusions) -> None:
    agreeing = []
    for saved, same, one in checkpoints:
        if not same.has_loaded or one.record.problem:
            continue
        state = loaded_state.compare(same, one)
        harm = state.harm if one.has_loaded else [one_line(one.failures["load"])]
        if harm:
            text = (
                f"{saved.name} ({saved.format}), which is saved on {saved.devices} devices at "
                f"{saved.line}, loads on as many; on one device, the load {harm[0]}"
            )
            place: Place = ("operation", pair.several.processes[0].save_source)
            finding = pair.finding("resume", "checkpoint", text, place, pair.first_call)
            concluded.findings.append(finding)
            return
        agreeing += [saved.name] if state.agreeing else []
    if agreeing:
        names = ", ".join(dict.fromkeys(agreeing))
        concluded.agree(
            "loading checkpoints", f"what {names} gives when it is loaded on one device"
        )
