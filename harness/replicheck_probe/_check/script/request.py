"""What the host asks of one run of a script. Its check/script.py writes this."""

from typing import Any, Dict, List, NamedTuple, Optional


class ScriptRequest(NamedTuple):
    folder: str  # the user's working folder
    target: str  # a path, or a module's name
    is_module: bool
    arguments: List[str]
    notebook: List[Dict[str, Any]]  # the `number` and the `source` of each cell
    frameworks: List[Dict[str, Any]]  # rows of the host's table
    stack: str
    counts: List[int]  # of devices, in all runs of the script
    steps: int
    step_names: List[str]
    deadline: float
    distribute: bool
    control: Optional[str]  # the name of the control that this run is, if it is one
    is_patient: bool  # it may compute until its deadline with no call to check
    tries_checkpoints: bool
