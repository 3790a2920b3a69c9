"""A project's settings: the table `[tool.replicheck]` of its pyproject.toml."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
)

from replicheck.model.expectation import DeviceCounts, Number
from replicheck.model.stack import python_version
from replicheck.support import tomlfile
from replicheck.support.tomlfile import Table, one_of

FILE = "pyproject.toml"
TABLE = "[tool.replicheck]"
# Where the settings name no environment, it is the first of these that the project has.
ENVIRONMENTS = (
    "uv.lock",
    "poetry.lock",
    "pylock.toml",
    "environment.yml",
    "environment.yaml",
    "requirements.txt",
    FILE,
)

BlockOn = Literal["all", "used"]
Text = Annotated[StrictStr, Field(min_length=1)]


def _revision(text: str) -> str:
    if ":" in text or text.startswith("-"):
        raise ValueError(f'"{text}" is not a git revision, such as "origin/main"')
    return text


class Settings(Table):
    """The table `[tool.replicheck]`. Each key but the first two sets the flag of that name."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    environment: Text | None = None
    baseline: Annotated[Text, AfterValidator(_revision)] | None = None
    extras: tuple[Text, ...] = ()
    groups: tuple[Text, ...] = ()
    python: Annotated[StrictStr, AfterValidator(python_version)] | None = None
    scripts: tuple[Text, ...] = ()
    devices: DeviceCounts | None = None
    cases: Text | None = None
    waivers: Text | None = None
    block_on: Annotated[BlockOn, one_of("value", get_args(BlockOn))] | None = None
    env: tuple[Text, ...] = ()
    steps: Annotated[StrictInt, Field(ge=1, le=100)] | None = None
    step: tuple[Text, ...] = ()
    ignore: tuple[Text, ...] = ()
    processes: Annotated[StrictInt, Field(ge=1, le=64)] | None = None
    deadline: Annotated[Number, Field(gt=0, le=86400)] | None = None
    rtol: Annotated[Number, Field(gt=0, lt=1)] | None = None
    distribute: StrictBool | None = None
    strict: StrictBool | None = None
    network: StrictBool | None = None


class _Tools(BaseModel, defer_build=True):
    replicheck: Settings | None = None


class _Pyproject(BaseModel, defer_build=True):
    tool: _Tools | None = None


@dataclass(frozen=True)
class ConfiguredProject:
    """A project's folder and its settings. The paths in the settings start from that folder."""

    folder: Path
    settings: Settings

    @property
    def environment(self) -> str | None:
        present = (name for name in ENVIRONMENTS if (self.folder / name).is_file())
        return self.settings.environment or next(present, None)


def find_project(start: Path) -> ConfiguredProject | None:
    """The nearest folder at or above `start` that has settings, within one git repository."""
    for folder in (start, *start.parents):
        file = folder / FILE
        # A file that does not name replicheck is another tool's business, and so are its faults.
        if file.is_file() and b"replicheck" in file.read_bytes().replace(b"\0", b""):
            tools = tomlfile.read(file, _Pyproject).tool
            if tools and tools.replicheck:
                return ConfiguredProject(folder, tools.replicheck)
        if (folder / ".git").exists():
            break
    return None
