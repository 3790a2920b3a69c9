"""The part of the trace that is about checkpoints. The host's check/checkpoint_files.py reads it.

The files are in the shared folder:

checkpoints.json               a `SavedCheckpoint` for each that the baseline saved
checkpoints/files/ID/          the checkpoint itself
checkpoints/STACK/N/saves.json the `SaveProblems` of the run on N devices
checkpoints/STACK/N/ID.json    its `LoadRecord`, beside ID.state.npz and ID.observations.npz
"""

from typing import Any, Dict, List, NamedTuple, Optional

from replicheck_probe._check.trace import CheckedCall


class SavedCheckpoint(NamedTuple):
    id: str
    name: str
    format: str
    line: str
    devices: int
    was_reached: bool
    makes_a_model: bool
    details: Dict[str, Any]  # only for the `Format` that wrote it
    reader: str = ""  # the class of that one


class SaveProblems(NamedTuple):
    errors: Dict[str, str]
    left_out: Dict[str, str]


class LoadRecord:
    def __init__(self) -> None:
        self.problem: Optional[str] = None
        self.errors: Dict[str, str] = {}
        self.ended_in: Optional[str] = None
        self.options: List[str] = []
        self.unrestored: List[str] = []
        self.forms: Dict[str, str] = {}
        self.calls: List[CheckedCall] = []
