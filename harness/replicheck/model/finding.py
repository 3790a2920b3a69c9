"""What the check of a script showed on one number of devices."""

from typing import Literal

from pydantic import BaseModel, Field

from replicheck.model.difference import Kind, Part

Failure = Literal["raises", "hangs", "crashes"]
Cause = Literal[
    "scale",
    "not-reduced",
    "per-shard",
    "repeated-draws",
    "uneven-batch",
    "raises",
    "hangs",
    "unknown",
    # Outside the step
    "initialization",
    "same-rows",
    "not-split",
    "mispaired-rows",
    "dropped-rows",
    "extra-rows",
    "schedule",
    "reporting",
    "first-device",
    "checkpoint",
    "data-position",
    "uneven-stop",
    "shared-file",
]
# What differs in the job as written.
InJob = Literal[
    "first-weights", "batch", "schedule", "trained-weights", "result", "resume", "processes"
]
JOB_PHASES = ("job", "evaluation")
# What a check can compare.
Aspect = Literal[
    "the steps",
    "recorded values",
    "first weights",
    "batches",
    "trained weights",
    "learning rates",
    "evaluation rows",
    "reported results",
    "the end of the job",
    "resuming",
    "loading checkpoints",
    "several processes",
]
Located = Literal["operation", "function", "choice", "call"]
ByDesign = Literal["batch-norm", "moving-statistics", "repeated-draws"]


class Finding(BaseModel, frozen=True):
    """One way in which several devices differ from one."""

    phase: str = Field(
        description="A method such as fit or predict, validation, save or load; "
        "train_step or eval_step; script, for the script's own lines; "
        "or job or evaluation, in the job as written."
    )
    kind: Part | Failure | ByDesign | InJob | Literal["drift"] = Field(description="What differs.")
    path: str | None = Field(
        None, description="The weight, log, layer or recorded value; null for all together."
    )
    devices: int
    ratio: float | None = Field(
        None, description="Its size over that on one device; null where there is no such number."
    )
    error: float | None = Field(None, description="The relative L2 error.")
    how: Kind | None = Field(None, description="How the numbers differ.")
    call: str | None = Field(None, description="The id of the call, the same in each run.")
    step: int | None = Field(None, description="From 0, among the batches that were run.")
    rows: int | None = Field(None, description="The size of that step's batch.")
    text: str = Field(description="All of that in words.")
    cause: Cause = "unknown"
    file: str | None = Field(None, description="Of the user's code, from the working folder.")
    line: int | None = None
    function: str | None = None
    code: str | None = Field(None, description="The text of that line.")
    callers: tuple[str, ...] | None = Field(
        None, description="The user's lines inside the step that led to that one, nearest first."
    )
    located: Located | None = Field(
        None,
        description="What the line is: the operation at which the runs part, the function that "
        "holds it, the choice of a feature of the framework, or the call.",
    )
    remedy: str | None = Field(None, description="The usual fix.")
    case: str | None = Field(None, description="The case of the suite that shows a caveat.")


class ScriptResult(BaseModel, frozen=True):
    findings: tuple[Finding, ...] = ()
    caveats: tuple[Finding, ...] = Field((), description="Differences that correct code has too.")
    agreed: tuple[str, ...] = ()
    not_reached: tuple[str, ...] = Field((), description="Not run, or run and not compared.")
    compared: tuple[Aspect, ...] = ()
    not_compared: tuple[Aspect, ...] = Field((), description="Of those that the script has.")
    awaits: Literal["job", "moved rows"] | None = Field(
        None, description="What could settle steps that are inconclusive, until that has run."
    )
    does_not_repeat: bool | None = Field(None, description="True if two runs on one device differ.")
