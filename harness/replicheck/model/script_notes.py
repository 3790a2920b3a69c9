"""What the probe saw of a user's script, besides its values."""

from typing import Literal

from pydantic import BaseModel, Field

from replicheck.model.source import Graph, Source

TRAINING = ("fit", "train_on_batch", "train_step")


class Phase(BaseModel, frozen=True):
    """The batches of one part of a call. `fit` may have a second part, `validation`."""

    rows: tuple[int, ...] = Field(description="The size of each batch that was run.")
    own_rows: int = Field(description="The batch size that the script has on these devices.")
    last_batch: Literal["run", "made", "not reached", "left out"]

    def is_short(self, step: int) -> bool:
        """Whether that step has the short batch with which an epoch ends."""
        return step == len(self.rows) - 1 and self.rows[step] < self.rows[0]


class Call(BaseModel, frozen=True):
    """A call of a Keras method that was checked, or all calls of a step in a loop."""

    id: str = Field(description="The same in each run of the script.")
    method: str = Field(description="That of Keras, or train_step or eval_step in a loop.")
    name: str | None = Field(None, description="Of a step's function.")
    count: int = Field(1, description="How often the script called that.")
    sizes: dict[int, int] = Field({}, description="Its own batch sizes, by their first call.")
    line: str = Field(description="The script's file and line.")
    phases: dict[str, Phase] = {}
    at: tuple[str, int] | None = Field(None, description="The phase and step that began last.")
    has_ended: bool = False
    error: str | None = Field(None, description="What it raised, which the script may have caught.")
    ends_script: bool = Field(False, description="Whether the script did not.")
    refused: str | None = Field(None, description="What Keras raised for a model with no call().")
    is_distributed: bool = False
    has_batch_norm: bool = Field(False, description="Whether a replica takes its own statistics.")
    has_fixed_statistics: bool | None = Field(
        None, description="True if BatchNorm could not be synchronised, and was given constants."
    )
    least_noise: float = Field(0.0, description="Above 0 if a layer has half precision.")
    draws: str = Field("", description="`own`, `unmatched`, or 1 for each op that draws by row.")
    repeating: dict[str, bool] = Field(
        {}, description="Layers whose replicas draw the same, and whether Keras made the draw."
    )
    clipping: dict[str, tuple[int, ...]] = Field({}, description="The steps that met each limit.")
    is_functional: bool = Field(False, description="Whether all that it does is in its results.")
    reductions: dict[str, str] = Field({}, description="SUM or MEAN, for the replicas' results.")
    not_replayed: str | None = Field(None, description="Why it could not take another run's batch.")
    replay_raised: bool = False
    sources: dict[str, Source | None] = Field({}, description="Lines that a finding may name.")
    graph: Graph | None = Field(None, description="Only in a control.")

    @property
    def title(self) -> str:
        return f"{self.name}() at {self.line}" if self.name else f"{self.method} at {self.line}"

    def title_of(self, phase: str) -> str:
        return f"the validation of {self.title}" if phase == "validation" else self.title


class Stall(BaseModel, frozen=True):
    """Where a script was while it computed for long after a call, until it was ended."""

    lines: tuple[str, ...] = Field(description="Its own lines at which it was seen.")
    recent_lines: tuple[str, ...] = Field(description="Those of the second half of that time.")


class ScriptNotes(BaseModel, frozen=True):
    """What the probe saw of a user's script."""

    framework: str | None = Field(None, description="As in case.toml: the one that did the work.")
    keras: str | None = Field(None, description="The version of the Keras that it called.")
    adjusted: tuple[str, ...] = Field((), description="Mapped, switched off or synchronised.")
    not_reached: tuple[str, ...] = ()
    traits: tuple[str, ...] = Field((), description="A case with such a tag may explain a finding.")
    has_strategy: bool = Field(False, description="Whether it made a MirroredStrategy.")
    calls: tuple[Call, ...] = ()
    own_loop: str | None = Field(None, description="Where it applies gradients outside its calls.")
    functions: tuple[str, ...] = Field((), description="The compiled ones that it called.")
    sources: dict[str, Source | None] = Field({}, description="Where it raised, or recorded.")
    runs_whole: bool = Field(False, description="Whether no call of its steps is skipped.")
    was_ended: bool = Field(False, description="Whether the check ended it before its last line.")
    came_to_new_call: bool = Field(False, description="Whether that was at a call not yet made.")
    stall: Stall | None = None
    in_checkpoints: bool | None = Field(
        None, description="True if it had ended, and then crashed or hung with a checkpoint."
    )
    raised_at: str | None = Field(None, description="Its own line from which an error came.")
    raised_in: str | None = Field(None, description="The package whose code raised that error.")
    missing_module: str | None = None
    replayed: str | None = Field(None, description="How the names of its calls' values begin.")
    empty: tuple[str, ...] = Field((), description="The names of dicts that were recorded empty.")
    noise: tuple[float, ...] = Field((), description="The rounding of its recorded values.")
    written: tuple[str, ...] = Field((), description="Earlier releases'.")
    step_traits: dict[str, tuple[int, ...]] | None = Field(None, description="Earlier releases'.")
    weight_noise: dict[str, float] | None = Field(None, description="Earlier releases'.")

    @property
    def ended_calls(self) -> set[str]:
        return {call.id for call in self.calls if call.has_ended}

    @property
    def open_call(self) -> Call | None:
        """The innermost call in which the script raised, hung or crashed."""
        unended = (call for call in reversed(self.calls) if not call.has_ended)
        return next((call for call in unended if call.ends_script or not call.error), None)
