"""Finds the cases and stacks that a command can name."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from replicheck.catalog.case import Case, load_case
from replicheck.catalog.stack_folder import StackFolder, load_stack
from replicheck.model.expectation import DeviceKind
from replicheck.model.kernels import Kernels, read_kernels
from replicheck.model.stack import Stack, host_platform
from replicheck.model.versions import unmet
from replicheck.support.errors import BadInput, unknown_name
from replicheck.support.paths import BUILT_IN, display_path


class Catalog:
    """The built-in cases, a folder's, or both; and the built-in stacks plus those beside it."""

    def __init__(
        self,
        cases_folder: Path | None = None,
        *,
        may_be_new: bool = False,
        with_built_in: bool = False,
    ) -> None:
        self.with_built_in = with_built_in
        self.cases_folder = (cases_folder or BUILT_IN / "cases").resolve()
        self._resolved: dict[tuple[str, DeviceKind], Stack] = {}
        if not self.cases_folder.is_dir() and (self.cases_folder.exists() or not may_be_new):
            raise BadInput(f"--cases: {display_path(self.cases_folder)} is not a folder")
        if (self.cases_folder / "case.toml").exists():
            raise BadInput(
                f"--cases: {display_path(self.cases_folder)} is one case; "
                "name the folder that holds it"
            )

    @property
    def is_built_in(self) -> bool:
        return self.cases_folder == BUILT_IN / "cases"

    @property
    def flags(self) -> list[str]:
        """What a command needs to find these cases again."""
        return [] if self.is_built_in else ["--cases", display_path(self.cases_folder)]

    @property
    def case_folders(self) -> dict[str, Path]:
        """Each case's folder, by the case's name."""
        own = _case_folders_in(self.cases_folder)
        built_in = _case_folders_in(BUILT_IN / "cases") if self.with_built_in else {}
        for name in own.keys() & built_in.keys():
            if own[name] != built_in[name]:
                raise BadInput(
                    f"{display_path(own[name])}: rename it; a built-in case has its name"
                )
        return built_in | own

    def cases(self, names: Sequence[str] = ()) -> list[Case]:
        """The named cases, or all. A fault in a case that is not named stops nothing."""
        folders = self.case_folders
        for name in names:
            if name not in folders:
                raise BadInput(
                    f"{display_path(self.cases_folder)}: {unknown_name('case', name, folders)}"
                )
        cases = [load_case(folders[name]) for name in dict.fromkeys(names or sorted(folders))]
        for case in cases:
            for i, name in enumerate(case.spec.stacks):
                self.stack_folder(name, f"{display_path(case.file)}: stacks[{i}]")
        return cases

    @cached_property
    def stack_folders(self) -> list[StackFolder]:
        roots = dict.fromkeys([BUILT_IN / "stacks", self.cases_folder.parent / "stacks"])
        return [load_stack(f.parent) for root in roots for f in sorted(root.glob("*/stack.toml"))]

    @cached_property
    def _stack_names(self) -> dict[str, StackFolder]:
        names: dict[str, StackFolder] = {}
        for stack in self.stack_folders:
            for name in (stack.name, *stack.spec.aliases):
                if names.setdefault(name, stack) is not stack:
                    taken = display_path(names[name].folder)
                    raise BadInput(
                        f'{display_path(stack.folder)}: the name "{name}" is taken by {taken}'
                    )
        return names

    def stack_folder(self, name: str, where: str) -> StackFolder:
        """Finds a stack by its name or alias. `where` begins the error for an unknown name."""
        if name not in self._stack_names:
            raise BadInput(f"{where}: {unknown_name('stack', name, self._stack_names)}")
        return self._stack_names[name]

    def named_stack_folders(self, names: Sequence[str]) -> list[StackFolder]:
        """The stacks with these names or aliases, each once; or all, if there are no names."""
        named = {stack.name: stack for stack in (self.stack_folder(n, "STACK") for n in names)}
        return list(named.values()) or self.stack_folders

    @cached_property
    def known_kernels(self) -> Kernels:
        """The CUDA kernels of every package that any stack has stored them for."""
        files = (read_kernels(folder.kernels_path) for folder in self.stack_folders)
        return {pin: groups for kernels in files for pin, groups in kernels.items()}

    def has_stack(self, name: str) -> bool:
        return name in self._stack_names

    def stack(self, name: str, device_kind: DeviceKind) -> Stack:
        """The named stack, resolved for this platform and that kind of device."""
        key = (name, device_kind)
        if key not in self._resolved:
            folder = self.stack_folder(name, "--stack")
            self._resolved[key] = folder.resolve(host_platform(), device_kind)
        return self._resolved[key]

    def default_stacks(self, case: Case, device_kind: DeviceKind) -> list[Stack]:
        """The case's own stacks. One outside `requires` is refused, as it would never run."""
        stacks = [self.stack(name, device_kind) for name in case.spec.stacks]
        for i, stack in enumerate(stacks):
            if stack.lock and (problem := unmet(case.requires, stack.packages)):
                raise BadInput(
                    f"{display_path(case.file)}: stacks[{i}]: {stack.name} is outside requires: "
                    f"the case {problem}"
                )
        return stacks


def _case_folders_in(folder: Path) -> dict[str, Path]:
    # A folder of scripts that lost its case.toml is reported, not silently left out.
    found = {
        path.parent.name: path.parent
        for marker in ("case.toml", "repro.py", "fixed.py")
        for path in folder.glob(f"[!.]*/{marker}")
    }
    if not found:
        raise BadInput(f"{display_path(folder)}: no folder in it has a case.toml")
    return found
