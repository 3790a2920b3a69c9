"""What the host asks of one run of a script. Its check/script.py writes this."""

from typing import Any, Dict, List, NamedTuple, Optional


class ScriptRequest(NamedTuple):
    folder: str  # the user's working folder
    target: str  # a path, or a module's name
    is_module: bool
    # For each process: the arguments, and the variables that have placeholders. A NUL in one of
    # them stands for the coordinator's address.
    arguments: List[List[str]]
    variables: List[Dict[str, str]]
    notebook: List[Dict[str, Any]]  # the `number` and the `source` of each cell
    frameworks: List[Dict[str, Any]]  # rows of the host's table
    stack: str
    counts: List[int]  # of devices, in all runs of the script
    steps: int
    step_names: List[str]
    ignore: List[str]  # patterns for the names of values that are left out
    deadline: float
    distribute: bool
    control: Optional[str]  # the name of the control that this run is, if it is one
    # The steps of each call whose cause the control is to look for. None stands for all.
    suspects: Optional[Dict[str, List[int]]]
    is_patient: bool  # it may compute until its deadline with no call to check
    needs_its_mesh: bool  # it starts only if it sees the most devices
    tries_checkpoints: bool
    wants_cluster: bool  # the user has said that it is a job of several processes
    job: Optional[str]  # `real` or `skipping` for the job as written, and None to check steps
    most_calls: Optional[int]  # the job's calls of steps, in place of its budget
    saves: Optional[str]  # the name under which the job keeps its files, or finds those to resume
