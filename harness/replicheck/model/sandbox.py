"""What a user's script may see and reach, and what its sandbox says that it tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field


@dataclass(frozen=True)
class Access:
    """What a user's script may read, write and reach. A case has no such access."""

    given: Sequence[Path]  # its working folder first, then its own and those that it is given
    dataset_caches: Sequence[Path]
    network: bool = False
    has_sandbox: bool = True

    @property
    def paths(self) -> list[Path]:
        """Those of `given` that lie in no other."""
        found = set(self.given)
        return sorted(path for path in found if found.isdisjoint(path.parents))


class SandboxReport(BaseModel, frozen=True):
    """What one run of a script tried to write and to reach."""

    means: str = Field(description="How the kernel kept it from the real files, or `none`.")
    discarded: dict[str, str] = Field({}, description="By path: created, changed or deleted.")
    refused: dict[str, str] = Field({}, description="Why each of these could not be made private.")
    kept: tuple[str, ...] = Field((), description="New downloads in the dataset caches.")
    blocked: tuple[str, ...] = Field((), description="The addresses that it could not reach.")
    needs_to_run_alone: bool = Field(False, description="Another run could disturb this one.")
