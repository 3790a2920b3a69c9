"""A user's script as a workload: one variant, which is expected to agree with one device."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePath

from replicheck.catalog.case import Case
from replicheck.check import placeholders
from replicheck.check.judge import controls, verdict
from replicheck.check.judge.job.timeline import JobMode
from replicheck.check.judge.known_cases import matching_cases
from replicheck.check.notebook import CodeCell
from replicheck.check.script_options import ScriptOptions
from replicheck.judge import machine_errors
from replicheck.model.cell import Cell
from replicheck.model.frameworks import FRAMEWORKS
from replicheck.model.outcome import Evidence
from replicheck.model.sandbox import Access
from replicheck.model.verdict import Judgement
from replicheck.model.workload import SCRIPT, Workload
from replicheck.support import secrets

_CACHES_AT_HOME = (".keras", "tensorflow_datasets", ".cache/huggingface", ".cache/kagglehub")
# The variables that move a cache, each with the cache's place in the folder that it names.
_CACHE_VARIABLES = {
    "KERAS_HOME": "",
    "TFDS_DATA_DIR": "",
    "HF_HOME": "",
    "KAGGLEHUB_CACHE": "",
    "XDG_CACHE_HOME": "huggingface",
}


@dataclass(frozen=True)
class Script(Workload):
    """A user's script with its arguments. `folder` is the user's working folder."""

    label: str
    target: str  # a path, or a module's name
    is_module: bool
    arguments: tuple[str, ...]
    options: ScriptOptions
    counts: tuple[int, ...]  # of devices, 1 among them
    replay: Path  # the first run leaves its weights and batches here, for all the others
    known_cases: Sequence[Case] = ()  # to which a finding may point
    notebook: Sequence[CodeCell] = ()
    control: str | None = None  # one of those in judge/controls.py
    suspects: Mapping[str, Sequence[int]] | None = None  # by call: the steps that it explains
    stack: str = ""  # the name of the one that this run is on
    tries_checkpoints: bool = False  # after its end, it loads what it saved on the first stack
    is_patient: bool = False  # it may compute until its deadline with no call to check
    needs_its_mesh: bool = False  # so the run on one device is shown the most devices
    devices: int = 1  # of this run
    ranks: int = 1
    job: JobMode | None = None  # set in the job as written, which checks no step
    most_calls: int | None = None  # of steps, in place of the job's budget
    saves: str | None = None  # the name under which the job keeps its files, or finds them

    @property
    def name(self) -> str:
        return self.label

    @property
    def reference_variant(self) -> str:
        return SCRIPT

    @property
    def deadline(self) -> float:
        return self.options.deadline

    @property
    def processes(self) -> int:
        return self.ranks

    @property
    def wants_cluster(self) -> bool:
        """Whether the command says that it is a job of several processes."""
        if self.options.processes:
            return self.options.processes > 1
        texts = (*self.arguments, *self.options.typed_variables.values())
        return any(map(placeholders.asks_for_processes, texts))

    def ranks_on(self, devices: int) -> int:
        """How many processes a cluster has on so many devices."""
        return min(devices, self.options.processes or devices)

    def probe_request(self, variant: str, folder: PurePath) -> dict[str, object]:
        check = {
            "folder": str(self.folder),
            "target": self.target,
            "is_module": self.is_module,
            "arguments": [self._arguments_of(rank) for rank in range(self.ranks)],
            "variables": [self._filled_variables(rank) for rank in range(self.ranks)],
            "wants_cluster": self.wants_cluster,
            "job": self.job,
            "most_calls": self.most_calls,
            "saves": self.saves,
            "steps": self.options.steps,
            "step_names": self.options.step,
            "ignore": self.options.ignore,
            "counts": self.counts,
            "deadline": self.options.deadline,
            "distribute": self.options.distribute,
            "control": self.control,
            "suspects": self.suspects,
            "is_patient": self.is_patient,
            "needs_its_mesh": self.needs_its_mesh,
            "stack": self.stack,
            "tries_checkpoints": self.tries_checkpoints and not (self.control or self.job),
            "notebook": [asdict(cell) for cell in self.notebook],
            "frameworks": [asdict(row) for row in FRAMEWORKS.values() if row.is_loaded_on_import],
        }
        return {"script": None, "check": check}

    @property
    def variables(self) -> Mapping[str, str]:
        filled = self._filled_variables(0).items()
        known = {name: text for name, text in filled if placeholders.COORDINATOR not in text}
        return self.options.variables() | known

    def _arguments_of(self, rank: int) -> list[str]:
        return [placeholders.fill(word, self.devices, self.ranks, rank) for word in self.arguments]

    def _filled_variables(self, rank: int) -> dict[str, str]:
        """The variables that have placeholders, with their values for this process."""
        typed = self.options.typed_variables
        filled = {n: placeholders.fill(v, self.devices, self.ranks, rank) for n, v in typed.items()}
        return {name: text for name, text in filled.items() if text != typed[name]}

    @property
    def access(self) -> Access:
        options = self.options
        return Access(self._paths, self._dataset_caches, options.network, not options.no_sandbox)

    @property
    def _dataset_caches(self) -> list[Path]:
        caches = [Path.home() / cache for cache in _CACHES_AT_HOME]
        for name, inside in _CACHE_VARIABLES.items():
            if value := self.variables.get(name):
                caches.append(self.folder / os.path.expanduser(value) / inside)
        return [Path(os.path.abspath(cache)) for cache in caches]

    @property
    def _paths(self) -> list[Path]:
        """Where it is likely to read and write: its folders, and the paths that it is given."""
        given = [word for word in self._arguments_of(0) if placeholders.COORDINATOR not in word]
        words = [*given, *(word.partition("=")[2] for word in given)]
        words += [part for value in self.variables.values() for part in value.split(os.pathsep)]
        if not self.is_module:
            words.append(os.path.dirname(os.path.realpath(self.target)))
        found = {Path(os.path.abspath(word)) for word in words if word and os.path.exists(word)}
        return [self.folder, *sorted(path for path in found if path.parent != path)]

    @property
    def shares_imports(self) -> bool:
        """A trial must leave nothing behind. A control that doubts a run needs a new process."""
        options, is_doubting = self.options, self.control in controls.IN_A_NEW_PROCESS
        return self.ranks == 1 and not (options.network or options.no_sandbox or is_doubting)

    @property
    def shared_folder(self) -> Path:
        return self.replay

    @property
    def rtol(self) -> float | None:
        return self.options.rtol

    @property
    def ignored(self) -> Sequence[str]:
        return self.options.ignore

    def error_in(self, cell: Cell, evidence: Evidence) -> str | None:
        return machine_errors.outside_error(evidence)

    def judge_reference(self, cell: Cell, evidence: Evidence) -> Judgement:
        return verdict.judge_reference(cell, evidence)

    def judge(
        self,
        cell: Cell,
        evidence: Evidence,
        reference: Evidence,
        of_controls: Mapping[str, Evidence] | None = None,
    ) -> Judgement:
        strict = self.options.strict
        judgement = verdict.judge(cell, evidence, reference, of_controls or {}, strict)
        if judgement.verdict != "broken" or not judgement.result:
            return judgement
        matches = matching_cases(cell, evidence, judgement.result.findings, self.known_cases)
        return replace(judgement, matches=tuple(matches))

    def rerun_command(self, cell: Cell, flags: Sequence[str], repeat: int) -> list[str]:
        counts = self.counts if len(self.counts) > 1 else (1, 2)
        words = ["replicheck", "check", *self._program, *cell.stack.flags]
        words += ["--devices", ",".join(map(str, counts)), *self.options.flags, *flags]
        return [*words, "--", *secrets.hide_in_command(self.arguments)] if self.arguments else words

    @property
    def command(self) -> str:
        return shlex.join([*self._program, *secrets.hide_in_command(self.arguments)])

    @property
    def _program(self) -> list[str]:
        return ["-m", self.target] if self.is_module else [self.target]
