"""The flags that apply to every script of a command."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from replicheck.execute.environment import parse_variables
from replicheck.support import secrets
from replicheck.support.errors import BadInput

DEFAULT_STEPS = 5
DEFAULT_DEADLINE = 600

# They choose the back end, or say where datasets are kept.
_SETTINGS = "KERAS_BACKEND|KERAS_HOME|TFDS_DATA_DIR|HF_HOME|KAGGLEHUB_CACHE|XDG_CACHE_HOME"
# With these, the user has told a tracker or a hub to send nothing.
_OFF_SWITCHES = (
    r"(WANDB|NEPTUNE|COMET|SWANLAB)_MODE|\w+_(OFFLINE|OFFLINE_MODE|DISABLED)|COMET_DISABLE_\w+"
    r"|\w*(DISABLE|NO)_(TELEMETRY|ANALYTICS)|DO_NOT_TRACK"
)
_INHERITED = re.compile(f"{_SETTINGS}|{_OFF_SWITCHES}")


@dataclass(frozen=True)
class ScriptOptions:
    """Each field is the flag of that name."""

    env: Sequence[str] = ()
    steps: int = DEFAULT_STEPS
    deadline: float = DEFAULT_DEADLINE
    rtol: float | None = None
    distribute: bool = False
    strict: bool = False
    step: Sequence[str] = ()
    network: bool = False
    no_sandbox: bool = False
    processes: int | None = None
    ignore: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 0 < self.deadline <= 86400:
            raise BadInput(f"--deadline: must be from 1 to 86400 seconds, not {self.deadline:g}")
        if self.rtol is not None and not 0 < self.rtol < 1:
            raise BadInput(f"--rtol: must lie between 0 and 1, not {self.rtol:g}")
        for name in self.step:
            if not name.isidentifier():
                raise BadInput(f'--step: "{name}" is not the name of a function')
        self.variables()

    def variables(self) -> dict[str, str]:
        """The environment variables of `--env`, and the few that a script always inherits."""
        variables = {name: text for name, text in os.environ.items() if _INHERITED.fullmatch(name)}
        if not (self.network or self.no_sandbox):  # it would wait for its server, and then raise
            variables.setdefault("WANDB_MODE", "offline")
        return variables | parse_variables(self.env)

    @property
    def typed_variables(self) -> dict[str, str]:
        """Those that were given with a value, and so may have placeholders."""
        return parse_variables(text for text in self.env if "=" in text)

    @property
    def flags(self) -> list[str]:
        """What a command needs to have these options again."""
        words = [word for text in self.env for word in ("--env", secrets.hide_in_variable(text))]
        words += [word for name in self.step for word in ("--step", name)]
        words += [word for glob in self.ignore for word in ("--ignore", glob)]
        for name in ("steps", "deadline", "rtol", "processes"):
            if (value := getattr(self, name)) != getattr(ScriptOptions, name):
                words += [f"--{name}", f"{value:g}"]
        switches = ("distribute", "strict", "network", "no_sandbox")
        return words + [f"--{name.replace('_', '-')}" for name in switches if getattr(self, name)]
