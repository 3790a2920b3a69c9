"""What a cell runs. A case (catalog/case.py) and a user's script (check/script.py) are each one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from replicheck.model.expectation import Expectation
from replicheck.model.frameworks import Framework
from replicheck.model.sandbox import Access

if TYPE_CHECKING:
    from replicheck.model.case_record import CaseRecord
    from replicheck.model.cell import Cell
    from replicheck.model.outcome import Evidence
    from replicheck.model.verdict import Judgement

# The variant that computes the right answer with NumPy alone, and the role of any reference cell.
REFERENCE = "reference"
# The one variant of a user's script.
SCRIPT = "script"
# What a gate, and a waiver, call the loading of a script's checkpoints on the candidate.
CHECKPOINT = "checkpoint"


@dataclass(frozen=True)
class Workload(ABC):
    """A program that is run on several device counts, and compared with its run on one device.

    The code that plans, executes and records cells uses these hooks, and never asks for the kind.
    """

    folder: Path
    variants: tuple[str, ...]

    # Planning

    @property
    @abstractmethod
    def name(self) -> str:
        """The first part of its cells' ids."""

    @property
    @abstractmethod
    def reference_variant(self) -> str:
        """The variant whose run on one device gives the right answer."""

    @property
    def default_stack(self) -> str:
        """The stack to use where a command needs one and the user names none."""
        return "current"

    @property
    def requires(self) -> Mapping[str, str]:
        """The packages that it needs, with their version ranges. Other stacks are skipped."""
        return {}

    @property
    def device_counts(self) -> Sequence[int] | None:
        """The only device counts on which it can run, or None for any."""
        return None

    @property
    def processes(self) -> int:
        """How many processes share its devices."""
        return 1

    # Executing

    @property
    @abstractmethod
    def deadline(self) -> float:
        """The seconds after which a cell counts as hung."""

    @abstractmethod
    def probe_request(self, variant: str, folder: PurePath) -> dict[str, object]:
        """The keys of request.json that say what to run. The cell sees its folder at `folder`."""

    @property
    def framework(self) -> Framework | None:
        """The framework to set up before its first line, or None if it chooses by its imports."""
        return None

    @property
    def shares_imports(self) -> bool:
        """Whether a run with no `framework` may be forked, once a trial has shown its imports."""
        return False

    @property
    def variables(self) -> Mapping[str, str]:
        """Environment variables to add to those that every cell has."""
        return {}

    @property
    def read_only_folder(self) -> Path | None:
        """The folder of its code and data, if it only reads there."""
        return None

    @property
    def access(self) -> Access | None:
        """What it may see and reach, if it runs among the user's files and in the user's home.

        Its cells then run in a sandbox, in the order that check/runs.py gives them.
        """
        return None

    @property
    def shared_folder(self) -> Path | None:
        """A temporary folder in which its cells leave files for the later ones, if it has one."""
        return None

    def digest(self) -> str | None:
        """A digest of all its files, or None if they are not known and no outcome can be reused."""
        return None

    # Judging

    @property
    def expectations(self) -> Sequence[Expectation]:
        """The workload's documented failures."""
        return ()

    @property
    def rtol(self) -> float | None:
        """The relative tolerance that its author chose, if any."""
        return None

    @property
    def ignored(self) -> Sequence[str]:
        """Patterns for the names of the values that are not to be compared."""
        return ()

    @property
    def atol(self) -> float | None:
        """The absolute tolerance that its author chose, if any."""
        return None

    @abstractmethod
    def error_in(self, cell: Cell, evidence: Evidence) -> str | None:
        """Why an execution is no evidence, whatever its reference does. It may then be retried."""

    @abstractmethod
    def judge_reference(self, cell: Cell, evidence: Evidence) -> Judgement:
        """Says whether a reference is fit to be compared with."""

    @abstractmethod
    def judge(self, cell: Cell, evidence: Evidence, reference: Evidence) -> Judgement:
        """Gives a cell its verdict."""

    # Recording

    @abstractmethod
    def rerun_command(self, cell: Cell, flags: Sequence[str], repeat: int) -> list[str]:
        """The command that runs the cell again. `flags` name its runtime and its device kind."""

    def case_record(self) -> CaseRecord | None:
        """The workload's entry under `cases` in run.json, if it has one."""
        return None

    @property
    def command(self) -> str | None:
        """A script's entry under `scripts` in run.json: what would follow `python`."""
        return None
