"""The options of a run: where its cells execute, and how. What runs is not among them."""

import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from replicheck.catalog.waivers import Quarantine
from replicheck.execute.environment import CellSettings, parse_variables
from replicheck.execute.runtimes.base import Runtime
from replicheck.execute.runtimes.table import RUNTIMES, ExecutorName, RuntimeName
from replicheck.gpus import compatibility
from replicheck.gpus.inventory import Inventory, read_inventory
from replicheck.model.cell import Cell
from replicheck.model.expectation import DeviceKind
from replicheck.support import secrets
from replicheck.support.errors import BadInput
from replicheck.support.thread_pool import default_jobs

# The options that say where cells execute. A record keeps them, and a rerun command repeats them.
PLACEMENT = ("runtime", "device_kind", "base_image", "memory", "executor", "env")

_DEFAULT_MEMORY = "16g"
_JOBS_IN_SLURM = 64


@dataclass(frozen=True)
class RunOptions:
    """Each field is the flag of that name, unless its comment says otherwise."""

    runtime: RuntimeName = "local"
    device_kind: DeviceKind = "cpu"
    base_image: str | None = None
    memory: str | None = None
    executor: ExecutorName = "local"
    jobs: int | None = None
    out: Path | None = None
    resume: bool = False
    repeat: int = 1
    retries: int = 0
    quarantine: Sequence[Quarantine] = ()  # the entries of that file that have not expired
    fresh: bool = False
    may_reuse: bool = False  # outcomes of earlier runs, as a gate and a bisect do unless `fresh`
    show_output: bool = False  # -s
    debug: bool = False  # --pdb
    env: Sequence[str] = ()
    as_on_gpus: bool = False  # virtual devices get the self-test, and all else that GPUs get

    def __post_init__(self) -> None:
        for flag, value in (("--base-image", self.base_image), ("--memory", self.memory)):
            if value is not None and not self.uses_containers:
                raise BadInput(f"{flag}: is for containers; add --runtime docker")
        if self.base_image is not None and not re.fullmatch(r"\w[\w./:@-]{0,199}", self.base_image):
            raise BadInput(f'--base-image: "{self.base_image}" is not the name of an image')
        if self.memory_bytes < 32 << 20:
            raise BadInput(
                f'--memory: "{self.memory}" is not a size from 32m on, such as 512m or 8g'
            )
        parse_variables(self.env)

    @property
    def cell_settings(self) -> CellSettings:
        return CellSettings(parse_variables(self.env), self.as_on_gpus)

    @property
    def uses_containers(self) -> bool:
        return RUNTIMES[self.runtime].is_container

    @property
    def memory_bytes(self) -> int:
        """The limit of a container or a Slurm job, or 0 if `memory` is not a size."""
        text = _DEFAULT_MEMORY if self.memory is None else self.memory
        size = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) ?([mg])(?:i?b)?", text.lower())
        if not size:
            return 0
        unit = 2**20 if size[2] == "m" else 2**30
        return int(float(size[1]) * unit)

    @property
    def workers(self) -> int:
        """How many cells run at once."""
        if self.show_output:
            return 1
        return self.jobs or (_JOBS_IN_SLURM if self.executor == "slurm" else default_jobs())

    @property
    def placement_flags(self) -> list[str]:
        """The flags that a command needs to execute cells in the same place."""
        words: list[str] = []
        for name in PLACEMENT:
            if name == "env":
                words += (
                    word for text in self.env for word in ("--env", secrets.hide_in_variable(text))
                )
            elif (value := getattr(self, name)) != getattr(RunOptions, name):
                words += [f"--{name.replace('_', '-')}", value]
        return words

    @cached_property
    def inventory(self) -> Inventory:
        """This host's GPUs, or one GPU of each model in Slurm's nodes. None for virtual devices."""
        if self.device_kind != "gpu":
            return Inventory()
        if self.executor == "slurm":
            from replicheck.execute.slurm import survey  # needs an extra

            return survey.combined(survey.survey(self.out))
        return read_inventory()

    @property
    def _uses_own_gpus(self) -> bool:
        return self.device_kind == "gpu" and self.executor == "local"

    def gpu_shortage(self, cell: Cell) -> str | None:
        """Why the host cannot give the cell its GPUs. It is known before anything is built."""
        if not self._uses_own_gpus:
            return None
        return compatibility.gpu_shortage(cell.stack, cell.devices, self.inventory)

    def gpus_for(self, cell: Cell) -> list[str]:
        """The UUIDs of the GPUs from which the cell may lease."""
        return [card.uuid for card in compatibility.supported_cards(cell.stack, self.inventory)]

    def runnable(self, cells: Iterable[Cell]) -> list[Cell]:
        """The cells that are not skipped, and for which there are enough GPUs."""
        return [cell for cell in cells if not cell.skip_reason and not self.gpu_shortage(cell)]

    def open_runtime(self, stop: threading.Event) -> Runtime:
        return RUNTIMES[self.runtime].open(self, stop)
